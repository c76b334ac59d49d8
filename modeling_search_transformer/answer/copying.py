"""Copies a word as a whole: it is chosen at its first token, with the space and the case that the answer needs."""

from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import nn

from ..batch import gather_tokens, length_mask
from ..blocks.stack import through
from ..search.words import Tokens, join_tokens
from .columns import Columns


def read_answer(spellings: nn.Module, ids: torch.Tensor, prompt_length: torch.Tensor, length: torch.Tensor) -> Tokens:
    """The tokens of `ids`, (batch, positions), that follow each row's prompt. There is at least one column."""
    mask = length_mask(length - prompt_length, max(int((length - prompt_length).max()), 1))
    positions = prompt_length[:, None] + torch.arange(mask.shape[1], device=mask.device)
    answer = ids.gather(1, positions * mask) * mask
    return join_tokens(answer, mask, through(spellings, answer))


def words_begun(answer: Tokens, done: torch.Tensor) -> torch.Tensor:
    """(batch, length). How many words begin in the answer's first `done` tokens."""
    return F.pad(answer.places + 1, (1, 0)).gather(1, done)


def sum_by(values: torch.Tensor, index: torch.Tensor, count: int) -> torch.Tensor:
    """Sum (batch, groups, length, sources) into `count` bins, by the sources' `index`, (batch, sources)."""
    return values.new_zeros(*values.shape[:3], count).scatter_add(3, index[:, None, None].expand_as(values), values)


@dataclass
class Forms:
    """How a copied token changes: first in the space before it, and then in its first letter's case.

    Attributes:
        others: (2, columns). What each change makes of each column.
        chances: (2, batch, length, columns). That the change is made.
    """

    others: torch.Tensor
    chances: torch.Tensor

    @classmethod
    def of(cls, logits: torch.Tensor, others: torch.Tensor, has_form: torch.Tensor) -> Self:
        """`logits`, (batch, length, 4), are of adding a space, dropping one, making a capital and undoing one."""
        adds, drops = logits.float().sigmoid().unflatten(2, (2, 2)).permute(3, 2, 0, 1)[..., None]
        return cls(others, torch.where(has_form[:, None, None].bool(), drops, adds))

    def change(self, copied: torch.Tensor) -> torch.Tensor:
        """Probabilities of (batch, groups, length, columns), before the changes and after them."""
        for others, chances in zip(self.others, self.chances, strict=True):
            moved = copied * chances[:, None]
            copied = copied - moved + moved.gather(3, others.expand_as(moved))
        return copied

    def leading_to(self, wanted: torch.Tensor, at: torch.Tensor) -> torch.Tensor:
        """(batch, length, columns). The chance that each becomes `wanted` in the predictions `at`, (batch, length)."""
        leads = F.one_hot(wanted, self.others.shape[1]).float()
        for others, chances in zip(self.others.flip(0), self.chances.flip(0), strict=True):
            leads = leads.lerp(leads[..., others], gather_tokens(chances, at))
        return leads


@dataclass
class Spelling:
    """The word that an answer is in the middle of, before each of the tokens that are predicted.

    Attributes:
        starts: (batch, length). Which prediction gave the word's first token.
        first_ids: (batch, length). That token.
        matches: (batch, length, prompt tokens). After its first token and up to this, the word is the answer's.
        is_open: As in `Columns`.
    """

    prompt: Tokens
    starts: torch.Tensor
    first_ids: torch.Tensor
    matches: torch.Tensor
    is_open: bool = False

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

    def among(self, columns: Columns) -> Self:
        """With columns in place of token ids."""
        prompt = replace(self.prompt, ids=columns.index(self.prompt.ids))
        return replace(self, prompt=prompt, first_ids=columns.index(self.first_ids), is_open=columns.is_open)

    def leads(self, forms: Forms, place_ids: torch.Tensor) -> torch.Tensor:
        """(batch, 1, length, places). The chance that a copy of each place starts with the word's first token."""
        chances = forms.leading_to(self.first_ids, self.starts)
        return chances.gather(2, place_ids[:, None].expand(-1, chances.shape[1], -1))[:, None]

    def at_starts(self, values: torch.Tensor) -> torch.Tensor:
        """(batch, groups, length, ...), each prediction's replaced by that of the one which began its word."""
        return gather_tokens(values.transpose(1, 2), self.starts).transpose(1, 2)

    def of_first(self, probs: torch.Tensor) -> torch.Tensor:
        """(batch, groups, length, columns) -> (batch, groups, length, 1). That of the word's first token."""
        rows = torch.arange(len(probs), device=probs.device)[:, None]
        first = probs[rows, :, self.starts, self.first_ids] + self.is_open * probs[rows, :, self.starts, -1]
        return first.mT[..., None] + 1e-12

    def go_on(self, fresh: torch.Tensor, origins: torch.Tensor) -> torch.Tensor:
        """The next token's probabilities, given which words the tokens so far can have come from.

        Args:
            fresh: (batch, groups, length, columns). Its probabilities if no word is being copied.
            origins: (batch, groups, length, places). The chance that the word's first token was copied from each.
        """
        (_, groups, length, _), prompt = fresh.shape, self.prompt
        sources = origins.gather(3, prompt.places[:, None, None].expand(-1, groups, length, -1)) * self.matches[:, None]
        written = (1 - origins.sum(dim=3, keepdim=True)).clamp_min(1e-6)
        has_next, next_ids = (F.pad(each[:, 1:], (0, 1))[:, None, None] for each in (prompt.continues, prompt.ids))
        goes_on = sources * has_next / (sources.sum(dim=3, keepdim=True) + written)
        ends = (1 - goes_on.sum(dim=3, keepdim=True)).clamp_min(1e-6)
        return (ends * fresh).scatter_add(3, next_ids.expand_as(goes_on), goes_on)
