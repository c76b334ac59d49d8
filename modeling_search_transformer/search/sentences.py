"""Where a prompt's sentences end, and which of them asks the question."""

import re
from enum import IntEnum

import torch

# The question is looked for within this many places of its question mark, and of the prompt's start and end.
QUESTION_TOKENS = 16
# A question may go on for this many places after its mark.
AFTER_QUESTION = 4
# Within a sentence, a link reaches this far.
FARTHEST = 32
# The places of the sentence that asks count this many times.
ASKING_WEIGHT = 3
# In a prompt that has no marks, this many of the last places stand for that sentence.
_LAST_TOKENS = 8
# A sentence of more places is taken for a list.
_LONGEST = 64


class Mark(IntEnum):
    """The punctuation that a token ends with."""

    NONE = 0
    COMMA = 1
    FULL_STOP = 2
    QUESTION_MARK = 3


_PATTERNS = {
    Mark.QUESTION_MARK: r"[?\uff1f\u061f]\W*$",
    Mark.FULL_STOP: r"[.!\u3002\uff01\u0964]\W*$|\n",
    Mark.COMMA: r"[,;\uff0c\uff1b\u3001]\W*$",
}


def mark_of(text: str) -> Mark:
    return next((mark for mark, pattern in _PATTERNS.items() if re.search(pattern, text)), Mark.NONE)


def number_sentences(marks: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """(batch, length), from 0. Commas end sentences too, in a very long one or a prompt with no full stop."""

    def number(ends: torch.Tensor) -> torch.Tensor:
        return (ends.cumsum(dim=1) - ends.long()) * mask

    ends = marks >= Mark.FULL_STOP
    is_list = ~(marks == Mark.FULL_STOP).any(dim=1, keepdim=True) | (group_sizes(number(ends), mask) > _LONGEST)
    return number(ends | (is_list & (marks == Mark.COMMA)))


def group_sizes(groups: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """(batch, length). How many places of the `mask` have the same number as each."""
    return torch.zeros_like(groups).scatter_add(1, groups, mask.long()).gather(1, groups)


def _question_end(marks: torch.Tensor, mask: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The place of the last question mark, or else the last place, and whether there is no mark. Both (batch, 1)."""
    places = torch.arange(marks.shape[1], device=marks.device)
    mark = torch.where(marks == Mark.QUESTION_MARK, places, -1).amax(dim=1, keepdim=True)
    return torch.where(mark < 0, mask.sum(dim=1, keepdim=True) - 1, mark), mark < 0


def asking_sentence(marks: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """(batch, length). True throughout the sentence with the last question mark, or else the last sentence."""
    sentences, (end, _) = number_sentences(marks, mask), _question_end(marks, mask)
    return mask & (sentences == sentences.gather(1, end))


def find_question(
    marks: torch.Tensor, sentences: torch.Tensor, mask: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """The question ends at the last question mark, or else with the prompt. All are (batch, length), right-padded.

    Returns:
        `Places.question`, and each place's distance from the question's end, as an index.
    """
    places, last = torch.arange(mask.shape[1], device=mask.device), mask.sum(dim=1, keepdim=True) - 1
    end, is_unmarked = _question_end(marks, mask)
    to_end = end - places
    asks = (sentences == sentences.gather(1, end)) & (to_end < 2 * QUESTION_TOKENS)
    asks = asks | ((to_end < 0) & (last - end <= AFTER_QUESTION))
    # With no question mark, the first sentence may ask as well as the last.
    asks = asks | (is_unmarked & (sentences == 0) & (places < 2 * QUESTION_TOKENS))
    asks = torch.where(marks.any(dim=1, keepdim=True), asks, to_end < _LAST_TOKENS)
    is_near = (to_end >= -AFTER_QUESTION) & (to_end < QUESTION_TOKENS)
    may_ask = is_near | (torch.minimum(places, last - places) < QUESTION_TOKENS)
    question = torch.where(asks, ASKING_WEIGHT, may_ask.long()) * mask
    return question, torch.where(is_near, to_end, QUESTION_TOKENS) + AFTER_QUESTION
