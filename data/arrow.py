"""Parquet files and saved `datasets` folders. Their libraries are slow to import, so that waits until one is read."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from .encoding import File
from .json_files import Number, parse_json
from .rows import Records, listed, printable

BATCH_ROWS = 1024
_SPLIT_NAMES = {"validation": ("validation", "valid", "val", "dev")}


def parquet_records(file: File) -> Records:
    import pyarrow
    import pyarrow.parquet

    try:
        with file.open_bytes() as content:
            table = pyarrow.parquet.ParquetFile(content)
            records = batch_records(table.iter_batches(BATCH_ROWS), file.name)
            if b"huggingface" in (table.schema_arrow.metadata or {}):
                from datasets import Features

                records = with_label_names(records, Features.from_arrow_schema(table.schema_arrow))
            yield from records
    except pyarrow.ArrowException as error:
        cause = printable(str(error))
        raise ValueError(f"{file.name} is a damaged Parquet file ({cause}). Copy or write it again.") from error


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
        raise ValueError(f"{name} has no {split} split. It has: {listed(available)}. Choose one with --split.")
    return found


def dataset_records(dataset: Any, name: str) -> Records:
    return with_label_names(batch_records(dataset.with_format("arrow").iter(BATCH_ROWS), name), dataset.features)


def with_label_names(records: Records, features: Mapping[str, Any], names_first: bool = False) -> Records:
    """A class label is stored as a number, which stands for its name, or as the name.

    Args:
        names_first: Whether text that could be either is the name.
    """
    labels = {column: kind.names for column, kind in features.items() if hasattr(kind, "names")}
    numbered = {column: {str(number): name for number, name in enumerate(labels[column])} for column in labels}
    for place, record in records:
        for column in labels.keys() & record.keys():
            value = record[column]
            if names_first and value in labels[column] and not isinstance(value, Number):
                continue
            if isinstance(value, str) and value in numbered[column]:
                record[column] = numbered[column][value]
            elif value in (None, "", "-1"):
                record[column] = None
            elif value not in labels[column]:
                raise ValueError(f"{place}: {column!r} must hold one of its class labels: {listed(labels[column])}.")
        yield place, record


def batch_records(batches: Iterable[Any], name: str) -> Records:
    import pyarrow

    def values(column: Any) -> list[Any]:
        is_scalar = pyarrow.types.is_primitive(column.type) or pyarrow.types.is_decimal(column.type)
        # Arrow writes a float32 with its own digits, where Python would show those of the nearest float64.
        return (column.cast(pyarrow.string()) if is_scalar else column).to_pylist()

    def parsed(value: Any, kind: Any, place: str) -> Any:
        """`datasets` stores values of mixed types, as in most `tools`, as JSON, at any depth."""
        if isinstance(value, str) and isinstance(kind, pyarrow.JsonType):
            return parse_json(value, place)
        if isinstance(value, list) and hasattr(kind, "value_type"):
            return [parsed(item, kind.value_type, place) for item in value]
        if isinstance(value, dict) and pyarrow.types.is_struct(kind):
            return {key: parsed(item, kind.field(key).type, place) for key, item in value.items()}
        return value

    number = 0
    for batch in batches:
        names, kinds = batch.schema.names, batch.schema.types
        for cells in zip(*map(values, batch.columns), strict=True):
            number += 1
            place = f"{name}, row {number}"
            yield place, {key: parsed(cell, kind, place) for key, cell, kind in zip(names, cells, kinds, strict=True)}
