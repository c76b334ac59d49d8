"""The names and the ornaments of the tasks that are told in varied English."""

import random
from collections.abc import Sequence
from itertools import product

NAMES = [
    "".join(parts)
    for parts in product(
        ("Al", "Bren", "Cor", "Del", "Ev", "Fin", "Gar", "Hal", "Is", "Jor", "Kel", "Lor", "Mar", "Nev", "Os", "Per"),
        ("a", "dan", "ette", "ia", "ik", "ine", "o", "win"),
    )
]
_OPENINGS = ("as you may know, ", "these days ", "according to the postman, ", "for better or for worse, ")
_WHO = ("who runs", "who used to own", "who lives behind", "whose cousin painted", "who was married in")
_PLACES = ("the bakery", "the old mill", "a small hotel", "the village school", "that draughty chapel")
_WHERE = ("", " by the river", " at the top of the hill", " on the far side of the market square")


def ornate(
    rng: random.Random, templates: Sequence[str], *names: str, closings: Sequence[str] = (), **slots: str
) -> str:
    """One of the `templates` as a sentence, which may have an opening, an aside and one of the `closings`."""

    def sometimes(text: str) -> str:
        return text if rng.random() < 0.25 else ""

    aside = sometimes(f", {rng.choice(_WHO)} {rng.choice(_PLACES)}{rng.choice(_WHERE)},")
    closing = sometimes(rng.choice(closings)) if closings else ""
    text = sometimes(rng.choice(_OPENINGS)) + rng.choice(templates).format(*names, aside=aside, **slots) + closing
    return f"{text[0].upper()}{text[1:]}."
