"""Evaluate nested operations on lists of digits (Nangia and Bowman, 2018)."""

import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import median
from typing import Any

from .base import Example, Task, check_size
from .listops_public import may_be_public

_OPERATIONS: dict[str, Callable[[Sequence[int]], int]] = {
    "[MIN": min,
    "[MAX": max,
    "[MED": lambda values: int(median(values)),
    "[SM": lambda values: sum(values) % 10,
}
_DIGITS = [str(digit) for digit in range(10)]
_MAX_SIZE, _MOST_ARGUMENTS, _SHARE_NESTED = 20, 5, 0.2


class ListOps(Task):
    """`[MAX 1 5 [MIN 9 2 5 ] ]` gives `5`. `MED` is the median, rounded down, and `SM` the sum modulo 10.

    `difficulty` is the depth of nesting, and `size` only bounds it. No prompt of the public test file is ever drawn for
    training or validation.
    """

    default_size = 6

    def sample(self, rng: random.Random, difficulty: int, size: int = default_size) -> Example:
        check_size("listops", difficulty, size, _MAX_SIZE)
        return _example(_expression(rng, difficulty), difficulty)

    def score(self, example: Mapping[str, Any], answer: str) -> bool:
        return answer.strip() == str(_value(example["prompt"].split()))

    def shortcut(self, example: Mapping[str, Any]) -> str:
        """The outermost operation on its own digits, with whatever is nested left out."""
        words, depth, digits = example["prompt"].split(), 0, []
        for word in words:
            depth += (word in _OPERATIONS) - (word == "]")
            digits += [word] * (word in _DIGITS and depth <= 1)
        return str(_value([words[0], *digits, "]"] if digits and len(words) > 1 else digits or ["0"]))

    def flip(self, rng: random.Random, example: Mapping[str, Any]) -> Example | None:
        """Change one digit."""
        words = example["prompt"].split()
        places, value = [index for index, word in enumerate(words) if word in _DIGITS], _value(words)
        for _ in range(20 * len(places)):
            changed = list(words)
            changed[rng.choice(places)] = rng.choice(_DIGITS)
            if _value(changed) != value:
                return _example(changed, example.get("difficulty"))
        return None

    def texts(self, size: int) -> Iterable[str | Mapping[str, Any]]:
        return [*super().texts(size), *_DIGITS]

    def identity(self, example: Mapping[str, Any]) -> str:
        return " ".join(example["prompt"].split())

    def split_of(self, example: Mapping[str, Any]) -> str:
        return "test" if may_be_public(self.identity(example)) else super().split_of(example)


def _expression(rng: random.Random, depth: int) -> list[str]:
    if depth == 0:
        return [rng.choice(_DIGITS)]
    others = rng.randint(1, _MOST_ARGUMENTS - 1)
    depths = [depth - 1, *(rng.randrange(depth) if rng.random() < _SHARE_NESTED else 0 for _ in range(others))]
    rng.shuffle(depths)
    return [rng.choice(list(_OPERATIONS)), *(word for each in depths for word in _expression(rng, each)), "]"]


def _example(words: list[str], difficulty: int | None) -> Example:
    return Example(prompt=" ".join(words), completion=str(_value(words)), difficulty=difficulty)


def _value(words: list[str]) -> int:
    operations: list[str] = []
    lists: list[list[int]] = [[]]
    for word in words:
        if word in _OPERATIONS:
            operations.append(word)
            lists.append([])
        elif word in _DIGITS:
            lists[-1].append(int(word))
        elif word == "]" and operations and lists[-1]:
            value = _OPERATIONS[operations.pop()](lists.pop())
            lists[-1].append(value)
        else:
            break
    else:
        if not operations and len(lists[0]) == 1:
            return lists[0][0]
    raise ValueError(f"{' '.join(words)!r:.80} is not an expression such as '[MAX 1 5 [MIN 9 2 5 ] ]'.")
