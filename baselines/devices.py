"""Word matching, copying and a guess, so that a baseline lacks nothing of a pointer search but the search."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn

from ..batch import Layout, gather_tokens, length_mask
from ..blocks.stack import ZeroLinear
from .configuration import BaselineConfig
from .words import TokenReading

# The guess tells this many places of an answer apart, and rules out tokens that it finds less likely than this.
_ANSWER_POSITIONS, _PLAUSIBLE = 16, 0.05


@dataclass
class Places:
    """The prompts' tokens. All are (batch, length, ...)."""

    states: torch.Tensor
    token_ids: torch.Tensor
    mask: torch.Tensor


def _written_or_copied(logits: torch.Tensor, queries: torch.Tensor, places: Places) -> torch.Tensor:
    copying = (queries / math.sqrt(queries.shape[-1]) @ places.states.mT).float()
    choices = torch.cat([logits.float(), copying.masked_fill(~places.mask[:, None], -math.inf)], dim=-1)
    written, copied = choices.softmax(dim=-1).tensor_split([logits.shape[-1]], dim=-1)
    return (written.scatter_add(2, places.token_ids[:, None].expand_as(copied), copied) + 1e-7).log()


class WordDevices(nn.Module):
    def __init__(self, config: BaselineConfig) -> None:
        super().__init__()
        hidden, width = config.hidden_size, max(config.hidden_size // 2, 1)
        self.reading = TokenReading(config.vocab_size, width)
        self.features = nn.Linear(width, hidden, bias=False)
        self.copy_query = ZeroLinear(hidden, width, initial_bias=0.0)
        self.has_guess = config.word_devices == "all"
        if self.has_guess:
            self.position = nn.Embedding(_ANSWER_POSITIONS + 1, hidden)
            self.guess_query = ZeroLinear(hidden, width, initial_bias=0.0)

    def read(self, embeddings: torch.Tensor, token_ids: torch.Tensor, layout: Layout) -> tuple[Places, torch.Tensor]:
        """The prompts' places, and what they add to the stack's inputs, (batch, positions, hidden_size)."""
        if layout.labels is not None and layout.prompt_is_labelled.any():
            raise ValueError("`word_devices` read a prompt in both directions, so they cannot learn plain text.")
        mask = length_mask(layout.prompt_length, int(layout.prompt_length.max()))
        token_ids = token_ids[:, : mask.shape[1]]
        places = Places(self.reading(embeddings[:, : mask.shape[1]], mask, token_ids), token_ids, mask)
        added = self.features(places.states) * mask[..., None]
        return places, nn.functional.pad(added, (0, 0, 0, embeddings.shape[1] - mask.shape[1]))

    def answer(
        self,
        states: torch.Tensor,
        embeddings: torch.Tensor,
        places: Places,
        layout: Layout,
        lm_head: Callable[[torch.Tensor], torch.Tensor],
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        """Log-probabilities of each answer token, and the guess's. Both are (batch, tail, vocab_size)."""
        tail = gather_tokens(states, layout.tail_positions)
        own = _written_or_copied(lm_head(tail), self.copy_query(tail), places)
        if not self.has_guess:
            return own, None
        offsets = torch.arange(tail.shape[1], device=tail.device).clamp_max(_ANSWER_POSITIONS)
        before = (gather_tokens(embeddings, layout.tail_positions) + self.position(offsets)) * 0.7
        guess = _written_or_copied(lm_head(before), self.guess_query(before), places)
        return (own + guess.detach().clamp_max(math.log(_PLAUSIBLE))).log_softmax(dim=-1), guess
