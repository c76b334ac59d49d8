"""Chats as one row for each assistant turn, since Trainer cuts a batch's predictions to its number of rows."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from torch.utils.data import IterableDataset
from transformers.trainer_utils import has_length

from ..data.chats import all_turns


class _StreamedTurns(IterableDataset):
    def __init__(self, rows: Iterable[Mapping[str, Any]]) -> None:
        self.rows = rows

    def __iter__(self) -> Iterator[Mapping[str, Any]]:
        return all_turns(self.rows)


def as_turns(rows: Any) -> Any:
    if not bool(has_length(rows)):
        return _StreamedTurns(rows)
    # Rows with one answer each stay where they are, which may be on disk.
    return rows if sum(1 for _ in all_turns(rows)) == len(rows) else list(all_turns(rows))
