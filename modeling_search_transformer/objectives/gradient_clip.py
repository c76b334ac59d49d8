"""Clips each example's gradient at each node, so that one chaotic search cannot drown its batch."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import torch
from transformers.utils import ModelOutput

_Weigh = Callable[[torch.Tensor], torch.Tensor]


class NodeGradientClip:
    """The limit applies to the gradient of a row's own loss, whatever weight that loss has in the objective.

    The weight is read off the backward pass where it enters the model's outputs. So every objective is clipped, and
    batch size, accumulation and loss scaling change nothing.
    """

    def __init__(self, model: Any) -> None:
        self.max_norm: Any = model.config.node_gradient_clip if model.training and torch.is_grad_enabled() else None
        self.row_weights: torch.Tensor | None = None

    def watch_node(self, node: torch.Tensor, rows: torch.Tensor | slice = slice(None)) -> None:
        """`node` is (rows, 1, width), for those `rows` of the batch."""
        if self.max_norm is not None and node.requires_grad:
            node.register_hook(partial(self._clip, rows))

    @torch.compiler.disable
    def watch_outputs(self, output: Any, loss_weights: torch.Tensor | None = None) -> Any:
        """`output` again, to return in its place. Its losses are sums over rows that weigh `loss_weights`, (batch,)."""
        if self.max_norm is None:
            return output
        named: list[tuple[str, torch.Tensor]] = []
        _map_tensors(lambda *pair: named.append(pair), output)
        weighs = [partial(_row_weights, name, tensor.detach(), loss_weights) for name, tensor in named]
        watched = iter(_Outputs.apply(self, weighs, *(tensor for _, tensor in named)))
        return _map_tensors(lambda *_: next(watched), output)

    def _clip(self, rows: torch.Tensor | slice, grad: torch.Tensor | None) -> torch.Tensor | None:
        if self.row_weights is None or grad is None:
            return grad
        limit = self.row_weights[rows, None, None] * self.max_norm
        norm = grad.float().norm(dim=-1, keepdim=True)
        return grad * torch.where(norm > limit, limit / norm, 1.0).to(grad.dtype)


class _Outputs(torch.autograd.Function):
    """Identity. Its backward pass sees the gradients of all outputs at once, before any of them reaches a node."""

    @staticmethod
    def forward(ctx: Any, clip: NodeGradientClip, weighs: list[_Weigh], *tensors: torch.Tensor) -> Any:
        ctx.clip, ctx.weighs = clip, weighs
        ctx.set_materialize_grads(False)
        # Not views, which the caller could not change in place.
        return tuple(tensor.detach() for tensor in tensors)

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor | None) -> Any:
        weights = [weigh(grad.detach()) for weigh, grad in zip(ctx.weighs, grads, strict=True) if grad is not None]
        ctx.clip.row_weights = reduce(torch.maximum, weights) if weights else None
        return None, None, *grads


def _row_weights(name: str, output: torch.Tensor, loss_weights: Any, grad: torch.Tensor) -> torch.Tensor:
    """(batch,). The weight with which each row enters the objective through this output."""
    if grad.ndim == 0:
        return (grad * loss_weights).abs()
    if name != "logits":
        return grad.float().flatten(1).norm(dim=1)
    # A token's log-probability with weight w gives the logits the gradient w * (probabilities - one-hot). The other
    # tokens all have w's sign, and w is their gradient over their probability.
    used = grad.any(dim=-1)
    grad, probs = grad[used].float(), output[used].float().softmax(dim=-1)
    up, down = ((grad * side).sum(-1).abs() / (probs * side).sum(-1).clamp_min(1e-30) for side in (grad > 0, grad < 0))
    weights = torch.where((grad > 0).sum(dim=-1) > 1, up, torch.minimum(up, down))
    return weights.new_zeros(used.shape).masked_scatter(used, weights).sum(dim=1)


def _map_tensors(change: Callable[[str, torch.Tensor], Any], value: Any, name: str = "") -> Any:
    """Apply `change` to each tensor that has a gradient."""
    if isinstance(value, ModelOutput):
        return type(value)(**{field: _map_tensors(change, part, field) for field, part in value.items()})
    if isinstance(value, tuple):
        return tuple(_map_tensors(change, part, name) for part in value)
    return change(name, value) if torch.is_tensor(value) and value.requires_grad else value
