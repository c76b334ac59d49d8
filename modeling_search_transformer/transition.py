"""The Transition Transformer (TT): the node that an action leads to, and its utility."""

import torch
from torch import nn

from .configuration import SearchTransformerConfig
from .prompt_reader import PromptReader
from .stack import Stack, ZeroLinear, normalize


class TransitionTransformer(nn.Module):
    def __init__(self, config: SearchTransformerConfig) -> None:
        super().__init__()
        self.stack = Stack(config.transition_config, config.node_width, config.transition_source == "encoder")
        same_width = self.stack.width == config.node_width
        self.to_node = nn.Identity() if same_width else nn.Linear(self.stack.width, config.node_width, bias=False)
        # A low first guess keeps an untrained model from halting at once.
        self.utility = ZeroLinear(config.node_width, 1, initial_bias=-3.0)

    def forward(self, reader: PromptReader, pairs: torch.Tensor) -> torch.Tensor:
        """Make a candidate from each pair (node + action), none of which sees another.

        Args:
            pairs: (batch, count, node_width).

        Returns:
            (batch, count, node_width + 1): the candidate, then its predicted utility. The two are selected together.
        """
        candidates = normalize(self.to_node(reader.read(pairs, peers="none")))
        return torch.cat([candidates, self.predict_utility(candidates)], dim=-1)

    def predict_utility(self, nodes: torch.Tensor) -> torch.Tensor:
        """(batch, count, node_width) -> (batch, count, 1), between 0 and 1."""
        return self.utility(nodes).sigmoid()
