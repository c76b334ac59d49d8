"""Joins tokens into words, so that a name is matched and copied as one however a tokenizer splits it."""

from dataclasses import dataclass
from functools import cache

import torch
import torch.nn.functional as F
from torch import nn
from transformers import initialization as init

from ..batch import length_mask
from .tree import ByRow

# A text's hash is a polynomial, so that a word's follows from those of its tokens. The powers repeat after this many.
_BASE, _PRIME, _POWERS = 1_000_003, 2**31 - 1, 256

# The rows of what `Spellings` gives.
WORD_ID, MARK, TEXT_HASH, OTHER_FORMS, HAS_FORM, HAS_CAPITAL = 0, 1, 2, slice(6, 8), slice(8, 10), 9


@cache
def _powers() -> tuple[int, ...]:
    return tuple(pow(_BASE, exponent, _PRIME) for exponent in range(_POWERS))


def text_hash(text: str) -> int:
    return sum(ord(character) * _powers()[index % _POWERS] for index, character in enumerate(text)) % _PRIME


class Spellings(nn.Module):
    """What `read_vocabulary` found in the tokens' texts. Until then, each token is its own word and has no mark.

    Attributes:
        word_ids: (vocab_size,). The first token that spells the same word.
        marks: (vocab_size,). Each token's `Mark`.
        pieces: (vocab_size, 4). The `text_hash` and the length of its text, in lower case and without spaces; whether
            it can continue a word; and whether a word can go on after it.
        forms: (vocab_size, 4). The token that differs from it in the space before it, and the one that differs in its
            first letter's case, or itself where there is none; whether it has that space; and whether it has a capital.
    """

    word_ids: torch.Tensor
    marks: torch.Tensor
    pieces: torch.Tensor
    forms: torch.Tensor

    def __init__(self, vocab_size: int) -> None:
        super().__init__()
        for name, table in _unread(vocab_size).items():
            self.register_buffer(name, table)

    def reset_parameters(self) -> None:
        for name, table in _unread(len(self.word_ids)).items():
            init.copy_(self.get_buffer(name), table)

    def resize(self, vocab_size: int) -> None:
        kept = min(vocab_size, len(self.word_ids))
        for name, table in _unread(vocab_size).items():
            table = table.to(self.word_ids.device)
            table[:kept] = self.get_buffer(name)[:kept]
            setattr(self, name, table)
        others, own = self.forms[:, :2], torch.arange(vocab_size, device=self.forms.device)[:, None]
        others.copy_(torch.where(others < vocab_size, others, own))

    def forward(self, token_ids: torch.Tensor) -> torch.Tensor:
        """(10, *token_ids.shape). Their word ids, their marks, their pieces and their forms."""
        tables = torch.stack([self.word_ids[token_ids], self.marks[token_ids]])
        return torch.cat([tables, self.pieces[token_ids].movedim(-1, 0), self.forms[token_ids].movedim(-1, 0)])


def _unread(vocab_size: int) -> dict[str, torch.Tensor]:
    own, none = torch.arange(vocab_size), torch.zeros(vocab_size, dtype=torch.long)
    pieces, forms = torch.stack([none] * 4, dim=1), torch.stack([own, own, none, none], dim=1)
    return {"word_ids": own, "marks": none, "pieces": pieces, "forms": forms}


@dataclass
class Tokens(ByRow):
    """Right-padded tokens, and the words that they belong to. All are (rows, tokens).

    Attributes:
        continues: The token is not the first of its word.
        places: Its word's number. The padding has that of the last word.
        firsts: The index of its word's first token.
        prefixes: A hash of its word's token ids after the first, up to its own.
    """

    ids: torch.Tensor
    mask: torch.Tensor
    continues: torch.Tensor
    places: torch.Tensor
    firsts: torch.Tensor
    prefixes: torch.Tensor

    def ends(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The first and the last token of each word, and which words there are. All are (rows, words)."""
        counts = (self.mask & ~self.continues).sum(dim=1)
        mask = length_mask(counts, int(counts.max()))
        indices = torch.arange(self.ids.shape[1], device=mask.device) * self.mask
        last = torch.zeros_like(mask, dtype=torch.long).scatter_reduce(1, self.places, indices, "amax")
        return self.firsts.gather(1, last), last, mask


def join_tokens(token_ids: torch.Tensor, mask: torch.Tensor, spelled: torch.Tensor) -> Tokens:
    """`spelled` is what `Spellings` gives for the `token_ids`."""
    joins_left, joins_right = spelled[4:6].bool()
    continues = joins_left & F.pad(joins_right[:, :-1], (1, 0)) & mask
    firsts = (torch.arange(mask.shape[1], device=mask.device) * ~continues).cummax(dim=1).values
    places = ((mask & ~continues).cumsum(dim=1) - 1).clamp_min(0)
    prefixes = _running_hash((token_ids + 1) * continues, torch.ones_like(token_ids), firsts)[0]
    return Tokens(token_ids * mask, mask, continues, places, firsts, prefixes)


def word_keys(tokens: Tokens, spelled: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """For the word that ends at each token, two numbers of (rows, tokens).

    Returns:
        A key that is the same for all its spellings, and the id under which things are learned about it.
    """
    word_ids, _, hashes, lengths = spelled[:4]
    hashes, lengths = _running_hash(hashes, lengths, tokens.firsts)
    # Single letters keep their case, since A and a may be two things.
    return torch.where(lengths > 1, hashes, _PRIME + word_ids), torch.where(tokens.continues, hashes, word_ids)


def _running_hash(hashes: torch.Tensor, lengths: torch.Tensor, firsts: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """The hash and the length of each word's pieces, up to each token."""

    def since_first(values: torch.Tensor) -> torch.Tensor:
        total = values.cumsum(dim=1)
        return total - (total - values).gather(1, firsts)

    so_far = since_first(lengths)
    powers = torch.tensor(_powers(), device=hashes.device)[(so_far - lengths) % _POWERS]
    return since_first(hashes * powers % _PRIME) % _PRIME, so_far
