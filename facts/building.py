"""Makes a `Corpus` of sentences and rows."""

import zlib
from array import array
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from tqdm.auto import tqdm

from .corpus import SAMPLE_SIZE, Corpus, is_wording
from .hashing import longer_runs, name_hash, word_hash
from .text import cut_facts

MAX_FACTS, MAX_WORDS = 20_000_000, 2**27
# So many words on each side of a mention decide its role.
_CONTEXT = 2
_NUM_FREQUENT, _LEAST_FREQUENT = 1024, 10
# Mentions are sorted about this many at a time, which bounds the memory.
_MENTIONS_A_PART = 2**22


class Heading(NamedTuple):
    """A column's name, which is "" if it has none, and the number by which a model knows the column."""

    name: str
    key: int


# A place that ends with a line's number, and either the text from that line on or a row's cells.
Entry = tuple[str, str | Sequence[tuple[Heading, str]]]


def too_many(name: str) -> ValueError:
    return ValueError(
        f"{name}: an index holds at most {MAX_FACTS:,} facts and {MAX_WORDS:,} words or cells, and there are more. "
        "Split the facts by subject, or leave some out."
    )


class CorpusBuilder:
    def __init__(self, fact_length: int, link_length: int) -> None:
        self.fact_length, self.link_length = fact_length, link_length
        self._strings, self._string_starts, self._string_hashes = bytearray(), array("q", [0]), array("q")
        self._spellings, self._files = dict[str, int](), dict[str, int]()
        self._words, self._columns, self._starts, self._origins = array("i"), array("H"), array("i", [0]), array("i")
        self._headings, self.tables, self._longest_name = {Heading("", 0): 0}, list[list[int]](), 0

    def __len__(self) -> int:
        return len(self._starts) - 1

    def add(self, entries: Iterable[Entry]) -> None:
        """Those of one text or one table."""
        columns: dict[Heading, int] = {}
        for place, content in entries:
            file, _, line = place.rpartition(" ")
            self._files.setdefault(file, len(self._files))
            if isinstance(content, str):
                self._add_text(content, self._files[file], int(line))
            elif content:
                for heading, cell in content:
                    if heading not in columns:
                        columns[heading] = self._add_heading(heading, place)
                    if cell:
                        self._add_cell(cell, columns[heading])
                self._end_fact(-1, self._files[file], int(line))
            if len(self) > MAX_FACTS or len(self._words) > MAX_WORDS:
                raise too_many(place)
        if columns and (table := [heading.key for heading in columns]) not in self.tables:
            self.tables.append(table)

    def _store(self, string: str, hashed: int = 0) -> int:
        self._strings += string.encode(errors="replace")
        self._string_starts.append(len(self._strings))
        self._string_hashes.append(hashed)
        return len(self._string_hashes) - 1

    def _add_heading(self, heading: Heading, place: str) -> int:
        if len(self._headings) >= 2**16:
            raise ValueError(f"{place}: the tables have over {2**16 - 1:,} columns. Write each fact as a row.")
        return self._headings.setdefault(heading, len(self._headings))

    def _add_cell(self, cell: str, column: int) -> None:
        if (string := self._spellings.get(cell)) is None:
            hashed, length = name_hash(cell)
            string, self._longest_name = self._store(cell, hashed), max(self._longest_name, length)
            self._spellings[cell] = string
        self._words.append(string)
        self._columns.append(column)

    def _add_text(self, text: str, file: int, line: int) -> None:
        counted = 0
        for fact in cut_facts(text, self.fact_length, lists=False):
            for word in fact.words:
                if word not in self._spellings:
                    self._spellings[word] = self._store(word, word_hash(word))
                self._words.append(self._spellings[word])
            self._columns.extend([0] * len(fact.words))
            line, counted = line + text.count("\n", counted, fact.start), fact.start
            self._end_fact(self._store(text[fact.start : fact.end]), file, line)

    def _end_fact(self, *origin: int) -> None:
        if len(self._words) > self._starts[-1]:
            self._starts.append(len(self._words))
            self._origins.extend(origin)

    def build(self, progress: bool = False) -> Corpus:
        self._spellings.clear()
        words, columns, starts = map(np.asarray, (self._words, self._columns, self._starts))
        string_hashes = np.asarray(self._string_hashes)
        keys, of_strings = np.unique(string_hashes, return_inverse=True)
        counts = np.bincount(of_strings, np.bincount(words, minlength=len(string_hashes)))
        frequent = np.argsort(-counts, kind="stable")[: min((counts >= _LEAST_FREQUENT).sum(), _NUM_FREQUENT)]
        wording = np.where(is_wording(counts, len(self))[of_strings], string_hashes, 1)
        linker = _Linker(words, columns, starts, string_hashes, wording)
        return Corpus(
            [heading.name for heading in self._headings],
            [heading.key for heading in self._headings],
            self.tables,
            list(self._files),
            self._longest_name,
            zlib.crc32(starts.data, zlib.crc32(string_hashes[words].data)),
            np.frombuffer(self._strings, np.uint8),
            np.asarray(self._string_starts),
            string_hashes,
            words,
            columns,
            starts,
            np.asarray(self._origins).reshape(-1, 3),
            keys[frequent],
            *linker.index(self.link_length, progress),
        )


