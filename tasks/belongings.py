"""Count or list what someone has at the end of a story."""

import random
import re
from collections.abc import Iterable, Mapping
from typing import Any

from .base import Example, Task, check_size

_PEOPLE = ("Ana", "Boris", "Chloe", "Dev", "Edith", "Farid", "Greta", "Hugo", "Iris", "Jonas", "Kira", "Leon")
_THINGS = ("apple", "book", "candle", "drum", "fork", "glove", "hammer", "key", "lamp", "map", "pencil", "rope")
_TAKES, _LEAVES = ("picked up", "took", "found"), ("dropped", "put down", "lost")
_COUNT, _LIST = "How many things does {0} have?", "What does {0} have?"
_NUMBERS = ("none", "one", "two", "three", "four", "five")
_EVENT = re.compile(r"(\w+) (gave|[\w ]+) the (\w+)(?: to (\w+))?\.")
_QUESTION = re.compile(r"(How many things|What) does (\w+) have\?")
_MAX_SIZE = 100


class Belongings(Task):
    """Three people take, drop and give five things. The answer is a count, or a list in alphabetical order.

    `difficulty` is the number of events, and `size` only bounds it.
    """

    default_size = 16
    min_size = 2

    def sample(self, rng: random.Random, difficulty: int, size: int = default_size) -> Example:
        check_size("belongings", difficulty, size, _MAX_SIZE)
        people, things = rng.sample(_PEOPLE, 3), rng.sample(_THINGS, len(_NUMBERS) - 1)
        owners, events = dict[str, str](), []
        for thing in rng.choices(things, k=difficulty):
            owner = owners.pop(thing, None)
            other = rng.choice([person for person in people if person != owner])
            if owner is not None and rng.random() < 0.5:
                events.append(f"{owner} {rng.choice(_LEAVES)} the {thing}.")
                continue
            owners[thing] = other
            taken = f"{other} {rng.choice(_TAKES)} the {thing}."
            events.append(taken if owner is None else f"{owner} gave the {thing} to {other}.")
        prompt = " ".join([*events, rng.choice((_COUNT, _LIST)).format(rng.choice(people))])
        return Example(prompt=prompt, completion=_answer(prompt), difficulty=difficulty)

    def score(self, example: Mapping[str, Any], answer: str) -> bool:
        return answer.strip() == _answer(example["prompt"])

    def shortcut(self, example: Mapping[str, Any]) -> str:
        """Read the last two events alone."""
        return _answer(" ".join(re.split(r"(?<=\.) ", example["prompt"])[-3:]))

    def texts(self, size: int) -> Iterable[str | Mapping[str, Any]]:
        return [*super().texts(size), " ".join(_NUMBERS)]


def _answer(prompt: str) -> str:
    if (asked := _QUESTION.search(prompt)) is None:
        raise ValueError(f"{prompt!r:.80} has no question such as 'What does Ana have?'.")
    owners = {
        thing: receiver or (name if verb in _TAKES else None) for name, verb, thing, receiver in _EVENT.findall(prompt)
    }
    things = sorted(thing for thing, owner in owners.items() if owner == asked[2])
    return _NUMBERS[len(things)] if asked[1] != "What" else ", ".join(things) or "nothing"
