"""Text rows as Trainer's samplers need them, to put rows of like length in a batch."""

from collections.abc import Mapping, Sequence
from typing import Any

from .chats import all_turns
from .collator import DataCollatorForSearch
from .rows import PLACE


class EncodedRows(Sequence[dict[str, Sequence[int]]]):
    """Each row's `input_ids`, or a stand-in that is as long. A chat has those of its longest turn.

    Args:
        lengths: From a survey of the rows. If it has one for each row, none is encoded again.
    """

    def __init__(
        self, rows: Sequence[Mapping[str, Any]], collator: DataCollatorForSearch, lengths: Sequence[int] = ()
    ) -> None:
        self.rows, self.collator, self.lengths = rows, collator, lengths

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Any:
        if len(self.lengths) == len(self.rows):
            return {"input_ids": range(self.lengths[index])}
        turns = all_turns([self.rows[index]])
        return {"input_ids": max((self.collator.encode(turn, turn[PLACE])[0] for turn in turns), key=len)}
