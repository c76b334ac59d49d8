"""A flag for each setting of the model's config, so that a name is learned once."""

import argparse
import json
from typing import Any

from transformers.hf_argparser import string_to_bool

from .declarations import SIZES, STACKS, model_flags

_NONE = ("none", "null", "~", "")
# These decide which weights there are, so a trained model cannot take other values.
STRUCTURAL = (
    *SIZES,
    *STACKS,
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
    converters: Any = {"bool": string_to_bool, "int": int, "float": float, "str": str, "dict": json_object}
    converters |= {"int | None": integer_or_none, "float | None": number_or_none}
    for name, flag in model_flags().items():
        alone: Any = {"nargs": "?", "const": True} if flag.kind == "bool" else {}
        spellings = dict.fromkeys([f"--{name}", f"--{name.replace('_', '-')}"])
        parser.add_argument(*spellings, type=converters[flag.kind], default=argparse.SUPPRESS, **alone)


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
