"""Say who hears a rumour, from facts in varied English among sentences that do not matter."""

import random
import re
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any

from .base import Example, Task, check_size
from .graphs import Edge, distances, shuffled
from .village import NAMES, ornate

# The teller is 0 and the hearer 1. An aside may follow whoever is named first.
_FACTS = (
    "{0}{aside} tells {1} everything",
    "{0}{aside} passes all the news on to {1}",
    "{0}{aside} confides in {1}",
    "{0}{aside} can never keep a secret from {1}",
    "{1}{aside} hears everything from {0}",
    "{1}{aside} is kept informed by {0}",
    "{1}{aside} gets the latest gossip out of {0}",
)
_OF_TWO = ("{0}{aside} has never spoken to {1}", "{0}{aside} is taller than {1}", "{0}{aside} looks a little like {1}")
_OF_ONE = ("{0}{aside} keeps bees", "{0}{aside} was late for work again", "nobody has seen {0} since Tuesday")
_OF_NOBODY = ("the harvest was poor this year", "it rained for most of the week", "a fox got into the hen house")
_CLOSINGS = (" sooner or later", " over a cup of tea", " whenever the chance comes up")
_QUESTIONS = (
    "Does a rumour from {start} reach {first} or {second}?",
    "If {start} starts a rumour today, who will hear it in the end, {first} or {second}?",
    "Which of {first} and {second} will learn what {start} knows?",
    "Say whether {first} or {second} finds out when {start} has news.",
)
_LAYOUTS = (
    "{facts} {question}",
    "{question} {facts}",
    "System: You solve puzzles about a village. Reply with one name.\nUser: {facts}\n{question}\nAssistant:",
    "System: You solve puzzles about a village. Reply with one name.\nUser: {question}\n{facts}\nAssistant:",
)
_MAX_SIZE = 30


def _pattern(template: str, **slots: str) -> re.Pattern[str]:
    """`slots` are the regular expressions of the template's fields."""
    return re.compile(re.sub(r"\\{(\w+)\\}", lambda field: slots[field[1]], re.escape(template)))


_READ_FACTS = [
    _pattern(fact, **{"0": r"(?P<teller>[A-Z]\w+)", "1": r"(?P<hearer>[A-Z]\w+)", "aside": "(?:, who[^,.]*,)?"})
    for fact in _FACTS
]
_READ_QUESTIONS = [
    _pattern(question, **{name: rf"(?P<{name}>\w+)" for name in ("start", "first", "second")})
    for question in _QUESTIONS
]


class Rumours(Task):
    """Who tells whom, in seven wordings of up to 30 words, with the question first, last or inside a chat.

    The village is two groups of one shape, and the two candidates have the same place in each. The sentences that join
    the groups lead nowhere. `difficulty` is the number of tellings, and each group has `size` + 3 facts.
    """

    default_size = 3

    def sample(self, rng: random.Random, difficulty: int, size: int = default_size) -> Example:
        check_size("rumours", difficulty, size, _MAX_SIZE)
        shape = list(pairwise(range(difficulty + 1)))
        while len(shape) < size + 1:
            old, new = rng.randrange(len(shape) + 1), len(shape) + 1
            shape.append((old, new) if rng.random() < 0.7 else (new, old))
        # The wrong candidate tells someone whom the source tells too, so it matters who tells whom.
        gossip = len(shape) + 1
        shape.append((0, gossip))
        names = rng.sample(NAMES, 2 * (gossip + 1))
        own, other = names[::2], names[1::2]
        edges = [(group[teller], group[hearer]) for group in (own, other) for teller, hearer in shape]
        edges += [(own[difficulty], other[gossip]), (other[difficulty], own[gossip])]
        facts = [_sentence(rng, _FACTS, *edge) for edge in edges]
        left, right = (rng.randrange(len(own)) for _ in range(2))
        asides = [
            *(_sentence(rng, _OF_TWO, one[left], two[right]) for one, two in ((own, other), (other, own))),
            _sentence(rng, _OF_ONE, rng.choice(names)),
            _sentence(rng, _OF_NOBODY),
        ]
        first, second = rng.sample([own[difficulty], other[difficulty]], 2)
        question = rng.choice(_QUESTIONS).format(start=own[0], first=first, second=second)
        prompt = rng.choice(_LAYOUTS).format(facts=" ".join(shuffled(rng, facts + asides)), question=question)
        return Example(prompt=prompt, completion=own[difficulty], difficulty=difficulty, steps=facts[:difficulty])

    def score(self, example: Mapping[str, Any], answer: str) -> bool:
        edges, asked = _read(example)
        return answer.strip() in (asked["first"], asked["second"]) and answer.strip() in distances(
            edges, asked["start"]
        )

    def shortcut(self, example: Mapping[str, Any]) -> str:
        """The candidate whom the rumour's source tells directly, or else the first."""
        edges, asked = _read(example)
        return asked["second"] if (asked["start"], asked["second"]) in edges else asked["first"]

    def texts(self, size: int) -> Iterable[str | Mapping[str, Any]]:
        return [*super().texts(size), " ".join(NAMES)]

    def identity(self, example: Mapping[str, Any]) -> str:
        return repr(sorted(_read(example)[0]))


def _sentence(rng: random.Random, templates: tuple[str, ...], *names: str) -> str:
    return ornate(rng, templates, *names, closings=_CLOSINGS if templates is _FACTS else ())


def _read(example: Mapping[str, Any]) -> tuple[list[Edge], dict[str, str]]:
    prompt = example["prompt"]
    asked = next(filter(None, (question.search(prompt) for question in _READ_QUESTIONS)), None)
    if asked is None:
        raise ValueError(f"{prompt!r:.80} has no question such as 'Does a rumour from Ala reach Coro or Evik?'.")
    edges = [(found["teller"], found["hearer"]) for fact in _READ_FACTS for found in fact.finditer(prompt)]
    return edges, asked.groupdict()
