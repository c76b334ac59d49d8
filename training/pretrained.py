"""The weights that came from a pretrained model, which get adapters or a lower learning rate."""

from typing import Any

from torch import nn

from ..checkpoint.parts import part_modules


def pretrained_blocks(model: Any) -> list[nn.Module]:
    """The stock blocks that `from_backbone` took from another model."""
    config, searcher = model.config, model.model.searcher
    stacks = {
        model.model.output: config.backbone_name is not None,
        searcher.expansion.stack: config.expansion_source != "fresh",
        searcher.transition.stack: config.transition_source != "fresh",
    }
    return [stack.blocks for stack, is_pretrained in stacks.items() if is_pretrained]


def pretrained_parameters(model: Any) -> set[nn.Parameter]:
    """Those of the pretrained blocks with any adapters on them, the token embeddings and the head."""
    if getattr(model.config, "backbone_name", None) is None:
        return set()
    modules = [*pretrained_blocks(model), *part_modules(model, "output")]
    return {weight for module in modules for weight in module.parameters()}
