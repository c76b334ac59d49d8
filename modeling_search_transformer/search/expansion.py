"""The Expansion Transformer (ET): which node to expand next, and with which action."""

import torch
from torch import nn

from ..blocks.stack import Stack, ZeroLinear
from ..configuration import SearchTransformerConfig
from .tree import Trees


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

    def forward(self, trees: Trees, unfilled: torch.Tensor | None) -> tuple[torch.Tensor, torch.Tensor]:
        """Logits, (batch, nodes), whose softmax is the paper's p, and its actions a, (batch, nodes, node_width)."""
        if not self.is_causal:
            states = trees.et_reader.read(trees.nodes.value, "all", unfilled=unfilled)
            return self.score(states)[..., 0], self.action(states)

        # A causal state never changes, so by itself a node would keep its score and make the same child twice. Only the
        # newest state has seen the whole tree: it rescores every node, and moves its own parent's action on.
        newest = trees.et_reader.read(trees.newest, "earlier", unfilled=unfilled)
        action, change = self.action(newest).chunk(2, dim=-1)
        if not trees.actions.is_empty:
            trees.actions.add(change, trees.weights[..., None].to(change.dtype))
        rescored = self.rescore(newest) @ trees.states.append(newest).mT
        scores = trees.scores.append(self.score(newest)[..., 0])
        return torch.add(scores, rescored[:, 0], alpha=self.stack.width**-0.5), trees.actions.append(action)
