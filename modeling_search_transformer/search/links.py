"""Built-in matching: a node is drawn to the places that stand near the other mentions of its word."""

import math
from dataclasses import dataclass

import torch
from torch import nn

from ..batch import gather_tokens
from ..blocks.stack import ZeroLinear, through
from ..configuration import SearchTransformerConfig
from .places import Places
from .tree import ByRow

# What steers the search is scaled by this, and so learns slowly. Otherwise noise would fix it before the signal does.
SLOW = 0.2
# The log of an untrained link's weight, and the factor on what a link learns.
_LINK_PRIOR, _LINK_SCALE = 4.0, 4.0


@dataclass
class Links(ByRow):
    """The links of a batch of prompts. Each joins a mention to one of its neighbours, with a weight of each kind.

    Attributes:
        neighbours: (rows, places, window). The places that each place links to.
        own: (rows, places, kinds, window). The weights of those links.
        by_word: (rows, words * kinds, places). The same, summed over each word's mentions.
        likeness: (rows, places, words). 1 for a place's own word, and learned for the others, as for mouse and mice.
    """

    neighbours: torch.Tensor
    own: torch.Tensor
    by_word: torch.Tensor
    likeness: torch.Tensor

    def weights(self, positions: torch.Tensor, kinds: torch.Tensor) -> torch.Tensor:
        """(rows, nodes, places), for nodes at `positions` that give each kind of link the logits `kinds`."""
        kinds = (kinds + _LINK_PRIOR).clamp_max(10).exp() / kinds.shape[-1]
        total = (gather_tokens(self.likeness, positions)[..., None] * kinds[:, :, None]).flatten(2) @ self.by_word
        # A node has already read the neighbours of its own place.
        own = (gather_tokens(self.own, positions) * kinds[..., None]).sum(dim=2)
        return total.scatter_add(2, gather_tokens(self.neighbours, positions), -own).relu()


class LinkHeads(nn.Module):
    KINDS = 2

    def __init__(self, config: SearchTransformerConfig) -> None:
        super().__init__()
        width, reach = config.node_width, max(config.token_mixing_width - 1, config.token_mixing_lookahead, 1)
        self.offsets = [*range(-reach, 0), *range(1, reach + 1)]
        self.strength = ZeroLinear(width, self.KINDS * len(self.offsets), initial_bias=0.0)
        self.alike, self.word = ZeroLinear(width, width), nn.Linear(width, width, bias=False)

    def forward(self, places: Places) -> Links:
        (rows, length), device = places.mask.shape, places.mask.device
        offsets = torch.tensor(self.offsets, device=device)
        neighbours = torch.arange(length, device=device)[:, None] + offsets
        exists = (neighbours >= 0) & (neighbours < places.mask.sum(dim=1)[:, None, None]) & places.mask[..., None]
        neighbours = neighbours.clamp(0, length - 1)
        # The input is scaled and not the output, so that the bias, which says which neighbour counts, learns fast.
        strength = through(self.strength, SLOW * places.states).float().unflatten(-1, (self.KINDS, -1))
        # One kind starts out leaning forwards and the other backwards, or the two would learn the same.
        strength = strength + 0.1 * torch.stack([offsets, -offsets]).sign()
        own = (_LINK_SCALE * strength).clamp_max(8).exp() * exists[:, :, None]

        count, kinds = places.vocabulary.shape[1], torch.arange(self.KINDS, device=device)[:, None]
        cells = (places.words[..., None, None] * self.KINDS + kinds) * length + neighbours[:, None]
        by_word = own.new_zeros(rows, count * self.KINDS * length).scatter_add(1, cells.flatten(1), own.flatten(1))

        scores = (through(self.alike, places.vocabulary) @ through(self.word, places.vocabulary).mT).float()
        scores = 2 * SLOW / math.sqrt(places.vocabulary.shape[-1]) * scores - _LINK_PRIOR
        # Divided by the number of words, so that a long prompt's other words do not outweigh a node's own.
        own_count = (places.words * places.mask).amax(dim=1) - (~places.mask).any(dim=1).long() + 1
        likeness = scores.clamp_max(0).exp() / own_count[:, None, None]
        likeness = torch.where(torch.eye(count, dtype=torch.bool, device=device), 1.0, likeness)
        by_place = gather_tokens(likeness, places.words)
        return Links(neighbours.expand(rows, -1, -1), own, by_word.view(rows, -1, length), by_place)
