"""A row is a mapping from column names to values."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from transformers.utils import logging

logger: Any = logging.get_logger("transformers.search_transformer.data")

Row = dict[str, Any]
# What a source holds, before its columns are chosen: each record with its place.
Records = Iterator[tuple[str, dict[str, Any]]]

PLACE = "_place"
# In characters: of a row's prompt and answer, and of all that must be read to get one row.
MAX_ROW_LENGTH = 1_000_000
MAX_RECORD_LENGTH = 16_000_000


def printable(text: str) -> str:
    """With JSON's escape for each character that a terminal would obey or hide."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else json.dumps(character)[1:-1] for character in text)


def listed(names: Iterable[Any]) -> str:
    """Names from a user's data, for a message."""
    text = printable(", ".join(map(str, names))) or "none"
    return text if len(text) <= 300 else f"{text[:300]}..."


def too_long(place: str) -> ValueError:
    return ValueError(
        f"{place}: the row has over {MAX_RECORD_LENGTH:,} characters. Look for a quote that is not closed, and give "
        "each row a line of its own."
    )


def too_deep(place: str) -> ValueError:
    return ValueError(f"{place}: lists or objects are nested too deeply. Flatten them, or remove the row.")


def place_of(row: Mapping[str, Any], index: int) -> str:
    """Where a row came from, for error messages."""
    return row.get(PLACE) or f"Row {index}"


def text_of(row: Mapping[str, Any], column: str, place: str) -> str:
    if column not in row:
        found = [name for name in row if name != PLACE]
        hint = "" if found else " If Trainer removed them, set `remove_unused_columns=False`."
        raise ValueError(
            f"{place}: there is no column {column!r}. A row needs `prompt` and `completion`, `messages`, `text` or "
            f"`input_ids`, but has: {listed(found)}.{hint}"
        )
    if not isinstance(row[column], str | None):
        raise ValueError(f"{place}: {column!r} holds {row[column]!r:.60}, which is not text. Convert it to a string.")
    return row[column] or ""
