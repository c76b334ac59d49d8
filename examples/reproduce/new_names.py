"""A test set again, with a newly made word in the place of every name."""

import random
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from search_transformer.tasks.village import NAMES

from .english_wording import KINDS, PEOPLE, ROOMS, THINGS, TOWNS
from .runner import Run, slug

_ONSETS = "b bl d dr f g gr h j k kl l m n p qu r s sh st t th v w y z".split()  # noqa: SIM905
_VOWELS, _ENDINGS = ("a", "e", "i", "o", "u", "ai", "ou"), ("", "n", "r", "l", "x", "sk")
# What counts as a name in each benchmark. Where things are only told apart, and mean nothing, they count too.
PATTERNS = {
    "prosqa": r"(?!Every|Is)[A-Z]\w+|\w+pus",
    "rumours": "|".join(NAMES),
    "english": "|".join([*KINDS, *PEOPLE, *ROOMS, *THINGS, *TOWNS]),
    "reachability": r"v\d+",
    "qa2": "Mary|John|Daniel|Sandra|kitchen|hallway|garden|office|bedroom|bathroom|apple|football|milk",
    "qa15": "(?i:Gertrude|Winona|Emily|Jessica)",
    "qa16": "Bernhard|Brian|Julius|Greg|Lily|rhino|frog|swan|lion|gray|white|green|yellow",
    "qa19": "kitchen|hallway|garden|office|bedroom|bathroom",
}


def new_name(rng: random.Random) -> str:
    return "".join(rng.choice(_ONSETS) + rng.choice(_VOWELS) for _ in range(2)) + rng.choice(_ENDINGS)


def with_new_names(rows: Iterable[Mapping[str, Any]], pattern: str) -> Iterator[dict[str, Any]]:
    """Each row draws its own. A name keeps its capital."""
    rng, name = random.Random(0), re.compile(rf"\b(?:{pattern})\b")
    for row in rows:
        new: dict[str, str] = {}
        for old in name.findall(f"{row['prompt']} {row['completion']}"):
            while old.lower() not in new:
                if (made := new_name(rng)) not in new.values():
                    new[old.lower()] = made
        yield {
            column: name.sub(lambda old, new=new: _like(old[0], new), row[column])
            for column in ("prompt", "completion")
        }


def _like(old: str, new: Mapping[str, str]) -> str:
    return new[old.lower()].title() if old.istitle() else new[old.lower()]


def renamed_file(root: Path, name: str, rows: Callable[[], Iterable[Mapping[str, Any]]]) -> dict[Path, Any]:
    """For `Run.files`. `name` is one of `PATTERNS`."""
    return {root / f"{slug(name)}_new_names.jsonl": lambda: with_new_names(rows(), PATTERNS[name])}


def also_renamed(run: Run, root: Path, name: str, rows: Callable[[], Iterable[Mapping[str, Any]]]) -> Run:
    """The run, also scored on the test `rows` with new names."""
    files = renamed_file(root, name, rows)
    flags = ["--test_file", *files, "--sweeps", False, "--controls", False]
    return replace(run, also={**run.also, "new names": flags}, files=run.files | files)
