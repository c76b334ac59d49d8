"""Finds one wording among the training questions, for a run to start with.

If half of the questions are denied, whatever a new search finds speaks for `yes` as often as for `no`, and it learns
nothing. Within one wording that is not so. Once the search works, the other wordings are soon learned.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ..facts import Role, cut_facts, find_roles, word_key
from .prompts import prompt_text

# A word sets wordings apart if this share of the questions has it, and as many lack it. A name is rarer.
_LEAST_SIDE = 0.2
# No wording is made narrower than this share of the rows, or than this many, which would be learned by heart.
_LEAST_SHARE, _FEWEST_OF_ALL = 0.08, 200


@dataclass
class Wording:
    """The questions that have all of the words `present` and none of those `absent`. They are this `share` of all."""

    present: set[str]
    absent: set[str]
    share: float = 1.0

    def fits(self, row: Mapping[str, Any]) -> bool:
        words = _question_words(prompt_text(row))
        return words >= self.present and words.isdisjoint(self.absent)


def first_wording(sample: Sequence[Mapping[str, Any]], num_rows: float) -> Wording | None:
    """Splits a `sample` by the word that halves it best, and so on with the larger part. None if no word does."""
    questions, wording = [_question_words(prompt_text(row)) for row in sample], Wording(set(), set())
    fewest = max(_LEAST_SHARE, _FEWEST_OF_ALL / num_rows) * len(sample)
    while counts := Counter(word for words in questions for word in words):
        word = min(sorted(counts), key=lambda each: abs(2 * counts[each] - len(questions)))
        is_present = 2 * counts[word] > len(questions)
        kept = [words for words in questions if (word in words) == is_present]
        if not fewest <= len(kept) <= (1 - _LEAST_SIDE) * len(questions):
            break
        (wording.present if is_present else wording.absent).add(word)
        questions, wording.share = kept, len(kept) / len(sample)
    return wording if wording.share < 1 else None


@lru_cache(maxsize=2**15)
def _question_words(prompt: str) -> frozenset[str]:
    facts = cut_facts(prompt)
    asked = zip(facts, find_roles(facts, lambda _: True) if facts else (), strict=True)
    return frozenset(word_key(word) for fact, role in asked if role == Role.QUESTION for word in fact.words)
