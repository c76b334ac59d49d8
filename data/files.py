"""Records of any source into rows of text."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from ..tokenization.context import CONTEXT_COLUMNS, context_columns, with_context
from .answer_sets import ANSWERS, answer_list
from .cells import CellReader
from .chats import TEMPLATE_COLUMNS, VERDICT_COLUMNS, check_is_to_be_learned, split_turns, with_system
from .columns import Columns, missing_column, plain_name, usual_value
from .rows import MAX_ROW_LENGTH, PLACE, Records, Row, listed, logger, printable
from .sources import path_records

# pandas writes whole numbers as `3.0` in a column that has gaps.
_INTEGER = re.compile(r"\s*(-?\d{1,99})(?:[.,]0{1,2})?\s*")


def read_rows(
    path: str | os.PathLike,
    prompt_column: str | None = None,
    completion_column: str | None = None,
    text_column: str | None = None,
    integer_columns: Sequence[str] = (),
    answers: bool = True,
    *,
    context_column: str | None = None,
    split: str = "train",
    sheet_name: str | None = None,
    encoding: str | None = None,
) -> list[Row]:
    """Read a file in any format of `docs/data.md`, or a saved `datasets` folder. `0.50` stays "0.50".

    Columns that are not named are looked for under their usual names.

    Args:
        integer_columns: Further columns that every row must have. `difficulty` is kept too, where it is an integer.
        answers: Whether a prompt needs a completion.
        context_column: That of the facts, which are put before the prompt. With "", none are.
        split: The one to read from a folder that has several.
        sheet_name: The one to read from a workbook that has several.
        encoding: That of a text file which is not UTF-8, UTF-16 or Windows-1252, such as "shift_jis".

    Returns:
        Rows with `prompt` and `completion`, or with `text`. A chat gives a row for each assistant turn, whose prompt is
        a list of messages, with the chat's `tools` and `chat_template_kwargs`. Each row also records its file and line,
        for error messages.
    """
    columns = Columns(prompt_column, completion_column, text_column, answers, context=context_column)
    records = path_records(path, columns, split, sheet_name, encoding)
    return list(to_rows(records, columns, str(path), integer_columns))


def to_rows(records: Records, columns: Columns, name: str, integer_columns: Sequence[str] = ()) -> Iterator[Row]:
    """One at a time, so that a file of any length fits. `name` is the source's, for messages."""
    reader = None
    for place, record in records:
        if all(value is None or value == "" for value in record.values()):
            continue
        reader = reader or _RowReader(columns, columns.require(list(record), place), integer_columns)
        row = reader.read(record, place)
        if "messages" in row and not columns.answers:
            messages = row.pop("messages")
            yield {"prompt": messages[:-1] if messages[-1]["role"] == "assistant" else messages, **row}
        else:
            yield from map(dict, split_turns(row, place))
    if reader is None:
        raise ValueError(f"{name} has no rows. Write a header and a row under it, or a JSON object on each line.")


