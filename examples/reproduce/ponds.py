"""A branching task in plain English that was worded after the default recipe was fixed, and never used to change it."""

import random
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

PONDS = [f"{first}{second}" for first in ("Alder", "Crow", "Elm", "Fox", "Heron", "Mill", "Otter", "Reed") for second in
         ("mere", "pool", "tarn", "water", "well", "marsh", "spring", "brook")]  # fmt: skip
WORDINGS = ("{} drains into {}.", "Water from {} runs to {}.", "{1} is fed by {0}.")
MOST_HOPS, STREAMS = 4, 12


def puzzle(rng: random.Random) -> dict[str, Any]:
    """Two networks of one shape, so that nothing near the two answers tells them apart."""
    hops = rng.randint(1, MOST_HOPS)
    shape = list(pairwise(range(hops + 1)))
    while len(shape) < STREAMS:
        old, new = rng.randrange(len(shape) + 1), len(shape) + 1
        shape.append((old, new) if rng.random() < 0.5 else (new, old))
    names = rng.sample(PONDS, 2 * (STREAMS + 1))
    own, other = names[::2], names[1::2]
    facts = [rng.choice(WORDINGS).format(copy[upper], copy[lower]) for copy in (own, other) for upper, lower in shape]
    rng.shuffle(facts)
    first, second = rng.sample([own[hops], other[hops]], 2)
    question = f"If a leaf falls into {own[0]}, can it drift to {first} or to {second}?"
    return {"prompt": " ".join([*facts, question]), "completion": f"To {own[hops]}.", "difficulty": hops}


def pond_rows(split: str, count: int) -> Iterator[dict[str, Any]]:
    rng = random.Random(split)
    for _ in range(count):
        row = puzzle(rng)
        yield {name: value for name, value in row.items() if split == "test" or name != "difficulty"}
