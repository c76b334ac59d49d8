"""Finds the training rows that have one wording of the question, for a run to start with.

If half of the questions are denied, whatever a new search finds speaks for `yes` as often as for `no`, and it learns
nothing. Within one wording that is not so. Once the search works, the other wordings are soon learned.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from ..facts import Role, cut_facts, find_roles, word_key
from .prompts import prompt_text

# A word sets wordings apart if this share of the questions has it, and as many lack it. A name is rarer.
_LEAST_SIDE = 0.2
# No wording is made narrower than this share of the rows.
_LEAST_SHARE = 0.05
# At most so many rows are read, and only the second number if they all have one wording.
_MOST_ROWS, _FIRST_ROWS = 20_000, 400


def one_wording(rows: Sequence[Any], order: Sequence[int], fewest: int) -> list[int]:
    """At least the `fewest` indices from the start of `order`, or none if those rows cannot be parted so."""
    order = order[:_MOST_ROWS]
    sample = order[:: max(len(order) // _FIRST_ROWS, 1)]
    if len(order) <= fewest or not _narrowed(rows, sample, 1):
        return []
    return _narrowed(rows, order, max(fewest, _LEAST_SHARE * len(order)))


def _narrowed(rows: Sequence[Any], indices: Sequence[int], fewest: float) -> list[int]:
    """Parts the rows by the word that halves their questions best, and so on with the larger part."""
    questions = {index: _question_words(prompt_text(rows[index])) for index in indices}
    while counts := Counter(word for words in questions.values() for word in words):
        word = min(sorted(counts), key=lambda each: abs(2 * counts[each] - len(questions)))
        is_present = 2 * counts[word] > len(questions)
        kept = {index: words for index, words in questions.items() if (word in words) == is_present}
        if not fewest <= len(kept) <= (1 - _LEAST_SIDE) * len(questions):
            break
        questions = kept
    return list(questions) if len(questions) < len(indices) else []


def _question_words(prompt: str) -> set[str]:
    facts = cut_facts(prompt)
    asked = zip(facts, find_roles(facts, lambda _: True) if facts else (), strict=True)
    return {word_key(word) for fact, role in asked if role == Role.QUESTION for word in fact.words}
