"""The settings of one search: the call's arguments, else the config's values for training or for test time."""

import math
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any

import torch

from ..configuration import SearchTransformerConfig
from ..configuration.checks import MAX_NODES, check_choice, check_node_count, check_positive
from ..configuration.configuration_search_transformer import TRAIN_NODE_SELECTIONS, check_strategy
from ..configuration.stacks_config import StacksConfig
from .strategies import DEFAULT_MAX_CHILDREN, RANKINGS, nodes_that_fit

TEST_NODE_SELECTIONS = ("argmax", "sample")
SOFT_NODE_SELECTIONS = ("average", "gumbel")


def _capped(config: StacksConfig, budget: int) -> int:
    """A pointer search must explore in training, however few nodes it may make at test time."""
    return min(budget, MAX_NODES if getattr(config, "has_pointers", False) else config.max_nodes)


def draw_node_budget(config: StacksConfig, least: int) -> int:
    """The OT is tested on as many nodes as halting leaves it, so in training it must not get used to one count."""
    return _capped(config, least + int(torch.randint(config.train_extra_nodes + 1, ())))


@dataclass
class SearchSettings:
    """The keywords are the options that `search`, `forward` and `generate` take. The config fills in those left out.

    Args:
        utility_threshold: U. `math.inf` runs to `max_nodes`.
        max_nodes: The most nodes to make, not counting the root.
        node_selection: "argmax" (the default in eval mode), "sample", or a `train_node_selection`.
        search_strategy: As in the config.
        gumbel_noise: (batch, max_nodes, max_nodes), to use in place of random draws: a row for each step. For a
            pointer search, a column for each fact of the prompt.
        nodes_per_step: The most nodes that one step of a pointer search makes.
        hidden_facts: (batch, any). Shared facts that each row is not to find, numbered as in `SearchOutput.facts`.
        skip_edges: A pointer search returns no `parents`, `premises` and `word_flows`, which its answer does not need.
    """

    config: SearchTransformerConfig
    training: bool
    _: KW_ONLY
    # None until `__post_init__` has run.
    utility_threshold: float = None  # type: ignore[assignment]
    max_nodes: int = None  # type: ignore[assignment]
    node_selection: str = None  # type: ignore[assignment]
    search_strategy: str = None  # type: ignore[assignment]
    gumbel_noise: torch.Tensor | None = None
    nodes_per_step: int = None  # type: ignore[assignment]
    hidden_facts: torch.Tensor | None = None
    skip_edges: bool = False

    def __post_init__(self) -> None:
        config, is_drawn = self.config, self.training and self.max_nodes is None
        self._fill_from_config()
        check_positive("utility_threshold", self.utility_threshold)
        check_node_count("max_nodes", self.max_nodes, minimum=0, config=config)
        check_choice("node_selection", self.node_selection, (*TEST_NODE_SELECTIONS, *TRAIN_NODE_SELECTIONS))
        check_strategy(self.search_strategy)
        config.check_tree_limits()
        config.check_action_space_can(self.nodes_per_step, self.search_strategy, self.node_selection)
        if self.search_strategy == "random" and self.node_selection == "argmax":
            self.node_selection = "sample"
        self._check_noise()
        if self.node_selection in SOFT_NODE_SELECTIONS and self.search_strategy in RANKINGS and not config.has_pointers:
            # Such a strategy gives one node all the weight, so the other candidates need not be made.
            self.node_selection = "sample" if self.node_selection == "gumbel" else "argmax"
        if self.node_selection in SOFT_NODE_SELECTIONS and config.num_codes:
            raise ValueError(
                f"The {self.node_selection!r} selection blends nodes, which discrete ones cannot be. Use a hard one."
            )
        self.max_depth = config.max_depth
        self.max_children = config.max_children or DEFAULT_MAX_CHILDREN.get(self.search_strategy)
        most = _capped(config, config.train_max_nodes + config.train_extra_nodes) if is_drawn else self.max_nodes
        self.max_nodes = int(nodes_that_fit(self.max_nodes, self.max_depth, self.max_children))
        self.largest_budget = nodes_that_fit(most, self.max_depth, self.max_children)

    def _fill_from_config(self) -> None:
        config, training = self.config, self.training
        if self.utility_threshold is None:
            threshold = config.train_utility_threshold if training else config.utility_threshold
            self.utility_threshold = math.inf if threshold is None else threshold
        if self.max_nodes is None:
            self.max_nodes = draw_node_budget(config, config.train_max_nodes) if training else config.max_nodes
        if self.node_selection is None:
            self.node_selection = config.train_node_selection if training else "argmax"
        if self.search_strategy is None:
            self.search_strategy = config.search_strategy
        self.shared_nodes_per_step = self.nodes_per_step or (
            config.nodes_per_step if training else config.shared_nodes_per_step
        )
        if self.nodes_per_step is None:
            self.nodes_per_step = config.nodes_per_step

    def _check_noise(self) -> None:
        noise, count = self.gumbel_noise, self.max_nodes
        if noise is not None and self.config.steps_are_facts:
            raise ValueError("`gumbel_noise` is for one search, and `steps_are_facts` makes several. Leave it out.")
        if noise is not None and not self.draws_noise:
            raise ValueError(f"The {self.node_selection!r} selection uses no `gumbel_noise`. Set `node_selection` too.")
        if noise is not None and not self.config.has_pointers and (noise.ndim != 3 or min(noise.shape[1:]) < count):
            raise ValueError(
                f"`gumbel_noise` is {tuple(noise.shape)}, but must be (batch, {count}, {count}): a row for each step "
                "and a column for each node."
            )

    @property
    def draws_noise(self) -> bool:
        return self.node_selection not in ("argmax", "average")

    @property
    def is_soft(self) -> bool:
        """Parents are blended, as in training."""
        return self.node_selection in SOFT_NODE_SELECTIONS

    @property
    def learns_choice(self) -> bool:
        """The choice is hard, and has a straight-through gradient."""
        return self.node_selection == "hard_gumbel" and self.search_strategy not in (*RANKINGS, "random")


SEARCH_OPTIONS = tuple(option.name for option in fields(SearchSettings) if option.kw_only)
_OF_PACKED_ROWS = {"position_ids", "seq_idx", "cu_seq_lens_q"}


def given_options(options: dict[str, Any]) -> dict[str, Any]:
    """Those that are set. A keyword that is no option raises, as it would in a signature."""
    if packing := options.keys() & _OF_PACKED_ROWS:
        raise TypeError(
            f"The model takes no `{min(packing)}`: it numbers the tokens itself, and each row has one search, so rows "
            "cannot be packed as by `DataCollatorWithFlattening`. Pad them, as `DataCollatorForSearch` does."
        )
    if unknown := options.keys() - set(SEARCH_OPTIONS):
        raise TypeError(f"Got an unexpected keyword argument {min(unknown)!r}. A search takes {SEARCH_OPTIONS}.")
    return {name: value for name, value in options.items() if value is not None}
