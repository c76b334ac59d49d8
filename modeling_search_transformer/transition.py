"""The Transition Transformer (TT): the node that an action leads to, and its utility."""

import torch
import torch.nn.functional as F
from torch import nn

from .configuration import SearchTransformerConfig
from .prompt_reader import PromptReader
from .stack import Stack, ZeroLinear


class TransitionTransformer(nn.Module):
    def __init__(self, config: SearchTransformerConfig) -> None:
        super().__init__()
        self.stack = Stack(config.transition_config, config.hidden_size)
        same_width = self.stack.width == config.hidden_size
        self.to_node = nn.Identity() if same_width else nn.Linear(self.stack.width, config.hidden_size, bias=False)
        # A low first guess keeps an untrained model from halting at once.
        self.utility = ZeroLinear(config.hidden_size, 1, initial_bias=-3.0)

    def forward(self, reader: PromptReader, pairs: torch.Tensor) -> torch.Tensor:
        """Make a candidate from each pair (node + action), none of which sees another.

        Args:
            pairs: (batch, count, hidden_size).

        Returns:
            (batch, count, hidden_size + 1): the candidate, then its predicted utility. The two are selected together.
        """
        states = self.to_node(reader.read(pairs, peers="none"))
        candidates = F.rms_norm(states, states.shape[-1:], eps=1e-6)
        return torch.cat([candidates, self.predict_utility(candidates)], dim=-1)

    def predict_utility(self, nodes: torch.Tensor) -> torch.Tensor:
        """(batch, count, hidden_size) -> (batch, count, 1), between 0 and 1."""
        return self.utility(nodes).sigmoid()
