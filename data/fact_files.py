"""Shared facts from any source: sentences, or the rows of tables, each with its place."""

import csv
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from statistics import mode
from typing import Any

from ..facts.building import Entry, Heading
from ..facts.hashing import word_hash
from .arrow import dataset_records, parquet_records, saved_splits
from .cells import CellReader
from .columns import Columns, plain_name
from .encoding import File, refuse_encoding
from .json_files import json_records
from .markdown import has_rule, markdown_lines
from .rows import Records, listed, logger
from .sources import JSON_EXTENSIONS, TABLE_EXTENSIONS, TEXT_EXTENSIONS, first_line, starts_json, unknown_format
from .tables import DELIMITERS, Line, delimited_lines, first_lines
from .workbooks import workbook_sheets

# A first row is taken for a header if none of its cells comes again in so many rows.
_HEADER_ROWS = 1000
# Text is cut into facts a paragraph at a time, and a long one after about so many lines.
_LINES_AT_ONCE = 200


@dataclass
class FactReader:
    """
    Attributes:
        known: The keys of the columns of each table that the model was trained on.
        header: Whether a table's first row names its columns. None finds that out.
    """

    known: Sequence[list[int]]
    header: bool | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        self._cells = CellReader()

    def parts(self, source: Any) -> Iterator[Iterator[Entry]]:
        """The entries of each text or table in a file, a folder, a `Dataset` or a list."""
        if isinstance(source, Path) and source.is_file():
            yield from self._of_file(File(source, str(source), self.encoding))
        elif isinstance(source, Path):
            for split, dataset in (saved_splits(source) or {}).items():
                yield self._of_records(dataset_records(dataset, f"{source} {split}".strip()))
        elif hasattr(source, "features"):
            yield self._of_records(dataset_records(source, "the data set"))
        else:
            items = [(f"the list, item {number}", item) for number, item in enumerate(source, start=1)]
            yield (each for place, item in items if isinstance(item, str) for each in _sentences(place, item))
            yield self._of_records((place, dict(item)) for place, item in items if isinstance(item, Mapping))
            rows = [(place, item) for place, item in items if not isinstance(item, str | Mapping)]
            if others := [(place, item) for place, item in rows if not isinstance(item, list | tuple)]:
                raise ValueError(f"{others[0][0]} is {others[0][1]!r:.60}. Write it as a sentence, a list or a dict.")
            yield self._of_lines(iter(rows), header=False)

    def _of_file(self, file: File) -> Iterator[Iterator[Entry]]:
        with file.open_bytes() as content:
            signature = content.read(4)
        if signature in (b"PK\x03\x04", b"PAR1"):
            refuse_encoding(file.encoding, file.name)
        if signature == b"PK\x03\x04":
            yield from map(self._of_lines, workbook_sheets(file))
        elif signature == b"PAR1":
            yield self._of_records(parquet_records(file))
        elif (by_line := starts_json(first_line(file))) is not None or file.extension in JSON_EXTENSIONS:
            yield self._of_records(json_records(file, _AnyColumns(), bool(by_line)))
        elif has_rule(file):
            yield self._of_lines(markdown_lines(file), header=True)
        elif file.extension not in (*TABLE_EXTENSIONS, *TEXT_EXTENSIONS):
            raise unknown_format(file)
        elif (dialect := _dialect(file)) is not None:
            yield self._of_lines(delimited_lines(file, dialect), is_delimited=True)
        else:
            yield _paragraphs(file)

    def _of_records(self, records: Records) -> Iterator[Entry]:
        start = list(islice(records, _HEADER_ROWS))
        headings = self._named(list(dict.fromkeys(name for _, record in start for name in record)))
        for place, record in chain(start, records):
            headings |= {name: _heading(name) for name in record if name not in headings}
            yield from self._row(place, [(heading, record.get(name)) for name, heading in headings.items()])

    def _of_lines(
        self, lines: Iterator[Line], header: bool | None = None, is_delimited: bool = False
    ) -> Iterator[Entry]:
        """`header` is what the format says. In delimited text, a cell too many may mean that one was split in two."""
        if not (start := list(islice(lines, _HEADER_ROWS))):
            return
        first, widths = start[0][1], [_width(cells) for _, cells in start]
        width = min(max(widths), mode(len(cells) for _, cells in start)) if is_delimited else max(widths)
        if has_header := self._has_header(start, width, header):
            width = max(width, widths[0]) if not is_delimited else min(max(widths), len(first))
            names = [str(cell).strip() for cell in [*first, *[""] * width][:width]]
            # Columns with no name, or with the same one, are told apart by their numbers.
            names = [name if name and names.count(name) == 1 else f"{name} {at}" for at, name in enumerate(names, 1)]
            columns = [(names.index(name), heading) for name, heading in self._named(names).items()]
        else:
            alike = [table for table in self.known if len(table) == width]
            keys = alike[0] if len(alike) == 1 else _positions(width)
            columns = [(index, Heading("", key)) for index, key in enumerate(keys)]
        for place, cells in chain(start, lines):
            if len(cells) > width and _width(cells) > width:
                raise ValueError(
                    f"{place}: the row has more cells than the table's {width}. Put quotes around a cell that holds "
                    "the delimiter, or give each kind of row a file of its own."
                )
            if not (has_header and cells == first):
                values = [(heading, cells[index] if index < len(cells) else "") for index, heading in columns]
                yield from self._row(place, values)

    def _has_header(self, start: list[Line], width: int, by_format: bool | None) -> bool:
        (place, first), known = start[0], {key for table in self.known for key in table}
        if self.header is not None:
            return self.header
        if by_format or any(_heading(str(cell)).key in known for cell in first):
            return True
        if by_format is not None or _positions(width) in self.known or not _looks_like_header(start):
            return False
        logger.warning(f"{place} is read as the header: {listed(first)}. If it is a fact, set --facts_header false.")
        return True

    def _row(self, place: str, values: list[tuple[Heading, Any]]) -> Iterator[Entry]:
        """A table of one column holds sentences."""
        if len(values) != 1:
            yield (
                place,
                [
                    (heading, " ".join(text.split()))
                    for heading, value in values
                    for text in self._texts(value, heading.name, place)
                ],
            )
        else:
            yield from (
                each for text in self._texts(values[0][1], values[0][0].name, place) for each in _sentences(place, text)
            )

    def _named(self, names: list[str]) -> dict[str, Heading]:
        """In the order that the model knows. If it learned these columns with no header, they go by their places."""
        headings = {name: _heading(name) for name in names}
        keys = {heading.key for heading in headings.values()}
        if table := max(
            (each for each in self.known if keys & set(each)), key=lambda each: len(keys & set(each)), default=[]
        ):
            return dict(sorted(headings.items(), key=lambda each: [*table, each[1].key].index(each[1].key)))
        if _positions(len(names)) in self.known:
            return {name: Heading(name, key) for name, key in zip(names, _positions(len(names)), strict=True)}
        return headings

    def _texts(self, value: Any, column: str, place: str) -> list[str]:
        """A list gives a cell for each item."""
        if type(value) is str:
            return [value]
        if isinstance(value, list | tuple):
            return [text for item in value for text in self._texts(item, column, place)] or [""]
        # pandas marks an empty cell with NaN, which alone differs from itself.
        value = None if value != value else json.dumps(value) if isinstance(value, int | float) else value
        return [self._cells.read(value, column, "cell", place)]


