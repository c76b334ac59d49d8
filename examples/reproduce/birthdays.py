"""Whose birthday comes how many days before whose. The differences add up along a chain of people."""

import random
from collections.abc import Iterator
from typing import Any

from search_transformer.tasks.village import NAMES

DAYS, OTHERS, GAPS = 7, 3, {1: "one day", 2: "two days"}
FACTS = ("{0} was born {gap} {1}.", "{0} has a birthday {gap} {1} does.", "The party for {0} is {gap} that for {1}.")


def _gap(days: int) -> str:
    return f"{GAPS[abs(days)]} {'after' if days > 0 else 'before'}" if days else "on the same day as"


def birthday_rows(split: str, count: int, most_hops: int) -> Iterator[dict[str, Any]]:
    rng = random.Random(split)
    for index in range(count):
        hops = 1 + index % most_hops
        names, days, facts = rng.sample(NAMES, hops + 1 + OTHERS), [rng.randrange(DAYS)], []
        for person in range(1, len(names)):
            # Those after the chain branch off it, or off one another.
            known = person - 1 if person <= hops else rng.randrange(person)
            days.append(rng.choice([day for day in range(DAYS) if abs(day - days[known]) <= max(GAPS)]))
            one, other = rng.sample([person, known], 2)
            facts.append(rng.choice(FACTS).format(names[one], names[other], gap=_gap(days[one] - days[other])))
        rng.shuffle(facts)
        prompt = f"{' '.join(facts)} How many days older than {names[hops]} is {names[0]}?"
        yield {"prompt": prompt, "completion": str(days[hops] - days[0]), "difficulty": hops}