class _RowReader:
    """Reads the columns that the first record gave a role, and names each other column when it first appears."""

    def __init__(self, columns: Columns, roles: dict[str, str], integer_columns: Sequence[str]) -> None:
        self.columns, self.roles, self.integer_columns = columns, roles, integer_columns
        self._cells = CellReader()
        self._named: set[str] = set()
        # Any row may have an `input`, even where the first has none.
        self._has_input = not columns.prompt and plain_name(roles.get("prompt")) == "instruction"

    def read(self, record: dict[str, Any], place: str) -> Row:
        names, unread = _by_plain_name(tuple(record)), dict(record)

        def take(column: str) -> Any:
            column = column if column in record else names.get(plain_name(column), column)
            unread.pop(column, None)
            return record.get(column)

        row: Row = {}
        for role, column in self.roles.items():
            if role == "completion" and self._read_answers(take, row, place):
                continue
            if role != "input" and column not in record and plain_name(column) not in names:
                raise missing_column(place, column, role, record)
            row[role] = self._cells.read(take(column), column, role, place)
        if self._has_input and "input" not in row and names.get("input") in unread:
            row["input"] = self._cells.read(take("input"), "input", "input", place)
        role = "messages" if "messages" in row else "prompt"
        context = self._context(record, unread, row.get(role), row.get("completion"), place) if role in row else {}
        if isinstance(row.get(role), list):
            for column in TEMPLATE_COLUMNS:
                if value := self._cells.read(take(column), column, column, place):
                    row[column] = value
            row[role] = with_system(row[role], self._cells.read(take("system"), "system", "system", place), place)
            if self.columns.answers:
                check_is_to_be_learned({name: record.get(names.get(name, name)) for name in VERDICT_COLUMNS}, place)
        if (extra := row.pop("input", "")).strip():
            if not isinstance(row["prompt"], str):
                raise ValueError(f"{place}: an `input` cannot follow a list of messages. Write it into the last one.")
            row["prompt"] = f"{row['prompt']}\n\n{extra}"
        if context:
            row[role] = with_context(row[role], context, place)
        if sum(len(value) if isinstance(value, str) else len(repr(value)) for value in row.values()) > MAX_ROW_LENGTH:
            raise ValueError(f"{place}: the row's text has over {MAX_ROW_LENGTH:,} characters. Shorten or split it.")

        for column in dict.fromkeys(("difficulty", *self.integer_columns)):
            value = take(column)
            if isinstance(value, str) and (number := _INTEGER.fullmatch(value)):
                row[column] = int(number[1])
            elif column in self.integer_columns:
                raise ValueError(f"{place}: {column!r} must hold an integer, but is {value!r:.60}.")
            elif value is not None and str(value).strip() and self._is_new(column):
                logger.warning(f"{place}: a {column} that is no integer, such as {str(value)!r:.40}, is not read.")

        others = [
            column.strip() or "a column with no name" for column, value in unread.items() if column.strip() or value
        ]
        if others := list(filter(self._is_new, others)):
            logger.warning(
                f"{place}: reading {printable(' and '.join([*context, *self.roles.values()]))}, and not "
                f"{listed(others)}. To read others, name them with --context_column, --prompt_column and "
                "--completion_column."
            )
        return {**row, PLACE: place}

    def _read_answers(self, take: Callable[[str], Any], row: Row, place: str) -> bool:
        """Any row may have a list of `answers` or one answer, whichever the first has. Says whether that is read."""
        column = self.roles["completion"]
        own, listed_ = take(column), None if self.columns.completion else take(ANSWERS)
        is_list = plain_name(column) == ANSWERS
        if is_list or (
            isinstance(own, list) and self.columns.completion and not any(isinstance(each, dict) for each in own)
        ):
            own, listed_ = None if self.columns.completion else take("completion"), own
        if listed_ in (None, ""):
            if is_list:
                row["completion"] = self._cells.read(own, column, "completion", place)
            return is_list
        row["completion"] = self._cells.read(own, column, "completion", place)
        row[ANSWERS] = answer_list(self._cells.read(listed_, ANSWERS, "context", place), ANSWERS, place)
        return True

    def _context(self, record: Row, unread: Row, prompt: Any, answer: Any, place: str) -> dict[str, Any]:
        """Take the columns of facts out of `unread`. Any row may have one, even where the first has none."""
        names, wanted = _by_plain_name(tuple(unread)), self.columns.context
        if wanted is None:
            present = {name: unread[names[name]] for name in CONTEXT_COLUMNS if name in names}
            answer = usual_value(record, "completion") if answer is None and "text" in present else answer
            found = [names[name] for name in context_columns(present, prompt, answer)]
        else:
            found = [wanted if wanted in unread else names.get(plain_name(wanted), wanted)] if wanted else []
            if wanted and found[0] not in unread:
                raise missing_column(place, wanted, "context", record)
        return {column: self._cells.read(unread.pop(column), column, "context", place) for column in found}

    def _is_new(self, column: str) -> bool:
        is_new = column not in self._named
        self._named.add(column)
        return is_new


@lru_cache(maxsize=16)
def _by_plain_name(names: tuple[str, ...]) -> dict[str, str]:
    return {plain_name(name): name for name in reversed(names)}