class _AnyColumns(Columns):
    """An object of equally long lists is a table of columns, and any other may hold the rows under a key."""

    def find(self, names: Sequence[str], place: str) -> dict[str, str] | None:
        return {name: name for name in names} if len(names) > 1 else None


def _heading(name: str) -> Heading:
    return Heading(str(name).strip(), word_hash(f"the column {plain_name(name)}"))


def _width(cells: Sequence[Any]) -> int:
    """Without the empty cells at its end."""
    return max((number for number, cell in enumerate(cells, start=1) if str(cell).strip()), default=0)


def _positions(width: int) -> list[int]:
    return [word_hash(f"column {index + 1} of {width}") for index in range(width)]


def _looks_like_header(start: list[Line]) -> bool:
    (_, first), *others = start
    below = {plain_name(cell) for _, cells in others if cells != first for cell in cells}
    names = [plain_name(cell) for cell in first if str(cell).strip()]
    is_sentence = len(names) == 1 and len(names[0].split()) > 2
    return (
        bool(others) and not is_sentence and not any(name in below or not any(map(str.isalpha, name)) for name in names)
    )


def _dialect(file: File) -> dict[str, Any] | None:
    """That under which most of the first rows have the same number of cells. None for text."""
    is_table = file.extension in TABLE_EXTENSIONS
    scores = {}
    for delimiter in ("\t" * (file.extension != ".csv") + DELIMITERS) if is_table else "\t|":
        widths = Counter(len(cells) for _, cells in first_lines(file, {"delimiter": delimiter}))
        most = max((count for width, count in widths.items() if width > 1), default=0)
        scores[delimiter] = most if most > widths.total() / 2 or (is_table and most) else 0
    delimiter = max(scores, key=scores.__getitem__)
    if not (is_table or scores[delimiter]):
        return None
    return {"delimiter": delimiter, "skipinitialspace": True, **({} if is_table else {"quoting": csv.QUOTE_NONE})}


def _sentences(place: str, text: str) -> Iterator[Entry]:
    """All the lines of one cell have its place."""
    return ((place, line) for line in text.splitlines())


def _paragraphs(file: File) -> Iterator[Entry]:
    held, place = list[str](), partial("{}, line {}".format, file.name)
    for number, line in enumerate(chain(file.lines(), ["\n"]), start=1):
        held.append(line)
        ends_sentence = line.rstrip().endswith((".", "!", "?"))
        if not line.strip() or len(held) >= _LINES_AT_ONCE * (1 if ends_sentence else 2):
            yield place(number + 1 - len(held)), "".join(held)
            held.clear()
