"""Which columns hold the prompt, its facts and the answer."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .rows import listed

_PROMPTS = ("prompt", "question", "instruction", "input", "problem", "query")
_ANSWERS = ("completion", "answer", "output", "response", "target")
_ANSWER_LISTS = ("answers",)
CHAT_COLUMNS = ("messages", "conversations")
USUAL_NAMES = {*_PROMPTS, *_ANSWERS, *_ANSWER_LISTS, *CHAT_COLUMNS, "text"}
_NAMED_ROLES = ("prompt", "completion", "text", "context")


def plain_name(name: object) -> str:
    return " ".join(str(name).replace("\ufeff", "").replace("\u200b", "").split()).casefold()


@dataclass(frozen=True)
class Columns:
    """What the user asked for. A column that is not named is looked for under its usual names.

    Attributes:
        context: The column of facts that stand before the prompt. "" stands for none.
        answers: Whether a prompt needs a completion.
        plain_text: Whether rows of text with no answer will do in its place.
    """

    prompt: str | None = None
    completion: str | None = None
    text: str | None = None
    answers: bool = True
    plain_text: bool = True
    context: str | None = None

    def __post_init__(self) -> None:
        if self.text and (self.prompt or self.completion or self.context):
            raise ValueError(
                "Set either --text_column, or --prompt_column, --completion_column and --context_column, but not both "
                "kinds."
            )

    def find(self, names: Sequence[str], place: str) -> dict[str, str] | None:
        """The name of the column for each role, or None if a role has none. Raises where two would do."""
        if self.text:
            return _only({"text": _matches(names, self.text)}, place)
        prompts = _matches(names, self.prompt) if self.prompt else _usual(names, _PROMPTS)
        answers = _matches(names, self.completion) if self.completion else _usual(names, _ANSWERS)
        answers = answers or ([] if self.completion else _usual(names, _ANSWER_LISTS))
        context = _matches(names, self.context) if self.context else []
        prompts = [name for name in prompts if self.prompt or name not in answers + context]
        answers = [name for name in answers if self.completion or name not in prompts]
        texts = [name for name in _matches(names, "text") if name not in answers + context]
        roles = {"prompt": prompts, **({"completion": answers} if self.answers else {})}
        if not self.prompt and sorted(map(plain_name, prompts)) == ["input", "instruction"]:
            roles |= {"prompt": _matches(names, "instruction"), "input": _matches(names, "input")}
        text_as_prompt = {**roles, "prompt": [] if self.prompt else texts}
        if self.prompt or self.completion:
            return _only(roles, place) or _only(text_as_prompt, place)

        # A prompt whose answer was not found is no reason to fall back on some other column of text.
        as_text = {"text": texts if self.plain_text and not (prompts or self.context) else []}
        kinds = roles, {"messages": _usual(names, CHAT_COLUMNS)}, text_as_prompt, as_text
        return next(filter(None, (_only(kind, place) for kind in kinds)), None)

    def require(self, names: Sequence[str], place: str) -> dict[str, str]:
        if roles := self.find(names, place):
            return roles
        found = listed(name for name in names if name.strip())
        for role in _NAMED_ROLES:
            if (name := getattr(self, role)) and not _matches(names, name):
                raise missing_column(place, name, role, names)
        flags = "--prompt_column" + " and --completion_column" * self.answers
        raise ValueError(
            f"{place}: cannot tell which columns to read. Those found are: {found}. Name them with {flags}"
            f"{', or plain text with --text_column' * (self.answers and self.plain_text)}. If that is a row of data, "
            "add a header above it, such as `question,answer`."
        )


def usual_value(record: Mapping[str, Any], role: str) -> Any:
    """The "prompt" or the "completion" under any of its usual names, or None."""
    names = _usual(list(record), _PROMPTS if role == "prompt" else _ANSWERS)
    return record[names[0]] if names else None


def missing_column(place: str, column: str, role: str, names: Iterable[str]) -> ValueError:
    way_out = f"Name the right one with --{role}_column." if role in _NAMED_ROLES else "Add it."
    return ValueError(f"{place}: there is no column {column!r}. The row has: {listed(names)}. {way_out}")


def _matches(names: Sequence[str], wanted: str) -> list[str]:
    exact = [name for name in names if name == wanted]
    return exact or [name for name in names if plain_name(name) == plain_name(wanted)]


def _usual(names: Sequence[str], usual: Sequence[str]) -> list[str]:
    """The first usual name is the project's own, and wins over the others."""
    return _matches(names, usual[0]) or [name for name in names if plain_name(name) in usual]


def _only(roles: dict[str, list[str]], place: str) -> dict[str, str] | None:
    if not all(roles.values()):
        return None
    for role, names in roles.items():
        if len(names) > 1:
            way_out = f"Name one with --{role}_column." if len(set(names)) > 1 else "Rename one."
            raise ValueError(f"{place}: the {role} could be the column {' or '.join(map(repr, names))}. {way_out}")
    return {role: names[0] for role, names in roles.items()}
