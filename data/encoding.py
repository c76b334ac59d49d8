"""A file's bytes as text."""

import codecs
import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from io import TextIOWrapper
from pathlib import Path
from typing import Any, TextIO

from .rows import MAX_RECORD_LENGTH, logger, too_long

_CHUNK = 2**20
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_UNDECODED = re.compile("[\udc80-\udcff]")
_BEYOND_ASCII = re.compile("[^\x00-\x7f\udc80-\udcff]")


@dataclass
class File:
    """A file, gzipped or not. `name` is what messages call it, and gives its extension."""

    path: Path
    name: str

    @property
    def extension(self) -> str:
        return Path(self.name.lower().removesuffix(".gz")).suffix

    @contextmanager
    def open_bytes(self) -> Iterator[Any]:
        with self.path.open("rb") as file:
            zipped = file.read(2) == b"\x1f\x8b"
        try:
            with gzip.open(self.path) if zipped else self.path.open("rb") as file:
                yield file
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"{self.name} is a damaged gzip file ({error}). Copy or compress it again.") from error

    @contextmanager
    def open_text(self) -> Iterator[TextIO]:
        """Every kind of line ending becomes a newline."""
        encoding = self.encoding
        try:
            with self.open_bytes() as file:
                yield TextIOWrapper(file, encoding)
        except UnicodeDecodeError as error:
            raise ValueError(f"{self.name} is neither UTF-8 nor valid {encoding}. Save it as UTF-8.") from error

    def lines(self) -> Iterator[str]:
        with self.open_text() as text:
            for number, line in enumerate(iter(lambda: text.readline(MAX_RECORD_LENGTH + 1), ""), start=1):
                if len(line) > MAX_RECORD_LENGTH:
                    raise too_long(f"{self.name}, line {number}")
                if "\0" in line:
                    raise ValueError(f"{self.name}, line {number}: a NUL character, so this is not text. Remove it.")
                # Joined files have a byte-order mark at each seam.
                yield line.removeprefix("\ufeff")

    @cached_property
    def encoding(self) -> str:
        with self.open_bytes() as file:
            start = file.read(64)
            for mark, encoding in _MARKS.items():
                if start.startswith(mark):
                    return encoding
            for encoding, high_bytes in {"utf-16-le": start[1::2], "utf-16-be": start[::2]}.items():
                if high_bytes.count(0) > len(high_bytes) / 2:
                    return encoding

            file.seek(0)
            decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
            lines, first_bad, has_utf8, chunk = 1, None, False, start
            while chunk:
                chunk = file.read(_CHUNK)
                if not (text := decoder.decode(chunk, final=not chunk)).isascii():
                    if first_bad is None and (bad := _UNDECODED.search(text)):
                        first_bad = lines + text.count("\n", 0, bad.start())
                    has_utf8 |= _BEYOND_ASCII.search(text) is not None
                lines += text.count("\n")
        if first_bad is None:
            return "utf-8-sig"
        if has_utf8:
            raise ValueError(
                f"{self.name}, line {first_bad}: the text is not UTF-8, though other parts of the file are. Mend that "
                "line, or save the whole file as UTF-8."
            )
        logger.warning(f"{self.name}, line {first_bad}: the text is not UTF-8, so the file is read as Windows-1252.")
        return "cp1252"
