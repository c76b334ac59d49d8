"""Which places are worth standing on, judged by how often their words are mentioned."""

import torch
from torch import nn

from ..blocks.stack import ZeroEmbedding, through
from .places import Places

# A word with more mentions than this is probably filler. Its places' weights fall with the square of their number.
_COMMON_MENTIONS = 4
# A word that a prompt repeats, though most training prompts lack it, is probably a name. Its weight is at most this.
_MOST_SURPRISE, _SMOOTHING = 5.0, 0.3
# At this scale the optimiser reaches the counts before the search starts.
_COUNTED_WORDS, _COUNT_SCALE, _MOST_COUNTED = 4094, 4.0, 8


def _own_rows(places: Places) -> torch.Tensor:
    return places.word_ids % (_COUNTED_WORDS - 1)


class Salience(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        # Weights and not running averages, so that they are shared between devices and saved in adapters like the rest.
        self.usual_mentions = ZeroEmbedding(_COUNTED_WORDS, 1)

    def forward(self, places: Places) -> torch.Tensor:
        """(rows, places). 1 for an ordinary word."""
        usual, mentions = self._usual(places.rows(_COUNTED_WORDS)).detach().clamp_min(0), places.mentions.float()
        # Further repeats add nothing, or paths would be drawn to the best connected words and never leave them.
        surprise = (((mentions > 1) + _SMOOTHING) / (usual + _SMOOTHING)).square().clamp(1, _MOST_SURPRISE)
        return surprise * (_COMMON_MENTIONS / mentions).clamp_max(1).square()

    def is_unseen(self, places: Places) -> torch.Tensor:
        """(rows, places). A count that no prompt has raised is still exactly 0."""
        return self._usual(_own_rows(places)) == 0

    def counting_loss(self, places: Places) -> torch.Tensor:
        """(rows,). Zeros, whose gradient draws each word's usual mentions towards those in these prompts."""
        usual = self._usual(torch.arange(_COUNTED_WORDS, device=places.mask.device))
        counts = usual.new_zeros(len(places.mask), _COUNTED_WORDS)
        counts = counts.scatter_add(1, _own_rows(places), places.mask.float()).clamp_max(_MOST_COUNTED)
        return 1e-4 * ((usual - usual.detach()) * (usual.detach() - counts)).sum(dim=1)

    def _usual(self, rows: torch.Tensor) -> torch.Tensor:
        return _COUNT_SCALE * through(self.usual_mentions, rows)[..., 0].float()
