"""Puts pretrained weights and a new search together, at conversion and again when its adapter is loaded."""

import copy
import os
from typing import Any

import torch
from transformers import BitsAndBytesConfig

from ..configuration import SearchTransformerConfig
from ..configuration.families import FAMILIES
from ..configuration.values import make_shareable, pop_loading_arguments
from .parts import build_searcher
from .sources import check_same_answers, load_source, quantisation

SEARCH_PARTS = ("expansion", "transition")
_SKIPPED = "llm_int8_skip_modules"


def origin_of(sources: dict[str, Any], repository: dict[str, Any], text_config: dict[str, Any]) -> Any:
    """What `convert_again` needs beside the config. None if one of the `sources` has no name."""
    names = {role: source.name_or_path for role, source in sources.items()}
    names = {role: os.path.abspath(name) if os.path.isdir(name) else name for role, name in names.items()}
    version = {key: repository[key] for key in ("revision", "subfolder") if repository.get(key)}
    return {**names, "version": version, "text_config": text_config} if all(names.values()) else None


def convert_again(model_class: Any, config: SearchTransformerConfig, origin: dict[str, Any], **arguments: Any) -> Any:
    """The model that had this `config` and this `origin`, but for its new weights, which its adapter holds."""
    config, dtype = copy.deepcopy(config), arguments.pop("dtype", None)
    hub, _, files, devices = pop_loading_arguments(arguments)
    if quantised := quantisation(config):
        # The skipped modules have the converted model's names.
        files.setdefault("quantization_config", BitsAndBytesConfig.from_dict({**quantised, _SKIPPED: None}))
    dtype = config.text_config.dtype if dtype in (None, "auto") else dtype
    lm = load_source(origin["backbone"], False, dtype, origin["text_config"], hub | origin["version"], files)
    sources = {"backbone": lm}
    if "encoder" in origin:
        sources["encoder"] = load_source(origin["encoder"], True, lm.dtype, {}, hub, {})
    vocab_size, config.vocab_size = config.vocab_size, lm.config.vocab_size
    model = join_parts(model_class, config, searcher_from(config, sources), lm, False, devices)
    if vocab_size != lm.config.vocab_size:
        model.resize_token_embeddings(vocab_size, mean_resizing=False)
    model.origin = origin
    return model


def searcher_from(config: SearchTransformerConfig, sources: dict[str, Any]) -> Any:
    searcher = build_searcher(config)
    for part in SEARCH_PARTS:
        if source := sources.get(getattr(config, f"{part}_source")):
            if quantisation(source.config):
                raise ValueError(f"`{part}_source`: quantised layers cannot be copied. Leave it out.")
            blocks = getattr(searcher, part).stack.blocks
            pretrained = source.base_model.state_dict()
            blocks.load_state_dict({name: pretrained[name] for name in blocks.state_dict()})
            # Pretrained blocks should at first read the embeddings as they are.
            for weight in searcher.token_mixing.parameters():
                weight.detach().zero_()
    return searcher


def join_parts(model_class: Any, config: Any, searcher: Any, lm: Any, is_held: bool, devices: dict[str, Any]) -> Any:
    """The whole model. Training must not change an `lm` that `is_held` by the caller."""
    embeddings = lm.get_input_embeddings()
    table = next(name for name, module in lm.base_model.named_modules() if module is embeddings)
    parts = {"searcher": searcher, "embed_tokens": embeddings, "output.blocks": lm.base_model}
    state = {f"model.{part}.{name}": value for part in parts for name, value in parts[part].state_dict().items()}
    del state[f"model.output.blocks.{table}.weight"]
    state |= lm.get_output_embeddings().state_dict(prefix="lm_head.")
    if config.tie_word_embeddings:
        del state["lm_head.weight"]
    state = {name: value.clone() if is_held else value for name, value in state.items()}
    if quantised := quantisation(lm.config):
        kept = [name for name, module in lm.base_model.named_modules() if type(module) is torch.nn.Linear]
        skipped = ["lm_head", "score", "model.searcher", *(f"model.output.blocks.{name}" for name in kept)]
        config.quantization_config = {**quantised, _SKIPPED: skipped}
    model = model_class.from_pretrained(None, config=config, state_dict=state, dtype=lm.dtype, **devices)
    # Not the backbone's name: peft would record it as the model that an adapter fits.
    model.name_or_path = model.config.name_or_path = ""
    if model.can_generate():
        model.generation_config = copy.deepcopy(lm.generation_config)
        model.generation_config._from_model_config = False
        make_shareable(model.generation_config)
    if lm.config.model_type not in FAMILIES:
        check_same_answers(model, lm)
    return model
