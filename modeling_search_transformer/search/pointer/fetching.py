"""Brings shared facts into a search as weight reaches their words, so that its cost follows its nodes.

Each row has queues of mentions in the index: one for the sample of each of its links, and one for each rest that it has
met. A sample is fetched once its link has news. A rest is fetched only while the facts of its role pass weight on. So a
name with a million mentions costs a few facts, unless the question is about all of them.
"""

from dataclasses import replace

import numpy as np
import torch

from ...facts import WORDING, Role, SharedFacts, WordIndex, find_sorted, ranges, runs_of
from ...facts.corpus import SAMPLE_SIZE, is_wording
from ..settings import SearchSettings
from .prompts import Facts, add_up_by, grown
from .transition import Readings

# A rest is worth fetching once a mention of its role has passed this much weight to another word.
_LEAST_PASSED = 0.02
# Beyond this many mentions a name gets quieter only slowly, since a question may still be about all of them.
_CROWDED = 32
# Mixes a row's number into a key. A prompt's words come after all shared ones, which are fewer than the second.
_ROW_KEY, _AFTER_SHARED = 0x1B873593CC9E2D51, 2**28


class _Numbering:
    """Gives each distinct key of each row the next number."""

    def __init__(self) -> None:
        self._keys, self._numbers = np.zeros((2, 0), np.int64)

    def add(self, rows: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Their numbers, and in the order of the new numbers, where each first stands."""
        keys, count = np.concatenate([self._keys, keys + rows * _ROW_KEY]), len(self._keys)
        self._keys, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
        new = np.sort(firsts[firsts >= count]) - count
        numbers = np.concatenate([self._numbers, np.zeros_like(rows)])
        numbers[count + new] = count + np.arange(len(new))
        self._numbers = numbers[firsts]
        return self._numbers[which[count:]], new


class Fetcher:
    """It works on the host, where the index is mapped.

    Args:
        facts: Those of the prompts.

    Attributes:
        facts: All that are in the search so far. New ones are added at the end.
    """

    def __init__(self, shared: SharedFacts, facts: Facts, link_length: int) -> None:
        self.shared, self.corpus, self.link_length = shared, shared.corpus, link_length
        self._links, self._facts, self._rests = _Numbering(), _Numbering(), _Numbering()
        # Queues are (3, count): the row, the next mention and the end.
        self._samples = self._rest_queues = np.zeros((3, 0), np.int64)
        # For each link: its mentions in the prompt, and its `link_counts`.
        self._counts, self._mentions = np.zeros((2, 4, 0), np.int64)
        # Each fetched mention of a role with a rest: its word here, and that rest's queue.
        self._watched, self._others = np.zeros((2, 0), np.int64), np.zeros(0, np.float32)
        prompts, self._passed = facts.prompts, torch.zeros_like(facts.loudness)
        self._own_sizes = np.array([[len(prompt.words), len(prompt.facts)] for prompt in prompts])
        # Where each fetched fact's words start here, less where they start in the corpus.
        self._shifts = np.zeros(0, np.int64)

        hashes = np.concatenate([prompt.hashes for prompt in prompts])
        is_cell = np.concatenate([np.arange(len(prompt.words)) < prompt.num_cells for prompt in prompts])
        rows, owners, loudness = (each.cpu().numpy() for each in (facts.word_rows, facts.word_facts, facts.loudness))
        order = _AFTER_SHARED + np.arange(len(rows))
        self.facts = replace(facts, index=self._link(hashes, is_cell, rows, owners, loudness, order, 0, facts))

    def num_waiting(self, links: torch.Tensor) -> torch.Tensor:
        """(batch,). The mentions that are not yet fetched, in the samples of the links that this mask picks."""
        rows, starts, ends = torch.from_numpy(self._samples).to(links.device)
        return add_up_by((ends - starts) * links, rows, len(self._own_sizes))

    def fetch(self, news: torch.Tensor, made: Readings, room: torch.Tensor, settings: SearchSettings) -> bool:
        """Add the facts that would hear most, and say whether there were any.

        Args:
            news: (links,). All that each has had, or 0 if that is too little.
            made: The newest nodes.
            room: (batch,). The most facts to add to each row.
        """
        of_rests = np.zeros(self._rest_queues.shape[1], np.float32)
        np.maximum.at(of_rests, self._watched[1], self._note_passing(made).cpu().numpy()[self._watched[0]])
        loudness = np.concatenate([news.cpu().numpy(), of_rests * (of_rests > _LEAST_PASSED)])
        if settings.draws_noise and settings.gumbel_noise is None:
            loudness = loudness / torch.empty(len(loudness)).exponential_().clamp_min(1e-20).numpy()
        queues, wanted = np.hstack([self._samples, self._rest_queues]), room.cpu().numpy()
        found, num_facts = [], len(self._shifts)
        hidden = np.zeros((1, 0), np.int64) if settings.hidden_facts is None else settings.hidden_facts.cpu().numpy()
        hidden = np.sort(hidden + np.arange(len(wanted))[:, None] * _ROW_KEY, axis=None)
        while (mentions := _take(queues, loudness, wanted)).size:
            rows, places = mentions
            words = self.corpus.mentions[places].astype(np.int64)
            facts = self.corpus.facts_at(words)
            kept = find_sorted(hidden, self._own_sizes[rows, 1] + facts + rows * _ROW_KEY) < 0
            rows, places, words, facts = rows[kept], places[kept], words[kept], facts[kept]
            numbers, new = self._facts.add(rows, facts)
            found.append((np.stack([rows, places, words, numbers]), np.stack([rows, facts])[:, new]))
            # A row that got only facts which it had would otherwise halt.
            wanted = wanted * (np.bincount(rows[new], minlength=len(wanted)) == 0)
        self._samples, self._rest_queues = np.hsplit(queues, [self._samples.shape[1]])
        if found:
            met, (rows, facts) = (np.hstack(each) for each in zip(*found, strict=True))
            if len(facts):
                self._add(rows, facts)
            self._watch(*met)
        return len(self._shifts) > num_facts

    def _note_passing(self, made: Readings) -> torch.Tensor:
        """(words,). The most weight that each has passed to another word of its fact."""
        self._passed, starts = grown(self._passed, len(self.facts.tokens)), self.facts.starts[made.facts]
        givers = starts[made.owners, None] + torch.arange(made.flows.shape[2], device=starts.device)
        amounts = (made.flows.sum(dim=1) * (givers != made.words[:, None])).flatten()
        return self._passed.scatter_reduce_(0, givers.clamp_max(len(self._passed) - 1).flatten(), amounts, "amax")

    def _watch(self, rows: np.ndarray, places: np.ndarray, words: np.ndarray, numbers: np.ndarray) -> None:
        corpus = self.corpus
        rests = np.where(places < len(corpus.rests), corpus.rests[places.clip(max=len(corpus.rests) - 1)], -1)
        rows, rests, words = np.stack([rows, rests, words + self._shifts[numbers]])[:, rests >= 0]
        queues, new = self._rests.add(rows, rests)
        added = np.stack([rows[new], corpus.rest_starts[rests[new]], corpus.rest_starts[rests[new] + 1]])
        self._rest_queues, self._watched = (
            np.hstack([self._rest_queues, added]),
            np.hstack([self._watched, np.stack([words, queues])]),
        )

    def _add(self, rows: np.ndarray, numbers: np.ndarray) -> None:
        """The shared facts of these `numbers`, each to one of the `rows`."""
        corpus, facts = self.corpus, self.facts
        (words, owners), first = corpus.words_of(numbers), len(facts.tokens)
        tokens, commonness, fact_words = self.shared.describe(words)
        sizes, word_rows = np.bincount(owners), rows[owners]
        starts = first + sizes.cumsum() - sizes
        self._shifts = np.concatenate([self._shifts, starts - corpus.starts[numbers]])
        hashes, is_cell = corpus.string_hashes[corpus.words[words]], corpus.columns[words] > 0
        self.facts = facts.extended(
            self._link(hashes, is_cell, word_rows, owners, commonness[:, 1], words, first, facts),
            tokens=tokens,
            positions=np.full_like(words, -1),
            shares=commonness[:, 0],
            loudness=commonness[:, 1],
            fact_words=fact_words,
            places=self._own_sizes[word_rows, 0] + words,
            word_facts=len(facts.sizes) + owners,
            word_rows=word_rows,
            sizes=sizes,
            starts=starts,
            roles=np.full_like(rows, Role.PLAIN),
            rows=rows,
            numbers=self._own_sizes[rows, 1] + numbers,
        )

    def _link(
        self,
        hashes: np.ndarray,
        is_cell: np.ndarray,
        rows: np.ndarray,
        owners: np.ndarray,
        loudness: np.ndarray,
        order: np.ndarray,
        first: int,
        facts: Facts,
    ) -> WordIndex:
        """The index with the mentions of more words, from the `first` on. All arrays are (words,)."""
        runs = runs_of(hashes, np.append(False, owners[1:] == owners[:-1]) & ~is_cell, self.link_length)
        words, lengths, hashes = runs[:, runs[0].argsort(kind="stable")]
        quiet = np.append(0, (loudness < WORDING).cumsum())
        is_name = quiet[words + lengths] == quiet[words]
        links, new = self._links.add(rows[words], hashes)
        known = self.corpus.look_up(hashes[new])
        own = np.bincount(links) if not first else np.zeros_like(new)
        self._counts = np.hstack([self._counts, np.vstack([own, known[:3]])])
        self._samples = np.hstack([self._samples, np.vstack([rows[words[new]], known[3:]])])

        own, shared, by_rarest_role, are_cells = self._counts[:, links]
        # A name that is mentioned everywhere may have a role in which it is rare, and a path may lead through that.
        is_whole = is_name & self._are_whole(words, lengths, shared)
        crowd = np.where((shared > SAMPLE_SIZE) & is_whole, by_rarest_role, shared)
        crowd = np.where((crowd > _CROWDED) & is_whole, _CROWDED * (crowd / _CROWDED) ** 0.2, crowd)
        is_linked = (own + shared > 1) & ((lengths == 1) | is_name | (are_cells > 0))
        mentions = np.stack([first + words, lengths, links, order[words]])[:, is_linked]
        self._mentions = np.hstack([self._mentions, mentions])
        self._others = np.append(self._others, (own + crowd - 1).clip(min=1)[is_linked].astype(np.float32))
        tensors = (torch.from_numpy(each).to(facts.rows.device) for each in (self._mentions, self._others))
        return WordIndex.of_mentions(next(tensors), next(tensors), self._counts.shape[1], first + len(rows))

    def _are_whole(self, words: np.ndarray, lengths: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """For runs with these `counts` in the corpus. `Thomas` and `by Thomas` are none in `by Thomas Harris`."""
        table = np.zeros((words[-1] + 2, self.link_length + 2), np.int64)
        table[words, lengths] = counts
        is_plain = ~is_wording(table[:, 1], len(self.corpus))
        wording = np.append(0, (~is_plain).cumsum())
        goes_back = (table[words - 1, lengths + 1] > 0) & is_plain[words - 1]
        goes_on = (table[words, lengths + 1] > 0) & is_plain[words + lengths]
        return ~goes_back & ~goes_on & ((lengths == 1) | (wording[words + lengths] == wording[words]))


def _take(queues: np.ndarray, loudness: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The rows and the places of the next mentions, from the queues that are loudest for their length."""
    left = queues[2] - queues[1]
    chosen = np.flatnonzero((left > 0) & (loudness > 0))
    chosen = chosen[np.lexsort((-loudness[chosen] / np.sqrt(left[chosen]), queues[0, chosen]))]
    rows, before = queues[0, chosen], left[chosen].cumsum() - left[chosen]
    counts = (wanted[rows] - before + before[rows.searchsorted(rows)]).clip(0, left[chosen])
    places, owners = ranges(queues[1, chosen], counts)
    queues[1, chosen] += counts
    return np.stack([rows[owners], places])
