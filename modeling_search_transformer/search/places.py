"""The prompt as pointer actions see it: a state for each place, and which places hold the same word."""

from dataclasses import dataclass

import torch
from torch import nn
from transformers import initialization as init

from ..batch import gather_tokens
from ..blocks.stack import fit_width, normalize, through
from ..blocks.token_mixing import TokenMixing
from .sentences import AFTER_QUESTION, QUESTION_TOKENS, find_question, group_sizes, number_sentences
from .tree import ByRow

# The prompt's ends mostly hold facts, which positions at full scale would blur.
_ENDS_SCALE = 0.2
# A word that is mentioned only once links to nothing, so it counts this much as a place to start from.
_LONE_WEIGHT = 0.2


@dataclass
class Places(ByRow):
    """A batch of right-padded prompts. All are (rows, places, ...).

    Attributes:
        question: How likely the place is to be part of the question, as a whole number. 0 for most places.
        sentences: Numbers the sentences of each row. The padding has 0.
        mentions: How many places hold the same word.
        words: Numbers the distinct words of each row. The padding has a number of its own.
        word_ids: Each place's word in the vocabulary: one id for all its spellings.
    """

    states: torch.Tensor
    token_ids: torch.Tensor
    mask: torch.Tensor
    question: torch.Tensor
    sentences: torch.Tensor
    mentions: torch.Tensor
    words: torch.Tensor
    word_ids: torch.Tensor

    @property
    def starts(self) -> torch.Tensor:
        """How good a start for a path each place is."""
        return self.question * torch.where(self.mentions > 1, 1.0, _LONE_WEIGHT)


def _feed_forward(input_size: int, width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(input_size, 2 * width), nn.GELU(), nn.Linear(2 * width, width))


def number_words(word_ids: torch.Tensor) -> torch.Tensor:
    """Number the distinct values of each row of (batch, length), from 0."""
    ranked, order = word_ids.sort(dim=1)
    numbers = (ranked.diff(dim=1, prepend=ranked[:, :1]) != 0).cumsum(dim=1)
    return torch.empty_like(numbers).scatter_(1, order, numbers)


class Spellings(nn.Module):
    """What `read_vocabulary` found in the tokens' texts. Until then, each token is its own word and has no mark.

    Attributes:
        word_ids: (vocab_size,). The first token that spells the same word.
        marks: (vocab_size,). Each token's `Mark`.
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
        word_ids = torch.arange(vocab_size, device=self.word_ids.device)
        word_ids[: len(self.word_ids)] = self.word_ids[:vocab_size]
        self.word_ids, self.marks = word_ids, nn.functional.pad(self.marks, (0, vocab_size - len(self.marks)))

    def forward(self, token_ids: torch.Tensor) -> torch.Tensor:
        """(2, *token_ids.shape). Their word ids and their marks."""
        return torch.stack([self.word_ids[token_ids], self.marks[token_ids]])


class PlaceReading(nn.Module):
    """Mixes each token with its neighbours, and then with the other mentions of its word."""

    def __init__(self, vocab_size: int, width: int, before: int, after: int) -> None:
        """A place sees `before` tokens up to its own, and `after` more."""
        super().__init__()
        self.width, self.spellings = width, Spellings(vocab_size)
        self.from_start, self.from_end = (nn.Embedding(QUESTION_TOKENS + 1, width) for _ in range(2))
        self.from_question = nn.Embedding(AFTER_QUESTION + QUESTION_TOKENS + 1, width)
        self.token_mixing = TokenMixing(width, before, after)
        self.alone = _feed_forward(width, width)
        self.mention = nn.Linear(width, width)
        self.together = _feed_forward(2 * width, width)

    def forward(self, embeddings: torch.Tensor, mask: torch.Tensor, token_ids: torch.Tensor | None) -> Places:
        """`embeddings` is (batch, length, hidden_size), and the others are (batch, length)."""
        if token_ids is None:
            raise ValueError(
                "A pointer search matches and copies tokens, so it needs `input_ids`, not `inputs_embeds`."
            )
        word_ids, marks = through(self.spellings, token_ids * mask)
        words = number_words(word_ids.masked_fill(~mask, -1))
        sentences = number_sentences(marks * mask, mask)
        question, to_question = find_question(marks * mask, sentences, mask)
        # Not a learned projection, whose drift would undo what has been learned about each word.
        alone = fit_width(embeddings, self.width)
        to_start = torch.arange(mask.shape[1], device=mask.device)
        to_end = mask.sum(dim=1, keepdim=True) - 1 - to_start
        to_start, to_end = (distance.clamp(0, QUESTION_TOKENS) for distance in (to_start, to_end))
        ends = _ENDS_SCALE * (through(self.from_start, to_start) + through(self.from_end, to_end))
        states = (alone + ends + through(self.from_question, to_question)) * mask[..., None]
        states = (states + through(self.token_mixing, states)) / 2
        states = normalize(states + through(self.alone, normalize(states)))

        # The largest value of each feature, so that one mention in the question marks all the others.
        features = through(self.mention, states).relu()
        pooled = features.new_zeros(len(words), int(words.max()) + 1, self.width)
        pooled = pooled.scatter_reduce(1, words[..., None].expand_as(features), features, "amax")
        states = normalize(states + through(self.together, torch.cat([states, gather_tokens(pooled, words)], dim=-1)))
        mentions = group_sizes(words, mask).clamp_min(1)
        return Places(states, token_ids * mask, mask, question, sentences, mentions, words, word_ids)
