"""Some of the training rows, in which a pointer search finds the wording that they share, and the labels."""

from collections.abc import Mapping
from typing import Any

from transformers.trainer_utils import has_length

from ..batch import IGNORE_INDEX
from ..data.chats import all_turns, prompt_of
from ..evaluation.advice import spread_sample

_PROMPTS = 256


def prompts_and_answers(rows: Any, tokenizer: Any) -> tuple[list[str], list[str]]:
    """The `rows` may be text or tokens. A stream that cannot be read again gives none."""
    prompts, answers = [], []
    for row in all_turns(spread_sample(rows, _PROMPTS) if bool(has_length(rows)) else ()):
        if "input_ids" in row:
            pairs = list(zip(map(int, row["input_ids"]), row.get("labels", ()), strict=False))
            prompts.append(tokenizer.decode([token for token, label in pairs if label == IGNORE_INDEX]))
            answer = [token for token, label in pairs if label != IGNORE_INDEX]
            answers.append(tokenizer.decode(answer, skip_special_tokens=True))
        elif row.get("prompt") is not None:
            prompts.append(prompt_text(row))
            answers.append(_text(row.get("completion")))
    return prompts, answers


def prompt_text(row: Mapping[str, Any]) -> str:
    """Empty for a row of tokens, or of plain text."""
    return "" if row.get("prompt") is None else _text(prompt_of(row, "A training row"))


def _text(value: Any) -> str:
    """Of a string or a chat. The collator refuses anything else, and says why."""
    contents = (
        [each.get("content") for each in value if isinstance(each, Mapping)] if isinstance(value, list) else [value]
    )
    return "\n".join(each for each in contents if isinstance(each, str))
