"""The facts of a batch of prompts, as flat lists: a row costs what its own words cost, whatever its neighbours'."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch

from ...batch import length_mask
from ...facts import WORDING, Prompt, WordIndex, spread

_WORDING_IMPORTANCE = 0.01


def lay_out(sizes: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """For groups that follow one another: their indices, (groups, longest), and which of those are real."""
    mask = length_mask(sizes, int(sizes.max()))
    return ((sizes.cumsum(dim=0) - sizes)[:, None] + torch.arange(mask.shape[1], device=sizes.device)) * mask, mask


def lay_out_rows(rows: torch.Tensor, batch: int) -> tuple[torch.Tensor, torch.Tensor]:
    """As `lay_out`, for things that belong to the `rows` in any order."""
    slots, mask = lay_out(rows.bincount(minlength=batch))
    return rows.argsort(stable=True)[slots], mask


def grown(values: torch.Tensor, count: int, fill: int = 0) -> torch.Tensor:
    """With more entries at its end, so that it has `count`."""
    return torch.cat([values, values.new_full((count - len(values), *values.shape[1:]), fill)])


def take(values: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    """`values[index]`, whose backward pass is several times slower on a CPU."""
    return values.index_select(0, index.flatten()).unflatten(0, index.shape)


def add_up_by(values: torch.Tensor, groups: torch.Tensor, count: int) -> torch.Tensor:
    return values.new_zeros(count, *values.shape[1:]).index_add_(0, groups, values)


def largest_by(values: torch.Tensor, groups: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Each group's largest of the `values`, which are at least 0, and the last index that has it, or -1."""
    most = values.new_zeros(count).scatter_reduce_(0, groups, values, "amax")
    indices = torch.where(values == most[groups], torch.arange(len(values), device=values.device), -1)
    return most, groups.new_full((count,), -1).scatter_reduce_(0, groups, indices, "amax")


def importance_of(loudness: torch.Tensor) -> torch.Tensor:
    """How far a word's weight says what an answer rests on. Wording is heard from everywhere."""
    return torch.where(loudness < WORDING, _WORDING_IMPORTANCE, 1.0)


@dataclass
class StandIns:
    """The `Prompt.stand_ins` of a batch. All are (pairs,)."""

    words: torch.Tensor
    origins: torch.Tensor
    logits: torch.Tensor


@dataclass
class Facts:
    """The prompts' facts, row by row, and then any shared ones that have been fetched.

    Attributes:
        spellings: (words of the prompts,). As in `Prompt`, like the next.
        tokens, positions, shares, loudness, fact_words: (words, ...). A shared word's position is -1.
        places, numbers: (words,) and (facts,). Each one's number in its prompt, or after that in the shared facts.
        word_facts, word_rows: (words,). What each word belongs to.
        first_words: (batch,). Where each row's words start.
        sizes, starts, roles, rows: (facts,). Each fact's number of words, its first word, its `Role` and its row.
        slots, mask: (batch, most facts). Each row's facts.
    """

    prompts: list[Prompt]
    spellings: torch.Tensor
    tokens: torch.Tensor
    positions: torch.Tensor
    shares: torch.Tensor
    loudness: torch.Tensor
    fact_words: torch.Tensor
    places: torch.Tensor
    word_facts: torch.Tensor
    word_rows: torch.Tensor
    first_words: torch.Tensor
    sizes: torch.Tensor
    starts: torch.Tensor
    roles: torch.Tensor
    rows: torch.Tensor
    numbers: torch.Tensor
    slots: torch.Tensor
    mask: torch.Tensor
    stand_ins: StandIns
    index: WordIndex

    @classmethod
    def of(cls, prompts: list[Prompt], link_length: int, device: torch.device) -> Self:
        def joined(name: str) -> tuple[torch.Tensor, torch.Tensor]:
            arrays = [getattr(prompt, name) for prompt in prompts]
            counts = torch.tensor(list(map(len, arrays)), device=device)
            return torch.from_numpy(np.concatenate(arrays).T.copy()).to(device), counts

        (words, word_counts), (facts, fact_counts), ((shares, loudness), _) = map(
            joined, ("words", "facts", "commonness")
        )
        (spellings, keys, tokens, positions), (sizes, roles) = words.long(), facts[:2].long()
        word_facts, word_rows, rows = (torch.repeat_interleave(each) for each in (sizes, word_counts, fact_counts))
        first_words, starts = (each.cumsum(dim=0) - each for each in (word_counts, sizes))
        is_name = loudness >= WORDING
        continues = (is_name & is_name.roll(1)).index_fill(0, starts, False)
        pairs, pair_counts = joined("stand_ins")
        standing, origins = pairs[:2].long() + first_words.repeat_interleave(pair_counts)
        stand_ins = StandIns(standing, origins, pairs[2])
        is_origin = torch.zeros_like(is_name).index_fill(0, origins, True)
        index = WordIndex.of(keys + first_words[word_rows], continues, link_length, is_origin)
        index = index.with_stand_ins(standing, origins) if len(standing) else index
        places = torch.arange(len(tokens), device=device) - first_words[word_rows]
        of_words = spellings, tokens, positions, shares, loudness, joined("fact_words")[0].T.long(), places
        slots, mask = lay_out(fact_counts)
        numbers = torch.arange(len(rows), device=device) - slots[rows, 0]
        of_facts = sizes, starts, roles, rows, numbers, slots, mask
        return cls(prompts, *of_words, word_facts, word_rows, first_words, *of_facts, stand_ins, index)

    def extended(self, index: WordIndex, **more: np.ndarray) -> Self:
        """With `more` words and facts, by the names of the attributes."""
        known = {name: getattr(self, name) for name in more}
        joined: Any = {name: torch.cat([each, torch.from_numpy(more[name]).to(each)]) for name, each in known.items()}
        slots, mask = lay_out_rows(joined["rows"], len(self.prompts))
        return replace(self, **joined, slots=slots, mask=mask, index=index)

    def words_of(self, facts: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Their words, and which of `facts` each is from."""
        return spread(self.starts[facts], self.sizes[facts])

    @property
    def importance(self) -> torch.Tensor:
        return importance_of(self.loudness)

    @property
    def is_linked(self) -> torch.Tensor:
        """(words,). It is mentioned again."""
        return self.index.word_counts > 0

    @property
    def is_telling(self) -> torch.Tensor:
        """(words,). A word that is neither known nor linked says nothing, and must not water a question down."""
        return (self.tokens >= 0) | self.is_linked
