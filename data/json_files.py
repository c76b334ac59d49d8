"""JSON and JSON Lines. A number is kept as the text that was typed."""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice, zip_longest
from typing import Any

from .columns import Columns
from .encoding import File
from .rows import MAX_RECORD_LENGTH, Records, logger, too_deep, too_long

_CHUNK = 2**16
_SPACE = re.compile(r"\s*")
_WAY_OUT = "Write one JSON object on each line, or one array of objects."


class Number(str):
    """A bare number, as it was typed."""


class _RepeatedKey(Exception):
    pass


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(record := dict(pairs)) < len(pairs):
        keys = [key for key, _ in pairs]
        raise _RepeatedKey(f"the key {max(keys, key=keys.count)!r} is there twice")
    return record


_DECODER = json.JSONDecoder(parse_int=Number, parse_float=Number, parse_constant=str, object_pairs_hook=_unique)


def parse_json(text: str, place: str) -> Any:
    try:
        return _DECODER.decode(text)
    except (json.JSONDecodeError, RecursionError, _RepeatedKey) as error:
        raise _invalid(place, error) from error


def is_json_object(line: str) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False


def json_records(file: File, columns: Columns, line_by_line: bool) -> Records:
    lines = ((place, parse_json(line, place)) for place, line in file.filled_lines())
    values = lines if line_by_line else _streamed_values(file)
    start = list(islice(values, 2))
    if len(start) == 1 and isinstance(start[0][1], dict):
        start = _unwrap(file, *start[0], columns)
    for place, value in chain(start, values):
        if not isinstance(value, dict):
            raise ValueError(f"{place}: the line is not a JSON object. {_WAY_OUT}")
        yield place, value


def field_records(file: File, field: str) -> Records:
    """The rows under the key that a data set's card names."""
    for place, value in _streamed_values(file):
        rows = value.get(field) if isinstance(value, dict) else None
        if isinstance(rows, dict) and all(isinstance(column, list) for column in rows.values()):
            rows = [dict(zip(rows, cells, strict=True)) for cells in zip_longest(*rows.values())]
        if not (isinstance(rows, list) and all(isinstance(row, dict) for row in rows)):
            raise ValueError(f"{place}: there is no array of objects under {field!r}. Mend the card's `field`.")
        yield from ((f"{file.name}, item {number}", row) for number, row in enumerate(rows, start=1))


def _unwrap(file: File, place: str, only: dict[str, Any], columns: Columns) -> list[tuple[str, Any]]:
    """A file of one object may hold the rows under a key, or hold a list or an index for each column."""
    roles = columns.find(list(only), place)
    rows: list[Any] = []
    if roles is None:
        lists = [key for key, value in only.items() if value and isinstance(value, list) and isinstance(value[0], dict)]
        if len(lists) > 1:
            raise ValueError(f"{file.name} has rows under {' and '.join(map(repr, lists))}. Give each its own file.")
        if lists:
            logger.warning(f"{file.name}: reading the rows under {lists[0]!r}.")
            rows = only[lists[0]]
    elif all(isinstance(value, list | dict) for value in only.values()):
        table = {key: dict(enumerate(value)) if isinstance(value, list) else value for key, value in only.items()}
        is_chat = any(isinstance(cell, dict) for name in roles.values() for cell in table[name].values())
        indices = {} if is_chat else dict.fromkeys(index for column in table.values() for index in column)
        rows = [{key: column.get(index) for key, column in table.items()} for index in indices]
    return [(f"{file.name}, item {number}", row) for number, row in enumerate(rows, start=1)] or [(place, only)]


def _streamed_values(file: File) -> Iterator[tuple[str, Any]]:
    """The items of an array, or values one after another, without holding the whole file."""
    with file.open_text() as text:
        buffer, offset, line = "", 0, 1

        def read_more() -> bool:
            nonlocal buffer, offset
            more = text.read(max(_CHUNK, len(buffer) - offset))
            if more:
                buffer, offset = buffer[offset:] + more, 0
            return bool(more)

        def advance(end: int) -> str:
            """Move to the first character from `end` on that is not space, and return it."""
            nonlocal offset, line
            while True:
                end = _SPACE.match(buffer, end).end()  # type: ignore[union-attr]
                line, offset = line + buffer.count("\n", offset, end), end
                if offset < len(buffer) or not read_more():
                    return buffer[offset : offset + 1]
                end = 0

        in_array = (character := advance(0)) == "["
        character = advance(offset + 1) if in_array else character
        count = 0
        while character != ("]" if in_array else ""):
            place = f"{file.name}, line {line}"
            try:
                value, end = _DECODER.raw_decode(buffer, offset)
            except json.JSONDecodeError as error:
                is_cut = error.msg.startswith("Unterminated") or error.pos > len(buffer) - 16
                if is_cut and len(buffer) - offset > MAX_RECORD_LENGTH:
                    raise too_long(place) from error
                if is_cut and read_more():
                    continue
                bad_line = line + buffer.count("\n", offset, error.pos)
                raise _invalid(f"{file.name}, line {bad_line}", error) from error
            except (RecursionError, _RepeatedKey) as error:
                raise _invalid(place, error) from error
            count += 1
            yield f"{place} item {count}" if in_array else place, value
            character = advance(end)
            if in_array and character not in (",", "]"):
                raise _invalid(f"{file.name}, line {line}", ValueError("the array needs a comma or its end here"))
            character = advance(offset + 1) if in_array and character == "," else character
        if in_array and advance(offset + 1):
            raise _invalid(f"{file.name}, line {line}", ValueError("there is more after the array"))


def _invalid(place: str, error: Exception) -> ValueError:
    if isinstance(error, RecursionError):
        return too_deep(place)
    return ValueError(f"{place}: not valid JSON ({getattr(error, 'msg', error)}). {_WAY_OUT}")
