"""The Expansion Transformer (ET): what each word of a node tells its other mentions, and how loudly."""

import torch
import torch.nn.functional as F
from torch import nn

from ...blocks.stack import Stack, through
from ...configuration import SearchTransformerConfig
from .blocks import FactBlocks, FactReader, Gate
from .prompts import Facts, take
from .transition import Readings

# With its gate at 0, a word with one other mention sends this share of its weight, and one with this many far less.
_FIRST_SHARE, _MANY_MENTIONS = 0.73, 16
# The gates start at half those odds. A louder search takes longer to learn where its weight should go.
_FIRST_BIAS = -0.7


class FactExpansion(FactBlocks):
    def __init__(self, config: SearchTransformerConfig) -> None:
        blocks, self.channels = config.expansion_config, config.num_channels
        super().__init__(Stack(blocks, config.node_width), blocks.num_attention_heads, config.attention_reach)
        self.send = Gate(self.stack.width, self.channels + 2, [_FIRST_BIAS] * self.channels + [0, 0])
        self.value = nn.Linear(self.stack.width, (self.channels + 2) * config.message_width)

    def forward(
        self, reader: FactReader, facts: Facts, nodes: Readings
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Node and action selection (a1). Returns the mentions that send, their messages, and their nodes."""
        (states,) = reader.read(nodes.states, nodes.groups)
        mentions, owners = facts.index.mentions_at(nodes.words)
        others, loudness = facts.index.others[mentions], facts.loudness[facts.index.origins[mentions]]
        share = _FIRST_SHARE * loudness / others.sqrt() / (1 + (others / _MANY_MENTIONS) ** 2)
        gates, vectors = (take(through(layer, states).float(), owners) for layer in (self.send, self.value))
        sent = take(nodes.weights, owners) * (gates[:, :-2] + share.logit()[:, None]).sigmoid()
        ordered = sent.sum(dim=1, keepdim=True) * (2 * gates[:, -2:]).clamp(-12, 12).exp()
        offsets = take(F.pad(nodes.offsets, (0, 0, 0, 2)), owners)
        messages = F.pad(torch.cat([offsets, vectors.unflatten(1, (self.channels + 2, -1))], dim=2), (0, 1), value=1)
        return mentions, messages * torch.cat([sent, ordered], dim=1)[..., None], nodes.numbers[nodes.owners[owners]]
