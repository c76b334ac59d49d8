"""Evaluate one variable of a shuffled program, modulo 5."""

import random
from collections.abc import Iterable, Mapping
from typing import Any

from .base import Example, Task, check_size

_MODULUS = 5
_NAMES = [f"x{index}" for index in range(32)]

_Program = dict[str, list[str]]


class Arithmetic(Task):
    """Shuffled assignments, then a variable: `x2 = x7 + x1 , x7 = 3 , x1 = 4 , ? x2` gives `2`.

    A program has `size` + 1 constants and 2 * `size` sums or differences of two earlier variables. The answer depends
    on `difficulty` of those, which form a tree; the rest are distractors.
    """

    default_size = 4

    def sample(self, rng: random.Random, difficulty: int, size: int = default_size) -> Example:
        check_size("arithmetic", difficulty, size, (len(_NAMES) - 1) // 3)
        names = rng.sample(_NAMES, 3 * size + 1)
        program = {name: [str(rng.randrange(_MODULUS))] for name in names[: size + 1]}
        # The tree uses each value once, so no term cancels and every answer is equally likely.
        unused = names[: difficulty + 1]
        for name in names[size + 1 :]:
            left, right = rng.sample(unused if len(unused) > 1 else list(program), 2)
            program[name] = [left, rng.choice("+-"), right]
            if len(unused) > 1:
                unused = [*(other for other in unused if other not in (left, right)), name]
        rng.shuffle(names)
        return _example({name: program[name] for name in names}, unused[0], difficulty)

    def score(self, example: Mapping[str, Any], answer: str) -> bool:
        return answer.strip() == str(_value(*_read(example["prompt"])))

    def shortcut(self, example: Mapping[str, Any]) -> str:
        """Guess 0. A rule that misses any one constant of the tree does no better."""
        return "0"

    def flip(self, rng: random.Random, example: Mapping[str, Any]) -> Example:
        """Change one constant that the answer depends on."""
        program, asked = _read(example["prompt"])
        name = asked
        while len(program[name]) > 1:
            name = rng.choice(program[name][::2])
        program[name] = [str((int(program[name][0]) + rng.randrange(1, _MODULUS)) % _MODULUS)]
        return _example(program, asked, example.get("difficulty"))

    def texts(self, size: int) -> Iterable[str]:
        return [*_NAMES, *map(str, range(_MODULUS)), *"=+-,?"]

    def node_budget(self, size: int) -> int:
        return 2 * size + 1

    def identity(self, example: Mapping[str, Any]) -> str:
        return repr(sorted(_read(example["prompt"])[0].items()))


def _example(program: _Program, asked: str, difficulty: int | None) -> Example:
    prompt = " , ".join([*(f"{name} = {' '.join(terms)}" for name, terms in program.items()), f"? {asked}"])
    return Example(prompt=prompt, completion=str(_value(program, asked)), difficulty=difficulty)


def _read(prompt: str) -> tuple[_Program, str]:
    *statements, question = (part.split() for part in prompt.split(","))
    program = {words[0]: words[2:] for words in statements if len(words) in (3, 5) and words[1] == "="}
    used = {name for terms in program.values() if len(terms) == 3 for name in terms[::2]}
    if len(program) < len(statements) or len(question) != 2 or not used | {question[1]} <= program.keys():
        raise ValueError(f"{prompt!r:.80} is not a program such as 'x2 = x7 + x7 , x7 = 3 , ? x2'.")
    return program, question[1]


def _value(program: _Program, name: str) -> int:
    if len(program[name]) == 1:
        return int(program[name][0])
    left, operator, right = program[name]
    return (_value(program, left) + (1 if operator == "+" else -1) * _value(program, right)) % _MODULUS
