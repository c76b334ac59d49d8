"""The Transition Transformer (TT): the node that an action leads to, and its utility."""

from dataclasses import dataclass

import torch
from torch import nn

from ..blocks.node_reader import Reader
from ..blocks.stack import Stack, ZeroLinear, normalize
from ..configuration import SearchTransformerConfig
from .quantizer import NodeQuantizer


@dataclass
class Transition:
    """What the TT makes of some pairs.

    Attributes:
        candidates: (batch, count, node_width + 1): the candidate, then its predicted utility. The two are selected
            together.
        codes, code_losses: Of discrete nodes, as `NodeQuantizer` returns them.
    """

    candidates: torch.Tensor
    codes: torch.Tensor | None = None
    code_losses: torch.Tensor | None = None


class TransitionTransformer(nn.Module):
    def __init__(self, config: SearchTransformerConfig) -> None:
        super().__init__()
        self.stack = Stack(config.transition_config, config.node_width, config.transition_source == "encoder")
        same_width = self.stack.width == config.node_width
        self.to_node = nn.Identity() if same_width else nn.Linear(self.stack.width, config.node_width, bias=False)
        # A low first guess keeps an untrained model from halting at once.
        self.utility = ZeroLinear(config.node_width, 1, initial_bias=-3.0)
        self.quantizer = NodeQuantizer(config) if config.num_codes else None

    def forward(self, reader: Reader, pairs: torch.Tensor) -> Transition:
        """Make a candidate from each of the `pairs` (node + action), (batch, count, node_width). None sees another."""
        nodes, codes, losses = normalize(self.to_node(reader.read(pairs, peers="none"))), None, None
        if self.quantizer is not None:
            nodes, codes, losses = self.quantizer(nodes)
        return Transition(torch.cat([nodes, self.predict_utility(nodes)], dim=-1), codes, losses)

    def predict_utility(self, nodes: torch.Tensor) -> torch.Tensor:
        """(batch, count, node_width) -> (batch, count, 1), between 0 and 1."""
        return self.utility(nodes).sigmoid()
