"""The Transition Transformer (TT): a fact, read together with what its words hear, becomes a node."""

from dataclasses import dataclass

import torch
from torch import nn

from ...blocks.stack import Stack, ZeroLinear, normalize, through
from ...configuration import SearchTransformerConfig
from ...facts import Role
from .blocks import SILENCE, FactBlocks, FactReader, Group, group_facts
from .prompts import Facts, add_up_by, take
from .reading import Words

# Weight w is held with the odds w + this * w². A faint weight is then passed on as it is, a leak dies out, and a loud
# one is restored, so that it does not dwindle along a path.
_RESTORING = 33.0
# What the OT takes for a word's weight if it has none.
_NO_WEIGHT = 1e-5
# The blocks see no offset larger than this, so that a far longer path than training had does not drown the rest.
_FARTHEST = 8.0


@dataclass
class Chosen:
    """The nodes of one step, in order of length, and their words.

    Attributes:
        facts, numbers: (nodes,). Each node's fact, and its index in its row's tree.
        words, owners: (words,). Each word's place, and which of these nodes it is in.
    """

    facts: torch.Tensor
    numbers: torch.Tensor
    words: torch.Tensor
    owners: torch.Tensor


@dataclass
class Readings(Chosen):
    """
    Attributes:
        states: (words, node_width).
        weights: (words, channels). What the word can send.
        log_weights: (words, channels). What the OT leans to. In a question it includes what the word heard.
        utility_logits: (words,). For its share of the OT's attention.
        flows: (words, channels, longest fact). How much of that each word of its fact passed to it.
        offsets: (words, channels, num_offsets). From the words at which its weight started.
    """

    states: torch.Tensor
    weights: torch.Tensor
    log_weights: torch.Tensor
    utility_logits: torch.Tensor
    flows: torch.Tensor
    offsets: torch.Tensor
    groups: list[Group]


class Angles(nn.Module):
    """Adds up features of a fact's words as angles. Attention takes a mean, and so hardly learns a sum's remainder."""

    def __init__(self, width: int, count: int) -> None:
        super().__init__()
        self.to_angles, self.from_angles = nn.Linear(width, count), nn.Linear(2 * count, width)

    def forward(self, words: torch.Tensor, owners: torch.Tensor, num_facts: int) -> torch.Tensor:
        """`words` and the result are (words, width)."""
        sums = add_up_by(through(self.to_angles, normalize(words)).float(), owners, num_facts)
        return take(through(self.from_angles, torch.cat([sums.sin(), sums.cos()], dim=1).to(words.dtype)), owners)


class FactTransition(FactBlocks):
    def __init__(self, config: SearchTransformerConfig) -> None:
        blocks, width, self.channels = config.transition_config, config.node_width, config.num_channels
        super().__init__(Stack(blocks, width), blocks.num_attention_heads, config.attention_reach)
        self.heard = nn.Linear((self.channels + 2) * (config.num_offsets + config.message_width + 2), width)
        self.place = nn.Linear(width, config.num_offsets, bias=False) if config.num_offsets else None
        self.num_offsets = config.num_offsets
        self.angles = Angles(width, config.num_angles) if config.num_angles else None
        self.to_node = nn.Identity() if self.stack.width == width else nn.Linear(self.stack.width, width, bias=False)
        # A low first guess keeps an untrained model from halting at once.
        self.utility = nn.Sequential(nn.Linear(width + self.channels, width), nn.GELU(), ZeroLinear(width, 1, -5.0))

    def forward(
        self,
        reader: FactReader,
        facts: Facts,
        read: Words,
        chosen: Chosen,
        messages: torch.Tensor,
        gains: torch.Tensor | None = None,
    ) -> Readings:
        """Node transition (a2, a3). It keeps nothing from the step before: a fact hears, or it stays as it is.

        Args:
            messages: What `Messages.hear` gives for their words.
            gains: (batch,). Each row's weight is multiplied by its own.
        """
        words, owners, groups = chosen.words, chosen.owners, group_facts(facts.sizes[chosen.facts])
        weights = messages[..., -1].clamp_min(0)
        heard = messages * (weights[..., None] + SILENCE).reciprocal()
        offsets, vectors, _ = heard.split([self.num_offsets, heard.shape[2] - self.num_offsets - 1, 1], dim=2)
        vectors = torch.cat([_FARTHEST * (offsets / _FARTHEST).tanh(), vectors], dim=2).flatten(1)
        features = torch.cat([vectors, 3 * weights / (1 + weights), (weights + SILENCE / 10).log() / 3 + 1], dim=1)
        inputs = take(read.states, words)
        inputs = inputs + through(self.heard, features.to(inputs.dtype))
        if self.angles is not None:
            inputs = inputs + self.angles(inputs, owners, len(chosen.facts))

        weights = weights[:, : self.channels] * (1 if gains is None else gains[facts.word_rows[words], None])
        odds = weights * (1 + _RESTORING * weights)
        states, passed, flows = reader.read(inputs, groups, odds / (1 + odds))
        states = normalize(through(self.to_node, states))

        asks = (facts.roles[chosen.facts] == Role.QUESTION)[owners]
        log_weights = (passed + weights * asks[:, None] + _NO_WEIGHT).log()
        places, sendable = words - facts.starts[chosen.facts][owners], passed + take(read.seeds, words)
        offsets = self._moved(offsets[:, : self.channels], states, flows / (sendable + SILENCE)[..., None], places)
        own = (weights * asks[:, None])[..., None].to(flows.dtype)
        flows = flows.scatter_add(2, places[:, None, None].expand_as(own), own).detach()
        # Detached, so that learning when to stop takes nothing from learning to answer.
        utilities = through(self.utility, torch.cat([states, (log_weights / 3).to(states.dtype)], dim=1).detach())
        results = states, sendable, log_weights, utilities[:, 0].float(), flows, offsets
        return Readings(chosen.facts, chosen.numbers, words, owners, *results, groups)

    def _moved(
        self, heard: torch.Tensor, states: torch.Tensor, shares: torch.Tensor, places: torch.Tensor
    ) -> torch.Tensor:
        """`Readings.offsets`. Weight that passes from one word to another adds the difference of their places.

        So a way back takes off what the way there added, and two paths to one word agree.

        Args:
            heard: (words, channels, num_offsets).
            shares: As `Readings.flows`, as shares of the word's weight.
            places: (words,). Each one's number in its fact.
        """
        if self.place is None:
            return heard
        own, firsts = (
            through(self.place, states).float()[:, None],
            torch.arange(len(places), device=places.device) - places,
        )
        givers = (firsts[:, None] + torch.arange(shares.shape[2], device=places.device)).clamp_max(len(places) - 1)
        theirs = (shares.mT[..., None] * take(heard - own, givers)).sum(dim=1)
        return theirs + shares.sum(dim=2, keepdim=True) * own
