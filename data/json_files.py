"""JSON and JSON Lines. A number is kept as the text that was typed."""

import io
import json
import re
import sys
from collections.abc import Iterator
from itertools import chain, islice, zip_longest
from typing import Any

import ijson

from .columns import Columns
from .encoding import File
from .rows import MAX_RECORD_LENGTH, Records, logger, printable, too_deep, too_long

# ijson refuses these words and half of an escaped character, all of which Python writes.
_NOT_STRICT = re.compile(r"NaN|Infinity|(?<=\\u)[dD]")
_DEPTHS = {"start_map": 1, "start_array": 1, "end_map": -1, "end_array": -1}
_CHUNK = 2**16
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
    values = lines if line_by_line else _objects(file)
    start = list(islice(values, 2))
    if len(start) == 1 and isinstance(start[0][1], dict):
        start = _unwrap(file, *start[0], columns)
    for place, value in chain(start, values):
        if not isinstance(value, dict):
            raise _no_object(place)
        yield place, value


def field_records(file: File, field: str) -> Records:
    """The rows under the key that a data set's card names."""
    for place, value in _objects(file):
        rows = value.get(field)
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


def _objects(file: File) -> Records:
    """The items of an array, or objects one after another, without holding the whole file.

    ijson finds where each one ends. Its values are not used, since it would turn `1e3` into `1E+3`.
    """
    source, held, line = _pieces(file), io.StringIO(), 1

    def pieces() -> Iterator[bytes]:
        nonlocal line
        for piece in source:
            if held.tell() + held.write(piece) > MAX_RECORD_LENGTH:
                raise too_long(f"{file.name}, line {line}")
            yield _NOT_STRICT.sub("0", piece).encode()
            line += piece.endswith("\n")

    depth, count, outer = 0, 0, 0
    try:
        for event, _ in ijson.basic_parse(ijson.from_iter(pieces()), multiple_values=True):
            depth += _DEPTHS.get(event, 0)
            if depth > sys.getrecursionlimit():
                raise too_deep(f"{file.name}, line {line}")
            if event == "start_array" and depth == 1:
                outer = 1
            elif depth <= outer and event != ("end_map" if depth == outer else "end_array"):
                raise _no_object(f"{file.name}, line {line}")
            elif depth == outer:
                text, held, count = "{" + held.getvalue().partition("{")[2], io.StringIO(), count + 1
                first_line = line - text.count("\n")
                place = f"{file.name}, line {first_line}" + f" item {count}" * outer
                yield place, parse_json(text, place)
    except ijson.JSONError as error:
        # A comma after the last item loses nothing.
        if "".join(held.getvalue().split()) != ",]" or depth != 1 or not outer or any(map(str.strip, source)):
            raise _invalid(f"{file.name}, line {line}", error) from error


def _pieces(file: File) -> Iterator[str]:
    """Cut after each line and each closing brace, so that an object ends where a piece does."""
    with file.open_text() as text:
        rest = ""
        while len(rest) <= MAX_RECORD_LENGTH and (chunk := text.read(_CHUNK)):
            first, *others = re.split(r"(?<=[}\n])", chunk)
            *pieces, rest = rest + first, *others
            yield from pieces
        yield rest


def _no_object(place: str) -> ValueError:
    return ValueError(f"{place}: the line is not a JSON object. {_WAY_OUT}")


def _invalid(place: str, error: Exception) -> ValueError:
    if isinstance(error, RecursionError):
        return too_deep(place)
    # ijson quotes the text on further lines.
    cause = printable(str(getattr(error, "msg", error)).partition("\n")[0]).replace("premature EOF", "it is cut short")
    return ValueError(f"{place}: not valid JSON ({cause}). {_WAY_OUT}")
