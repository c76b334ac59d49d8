"""Chats as the text that a tokenizer's chat template makes of them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from jinja2 import TemplateError
from transformers import PreTrainedTokenizerBase
from transformers.utils import logging

logger: Any = logging.get_logger(f"transformers.{__name__}")

Message = Mapping[str, Any]
_SHAREGPT_KEYS = {"from": "role", "value": "content"}
_SHAREGPT_ROLES = {"human": "user", **dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "model"), "assistant")}
_REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
# Stand-ins, to see what a template writes around each.
_REASONING, _CONTENT = "REASONING-STAND-IN", "CONTENT-STAND-IN"


def from_sharegpt(message: Any) -> Any:
    """With ShareGPT's `from` and `value` as `role` and `content`. Anything else comes back as it is."""
    if not (isinstance(message, Mapping) and isinstance(message.get("from"), str) and "role" not in message):
        return message
    renamed = {_SHAREGPT_KEYS.get(key, key): value for key, value in message.items()}
    return {**renamed, "role": _SHAREGPT_ROLES.get(renamed["role"], renamed["role"])}


def split_reasoning(text: str, marks: Iterable[Sequence[str]]) -> tuple[str, str]:
    """A generated text's reasoning, which may be empty, and its final answer."""
    for opening, closing in marks:
        reasoning, found, answer = text.removeprefix(opening).rpartition(closing)
        if found and text.startswith(opening):
            return reasoning.strip(), answer.strip()
    return "", text


class Chat(list[Message]):
    """The messages of a prompt.

    Attributes:
        settings: Further arguments of `apply_chat_template`, such as `tools`.
        answer_keys: What the answer's message holds beside its role and its content.
    """

    def __init__(
        self, messages: Iterable[Message], settings: Mapping[str, Any] | None = None, answer_keys: Message | None = None
    ) -> None:
        super().__init__(messages)
        self.settings, self.answer_keys = settings or {}, answer_keys or {}

    @staticmethod
    def extra_keys(message: Message) -> dict[str, Any]:
        # A data set fills in None where only other messages have the key.
        return {key: value for key, value in _without(message, "role", "content").items() if value is not None}


class ChatTemplate:
    """Writes prompts and answers, and warns once of each key that the template leaves out."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        self.tokenizer = tokenizer
        self._tried: set[tuple[str, str]] = set()
        self._marks: dict[str, list[tuple[str, str]]] = {}

    def prompt_text(self, messages: Sequence[Message], place: str) -> str:
        settings = messages.settings if isinstance(messages, Chat) else {}
        text = self._render(messages, settings, place)
        for key in self._untried("setting", (key for key in settings if settings[key] is not None)):
            if self._is_same(text, messages, _without(settings, key)):
                column = "tools" if key == "tools" else "chat_template_kwargs"
                logger.warning_once(f"The chat template writes the same prompt without {key!r}, from a row's {column}.")
        for key in self._untried("message", (key for message in messages for key in Chat.extra_keys(message))):
            if self._is_same(text, [_without(message, key) for message in messages], settings):
                logger.warning_once(f"The chat template leaves a message's {key!r} out of the prompt.")
        return text

    def answer_text(self, messages: Sequence[Message], content: str, place: str) -> str:
        """The content, with what the template makes of the other keys of its message."""
        if not (isinstance(messages, Chat) and messages.answer_keys):
            return content

        def written(keys: Message) -> str:
            answer = {**keys, "role": "assistant", "content": content}
            return self._render([*messages, answer], messages.settings, place, is_prompt=False)

        keys, prompt = messages.answer_keys, self.prompt_text(messages, place)
        whole, bare = written(keys), written({})
        is_learned = whole != bare and whole.startswith(prompt)
        for key in keys:
            if not is_learned or written(_without(keys, key)) == whole:
                logger.warning_once(f"An answer's {key!r} is not learned: the chat template has no place for it.")
        # The end token takes the place of whatever closes the template's turn, as it does for other answers.
        _, found, closing = bare.rpartition(content.strip())
        return whole.removeprefix(prompt).removesuffix(closing if found else "") if is_learned else content

    def reasoning_marks(self, messages: Sequence[Message]) -> list[tuple[str, str]]:
        """What the template writes before an answer's reasoning, and between that and its content."""
        chat = messages if isinstance(messages, Chat) else Chat(messages)
        keys = list(dict.fromkeys([*chat.answer_keys, *_REASONING_KEYS]))
        if (name := repr((keys, chat.settings))) not in self._marks:
            self._marks[name] = [marks for key in keys if (marks := self._marks_around(key, chat))]
        return self._marks[name]

    def _marks_around(self, key: str, chat: Chat) -> tuple[str, str] | None:
        answer = {"role": "assistant", "content": _CONTENT, key: _REASONING}
        try:
            prompt = self._render(chat, chat.settings, "")
            whole = self._render([*chat, answer], chat.settings, "", is_prompt=False)
        except ValueError:
            # The template takes no text under this key.
            return None
        found = re.match(f"(.*){_REASONING}(.+){_CONTENT}", whole.removeprefix(prompt), re.DOTALL)
        return (found[1].strip(), found[2].strip() or found[2]) if found and whole.startswith(prompt) else None

    def _untried(self, kind: str, keys: Iterable[str]) -> list[str]:
        untried = [key for key in dict.fromkeys(keys) if (kind, key) not in self._tried]
        self._tried.update((kind, key) for key in untried)
        return untried

    def _is_same(self, text: str, messages: Sequence[Message], settings: Mapping[str, Any]) -> bool:
        try:
            return self._render(messages, settings, "") == text
        except ValueError:
            # The template needs what was taken away.
            return False

    def _render(
        self, messages: Sequence[Message], settings: Mapping[str, Any], place: str, is_prompt: bool = True
    ) -> str:
        if self.tokenizer.chat_template is None:
            raise ValueError(
                f"{place} is a chat, but the tokenizer has no chat template. Set its `chat_template`, or call "
                "`search_transformer.tokenization.prepare_tokenizer` for a plain one."
            )
        try:
            chat = [dict(message) for message in messages]
            return str(
                self.tokenizer.apply_chat_template(chat, add_generation_prompt=is_prompt, tokenize=False, **settings)
            )
        except (TemplateError, TypeError, ValueError) as error:
            raise ValueError(
                f"{place}: the chat template refuses this chat ({str(error)!r}). Mend its turns, its `tools` or its "
                "`chat_template_kwargs`."
            ) from error


def _without(mapping: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if key not in keys}
