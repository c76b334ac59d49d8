"""A matrix that many small products read, whose gradient is computed once.

Every search step multiplies a few queries by the prompt's keys and values. Plain autograd writes a gradient as large
as the prompt for each of those products, which costs several times the product itself.
"""

from typing import Any

import torch
from torch.autograd.function import once_differentiable

from ..torch_internals import backward_reaches

_Factors = list[tuple[torch.Tensor, torch.Tensor]]


class _Collect(torch.autograd.Function):
    """Identity. Autograd runs its backward after that of every product, when all the factors are in."""

    @staticmethod
    def forward(ctx: Any, matrix: torch.Tensor, factors: _Factors) -> torch.Tensor:
        ctx.factors = factors
        ctx.set_materialize_grads(False)
        return matrix.view_as(matrix)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, of_selections: torch.Tensor | None) -> tuple[torch.Tensor | None, None]:
        if not ctx.factors:
            return of_selections, None
        rows, grads = (torch.cat(parts, dim=-2) for parts in zip(*ctx.factors, strict=True))
        ctx.factors.clear()
        grad = rows.mT.to(grads.dtype) @ grads
        return grad if of_selections is None else grad + of_selections, None


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: torch.Tensor, matrix: torch.Tensor, factors: _Factors) -> torch.Tensor:
        ctx.factors = factors
        ctx.save_for_backward(rows, matrix)
        return rows @ matrix

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        rows, matrix = ctx.saved_tensors
        # A pass that stops short of the matrix would leave its factors behind for the next one.
        if backward_reaches(matrix):
            ctx.factors.append((rows, grad))
        return grad @ matrix.mT.to(grad.dtype), None, None


class SharedMatrix:
    """Wraps a (..., m, n) tensor. `multiply(rows)` equals `rows @ matrix`, on outputs and on gradients."""

    def __init__(self, matrix: torch.Tensor) -> None:
        self._factors: _Factors = []
        self._matrix = matrix.contiguous()
        if torch.is_grad_enabled():
            self._matrix = _Collect.apply(self._matrix, self._factors)

    def __getitem__(self, rows: torch.Tensor) -> "SharedMatrix":
        return SharedMatrix(self._matrix.index_select(0, rows))

    def multiply(self, rows: torch.Tensor) -> torch.Tensor:
        """(..., rows, m) -> (..., rows, n). The leading axes must be the matrix's own."""
        if not torch.is_grad_enabled():
            return rows @ self._matrix
        return _Product.apply(rows, self._matrix, self._factors)
