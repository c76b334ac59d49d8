"""LoRA on the pretrained blocks, with the search's new parts trained in full. Needs the `peft` extra."""

from typing import Any

from peft import LoraConfig
from torch import nn
from transformers.pytorch_utils import Conv1D

from ..checkpoint.parts import is_search_model, pretrained_blocks
from ..modeling_causal_lm import SearchTransformerForCausalLM


def lora_config(model: SearchTransformerForCausalLM, **settings: Any) -> LoraConfig:
    """A config for `peft.get_peft_model`.

    In a converted model, LoRA goes on the blocks that came from a pretrained one. In a model that was trained from
    scratch, it goes on all three stacks. The rest of the search is trained in full and saved with the adapter.

    Args:
        settings: Keywords of `LoraConfig`. `target_modules` narrows the adapted layers by the ends of their names, and
            `modules_to_save` adds to those trained in full.
    """
    if not is_search_model(model):
        raise ValueError(f"LoRA needs a Search Transformer without adapters, but got a {type(model).__name__}.")
    searcher = model.model.searcher
    stacks = model.model.output, searcher.expansion.stack, searcher.transition.stack
    blocks = pretrained_blocks(model) or [stack.blocks for stack in stacks]
    adapted = {module for stock in blocks for module in stock.modules()}
    layers = {
        name: module
        for name, module in model.named_modules()
        if module in adapted and isinstance(module, nn.Linear | Conv1D)
    }
    endings = settings.pop("target_modules", None) or "all-linear"
    endings = [endings] if isinstance(endings, str) else list(endings)
    if endings != ["all-linear"]:
        if unknown := [end for end in endings if not any(name.endswith(f".{end}") for name in layers)]:
            known = sorted({name.rsplit(".", 1)[1] for name in layers})
            raise ValueError(f"No pretrained layer is named {unknown[0]!r}. Choose among: {', '.join(known)}.")
        layers = {name: layer for name, layer in layers.items() if name.endswith(tuple(f".{end}" for end in endings))}

    # Single layers, because peft's wrapper passes on neither a stack's methods nor a call with keywords alone.
    new = [
        name
        for name, module in searcher.named_modules(prefix="model.searcher")
        if module not in adapted and any(True for _ in module.parameters(recurse=False))
    ]
    defaults = {"task_type": "CAUSAL_LM", "fan_in_fan_out": any(isinstance(layer, Conv1D) for layer in layers.values())}
    saved = [*new, *(settings.pop("modules_to_save", None) or [])]
    return LoraConfig(target_modules=list(layers), modules_to_save=saved, **{**defaults, **settings})
