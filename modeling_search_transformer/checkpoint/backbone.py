"""Builds a Search Transformer around a pretrained causal language model."""

import os
from dataclasses import fields
from typing import Any

import torch
from transformers import AutoTokenizer, PreTrainedConfig, PreTrainedModel

from ..configuration import SearchTransformerConfig
from ..configuration.families import build_stack_config
from ..configuration.presets import expand_preset
from ..configuration.stacks_config import check_stack_keywords
from ..configuration.values import plain_values, pop_loading_arguments
from .assembly import SEARCH_PARTS, join_parts, origin_of, searcher_from
from .model_card import public_name
from .pretrained import read_saved_json
from .sources import load_source
from .vocabulary import fit_prompt_projection

NameOrModel = str | os.PathLike | PreTrainedModel

# A pretrained OT is there to read the prompt, and its answers may be too long to be right in every token.
_CONVERTED_DEFAULTS = {"node_gate": True, "prompt_dropout": 0.0, "utility_target": "attention"}
_FRESH_SIZES = {"block_type": "gpt_neox", "hidden_size": 128, "num_attention_heads": 4, "intermediate_size": None}
_COPY_AGAIN = "Copy or download the backbone again."
_OF_THE_BACKBONE = ("vocab_size", "max_position_embeddings", "tie_word_embeddings", "backbone_name", "lm_head_bias")
_SHAPE_OF_A_SEARCH = (
    *_FRESH_SIZES,
    *(f"{part}_{kind}" for part in SEARCH_PARTS for kind in ("config", "source")),
    *("preset", "action_space", "num_hidden_layers", "node_size", "expansion_attention"),
    *("token_mixing_width", "token_mixing_lookahead", "num_codes", "codebook_size"),
)


def convert_backbone(
    model_class: Any,
    backbone: NameOrModel,
    *,
    encoder: NameOrModel | None = None,
    search_from: str | os.PathLike | None = None,
    dtype: torch.dtype | str | None = None,
    **settings: Any,
) -> Any:
    """Add a search to a pretrained causal language model, which becomes the OT and at first answers as before.

    Args:
        backbone: A Hub name, a folder, or a loaded model, which is copied.
        encoder: A pretrained encoder, whose first layers become ET and TT.
        search_from: A Search Transformer trained from scratch, whose ET and TT are taken with their settings.
        dtype: To load a named backbone in. By default float32.
        settings: Keywords of `SearchTransformerConfig`. `expansion_source` and `transition_source` say where each
            stack comes from, `num_hidden_layers` how deep both are, and the other sizes shape fresh ones. Also
            the loading arguments of `from_pretrained`, such as `token` and `device_map`, which are not saved, and a
            `quantization_config` of bitsandbytes.
    """
    if fixed := settings.keys() & set(_OF_THE_BACKBONE):
        raise ValueError(f"`{min(fixed)}` is the backbone's own, and cannot be changed. Leave it out.")
    has_pointers = settings.get("action_space") == "pointer"
    if has_pointers and (encoder is not None or search_from is not None):
        raise ValueError("A pointer search on a backbone starts fresh. Leave `encoder` and `search_from` out.")
    settings = plain_values(settings)
    hub, repository, files, devices = pop_loading_arguments(settings)
    if isinstance(backbone, torch.nn.Module):
        downloads = search_from is not None or isinstance(encoder, str | os.PathLike)
        if unread := [*repository, *files, *([] if downloads else hub)]:
            raise ValueError(f"`{unread[0]}` has no effect on a backbone that is already loaded. Leave it out.")
    overrides = settings.pop("text_config", None) or {}
    sources = {"backbone": load_source(backbone, False, dtype, overrides, hub | repository, files)}
    lm = sources["backbone"]
    embeddings, head = lm.get_input_embeddings().weight, lm.get_output_embeddings()
    if encoder is not None:
        sources["encoder"] = load_source(encoder, True, lm.dtype, {}, hub, {})

    trained = None if search_from is None else _load_search(model_class, search_from, encoder, settings, hub)
    settings = expand_preset(**settings)
    if trained is not None:
        search = _trained_search(trained.config, settings)
    else:
        search = _new_pointer_search(lm, settings) if has_pointers else _new_search(sources, settings)
    config = SearchTransformerConfig(
        **search,
        text_config=_stack_config(lm),
        tie_word_embeddings=head.weight is embeddings,
        lm_head_bias=head.bias is not None,
        backbone_name=public_name(lm.name_or_path) or lm.config.model_type,
    )
    config.check_lengths(f"The backbone {config.backbone_name}", 1, 1)

    searcher = searcher_from(config, sources)
    if trained is not None:
        searcher.load_state_dict(trained.model.searcher.state_dict(), strict=False)
        tokenizers = (
            AutoTokenizer.from_pretrained(lm.name_or_path, **hub, **repository),
            AutoTokenizer.from_pretrained(search_from, **hub),
        )
        projection = fit_prompt_projection(embeddings, trained.get_input_embeddings().weight, *tokenizers)
        searcher.prompt_projection.load_state_dict({"weight": projection})

    model = join_parts(model_class, config, searcher, lm, lm is backbone, devices)
    model.origin = origin_of(sources, repository, overrides)
    if (
        has_pointers
        and lm is not backbone
        and read_saved_json(backbone, "tokenizer.json", hub | repository, _COPY_AGAIN)
    ):
        model.read_vocabulary(AutoTokenizer.from_pretrained(backbone, **hub, **repository))
    return model


