"""Text rows as Trainer's samplers need them, to put rows of like length in a batch."""

from collections.abc import Mapping, Sequence
from typing import Any

from .chats import all_turns
from .collator import DataCollatorForSearch
from .rows import PLACE


class EncodedRows(Sequence[dict[str, list[int]]]):
    """Each row's `input_ids`, made when they are asked for. A chat has those of its longest turn."""

    def __init__(self, rows: Sequence[Mapping[str, Any]], collator: DataCollatorForSearch) -> None:
        self.rows, self.collator = rows, collator

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Any:
        turns = all_turns([self.rows[index]])
        return {"input_ids": max((self.collator.encode(turn, turn[PLACE])[0] for turn in turns), key=len)}
