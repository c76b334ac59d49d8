"""Data sets by name, through `datasets`."""

from collections.abc import Collection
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
            return dataset_records(self._saved[split], self.name)
        if self._builder.name not in ("csv", "json"):
            return self._loaded(split)
        declared = self._builder.config.features
        is_described = self._builder.name == "csv" and _describes_layout(self._builder.config)
        records = self._loaded(split, as_text=True) if is_described else self._as_typed(split, columns)
        # Without types in the config, `datasets` takes a CSV file's digits for a number.
        names_first = self._builder.name == "json" or declared is not None
        return with_label_names(records, declared or self._builder.info.features or {}, names_first)

    def _loaded(self, split: str, as_text: bool = False) -> Records:
        from datasets import Features, Value, load_dataset
        from datasets.exceptions import DatasetsError

        options: dict[str, Any] = {"split": split, **({"encoding": self.encoding} if self.encoding else {})}
        try:
            if as_text:
                rows = load_dataset(self.name, self.config, streaming=True, chunksize=1, **options)
                first: dict[str, Any] = next(iter(rows), {})
                options |= {"features": Features(dict.fromkeys(first, Value("string"))), "na_filter": False}
            dataset = load_dataset(self.name, self.config, **options)
        except (DatasetsError, ValueError, LookupError) as error:
            cause = printable(str(error.__cause__ or error).strip())
            raise ValueError(f"`datasets` cannot read {self.name} ({cause}). Mend its files or its card.") from error
        return dataset_records(dataset, f"{self.name} ({split})")

    def _as_typed(self, split: str, columns: Columns) -> Records:
        """`datasets` only fetches and unpacks these files. Its readers would turn `0.50` into 0.5."""
        from datasets import DownloadManager

        config, manager = self._builder.config, DownloadManager()
        errors = None if config.encoding_errors == "strict" else config.encoding_errors
        is_stated = errors or config.encoding != type(config).encoding
        encoding = self.encoding or ((config.encoding or "utf-8") if is_stated else None)
        check_encoding(encoding, errors)
        for url in config.data_files[split]:
            unpacked = Path(manager.download_and_extract(url))
            for path in map(Path, manager.iter_files(str(unpacked))):
                name = Path(self.name, Path(url).name, path.relative_to(unpacked)).as_posix()
                file, field = File(path, printable(name), encoding, errors), getattr(config, "field", None)
                yield from file_records(file, columns) if field is None else field_records(file, field)


def _describes_layout(config: Any) -> bool:
    """Whether a card says more of its CSV files than can be seen in them, as with `column_names` or `skiprows`."""
    from datasets import BuilderConfig

    seen = {"features", "chunksize", "encoding", "encoding_errors", "sep", "delimiter"}
    changed = {field.name for field in fields(config) if getattr(config, field.name) != field.default}
    return bool(changed - seen - {field.name for field in fields(BuilderConfig)}) or config.sep not in list(DELIMITERS)
