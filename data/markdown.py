"""A table in Markdown: a header, a rule of dashes, and a row on each line."""

import re
from collections.abc import Iterator
from itertools import islice, pairwise

from .columns import Columns, plain_name
from .encoding import File
from .rows import Records, logger
from .tables import HEADER_SEARCH_ROWS, Line, filled, table_records

_BAR = re.compile(r"(?<!\\)\|")
_DASHES = re.compile(r":?-+:?")


def is_markdown_table(file: File, columns: Columns) -> bool:
    start = islice(_lines(file), HEADER_SEARCH_ROWS + 1)
    return any(_is_rule(below) and columns.find(_cells(line), place) for (place, line), (_, below) in pairwise(start))


def lines_above_table(file: File) -> int | None:
    """Those that are not blank. None if no table starts near the top."""
    start = islice(_lines(file), 1, HEADER_SEARCH_ROWS + 1)
    return next((index for index, (_, line) in enumerate(start) if _is_rule(line)), None)


def markdown_records(file: File, columns: Columns) -> Records:
    return table_records(markdown_lines(file), columns, delimited=True)


def markdown_lines(file: File) -> Iterator[Line]:
    header, has_prose = None, False
    cells: list[str] = []
    for place, line in _lines(file):
        # Under the header, a row of single dashes is data.
        if _is_rule(line) and (header is None or "--" in line):
            names = list(map(plain_name, cells))
            if header not in (None, names):
                raise ValueError(f"{place}: a second table starts, with other columns. Give each table its own file.")
            header = names
        elif header is not None and not _BAR.search(line):
            if not has_prose:
                logger.warning(f"{place}: text outside the table, such as {line!r:.40}, is not read.")
            has_prose = True
        elif filled(cells := _cells(line)):
            yield place, cells


def _lines(file: File) -> Iterator[tuple[str, str]]:
    return ((place, line.strip()) for place, line in file.filled_lines())


def _cells(line: str) -> list[str]:
    cells = _BAR.split(line.removeprefix("|"))
    return [cell.strip().replace("\\|", "|") for cell in (cells if cells[-1] else cells[:-1])]


def _is_rule(line: str) -> bool:
    return "|" in line and "-" in line and all(map(_DASHES.fullmatch, _cells(line)))
