"""Chats into pairs. A row has one search, so each assistant turn becomes a row of its own."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ..tokenization.chat_template import Chat, from_sharegpt
from ..tokenization.context import context_columns, with_context
from .answer_sets import with_completion
from .columns import CHAT_COLUMNS
from .rows import PLACE, logger, place_of, text_of, too_deep

# What an answer's message holds beside its role and its content, such as `reasoning_content`.
COMPLETION_KEYS = "completion_keys"
# The columns that go to the chat template with the messages, and the type of each.
TEMPLATE_COLUMNS = {"tools": list, "chat_template_kwargs": dict, COMPLETION_KEYS: dict}
# The columns by which a chat may be marked as an example of what not to say.
VERDICT_COLUMNS = ("label", "weight")
# The keys by which chat formats say whether a message is learned, and the value of each that says yes.
_LEARNED_IF = {
    **dict.fromkeys(("weight", "loss", "loss_scale", "loss_weight", "loss_mask", "step_loss_mask"), 1),
    **dict.fromkeys(("train", "training", "trainable"), 1),
    "masked": 0,
}
# A message's keys that say more than its content does, with what to do about each.
_BESIDE_CONTENT = {
    **dict.fromkeys(("tool_calls", "function_call"), ("tool calls", "Write them into the assistant's `content`")),
    "refusal": ("a refusal", "Write it into its `content`"),
    **dict.fromkeys(("train_detail", "training_detail"), ("parts to learn", "A turn is learned whole: use `weight`")),
}


def split_turns(row: Mapping[str, Any], place: str) -> list[Mapping[str, Any]]:
    """A chat's pairs, each with messages as its `prompt` and text as its `completion`; any other row as it is.

    A chat is `messages` or `conversations`, or lists of messages under both `prompt` and `completion`.
    """
    if row.get("input_ids") is not None:
        return [row]
    column = next((name for name in CHAT_COLUMNS if row.get(name) is not None), None)
    if isinstance(row.get("completion"), list):
        column, earlier = "completion", check_messages(row.get("prompt"), "prompt", place)
    elif column is not None and row.get("prompt") is None:
        earlier = []
    else:
        return [with_completion(row, place)]
    messages = earlier + check_messages(row[column], column, place)
    if messages[0]["role"] == "assistant" or messages[-1]["role"] != "assistant":
        raise ValueError(f"{place}: a chat must open with a system or user message, and end with the assistant's.")
    check_is_to_be_learned(row, place)
    others = {name: value for name, value in row.items() if name != column}
    turns: list[Mapping[str, Any]] = [
        {**others, "prompt": list(map(_without_marks, messages[:index])), **_completion(_without_marks(message))}
        for index, message in enumerate(messages)
        if index >= len(earlier) and _is_learned(message, f"{place}: message {index + 1}")
    ]
    if not turns:
        raise ValueError(f"{place}: every assistant turn is marked as one not to learn. Remove the row.")
    return turns


def check_is_to_be_learned(row: Mapping[str, Any], place: str) -> None:
    """Of a chat. `label` is false in preference data, and `weight` weighs a whole row."""
    if str(row.get("label")).lower() == "false":
        raise ValueError(f"{place}: `label` marks this chat as a bad example. Remove the row, or rename the column.")
    if row.get("weight") not in (None, "") and _as_switch(row["weight"]) != 1:
        raise ValueError(f"{place}: all chats count alike, so `weight` must be 1. Remove the row, or the column.")


def _as_switch(value: Any) -> int | None:
    """A file's numbers arrive as text."""
    return {"0": 0, "0.0": 0, "false": 0, "1": 1, "1.0": 1, "true": 1}.get(str(value).lower())


