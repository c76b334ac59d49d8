"""Stories about a family, whose answers are words that the facts have too, and whose generations add up."""

import random
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from search_transformer.tasks.village import NAMES

# A generation, and a place among its siblings. Those at place 0 are the parents of the next generation.
Person = tuple[int, int]
SIBLINGS = 4
# By the number of generations between two people, and whether the elder is an ancestor. Male first.
KIN = {
    (0, False): ("brother", "sister"),
    (-1, True): ("father", "mother"),
    (1, True): ("son", "daughter"),
    (-1, False): ("uncle", "aunt"),
    (1, False): ("nephew", "niece"),
    (-2, True): ("grandfather", "grandmother"),
    (2, True): ("grandson", "granddaughter"),
}
FACTS = ("{0} is the {kin} of {1}.", "{1} has a {kin} called {0}.", "{1} went to the fair with {0}, the {kin}.")


def _kin(person: Person, of: Person) -> tuple[str, str] | None:
    return KIN.get((person[0] - of[0], person[0] != of[0] and min(person, of)[1] == 0))


def _path(rng: random.Random, hops: int) -> list[Person]:
    """From parent to child, from child to parent, or between siblings. It may end early."""
    path = [(0, rng.randrange(SIBLINGS))]
    for _ in range(hops):
        generation, place = path[-1]
        near = [(generation + step, each) for step in range(1 + (place == 0)) for each in range(SIBLINGS)]
        if not (new := [each for each in [*near, (generation - 1, 0)] if each not in path]):
            break
        path.append(rng.choice(new))
    return path


def kinship_rows(split: str, count: int, most_hops: int) -> Iterator[dict[str, Any]]:
    rng = random.Random(split)
    for index in range(count):
        hops, path = 1 + index % most_hops, list[Person]()
        while len(path) <= hops or not _kin(path[-1], path[0]):
            path = _path(rng, hops)
        names = dict(zip(path, rng.sample(NAMES, len(path)), strict=True))
        sexes = {person: rng.randrange(2) for person in path}
        # The last is the person asked about, whose sex a fact must give.
        pairs = [(one, other) if one == path[-1] else rng.sample([one, other], 2) for other, one in pairwise(path)]
        facts = [rng.choice(FACTS).format(names[a], names[b], kin=_kin(a, b)[sexes[a]]) for a, b in pairs]
        rng.shuffle(facts)
        prompt = f"{' '.join(facts)} What is {names[path[-1]]} to {names[path[0]]}?"
        yield {"prompt": prompt, "completion": _kin(path[-1], path[0])[sexes[path[-1]]], "difficulty": hops}
