"""A body of facts that all prompts share, with an index from each word to its mentions. `building.py` makes one."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from .hashing import find_sorted, ranges

# A link's sample has this many mentions of each role.
SAMPLE_SIZE = 8
_WORDING_MENTIONS, _WORDING_SHARE = 32, 0.01


def is_wording(mentions: np.ndarray, num_facts: int) -> np.ndarray:
    """Whether a word with so many `mentions` counts as part of the wording around another."""
    return mentions >= max(_WORDING_MENTIONS, _WORDING_SHARE * num_facts)


@dataclass(repr=False, eq=False)
class Corpus:
    """A fact is a sentence, or a row of a table, whose cells are its words. The arrays may be mapped from disk.

    A link is a word or a run of words. Its mentions fall into roles, by their column and the wording around them. The
    first few of each role are the link's sample. The others of a role are its rest.

    Attributes:
        headings, heading_keys: Those of each column, from 1 on, as they are shown and as a model knows them.
        tables: The `heading_keys` of each table.
        files: How each place starts, such as `films.tsv, line`.
        longest_name: The most words in a cell.
        checksum: Changes with the facts' words.
        strings, string_starts, string_hashes: The distinct spellings and the sentences, in UTF-8.
        words, columns: (words,). Each one's string, and its column or 0.
        starts: (facts + 1,). Where each fact's words start.
        origins: (facts, 3). The string of its sentence or -1, which of the `files` it is in, and its line there.
        frequent: The hashes of the commonest words, the commonest first.
        links: (links,). Their hashes, in order.
        link_counts: (links, 3). Its mentions, how many it would have if each role were its rarest, and if it is a cell.
        sample_starts, rest_starts: Where each sample and each rest starts in `mentions`, and where the last ends.
        mentions: The first word of each. The samples come first.
        rests: For each mention of a sample, the rest of its role, or -1.
        sources: What it was read from, so that more can be added.
    """

    headings: list[str]
    heading_keys: list[int]
    tables: list[list[int]]
    files: list[str]
    longest_name: int
    checksum: int
    strings: np.ndarray
    string_starts: np.ndarray
    string_hashes: np.ndarray
    words: np.ndarray
    columns: np.ndarray
    starts: np.ndarray
    origins: np.ndarray
    frequent: np.ndarray
    links: np.ndarray
    link_counts: np.ndarray
    sample_starts: np.ndarray
    rest_starts: np.ndarray
    mentions: np.ndarray
    rests: np.ndarray
    sources: list[Any] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.origins)

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def string(self, index: int) -> str:
        return self.strings[self.string_starts[index] : self.string_starts[index + 1]].tobytes().decode()

    def text(self, fact: int) -> str:
        if (sentence := self.origins[fact, 0]) >= 0:
            return self.string(sentence)
        words = slice(*self.starts[fact : fact + 2])
        cells = zip(self.columns[words], map(self.string, self.words[words]), strict=True)
        return " | ".join(f"{name}: {cell}" if (name := self.headings[column]) else cell for column, cell in cells)

    def place(self, fact: int) -> str:
        """Its file and line."""
        return f"{self.files[self.origins[fact, 1]]} {self.origins[fact, 2]}"

    def words_of(self, facts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Their words, and which of `facts` each is from."""
        return ranges(self.starts[facts], self.starts[facts + 1] - self.starts[facts])

    def facts_at(self, words: np.ndarray) -> np.ndarray:
        # With another dtype, numpy would copy the whole array to search it.
        return self.starts.searchsorted(words.astype(self.starts.dtype), "right") - 1

    def are_cells(self, hashes: np.ndarray) -> np.ndarray:
        links = find_sorted(self.links, hashes)
        return (links >= 0) & (self.link_counts[links, 2] > 0)

    def look_up(self, hashes: np.ndarray) -> np.ndarray:
        """(5, hashes): each link's `link_counts`, and where its sample starts and ends. Zeros if there is none."""
        links = find_sorted(self.links, hashes)
        return np.vstack([self.link_counts[links].T, self.sample_starts[links], self.sample_starts[links + 1]]) * (
            links >= 0
        ).astype(np.int64)