def _is_learned(message: Mapping[str, Any], place: str) -> bool:
    marks = {key: _as_switch(message[key]) for key in _LEARNED_IF if message.get(key) is not None}
    for key, value in marks.items():
        if value is None:
            raise ValueError(f"{place} has a `{key}` of {message[key]!r:.40}. A turn is learned or not: write 0 or 1.")
        if value == _LEARNED_IF[key] and message["role"] != "assistant":
            logger.warning_once(f"Only the assistant's turns are learned, whatever the {key!r} of another says.")
    return message["role"] == "assistant" and all(value == _LEARNED_IF[key] for key, value in marks.items())


def _without_marks(message: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in message.items() if key not in _LEARNED_IF}


def _completion(message: Mapping[str, Any]) -> dict[str, Any]:
    keys = Chat.extra_keys(message)
    return {"completion": message["content"], **({COMPLETION_KEYS: keys} if keys else {})}


def all_turns(rows: Iterable[Mapping[str, Any]]) -> Iterator[Mapping[str, Any]]:
    """`split_turns` of every row, each marked with its row's place."""
    for index, row in enumerate(rows):
        place = place_of(row, index)
        for turn in split_turns(row, place):
            yield {**turn, PLACE: place}


def prompt_of(row: Mapping[str, Any], place: str) -> str | Chat:
    """With the row's facts before it. A chat brings along all else that its row has for the chat template."""
    prompt = row.get("prompt")
    if isinstance(prompt, Chat):
        return prompt
    prompt = check_messages(prompt, "prompt", place) if isinstance(prompt, list) else text_of(row, "prompt", place)
    context = context_columns(row, prompt, row.get("completion"))
    prompt = with_context(prompt, context, place) if context else prompt
    if isinstance(prompt, str):
        return prompt
    tools, settings, completion_keys = (template_value(row.get(name), name, place) for name in TEMPLATE_COLUMNS)
    settings = {**({"tools": tools} if tools else {}), **settings}
    return Chat(map(_without_marks, with_system(prompt, row.get("system"), place)), settings, completion_keys)


def with_system(messages: list[Mapping[str, Any]], system: Any, place: str) -> list[Mapping[str, Any]]:
    """ShareGPT keeps the system message in a column of its own."""
    if not system or messages[0]["content"] == system:
        return messages
    return [*check_messages([{"role": "system", "content": system}], "system", place), *messages]


def template_value(value: Any, column: str, place: str) -> Any:
    """What one of `TEMPLATE_COLUMNS` holds, which may be written as JSON."""
    kind = TEMPLATE_COLUMNS[column]
    value = (from_json(value, column, place) if isinstance(value, str) and value.strip() else value) or kind()
    if not isinstance(value, kind):
        wanted = "a list" if kind is list else "an object"
        raise ValueError(f"{place}: {column!r} must hold {wanted}, but is {value!r:.60}.")
    return value


def from_json(text: str, column: str, place: str) -> Any:
    try:
        return json.loads(text)
    except RecursionError as error:
        raise too_deep(place) from error
    except ValueError as error:
        raise ValueError(f"{place}: {column!r} must hold JSON, but does not ({error}). Mend it.") from error


def check_messages(messages: Any, column: str, place: str) -> list[Mapping[str, Any]]:
    """The messages, with ShareGPT's `from` and `value` as `role` and `content`."""
    if not (isinstance(messages, list) and messages):
        raise ValueError(f"{place}: {column!r} must be a list of messages, but is {messages!r:.60}.")
    messages = list(map(from_sharegpt, messages))
    for number, message in enumerate(messages, start=1):
        for key, (what, way_out) in _BESIDE_CONTENT.items():
            # ShareGPT gives a call a role of its own, and it would then not be learned.
            if isinstance(message, Mapping) and (message.get(key) or message.get("role") == key):
                raise ValueError(f"{place}: message {number} of {column!r} has {what}, under `{key}`. {way_out}.")
        if not (isinstance(message, Mapping) and all(isinstance(message.get(key), str) for key in ("role", "content"))):
            raise ValueError(f"{place}: message {number} of {column!r} needs a `role` and a `content`, both text.")
    return messages