def _stack_config(model: PreTrainedModel, **changes: Any) -> PreTrainedConfig:
    values = {**model.config.to_dict(), **changes}
    for name in ("_name_or_path", "architectures", "auto_map", "task_specific_params", "quantization_config"):
        values.pop(name, None)
    if values.get("layer_types"):
        values["layer_types"] = values["layer_types"][: changes.get("num_hidden_layers")]
    return type(model.config).from_dict(values)


def _new_search(sources: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    """The config's keywords for an ET and a TT that are fresh, or the first layers of one of the `sources`."""
    default = "encoder" if "encoder" in sources else "fresh"
    kinds = {part: settings.setdefault(f"{part}_source", default) for part in SEARCH_PARTS}
    if unknown := set(kinds.values()) - {"fresh", *sources}:
        raise ValueError(
            f"A stack cannot come from {min(unknown)!r}. Choose 'fresh' or 'backbone', or name an `encoder` and choose "
            "'encoder'."
        )
    if "encoder" in sources and "encoder" not in kinds.values():
        raise ValueError("Neither ET nor TT comes from the `encoder`. Leave it out, or make it the source of one.")
    if "fresh" not in kinds.values() and (unused := settings.keys() & _FRESH_SIZES.keys()):
        raise ValueError(f"`{min(unused)}` sizes a fresh stack, but ET and TT are both pretrained. Leave it out.")

    lm = sources["backbone"]
    sizes = {name: value for name in _FRESH_SIZES if (value := settings.pop(name, _FRESH_SIZES[name])) is not None}
    layers = settings.pop("num_hidden_layers", 1)
    shared = {
        "model_type": sizes.pop("block_type"),
        "num_hidden_layers": layers,
        # RoBERTa's blocks lose two positions.
        "max_position_embeddings": lm.config.max_position_embeddings + 2,
        "vocab_size": lm.config.vocab_size,
        **dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"]),
        **sizes,
    }
    for part, kind in kinds.items():
        stack, given = f"{part}_config", settings.get(f"{part}_config")
        if kind == "fresh":
            check_stack_keywords(stack, given, shared["model_type"])
            settings[stack] = build_stack_config(stack, given, shared)
            continue
        if not isinstance(given, dict | None) or set(given or {}) - {"num_hidden_layers"}:
            raise ValueError(f"`{stack}` is that of the {kind}, and can set only `num_hidden_layers`.")
        wanted, available = (given or {}).get("num_hidden_layers", layers), sources[kind].config.num_hidden_layers
        if not 1 <= wanted <= available:
            raise ValueError(f"`{stack}` cannot take {wanted} layers: the {kind} has {available}. Take fewer.")
        settings[stack] = _stack_config(sources[kind], num_hidden_layers=wanted)

    if set(kinds.values()) == {"fresh"}:
        return {**_CONVERTED_DEFAULTS, "node_size": settings["transition_config"].hidden_size, **settings}
    return {**_CONVERTED_DEFAULTS, "token_mixing_width": 0, **settings}


def _new_pointer_search(lm: PreTrainedModel, settings: dict[str, Any]) -> dict[str, Any]:
    """The config's keywords for an ET and a TT of the sizes that they would have with no backbone."""
    sizes = {name: settings.pop(name) for name in (*_FRESH_SIZES, "num_hidden_layers") if name in settings}
    # RoBERTa's blocks lose two positions.
    limits = {"max_position_embeddings": lm.config.max_position_embeddings + 2, "vocab_size": lm.config.vocab_size}
    alone = SearchTransformerConfig(**settings, **sizes, **limits)
    stacks = {name: getattr(alone, name) for name in (f"{part}_config" for part in SEARCH_PARTS)}
    return settings | stacks | {"node_size": alone.node_width}


def _load_search(model_class: Any, name: str | os.PathLike, encoder: Any, settings: dict, hub: dict) -> Any:
    if fixed := [*settings.keys() & set(_SHAPE_OF_A_SEARCH), *["encoder"] * (encoder is not None)]:
        raise ValueError(f"`{min(fixed)}` shapes a new search, and cannot change that of {name}. Leave it out.")
    values, _ = PreTrainedConfig.get_config_dict(name, **hub)
    if values.get("action_space") == "pointer":
        raise ValueError(f"`search_from` needs a latent search, and {name} is a pointer search. Name another.")
    if values.get("model_type") != SearchTransformerConfig.model_type or any(
        values.get(setting) for setting in ("node_size", "node_gate")
    ):
        raise ValueError(f"`search_from` needs a Search Transformer trained from scratch, and {name} is not one.")
    return model_class.from_pretrained(name, **hub)


def _trained_search(config: SearchTransformerConfig, settings: dict[str, Any]) -> dict[str, Any]:
    others = {field.name for field in fields(PreTrainedConfig)} | {"text_config", "prompt_end_token_id"}
    own = {field.name for field in fields(SearchTransformerConfig)} - others - set(_OF_THE_BACKBONE)
    kept = {name: getattr(config, name) for name in own}
    # The utilities were learned on that model's kind of target, so it stays.
    defaults = {**_CONVERTED_DEFAULTS, "utility_target": config.utility_target}
    return {**kept, **defaults, "node_size": config.hidden_size, **settings}
