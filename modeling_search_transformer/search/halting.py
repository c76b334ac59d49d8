"""The paper's halting condition."""

import torch


def reaches_threshold(utilities: torch.Tensor, threshold: float, epsilon: float) -> torch.Tensor:
    """(batch, nodes) -> (batch,). The slack lets utilities below 1 add up to a whole threshold."""
    return utilities.detach().float().sum(dim=-1) >= threshold - epsilon
