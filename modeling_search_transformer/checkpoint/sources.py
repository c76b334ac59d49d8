"""Loads the pretrained models that a Search Transformer is built from, and refuses those that cannot work."""

from typing import Any

import torch
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoConfig, AutoModel, AutoModelForCausalLM

from ..answer.reader import read_rows
from ..batch import Inputs, find_layout
from ..configuration import SearchTransformerConfig
from ..configuration.families import FAMILIES, family_of
from ..generation.mixin import eval_mode
from ..outputs import SearchOutput

_ATTENTION_LAYERS = {"full_attention", "sliding_attention"}
_PROBE_LENGTH = 12
# Of the logits' norm. Rounding stays far below these, and a missing part of the model far above.
_FULL_TOLERANCE, _HALF_TOLERANCE = 1e-3, 0.1


def load_source(source: Any, is_encoder: bool, dtype: Any, overrides: Any, hub: dict, files: dict) -> Any:
    """The config is checked first, so that a model which cannot work is not downloaded."""
    is_loaded = isinstance(source, torch.nn.Module)
    config: Any = source.config if is_loaded else AutoConfig.from_pretrained(source, **hub)
    role = "the encoder" if is_encoder else "the backbone"
    name = f"{(config.name_or_path or type(source).__name__) if is_loaded else source} cannot be {role}"
    if not isinstance(overrides, dict) or (is_loaded and overrides):
        raise ValueError("`text_config` must be a dict that changes how a named backbone is loaded. Leave it out.")
    if unknown := [setting for setting in overrides if not hasattr(config, setting)]:
        raise ValueError(f"`text_config.{unknown[0]}` is not a setting of a {config.model_type} model. Check its name.")
    config.update(overrides | {name: files[name] for name in ["quantization_config"] if files.get(name)})
    if config.model_type == SearchTransformerConfig.model_type:
        raise ValueError(f"{name}: it is already a Search Transformer. Load it with `from_pretrained`.")
    if problem := (_problem_of_encoder if is_encoder else _problem_of_backbone)(config):
        raise ValueError(f"{name}: {problem}")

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


def quantisation(config: Any) -> dict[str, Any]:
    """Empty for full precision."""
    return config.to_dict().get("quantization_config") or {}


def _problem_of_encoder(config: Any) -> str | None:
    if not family_of(config).is_encoder:
        usable = [model_type for model_type, family in FAMILIES.items() if family.is_encoder]
        return f"it is a {config.model_type!r} model. Choose one of: {', '.join(usable)}."
    return "it is quantised. Use its full-precision weights." if quantisation(config) else None


def _problem_of_backbone(config: Any) -> str | None:
    way_out = "Choose a causal language model whose blocks all have standard attention."
    model_class: Any = MODEL_FOR_CAUSAL_LM_MAPPING.get(type(config), None)
    if model_class is None or config.is_encoder_decoder or family_of(config).is_encoder:
        return f"it is a {config.model_type!r} model. {way_out}"
    if config.get_text_config() is not config:
        return "it reads more than text. Load its language model alone, and pass that."
    if not model_class.is_backend_compatible() or not hasattr(config, "max_position_embeddings"):
        return f"it is a {config.model_type!r} model, whose attention cannot be replaced. {way_out}"
    if others := set(getattr(config, "layer_types", None) or ()) - _ATTENTION_LAYERS:
        return f"it has {min(others)} layers. {way_out}"
    if getattr(config, "is_causal", None) is False or getattr(config, "use_bidirectional_attention", None):
        return f"it attends in both directions. {way_out}"
    if getattr(config, "output_router_logits", False):
        return "its routers' loss would be left out. Turn `output_router_logits` off, as `text_config` can."
    if (method := quantisation(config).get("quant_method", "bitsandbytes")) != "bitsandbytes":
        return f"it is quantised with {method}. Use its full-precision weights, or bitsandbytes."
    return None


@torch.no_grad()
def check_same_answers(model: Any, backbone: Any) -> None:
    """A family that the tests do not cover may do things outside its blocks, or mix tokens in ways of its own."""
    refusal = f"{model.config.backbone_name} cannot be the backbone: {{}}. Choose another."
    ids = torch.linspace(0, model.config.vocab_size - 1, _PROBE_LENGTH).long()
    ids = torch.tensor([[token for token in ids.tolist() if token != model.config.prompt_end_token_id]])
    inputs, theirs = Inputs(ids.to(model.device)), backbone if model.can_generate() else backbone.base_model
    layout = find_layout(*inputs.masks(model.config), prompt_length=_PROBE_LENGTH // 2)
    nodes = torch.zeros(1, 1, model.config.node_width, device=model.device)
    found = None if model.config.has_pointers else SearchOutput(nodes=nodes, node_mask=nodes[..., 0].bool())
    try:
        states = read_rows(model.model, inputs.embed(model), layout, found)[1][-1]
        given = (model._head(states) if model.can_generate() else states).float()
    except (NotImplementedError, RuntimeError, TypeError, AttributeError) as error:
        raise ValueError(refusal.format(str(error).rstrip("."))) from error
    with eval_mode(backbone):
        expected = theirs(ids.to(backbone.device))[0].to(given)
    is_exact = backbone.dtype == torch.float32 and not quantisation(backbone.config)
    tolerance = _FULL_TOLERANCE if is_exact else _HALF_TOLERANCE
    if given.shape != expected.shape or not (given - expected).norm() <= tolerance * expected.norm():
        raise ValueError(refusal.format("its logits are not those of its embeddings, blocks and head alone"))
