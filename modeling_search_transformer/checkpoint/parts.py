"""Which weights belong to ET, TT and OT."""

from typing import Any

from torch import nn

from ..answer.bridge import NodeBridge
from ..answer.mixture import NodeMixture
from ..configuration import SearchTransformerConfig
from ..configuration.checks import check_choice
from ..configuration.configuration_search_transformer import USER_ACTION_SPACES
from ..search.latent import LatentSpace
from ..search.pointer import PointerSpace

PARTS = ("expansion", "transition", "output")


def build_searcher(config: SearchTransformerConfig) -> Any:
    """Everything that a Search Transformer has beyond a causal language model, in one module for peft to keep."""
    searcher = {"latent": LatentSpace, "pointer": PointerSpace, **USER_ACTION_SPACES}[config.action_space](config)
    searcher.bridge = NodeBridge(config)
    if config.has_pointers:
        searcher.mixture = NodeMixture(config)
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
        return [model.model.embed_tokens, model.model.token_mixing, model.model.output, model.lm_head]
    return [getattr(model.model.searcher, part)]
