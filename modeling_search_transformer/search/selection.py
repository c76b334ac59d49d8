"""From logits to the weights that pick the next node, and the gradient of a hard choice."""

from typing import Any

import torch
import torch.nn.functional as F
from torch.autograd.function import once_differentiable

TEST_NODE_SELECTIONS = ("argmax", "sample")
SOFT_NODE_SELECTIONS = ("average", "gumbel")


def draw_gumbel(batch: int, count: int, device: torch.device) -> torch.Tensor:
    return -torch.empty(batch, count, device=device).exponential_().clamp_min(1e-20).log()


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


class LateCandidates:
    """The straight-through gradient under a causal ET, from one pass of the TT after the search.

    The gradient of a choice needs every node's candidate, but only as a value, and only in the backward pass. A pair
    changes only when it is expanded. So a node's candidate at some step is its next child, if it gets one, and else
    what its last pair gives.
    """

    def __init__(self, batch: int, max_nodes: int, like: torch.Tensor) -> None:
        self.last_pairs = like.new_zeros(batch, max_nodes, like.shape[-1])
        # For each row that is still in the batch. One that has halted steps on, but its pairs no longer count.
        self.searching = torch.ones(batch, dtype=torch.bool, device=like.device)

    def note(self, pairs: torch.Tensor, rows: torch.Tensor) -> None:
        """`pairs` is (rows, nodes, width)."""
        last = self.last_pairs[:, : pairs.shape[1]]
        last.index_copy_(0, rows, torch.where(self.searching[:, None, None], pairs.to(last.dtype), last[rows]))

    def attach(self, chosen: torch.Tensor, weights: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        """`chosen`, (rows, 1, width), with the gradient of `weights @ candidates` for `weights`, (rows, nodes)."""
        return _ChoiceGradient.apply(chosen, weights, rows, self)

    @torch.no_grad()
    def fill(self, made: torch.Tensor, parents: torch.Tensor, unmade: torch.Tensor) -> None:
        """Each step's result and its parent, and the TT's result on `last_pairs`. Axes are (batch, steps, ...)."""
        del self.last_pairs
        batch, steps = parents.shape
        self._table = torch.cat([made.detach(), unmade.to(made.dtype)], dim=1)
        index = torch.arange(steps, 2 * steps, device=parents.device).expand(batch, -1)
        self._indices: list[torch.Tensor] = []
        for step in reversed(range(steps)):
            index = index.masked_fill(F.one_hot(parents[:, step] + 1, steps + 1)[:, 1:].bool(), step)
            self._indices.insert(0, index[:, : step + 1])

    def gradient(self, grad: torch.Tensor, rows: torch.Tensor, step: int) -> torch.Tensor:
        table, index = self._table, self._indices[step]
        if len(rows) < len(table):
            table, index = table[rows], index[rows]
        return (grad @ table.mT.to(grad.dtype))[:, 0].gather(1, index)


class _ChoiceGradient(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, chosen: torch.Tensor, weights: torch.Tensor, rows: torch.Tensor, late: LateCandidates
    ) -> torch.Tensor:
        ctx.rows, ctx.late, ctx.step = rows, late, weights.shape[1] - 1
        return chosen.view_as(chosen)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, None, None]:
        return grad, ctx.late.gradient(grad, ctx.rows, ctx.step), None, None
