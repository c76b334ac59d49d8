"""Finds the other mentions of a word, or of a run of words."""

from dataclasses import dataclass
from typing import Self

import torch


def spread(starts: torch.Tensor, sizes: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The ranges from each of `starts` on, joined, and which range each element is from."""
    owners = torch.repeat_interleave(sizes)
    return (starts - sizes.cumsum(dim=0) + sizes)[owners] + torch.arange(len(owners), device=sizes.device), owners


@dataclass
class WordIndex:
    """A link is a word, or a run of words, that occurs more than once. Its mentions lie side by side, in order.

    Attributes:
        words: (mentions,). The place of each mention's first word.
        lengths: (mentions,). Its number of words.
        links, ranks, counts: (mentions,). Its link, its number within that link, and the link's number of mentions.
        by_word, word_starts, word_counts: The mentions in order of their words, and where those of each word lie.
    """

    words: torch.Tensor
    lengths: torch.Tensor
    links: torch.Tensor
    ranks: torch.Tensor
    counts: torch.Tensor
    by_word: torch.Tensor
    word_starts: torch.Tensor
    word_counts: torch.Tensor

    @classmethod
    def of(cls, keys: torch.Tensor, continues: torch.Tensor, longest: int) -> Self:
        """`keys`, (words,), are equal for equal words. `continues` says which may be in a run with the word before."""
        places, runs = torch.arange(len(keys), device=keys.device), keys
        continues, found = torch.cat([continues, continues.new_zeros(1)]), []
        for length in range(1, longest + 1):
            runs, order = runs.sort(stable=True)
            _, runs, counts = runs.unique_consecutive(return_inverse=True, return_counts=True)
            ranks, counts = (
                torch.arange(len(runs), device=keys.device) - (counts.cumsum(0) - counts)[runs],
                counts[runs],
            )
            places, runs, ranks, counts = torch.stack([places[order], runs, ranks, counts])[:, counts > 1]
            found.append(torch.stack([places, torch.full_like(places, length), ranks, counts]))
            places, runs = torch.stack([places, runs])[:, continues[places + length]]
            runs = runs * (keys.max() + 1) + keys[places + length]
        words, lengths, ranks, counts = torch.cat(found, dim=1)
        sizes = words.bincount(minlength=len(keys))
        links = (ranks == 0).cumsum(dim=0) - 1
        return cls(words, lengths, links, ranks, counts, words.argsort(stable=True), sizes.cumsum(0) - sizes, sizes)

    @property
    def num_links(self) -> int:
        return int((self.ranks == 0).sum())

    def mentions_at(self, words: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The mentions that begin at the places `words`, and for each, which of `words` it begins at."""
        ranked, owners = spread(self.word_starts[words], self.word_counts[words])
        return self.by_word[ranked], owners

    def neighbours(self, mentions: torch.Tensor, most: int) -> tuple[torch.Tensor, torch.Tensor]:
        """For each of `mentions`, itself and at most `most` of its link on each side, and which each is near to."""
        ranks = self.ranks[mentions]
        before, after = ranks.clamp_max(most), (self.counts[mentions] - 1 - ranks).clamp_max(most)
        return spread(mentions - before, before + after + 1)
