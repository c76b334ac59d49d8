"""Built-in matching: a node is drawn to the other mentions of its word, and to the places beside them."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn

from ..batch import gather_tokens
from ..blocks.stack import ZeroEmbedding, ZeroLinear, through
from ..configuration import SearchTransformerConfig
from .places import Places
from .sentences import group_sizes
from .tree import ByRow

# What steers the search is scaled by this, and so learns slowly. Otherwise noise would fix it before the signal does.
SLOW = 0.2
# The log of an untrained link's weight, and the factor on what a link learns.
_LINK_PRIOR, _LINK_SCALE = 4.0, 4.0
# Likeness has a row for each word, since in a shared matrix the common words drown the rare.
_LIKENESS_ROWS = 512
# Within a sentence a link reaches this far. One into the next sentence must be near, and has this share of the weight.
_FARTHEST, _ACROSS_SENTENCES = 32, 0.1
# Each word opens or shuts the links that pass over it. That learns many wordings far sooner than the states do.
_BETWEEN_ROWS, _BETWEEN_SCALE = 1024, 1.5


@dataclass
class Links(ByRow):
    """The links of a batch of prompts. Each joins a mention to itself or a neighbour, with a weight of each kind.

    Attributes:
        neighbours: (rows, places, window). The places that each place links to.
        own: (rows, places, kinds, window). The weights of those links.
        by_word: (rows, words * kinds, places). The same, summed over each word's mentions.
        words: (rows, places). As in `Places`.
        wanted: (rows, places, node_width). Stands for the words that are like each place's, as mice is like mouse.
        nearby: (rows, node_width, places). The words that link to each place. With `wanted` it gives a logit.
    """

    neighbours: torch.Tensor
    own: torch.Tensor
    by_word: torch.Tensor
    words: torch.Tensor
    wanted: torch.Tensor
    nearby: torch.Tensor

    def weights(self, positions: torch.Tensor, kinds: torch.Tensor) -> torch.Tensor:
        """(rows, nodes, places), for nodes at `positions` that give each kind of link the logits `kinds`."""
        kinds = (kinds + _LINK_PRIOR).clamp_max(10).exp() / kinds.shape[-1]
        count = kinds.shape[-1]
        cells = self.words.gather(1, positions)[..., None] * count + torch.arange(count, device=kinds.device)
        total = kinds.new_zeros(*positions.shape, self.by_word.shape[1]).scatter(2, cells, kinds) @ self.by_word
        # A node has already read the neighbours of its own place.
        own = (gather_tokens(self.own, positions) * kinds[..., None]).sum(dim=2)
        return total.scatter_add(2, gather_tokens(self.neighbours, positions), -own).relu()


class LinkHeads(nn.Module):
    KINDS = 2

    def __init__(self, config: SearchTransformerConfig) -> None:
        super().__init__()
        width = config.node_width
        self.reach = max(config.token_mixing_width - 1, config.token_mixing_lookahead, 1)
        # Each near offset has a strength, and all that are further to one side share one. 0 has one too, since a
        # mention's own state says which side of its fact the word is on.
        self.strength = ZeroLinear(width, self.KINDS * (2 * self.reach + 3), initial_bias=0.0)
        self.between = ZeroEmbedding(_BETWEEN_ROWS, 2 * self.KINDS)
        self.alike, self.word = ZeroEmbedding(_LIKENESS_ROWS, width), nn.Embedding(_LIKENESS_ROWS, width)

    def forward(self, places: Places) -> Links:
        (rows, length), device = places.mask.shape, places.mask.device
        offsets, neighbours, presence = self._window(places)
        distances = torch.arange(-self.reach - 1, self.reach + 2, device=device)
        to_offsets = (offsets.clamp(-self.reach - 1, self.reach + 1) == distances[:, None]).float()
        # The input is scaled and not the output, so that the bias, which says which neighbour counts, learns fast.
        strength = through(self.strength, SLOW * places.states).float().unflatten(-1, (self.KINDS, -1))
        # One kind starts out leaning forwards and the other backwards, or the two would learn the same.
        strength = strength + 0.1 * torch.stack([distances, -distances]).sign()
        with torch.autocast(device.type, enabled=False):
            own = (_LINK_SCALE * strength).clamp_max(8).exp() @ to_offsets * presence[:, :, None]
            of_any_kind = (1 + strength.mean(dim=2, keepdim=True)) @ to_offsets * presence[:, :, None]
        own = own * self._passed(places, len(offsets) // 2).clamp(-20, 5).exp()

        count = int(places.words.max()) + 1

        def by_word(weights: torch.Tensor) -> torch.Tensor:
            """(rows, places, kinds, window) -> (rows, words * kinds, places)."""
            kinds = torch.arange(weights.shape[2], device=device)[:, None]
            cells = (places.words[..., None, None] * len(kinds) + kinds) * length + neighbours[:, None]
            sums = weights.new_zeros(rows, count * len(kinds) * length)
            return sums.scatter_add(1, cells.flatten(1), weights.flatten(1)).view(rows, -1, length)

        ids = places.rows(_LIKENESS_ROWS)
        each_word = through(self.word, ids.new_zeros(rows, count).scatter(1, places.words, ids)).float()
        nearby = each_word.mT @ by_word(of_any_kind)
        wanted = _LINK_SCALE * SLOW / math.sqrt(nearby.shape[1]) * through(self.alike, ids).float()
        return Links(neighbours.expand(rows, -1, -1), own, by_word(own), places.words, wanted, nearby.float())

    def _passed(self, places: Places, span: int) -> torch.Tensor:
        """(rows, places, kinds, window). What the words between a link's two ends add to the log of its weight."""
        each = _BETWEEN_SCALE * through(self.between, places.rows(_BETWEEN_ROWS)).float().mT
        forwards, backwards = F.pad(each, (span + 1, span)).cumsum(dim=2).chunk(2, dim=1)
        # With that padding, column `place + span` holds the sum of all before the place.
        length = each.shape[2]
        ahead = forwards[..., span + 1 : -1].unfold(2, span, 1) - forwards[..., span + 1 :][..., :length, None]
        behind = backwards[..., span:][..., :length, None] - backwards[..., 1 : length + span].unfold(2, span, 1)
        return torch.cat([behind, torch.zeros_like(ahead[..., :1]), ahead], dim=-1).transpose(1, 2)

    def _window(self, places: Places) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The offsets, (window,); their places, (places, window); and each link's share of its weight, for each row."""
        mask, sentences = places.mask, places.sentences
        # A prompt that is all one sentence would otherwise link everything to everything.
        is_split = sentences.any(dim=1, keepdim=True)
        longest = int(group_sizes(sentences, mask & is_split).max())
        span = max(self.reach, min(longest - 1, _FARTHEST))
        offsets = torch.arange(-span, span + 1, device=mask.device)
        neighbours = torch.arange(mask.shape[1], device=mask.device)[:, None] + offsets
        exists = (neighbours >= 0) & (neighbours < mask.sum(dim=1)[:, None, None]) & mask[..., None]
        neighbours = neighbours.clamp(0, mask.shape[1] - 1)
        is_near, is_within = offsets.abs() <= self.reach, sentences[:, neighbours] == sentences[..., None]
        shares = torch.where(is_within, (is_near | is_split[..., None]).float(), _ACROSS_SENTENCES * is_near)
        return offsets, neighbours, shares * exists
