"""Which node to expand next: the built-in search strategies, the limits on a tree's shape, and users' strategies."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from ..configuration.configuration_search_transformer import SEARCH_STRATEGIES, USER_STRATEGIES


@dataclass
class SearchState:
    """The trees of the rows that are still in the batch. Each field is (rows, nodes), with the root first.

    Attributes:
        nodes: Has a further axis, of `node_width`.
        logits: The ET's, less the child penalty.
        utilities: As the TT predicted them.
        parents: -1 for the root.
        depths: 0 for the root.
        num_children: How often the node has been expanded.
    """

    nodes: torch.Tensor
    logits: torch.Tensor
    utilities: torch.Tensor
    parents: torch.Tensor
    depths: torch.Tensor
    num_children: torch.Tensor


Strategy = Callable[[SearchState], torch.Tensor]

# These always expand the allowed node with the highest rank, and the earliest of several.
RANKINGS: dict[str, Strategy] = {
    "depth_first": lambda state: torch.ones_like(state.depths).cumsum(dim=1),
    "breadth_first": lambda state: -state.depths,
    "best_first": lambda state: state.utilities,
}
# With no limit, these would expand one node for ever.
DEFAULT_MAX_CHILDREN = {"breadth_first": 2, "best_first": 2}


def register_strategy(name: str, strategy: Strategy) -> None:
    """Make `name` a `search_strategy`.

    Args:
        strategy: Takes a `SearchState`, and returns (rows, nodes) of logits to use in place of the ET's. A node with
            -inf is never expanded.
    """
    if not callable(strategy):
        raise TypeError(f"A strategy must be a function from a `SearchState` to logits, but got {strategy!r}.")
    if name in SEARCH_STRATEGIES or name in USER_STRATEGIES:
        raise ValueError(f"There is already a strategy {name!r}. Choose another name.")
    USER_STRATEGIES[name] = strategy


def nodes_that_fit(max_nodes: int, max_depth: int | None, max_children: int | None) -> int:
    """`max_nodes`, or fewer if the limits leave a full tree no more."""
    if max_depth is None or max_children is None:
        return max_nodes
    total, level = 0, 1
    for _ in range(min(max_depth, max_nodes)):
        level = min(level * max_children, max_nodes)
        total += level
    return min(total, max_nodes)


def choice_logits(state: SearchState, strategy: str, max_depth: int | None, max_children: int | None) -> torch.Tensor:
    """(rows, nodes). The logits to select from, with -inf for the nodes that are at a limit."""
    if strategy == "learned":
        logits = state.logits
    elif strategy == "random":
        logits = torch.zeros_like(state.logits)
    elif strategy in RANKINGS:
        logits = RANKINGS[strategy](state).float()
    else:
        logits = _ask_user(strategy, state)
    for counts, limit in ((state.depths, max_depth), (state.num_children, max_children)):
        if limit is not None:
            logits = logits.masked_fill(counts >= limit, -torch.inf)
    if strategy in RANKINGS:
        return torch.full_like(logits, -torch.inf).scatter(1, logits.argmax(dim=-1, keepdim=True), 0)
    if strategy in USER_STRATEGIES and not torch.compiler.is_compiling() and not logits.amax(dim=-1).isfinite().all():
        raise ValueError(
            f"The strategy {strategy!r} left a row with no node to expand, or returned NaN or +inf. Give a finite "
            "logit to at least one node that the limits allow."
        )
    return logits


def _ask_user(strategy: str, state: SearchState) -> torch.Tensor:
    logits = USER_STRATEGIES[strategy](state)
    if not isinstance(logits, torch.Tensor) or logits.shape != state.logits.shape:
        raise ValueError(
            f"The strategy {strategy!r} must return a tensor of shape {tuple(state.logits.shape)}, a logit for each "
            f"row and node, but returned {getattr(logits, 'shape', logits)!r}."
        )
    return logits.float()
