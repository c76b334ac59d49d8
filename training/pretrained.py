"""The weights that came from a pretrained model, which get adapters or a lower learning rate."""

from typing import Any

from torch import nn

from ..checkpoint.parts import part_modules, pretrained_blocks


def pretrained_parameters(model: Any) -> set[nn.Parameter]:
    """Those of the pretrained blocks with any adapters on them, the token embeddings and the head."""
    if getattr(model.config, "backbone_name", None) is None:
        return set()
    modules = [*pretrained_blocks(model), *part_modules(model, "output")]
    return {weight for module in modules for weight in module.parameters()}
