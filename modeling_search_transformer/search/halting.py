"""The paper's halting condition, and the cap on nodes."""

from typing import Any

import torch
from transformers.utils import logging

from ..outputs import SearchOutput


def reaches_threshold(utilities: torch.Tensor, threshold: float, epsilon: float) -> torch.Tensor:
    """(batch, nodes) -> (batch,). The slack lets utilities below 1 add up to a whole threshold."""
    return utilities.detach().float().sum(dim=-1) >= threshold - epsilon


def hit_cap(config: Any, found: SearchOutput, options: dict[str, Any]) -> torch.Tensor:
    """(batch,). The search with these `options` stopped at `max_nodes`, short of U."""
    threshold = options.get("utility_threshold", config.utility_threshold)
    is_short = ~reaches_threshold(found.utilities, threshold, config.halting_epsilon)
    # A pointer search also stops when no fact would hear anything new.
    return is_short & (found.num_nodes >= options.get("max_nodes", config.max_nodes) * config.has_pointers)


def warn_of_cap(count: int, total: int) -> None:
    if count:
        logging.get_logger("transformers.search_transformer").warning(
            f"{count} of {total} searches were stopped by `max_nodes` before they had ended, so their answers may be "
            "wrong. Raise it to let them finish."
        )
