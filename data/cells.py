"""A value of any source as the text, the messages or the settings that its column should hold."""

import json
import re
from typing import Any

from .chats import TEMPLATE_COLUMNS, check_messages, from_json, template_value
from .json_files import Number
from .rows import logger, too_deep
from .workbooks import DoubtfulCell

# Well short of the depth at which Python could no longer print or store a value.
_MAX_DEPTH = 100
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")


class CellReader:
    """Warns once of each kind of spreadsheet cell whose shown text is not known."""

    def __init__(self) -> None:
        self._doubts: set[str] = set()

    def read(self, value: Any, column: str, role: str, place: str) -> Any:
        if isinstance(value, DoubtfulCell):
            value = self._doubtful(value, column, place)
        is_setting = role in TEMPLATE_COLUMNS
        if isinstance(value, str) and value.strip() and (is_setting or role == "messages"):
            value = from_json(value, column, place)
        value = _plain(value, column, place, numbers=is_setting)
        if is_setting:
            return template_value(value, column, place)
        is_chat = isinstance(value, list) and value and isinstance(value[0], dict) and role in ("prompt", "completion")
        if role == "messages" or is_chat:
            return check_messages(value, column, place)
        if role == "context" and isinstance(value, list | dict):
            return value
        if isinstance(value, bool):
            return json.dumps(value)
        if not isinstance(value, str | None):
            raise ValueError(f"{place}: {column!r} holds {value!r:.60}, which is not text. Write it as a string.")
        return value or ""

    def _doubtful(self, cell: DoubtfulCell, column: str, place: str) -> str:
        if cell.text is None:
            raise ValueError(f"{place}: {column!r} holds {cell.doubt}. {cell.way_out}")
        if cell.doubt not in self._doubts:
            self._doubts.add(cell.doubt)
            logger.warning(
                f"{place}: {column!r} holds {cell.doubt}, which is read as {cell.text!r}, and others likewise. "
                f"{cell.way_out}"
            )
        return cell.text


def _plain(value: Any, column: str, place: str, numbers: bool, depth: int = 0) -> Any:
    """A checked copy, in which a bare JSON number is text, or with `numbers` a number."""
    if depth > _MAX_DEPTH:
        raise too_deep(place)
    if isinstance(value, Number) and numbers:
        return from_json(value, column, place)
    if isinstance(value, str):
        if not value.isascii() and _HALF_CHARACTER.search(value):
            raise ValueError(f"{place}: {column!r} holds half of an escaped character. Complete or remove it.")
        return str(value)
    if isinstance(value, list):
        return [_plain(item, column, place, numbers, depth + 1) for item in value]
    if isinstance(value, dict):
        keys, items = (_plain(list(part), column, place, numbers, depth) for part in (value, value.values()))
        return dict(zip(keys, items, strict=True))
    # Such as a message's time stamp in Parquet, which JSON cannot hold.
    return str(value) if depth and not isinstance(value, int | float | None) else value
