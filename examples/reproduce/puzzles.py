"""Branching puzzles in plain English. `trades` was worded after the default recipe was fixed, and never changed it."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

MOST_HOPS, EDGES = 4, 12


@dataclass
class Wording:
    """In `facts`, an edge leads from 0 to 1."""

    names: list[str]
    facts: tuple[str, ...]
    prompt: str
    completion: str


_PONDS = [f"{first}{second}" for first in ("Alder", "Crow", "Elm", "Fox", "Heron", "Mill", "Otter", "Reed") for second
          in ("mere", "pool", "tarn", "water", "well", "marsh", "spring", "brook")]  # fmt: skip
_GOODS = """basket bell blanket boot bottle broom bucket candle carpet chair cheese clock coat comb cushion drum flute
    fork glove goat hammer hat hen jug kettle kite knife ladder lamp map mirror net pie pillow plate ring rope saddle
    scarf shovel spoon stool teapot tent towel trumpet vase wheel"""
WORDINGS = {
    "ponds": Wording(
        _PONDS,
        ("{} drains into {}.", "Water from {} runs to {}.", "{1} is fed by {0}."),
        "{facts} If a leaf falls into {start}, can it drift to {first} or to {second}?",
        "To {}.",
    ),
    "trades": Wording(
        _GOODS.split(),
        ("One {} buys a {}.", "You get a {1} in exchange for a {0}.", "Hand over a {} and they give you a {}."),
        "I came to market with a {start}. Could I go home with a {first} or with a {second}? {facts}",
        "With a {}.",
    ),
}


def puzzle(rng: random.Random, wording: Wording) -> dict[str, Any]:
    """Two networks of one shape, so that nothing near the two answers tells them apart."""
    hops = rng.randint(1, MOST_HOPS)
    shape = list(pairwise(range(hops + 1)))
    while len(shape) < EDGES:
        old, new = rng.randrange(len(shape) + 1), len(shape) + 1
        shape.append((old, new) if rng.random() < 0.5 else (new, old))
    names = rng.sample(wording.names, 2 * (EDGES + 1))
    own, other = names[::2], names[1::2]
    facts = [rng.choice(wording.facts).format(copy[tail], copy[head]) for copy in (own, other) for tail, head in shape]
    rng.shuffle(facts)
    first, second = rng.sample([own[hops], other[hops]], 2)
    prompt = wording.prompt.format(facts=" ".join(facts), start=own[0], first=first, second=second)
    return {"prompt": prompt, "completion": wording.completion.format(own[hops]), "difficulty": hops}


def puzzle_rows(name: str, split: str, count: int) -> Iterator[dict[str, Any]]:
    rng = random.Random(split)
    for _ in range(count):
        row = puzzle(rng, WORDINGS[name])
        yield {column: value for column, value in row.items() if split == "test" or column != "difficulty"}
