"""What the search loop needs of a batch's trees."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch.nn.utils.rnn import pad_sequence

from ..outputs import SearchOutput
from .settings import SearchSettings


class ByRow:
    """For a dataclass whose fields all have one entry for each row."""

    def __getitem__(self, rows: torch.Tensor | slice) -> Self:
        return type(self)(**{name: None if value is None else value[rows] for name, value in vars(self).items()})

    @classmethod
    def joined(cls, rows: Sequence[Self]) -> Self:
        """Of batches of one row each. Their second axes are padded with zeros."""

        def join(values: list[Any]) -> Any:
            if not isinstance(values[0], torch.Tensor):
                return values[0] and values[0].joined(values)
            return torch.cat(values) if values[0].ndim == 1 else pad_sequence([each[0] for each in values], True)

        return cls(**{name: join([getattr(row, name) for row in rows]) for name in vars(rows[0])})


class TreeBase(ABC):
    """The trees of the rows that are still in the batch.

    Attributes:
        rows: (rows,). Where each stood in the whole batch.
        searching: (rows,). False once a row has halted.
    """

    # A step costs as much for a row that has halted, until `drop_halted_rows` is called.
    pays_for_halted_rows = False

    def __init__(self, batch_size: int, device: torch.device) -> None:
        self.batch_size, self.rows = batch_size, torch.arange(batch_size, device=device)
        self.searching = torch.ones_like(self.rows, dtype=torch.bool)

    @property
    @abstractmethod
    def num_steps(self) -> int: ...

    @property
    @abstractmethod
    def num_choices(self) -> int:
        """How many things the next step chooses among."""

    @abstractmethod
    def halt(self, settings: SearchSettings) -> int:
        """Halt the rows that are done, and count those that are left."""

    @abstractmethod
    def add(self, chosen: Any, made: Any) -> None:
        """Take what `ActionSpace.select` and `ActionSpace.transit` gave."""

    @abstractmethod
    def output(self, skip_edges: bool = False) -> SearchOutput: ...

    def drop_halted_rows(self) -> torch.Tensor:
        """Returns the indices of the rows that stay. Each public tensor has one entry for each row."""
        kept = self.searching.nonzero()[:, 0]
        for name, values in list(vars(self).items()):
            if isinstance(values, torch.Tensor | ByRow) and not name.startswith("_"):
                setattr(self, name, values[kept])
        return kept
