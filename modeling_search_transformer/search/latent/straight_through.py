"""The gradient of a hard choice."""

from collections.abc import Callable
from typing import Any

import torch
from torch.autograd.function import once_differentiable

from .selection import Proposals
from .tree import Choice


class StraightThrough:
    """Gives each chosen candidate the gradient of `weights @ candidates`, though the search makes only that one.

    The other candidates are needed only as values, and only in the backward pass. So the TT makes them after the
    search, keeps no activations, and makes each once however many steps its pair lasted.
    """

    def __init__(self) -> None:
        self._made: list[torch.Tensor] = []
        self._parents: list[torch.Tensor] = []
        # The nodes and actions of each step whose pairs do not live on in the next.
        self._pairs: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        self._indices: dict[int, torch.Tensor] = {}

    def __getitem__(self, rows: torch.Tensor) -> "StraightThrough":
        """The rows that go on start afresh, since `finish` has settled the steps so far."""
        return StraightThrough()

    def attach(self, made: torch.Tensor, nodes: torch.Tensor, proposals: Proposals, chosen: Choice) -> torch.Tensor:
        """`made` is the chosen candidate, (rows, 1, width)."""
        step = len(self._made)
        if proposals.actions_persist:
            self._pairs.pop(step - 1, None)
        self._pairs[step] = nodes.detach(), proposals.actions.detach()
        self._made.append(made.detach())
        self._parents.append(chosen.parents)
        return _ChoiceGradient.apply(made, chosen.weights, self, step)

    @torch.no_grad()
    def finish(self, transition: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]) -> None:
        """Put all candidates in one table, and find each node's at each step: its next child, or its last pair's."""
        if not self._made:
            return
        table, size = list(self._made), len(self._made)
        for step, parents in reversed(list(enumerate(self._parents))):
            if step in self._pairs:
                table.append(transition(*self._pairs.pop(step)).to(table[0].dtype))
                count = table[-1].shape[1]
                index = torch.arange(size, size := size + count, device=parents.device).expand(len(parents), -1)
            self._indices[step] = index.scatter(1, parents, step)
            index = self._indices[step][:, :-1]
        self._table = torch.cat(table, dim=1)

    def weights_gradient(self, grad: torch.Tensor, step: int) -> torch.Tensor:
        return (grad @ self._table.mT.to(grad.dtype))[:, 0].gather(1, self._indices[step])


class _ChoiceGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, made: torch.Tensor, weights: torch.Tensor, owner: StraightThrough, step: int) -> torch.Tensor:
        ctx.owner, ctx.step = owner, step
        return made.view_as(made)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, None, None]:
        return grad, ctx.owner.weights_gradient(grad, ctx.step), None, None
