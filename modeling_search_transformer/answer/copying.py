"""Copies a word of several tokens: it is chosen once, at its first token, and the rest follow."""

from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import nn

from ..batch import length_mask
from ..blocks.stack import through
from ..search.words import Tokens, join_tokens


def read_answer(spellings: nn.Module, ids: torch.Tensor, prompt_length: torch.Tensor, length: torch.Tensor) -> Tokens:
    """The tokens of `ids`, (batch, positions), that follow each row's prompt. There is at least one column."""
    mask = length_mask(length - prompt_length, max(int((length - prompt_length).max()), 1))
    positions = prompt_length[:, None] + torch.arange(mask.shape[1], device=mask.device)
    answer = ids.gather(1, positions * mask) * mask
    return join_tokens(answer, mask, through(spellings, answer))


def words_begun(answer: Tokens, done: torch.Tensor) -> torch.Tensor:
    """(batch, length). How many words begin in the answer's first `done` tokens."""
    return F.pad(answer.places + 1, (1, 0)).gather(1, done)


@dataclass
class Spelling:
    """The word that an answer is in the middle of, before each of the tokens that are predicted.

    Attributes:
        starts: (batch, length). Which prediction gave the word's first token.
        first_ids: (batch, length). That token.
        matches: (batch, length, prompt tokens). Up to this token, the prompt's word is spelled as the answer's.
    """

    prompt: Tokens
    starts: torch.Tensor
    first_ids: torch.Tensor
    matches: torch.Tensor

    @classmethod
    def of(cls, prompt: Tokens, answer: Tokens, done: torch.Tensor) -> Self | None:
        """For the predictions that follow `done`, (batch, length), tokens of the `answer`. None if no word is long."""
        if not prompt.continues.any():
            return None
        last = (done - 1).clamp_min(0)
        starts, prefixes = answer.firsts.gather(1, last), answer.prefixes.gather(1, last)
        matches = (prefixes[..., None] == prompt.prefixes[:, None]) & prompt.mask[:, None] & (done > 0)[..., None]
        return cls(prompt, starts, answer.ids.gather(1, starts), matches)

    def after_starts(self) -> Self:
        """For twice as many predictions: first those that `starts` names, of which only the choices count."""
        starts = torch.arange(self.starts.shape[1], device=self.starts.device).expand_as(self.starts)
        return type(self)(self.prompt, starts.repeat(1, 2), self.first_ids.repeat(1, 2), self.matches.repeat(1, 2, 1))

    def go_on(self, fresh: torch.Tensor, written: torch.Tensor, copied: torch.Tensor) -> torch.Tensor:
        """The next token's probabilities, given which words the tokens so far can have come from.

        Args:
            fresh: (batch, groups, length, vocab_size). Its probabilities if no word is being copied.
            written: The part of `fresh` that copies nothing.
            copied: (batch, groups, length, places). The rest, by the word that it copies.
        """
        (batch, groups, length, _), prompt = fresh.shape, self.prompt
        rows = torch.arange(batch, device=fresh.device)[:, None]
        sources = copied[rows, :, self.starts].transpose(1, 2)
        sources = sources.gather(3, prompt.places[:, None, None].expand(-1, groups, length, -1)) * self.matches[:, None]
        own = written[rows, :, self.starts, self.first_ids].mT[..., None]
        has_next, next_ids = (F.pad(each[:, 1:], (0, 1))[:, None, None] for each in (prompt.continues, prompt.ids))
        goes_on = sources * has_next / (sources.sum(dim=3, keepdim=True) + own + 1e-12)
        ends = (1 - goes_on.sum(dim=3, keepdim=True)).clamp_min(0)
        return (ends * fresh).scatter_add(3, next_ids.expand_as(goes_on), goes_on)
