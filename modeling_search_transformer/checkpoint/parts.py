"""Which weights belong to ET, TT and OT."""

from typing import Any

from torch import nn

from ..answer.bridge import NodeBridge
from ..configuration import SearchTransformerConfig
from ..configuration.checks import check_choice
from ..configuration.configuration_search_transformer import USER_ACTION_SPACES
from ..configuration.legacy import refuse_legacy
from ..facts import SharedFacts
from ..search.latent.space import LatentSpace
from ..search.pointer.space import PointerSpace
from ..search.pointer.vocabulary import Vocabulary

PARTS = ("expansion", "transition", "output")


def build_searcher(config: SearchTransformerConfig) -> Any:
    """Everything that a Search Transformer has beyond a causal language model, in one module for peft to keep."""
    refuse_legacy(config)
    searcher = {"latent": LatentSpace, "pointer": PointerSpace, **USER_ACTION_SPACES}[config.action_space](config)
    searcher.bridge = NodeBridge(config)
    return searcher


def is_search_model(model: Any) -> bool:
    """Not by its class, since a checkpoint that is loaded as remote code brings a class of its own."""
    return hasattr(type(model), "from_backbone")


def is_peft(model: Any) -> bool:
    return hasattr(model, "get_base_model")


def is_quantised(model: Any) -> bool:
    return getattr(model.config, "quantization_config", None) is not None


def without_peft(model: Any) -> Any:
    return model.get_base_model() if is_peft(model) else model


def shared_facts_of(model: Any) -> SharedFacts | None:
    """Those that `load_facts` gave it. A baseline, and a search of an earlier format, take none."""
    searcher: Any = getattr(without_peft(model).base_model, "searcher", None)
    return searcher.shared() if hasattr(searcher, "shared") else None


def part_modules(model: Any, part: str) -> list[nn.Module]:
    """Of a `SearchTransformerForCausalLM`. The token embeddings and the head count as the OT's."""
    check_choice("freeze", part, PARTS)
    if part == "output":
        # Beside a backbone, the layers that read the nodes belong to the search.
        readers = [model.model.searcher.reader] if model.config.has_pointers and not model.config.backbone_name else []
        return [model.model.embed_tokens, model.model.token_mixing, model.model.output, model.lm_head, *readers]
    return [getattr(model.model.searcher, part)]


def pretrained_blocks(model: Any) -> list[nn.Module]:
    """The stock blocks that `from_backbone` took from another model."""
    return [stack.blocks for name, stack in _stacks(model).items() if model.config.is_pretrained(name)]


def adapted_modules(model: Any) -> set[nn.Module]:
    """Where LoRA belongs: in the pretrained blocks, or in all three stacks of a model that was trained from scratch."""
    blocks = pretrained_blocks(model) or [stack.blocks for stack in _stacks(model).values()]
    return {module for stock in blocks for module in stock.modules()}


def layers_to_train_in_full(model: Any) -> list[str]:
    """The rest of the search. Single layers, because peft's wrapper passes on none of a module's methods."""
    adapted = adapted_modules(model)
    return [
        name
        for name, module in model.model.searcher.named_modules(prefix="model.searcher")
        if module not in adapted and (isinstance(module, Vocabulary) or list(module.parameters(recurse=False)))
    ]


def token_rows(model: Any, token_ids: Any, in_full: list[str]) -> dict[str, list[int]]:
    """peft's `trainable_token_indices`, for the tables that are not trained `in_full`.

    It would train the embeddings alone, and a token with a frozen row in the head is never written.
    """
    tables = ["model.embed_tokens", *["lm_head"] * hasattr(model, "lm_head")]
    return {name: list(token_ids) for name in tables if not name.endswith(tuple(in_full))}


def _stacks(model: Any) -> dict[str, Any]:
    searcher = model.model.searcher
    return {
        "text_config": model.model.output,
        "expansion_config": searcher.expansion.stack,
        "transition_config": searcher.transition.stack,
    }
