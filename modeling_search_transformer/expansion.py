"""The Expansion Transformer (ET): which node to expand next, and with which action."""

from dataclasses import dataclass

import torch
from torch import nn

from .configuration import SearchTransformerConfig
from .prompt_reader import PromptReader
from .stack import Stack, ZeroLinear


@dataclass
class Expansion:
    """The ET's view of the nodes so far.

    Attributes:
        logits: (batch, nodes). Their softmax is the paper's p.
        actions: (batch, nodes, node_width). The paper's a.
        states: (batch, nodes, the ET's width).
    """

    logits: torch.Tensor
    actions: torch.Tensor
    states: torch.Tensor


class ExpansionTransformer(nn.Module):
    def __init__(self, config: SearchTransformerConfig) -> None:
        super().__init__()
        self.is_causal = config.expansion_attention == "causal"
        self.stack = Stack(config.expansion_config, config.node_width, config.expansion_source == "encoder")
        self.score = ZeroLinear(self.stack.width, 1)
        # A causal state yields two vectors: its own action, and the change to its parent's.
        self.action = ZeroLinear(self.stack.width, config.node_width * (2 if self.is_causal else 1))
        if self.is_causal:
            self.rescore = ZeroLinear(self.stack.width, self.stack.width)

    def forward(
        self, reader: PromptReader, nodes: list[torch.Tensor], previous: Expansion | None, expanded: torch.Tensor
    ) -> Expansion:
        """Score the nodes and give each an action.

        Args:
            nodes: Each is (batch, 1, node_width).
            previous: What the step before returned, or None at the root.
            expanded: (batch, nodes - 1). The weights with which that step chose the newest node's parent.
        """
        if not self.is_causal:
            states = reader.read(torch.cat(nodes, dim=1), peers="all")
            return Expansion(self.score(states)[..., 0], self.action(states), states)

        # A causal state never changes, so by itself a node would keep its score and make the same child twice. Only the
        # newest state has seen the whole tree: it rescores every node, and moves its own parent's action on.
        newest = reader.read(nodes[-1], peers="earlier")
        states, (actions, change) = newest, self.action(newest).chunk(2, dim=-1)
        if previous is not None:
            states = torch.cat([previous.states, newest], dim=1)
            moved = previous.actions + expanded[..., None].to(change.dtype) * change
            actions = torch.cat([moved, actions], dim=1)
        logits = self.score(states) + states @ self.rescore(newest).mT * self.stack.width**-0.5
        return Expansion(logits[..., 0], actions, states)
