"""The settings of one search: the call's arguments, else the config's values for training or for test time."""

import math
from dataclasses import dataclass

import torch

from .configuration import SearchTransformerConfig
from .configuration.checks import check_choice, check_node_count, check_positive
from .configuration.configuration_search_transformer import SEARCH_STRATEGIES, TRAIN_NODE_SELECTIONS
from .configuration.stacks_config import StacksConfig
from .selection import TEST_NODE_SELECTIONS


@dataclass(frozen=True)
class SearchSettings:
    utility_threshold: float
    max_nodes: int
    node_selection: str
    search_strategy: str
    gumbel_noise: torch.Tensor | None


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
    check_choice("search_strategy", search_strategy, SEARCH_STRATEGIES)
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
    return SearchSettings(utility_threshold, max_nodes, node_selection, search_strategy, gumbel_noise)
