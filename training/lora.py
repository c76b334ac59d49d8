"""LoRA on the pretrained blocks, with the search's new parts trained in full. Needs the `peft` extra."""

import re
from typing import Any

from peft import LoraConfig
from torch import nn
from transformers.pytorch_utils import Conv1D

from ..checkpoint.parts import adapted_modules, is_search_model, layers_to_train_in_full, token_rows
from ..configuration.checks import check_range
from ..configuration.values import plain_values
from ..modeling_causal_lm import SearchTransformerForCausalLM

_UNUSABLE = {
    "layer_replication": "each stack keeps the depth that it was built with",
    "alora_invocation_tokens": "the nodes move the tokens' positions",
    "target_parameters": "`target_modules` already reaches every matrix of the blocks",
    "use_qalora": "it needs weights that GPTQ quantised",
    "megatron_config": "it needs Megatron's layers",
}


def lora_config(model: SearchTransformerForCausalLM, **settings: Any) -> LoraConfig:
    """A config for `peft.get_peft_model`.

    In a converted model, LoRA goes on the blocks that came from a pretrained one. In a model that was trained from
    scratch, it goes on all three stacks. The rest of the search is trained in full and saved with the adapter.

    Args:
        settings: Keywords of `LoraConfig`. `target_modules` narrows the adapted layers by the ends of their names, and
            `modules_to_save` adds to those trained in full. `trainable_token_indices` names rows of the embeddings and
            of the head to train, by default those that `resize_token_embeddings` added.
    """
    if not is_search_model(model):
        raise ValueError(f"LoRA needs a Search Transformer without adapters, but got a {type(model).__name__}.")
    for name, reason in _UNUSABLE.items():
        if settings.get(name):
            raise ValueError(f"`{name}` cannot be used with a Search Transformer: {reason}. Leave it out.")
    settings = plain_values(settings)
    check_range("lora_alpha", settings.get("lora_alpha", 0), 0)
    check_range("lora_dropout", settings.get("lora_dropout", 0), 0, 1)
    adapted = adapted_modules(model)
    layers = {
        name: module
        for name, module in model.named_modules()
        if module in adapted and isinstance(module, nn.Linear | Conv1D)
    }
    endings = _as_list(settings.pop("target_modules", None) or "all-linear")
    if endings != ["all-linear"]:
        if unknown := [end for end in endings if not any(name.endswith(f".{end}") for name in layers)]:
            known = sorted({name.rsplit(".", 1)[1] for name in layers})
            raise ValueError(f"No pretrained layer is named {unknown[0]!r}. Choose among: {', '.join(known)}.")
        layers = {name: layer for name, layer in layers.items() if name.endswith(tuple(f".{end}" for end in endings))}

    if settings.get("layers_to_transform") not in (None, []):
        wanted, pattern = settings.pop("layers_to_transform"), settings.pop("layers_pattern", None)
        layers = {name: layers[name] for name in _in_blocks(list(layers), wanted, pattern)}

    defaults: dict[str, Any] = {
        "task_type": "CAUSAL_LM" if model.can_generate() else "SEQ_CLS",
        "fan_in_fan_out": any(isinstance(layer, Conv1D) for layer in layers.values()),
    }
    in_full = _as_list(settings.pop("modules_to_save", None))
    # peft takes a string as a pattern, and a list as the ends of names.
    excluded = [] if isinstance(given := settings.get("exclude_modules"), str) else _as_list(given)
    for setting, ends in {"modules_to_save": in_full, "exclude_modules": excluded}.items():
        if unknown := [end for end in ends if not any(name.endswith(end) for name, _ in model.named_modules())]:
            raise ValueError(f"`{setting}`: no module is named {unknown[0]!r}. See `model.named_modules()`.")
    tokens = settings.pop("trainable_token_indices", list(model.added_token_ids))
    if tokens and not isinstance(tokens, dict):
        tokens = token_rows(model, tokens, in_full)
    defaults["trainable_token_indices"] = tokens or None
    in_full = [*layers_to_train_in_full(model), *in_full]
    return LoraConfig(target_modules=list(layers), modules_to_save=in_full, **{**defaults, **settings})


def _as_list(value: Any) -> list[Any]:
    return [] if value is None else [value] if isinstance(value, str | int) else list(value)


def _in_blocks(names: list[str], wanted: Any, pattern: Any) -> list[str]:
    """peft applies `layers_to_transform` only to layers that are not named in full, as these are."""
    before = "|".join(_as_list(pattern)) or r"\w+"
    numbers = {name: int(found[1]) for name in names if (found := re.search(rf"\.(?:{before})\.(\d+)\.", name))}
    if missing := set(_as_list(wanted)) - set(numbers.values()):
        raise ValueError(
            f"`layers_to_transform` names layer {min(missing)}, but the layers are {sorted(set(numbers.values()))}. "
            "Choose among them, and check any `layers_pattern`."
        )
    return [name for name, number in numbers.items() if number in _as_list(wanted)]
