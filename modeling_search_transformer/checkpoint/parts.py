"""Which weights belong to ET, TT and OT, and which of them were pretrained."""

from typing import Any

from torch import nn

from ..answer.bridge import NodeBridge
from ..configuration import SearchTransformerConfig
from ..configuration.checks import check_choice
from ..configuration.configuration_search_transformer import USER_ACTION_SPACES
from ..search.latent import LatentSpace

PARTS = ("expansion", "transition", "output")


def build_searcher(config: SearchTransformerConfig) -> Any:
    """Everything that a Search Transformer has beyond a causal language model, in one module for peft to keep."""
    searcher = {"latent": LatentSpace, **USER_ACTION_SPACES}[config.action_space](config)
    searcher.bridge = NodeBridge(config)
    return searcher


def is_search_model(model: Any) -> bool:
    """Not by its class, since a checkpoint that is loaded as remote code brings a class of its own."""
    return hasattr(type(model), "from_backbone")


def is_peft(model: Any) -> bool:
    return hasattr(model, "get_base_model")


def without_peft(model: Any) -> Any:
    return model.get_base_model() if is_peft(model) else model


def part_modules(model: Any, part: str) -> list[nn.Module]:
    """Of a `SearchTransformerForCausalLM`. The token embeddings and the head count as the OT's."""
    check_choice("freeze", part, PARTS)
    if part == "output":
        return [model.model.embed_tokens, model.model.output, model.lm_head]
    return [getattr(model.model.searcher, part)]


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
