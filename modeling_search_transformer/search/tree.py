"""A batch's search trees: those that are still growing, and the record of all."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F

from ..batch import length_mask
from ..blocks.node_reader import Reader
from ..blocks.slots import KeptRows, Room, Slots
from ..outputs import SearchOutput
from .strategies import SearchState


class Trees:
    """What the next step needs, for the rows that are still in the batch. Slots are (rows, nodes, ...).

    Attributes:
        rows: (rows,). Where each stood in the whole batch.
        newest: (rows, 1, node_width).
        weights: (rows, nodes - 1). Those that chose the newest node's parent.
        expansions: The sum of all steps' weights, which under a soft selection is no whole number.
        states, scores, actions: What a causal ET remembers.
    """

    def __init__(
        self, et_reader: Reader, tt_reader: Reader, root: torch.Tensor, utility: torch.Tensor, room: Room
    ) -> None:
        self.et_reader, self.tt_reader = et_reader, tt_reader
        self.rows = torch.arange(len(root), device=root.device)
        zero = torch.zeros_like(self.rows)[:, None]
        self.newest, self.weights = root, zero[:, :0].float()
        self.nodes, self.utilities, self.expansions = Slots(room, root), Slots(room, utility), Slots(room, zero.float())
        self.parents, self.depths, self.num_children = Slots(room, zero - 1), Slots(room, zero), Slots(room, zero)
        self.states, self.scores, self.actions = Slots(room), Slots(room), Slots(room)

    def state(self, logits: torch.Tensor) -> SearchState:
        others = self.utilities, self.parents, self.depths, self.num_children
        return SearchState(self.nodes.value, logits, *(slots.value for slots in others))

    def grow(self, node: torch.Tensor, utility: torch.Tensor, parent: torch.Tensor, weights: torch.Tensor) -> None:
        """`utility` and `parent` are (rows, 1)."""
        self.newest, self.weights = node, weights.detach()
        self.nodes.append(node)
        self.utilities.append(utility)
        self.parents.append(parent)
        self.depths.append(self.depths.value.gather(1, parent) + 1)
        self.expansions.add(self.weights)
        self.expansions.append(torch.zeros_like(parent, dtype=torch.float))
        self.num_children.add(torch.zeros_like(self.num_children.value).scatter_(1, parent, 1))
        self.num_children.append(torch.zeros_like(parent))

    def keep(self, kept: KeptRows) -> None:
        self.et_reader, self.tt_reader = self.et_reader.keep(kept), self.tt_reader.keep(kept)
        # The record holds these too, so they must not be changed in place.
        self.rows, self.newest, self.weights = (kept(own.clone()) for own in (self.rows, self.newest, self.weights))
        for slots in vars(self).values():
            if isinstance(slots, Slots):
                slots.keep(kept)


@dataclass
class Step:
    """One new node for each row in the batch. `made` is the node and its utility, (rows, 1, node_width + 1)."""

    made: torch.Tensor
    parent: torch.Tensor
    probs: torch.Tensor
    codes: torch.Tensor | None
    code_losses: torch.Tensor | None


class Record:
    """Collects the steps, and lays them out for the whole batch."""

    def __init__(self, root: torch.Tensor, root_utility: torch.Tensor) -> None:
        self._root = torch.cat([root, root_utility[..., None].to(root.dtype)], dim=-1)
        self._steps: list[tuple[torch.Tensor, Step]] = []
        self._num_nodes = torch.zeros(len(root), dtype=torch.long, device=root.device)

    def add(self, step: Step, rows: torch.Tensor, searching: torch.Tensor) -> None:
        """A row that is not `searching` has halted but not yet left, and its node does not count."""
        self._steps.append((rows, step))
        self._num_nodes.index_add_(0, rows, searching.long())

    def output(self, num_codes: int) -> SearchOutput:
        batch, size = len(self._root), len(self._steps) + 1
        mask = length_mask(self._num_nodes + 1, size)

        def whole(rows: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
            return (
                values if len(rows) == batch else values.new_zeros(batch, *values.shape[1:]).index_copy(0, rows, values)
            )

        def joined(field: str, of_root: torch.Tensor, padding: int) -> torch.Tensor:
            values = torch.cat([of_root, *(whole(rows, getattr(step, field)) for rows, step in self._steps)], dim=1)
            return values.masked_fill(~mask.view(batch, size, *[1] * (values.ndim - 2)), padding)

        probs = [torch.zeros(batch, 0, size, device=mask.device)]
        for count, (rows, step) in enumerate(self._steps, start=1):
            probs.append(F.pad(whole(rows, step.probs[:, None, :count]), (0, size - count)))
        made, none = joined("made", self._root, 0), self._num_nodes.new_full((batch, 1), -1)
        return SearchOutput(
            nodes=made[..., :-1].contiguous(),
            node_mask=mask,
            parents=joined("parent", none, -1),
            utilities=made[..., -1].contiguous(),
            expansion_probs=torch.cat(probs, dim=1).masked_fill(~mask[:, 1:, None], 0),
            num_nodes=self._num_nodes,
            codes=joined("codes", none[..., None].expand(-1, -1, num_codes), -1) if num_codes else None,
            code_losses=joined("code_losses", torch.zeros_like(none).float(), 0) if num_codes else None,
        )
