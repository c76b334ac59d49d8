"""Records of any source into rows of text."""

import json
import os
from collections.abc import Iterator, Sequence
from typing import Any

from .chats import check_messages, split_turns
from .columns import Columns, missing_column, plain_name
from .rows import MAX_ROW_LENGTH, PLACE, Records, Row, logger
from .sources import path_records
from .workbooks import DoubtfulCell


def read_rows(
    path: str | os.PathLike,
    prompt_column: str | None = None,
    completion_column: str | None = None,
    text_column: str | None = None,
    integer_columns: Sequence[str] = (),
    answers: bool = True,
    *,
    split: str = "train",
    sheet_name: str | None = None,
) -> list[Row]:
    """Read a file in any format of `docs/data.md`, or a saved `datasets` folder. `0.50` stays "0.50".

    Columns that are not named are looked for under their usual names.

    Args:
        integer_columns: Further columns that every row must have. `difficulty` is kept too, where it is an integer.
        answers: Whether a prompt needs a completion.
        split: The one to read from a folder that has several.
        sheet_name: The one to read from a workbook that has several.

    Returns:
        Rows with `prompt` and `completion`, or with `text`. A chat gives a row for each assistant turn, whose prompt is
        a list of messages. Each row also records its file and line, for error messages.
    """
    columns = Columns(prompt_column, completion_column, text_column, answers)
    return list(to_rows(path_records(path, columns, split, sheet_name), columns, str(path), integer_columns))


def to_rows(records: Records, columns: Columns, name: str, integer_columns: Sequence[str] = ()) -> Iterator[Row]:
    """One at a time, so that a file of any length fits. `name` is the source's, for messages."""
    roles: dict[str, str] = {}
    difficulty = "difficulty"
    doubts: set[str] = set()
    for place, record in records:
        if all(value is None or value == "" for value in record.values()):
            continue
        if not roles:
            roles = columns.require(list(record), place)
            difficulty = next((column for column in record if plain_name(column) == difficulty), difficulty)
            read = {*roles.values(), *integer_columns, difficulty}
            if others := [column for column in record if column not in read and column.strip()]:
                logger.warning(
                    f"{name}: reading {' and '.join(roles.values())}, and not {', '.join(others):.200}. To read "
                    "others, name them with --prompt_column and --completion_column."
                )

        row: Row = {role: _cell(record, column, role, place, doubts) for role, column in roles.items()}
        if sum(len(value) if isinstance(value, str) else len(repr(value)) for value in row.values()) > MAX_ROW_LENGTH:
            raise ValueError(f"{place}: the row's text has over {MAX_ROW_LENGTH:,} characters. Shorten or split it.")
        if (extra := row.pop("input", "")).strip():
            row["prompt"] = f"{row['prompt']}\n\n{extra}"
        if (level := _as_integer(record.get(difficulty))) is not None:
            row["difficulty"] = level
        for column in integer_columns:
            value = _lookup(record, column)
            row[column] = _as_integer(value)
            if row[column] is None:
                raise ValueError(f"{place}: {column!r} must hold an integer, but is {record.get(column)!r}.")
        row[PLACE] = place
        if "messages" in row and not columns.answers:
            messages = row.pop("messages")
            yield {"prompt": messages[:-1] if messages[-1]["role"] == "assistant" else messages, **row}
        elif "messages" in row or isinstance(row.get("completion"), list):
            yield from map(dict, split_turns(row, place))
        else:
            yield row
    if not roles:
        raise ValueError(f"{name} has no rows. Write a header and a row under it, or a JSON object on each line.")


def without_blanks(rows: Iterator[Row]) -> Iterator[Row]:
    """Raise at a row that encoding would refuse as empty, before any time is spent on the others."""
    problems = {"prompt": "the prompt is empty", "completion": "the row has no answer", "text": "the text is empty"}
    for row in rows:
        for role, problem in problems.items():
            if isinstance(value := row.get(role), str) and not value.strip():
                raise ValueError(f"{row[PLACE]}: {problem}. Write one, or remove the row.")
        yield row


_MISSING = object()


def _lookup(record: dict[str, Any], column: str) -> Any:
    if column in record:
        return record[column]
    return next((value for name, value in record.items() if plain_name(name) == plain_name(column)), _MISSING)


def _cell(record: dict[str, Any], column: str, role: str, place: str, doubts: set[str]) -> Any:
    value = _lookup(record, column)
    if role == "messages" and isinstance(value, str):
        try:
            value = json.loads(value)
        except ValueError as error:
            raise ValueError(f"{place}: {column!r} must hold a list of messages as JSON ({error}).") from error
    if isinstance(value, str):
        if not value.isascii() and any("\ud800" <= character <= "\udfff" for character in value):
            raise ValueError(f"{place}: {column!r} holds half of an escaped character. Complete or remove it.")
        return value
    if value is _MISSING and role != "input":
        raise missing_column(place, column, role, record)
    is_chat = isinstance(value, list) and value and isinstance(value[0], dict) and role in ("prompt", "completion")
    if role == "messages" or is_chat:
        return check_messages(value, column, place)
    if isinstance(value, DoubtfulCell):
        if value.text is None:
            raise ValueError(f"{place}: {column!r} holds {value.doubt}. Mend the cell.")
        if value.doubt not in doubts:
            doubts.add(value.doubt)
            logger.warning(
                f"{place}: {column!r} holds {value.doubt}, which is read as {value.text!r}, and others likewise. To "
                "have it read as it is shown, save the sheet as CSV."
            )
        return value.text
    if isinstance(value, bool):
        return json.dumps(value)
    if value is not None and value is not _MISSING:
        raise ValueError(f"{place}: {column!r} holds {value!r:.60}, which is not text. Write it as a string.")
    return ""


def _as_integer(value: Any) -> int | None:
    return int(value) if isinstance(value, str) and value.strip().removeprefix("-").isdecimal() else None
