"""The prompt as pointer actions see it: a state for each place, and which places hold the same word."""

from dataclasses import dataclass

import torch
from torch import nn

from ..batch import gather_tokens
from ..blocks.stack import normalize, through
from ..blocks.token_mixing import TokenMixing
from ..configuration import SearchTransformerConfig
from .tree import ByRow

# The question is looked for within this many tokens of the prompt's start or end.
QUESTION_TOKENS = 16


@dataclass
class Places(ByRow):
    """A batch of right-padded prompts. The first five are (rows, places, ...).

    Attributes:
        is_question: The place is near one of the prompt's ends.
        words: Numbers the distinct tokens of each row. The padding has a number of its own.
        vocabulary: (rows, words, node_width). Each word's embedding.
    """

    states: torch.Tensor
    token_ids: torch.Tensor
    mask: torch.Tensor
    is_question: torch.Tensor
    words: torch.Tensor
    vocabulary: torch.Tensor


def _feed_forward(input_size: int, width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(input_size, 2 * width), nn.GELU(), nn.Linear(2 * width, width))


def first_mentions(token_ids: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Number the distinct tokens of each row of (batch, length).

    Returns:
        Each place's word number, (batch, length), and each word's first place, (batch, words). A row with fewer words
        than another is filled with 0.
    """
    ranked, order = token_ids.sort(dim=1, stable=True)
    numbers = (ranked.diff(dim=1, prepend=ranked[:, :1]) != 0).cumsum(dim=1)
    firsts = order.new_zeros(len(order), int(numbers.max()) + 1)
    firsts = firsts.scatter_reduce(1, numbers, order, "amin", include_self=False)
    return torch.empty_like(numbers).scatter_(1, order, numbers), firsts


class PlaceReading(nn.Module):
    """Mixes each token with its neighbours, and then with the other mentions of its word."""

    def __init__(self, config: SearchTransformerConfig) -> None:
        super().__init__()
        width = config.node_width
        self.projection = nn.Linear(config.hidden_size, width, bias=False)
        self.from_start, self.from_end = (nn.Embedding(QUESTION_TOKENS + 1, width) for _ in range(2))
        self.token_mixing = TokenMixing(width, config.token_mixing_width, config.token_mixing_lookahead)
        self.alone = _feed_forward(width, width)
        self.mention = nn.Linear(width, width)
        self.together = _feed_forward(2 * width, width)

    def forward(self, embeddings: torch.Tensor, mask: torch.Tensor, token_ids: torch.Tensor | None) -> Places:
        """`embeddings` is (batch, length, hidden_size), and the others are (batch, length)."""
        if token_ids is None:
            raise ValueError(
                "A pointer search matches and copies tokens, so it needs `input_ids`, not `inputs_embeds`."
            )
        words, firsts = first_mentions(token_ids.masked_fill(~mask, -1))
        alone = normalize(through(self.projection, embeddings))
        to_start = torch.arange(mask.shape[1], device=mask.device)
        to_end = mask.sum(dim=1, keepdim=True) - 1 - to_start
        to_start, to_end = (distance.clamp(0, QUESTION_TOKENS) for distance in (to_start, to_end))
        states = (alone + through(self.from_start, to_start) + through(self.from_end, to_end)) * mask[..., None]
        states = (states + through(self.token_mixing, states)) / 2
        states = normalize(states + through(self.alone, normalize(states)))

        # The largest value of each feature, so that one mention in the question marks all the others.
        features = through(self.mention, states).relu()
        pooled = features.new_zeros(*firsts.shape, features.shape[-1])
        pooled = pooled.scatter_reduce(1, words[..., None].expand_as(features), features, "amax")
        states = normalize(states + through(self.together, torch.cat([states, gather_tokens(pooled, words)], dim=-1)))
        is_question = mask & (torch.minimum(to_start, to_end) < QUESTION_TOKENS)
        return Places(states, token_ids * mask, mask, is_question, words, gather_tokens(alone, firsts))
