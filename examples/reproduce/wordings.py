"""MetaQA with a fifth of its question wordings held out, with and without a pretrained encoder."""

import csv
import gzip
import re
import zlib
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path
from typing import Any

from search_transformer.data import read_rows


def names_in(table: Path) -> set[str]:
    with gzip.open(table, "rt", encoding="utf-8") as lines:
        rows = csv.reader(lines, delimiter="\t", quoting=csv.QUOTE_NONE)
        return {cell for film, _, value in rows for cell in (film, value)}


def wording_of(question: str, names: set[str]) -> str:
    """The question without its subject, which is its longest name. One with a capital goes before a tag."""
    edges = [0, *(found.start() for found in re.finditer("(?=[ ,])|(?<= )", question)), len(question)]
    found = [name for start, end in combinations(edges, 2) if (name := question[start:end]) in names]
    return question.replace(max(found, key=lambda name: (not name.islower(), len(name)), default="_"), "_")


def with_wordings(file: Path, table: Path, held_out: bool) -> Iterator[dict[str, Any]]:
    """The rows whose wording is, or is not, among the fifth that a hash picks."""
    names = names_in(table)
    for row in read_rows(file):
        if (zlib.crc32(wording_of(row["prompt"], names).encode()) % 5 == 0) == held_out:
            yield {key: row[key] for key in ("prompt", "answers", "difficulty")}
