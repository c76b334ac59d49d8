"""Cuts a prompt that is about a table: each cell that it spells is one word, and a line of cells is a row."""

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .corpus import Corpus
from .hashing import find_sorted, name_hash, runs_of, word_hash
from .text import Fact, cut_facts, cut_words

_ROW = re.compile(r"^.*[|\t].*$", re.M)
_CELL = re.compile(r"(?:^|[|\t]) *([^|\t]*?)\s*(?=[|\t]|$)")
# A longer cell is a text rather than a name.
_LONGEST_NAME = 32


def cut_with_names(
    text: str, most: int, corpus: Corpus, is_wording: Callable[[list[str]], bool]
) -> tuple[list[tuple[Fact, list[int]]], list[Fact], set[int]]:
    """The rows, each with its cells' `heading_keys`, the other facts, and where their names of several words start."""
    rows, masked, tables = [], list(text), {len(table): table for table in corpus.tables}
    for line in _ROW.finditer(text):
        cells = list(_CELL.finditer(line[0].strip("|").rjust(len(line[0].rstrip("|")))))
        if len(cells) in tables and (filled := [index for index, cell in enumerate(cells) if cell[1]]):
            words, starts = [cells[i][1] for i in filled], [line.start() + cells[i].start(1) for i in filled]
            rows.append((Fact(*line.span(), words, starts, 0, False), [tables[len(cells)][i] for i in filled]))
            masked[slice(*line.span())] = " " * len(line[0])
    own = [name_hash(cell)[0] for row, _ in rows for cell in row.words]
    names = _find_names("".join(masked), corpus, own, is_wording)
    for start, end in names.items():
        # So that no mark within a name ends a sentence.
        masked[start:end] = "X".ljust(end - start, "x")

    def unmasked(fact: Fact) -> Fact:
        words = [text[start : start + len(word)] for word, start in zip(fact.words, fact.starts, strict=True)]
        return replace(fact, words=words)

    return rows, list(map(unmasked, cut_facts("".join(masked), most))), set(names)


def _find_names(text: str, corpus: Corpus, own: list[int], is_wording: Callable[[list[str]], bool]) -> dict[int, int]:
    """The start and the end of each. Of two that overlap, the longer stays."""
    words, starts = cut_words(text)
    ends = [start + len(word.removesuffix(".")) for word, start in zip(words, starts, strict=True)]
    continues = np.array(["\n" not in text[end:start] for end, start in zip([0, *ends], starts, strict=False)], bool)
    hashes = np.array(list(map(word_hash, words)), np.int64)
    longest = _LONGEST_NAME if own else min(max(corpus.longest_name, 1), _LONGEST_NAME)
    runs = runs_of(hashes, continues, longest)[:, len(words) :]
    found = runs[:2, corpus.are_cells(runs[2]) | (find_sorted(np.sort(own), runs[2]) >= 0)].T.tolist()
    names, taken = {}, set[int]()
    for first, length in sorted(found, key=lambda run: starts[run[0]] - ends[sum(run) - 1]):
        if taken.isdisjoint(places := range(first, first + length)) and not is_wording(words[first : first + length]):
            names[starts[first]] = ends[first + length - 1]
            taken.update(places)
    return names
