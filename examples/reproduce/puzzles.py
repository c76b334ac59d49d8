"""Branching puzzles in plain English. `letters` was worded after the default recipe was fixed, and never changed it."""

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
    separator: str = " "


_PONDS = [f"{first}{second}" for first in ("Alder", "Crow", "Elm", "Fox", "Heron", "Mill", "Otter", "Reed") for second
          in ("mere", "pool", "tarn", "water", "well", "marsh", "spring", "brook")]  # fmt: skip
_LANGUAGES = """Arabic Basque Bengali Breton Catalan Czech Danish Dutch Estonian Finnish French Gaelic German Greek
    Hausa Hebrew Hindi Hungarian Icelandic Italian Japanese Korean Kurdish Latin Latvian Malay Maori Nepali Norwegian
    Persian Polish Quechua Romanian Russian Somali Spanish Swahili Swedish Tamil Thai Turkish Urdu Welsh Yoruba Zulu"""
WORDINGS = {
    "ponds": Wording(
        _PONDS,
        ("{} drains into {}.", "Water from {} runs to {}.", "{1} is fed by {0}."),
        "{facts} If a leaf falls into {start}, can it drift to {first} or to {second}?",
        "To {}.",
    ),
    "letters": Wording(
        _LANGUAGES.split(),
        ("- one works from {} into {}", "- someone writes {1} if given {0}", "- another reads {} and produces {}"),
        "Our translators:\n{facts}\nWe have a letter in {start}. Can we get it into {first}, or into {second}?",
        "Into {}.",
        separator="\n",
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
    prompt = wording.prompt.format(facts=wording.separator.join(facts), start=own[0], first=first, second=second)
    return {"prompt": prompt, "completion": wording.completion.format(own[hops]), "difficulty": hops}


def puzzle_rows(name: str, split: str, count: int) -> Iterator[dict[str, Any]]:
    rng = random.Random(split)
    for _ in range(count):
        row = puzzle(rng, WORDINGS[name])
        yield {column: value for column, value in row.items() if split == "test" or column != "difficulty"}
