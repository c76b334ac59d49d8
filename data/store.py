"""Rows kept on disk, so that a large file does not fill the memory."""

import json
import os
from array import array
from collections.abc import Iterable, Iterator, Sequence
from tempfile import TemporaryFile
from typing import Any

from .rows import Row


class RowStore(Sequence[Row]):
    """A list of rows that holds eight bytes of memory for each. Its file has no name, so a kill leaves none behind."""

    def __init__(self, rows: Iterable[Row]) -> None:
        self._file = TemporaryFile()  # noqa: SIM115
        self._offsets = array("Q")
        end = 0
        for row in rows:
            self._offsets.append(end)
            line = json.dumps(row).encode()
            end += self._file.write(len(line).to_bytes(4) + line)
        self._file.flush()

    def __len__(self) -> int:
        return len(self._offsets)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        offset = self._offsets[index]
        return json.loads(self._read(offset + 4, int.from_bytes(self._read(offset, 4))))

    def __iter__(self) -> Iterator[Row]:
        return map(self.__getitem__, range(len(self)))

    def __reduce__(self) -> tuple[Any, ...]:
        return RowStore, (list(self),)

    def select(self, keep: Iterable[bool]) -> "RowStore":
        """The rows where `keep` is true, from the same file."""
        selected = object.__new__(RowStore)
        selected._file = self._file
        selected._offsets = array("Q", (offset for offset, kept in zip(self._offsets, keep, strict=True) if kept))
        return selected

    def _read(self, offset: int, length: int) -> bytes:
        # A loader's forked workers share the file's position, so it must not be used.
        if hasattr(os, "pread"):
            return os.pread(self._file.fileno(), length, offset)
        self._file.seek(offset)
        return self._file.read(length)
