"""Tables with a header row, and delimited text files."""

import csv
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from .columns import USUAL_NAMES, Columns, plain_name
from .encoding import File
from .rows import MAX_RECORD_LENGTH, Records, logger, too_long

# A row's place, and its cells.
Line = tuple[str, Sequence[Any]]

HEADER_SEARCH_ROWS = 12
DELIMITERS = ",\t;|"


def filled(cells: Sequence[Any]) -> list[Any]:
    return [cell for cell in cells if str(cell).strip()]


def find_header(lines: Sequence[Line], columns: Columns) -> tuple[int, int] | None:
    """The index of the line that names the columns, and how many it names. A title may name one by chance."""
    counts, widest = [], 1
    for place, cells in lines:
        count = len(columns.find([str(cell) for cell in cells], place) or ())
        # Under a full row, one cell such as `text` is likelier to be data than the name of a column.
        is_data = (
            count == 1 and widest >= max(len(filled(cells)), 2) and len(USUAL_NAMES & {*map(plain_name, cells)}) < 2
        )
        counts.append(0 if is_data else count)
        widest = max(widest, len(filled(cells)))
    scores = [(count, len(filled(cells)) > 1) for count, (_, cells) in zip(counts, lines, strict=True)]
    return (scores.index(max(scores)), max(counts) + max(scores)[1]) if any(counts) else None


def table_records(lines: Iterator[Line], columns: Columns, delimited: bool) -> Records:
    """`lines` holds no empty row. In `delimited` text, a cell too many may mean that one was split in two."""
    start = list(islice(lines, HEADER_SEARCH_ROWS))
    if not start:
        return
    widest = max(range(len(start)), key=lambda index: len(filled(start[index][1])))
    index, _ = find_header(start, columns) or (widest, 0)
    header_place, names = start[index][0], [str(cell) for cell in start[index][1]]
    columns.require(names, header_place)
    if index:
        logger.warning(f"{header_place} is the header. The {index} row(s) above it are not read.")
    width, has_notes = len(names), False
    while not names[-1].strip():
        names.pop()

    plain_names = [plain_name(name) for name in names]
    for place, cells in chain(start[index + 1 :], lines):
        if len(cells) > len(names) and (extra := filled(cells[len(names) :])):
            if delimited and len(cells) > width:
                raise ValueError(
                    f"{place}: the row has more cells than the header's {len(names)}, such as {extra[0]!r:.40}. Put "
                    "quotes around a text that holds the delimiter, or name every column."
                )
            if not has_notes:
                logger.warning(f"{place}: cells under no header, such as {str(extra[0])!r:.40}, are not read.")
            has_notes = True
        if len(names) > 1 and plain_name(cells[0]) == plain_names[0] and list(map(plain_name, cells)) == plain_names:
            logger.warning(f"{place} repeats the header, and is not read.")
            continue
        yield place, dict(zip(names, chain(cells, [""] * len(names)), strict=False))


def find_dialect(file: File, columns: Columns) -> tuple[dict[str, Any], int]:
    """The delimiter under which the header names most, and how much that is: 0 for no header, 1 for one cell.

    Sniffing the rows would mislead, since puzzles are full of evenly spaced commas and semicolons.
    """
    delimiters = "\t" + DELIMITERS if file.extension in (".tsv", ".tab") else DELIMITERS
    starts = {each: first_lines(file, {"delimiter": each, "skipinitialspace": True}) for each in delimiters}
    headers = {each: find_header(start, columns) or (0, 0) for each, start in starts.items()}
    delimiter = max(headers, key=lambda each: headers[each][1])
    index, score = headers[delimiter]
    places = [place for place, _ in starts[delimiter][index : index + 1]]
    header = next((line for place, line in file.filled_lines() if place in places), "")
    dialect = {"delimiter": delimiter, "skipinitialspace": False}
    with suppress(csv.Error):
        sniffed = csv.Sniffer().sniff(header[:1000], delimiter if score else delimiters)
        dialect = {"delimiter": sniffed.delimiter, "skipinitialspace": sniffed.skipinitialspace}
    return dialect, score


def has_rows_under_header(file: File, dialect: dict[str, Any], columns: Columns) -> bool:
    """A line of prose may name columns by chance, but then the lines under it have other numbers of cells."""
    start = first_lines(file, dialect)
    index, _ = find_header(start, columns) or (0, 0)
    named, *below = (cells for _, cells in start[index:])
    # A header on the first line is likelier, so its rows may be uneven.
    fitting = sum(len(filled(named)) <= len(cells) <= len(named) if index else len(cells) > 1 for cells in below)
    return 2 * fitting >= len(below) if below else index == 0


def delimited_records(file: File, dialect: dict[str, Any], columns: Columns) -> Records:
    return table_records(delimited_lines(file, dialect), columns, delimited=True)


def delimited_lines(file: File, dialect: dict[str, Any]) -> Iterator[Line]:
    # Spreadsheets quote a tab-separated cell, but scripts seldom do, and then a quote is only a character.
    if dialect["delimiter"] == "\t" and (place := _stray_quote(file, dialect)):
        logger.warning(f"{place}: quotes do not enclose cells, so all the file's quotes are read as part of the text.")
        dialect = {**dialect, "quoting": csv.QUOTE_NONE}
    try:
        yield from _lines(file, {**dialect, "strict": True})
    except csv.Error as error:
        raise ValueError(f'{error}. Close the quoted cell, and write a quote inside one as "".') from error


def _stray_quote(file: File, dialect: dict[str, Any]) -> str | None:
    """Where a quote shows that tab-separated text has no quoting: it is out of place, or it would join whole rows."""
    joined, has_long_cell = None, False
    try:
        for place, cells in _lines(file, {**dialect, "strict": True}):
            first, *others = "\t".join(cells).split("\n")
            if others:
                tabs = {line.count("\t") for line in (first, *others) if line}
                is_rows = len(tabs) == 1 and 0 not in tabs and not any(line[:1] == "\t" for line in others)
                joined, has_long_cell = joined or place, has_long_cell or not is_rows
    except csv.Error:
        return file.name
    return None if has_long_cell else joined


def first_lines(file: File, dialect: dict[str, Any]) -> list[Line]:
    start: list[Line] = []
    with suppress(csv.Error):
        start.extend(islice(_lines(file, {**dialect, "strict": False}), HEADER_SEARCH_ROWS))
    return start


def _lines(file: File, dialect: dict[str, Any]) -> Iterator[Line]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_LENGTH))
    number, length = 1, 0

    def limited() -> Iterator[str]:
        nonlocal length
        for line in file.lines():
            if (length := length + len(line)) > MAX_RECORD_LENGTH:
                raise too_long(f"{file.name}, line {number}")
            yield line

    reader = csv.reader(limited(), **dialect)
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield f"{file.name}, line {number}", cells
            number, length = reader.line_num + 1, 0
    except csv.Error as error:
        raise csv.Error(f"{file.name}, line {number}: a quote is out of place ({error})") from error
