"""One pass over a data set before it is used, so that a bad row stops a run at its start and not hours in."""

import zlib
from array import array
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..tokenization.spacing import even_out
from .answer_sets import ANSWERS
from .chats import COMPLETION_KEYS, all_turns
from .collator import IGNORE_INDEX, DataCollatorForSearch
from .rows import PLACE, logger


@dataclass
class Survey:
    """Counts over a data set.

    Attributes:
        misspelt_answers: Answers that the tokenizer cannot write as they are, so that they can never match.
        longest_answer: In tokens, with the end token. Plain text counts whole.
        fingerprint: Changes with any token or label, and with the order of the rows.
        lengths: In tokens, of each row, or of each turn of a chat.
    """

    rows: int = 0
    tokens: int = 0
    unknown_tokens: int = 0
    misspelt_answers: int = 0
    longest_answer: int = 0
    fingerprint: int = 0
    lengths: array = field(default_factory=lambda: array("I"))


def survey_rows(
    rows: Iterable[Mapping[str, Any]],
    collator: DataCollatorForSearch,
    check_lengths: Callable[[str, int, int], None],
    name: str,
) -> Survey:
    """Encode every row, raise on the first bad one, and warn of what the tokenizer loses.

    Args:
        check_lengths: Takes a row's place, its prompt's length and its answer's, and raises if they do not fit.
        name: Of the data set, for messages.
    """
    survey = Survey()
    first_unknown = first_misspelt = ""
    for row in all_turns(rows):
        place = row[PLACE]
        ids, labels = collator.encode(row, place)
        answer = [label for label in labels if label != IGNORE_INDEX]
        check_lengths(place, len(ids) - len(answer), len(answer))
        survey.rows += 1
        survey.lengths.append(len(ids))
        survey.tokens += len(ids)
        survey.longest_answer = max(survey.longest_answer, len(answer))
        survey.fingerprint = zlib.crc32(
            repr((ids, len(answer), *(row.get(ANSWERS) or ()))).encode(), survey.fingerprint
        )
        if unknown := collator.codec.count_unknown(ids):
            survey.unknown_tokens += unknown
            first_unknown = first_unknown or place
        completion = row.get("completion")
        # The chat template may write more than the content, and says so itself.
        is_plain = isinstance(completion, str) and not row.get(COMPLETION_KEYS)
        if is_plain and even_out(decoded := collator.codec.decode_answer(answer)) != even_out(str(completion)):
            survey.misspelt_answers += 1
            first_misspelt = first_misspelt or f"{place}: {completion!r:.60} becomes {decoded!r:.60}"

    if survey.unknown_tokens:
        logger.warning(
            f"{name}: {survey.unknown_tokens} of {survey.tokens} tokens are unknown to the tokenizer (first in "
            f"{first_unknown}). A BPE tokenizer has no unknown tokens."
        )
    if survey.misspelt_answers:
        logger.warning(
            f"{name}: the tokenizer cannot spell {survey.misspelt_answers} of {survey.rows} answers, so they can never "
            f"match exactly ({first_misspelt})."
        )
    return survey