class _Linker:
    """`wording` has a number for each string: its hash if it is wording, and else 1."""

    def __init__(
        self, words: np.ndarray, columns: np.ndarray, starts: np.ndarray, hashes: np.ndarray, wording: np.ndarray
    ) -> None:
        self.words, self.columns, self.hashes, self.wording = words, columns, hashes, wording
        self.facts = np.arange(len(starts) - 1, dtype=np.int32).repeat(np.diff(starts))

    def index(self, link_length: int, progress: bool) -> tuple[Any, ...]:
        """The last six attributes of a `Corpus`."""
        parts = [self._parts(length) for length in range(1, link_length + 1)]
        count = min(sum(int((each >= 0).sum()) for each in parts) // _MENTIONS_A_PART + 1, 128)
        found = []
        for numbers in tqdm(np.array_split(range(128), count), "index", disable=not progress, leave=False):
            firsts = [np.flatnonzero((each >= numbers[0]) & (each <= numbers[-1])) for each in parts]
            found.append(self._index_part(firsts))
        links, counts, sample_sizes, rest_sizes, samples, others, rests = zip(*found, strict=True)
        earlier = np.cumsum([0, *map(len, rest_sizes)]).tolist()
        rests = tuple(np.where(each < 0, -1, each + first) for each, first in zip(rests, earlier, strict=False))
        sample_starts = np.concatenate([[0], *sample_sizes]).cumsum(dtype=np.int32)
        rest_starts = np.concatenate([sample_starts[-1:], *rest_sizes]).cumsum(dtype=np.int32)
        joined = map(np.concatenate, (links, counts, samples + others, rests))
        return next(joined), next(joined), sample_starts, rest_starts, *joined

    def _parts(self, length: int) -> np.ndarray:
        """For the run of this length at each word: one of 128 parts, in the order of the hashes, or -1 for no run."""
        parts = np.full(len(self.words), -1, np.int8)
        for start in range(0, len(parts) - length + 1, _MENTIONS_A_PART):
            firsts = np.arange(start, min(start + _MENTIONS_A_PART, len(parts) - length + 1))
            if length > 1:
                firsts = firsts[(self.facts[firsts] == self.facts[firsts + length - 1]) & (self.columns[firsts] == 0)]
            parts[firsts] = (self._runs(firsts, length) >> 57) + 64
        return parts

    def _runs(self, firsts: np.ndarray, length: int) -> np.ndarray:
        runs = self.hashes[self.words[firsts]]
        for offset in range(1, length):
            runs = longer_runs(runs, self.hashes[self.words[firsts + offset]])
        return runs

    def _roles(self, firsts: np.ndarray, length: int) -> np.ndarray:
        roles, facts = self.columns[firsts].astype(np.int64), self.facts[firsts]
        for offset in (*range(-_CONTEXT, 0), *range(length, length + _CONTEXT)):
            near = (firsts + offset).clip(0, len(self.words) - 1)
            is_inside = (near == firsts + offset) & (self.facts[near] == facts)
            roles = longer_runs(roles, self.wording[self.words[near]] * is_inside)
        return roles

    def _index_part(self, by_length: list[np.ndarray]) -> tuple[np.ndarray, ...]:
        runs, roles = (
            np.concatenate([find(firsts, length) for length, firsts in enumerate(by_length, start=1)])
            for find in (self._runs, self._roles)
        )
        order = np.lexsort((roles, runs))
        firsts, runs, roles = np.concatenate(by_length).astype(np.int32)[order], runs[order], roles[order]
        is_new_link = np.append(True, runs[1:] != runs[:-1])[: len(runs)]
        role_starts = np.flatnonzero(is_new_link | np.append(True, roles[1:] != roles[:-1]))
        sizes, first_roles = np.diff(role_starts, append=len(runs)), np.flatnonzero(is_new_link[role_starts])
        counts = np.column_stack(
            [
                np.add.reduceat(sizes, first_roles),
                np.minimum.reduceat(sizes, first_roles) * np.diff(first_roles, append=len(sizes)),
                np.maximum.reduceat(self.columns[firsts[role_starts]] > 0, first_roles),
            ]
        )
        owners = np.arange(len(sizes)).repeat(sizes)
        in_sample = np.arange(len(runs)) - role_starts[owners] < SAMPLE_SIZE
        sample = np.flatnonzero(in_sample)
        # The rarest role comes first, since it says most about a name that is mentioned everywhere.
        sample = sample[np.lexsort((sizes[owners[sample]], runs[sample]))]
        has_rest = sizes > SAMPLE_SIZE
        return (
            runs[is_new_link],
            counts.astype(np.int32),
            np.add.reduceat(sizes.clip(max=SAMPLE_SIZE), first_roles).astype(np.int32),
            sizes[has_rest] - SAMPLE_SIZE,
            firsts[sample],
            firsts[~in_sample],
            np.where(has_rest, has_rest.cumsum() - 1, -1).astype(np.int32)[owners[sample]],
        )
