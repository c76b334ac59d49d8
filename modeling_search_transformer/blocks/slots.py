"""Tensors that gain a slot with each node, and lose the rows that halt."""

from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Room:
    """How a search stores what grows.

    Attributes:
        capacity: Slots to set aside and write in place, which autograd cannot follow. None joins new tensors instead.
        fixed: Show the empty slots too, so that every step has one shape.
    """

    capacity: int | None = None
    fixed: bool = False


class KeptRows:
    """Takes the rows that go on searching out of any tensor with the batch first."""

    def __init__(self, searching: torch.Tensor, in_place: bool) -> None:
        self._in_place = in_place
        self._rows = searching.nonzero()[:, 0]
        # In place, the last rows move into the gaps, so the cost is that of the rows that leave.
        self._gaps = (~searching[: len(self._rows)]).nonzero()[:, 0]
        self._movers = self._rows[len(self._rows) - len(self._gaps) :]

    def __call__(self, tensor: torch.Tensor) -> torch.Tensor:
        if not self._in_place:
            return tensor.index_select(0, self._rows)
        return tensor.index_copy_(0, self._gaps, tensor.index_select(0, self._movers))[: len(self._rows)]


class Slots:
    """Grows along `axis`. `value` holds the slots so far, once there is one."""

    value: torch.Tensor

    def __init__(self, room: Room, first: torch.Tensor | None = None, axis: int = 1) -> None:
        self._room, self._axis, self.is_empty = room, axis, True
        if first is not None:
            self.append(first)

    def append(self, new: torch.Tensor) -> torch.Tensor:
        """Add one slot, and return `value`."""
        axis, capacity, was_empty = self._axis, self._room.capacity, self.is_empty
        self.is_empty = False
        if capacity is None:
            self.value = new if was_empty else torch.cat([self.value, new], dim=axis)
            return self.value
        if was_empty:
            shape = (*new.shape[:axis], capacity, *new.shape[axis + 1 :])
            self._buffer = new.new_zeros(shape) if self._room.fixed else new.new_empty(shape)
            self._next = torch.zeros(1, dtype=torch.long, device=new.device)
        if self._room.fixed:
            self.value = self._buffer.index_copy_(axis, self._next, new.to(self._buffer.dtype))
            self._next.add_(1)
        else:
            count = 0 if was_empty else self.value.shape[axis]
            self._buffer.narrow(axis, count, 1).copy_(new)
            self.value = self._buffer.narrow(axis, 0, count + 1)
        return self.value

    def add(self, change: torch.Tensor, factor: torch.Tensor | None = None) -> None:
        """Add `change`, or its product with `factor`, to the slots so far."""
        out = None if self._room.capacity is None else self.value
        if out is None:
            self.value = self.value + (change if factor is None else change * factor)
        elif factor is None:
            out.add_(change)
        else:
            out.addcmul_(change, factor)

    def unfilled(self) -> torch.Tensor | None:
        """(capacity,), true for the empty slots that `value` shows. None if it shows none."""
        if not self._room.fixed:
            return None
        return torch.arange(self.value.shape[self._axis], device=self.value.device) >= self._next

    def keep(self, kept: KeptRows) -> None:
        if not self.is_empty:
            self.value = kept(self.value)
            if self._room.capacity is not None:
                self._buffer = self.value if self._room.fixed else self._buffer[: len(self.value)]
