"""A flag for each setting of the model's config, so that a name is learned once."""

import argparse
import inspect
import json
import re
from collections.abc import Callable
from dataclasses import fields
from typing import Any, get_args

from transformers.hf_argparser import string_to_bool

from search_transformer import SearchTransformerConfig
from search_transformer.baselines import BaselineConfig
from search_transformer.configuration.presets import PRESETS

_SIZE_HELP = "Of all three stacks of a new model, or of the ET and TT that a backbone is given."
_STACK_HELP = "Refines one stack of a new model, as JSON or as a YAML mapping."
_SIZES = ("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size", "max_position_embeddings")
_NONE = ("none", "null", "~", "")
_STACKS = tuple(SearchTransformerConfig.sub_configs)
_WITHOUT_FLAG = ("prompt_end_token_id", "architecture", "backbone_name", "encoder_name", "lm_head_bias")
# These decide which weights there are, so a trained model cannot take other values.
STRUCTURAL = (
    *_SIZES,
    *_STACKS,
    "preset",
    "action_space",
    "link_length",
    "pronouns",
    "attention_reach",
    "num_angles",
    "num_offsets",
    "num_fact_words",
    "output_reads_prompt",
    "check_answers",
    "block_type",
    "expansion_attention",
    "token_mixing_width",
    "token_mixing_lookahead",
    "output_mixing_width",
    "tie_word_embeddings",
    "node_size",
    "node_gate",
    "num_codes",
    "codebook_size",
    "expansion_source",
    "transition_source",
    "word_devices",
)


def add_model_flags(parser: argparse.ArgumentParser) -> None:
    """Flags that are not given stay out of the result, and so keep the config's or the checkpoint's value."""
    group = parser.add_argument_group("model")

    def add(name: str, convert: Callable[[str], Any], description: str, **options: Any) -> None:
        group.add_argument(f"--{name}", type=convert, default=argparse.SUPPRESS, help=description, **options)

    add("preset", str, "`paper` gives the paper's method as written. Other flags win over it.", choices=tuple(PRESETS))
    add("block_type", str, "The family of stock blocks, such as gpt_neox, llama or bert.")
    for name in _SIZES:
        add(name, int, _SIZE_HELP)
    for name in _STACKS:
        add(name, json_object, _STACK_HELP)
    configs = SearchTransformerConfig, BaselineConfig
    documentation = "\n".join(inspect.getdoc(config) or "" for config in configs)
    for name, field in {field.name: field for config in configs for field in fields(config)}.items():
        described = re.search(rf"^    {name}: (.+(?:\n {{8}}.+)*)", documentation, re.M)
        if described and name not in (*_STACKS, *_WITHOUT_FLAG):
            kind: Any = field.type
            description = f"{described[1]} (default: {field.default})"
            if kind is bool:
                add(name, string_to_bool, description, nargs="?", const=True)
            elif get_args(kind):
                add(name, integer_or_none if int in get_args(kind) else number_or_none, description)
            else:
                add(name, kind, description)


def json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except RecursionError:
        raise argparse.ArgumentTypeError("the JSON is nested too deeply") from None
    if not isinstance(value, dict):
        raise ValueError(text)
    return value


def number_or_none(text: str) -> float | None:
    return None if text.lower() in _NONE else float(text)


def integer_or_none(text: str) -> int | None:
    return None if text.lower() in _NONE else int(text)
