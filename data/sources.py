"""Where records come from: a file of any format, a saved `datasets` folder, standard input or the Hub."""

import os
import shutil
import sys
from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from .arrow import dataset_records, parquet_records, require_split, saved_splits
from .columns import Columns
from .encoding import File
from .json_files import is_json_object, json_records
from .rows import MAX_RECORD_LENGTH, Records
from .tables import delimited_records, find_dialect
from .workbooks import workbook_records

STANDARD_INPUT = "-"
_TABLES = (".csv", ".tsv", ".tab")
_JSON = (".json", ".jsonl", ".ndjson")
_TEXT = (".txt", ".text", ".md", "")
_FORMATS = "CSV, TSV, JSON, JSON Lines, Parquet, xlsx or .txt"


def path_records(path: str | os.PathLike, columns: Columns, split: str, sheet_name: str | None) -> Records:
    """`split` is the one to read from a saved folder that has several."""
    if path == STANDARD_INPUT or (Path(path).exists() and not (Path(path).is_file() or Path(path).is_dir())):
        # A pipe can be read only once, and telling its format takes several looks.
        with TemporaryDirectory() as folder:
            copy = File(Path(folder, "input"), "standard input" if path == STANDARD_INPUT else str(path))
            with copy.path.open("wb") as target:
                if path == STANDARD_INPUT:
                    shutil.copyfileobj(sys.stdin.buffer, target)
                else:
                    with Path(path).open("rb") as source:
                        shutil.copyfileobj(source, target)
            yield from file_records(copy, columns, sheet_name)
    elif Path(path).is_file():
        yield from file_records(File(Path(path), str(path)), columns, sheet_name)
    elif not Path(path).is_dir():
        raise FileNotFoundError(f"There is no file {path}. Check the path. For a Hub data set, use --dataset_name.")
    elif (splits := saved_splits(Path(path))) is None:
        raise ValueError(f"{path} is a folder, but not one that `save_to_disk` wrote. Name a file in it.")
    else:
        yield from dataset_records(splits["" if "" in splits else require_split(splits, split, str(path))], str(path))


def file_records(file: File, columns: Columns, sheet_name: str | None = None) -> Records:
    """The content decides the format where it can, and the extension where it cannot."""
    with file.open_bytes() as content:
        signature = content.read(4)
    if signature == b"PK\x03\x04":
        return workbook_records(file, columns, sheet_name)
    if sheet_name is not None:
        raise ValueError(f"{file.name} is not a workbook, so --sheet_name has no effect. Leave it out.")
    if signature == b"PAR1":
        return parquet_records(file)
    if signature == b"\xd0\xcf\x11\xe0":
        raise ValueError(f"{file.name} is an old or password-protected Office file. Save it as plain xlsx or CSV.")

    with file.open_text() as text:
        first = next((line.strip() for line in iter(lambda: text.readline(MAX_RECORD_LENGTH), "") if line.strip()), "")
    if not first:
        return iter(())
    opens_json = first in ("[", "{") or (first[:1] in "[{" and first[1:].lstrip()[:2] in ('{"', "{"))
    if (line_by_line := is_json_object(first)) or opens_json or file.extension in _JSON:
        return json_records(file, columns, line_by_line)
    dialect, header_score = find_dialect(file, columns)
    named = header_score and (columns.prompt or columns.text)
    if file.extension in _TABLES or header_score > 1 or named:
        return delimited_records(file, dialect, columns)
    if file.extension not in _TEXT:
        raise ValueError(f"Cannot tell the format of {file.name}. Save it as {_FORMATS}, with that extension.")
    lines = enumerate(file.lines(), start=1)
    return ((f"{file.name}, line {number}", {"text": line.rstrip("\n")}) for number, line in lines if line.strip())


class NamedDataset:
    """A data set on the Hub, or a local folder that is saved or laid out as one."""

    def __init__(self, name: str, config: str | None = None) -> None:
        self.name, self.config = name, config
        self._saved = saved_splits(Path(name))
        if self._saved is not None and config is not None:
            raise ValueError(f"{name} is a saved data set, which has no configs. Leave out --dataset_config.")

    @cached_property
    def _builder(self) -> Any:
        from datasets import load_dataset_builder

        return load_dataset_builder(self.name, self.config)

    @property
    def splits(self) -> Collection[str]:
        return self._builder.config.data_files if self._saved is None else self._saved

    def records(self, split: str, columns: Columns) -> Records:
        from datasets import DownloadManager, load_dataset

        split = "" if "" in self.splits else require_split(self.splits, split, self.name)
        if self._saved is not None:
            yield from dataset_records(self._saved[split], self.name)
        elif self._builder.name in ("csv", "json"):
            # The library's own readers would turn `007` into 7.
            for url in self._builder.config.data_files[split]:
                path = Path(DownloadManager().download(url))
                yield from file_records(File(path, f"{self.name}/{url.rsplit('/', 1)[-1]}"), columns)
        else:
            yield from dataset_records(load_dataset(self.name, self.config, split=split), f"{self.name} ({split})")
