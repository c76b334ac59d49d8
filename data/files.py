"""Reads JSON Lines files into rows of text."""

import gzip
import json
import os
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from .rows import PLACE, Row


def read_rows(
    path: str | os.PathLike,
    prompt_column: str | None = None,
    completion_column: str | None = None,
    text_column: str | None = None,
    integer_columns: Sequence[str] = (),
    answers: bool = True,
) -> list[Row]:
    """Read a JSON Lines file, gzipped or not. Numbers arrive as they were typed: `0.50` stays "0.50".

    With no column named, the first row decides between `prompt` with `completion`, and `text`.

    Args:
        integer_columns: Further columns that every row must have. `difficulty` is kept too, where it is an integer.
        answers: Whether a prompt needs a completion.

    Returns:
        Rows with `prompt` and `completion`, or with `text`. Each also records its file and line, for error messages.
    """
    if text_column and (prompt_column or completion_column):
        raise ValueError("Set either --text_column, or --prompt_column and --completion_column, but not both kinds.")
    rows: list[Row] = []
    columns: dict[str, str] = {}
    for place, record in _records(Path(path)):
        if not columns:
            unnamed = not (prompt_column or completion_column)
            if text_column or (answers and unnamed and "text" in record and "prompt" not in record):
                columns = {"text": text_column or "text"}
            else:
                columns = {"prompt": prompt_column or "prompt"}
                if answers:
                    columns["completion"] = completion_column or "completion"
        row: Row = {role: _text(record, column, role, place) for role, column in columns.items()}
        if (difficulty := _as_integer(record.get("difficulty"))) is not None:
            row["difficulty"] = difficulty
        for column in integer_columns:
            row[column] = _as_integer(record.get(column))
            if row[column] is None:
                raise ValueError(f"{place}: {column!r} must hold an integer, but is {record.get(column)!r}.")
        rows.append({**row, PLACE: place})
    if not rows:
        raise ValueError(f"{path} has no rows. Write one JSON object on each line.")
    return rows


def _records(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}. Check the path.")
    with path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
    try:
        with gzip.open(path) if zipped else path.open("rb") as lines:
            for number, line in enumerate(lines, start=1):
                if line.strip():
                    place = f"{path}, line {number}"
                    yield place, _parse(line, place)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} is a damaged gzip file ({error}). Copy or compress it again.") from error


def _parse(line: bytes, place: str) -> dict[str, Any]:
    try:
        record = json.loads(line.decode("utf-8-sig"), parse_int=str, parse_float=str)
    except UnicodeDecodeError as error:
        raise ValueError(f"{place}: the text is not UTF-8. Save the file as UTF-8.") from error
    except json.JSONDecodeError as error:
        raise ValueError(
            f"{place}: not valid JSON ({error.msg}, column {error.colno}). Write one JSON object on each line."
        ) from error
    if not isinstance(record, dict):
        raise ValueError(f"{place}: the line is not a JSON object. Write one JSON object on each line.")
    return record


def _text(record: dict[str, Any], column: str, role: str, place: str) -> str:
    if column not in record:
        raise ValueError(
            f"{place}: there is no column {column!r}. The row has: {', '.join(record) or 'none'}. "
            f"Name the right one with --{role}_column."
        )
    value = record[column]
    if isinstance(value, bool):
        return json.dumps(value)
    if not isinstance(value, str | None):
        raise ValueError(f"{place}: {column!r} holds {value!r:.60}, which is not text. Write it as a string.")
    # An empty value is refused where rows are encoded, with the same message for files and for other sources.
    return value or ""


def _as_integer(value: Any) -> int | None:
    return int(value) if isinstance(value, str) and value.removeprefix("-").isdecimal() else None
