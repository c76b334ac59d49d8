"""A pronoun, or a word in another form, counts as a mention of the word that it stands for."""

import torch
import torch.nn.functional as F
from torch import nn

from ...blocks.stack import through
from .blocks import Gate
from .prompts import StandIns, lay_out, take


class StandInChoice(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.fits = nn.Sequential(nn.Linear(2 * width, width), nn.GELU(), Gate(width, 1))

    def forward(self, states: torch.Tensor, pairs: StandIns) -> torch.Tensor:
        """(pairs,). A word goes through its candidates in turn, and each takes a share of what the others have left.

        So `he` can learn to mean the nearest name, however far back that is, and `it` to mean nothing.
        """
        both = torch.cat([take(states, pairs.words), take(states, pairs.origins)], dim=1)
        logits = 2 * through(self.fits, both)[:, 0].float() + pairs.logits
        if not len(logits):
            return logits
        slots, mask = lay_out(pairs.words.unique_consecutive(return_counts=True)[1])
        declined = take(F.logsigmoid(-logits), slots)
        before = declined @ declined.new_ones(slots.shape[1], slots.shape[1]).triu(1)
        return (F.logsigmoid(logits) + before[mask]).exp()
