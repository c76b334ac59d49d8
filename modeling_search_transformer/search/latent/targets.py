"""The targets for the predicted utilities, and their loss. Nodes lie along the last axis, in order."""

import torch
import torch.nn.functional as F

from ...batch import running_shares


def attention_targets(attention: torch.Tensor, mask: torch.Tensor, cutoff: float) -> tuple[torch.Tensor, torch.Tensor]:
    """The paper's true utilities: the OT's attention, cut at the node whose running share surpasses τ.

    Args:
        attention: (batch, nodes), not normalised.
        mask: (batch, nodes). The nodes that compete for utility.
        cutoff: τ.

    Returns:
        The targets, which sum to 1 in each row, and the mask of the nodes up to the cut. Both are (batch, nodes).
    """
    # The floor gives a row whose attention underflowed even shares, rather than 0 / 0.
    share = F.normalize(attention.clamp_min(1e-20) * mask, p=1, dim=-1, eps=1e-30)
    earlier = F.pad(running_shares(share), (1, 0))[:, :-1]
    kept = mask & (earlier <= cutoff)
    return F.normalize(share * kept, p=1, dim=-1), kept


def sufficiency_targets(correct: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """1 for a node once the answer from the nodes so far is right and stays right, else 0.

    Args:
        correct: (batch, nodes). Whether the OT is right when it sees the nodes up to each one.
        mask: (batch, nodes). The nodes that count.
    """
    mistakes_from_here = (mask & ~correct).flip(-1).cumsum(dim=-1).flip(-1)
    return (mask & (mistakes_from_here == 0)).float()


def utility_loss(predicted: torch.Tensor, targets: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """Mean squared error over the masked nodes of each row: (batch, nodes) -> (batch,)."""
    return ((predicted.float() - targets).square() * mask).sum(dim=-1) / mask.sum(dim=-1).clamp_min(1)
