"""Some of the training prompts, in which a pointer search finds the wording that they share."""

from collections.abc import Iterator, Mapping
from typing import Any

from transformers.trainer_utils import has_length

from ..batch import IGNORE_INDEX
from ..data.chats import all_turns, prompt_of
from ..evaluation.advice import spread_sample

_PROMPTS = 256


def prompts_among(rows: Any, tokenizer: Any) -> Iterator[str]:
    """The `rows` may be text or tokens. A stream that cannot be read again gives none."""
    for row in all_turns(spread_sample(rows, _PROMPTS) if bool(has_length(rows)) else ()):
        if "input_ids" in row:
            pairs = zip(row["input_ids"], row.get("labels", ()), strict=False)
            yield tokenizer.decode([int(token) for token, label in pairs if label == IGNORE_INDEX])
        elif row.get("prompt") is not None:
            yield prompt_text(row)


def prompt_text(row: Mapping[str, Any]) -> str:
    """Empty for a row of tokens, or of plain text."""
    prompt = "" if row.get("prompt") is None else prompt_of(row, "A training row")
    return prompt if isinstance(prompt, str) else "\n".join(message["content"] for message in prompt)
