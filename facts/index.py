"""Finds the other mentions of a word, or of a run of words."""

from dataclasses import dataclass, replace
from typing import Self

import torch


def spread(starts: torch.Tensor, sizes: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The ranges from each of `starts` on, joined, and which range each element is from."""
    owners = torch.repeat_interleave(sizes)
    return (starts - sizes.cumsum(dim=0) + sizes)[owners] + torch.arange(len(owners), device=sizes.device), owners


@dataclass
class WordIndex:
    """A link is a word, or a run of words, that occurs more than once.

    Attributes:
        words: (mentions,). The place of each mention's first word.
        lengths: (mentions,). Its number of words.
        links, ranks, counts: (mentions,). Its link, its number within that link, and the link's number of mentions.
        others: (mentions,). How many others it counts as having, with those in shared facts that are not yet fetched.
        by_link, slots: The mentions in order of their links and ranks, and where each mention lies among those.
        by_word, word_starts, word_counts: The mentions in order of their words, and where those of each word lie.
        origins: (mentions,). The word that each stands for, which is mostly its own first word.
        pairs: (mentions,). Which of the pairs that were given to `with_stand_ins` it comes from, or -1.
    """

    num_links: int
    words: torch.Tensor
    lengths: torch.Tensor
    links: torch.Tensor
    ranks: torch.Tensor
    counts: torch.Tensor
    others: torch.Tensor
    by_link: torch.Tensor
    slots: torch.Tensor
    by_word: torch.Tensor
    word_starts: torch.Tensor
    word_counts: torch.Tensor
    origins: torch.Tensor
    pairs: torch.Tensor

    @classmethod
    def of(cls, keys: torch.Tensor, continues: torch.Tensor, longest: int, needed: torch.Tensor | None = None) -> Self:
        """`keys`, (words,), are equal for equal words. `continues` says which may be in a run with the word before.

        The words that the mask `needed` picks get a link even if they occur once.
        """
        places, runs = torch.arange(len(keys), device=keys.device), keys
        continues, found = torch.cat([continues, continues.new_zeros(1)]), []
        for length in range(1, longest + 1):
            runs, order = runs.sort(stable=True)
            _, runs, counts = runs.unique_consecutive(return_inverse=True, return_counts=True)
            ranks, counts = (
                torch.arange(len(runs), device=keys.device) - (counts.cumsum(0) - counts)[runs],
                counts[runs],
            )
            is_kept = (counts > 1) | (needed[order] if length == 1 and needed is not None else False)
            places, runs, ranks, counts = torch.stack([places[order], runs, ranks, counts])[:, is_kept]
            found.append(torch.stack([places, torch.full_like(places, length), ranks, counts]))
            places, runs = torch.stack([places, runs])[:, continues[places + length]]
            runs = runs * (keys.max() + 1) + keys[places + length]
        words, lengths, ranks, counts = torch.cat(found, dim=1)
        sizes, slots = words.bincount(minlength=len(keys)), torch.arange(len(words), device=keys.device)
        of_links = (ranks == 0).cumsum(dim=0) - 1, ranks, counts, (counts - 1.0).clamp_min(1), slots, slots
        of_words = words.argsort(stable=True), sizes.cumsum(dim=0) - sizes, sizes
        return cls(int((ranks == 0).sum()), words, lengths, *of_links, *of_words, words, torch.full_like(words, -1))

    @classmethod
    def of_mentions(cls, mentions: torch.Tensor, others: torch.Tensor, num_links: int, num_words: int) -> Self:
        """`mentions`, (4, mentions), are their `words`, in order, `lengths`, `links`, and what ranks them in those."""
        words, lengths, links, order = mentions
        by_link, by_word = ((links << 32) + order).argsort(stable=True), torch.arange(len(words), device=words.device)
        slots, counts = torch.empty_like(by_link).index_copy(0, by_link, by_word), links.bincount(minlength=num_links)
        ranks, sizes = slots - (counts.cumsum(dim=0) - counts)[links], words.bincount(minlength=num_words)
        of_links = links, ranks, counts[links], others, by_link, slots
        of_words = by_word, sizes.cumsum(dim=0) - sizes, sizes
        return cls(num_links, words, lengths, *of_links, *of_words, words, torch.full_like(words, -1))

    def with_stand_ins(self, words: torch.Tensor, origins: torch.Tensor) -> Self:
        """Each of the `words` also gets the mentions that begin at its origin. They do not make a link seem crowded."""
        copied, pairs = self.mentions_at(origins)
        words, order = torch.cat([self.words, words[pairs]]).sort(stable=True)
        own = torch.cat([torch.arange(len(self.words), device=words.device), copied])[order]
        mentions = torch.stack([words, self.lengths[own], self.links[own], words])
        index = self.of_mentions(mentions, self.others[own], self.num_links, len(self.word_counts))
        return replace(index, origins=self.words[own], pairs=torch.cat([self.pairs, pairs])[order])

    def mentions_at(self, words: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The mentions that begin at the places `words`, and for each, which of `words` it begins at."""
        ranked, owners = spread(self.word_starts[words], self.word_counts[words])
        return self.by_word[ranked], owners

    def neighbours(self, mentions: torch.Tensor, most: int) -> tuple[torch.Tensor, torch.Tensor]:
        """For each of `mentions`, itself and at most `most` of its link on each side, and which each is near to."""
        ranks = self.ranks[mentions]
        before, after = ranks.clamp_max(most), (self.counts[mentions] - 1 - ranks).clamp_max(most)
        slots, owners = spread(self.slots[mentions] - before, before + after + 1)
        return self.by_link[slots], owners
