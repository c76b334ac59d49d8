"""Finds the words that a pronoun may stand for, and those that a word is like. Which of them it means is learned."""

from collections.abc import Sequence, Set
from functools import cache

import numpy as np
import torch

from .text import Fact, word_key

PRONOUNS = "he him his she her it its they them their"
# A pronoun may stand for one of the first few names of its own fact, or of the few before that.
_FACTS_BACK, _NAMES_OF_A_FACT = 3, 6
# Its logit for doing so starts at the first of these, or at the second if many prompts have that word.
_FIRST_LOGITS = 0.5, -2.0
# A word may stand for this many others, if they have the first cosine. At the second its logit starts at 0.
_LIKE_WORDS, _LEAST_COSINE, _EVEN_COSINE, _LOGIT_OF_COSINE = 2, 0.55, 0.7, 15
_COMPARED_AT_ONCE = 1024


@cache
def keys_of(pronouns: str) -> frozenset[str]:
    return frozenset(map(word_key, pronouns.split()))


def antecedents(facts: Sequence[Fact], is_name: np.ndarray, is_common: np.ndarray, wanted: Set[str]) -> np.ndarray:
    """What `Prompt.stand_ins` holds for the `wanted` pronouns. The arrays are (words,), in the `facts`' order."""
    keys = [word_key(word) for fact in facts for word in fact.words]
    found, names = list[tuple[int, int, float]](), list[list[int]]()
    starts = np.cumsum([0, *(len(fact.words) for fact in facts)]).tolist()
    for number in sorted(range(len(facts)), key=lambda each: facts[each].start):
        names = [[], *names[:_FACTS_BACK]]
        for place in range(*starts[number : number + 2]):
            if keys[place] in wanted:
                # The nearest mention stands for the others, or the pronoun would hear itself.
                nearest = dict[str, int]()
                for other in (other for some in names for other in some):
                    nearest.setdefault(keys[other], other)
                found += [(place, other, _FIRST_LOGITS[int(is_common[other])]) for other in nearest.values()]
            elif is_name[place] and len(names[0]) < _NAMES_OF_A_FACT:
                names[0].append(place)
    return np.array(found, np.float32).reshape(-1, 3)


def likenesses(keys: np.ndarray, places: np.ndarray, firsts: np.ndarray, directions: torch.Tensor) -> np.ndarray:
    """What `Prompt.stand_ins` holds for the words at the `places`, each with the earlier words that are most like it.

    Args:
        keys: (words,). Equal for equal words.
        firsts, directions: Where each distinct word among those first stands, in order, and a unit vector for each.
    """
    numbers = torch.arange(len(firsts))
    best = [
        (directions[some] @ directions.T * (numbers < some[:, None])).topk(min(_LIKE_WORDS, len(firsts)))
        for some in numbers.split(_COMPARED_AT_ONCE)
    ]
    number_of = np.zeros(keys.max() + 1, int)
    number_of[keys[firsts]] = numbers
    cosines, others = (torch.cat(each).numpy()[number_of[keys[places]]] for each in zip(*best, strict=True))
    which, ranks = (cosines > _LEAST_COSINE).nonzero()
    logits = _LOGIT_OF_COSINE * (cosines[which, ranks] - _EVEN_COSINE)
    return np.column_stack([places[which], firsts[others[which, ranks]], logits]).astype(np.float32)
