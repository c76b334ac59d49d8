"""The paper's halting condition, and the other reasons for which a search stops."""

import math
from typing import Any

import torch
from transformers.utils import logging

from ..outputs import SearchOutput

# The reasons that leave a search unfinished.
LIMITS = ("max_nodes", "max_depth")


def reaches_threshold(utilities: torch.Tensor, threshold: float, epsilon: float) -> torch.Tensor:
    """(batch, nodes) -> (batch,). The slack lets utilities below 1 add up to a whole threshold."""
    return utilities.detach().float().sum(dim=-1) >= threshold - epsilon


def hit_cap(config: Any, found: SearchOutput, options: dict[str, Any]) -> torch.Tensor:
    """(batch,). The search with these `options` stopped at `max_nodes`, short of U."""
    # A pointer search also stops when no fact would hear anything new.
    is_full = found.num_nodes >= options.get("max_nodes", config.max_nodes) * config.has_pointers
    return is_full & ~_has_utility(config, found, options)


def stop_reasons(config: Any, found: SearchOutput, options: dict[str, Any]) -> list[str]:
    """For each row, what ended the search with these `options`."""
    depths = torch.zeros_like(found.num_nodes) if found.steps is None else found.steps.amax(dim=1)
    reasons = {
        "utility": _has_utility(config, found, options),
        "max_nodes": hit_cap(config, found, options),
        "max_depth": depths >= (math.inf if config.max_depth is None else config.max_depth),
        "nothing_new": torch.ones_like(depths),
    }
    return [next(name for name, holds in reasons.items() if holds[row]) for row in range(len(depths))]


def _has_utility(config: Any, found: SearchOutput, options: dict[str, Any]) -> torch.Tensor:
    threshold = options.get("utility_threshold", config.utility_threshold)
    return reaches_threshold(found.utilities, threshold, config.halting_epsilon)


def warn_of_cap(count: int, total: int) -> None:
    if count:
        logging.get_logger("transformers.search_transformer").warning(
            f"{count} of {total} searches were stopped by `max_nodes` before they had ended, so their answers may be "
            "wrong. Raise it to let them finish."
        )
