"""Data sets by name. `datasets` finds and unpacks their files, but its readers would turn `007` into 7."""

from collections.abc import Collection, Iterator
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import Any

from .arrow import dataset_records, require_split, saved_splits, with_label_names
from .columns import Columns
from .encoding import File, check_encoding, refuse_encoding
from .json_files import field_records
from .rows import Records, printable
from .sources import file_records
from .tables import DELIMITERS

_COMPRESSIONS = (".bz2", ".xz", ".zst", ".lz4")


class NamedDataset:
    """A data set on the Hub, or a local folder that is saved or laid out as one."""

    def __init__(self, name: str, config: str | None = None, encoding: str | None = None) -> None:
        check_encoding(encoding)
        self.name, self.config, self.encoding = name, config, encoding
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
        split = "" if "" in self.splits else require_split(self.splits, split, self.name)
        if self._saved is not None or self._builder.name not in ("csv", "json", "text"):
            refuse_encoding(self.encoding, self.name)
        if self._saved is not None:
            yield from dataset_records(self._saved[split], self.name)
        elif self._builder.name in ("csv", "json"):
            declared = self._builder.config.features
            # Without types in the config, `datasets` takes a CSV file's digits for a number.
            names_first = self._builder.name == "json" or declared is not None
            for file in self._files(split):
                features = declared or self._builder.info.features or {}
                yield from with_label_names(self._file_records(file, columns), features, names_first)
        else:
            yield from dataset_records(self._load(split), f"{self.name} ({split})")

    def _load(self, split: str) -> Any:
        from datasets import load_dataset
        from datasets.exceptions import DatasetsError

        options = {"encoding": self.encoding} if self.encoding else {}
        try:
            return load_dataset(self.name, self.config, split=split, **options)
        except DatasetsError as error:
            cause = printable(str(error.__cause__ or error))
            raise ValueError(f"`datasets` cannot read {self.name} ({cause}). Mend its files or its card.") from error

    def _files(self, split: str) -> Iterator[File]:
        from datasets import DownloadManager

        config, manager = self._builder.config, DownloadManager()
        encoding = self.encoding or (config.encoding if config.encoding != type(config).encoding else None)
        check_encoding(encoding)
        for url in config.data_files[split]:
            name, path = Path(url.rsplit("/", 1)[-1]), Path(manager.download(url))
            # A gzipped file is read as it is, which saves a copy on the disk.
            if name.suffix != ".gz" or name.name.endswith(".tar.gz"):
                path = Path(manager.extract(path))
            name = name.with_suffix("") if name.suffix in _COMPRESSIONS else name
            for member in map(Path, manager.iter_files(str(path))):
                yield File(member, printable(f"{self.name}/{(name / member.relative_to(path)).as_posix()}"), encoding)

    def _file_records(self, file: File, columns: Columns) -> Records:
        config = self._builder.config
        if self._builder.name == "json" and config.field is not None:
            return field_records(file, config.field)
        if self._builder.name == "csv" and _describes_layout(config):
            return _described_records(file, config.pd_read_csv_kwargs)
        return file_records(file, columns)


def _describes_layout(config: Any) -> bool:
    """Whether a card says more of its CSV files than can be seen in them, as with `column_names` or `skiprows`."""
    from datasets import BuilderConfig

    seen = {"features", "chunksize", "encoding", "sep", "delimiter", *(field.name for field in fields(BuilderConfig))}
    changed = {field.name for field in fields(config) if getattr(config, field.name) != field.default}
    return bool(changed - seen) or config.sep not in list(DELIMITERS)


def _described_records(file: File, options: dict[str, Any]) -> Records:
    """A card's options are those of pandas."""
    import pandas

    as_typed = {"dtype": str, "na_filter": False, "encoding": None, "iterator": True}
    with file.open_text() as text:
        try:
            tables = pandas.read_csv(text, **options | as_typed)
            records = (record for table in tables for record in table.fillna("").rename(columns=str).to_dict("records"))
            yield from ((f"{file.name}, row {number}", record) for number, record in enumerate(records, start=1))
        except pandas.errors.ParserError as error:
            cause = printable(str(error).strip())
            raise ValueError(f"{file.name} is not laid out as its card says ({cause}). Mend one of them.") from error
