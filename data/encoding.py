"""A file's bytes as text."""

import gzip
import math
import re
import zlib
from codecs import lookup
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from io import TextIOWrapper
from pathlib import Path
from typing import Any, TextIO

from charset_normalizer import from_bytes

from .rows import MAX_RECORD_LENGTH, logger, too_long

_CHUNK = 2**16
# With more to choose from, short files are misread.
_MARKED, _UNMARKED = ["utf_16", "utf_32"], ["utf_8", "cp1252"]


@dataclass
class File:
    """A file, gzipped or not.

    Attributes:
        name: What messages call it. It also gives the extension.
        way_out: The advice for text in an encoding that is not recognised.
    """

    path: Path
    name: str
    encoding: str | None = None
    way_out: str = "Save it as UTF-8, or name its encoding with --encoding, such as `--encoding shift_jis`."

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
        encoding = self.encoding or self._detected_encoding
        try:
            with self.open_bytes() as file:
                yield TextIOWrapper(file, "utf_8_sig" if lookup(encoding).name == "utf-8" else encoding)
        except UnicodeError as error:
            place = self._first_undecodable(encoding)
            raise ValueError(f"{place}: the text is not {encoding}. {self.way_out}") from error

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
        sample = self._sample()
        candidates = _MARKED + (_byte_order(sample) or _UNMARKED)
        # The library scores text as prose. It would refuse `∀x ¬P`, or rank Windows-1252 above its valid UTF-8.
        matches = from_bytes(sample, cp_isolation=candidates, threshold=math.inf, preemptive_behaviour=False)
        if not (names := [match.encoding for match in matches]):
            raise ValueError(f"{self.name} is not UTF-8, UTF-16 or Windows-1252 text. {self.way_out}")
        if names == ["cp1252"]:
            logger.warning(
                f"{self._first_undecodable('utf_8')}: the text is not UTF-8, so the file is read as Windows-1252, "
                f"which may be wrong. {self.way_out}"
            )
        return "utf_8" if "utf_8" in names else names[0]

    def _sample(self) -> bytes:
        """The first chunk, and the first that is not ASCII. The whole file may not fit in memory."""
        with self.open_bytes() as file:
            sample = bytearray(file.read(_CHUNK))
            while sample.isascii() and (chunk := file.read(_CHUNK)):
                sample[_CHUNK:] = chunk
            # A character that is cut in two would rule out the right encoding. D8 to DB open a UTF-16 pair.
            while re.search(rb"[\x80-\xff]\Z|[\xd8-\xdb]", sample[-2:]) and (more := file.read(4)):
                sample += more
        return bytes(sample)

    def _first_undecodable(self, encoding: str) -> str:
        with self.open_bytes() as file, suppress(UnicodeError):
            text, number = TextIOWrapper(file, encoding, errors="replace"), 1
            while chunk := text.read(_CHUNK):
                before, undecodable, _ = chunk.partition("\ufffd")
                number += before.count("\n")
                if undecodable:
                    return f"{self.name}, line {number}"
        return self.name


def check_encoding(encoding: str | None) -> None:
    try:
        "a".encode(encoding or "utf-8")
    except LookupError as error:
        raise ValueError(f"--encoding {encoding!r} is unknown. Use a name such as shift_jis or cp1251.") from error


def refuse_encoding(encoding: str | None, name: str) -> None:
    if encoding is not None:
        raise ValueError(f"{name} is not a text file, so --encoding has no effect. Leave it out.")


def _byte_order(sample: bytes) -> list[str]:
    """UTF-16 with no byte-order mark, if NUL bytes show it. The library takes one order for the other, as Chinese."""
    high_bytes = {"utf_16_le": sample[1:64:2], "utf_16_be": sample[:64:2]}
    name, high = max(high_bytes.items(), key=lambda item: item[1].count(0))
    return [name] if high.count(0) > max(len(high) / 4, 1) else []
