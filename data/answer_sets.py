"""Rows with `answers`, all of which are right."""

import ast
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

ANSWERS = "answers"
# What a model learns to write for a row whose list is empty.
NO_ANSWER = "none"
_ITEM = r"""'(?:\\.|[^'\\])*+'|"(?:\\.|[^"\\])*+"|[-+.\d][-+.\deE]*+"""
# numpy, and so pandas, prints a list with no commas.
_LIST = re.compile(rf"\[\s*+(?:(?:{_ITEM})[\s,]*+)*+\]")


def _unquoted(item: str) -> str:
    """A number stays as it was typed."""
    return json.loads(item) if item[0] == '"' else ast.literal_eval(item) if item[0] == "'" else item


def answer_list(value: Any, column: str, place: str) -> list[str]:
    """Without repeats. A cell may hold the list as JSON or as Python prints it, and SQuAD has it under `text`."""
    if isinstance(value, str) and _LIST.fullmatch(value.strip()):
        with suppress(ValueError, SyntaxError):
            value = list(map(_unquoted, re.findall(_ITEM, value)))
    value = value.get("text", value) if isinstance(value, Mapping) else value
    items = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(item, str) and item.strip() and "\0" not in item for item in items):
        raise ValueError(f"{place}: {column!r} must be a list of answers, each some text, but is {value!r:.60}.")
    return list(dict.fromkeys(item.strip() for item in items))


def with_completion(row: Mapping[str, Any], place: str) -> Mapping[str, Any]:
    """The row's `completion` is the first of its `answers`, if it has those."""
    if row.get(ANSWERS) is None or row.get("prompt") is None:
        return row
    given = [row["completion"].strip()] if isinstance(row.get("completion"), str) and row["completion"].strip() else []
    answers = list(dict.fromkeys([*given, *answer_list(row[ANSWERS], ANSWERS, place)])) or [NO_ANSWER]
    return {**row, "completion": answers[0], ANSWERS: answers}


def pack_answers(rows: Sequence[Mapping[str, Any]]) -> dict[str, torch.Tensor]:
    """The model's argument, if a row has `answers`: each in UTF-8 and closed by a zero, and then -100."""
    packed = ["".join(f"{answer}\0" for answer in row.get(ANSWERS) or ()).encode() for row in rows]
    if not any(packed):
        return {}
    return {ANSWERS: pad_sequence([torch.tensor(list(row), dtype=torch.int16) for row in packed], True, -100)}
