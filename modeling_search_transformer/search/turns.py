"""Whether a model follows paths or joins nodes. In training the two take turns, until one of them has learned."""

import torch
from torch import nn

from ..blocks.stack import ZeroEmbedding, through

# The first turn of paths, each turn of joins, and a round. In sums of learning rates: 1 is 85 steps with the defaults.
_FIRST_TURN, _JOINS_TURN, _ROUND = 4.0, 7.0, 15.0
# The one that answers this share of the training rows, or this much more than the other, keeps its turn.
_LEARNED, _CLEAR_LEAD = 0.85, 0.1
# Outside training, joins answer if they lead by this much.
_LEAD = 0.03
# How fast the running accuracies can move, beside the clock. The slow one falls behind while paths learn quickly.
_ACCURACY_SCALE, _SLOW_SCALE = 0.5, 0.15
# While it is this far behind, the clock stands at this distance from the end of their turn.
_RISING, _NEAR_END = 0.05, 0.5


class Turns(nn.Module):
    """Its state is weights that the optimiser moves, so that it needs no schedule, and is shared, saved and resumed."""

    def __init__(self) -> None:
        super().__init__()
        # A clock, the running accuracies of paths and of joins, and a slower one of paths.
        self.state = ZeroEmbedding(1, 4)

    def is_joining(self, device: torch.device) -> bool:
        clock, of_paths, of_joins, _ = self._read(device).tolist()
        if not self.training or _is_settled(clock, of_paths, of_joins):
            return of_joins > max(of_paths, 0) + _LEAD
        return _is_turn_of_joins(clock)

    def loss(self, is_right: torch.Tensor) -> torch.Tensor:
        """(batch,). Zeros, whose gradient moves the clock, and the accuracy of the one whose turn it is."""
        state = self._read(is_right.device)
        zeros, own = state - state.detach(), 1 + self.is_joining(is_right.device)
        clock, of_paths, of_joins, slow = state.tolist()
        is_ending = not _is_turn_of_joins(clock) and _is_turn_of_joins(clock + _NEAR_END)
        is_ticking = not _is_settled(clock, of_paths, of_joins) and not (is_ending and of_paths - slow > _RISING)
        following = zeros[own] * (state[own].detach() - is_right.float()) + zeros[3] * (slow - of_paths)
        return 1e-3 * (following - is_ticking * zeros[0])

    def _read(self, device: torch.device) -> torch.Tensor:
        state = through(self.state, torch.zeros((), dtype=torch.long, device=device)).float()
        return state * state.new_tensor([1, _ACCURACY_SCALE, _ACCURACY_SCALE, _SLOW_SCALE])


def _is_turn_of_joins(clock: float) -> bool:
    return clock >= _FIRST_TURN and (clock - _FIRST_TURN) % _ROUND < _JOINS_TURN


def _is_settled(clock: float, of_paths: float, of_joins: float) -> bool:
    is_tried = clock >= _FIRST_TURN + _JOINS_TURN
    return max(of_paths, of_joins) > _LEARNED or (is_tried and abs(of_joins - of_paths) > _CLEAR_LEAD)
