"""Asks again with facts deleted, to find those that an answer needs."""

from collections.abc import Callable, Collection, Generator, Mapping, Sequence
from itertools import compress
from typing import Any

# No more facts than this are added to an explanation, and one of over twice as many is not pruned. Each costs a search.
_MOST_FACTS = 32

# Yields sets of facts to keep, and is told for each whether the answer stands. Returns those that it needs, or None.
_Inquiry = Generator[list[list[int]], list[bool], list[int] | None]


def without_facts(searcher: Any, prompt: Mapping[str, Any], gone: Collection[int]) -> dict[str, Any]:
    """A stored prompt without some facts, which are numbered as in `SearchOutput.facts`."""
    facts = searcher.read_prompt(prompt["ids"]).facts
    ids = searcher.lexicon().without(prompt["ids"], facts[[fact for fact in gone if fact < len(facts)], 2:])
    hidden = [fact for fact in (*prompt.get("hidden_facts", ()), *gone) if fact >= len(facts)]
    # Shared facts are numbered after those that are left.
    lost = len(facts) - len(searcher.read_prompt(ids).facts) if hidden else 0
    return {**prompt, "ids": ids, "hidden_facts": [fact - lost for fact in hidden]}


def needed_facts(
    rows: Mapping[int, tuple[list[int], list[int]]], stands: Callable[[list[tuple[int, list[int]]]], Sequence[bool]]
) -> dict[int, list[int]]:
    """For each row in which they are found, facts that are enough for its answer, with none to spare.

    Args:
        rows: The facts through which each one's weight came, and its other facts, the loudest first.
        stands: For pairs of a row and the facts that it keeps, whether its answer is still the same, and sure.
    """
    inquiries, needed = {row: _inquire(*facts) for row, facts in rows.items()}, dict[int, list[int]]()
    asked = {row: next(inquiry) for row, inquiry in inquiries.items()}
    while asked:
        results = iter(stands([(row, kept) for row, sets in asked.items() for kept in sets]))
        for row, sets in list(asked.items()):
            try:
                asked[row] = inquiries[row].send([next(results) for _ in sets])
            except StopIteration as end:
                needed |= {} if end.value is None else {row: end.value}
                del asked[row]
    return needed


def _inquire(cited: list[int], others: list[int]) -> _Inquiry:
    is_enough, needs_nothing = yield [cited, []]
    if needs_nothing:
        # Any few facts would then seem enough. So only the others can tell whether the cited ones matter.
        return [] if (yield [others])[0] else None
    kept = cited
    if not is_enough:
        wider = [cited + others[: 2**power] for power in range(min(2 * len(others), _MOST_FACTS).bit_length())]
        if not any(are_enough := (yield wider)):
            return None
        kept = wider[are_enough.index(True)]
    while len(kept) <= 2 * _MOST_FACTS:
        spare = list(compress(kept, (yield [[fact for fact in kept if fact != gone] for gone in kept])))
        # Among few facts a model may guess what it needs a fact for among all.
        spare = list(compress(spare, (yield [[fact for fact in (*cited, *others) if fact != gone] for gone in spare])))
        if not spare:
            break
        # Two facts may each stand in for the other. So as many go as can, the last first.
        fewer = [[fact for fact in kept if fact not in spare[start:]] for start in range(len(spare))]
        kept = fewer[[*(yield fewer[:-1]), True].index(True)]
    return kept
