"""Where records come from: a file of any format, a saved `datasets` folder or standard input."""

import os
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from .arrow import dataset_records, parquet_records, require_split, saved_splits
from .columns import Columns
from .encoding import File, check_encoding, refuse_encoding
from .json_files import is_json_object, json_records
from .markdown import is_markdown_table, markdown_records
from .rows import MAX_RECORD_LENGTH, Records
from .tables import delimited_records, find_dialect, has_rows_under_header
from .workbooks import workbook_records

STANDARD_INPUT = "-"
TABLE_EXTENSIONS = (".csv", ".tsv", ".tab")
JSON_EXTENSIONS = (".json", ".jsonl", ".ndjson")
TEXT_EXTENSIONS = (".txt", ".text", ".md", "")
_FORMATS = "CSV, TSV, JSON, JSON Lines, Parquet, xlsx or .txt"


def path_records(
    path: str | os.PathLike, columns: Columns, split: str, sheet_name: str | None, encoding: str | None = None
) -> Records:
    """`split` is the one to read from a saved folder that has several."""
    check_encoding(encoding)
    if path == STANDARD_INPUT or (Path(path).exists() and not (Path(path).is_file() or Path(path).is_dir())):
        # A pipe can be read only once, and telling its format takes several looks.
        with TemporaryDirectory() as folder:
            copy = File(Path(folder, "input"), "standard input" if path == STANDARD_INPUT else str(path), encoding)
            with copy.path.open("wb") as target:
                if path == STANDARD_INPUT:
                    shutil.copyfileobj(sys.stdin.buffer, target)
                else:
                    with Path(path).open("rb") as source:
                        shutil.copyfileobj(source, target)
            yield from file_records(copy, columns, sheet_name)
    elif Path(path).is_file():
        yield from file_records(File(Path(path), str(path), encoding), columns, sheet_name)
    elif not Path(path).is_dir():
        raise FileNotFoundError(f"There is no file {path}. Check the path. For a Hub data set, use --dataset_name.")
    elif (splits := saved_splits(Path(path))) is None:
        raise ValueError(f"{path} is a folder, but not one that `save_to_disk` wrote. Name a file in it.")
    else:
        refuse_encoding(encoding, str(path))
        yield from dataset_records(splits["" if "" in splits else require_split(splits, split, str(path))], str(path))


def file_records(file: File, columns: Columns, sheet_name: str | None = None) -> Records:
    """The content decides the format where it can, and the extension where it cannot."""
    with file.open_bytes() as content:
        signature = content.read(4)
    if signature in (b"PK\x03\x04", b"PAR1"):
        refuse_encoding(file.encoding, file.name)
    if signature == b"PK\x03\x04":
        return workbook_records(file, columns, sheet_name)
    if sheet_name is not None:
        raise ValueError(f"{file.name} is not a workbook, so --sheet_name has no effect. Leave it out.")
    if signature == b"PAR1":
        return parquet_records(file)
    if signature == b"\xd0\xcf\x11\xe0":
        raise ValueError(f"{file.name} is an old or password-protected Office file. Save it as plain xlsx or CSV.")

    if not (first := first_line(file)):
        return iter(())
    if (line_by_line := starts_json(first)) is not None or file.extension in JSON_EXTENSIONS:
        return json_records(file, columns, bool(line_by_line))
    if is_markdown_table(file, columns):
        return markdown_records(file, columns)
    dialect, header_score = find_dialect(file, columns)
    named = header_score and (columns.prompt or columns.text)
    if (
        file.extension in TABLE_EXTENSIONS
        or named
        or (header_score > 1 and has_rows_under_header(file, dialect, columns))
    ):
        return delimited_records(file, dialect, columns)
    if file.extension not in TEXT_EXTENSIONS:
        raise unknown_format(file)
    return ((place, {"text": line}) for place, line in file.filled_lines())


def first_line(file: File) -> str:
    """The first that is not blank."""
    with file.open_text() as text:
        return next((line.strip() for line in iter(lambda: text.readline(MAX_RECORD_LENGTH), "") if line.strip()), "")


def starts_json(first: str) -> bool | None:
    """Whether this `first` line is a whole object, or None if it opens no JSON."""
    opens_json = first in ("[", "{") or (first[:1] in ("[", "{") and first[1:].lstrip()[:2] in ('{"', "{"))
    return is_json_object(first) or (False if opens_json else None)


def unknown_format(file: File) -> ValueError:
    return ValueError(f"Cannot tell the format of {file.name}. Save it as {_FORMATS}, with that extension.")
