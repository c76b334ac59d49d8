"""Clips each example's gradient at each node, so that one chaotic search cannot drown its batch."""

from functools import partial

import torch


class NodeGradientClip:
    """The limit applies to the gradient of a row's own loss, whatever weight that loss has in the total.

    The weight is read off the backward pass, so batch size, accumulation and loss scaling change nothing.
    """

    def __init__(self, max_norm: float) -> None:
        self.max_norm = max_norm
        self._row_weights: torch.Tensor | None = None

    def watch_losses(self, row_losses: torch.Tensor) -> None:
        """`row_losses` is (batch,). A backward pass that does not go through it is not clipped."""
        if row_losses.requires_grad:
            row_losses.register_hook(self._record)

    def watch_node(self, node: torch.Tensor, rows: torch.Tensor | slice = slice(None)) -> None:
        """`node` is (rows, 1, width), for those `rows` of the batch."""
        if node.requires_grad:
            node.register_hook(partial(self._clip, rows))

    def _record(self, grad: torch.Tensor) -> None:
        self._row_weights = grad.abs()

    def _clip(self, rows: torch.Tensor | slice, grad: torch.Tensor) -> torch.Tensor:
        if self._row_weights is None:
            return grad
        limit = self.max_norm * self._row_weights[rows, None, None]
        norm = grad.float().norm(dim=-1, keepdim=True)
        return grad * torch.where(norm > limit, limit / norm, 1.0).to(grad.dtype)
