"""Parquet files and saved `datasets` folders. Their libraries are slow to import, so that waits until one is read."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from .encoding import File
from .rows import Records

BATCH_ROWS = 1024
_SPLIT_NAMES = {"validation": ("validation", "valid", "val", "dev")}


def parquet_records(file: File) -> Records:
    import pyarrow
    import pyarrow.parquet

    try:
        with file.open_bytes() as content:
            yield from batch_records(pyarrow.parquet.ParquetFile(content).iter_batches(BATCH_ROWS), file.name)
    except pyarrow.ArrowException as error:
        raise ValueError(f"{file.name} is a damaged Parquet file ({error}). Copy or write it again.") from error


def saved_splits(folder: Path) -> Mapping[str, Any] | None:
    """The splits of a folder that `save_to_disk` wrote. A single data set stands under the name ""."""
    if not any((folder / name).is_file() for name in ("dataset_dict.json", "state.json")):
        return None
    from datasets import load_from_disk

    saved = load_from_disk(folder)
    return saved if isinstance(saved, Mapping) else {"": saved}


def find_split(available: Iterable[str], split: str) -> str | None:
    return next((name for name in _SPLIT_NAMES.get(split, [split]) if name in available), None)


def require_split(available: Iterable[str], split: str, name: str) -> str:
    if (found := find_split(available, split)) is None:
        raise ValueError(f"{name} has no {split} split. It has: {', '.join(available)}. Choose one with --split.")
    return found


def dataset_records(dataset: Any, name: str) -> Records:
    # A class label is stored as a number, and stands for its name.
    labels = {column: kind.names for column, kind in dataset.features.items() if hasattr(kind, "names")}
    for place, record in batch_records(dataset.with_format("arrow").iter(BATCH_ROWS), name):
        for column, names in labels.items():
            record[column] = None if record[column] in (None, "-1") else names[int(record[column])]
        yield place, record


def batch_records(batches: Iterable[Any], name: str) -> Records:
    import pyarrow

    def values(column: Any) -> list[Any]:
        is_scalar = pyarrow.types.is_primitive(column.type) or pyarrow.types.is_decimal(column.type)
        # Arrow writes a float32 with its own digits, where Python would show those of the nearest float64.
        return (column.cast(pyarrow.string()) if is_scalar else column).to_pylist()

    number = 0
    for batch in batches:
        for cells in zip(*map(values, batch.columns), strict=True):
            number += 1
            yield f"{name}, row {number}", dict(zip(batch.schema.names, cells, strict=True))
