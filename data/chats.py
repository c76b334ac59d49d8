"""Chats into pairs. A row has one search, so each assistant turn becomes a row of its own."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from .rows import PLACE, place_of, text_of


def split_turns(row: Mapping[str, Any], place: str) -> list[Mapping[str, Any]]:
    """A chat's pairs, each with messages as its `prompt` and text as its `completion`; any other row as it is.

    A chat is `messages`, or lists of messages under both `prompt` and `completion`.
    """
    if "input_ids" in row:
        return [row]
    if isinstance(row.get("completion"), list):
        earlier = check_messages(row.get("prompt"), "prompt", place)
        messages = earlier + check_messages(row["completion"], "completion", place)
    elif row.get("messages") is not None and row.get("prompt") is None:
        earlier, messages = [], check_messages(row["messages"], "messages", place)
    else:
        return [row]
    if messages[0]["role"] == "assistant" or messages[-1]["role"] != "assistant":
        raise ValueError(f"{place}: a chat must open with a system or user message, and end with the assistant's.")
    others = {name: value for name, value in row.items() if name != "messages"}
    return [
        {**others, "prompt": messages[:index], "completion": message["content"]}
        for index, message in enumerate(messages)
        if message["role"] == "assistant" and index >= len(earlier)
    ]


def all_turns(rows: Iterable[Mapping[str, Any]]) -> Iterator[Mapping[str, Any]]:
    """`split_turns` of every row, each marked with its row's place."""
    for index, row in enumerate(rows):
        place = place_of(row, index)
        for turn in split_turns(row, place):
            yield {**turn, PLACE: place}


def prompt_of(row: Mapping[str, Any], place: str) -> str | list[Mapping[str, Any]]:
    prompt = row.get("prompt")
    return check_messages(prompt, "prompt", place) if isinstance(prompt, list) else text_of(row, "prompt", place)


def check_messages(messages: Any, column: str, place: str) -> list[Mapping[str, Any]]:
    if not (isinstance(messages, list) and messages):
        raise ValueError(f"{place}: {column!r} must be a list of messages, but is {messages!r:.60}.")
    for number, message in enumerate(messages, start=1):
        if not (isinstance(message, Mapping) and all(isinstance(message.get(key), str) for key in ("role", "content"))):
            raise ValueError(f"{place}: message {number} of {column!r} needs a `role` and a `content`, both text.")
        if message.get("tool_calls"):
            raise ValueError(f"{place}: message {number} of {column!r} has tool calls. Write them into its `content`.")
    return messages
