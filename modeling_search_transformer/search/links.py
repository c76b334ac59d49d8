"""Built-in matching: a node is drawn to the other mentions of its word, and to the places beside them."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn

from ..batch import gather_tokens, true_columns
from ..blocks.stack import ZeroEmbedding, ZeroLinear, through
from ..configuration import SearchTransformerConfig
from .places import Places
from .sentences import FARTHEST, group_sizes
from .tree import ByRow

# What steers the search is scaled by this, and so learns slowly. Otherwise noise would fix it before the signal does.
SLOW = 0.2
# The log of an untrained link's weight, and the factor on what a link learns.
_LINK_PRIOR, _LINK_SCALE = 4.0, 4.0
# Likeness has a row for each word, since in a shared matrix the common words drown the rare.
_LIKENESS_ROWS = 512
# A link into the next sentence must be near, and has this share of the weight.
_ACROSS_SENTENCES = 0.1
# Each word opens or shuts the links that pass over it. That learns many wordings far sooner than the states do.
_BETWEEN_ROWS, _BETWEEN_SCALE = 1024, 1.5
# A prompt's links are all weighed at once if its words times its places are no more than this.
_MOST_CELLS = 2**17


@dataclass
class LinkTable(ByRow):
    """The links from all mentions of some words.

    Attributes:
        neighbours: (rows, mentions, window). The places that each mention links to.
        own: (rows, mentions, kinds, window). The weights of those links.
        by_word: (rows, words * kinds, places). The same, summed over each word's mentions.
        mentions, words: (rows, places). Each place's number among the mentions, and its word's among the words.
    """

    neighbours: torch.Tensor
    own: torch.Tensor
    by_word: torch.Tensor
    mentions: torch.Tensor
    words: torch.Tensor

    def weights(self, positions: torch.Tensor, kinds: torch.Tensor) -> torch.Tensor:
        count, mentions = kinds.shape[-1], self.mentions.gather(1, positions)
        cells = self.words.gather(1, positions)[..., None] * count + torch.arange(count, device=kinds.device)
        total = kinds.new_zeros(*positions.shape, self.by_word.shape[1]).scatter(2, cells, kinds) @ self.by_word
        # A node has already read the neighbours of its own place.
        own = (gather_tokens(self.own, mentions) * kinds[..., None]).sum(dim=2)
        return total.scatter_add_(2, gather_tokens(self.neighbours, mentions), -own).relu_()


@dataclass
class Links(ByRow):
    """The links of a batch of prompts. Each joins a mention to itself or a neighbour, with a weight of each kind.

    Attributes:
        strengths: (rows, places, kinds, distances). Each near offset has one, and all further to one side share one.
        between: (rows, places, 2, kinds). What a word adds to the log of a link that passes it forwards or backwards.
        shares: (rows, places, window). How much of its weight each link keeps.
        words: (rows, places). As in `Places`.
        wanted: (rows, places, node_width). Stands for the words that are like each place's, as mice is like mouse.
        table: Of all words. Long prompts have none, since it would grow with the square of their length.
    """

    strengths: torch.Tensor
    between: torch.Tensor
    shares: torch.Tensor
    words: torch.Tensor
    wanted: torch.Tensor
    table: LinkTable | None = None

    def weights(self, positions: torch.Tensor, kinds: torch.Tensor) -> torch.Tensor:
        """(rows, nodes, places), for nodes at `positions` that give each kind of link the logits `kinds`."""
        table = self.table_for(positions) if self.table is None else self.table
        return table.weights(positions, (kinds + _LINK_PRIOR).clamp_max(10).exp() / kinds.shape[-1])

    def table_for(self, positions: torch.Tensor) -> LinkTable:
        """For the words at `positions`, (rows, count)."""
        (rows, length, kinds, distances), device = self.strengths.shape, positions.device
        is_listed = F.pad(torch.zeros_like(self.words), (0, 1)).scatter(1, self.words.gather(1, positions), 1)
        is_mention, words = is_listed.gather(1, self.words) > 0, (is_listed.cumsum(dim=1) - 1).gather(1, self.words)
        mentions, is_real = true_columns(is_mention)
        offsets = _offsets(self.shares.shape[2] // 2, device)
        neighbours = (mentions[..., None] + offsets).clamp(0, length - 1)

        each = gather_tokens(self.between.flatten(1, 2), (2 * neighbours + (offsets < 0)).flatten(1))
        passes = (offsets[:, None] * offsets > 0) & (offsets[:, None].abs() < offsets.abs())
        with torch.autocast(device.type, enabled=False):
            passed = each.view(*neighbours.shape, kinds).mT @ passes.float()
            to_offsets = F.one_hot(_distances(offsets, distances), distances).T.float()
            own = (_LINK_SCALE * gather_tokens(self.strengths, mentions)).clamp_max(8).exp() @ to_offsets
        shares = gather_tokens(self.shares, mentions) * is_real[..., None]
        own = own * shares[:, :, None] * passed.clamp(-20, 5).exp()

        cells = words.gather(1, mentions).clamp_min(0)[..., None] * kinds + torch.arange(kinds, device=device)
        cells = cells[..., None] * length + neighbours[:, :, None]
        by_word = own.new_zeros(rows, (int(words.max()) + 1) * kinds * length)
        by_word = by_word.scatter_add_(1, cells.flatten(1), own.flatten(1)).view(rows, -1, length)
        return LinkTable(neighbours, own, by_word, is_mention.cumsum(dim=1) - 1, words)


def _offsets(span: int, device: torch.device) -> torch.Tensor:
    return torch.arange(-span, span + 1, device=device)


def _distances(offsets: torch.Tensor, count: int) -> torch.Tensor:
    """Which of `count` strengths each offset has."""
    return (offsets + count // 2).clamp(0, count - 1)


def _windows(values: torch.Tensor, span: int) -> torch.Tensor:
    """(rows, places) -> (rows, places, window), as a view. Beyond the prompt there are zeros."""
    return F.pad(values, (span, span)).unfold(1, 2 * span + 1, 1)


class LinkHeads(nn.Module):
    KINDS = 2

    def __init__(self, config: SearchTransformerConfig) -> None:
        super().__init__()
        width = config.node_width
        self.reach = max(config.token_mixing_width - 1, config.token_mixing_lookahead, 1)
        # The offset 0 has a strength too, since a mention's own state says which side of its fact the word is on.
        self.strength = ZeroLinear(width, self.KINDS * (2 * self.reach + 3), initial_bias=0.0)
        self.between = ZeroEmbedding(_BETWEEN_ROWS, 2 * self.KINDS)
        self.alike, self.word = ZeroEmbedding(_LIKENESS_ROWS, width), nn.Embedding(_LIKENESS_ROWS, width)

    def forward(self, places: Places) -> tuple[Links, torch.Tensor]:
        """Also the words that link to each place, (rows, places, node_width). With `wanted` they give a logit."""
        (rows, length), device = places.mask.shape, places.mask.device
        # The input is scaled and not the output, so that the bias, which says which neighbour counts, learns fast.
        strengths = through(self.strength, SLOW * places.states).float().unflatten(-1, (self.KINDS, -1))
        # One kind starts out leaning forwards and the other backwards, or the two would learn the same.
        sides = _offsets(self.reach + 1, device).sign()
        strengths = strengths + 0.1 * torch.stack([sides, -sides])
        between = _BETWEEN_SCALE * through(self.between, places.rows(_BETWEEN_ROWS)).float().unflatten(-1, (2, -1))
        ids = places.rows(_LIKENESS_ROWS)
        wanted = through(self.alike, ids).float()
        wanted = _LINK_SCALE * SLOW / math.sqrt(wanted.shape[2]) * wanted
        links = Links(strengths, between, self._shares(places), places.words, wanted)
        if int(places.words.max()) * length <= _MOST_CELLS:
            links.table = links.table_for(torch.arange(length, device=device).expand(rows, -1))
        # The new words of an aside all share one row, whose likeness would add up to more than any fact's.
        return links, self._nearby(links, ids) * ~places.is_aside[..., None]

    def _nearby(self, links: Links, ids: torch.Tensor) -> torch.Tensor:
        (rows, length, window), span = links.shares.shape, links.shares.shape[2] // 2
        of_any_kind = F.pad(1 + links.strengths.mean(dim=2), (0, 0, span, span))
        # The link that comes from an offset has the opposite one. Its share is the same both ways.
        count, offsets = of_any_kind.shape[2], _offsets(span, ids.device)
        cells = torch.arange(length, device=ids.device)[:, None] * count
        cells = cells + (offsets + span) * count + _distances(-offsets, count)
        incoming = of_any_kind.flatten(1).index_select(1, cells.flatten()).view_as(links.shares) * links.shares
        words = through(self.word, torch.arange(_LIKENESS_ROWS, device=ids.device)).float()
        sources = _windows(ids, span).reshape(-1, window)
        nearby = F.embedding_bag(sources, words, mode="sum", per_sample_weights=incoming.view(-1, window))
        return nearby.view(rows, length, -1)

    def _shares(self, places: Places) -> torch.Tensor:
        mask, sentences = places.mask, places.sentences
        # A prompt that is all one sentence would otherwise link everything to everything.
        is_split = sentences.any(dim=1, keepdim=True)
        span = max(self.reach, min(int(group_sizes(sentences, mask & is_split).max()) - 1, FARTHEST))
        is_near = _offsets(span, mask.device).abs() <= self.reach
        is_within = _windows(sentences, span) == sentences[..., None]
        shares = torch.where(is_within, (is_near | is_split[..., None]).float(), _ACROSS_SENTENCES * is_near)
        return shares * (_windows(mask, span) & mask[..., None])
