"""The settings of one search: the call's arguments, else the config's values for training or for test time."""

import math
from dataclasses import dataclass

import torch

from ..configuration import SearchTransformerConfig
from ..configuration.checks import check_choice, check_node_count, check_positive
from ..configuration.configuration_search_transformer import TRAIN_NODE_SELECTIONS, check_strategy
from ..configuration.stacks_config import StacksConfig
from .selection import SOFT_NODE_SELECTIONS, TEST_NODE_SELECTIONS
from .strategies import DEFAULT_MAX_CHILDREN, RANKINGS, nodes_that_fit


@dataclass(frozen=True)
class SearchSettings:
    utility_threshold: float
    max_nodes: int
    node_selection: str
    search_strategy: str
    gumbel_noise: torch.Tensor | None
    max_depth: int | None
    max_children: int | None

    @property
    def draws_noise(self) -> bool:
        return self.node_selection not in ("argmax", "average")

    @property
    def learns_choice(self) -> bool:
        """The choice is hard, and has a straight-through gradient."""
        return self.node_selection == "hard_gumbel" and self.search_strategy not in (*RANKINGS, "random")


def draw_node_budget(config: StacksConfig) -> int:
    """The OT is tested on as many nodes as halting leaves it, so in training it must not get used to one count."""
    return min(config.max_nodes, config.train_max_nodes + int(torch.randint(config.train_extra_nodes + 1, ())))


def resolve_settings(
    config: SearchTransformerConfig,
    training: bool,
    utility_threshold: float | None = None,
    max_nodes: int | None = None,
    node_selection: str | None = None,
    search_strategy: str | None = None,
    gumbel_noise: torch.Tensor | None = None,
) -> SearchSettings:
    if utility_threshold is None:
        utility_threshold = config.train_utility_threshold if training else config.utility_threshold
        utility_threshold = math.inf if utility_threshold is None else utility_threshold
    if max_nodes is None:
        max_nodes = draw_node_budget(config) if training else config.max_nodes
    if node_selection is None:
        node_selection = config.train_node_selection if training else "argmax"
    if search_strategy is None:
        search_strategy = config.search_strategy

    check_positive("utility_threshold", utility_threshold)
    check_node_count("max_nodes", max_nodes, minimum=0)
    check_choice("node_selection", node_selection, (*TEST_NODE_SELECTIONS, *TRAIN_NODE_SELECTIONS))
    check_strategy(search_strategy)
    config.check_tree_limits()
    if search_strategy == "random" and node_selection == "argmax":
        node_selection = "sample"
    if gumbel_noise is not None:
        if node_selection in ("argmax", "average"):
            raise ValueError(f"The {node_selection!r} selection uses no `gumbel_noise`. Set `node_selection` as well.")
        if gumbel_noise.ndim != 3 or min(gumbel_noise.shape[1:]) < max_nodes:
            raise ValueError(
                f"`gumbel_noise` is {tuple(gumbel_noise.shape)}, but must be (batch, {max_nodes}, {max_nodes}): "
                "a row for each step and a column for each node."
            )
    if node_selection in SOFT_NODE_SELECTIONS and search_strategy in RANKINGS:
        # Such a strategy gives one node all the weight, so the other candidates need not be made.
        node_selection = "sample" if node_selection == "gumbel" else "argmax"
    if node_selection in SOFT_NODE_SELECTIONS and config.num_codes:
        raise ValueError(
            f"The {node_selection!r} selection blends nodes, which discrete ones cannot be. Use a hard one."
        )
    limits = config.max_depth, config.max_children or DEFAULT_MAX_CHILDREN.get(search_strategy)
    max_nodes = nodes_that_fit(max_nodes, *limits)
    return SearchSettings(utility_threshold, max_nodes, node_selection, search_strategy, gumbel_noise, *limits)
