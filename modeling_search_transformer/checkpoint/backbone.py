"""Builds a Search Transformer around a pretrained causal language model."""

import copy
import os
from dataclasses import fields
from typing import Any

import torch
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoTokenizer, PreTrainedConfig, PreTrainedModel

from ..configuration import SearchTransformerConfig
from ..configuration.families import FAMILIES, build_stack_config
from ..configuration.presets import expand_preset
from ..configuration.stacks_config import check_stack_keywords
from ..configuration.values import make_shareable, plain_values, pop_loading_arguments
from .model_card import public_name
from .parts import build_searcher
from .vocabulary import fit_prompt_projection

NameOrModel = str | os.PathLike | PreTrainedModel

_PARTS = ("expansion", "transition")
# A pretrained OT is there to read the prompt, and its answers may be too long to be right in every token.
_CONVERTED_DEFAULTS = {"node_gate": True, "prompt_dropout": 0.0, "utility_target": "attention"}
_FRESH_SIZES = {"block_type": "gpt_neox", "hidden_size": 128, "num_attention_heads": 4, "intermediate_size": None}
_OF_THE_BACKBONE = ("vocab_size", "max_position_embeddings", "tie_word_embeddings", "backbone_name")
_SHAPE_OF_A_SEARCH = (
    *_FRESH_SIZES,
    *(f"{part}_{kind}" for part in _PARTS for kind in ("config", "source")),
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
            the loading arguments of `from_pretrained`, such as `token` and `device_map`, which are not saved.
    """
    if fixed := settings.keys() & set(_OF_THE_BACKBONE):
        raise ValueError(f"`{min(fixed)}` is the backbone's own, and cannot be changed. Leave it out.")
    if settings.get("action_space") == "pointer":
        raise ValueError("A pointer search cannot be added to a pretrained model. Leave `action_space` out.")
    settings = plain_values(settings)
    hub, repository, files, devices = pop_loading_arguments(settings)
    if isinstance(backbone, torch.nn.Module):
        downloads = search_from is not None or isinstance(encoder, str | os.PathLike)
        if unread := [*repository, *files, *([] if downloads else hub)]:
            raise ValueError(f"`{unread[0]}` has no effect on a backbone that is already loaded. Leave it out.")
    old_dtype = settings.pop("torch_dtype", None)
    overrides = settings.pop("text_config", None) or {}
    sources = {"backbone": _load_source(backbone, False, dtype or old_dtype, overrides, hub | repository, files)}
    lm = sources["backbone"]
    embeddings, head = lm.get_input_embeddings().weight, lm.get_output_embeddings().weight
    if encoder is not None:
        sources["encoder"] = _load_source(encoder, True, lm.dtype, {}, hub, {})

    trained = None if search_from is None else _load_search(model_class, search_from, encoder, settings, hub)
    settings = expand_preset(**settings)
    search = _new_search(sources, settings) if trained is None else _trained_search(trained.config, settings)
    name = public_name(lm.name_or_path) or lm.config.model_type
    config = SearchTransformerConfig(
        **search, text_config=_stack_config(lm), tie_word_embeddings=head is embeddings, backbone_name=name
    )
    config.check_lengths(f"The backbone {config.backbone_name}", 1, 1)

    searcher = build_searcher(config)
    for part in _PARTS:
        if source := sources.get(getattr(config, f"{part}_source")):
            blocks = getattr(searcher, part).stack.blocks
            pretrained = source.base_model.state_dict()
            blocks.load_state_dict({name: pretrained[name] for name in blocks.state_dict()})
            # Pretrained blocks should at first read the embeddings as they are.
            for weight in searcher.token_mixing.parameters():
                weight.detach().zero_()
    if trained is not None:
        searcher.load_state_dict(trained.model.searcher.state_dict(), strict=False)
        tokenizers = (
            AutoTokenizer.from_pretrained(lm.name_or_path, **hub, **repository),
            AutoTokenizer.from_pretrained(search_from, **hub),
        )
        projection = fit_prompt_projection(embeddings, trained.get_input_embeddings().weight, *tokenizers)
        searcher.prompt_projection.load_state_dict({"weight": projection})

    state = {f"model.searcher.{name}": weight for name, weight in searcher.state_dict().items()}
    state["model.embed_tokens.weight"] = embeddings
    if head is not embeddings:
        state["lm_head.weight"] = head
    for name, weight in lm.base_model.named_parameters():
        if weight is not embeddings:
            state[f"model.output.blocks.{name}"] = weight
    # Training must not change a model that the caller still holds.
    state = {name: weight.detach().clone() if lm is backbone else weight.detach() for name, weight in state.items()}
    model = model_class.from_pretrained(None, config=config, state_dict=state, dtype=lm.dtype, **devices)
    # Not the backbone's name: peft would record it as the model that an adapter fits.
    model.name_or_path = model.config.name_or_path = ""
    model.generation_config = copy.deepcopy(lm.generation_config)
    model.generation_config._from_model_config = False
    make_shareable(model.generation_config)
    return model


def _load_source(source: Any, is_encoder: bool, dtype: Any, overrides: Any, hub: dict, files: dict) -> Any:
    """The config is checked first, so that a model which cannot work is not downloaded."""
    is_loaded = isinstance(source, torch.nn.Module)
    config: Any = source.config if is_loaded else AutoConfig.from_pretrained(source, **hub)
    role = "the encoder" if is_encoder else "the backbone"
    name = f"{(config.name_or_path or type(source).__name__) if is_loaded else source} cannot be {role}"
    usable = [model_type for model_type, family in FAMILIES.items() if family.is_encoder == is_encoder]
    if config.model_type == SearchTransformerConfig.model_type:
        raise ValueError(f"{name}: it is already a Search Transformer. Load it with `from_pretrained`.")
    if config.model_type not in usable:
        raise ValueError(f"{name}: it is a {config.model_type!r} model. Choose one of: {', '.join(usable)}.")
    if getattr(config, "quantization_config", None) is not None:
        raise ValueError(f"{name}: it is quantised. Use its full-precision weights.")
    if (getattr(config, "rope_parameters", None) or {}).get("rope_type") == "longrope":
        raise ValueError(f"{name}: its longrope positions depend on the longest row of a batch. Choose another.")
    if not isinstance(overrides, dict) or (is_loaded and overrides):
        raise ValueError("`text_config` must be a dict that changes how a named backbone is loaded. Leave it out.")
    if unknown := [setting for setting in overrides if not hasattr(config, setting)]:
        raise ValueError(f"`text_config.{unknown[0]}` is not a setting of a {config.model_type} model. Check its name.")

    if not is_loaded:
        auto: Any = AutoModel if is_encoder else AutoModelForCausalLM
        options = {**hub, **files, **overrides}
        source, info = auto.from_pretrained(source, dtype=dtype or torch.float32, output_loading_info=True, **options)
        if source.is_remote_code():
            raise ValueError(f"{name}: its own code would not be used. Leave `trust_remote_code` out.")
        if missing := [key for key in info["missing_keys"] if "pooler" not in key]:
            raise ValueError(f"{name}: it lacks weights, such as {min(missing)}. Choose a whole checkpoint.")
    elif not is_encoder and dtype not in (None, source.dtype):
        raise ValueError("`dtype` applies to a backbone that is given by name. Cast the model before you pass it.")
    if getattr(source, "peft_config", None) and any("lora_" in key for key in source.state_dict()):
        raise ValueError(f"{name}: it has adapters. Merge them first, with `merge_and_unload`.")
    if not is_encoder and source.get_output_embeddings() is None:
        raise ValueError(f"{name}: it has no language-modelling head. Load it with `AutoModelForCausalLM`.")
    return source


def _stack_config(model: PreTrainedModel, **changes: Any) -> PreTrainedConfig:
    values = {**model.config.to_dict(), **changes}
    for name in ("_name_or_path", "architectures", "auto_map", "task_specific_params"):
        values.pop(name, None)
    if values.get("layer_types"):
        values["layer_types"] = values["layer_types"][: changes.get("num_hidden_layers")]
    return type(model.config).from_dict(values)


def _new_search(sources: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    """The config's keywords for an ET and a TT that are fresh, or the first layers of one of the `sources`."""
    default = "encoder" if "encoder" in sources else "fresh"
    kinds = {part: settings.setdefault(f"{part}_source", default) for part in _PARTS}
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
