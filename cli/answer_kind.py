"""What a file's answers are like, as far as that decides a new model's tokenizer and sizes."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from search_transformer.data.chats import all_turns
from search_transformer.evaluation.metrics import Rows

_SAMPLED_ROWS = 200
# Up to this many different numbers are learned one by one, as labels are.
_FEW_NUMBERS = 40
_NUMBER = re.compile(r"\b[0-9]+\b")
# As a tokenizer's phrase, this spells numbers. A name such as `room12` stays whole.
DIGIT = "[0-9]"


def some_turns(rows: Rows) -> Iterator[Mapping[str, Any]]:
    return all_turns(rows[:: max(len(rows) // _SAMPLED_ROWS, 1)])


def some_pairs(rows: Rows) -> list[tuple[str, str]]:
    turns = (turn for turn in some_turns(rows) if isinstance(turn.get("completion"), str))
    return [(str(turn.get("prompt")), turn["completion"]) for turn in turns]


def are_calculated(rows: Rows) -> bool:
    """Most answers hold a number that their prompt lacks, and there are many such numbers."""
    new = [set(_NUMBER.findall(answer)) - set(_NUMBER.findall(prompt)) for prompt, answer in some_pairs(rows)]
    return 2 * sum(map(bool, new)) > len(new) and len(set().union(*new)) > _FEW_NUMBERS


def are_equations(rows: Rows) -> bool:
    """Each answer shows its working, in numbers and signs alone."""
    return all("=" in answer and not any(map(str.isalpha, answer)) for _, answer in some_pairs(rows))
