"""The paper's tree, which gains one node at each step."""

import math
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F

from ...batch import length_mask
from ...outputs import SearchOutput
from ..halting import reaches_threshold
from ..settings import SearchSettings
from ..strategies import SearchState
from ..tree import TreeBase


@dataclass
class Nodes:
    """`nodes` is (rows, count, node_width) and `utilities` (rows, count). `extras` are fields of `SearchOutput`."""

    nodes: torch.Tensor
    utilities: torch.Tensor
    extras: dict[str, torch.Tensor] = field(default_factory=dict)


@dataclass
class Choice:
    """The node to expand.

    Attributes:
        parents: (rows, 1). The node with the largest weight.
        weights: (rows, nodes). They sum to 1, and are one-hot unless the choice `is_soft`.
        probs: (rows, nodes). The distribution that they were drawn from.
        learns: The choice is hard, and `weights` has a straight-through gradient.
    """

    parents: torch.Tensor
    weights: torch.Tensor
    probs: torch.Tensor
    is_soft: bool
    learns: bool


def _blank_padding(values: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """0 for floats and -1 for indices, where `mask`, (batch, nodes), is false."""
    padding = ~mask.view(*mask.shape, *[1] * (values.ndim - 2))
    return values.masked_fill(padding, 0 if values.is_floating_point() else -1)


class Tree(TreeBase):
    """Tensors are (rows, nodes, ...), in order of creation. The new nodes of a row that has halted do not count.

    Attributes:
        nodes: As ET and TT read them, so with `start` in the root's place.
        weights: (rows, nodes - 1). Those that chose the newest node's parent.
        expansions: The sum of all steps' weights, which under a soft selection is no whole number.
    """

    pays_for_halted_rows = True

    def __init__(self, root: Nodes, start: torch.Tensor) -> None:
        super().__init__(len(start), start.device)
        self.nodes, self.utilities = start, root.utilities
        self.depths = zeros = torch.zeros_like(self.rows)[:, None]
        self.parents, self.expansions, self.weights = zeros - 1, zeros.float(), zeros[:, :0].float()
        self._num_nodes = torch.zeros_like(self.rows)
        # Each step's part of the output, for the whole batch.
        self._steps = [{"nodes": root.nodes, "utilities": root.utilities, "parents": self.parents, **root.extras}]

    @property
    def size(self) -> int:
        return self.nodes.shape[1]

    @property
    def num_steps(self) -> int:
        return len(self._steps) - 1

    @property
    def num_choices(self) -> int:
        return self.size

    def halt(self, settings: SearchSettings) -> int:
        """Halt the rows whose utilities sum to U, or all at `max_nodes`, and count the rows that are left."""
        if self.size > settings.max_nodes:
            self.searching = torch.zeros_like(self.searching)
            return 0
        # Counting waits for the device, which a search with no U need not do.
        if self.size == 1 or math.isinf(settings.utility_threshold):
            return len(self.rows)
        reached = reaches_threshold(self.utilities, settings.utility_threshold, settings.config.halting_epsilon)
        self.searching = self.searching & ~reached
        return int(self.searching.sum())

    def add(self, chosen: Choice, made: Nodes) -> None:
        self.nodes = torch.cat([self.nodes, made.nodes], dim=1)
        self.utilities = torch.cat([self.utilities, made.utilities], dim=1)
        self.depths = torch.cat([self.depths, self.depths.gather(1, chosen.parents) + 1], dim=1)
        own = {"nodes": made.nodes, "utilities": made.utilities, "parents": chosen.parents, "probs": chosen.probs}
        self._steps.append({name: self._of_whole_batch(values) for name, values in (own | made.extras).items()})
        self.parents = torch.cat([self.parents, chosen.parents], dim=1)
        self.weights = chosen.weights.detach()
        self.expansions = F.pad(self.expansions + self.weights, (0, 1))
        self._num_nodes.index_add_(0, self.rows, self.searching.long())

    def _of_whole_batch(self, values: torch.Tensor) -> torch.Tensor:
        if len(values) == self.batch_size:
            return values
        return values.new_zeros(self.batch_size, *values.shape[1:]).index_copy(0, self.rows, values)

    def state(self, logits: torch.Tensor) -> SearchState:
        children = self.parents[:, 1:]
        counts = torch.zeros_like(self.parents).scatter_add(1, children, torch.ones_like(children))
        return SearchState(self.nodes, logits, self.utilities, self.parents, self.depths, counts)

    def output(self, skip_edges: bool = False) -> SearchOutput:
        mask = length_mask(self._num_nodes + 1, self.size)
        probs = [F.pad(step["probs"][:, None], (0, self.size - step["probs"].shape[1])) for step in self._steps[1:]]
        probs.append(self.expansions.new_zeros(self.batch_size, 0, self.size))
        joined = {name: torch.cat([step[name] for step in self._steps], dim=1) for name in self._steps[0]}
        return SearchOutput(
            **{name: _blank_padding(values, mask) for name, values in joined.items()},
            node_mask=mask,
            expansion_probs=torch.cat(probs, dim=1).masked_fill(~mask[:, 1:, None], 0),
            num_nodes=self._num_nodes,
        )
