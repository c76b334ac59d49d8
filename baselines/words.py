"""A baseline's reading of a prompt: each token with its neighbours, its other mentions, and the question's place."""

import re
from typing import Any

import torch
from torch import nn
from transformers import initialization as init

from ..batch import gather_tokens
from ..blocks.stack import fit_width, normalize
from ..blocks.token_mixing import TokenMixing
from ..checkpoint.vocabulary import texts_of_tokens

_WORDS_BEFORE, _WORDS_AFTER = 6, 5
# Places are told apart this near to the prompt's ends and to its question mark, and this far after that mark.
_NEAR, _AFTER_QUESTION = 16, 4
# The prompt's ends mostly hold facts, which positions at full scale would blur.
_ENDS_SCALE = 0.2
_QUESTION_MARK = 3


def _feed_forward(input_size: int, width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(input_size, 2 * width), nn.GELU(), nn.Linear(2 * width, width))


class Spellings(nn.Module):
    """Until it has read a tokenizer, each token is its own word and has no mark.

    Attributes:
        word_ids: (vocab_size,). The first token that spells the same word.
        marks: (vocab_size,). `_QUESTION_MARK` for a token that ends with one.
    """

    word_ids: torch.Tensor
    marks: torch.Tensor

    def __init__(self, vocab_size: int) -> None:
        super().__init__()
        self.register_buffer("word_ids", torch.arange(vocab_size))
        self.register_buffer("marks", torch.zeros(vocab_size, dtype=torch.long))

    def reset_parameters(self) -> None:
        init.copy_(self.word_ids, torch.arange(len(self.word_ids)))
        init.zeros_(self.marks)

    def resize(self, vocab_size: int) -> None:
        new = Spellings(vocab_size).to(self.word_ids.device)
        for name, table in new.named_buffers():
            setattr(self, name, torch.cat([self.get_buffer(name)[:vocab_size], table[len(self.get_buffer(name)) :]]))

    def read(self, tokenizer: Any) -> None:
        firsts: dict[str, int] = {}
        for token, text in texts_of_tokens(tokenizer).items():
            self.marks[token] = _QUESTION_MARK * bool(re.search(r"[?\uff1f\u061f]\W*$", text))
            # A part of a character has no text of its own. Single letters keep their case: A and a may be two things.
            if (word := text.strip()) and "\ufffd" not in word:
                self.word_ids[token] = firsts.setdefault(word.casefold() if len(word) > 1 else word, token)


class TokenReading(nn.Module):
    def __init__(self, vocab_size: int, width: int) -> None:
        super().__init__()
        self.width, self.spellings = width, Spellings(vocab_size)
        self.from_start, self.from_end = (nn.Embedding(_NEAR + 1, width) for _ in range(2))
        self.from_question = nn.Embedding(_AFTER_QUESTION + _NEAR + 1, width)
        self.token_mixing = TokenMixing(width, _WORDS_BEFORE, _WORDS_AFTER)
        self.alone = _feed_forward(width, width)
        self.mention = nn.Linear(width, width)
        self.together = _feed_forward(2 * width, width)

    def forward(self, embeddings: torch.Tensor, mask: torch.Tensor, token_ids: torch.Tensor) -> torch.Tensor:
        """(batch, length, width), for right-padded prompts. `embeddings` is (batch, length, hidden_size)."""
        places, last = torch.arange(mask.shape[1], device=mask.device), mask.sum(dim=1, keepdim=True) - 1
        mark = torch.where((self.spellings.marks[token_ids] == _QUESTION_MARK) & mask, places, -1).amax(1, keepdim=True)
        to_question = torch.where(mark < 0, last, mark) - places
        to_question = torch.where(to_question < -_AFTER_QUESTION, _NEAR, to_question.clamp_max(_NEAR))
        ends = self.from_start(places.clamp_max(_NEAR)) + self.from_end((last - places).clamp(0, _NEAR))
        states = (
            fit_width(embeddings, self.width) + _ENDS_SCALE * ends + self.from_question(to_question + _AFTER_QUESTION)
        )
        states = states * mask[..., None]
        states = (states + self.token_mixing(states)) / 2
        states = normalize(states + self.alone(normalize(states)))

        # The largest value of each feature, so that one mention in the question marks all the others.
        ranked, order = self.spellings.word_ids[token_ids].masked_fill(~mask, -1).sort(dim=1)
        words = torch.empty_like(order).scatter_(1, order, (ranked.diff(dim=1, prepend=ranked[:, :1]) != 0).cumsum(1))
        features = self.mention(states).relu()
        pooled = torch.zeros_like(features).scatter_reduce(1, words[..., None].expand_as(features), features, "amax")
        return normalize(states + self.together(torch.cat([states, gather_tokens(pooled, words)], dim=-1)))
