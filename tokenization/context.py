"""A row's facts, which may have a column of their own, are read before its question."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

CONTEXT_COLUMNS = ("context", "passage", "story", "facts", "premises", "text")
_SENTENCE_END = re.compile(r"[.!?][\"')\u2019\u201d]*\Z")
# What a template closes an answer with, such as `</s>` or `[END]`.
_CLOSING = r"(\s|<[^<>]*>|\[[^\[\]]*\])*\Z"


def context_columns(row: Mapping[str, Any], prompt: Any, answer: Any) -> dict[str, Any]:
    """The cells of facts. Many data sets use `text` for the whole row instead, which would give the answer away."""
    cells = {name: row[name] for name in CONTEXT_COLUMNS if row.get(name) is not None}
    if "text" in cells and (not isinstance(prompt, str) or _is_written_out(str(row["text"]), prompt, answer)):
        del cells["text"]
    return cells


def with_context(prompt: Any, context: Mapping[str, Any], place: str) -> Any:
    """The prompt after the facts of each column. In a chat they open the user's first message."""
    if not isinstance(prompt, str):
        first = next((message for message in prompt if message["role"] == "user"), prompt[0])
        opened = {**first, "content": with_context(first["content"], context, place)}
        return [opened if message is first else message for message in prompt]
    if not prompt.strip():
        return prompt
    facts = {column: list(_sentences(value, column, place)) for column, value in context.items()}
    new = [sentences for sentences in facts.values() if not all(_states(prompt, each) for each in sentences)]
    # A fact with no full stop needs a line of its own, or it would run into the next.
    ends = ((fact, " " if _SENTENCE_END.search(fact) else "\n") for sentences in new for fact in sentences)
    return "".join(fact + end for fact, end in ends) + prompt


def _states(prompt: str, fact: str) -> bool:
    """Some data sets have the facts in the prompt too. A question that only quotes a fact does not state it."""
    _, found, after = prompt.partition(fact)
    return bool(found and after.strip() and (after[0] == "\n" or _SENTENCE_END.search(fact)))


def _is_written_out(text: str, prompt: str, answer: Any) -> bool:
    if not (isinstance(answer, str) and answer.strip() and prompt.strip()):
        return False
    after_prompt = text.partition(prompt.strip())[2]
    return bool(after_prompt and re.search(re.escape(answer.strip()) + _CLOSING, after_prompt))


def _sentences(value: Any, column: str, place: str) -> Iterator[str]:
    if isinstance(value, list):
        yield from (sentence for item in value for sentence in _sentences(item, column, place))
    elif not isinstance(value, str | None):
        raise ValueError(
            f"{place}: {column!r} holds {value!r:.60}, which is not text or a list of sentences. Write it as one, or "
            "rename the column if it holds no facts."
        )
    elif value and value.strip():
        yield value.strip()
