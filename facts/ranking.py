"""BM25 over a `Corpus`, for the models that cannot search it."""

import numpy as np

from .corpus import Corpus
from .hashing import ranges, runs_of, word_hash
from .text import cut_words

_SATURATION, _BY_LENGTH = 1.2, 0.75
# A term with more mentions adds next to nothing to a score, and much to the time.
_MOST_MENTIONS = 10_000


def best_facts(corpus: Corpus, text: str, count: int) -> list[int]:
    """The best first. The terms are the words of the `text`, and the cells that it spells."""
    hashes = np.array(list(map(word_hash, cut_words(text)[0])), np.int64)
    runs = runs_of(hashes, np.ones(len(hashes), bool), max(corpus.longest_name, 1))
    terms, firsts = np.unique(runs[2], return_index=True)
    (mentions, _, is_cell, starts, ends), scores = corpus.look_up(terms), dict[int, float]()
    for term in np.flatnonzero(
        (mentions > 0) & (mentions <= _MOST_MENTIONS) & ((runs[1, firsts] == 1) | (is_cell > 0))
    ):
        sample = np.arange(starts[term], ends[term])
        rests = np.setdiff1d(corpus.rests[sample], [-1])
        others = ranges(corpus.rest_starts[rests], corpus.rest_starts[rests + 1] - corpus.rest_starts[rests])[0]
        facts, times = np.unique(corpus.facts_at(corpus.mentions[np.append(sample, others)]), return_counts=True)
        lengths = (corpus.starts[facts + 1] - corpus.starts[facts]) * len(corpus) / len(corpus.words)
        rarity = np.log1p((len(corpus) - len(facts) + 0.5) / (len(facts) + 0.5))
        gains = rarity * times * (_SATURATION + 1) / (times + _SATURATION * (1 + _BY_LENGTH * (lengths - 1)))
        for fact, gain in zip(facts.tolist(), gains.tolist(), strict=True):
            scores[fact] = scores.get(fact, 0) + gain
    return sorted(scores, key=lambda fact: (-scores[fact], fact))[:count]
