"""Chats into pairs. A row has one search, so each assistant turn becomes a row of its own."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ..tokenization.chat_template import Chat, from_sharegpt
from .columns import CHAT_COLUMNS
from .rows import PLACE, place_of, text_of, too_deep

# What an answer's message holds beside its role and its content, such as `reasoning_content`.
COMPLETION_KEYS = "completion_keys"
# The columns that go to the chat template with the messages, and the type of each.
TEMPLATE_COLUMNS = {"tools": list, "chat_template_kwargs": dict, COMPLETION_KEYS: dict}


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
        return [row]
    messages = earlier + check_messages(row[column], column, place)
    if messages[0]["role"] == "assistant" or messages[-1]["role"] != "assistant":
        raise ValueError(f"{place}: a chat must open with a system or user message, and end with the assistant's.")
    others = {name: value for name, value in row.items() if name != column}
    return [
        {**others, "prompt": messages[:index], **_completion(message)}
        for index, message in enumerate(messages)
        if message["role"] == "assistant" and index >= len(earlier)
    ]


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
    """A chat brings along all else that its row has for the chat template."""
    prompt = row.get("prompt")
    if isinstance(prompt, Chat):
        return prompt
    if not isinstance(prompt, list):
        return text_of(row, "prompt", place)
    tools, settings, completion_keys = (template_value(row.get(name), name, place) for name in TEMPLATE_COLUMNS)
    settings = {**({"tools": tools} if tools else {}), **settings}
    return Chat(check_messages(prompt, "prompt", place), settings, completion_keys)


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
        if isinstance(message, Mapping) and message.get("tool_calls"):
            raise ValueError(
                f"{place}: message {number} of {column!r} has tool calls, under `tool_calls`. Write them into its "
                "`content`."
            )
        if not (isinstance(message, Mapping) and all(isinstance(message.get(key), str) for key in ("role", "content"))):
            raise ValueError(f"{place}: message {number} of {column!r} needs a `role` and a `content`, both text.")
    return messages
