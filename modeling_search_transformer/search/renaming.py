"""In training, some words get new names, so that the model does not depend on the names that it has seen."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn

from ..blocks.stack import ZeroEmbedding, through
from .words import HAS_CAPITAL, WORD_ID

# Later words share rows. A new name is one of this many random vectors.
_ROWS, _CODES = 4093, 1021
# The other rows keep all their words, as most prompts will.
_SHARE_OF_ROWS = 0.5
# At this scale a rate can cross its range in about a hundred steps.
_FIRST_LOGIT, _RATE_SCALE = -1.5, 4.0
# What renaming a word may add to the loss of a row that has it, in nats.
_COST = 0.005


@dataclass
class Renamed:
    """A batch in which some words have random embeddings.

    Attributes:
        is_hidden: (batch, length). The tokens of those words.
        loss: (batch,). Zeros, whose gradient raises each word's rate.
        blame: (batch,). Zeros. Weighed by each row's error, their gradient lowers the rates of the words that cause it.
    """

    embeddings: torch.Tensor
    is_hidden: torch.Tensor
    loss: torch.Tensor
    blame: torch.Tensor


class Renaming(nn.Module):
    """Learns a rate for each word. It rises until renaming the word costs a set loss, so only names end up high."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.rates, self.new_word = ZeroEmbedding(_ROWS, 1), nn.Embedding(1, width)

    def rename(
        self, embeddings: torch.Tensor, mask: torch.Tensor, spelled: torch.Tensor, has_learned: bool, is_smooth: bool
    ) -> Renamed:
        """A word is renamed throughout its row. Until the model `has_learned`, only those with a capital are.

        Args:
            embeddings: (batch, length, any width).
            spelled: What `Spellings` gives for their tokens.
            is_smooth: The loss's slope tells what a word's own embedding would have gained. Otherwise `blame` must.
        """
        (batch, _, width), device, rows = embeddings.shape, embeddings.device, spelled[WORD_ID] % _ROWS
        logits = through(self.rates, torch.arange(_ROWS, device=device))[:, 0].float()
        log_rates = F.logsigmoid(_RATE_SCALE * logits + _FIRST_LOGIT)
        may_change = (
            mask & (torch.rand(batch, 1, device=device) < _SHARE_OF_ROWS) & (spelled[HAS_CAPITAL].bool() | has_learned)
        )
        at_stake = torch.zeros(batch, _ROWS, device=device).scatter_add(1, rows, may_change.float()) > 0
        is_drawn = at_stake & (torch.rand(batch, _ROWS, device=device) < log_rates.exp())
        is_hidden = is_drawn.gather(1, rows) & may_change
        picks = (rows + torch.randint(_CODES, (batch, 1), device=device)) % _CODES
        codes = torch.randn(_CODES, width, device=device, dtype=embeddings.dtype)[picks]
        # Zeros. Through them, a rate falls as much as its word's own embedding would have lowered the loss.
        slopes = has_learned * (log_rates - log_rates.detach())
        codes = codes + is_smooth * slopes[rows, None].to(codes.dtype) * (codes - embeddings.detach())
        loss = -_COST * (at_stake * slopes).sum(dim=1)
        # The slope of the draw's log-probability.
        blame = ((is_drawn * 1 - at_stake * log_rates.detach().exp()) * (logits - logits.detach())).sum(dim=1)
        blame = _RATE_SCALE * (has_learned and not is_smooth) * blame
        return Renamed(torch.where(is_hidden[..., None], codes, embeddings), is_hidden, loss, blame)

    def mark(self, words: torch.Tensor, is_new: torch.Tensor) -> torch.Tensor:
        """(batch, places, node_width). New words have a part in common, so that none is taken for a known one."""
        new_word = through(self.new_word, is_new.new_zeros((), dtype=torch.long))
        return torch.where(is_new[..., None], 0.5 * words + new_word, words)
