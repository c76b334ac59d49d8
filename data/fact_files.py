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
from .markdown import lines_above_table, markdown_lines
from .rows import Records, listed, logger
from .sources import JSON_EXTENSIONS, TABLE_EXTENSIONS, TEXT_EXTENSIONS, first_line, starts_json, unknown_format
from .tables import DELIMITERS, HEADER_SEARCH_ROWS, Line, delimited_lines, filled, first_lines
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
        elif (above := lines_above_table(file)) is not None:
            if above:
                logger.warning(f"{file.name}: the {above} line(s) above the table are not read.")
            yield self._of_lines(islice(markdown_lines(file), above, None), header=True)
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
        if not (start := self._without_title(list(islice(lines, _HEADER_ROWS)))):
            return
        first, widths = start[0][1], [_width(cells) for _, cells in start]
        width = min(max(widths), mode(len(cells) for _, cells in start)) if is_delimited else max(widths)
        has_header, is_sure = self._has_header(start, width, header)
        if has_header:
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
            if not (has_header and is_sure and cells == first):
                values = [(heading, cells[index] if index < len(cells) else "") for index, heading in columns]
                yield from self._row(place, values)

    def _without_title(self, start: list[Line]) -> list[Line]:
        """Rows of one cell above a header."""
        above = next((at for at, (_, cells) in enumerate(start[:HEADER_SEARCH_ROWS]) if len(filled(cells)) > 1), 0)
        if not above or self.header is False or not (self.header or _rows_like_a_header(start[above:]) == 0):
            return start
        logger.warning(f"{start[above][0]} is the header. The {above} row(s) above it are not read.")
        return start[above:]

    def _has_header(self, start: list[Line], width: int, by_format: bool | None) -> tuple[bool, bool]:
        """And whether that is sure. A first row that may be a fact is kept as one."""
        (place, first), known = start[0], {key for table in self.known for key in table}
        if self.header is not None:
            return self.header, True
        if by_format or any(_heading(str(cell)).key in known for cell in first):
            return True, True
        if by_format is not None or _positions(width) in self.known or (alike := _rows_like_a_header(start)) is None:
            return False, True
        if alike and (width == 1 or any(len(table) == width for table in self.known)):
            return False, True
        logger.warning(
            f"{place} is read as the header{', and as a fact too' * bool(alike)}: {listed(first)}. To settle that, set "
            "--facts_header to true or false."
        )
        return True, not alike

    def _row(self, place: str, values: list[tuple[Heading, Any]]) -> Iterator[Entry]:
        """A table of one column holds sentences."""
        cells = [(heading, text) for heading, value in values for text in self._texts(value, heading.name, place)]
        if len(values) == 1:
            yield from (each for _, text in cells for each in _sentences(place, text))
        else:
            yield place, [(heading, " ".join(text.split())) for heading, text in cells]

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


def _rows_like_a_header(start: list[Line]) -> int | None:
    """How many other rows look as much like one as the first does. None if it does not.

    No cell of a header is a number, or comes again.
    """
    first, *others = ([str(cell).strip() for cell in cells] for _, cells in start)
    others = [cells for cells in others if cells != first]
    counts = Counter(plain_name(cell) for cells in [first, *others] for cell in cells)

    def shape(cells: list[str]) -> list[tuple[bool, bool]] | None:
        names = list(filter(None, cells))
        is_header = all(counts[plain_name(name)] == 1 and any(map(str.isalpha, name)) for name in names)
        return [(name.islower(), len(name.split()) > 2) for name in names] if is_header else None

    is_sentence = len(first) == 1 and len(first[0].split()) > 2
    return None if not others or is_sentence or not (own := shape(first)) else list(map(shape, others)).count(own)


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
