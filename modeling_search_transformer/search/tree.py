"""The search trees of a batch."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, Self

import torch
import torch.nn.functional as F

from ..batch import gather_tokens, length_mask
from ..outputs import SearchOutput
from .halting import reaches_threshold
from .settings import SearchSettings
from .strategies import SearchState


class ByRow:
    """For a dataclass whose fields all have one entry for each row."""

    def __getitem__(self, rows: torch.Tensor) -> Self:
        return type(self)(**{name: None if value is None else value[rows] for name, value in vars(self).items()})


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


class TreeBase(ABC):
    """The trees of the rows that are still in the batch. Tensors are (rows, nodes, ...), in order of creation.

    Attributes:
        rows: (rows,). Where each stood in the whole batch.
        searching: (rows,). A row that has halted steps on until it is dropped, but its new nodes do not count.
        nodes: As ET and TT read them, so with `start` in the root's place.
    """

    def __init__(self, root: Nodes, start: torch.Tensor) -> None:
        self.batch_size, self.nodes, self.utilities = len(start), start, root.utilities
        self.rows = torch.arange(self.batch_size, device=start.device)
        self.searching = torch.ones_like(self.rows, dtype=torch.bool)
        self.depths = torch.zeros_like(self.rows)[:, None]
        # Each step's part of the output, for the whole batch.
        self._steps = [{"nodes": root.nodes, "utilities": root.utilities, "parents": self.depths - 1, **root.extras}]

    @property
    def size(self) -> int:
        return self.nodes.shape[1]

    @property
    def num_steps(self) -> int:
        return len(self._steps) - 1

    @property
    @abstractmethod
    def num_choices(self) -> int:
        """How many things the next step chooses among."""

    @abstractmethod
    def halt(self, settings: SearchSettings) -> int:
        """Halt the rows that are done, and count those that are left."""

    @abstractmethod
    def output(self) -> SearchOutput: ...

    def add(self, chosen: Any, made: Nodes) -> None:
        self.nodes = torch.cat([self.nodes, made.nodes], dim=1)
        self.utilities = torch.cat([self.utilities, made.utilities], dim=1)
        self.depths = torch.cat([self.depths, self.depths.gather(1, chosen.parents) + 1], dim=1)
        self._steps.append({})
        self._record(nodes=made.nodes, utilities=made.utilities, parents=chosen.parents, **made.extras)

    def _record(self, **fields: torch.Tensor) -> None:
        for name, values in fields.items():
            if len(values) < self.batch_size:
                values = values.new_zeros(self.batch_size, *values.shape[1:]).index_copy(0, self.rows, values)
            self._steps[-1][name] = values

    def _joined(self, name: str) -> torch.Tensor:
        return torch.cat([step[name] for step in self._steps], dim=1)

    def drop_halted_rows(self) -> torch.Tensor:
        """Returns the indices of the rows that stay. Each public tensor has one entry for each row."""
        kept = self.searching.nonzero()[:, 0]
        for name, values in list(vars(self).items()):
            if isinstance(values, torch.Tensor | ByRow) and not name.startswith("_"):
                setattr(self, name, values[kept])
        return kept


def blank_padding(values: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """0 for floats and -1 for indices, where `mask`, (batch, nodes), is false."""
    padding = ~mask.view(*mask.shape, *[1] * (values.ndim - 2))
    return values.masked_fill(padding, 0 if values.is_floating_point() else -1)


def without_empty_slots(fields: dict[str, torch.Tensor]) -> SearchOutput:
    """The `fields` are (batch, slots, ...), and their `node_mask` says which slots hold a node."""
    is_node = fields.pop("node_mask")
    counts, numbers = is_node.sum(dim=1), is_node.cumsum(dim=1) - 1
    for name in fields.keys() & {"parents", "premises"}:
        slots = fields[name]
        fields[name] = numbers.gather(1, slots.clamp_min(0).flatten(1)).view_as(slots).masked_fill(slots < 0, -1)
    mask = length_mask(counts, int(counts.max()))
    slots = (~is_node).to(torch.uint8).argsort(dim=1, stable=True)[:, : mask.shape[1]]
    fields = {name: blank_padding(gather_tokens(values, slots), mask) for name, values in fields.items()}
    return SearchOutput(**fields, node_mask=mask, num_nodes=counts - 1)


class Tree(TreeBase):
    """The paper's tree, which gains one node at each step.

    Attributes:
        weights: (rows, nodes - 1). Those that chose the newest node's parent.
        expansions: The sum of all steps' weights, which under a soft selection is no whole number.
    """

    def __init__(self, root: Nodes, start: torch.Tensor) -> None:
        super().__init__(root, start)
        zeros = self.depths
        self.parents, self.expansions, self.weights = zeros - 1, zeros.float(), zeros[:, :0].float()
        self._num_nodes = torch.zeros_like(self.rows)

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
        super().add(chosen, made)
        self._record(probs=chosen.probs)
        self.parents = torch.cat([self.parents, chosen.parents], dim=1)
        self.weights = chosen.weights.detach()
        self.expansions = F.pad(self.expansions + self.weights, (0, 1))
        self._num_nodes.index_add_(0, self.rows, self.searching.long())

    def state(self, logits: torch.Tensor) -> SearchState:
        children = self.parents[:, 1:]
        counts = torch.zeros_like(self.parents).scatter_add(1, children, torch.ones_like(children))
        return SearchState(self.nodes, logits, self.utilities, self.parents, self.depths, counts)

    def output(self) -> SearchOutput:
        mask = length_mask(self._num_nodes + 1, self.size)
        probs = [F.pad(step["probs"][:, None], (0, self.size - step["probs"].shape[1])) for step in self._steps[1:]]
        probs.append(self.expansions.new_zeros(self.batch_size, 0, self.size))
        return SearchOutput(
            **{name: blank_padding(self._joined(name), mask) for name in self._steps[0]},
            node_mask=mask,
            expansion_probs=torch.cat(probs, dim=1).masked_fill(~mask[:, 1:, None], 0),
            num_nodes=self._num_nodes,
        )
