"""Makes each pair of brackets a fact, and a word of the fact around it."""

from collections.abc import Iterator
from dataclasses import replace

from .text import Fact

_OPENING = {")": "(", "]": "[", "}": "{"}


def find_pairs(fact: Fact) -> dict[int, int]:
    """For each bracket that has a partner, by its place in the text, the place of the one that opens the pair."""
    pairs, unclosed = dict[int, int](), list[tuple[str, int]]()
    for word, start in zip(fact.words, fact.starts, strict=True):
        if word in _OPENING.values():
            unclosed.append((word, start))
        elif unclosed and unclosed[-1][0] == _OPENING.get(word):
            opening = unclosed.pop()[1]
            pairs[start] = pairs[opening] = opening
    return pairs


def split_brackets(fact: Fact, pairs: dict[int, int], most: int) -> Iterator[tuple[Fact, bool]]:
    """Its parts of at most `most` words, inner ones first, and whether each is within brackets.

    The opening bracket stays with what is inside, and the closing one stands for that in the fact around it.
    """

    def parts(places: list[int], start: int, end: int, is_inner: bool) -> Iterator[tuple[Fact, bool]]:
        for some in (places[first : first + most] for first in range(0, len(places), most)):
            words, starts = [fact.words[place] for place in some], [fact.starts[place] for place in some]
            yield replace(fact, start=start, end=end, words=words, starts=starts), is_inner

    levels: list[list[int]] = [[]]
    for place, start in enumerate(fact.starts):
        if pairs.get(start) == start:
            levels.append([])
        elif start in pairs:
            yield from parts(levels.pop(), pairs[start], start + 1, True)
        levels[-1].append(place)
    yield from parts(levels[0], fact.start, fact.end, False)
