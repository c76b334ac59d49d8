"""Numbers that stand for words and names, in any prompt and in any body of facts."""

from functools import lru_cache, reduce
from hashlib import blake2b

import numpy as np

from .text import cut_words, word_key

_MULTIPLIER = 0x2545F4914F6CDD1D
# The multiplier, and its inverse in 64 bits.
_FACTORS = np.array([[_MULTIPLIER], [(pow(_MULTIPLIER, -1, 2**64) + 2**63) % 2**64 - 2**63]])


@lru_cache(maxsize=2**16)
def word_hash(word: str) -> int:
    """A signed number of 64 bits, which is the same for all cases and Unicode forms."""
    return int.from_bytes(blake2b(word_key(word).encode(errors="replace"), digest_size=8).digest(), signed=True)


@lru_cache(maxsize=2**16)
def name_hash(name: str) -> tuple[int, int]:
    """That of the run of its words, and their number."""
    hashes = list(map(word_hash, cut_words(name)[0] or [name]))
    return reduce(lambda run, word: (run * _MULTIPLIER + word + 2**63) % 2**64 - 2**63, hashes), len(hashes)


def longer_runs(runs: np.ndarray, words: np.ndarray) -> np.ndarray:
    """The hashes of the `runs`, each followed by one of the `words`. Both are int64, and overflow on purpose."""
    return runs * _MULTIPLIER + words


def runs_of(hashes: np.ndarray, continues: np.ndarray, longest: int) -> np.ndarray:
    """(3, runs): the first word, the length and the hash of each run, the shortest first.

    Args:
        hashes, continues: (words,). Each one's hash, and whether it may be in a run with the word before it.
    """
    places, ends = np.arange(len(hashes)), np.concatenate([~continues, [True]]).nonzero()[0]
    room = ends[ends.searchsorted(places, "right")] - places
    extras, starts = (np.arange(min(longest, room.max(initial=0)))[:, None] < room).nonzero()
    # With each word divided by a power of the multiplier, a run's hash follows from the difference of two sums.
    powers, inverses = _FACTORS.repeat(len(hashes), axis=1).cumprod(axis=1)
    sums, lasts = np.concatenate([[0], (hashes * inverses).cumsum()]), starts + extras
    return np.array([starts, extras + 1, (sums[lasts + 1] - sums[starts]) * powers[lasts]])


def find_sorted(known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The index of each of `wanted` in `known`, which is sorted, or -1."""
    if not len(known):
        return np.full(wanted.shape, -1)
    places = np.minimum(known.searchsorted(wanted), len(known) - 1)
    return np.where(known[places] == wanted, places, -1)


def ranges(starts: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `spread`, for arrays."""
    owners = np.arange(len(sizes)).repeat(sizes)
    return (starts - sizes.cumsum() + sizes)[owners] + np.arange(len(owners)), owners
