"""A row is a mapping from column names to values."""

from collections.abc import Mapping
from typing import Any

Row = dict[str, Any]

PLACE = "_place"


def place_of(row: Mapping[str, Any], index: int) -> str:
    """Where a row came from, for error messages."""
    return row.get(PLACE) or f"Row {index}"


def text_of(row: Mapping[str, Any], column: str, place: str) -> str:
    if column not in row:
        found = [name for name in row if name != PLACE]
        hint = "" if found else " If Trainer removed them, set `remove_unused_columns=False`."
        raise ValueError(
            f"{place}: there is no column {column!r}. A row needs `prompt` and `completion`, `messages`, `text` or "
            f"`input_ids`, but has: {', '.join(found) or 'no columns'}.{hint}"
        )
    if not isinstance(row[column], str | None):
        raise ValueError(f"{place}: {column!r} holds {row[column]!r:.60}, which is not text. Convert it to a string.")
    return row[column] or ""
