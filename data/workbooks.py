"""Excel workbooks. A cell is read as the text that it shows."""

import datetime
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import partial
from itertools import islice
from typing import Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

from .columns import Columns
from .encoding import File
from .rows import Records, listed, printable
from .tables import HEADER_SEARCH_ROWS, Line, filled, find_header, table_records

_FIXED_POINT = re.compile(r"(?P<grouped>#,##)?(?P<whole>0+)(?:\.(?P<decimals>0+))?(?P<percent>%?)")
# How control characters are stored. openpyxl's `unescape` would also change a typed `First_x0020_Name`.
_ESCAPE = re.compile("_x(00[01][0-9A-Fa-f]|005[Ff])_")


@dataclass
class DoubtfulCell:
    """A cell whose shown text is not known. That matters only if its column is read.

    Attributes:
        text: What stands for it, or None if nothing can.
    """

    text: str | None
    doubt: str
    way_out: str = "To have it read as it is shown, save the sheet as CSV."

    def __str__(self) -> str:
        return self.text or self.doubt


def workbook_records(file: File, columns: Columns, sheet_name: str | None) -> Records:
    with _opened(file) as sheets:
        yield from table_records(sheets[_choose_sheet(file, sheets, columns, sheet_name)](), columns, delimited=False)


def workbook_sheets(file: File) -> Iterator[Iterator[Line]]:
    """The rows of each sheet."""
    with _opened(file) as sheets:
        for lines in sheets.values():
            yield iter(list(lines()))


@contextmanager
def _opened(file: File) -> Iterator[dict[str, Callable[[], Iterator[Line]]]]:
    from openpyxl import load_workbook

    try:
        # A workbook is opened for either its values or its formulas.
        with (
            file.open_bytes() as content,
            closing(load_workbook(content, read_only=True, data_only=True)) as values,
            closing(load_workbook(content, read_only=True)) as formulas,
        ):
            yield {sheet.title: partial(_lines, file, sheet, formulas[sheet.title]) for sheet in values.worksheets}
    except (BadZipFile, KeyError, ParseError) as error:
        raise ValueError(f"{file.name} is damaged, or is no xlsx file ({error}). Save it as xlsx or CSV.") from error


def _choose_sheet(
    file: File, sheets: Mapping[str, Callable[[], Iterator[Line]]], columns: Columns, sheet_name: str | None
) -> str:
    if sheet_name is not None:
        if sheet_name not in sheets:
            raise ValueError(f"{file.name} has no sheet {sheet_name!r}. Choose one of: {listed(sheets)}.")
        return sheet_name
    starts = {title: list(islice(lines(), HEADER_SEARCH_ROWS)) for title, lines in sheets.items()}
    usable = [title for title, start in starts.items() if find_header(start, columns)]
    if len(usable) > 1:
        raise ValueError(f"{file.name} has rows on the sheets {listed(usable)}. Choose one with --sheet_name.")
    return usable[0] if usable else max(starts, key=lambda title: len(starts[title]))


def _lines(file: File, values: Any, formulas: Any) -> Iterator[Line]:
    # Some programs record a wrong size, which would cut the sheet short.
    values.reset_dimensions()
    formulas.reset_dimensions()
    for number, rows in enumerate(zip(values.iter_rows(), formulas.iter_rows(), strict=True), start=1):
        if filled(cells := list(map(_shown, *rows))):
            yield f"{file.name}, sheet {values.title!r} row {number}", cells


def _shown(cell: Any, source: Any) -> str | DoubtfulCell:
    value = cell.value
    # A formula that was computed as empty text has the type "str".
    if source.data_type == "f" and value is None and cell.data_type != "str":
        way_out = "Open the file in a spreadsheet program and save it."
        return DoubtfulCell(None, f"a formula in cell {cell.coordinate} whose result was never saved", way_out)
    if cell.data_type == "e":
        return DoubtfulCell(None, f"the formula error {printable(str(value))} in cell {cell.coordinate}", "Mend it.")
    if value is None or isinstance(value, str):
        return re.sub("\r\n?", "\n", _ESCAPE.sub(lambda found: chr(int(found[1], 16)), value or ""))
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return DoubtfulCell(str(value).removesuffix(" 00:00:00"), "a date or a time")

    # Excel keeps 15 digits.
    number = Decimal(value if isinstance(value, int) else f"{value:.15g}")
    if cell.number_format in ("General", "@"):
        return f"{number:f}"
    if not (style := _FIXED_POINT.fullmatch(cell.number_format)):
        return DoubtfulCell(f"{number:f}", f"a number in the format {printable(cell.number_format)}")
    decimals = len(style["decimals"] or "")
    number = (number * (100 if style["percent"] else 1)).quantize(Decimal(10) ** -decimals, ROUND_HALF_UP, Context(400))
    width = len(style["whole"]) + decimals + bool(decimals) + number.is_signed()
    return f"{number:0{width}{',' * bool(style['grouped'])}f}{style['percent']}"
