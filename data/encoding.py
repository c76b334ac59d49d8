"""A file's bytes as text."""

import gzip
import re
import zlib
from codecs import lookup, lookup_error
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from io import TextIOWrapper
from pathlib import Path
from typing import Any, TextIO

import chardet

from .rows import MAX_RECORD_LENGTH, logger, too_long

_CHUNK = 2**15
# With more to choose from, short files are misread.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


@dataclass
class File:
    """A file, gzipped or not.

    Attributes:
        name: What messages call it. It also gives the extension.
        errors: What becomes of bytes that are not in the encoding, as in `open`.
        way_out: The advice for text in an encoding that is not recognised.
    """

    path: Path
    name: str
    encoding: str | None = None
    errors: str | None = None
    way_out: str = "Save it as UTF-8, or name its encoding with --encoding, such as `--encoding shift_jis`."

    @property
    def extension(self) -> str:
        return Path(re.sub(r"\.(gz|bz2|xz|zst|lz4)$", "", self.name.lower())).suffix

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
        encoding = self.encoding or self._detected_encoding
        try:
            with self.open_bytes() as file:
                yield TextIOWrapper(file, "utf-8-sig" if lookup(encoding).name == "utf-8" else encoding, self.errors)
        except UnicodeError as error:
            raise ValueError(self._undecodable(encoding, "")) from error

    def lines(self) -> Iterator[str]:
        with self.open_text() as text:
            for number, line in enumerate(iter(lambda: text.readline(MAX_RECORD_LENGTH + 1), ""), start=1):
                if len(line) > MAX_RECORD_LENGTH:
                    raise too_long(f"{self.name}, line {number}")
                if "\0" in line:
                    raise ValueError(f"{self.name}, line {number}: a NUL character, so this is not text. Remove it.")
                # Joined files have a byte-order mark at each seam.
                yield line.removeprefix("\ufeff")

    def filled_lines(self) -> Iterator[tuple[str, str]]:
        """Each line that is not blank, after its place."""
        for number, line in enumerate(self.lines(), start=1):
            if line.strip():
                yield f"{self.name}, line {number}", line.rstrip("\n")

    @cached_property
    def _detected_encoding(self) -> str:
        with self.open_bytes() as file:
            # A long file may hold nothing but ASCII until far into it.
            chunks = (chunk for chunk in iter(partial(file.read, _CHUNK), b"") if not chunk.isascii() or 0 in chunk)
            sample = next(chunks, b"") + file.read(_CHUNK)
        found = chardet.detect(sample, include_encodings=_ENCODINGS, no_match_encoding="utf-8", compat_names=False)
        if found["encoding"] == "cp1252":
            logger.warning(self._undecodable("utf-8", ", so the file is read as Windows-1252, which may be wrong"))
        return found["encoding"] or "utf-8"

    def _undecodable(self, encoding: str, outcome: str) -> str:
        place = self.name
        with self.open_bytes() as file, suppress(UnicodeError):
            text, number = TextIOWrapper(file, encoding, errors="replace"), 1
            while place == self.name and (chunk := text.read(_CHUNK)):
                before, undecodable, _ = chunk.partition("\ufffd")
                number += before.count("\n")
                place += f", line {number}" * bool(undecodable)
        return f"{place}: the text is not {encoding.replace('utf', 'UTF')}{outcome}. {self.way_out}"


def check_encoding(encoding: str | None, errors: str | None = None) -> None:
    try:
        "a".encode(encoding or "utf-8")
    except LookupError as error:
        raise ValueError(f"--encoding {encoding!r} is unknown. Use a name such as shift_jis or cp1251.") from error
    try:
        lookup_error(errors or "strict")
    except LookupError as error:
        raise ValueError(f"The card's `encoding_errors`, {errors!r}, is unknown. Use strict or replace.") from error


def refuse_encoding(encoding: str | None, name: str) -> None:
    if encoding is not None:
        raise ValueError(f"{name} is not a text file, so --encoding has no effect. Leave it out.")
