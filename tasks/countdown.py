"""Reach a target from some numbers, using each once."""

import random
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .base import Example, Task

# The public test files have these targets and no others, by the count of numbers.
_PUBLIC_TARGETS = {
    3: {22, 24, 25, 30, 32, 50, 65, 67, 96},
    4: {14, 39, 41, 57, 62, 81, 87, 89, 96},
    5: {43, 48, 51, 68, 73, 80, 92, 95, 98},
}
_NUMBERS, _TARGETS, _MAX_SIZE = range(1, 100), range(10, 101), 6
_PROMPT = re.compile(r"\s*Make ([0-9]{1,9}) from((?: [0-9]{1,9})+)\.\s*")
_STEP = re.compile(r"([0-9]{1,60})([-+*/])([0-9]{1,60})=([0-9]{1,60})")


class Countdown(Task):
    """`Make 50 from 15 44 79.` gives `44-15=29,79-29=50`. Any right steps will do, on whole numbers from 0 up.

    `size` is the count of numbers, and `difficulty` that of the steps, which is one less. The targets of the public
    test files are never drawn for training or validation.
    """

    default_size = 4
    min_size = 2

    def sample(self, rng: random.Random, difficulty: int | None, size: int = default_size) -> Example:
        if not self.min_size <= size <= _MAX_SIZE or difficulty not in (None, size - 1):
            raise ValueError(
                f"`countdown` needs a size of {self.min_size} to {_MAX_SIZE} numbers and a difficulty of size - 1 "
                f"steps, but got difficulty {difficulty} and size {size}."
            )
        while True:
            numbers = rng.choices(_NUMBERS, k=size)
            left, steps = list(numbers), []
            while len(left) > 1:
                rng.shuffle(left)
                step, result = rng.choice(list(_steps(left.pop(), left.pop()).items()))
                left.append(result)
                steps.append(step)
            if left[0] in _TARGETS:
                prompt = f"Make {left[0]} from {' '.join(map(str, numbers))}."
                return Example(prompt=prompt, completion=",".join(steps), difficulty=size - 1)

    def difficulties(self, size: int) -> Sequence[None]:
        return [None]

    def score(self, example: Mapping[str, Any], answer: str) -> bool:
        target, numbers = _read(example["prompt"])
        left = Counter(numbers)
        for step in "".join(answer.split()).split(","):
            if not (parts := _STEP.fullmatch(step)):
                return False
            first, second, result = int(parts[1]), int(parts[3]), int(parts[4])
            if not Counter([first, second]) <= left or _result(first, parts[2], second) != result:
                return False
            left = left - Counter([first, second]) + Counter([result])
        return left == Counter([target])

    def shortcut(self, example: Mapping[str, Any]) -> str:
        """Take the numbers from the largest down, each by the step that lands nearest to the target."""
        target, numbers = _read(example["prompt"])
        (value, *others), steps = sorted(numbers, reverse=True), []
        for number in others:
            step, value = min(_steps(value, number).items(), key=lambda each: abs(each[1] - target))
            steps.append(step)
        return ",".join(steps)

    def texts(self, size: int) -> Iterable[str | Mapping[str, Any]]:
        return [*super().texts(size), *(f"{number} {number}" for number in range(_TARGETS.stop))]

    def identity(self, example: Mapping[str, Any]) -> str:
        target, numbers = _read(example["prompt"])
        return repr((target, sorted(numbers)))

    def split_of(self, example: Mapping[str, Any]) -> str:
        target, numbers = _read(example["prompt"])
        return "test" if target in _PUBLIC_TARGETS.get(len(numbers), ()) else super().split_of(example)


def _result(first: int, operator: str, second: int) -> int | None:
    if operator == "/":
        return first // second if second and first % second == 0 else None
    return {"+": first + second, "-": first - second, "*": first * second}[operator]


def _steps(one: int, other: int) -> dict[str, int]:
    """Each step that joins two numbers, with its result. The larger comes first."""
    first, second = max(one, other), min(one, other)
    results = {operator: _result(first, operator, second) for operator in "+-*/"}
    return {f"{first}{operator}{second}={result}": result for operator, result in results.items() if result is not None}


def _read(prompt: str) -> tuple[int, list[int]]:
    if not (parts := _PROMPT.fullmatch(prompt)):
        raise ValueError(f"{prompt!r:.80} is not a problem such as 'Make 50 from 15 44 79.'.")
    return int(parts[1]), [int(number) for number in parts[2].split()]
