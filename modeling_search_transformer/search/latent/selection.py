"""From the ET's logits to the node that is expanded next."""

from dataclasses import dataclass

import torch

from ..settings import TEST_NODE_SELECTIONS, SearchSettings
from ..strategies import choice_logits
from .tree import Choice, Tree


@dataclass
class Proposals:
    """The ET's result for each node.

    Attributes:
        logits: (rows, nodes). Their softmax is the paper's p.
        actions: (rows, nodes, ...). The paper's a.
        actions_persist: A node's action changes only when that node is expanded, which saves work in training.
    """

    logits: torch.Tensor
    actions: torch.Tensor
    actions_persist: bool = False


def select(proposals: Proposals, tree: Tree, settings: SearchSettings, noise: torch.Tensor | None) -> Choice:
    config, method = settings.config, settings.node_selection
    logits = torch.add(proposals.logits.float(), tree.expansions, alpha=-config.child_penalty)
    if settings.search_strategy != "learned" or settings.max_depth or settings.max_children:
        logits = choice_logits(tree.state(logits), settings.search_strategy, settings.max_depth, settings.max_children)
    weights = selection_weights(logits, method, config.gumbel_temperature, noise)
    learns = settings.learns_choice and torch.is_grad_enabled()
    parents = weights.argmax(dim=-1, keepdim=True)
    return Choice(parents, weights, logits.softmax(dim=-1), settings.is_soft, learns)


def selection_weights(
    logits: torch.Tensor, method: str, temperature: float, noise: torch.Tensor | None
) -> torch.Tensor:
    """Weights over the nodes, summing to 1 in each row. They are one-hot except under "average" and "gumbel".

    Args:
        logits: (batch, nodes).
        noise: (batch, nodes) of Gumbel noise, for the methods that sample.
    """
    if method == "average":
        return logits.softmax(dim=-1)
    if noise is not None:
        # The largest logit plus Gumbel noise is a sample from the softmax.
        logits = logits + noise
    hard = torch.zeros_like(logits).scatter_(-1, logits.argmax(dim=-1, keepdim=True), 1)
    if method in TEST_NODE_SELECTIONS:
        return hard
    soft = (logits / temperature).softmax(dim=-1)
    return soft if method == "gumbel" else hard + (soft - soft.detach())
