"""What a pointer search has beside its search, for a baseline: word matching, copying and the guess."""

import math
from collections.abc import Callable

import torch
from torch import nn

from ..answer.mixture import ANSWER_POSITIONS, PLAUSIBLE, write_or_copy
from ..batch import Layout, gather_tokens, length_mask
from ..blocks.stack import ZeroLinear
from ..search.places import PlaceReading, Places
from .configuration import BaselineConfig

_WORDS_BEFORE, _WORDS_AFTER = 6, 5


def _written_or_copied(logits: torch.Tensor, queries: torch.Tensor, places: Places) -> torch.Tensor:
    written, copied = write_or_copy(logits, queries, places.states, places.mask)
    return (written.scatter_add(2, places.token_ids[:, None].expand_as(copied), copied) + 1e-7).log()


class WordDevices(nn.Module):
    def __init__(self, config: BaselineConfig) -> None:
        super().__init__()
        hidden, width = config.hidden_size, max(config.hidden_size // 2, 1)
        self.reading = PlaceReading(config.vocab_size, width, _WORDS_BEFORE, _WORDS_AFTER, joins=False)
        self.features = nn.Linear(width, hidden, bias=False)
        self.copy_query = ZeroLinear(hidden, width, initial_bias=0.0)
        self.has_guess = config.word_devices == "all"
        if self.has_guess:
            self.position = nn.Embedding(ANSWER_POSITIONS + 1, hidden)
            self.guess_query = ZeroLinear(hidden, width, initial_bias=0.0)

    def read(self, embeddings: torch.Tensor, token_ids: torch.Tensor, layout: Layout) -> tuple[Places, torch.Tensor]:
        """The prompts' places, and what they add to the stack's inputs, (batch, positions, hidden_size)."""
        if layout.labels is not None and layout.prompt_is_labelled.any():
            raise ValueError("`word_devices` read a prompt in both directions, so they cannot learn plain text.")
        mask = length_mask(layout.prompt_length, int(layout.prompt_length.max()))
        places = self.reading(embeddings[:, : mask.shape[1]], mask, token_ids[:, : mask.shape[1]])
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
        offsets = torch.arange(tail.shape[1], device=tail.device).clamp_max(ANSWER_POSITIONS)
        before = (gather_tokens(embeddings, layout.tail_positions) + self.position(offsets)) * 0.7
        guess = _written_or_copied(lm_head(before), self.guess_query(before), places)
        return (own + guess.detach().clamp_max(math.log(PLAUSIBLE))).log_softmax(dim=-1), guess
