"""The model warns of rows that are labelled from their first token, since it cannot tell that they are plain text."""

from collections.abc import Mapping
from typing import Any

from ..checkpoint.parts import without_peft


def is_text(row: Mapping[str, Any]) -> bool:
    """Of such a row our collator knows whether it has an answer. Tokens may be a prompt joined to one."""
    return row.get("input_ids") is None


def allow_plain_text(model: Any) -> None:
    without_peft(model)._given_warnings.add("plain text")
