"""More rows for the bAbI tasks whose 9,000 a small model learns by heart. Only prompts and answers are read."""

import random
import re
from bisect import bisect_left
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from search_transformer.data import read_rows

# Exchanging the names within a group, in the prompt and the answer alike, leaves a row true.
NAMES = {
    "qa2": ["Mary|John|Daniel|Sandra", "kitchen|hallway|garden|office|bedroom|bathroom", "apple|football|milk"],
    "qa16": ["Lily|Bernhard|Brian|Julius|Greg", "frog|lion|swan|rhino", "green|white|gray|yellow"],
    "qa17": ["red sphere|blue square|yellow square|red square|pink rectangle|triangle"],
}
COPIES = 10
# The most statements at each level of a curriculum but the last.
_LEVELS = (4, 6, 8, 12, 16, 24, 36)
_SHARE_OF_PRACTICE, _SHARE_OF_ONE_LOOKUP = 0.5, 0.4


def renamed(rng: random.Random, row: dict[str, Any], groups: list[str]) -> dict[str, Any]:
    new = {}
    for names in (group.split("|") for group in groups):
        new.update(zip(names, rng.sample(names, len(names)), strict=True))
    pattern = re.compile(rf"\b({'|'.join(groups)})\b")
    return {key: pattern.sub(lambda match: new[match[0]], row[key]) for key in ("prompt", "completion")}


def easier_question(rng: random.Random, row: dict[str, Any]) -> dict[str, Any]:
    """Task 16's story, with a question of one lookup or of two. Its own takes three, with no credit for a part."""
    story, _, asked = row["prompt"].removesuffix("?").rpartition(" What color is ")
    if rng.random() < _SHARE_OF_ONE_LOOKUP:
        subject, colour = rng.choice(re.findall(r"(\w+) is (\w+)\.", story))
    else:
        subject, colour = dict(re.findall(r"(\w+) is (a \w+)\.", story))[asked], row["completion"]
    return {"prompt": f"{story} What color is {subject}?", "completion": colour}


def training_rows(task: str, train: Path, held_out: list[Path]) -> Iterator[dict[str, Any]]:
    """Renaming can make a prompt of the `held_out` files, and such a row is left out."""
    rng, rows = random.Random(0), read_rows(train)
    barred = {row["prompt"] for file in held_out for row in read_rows(file)}
    for original in rows * COPIES:
        row = renamed(rng, original, NAMES[task])
        if row["prompt"] in barred:
            continue
        if task == "qa16" and rng.random() < _SHARE_OF_PRACTICE:
            row = easier_question(rng, row)
        yield {**row, "level": bisect_left(_LEVELS, row["prompt"].count("."))}
