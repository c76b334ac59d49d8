"""Keeps text from files, flags and models from acting on the terminal. Every command writes through these streams."""

import re
from typing import Any

# C0 without the tab and the newline, DEL and C1, the marks that reorder or break a line, and undecodable bytes.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# tqdm starts a write with a carriage return to redraw a bar, and moves up to another bar in a write of its own.
_BAR_MOVEMENT = re.compile(r"\r|(\x1b\[A)+\Z")


def _escape(text: str) -> str:
    """In JSON's notation, so that JSON keeps its meaning."""
    return _CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


class _Stream:
    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class ResultStream(_Stream):
    def write(self, text: str) -> int:
        return self._stream.write(_escape(text))

    def isatty(self) -> bool:
        # Or transformers would colour its reports, and the colours would show as escapes.
        return False


class MessageStream(_Stream):
    def write(self, text: str) -> int:
        start = movement.end() if (movement := _BAR_MOVEMENT.match(text)) else 0
        return self._stream.write(text[:start] + _escape(text[start:]))
