"""From the ET's logits to the weights that pick the next node."""

import torch
import torch.nn.functional as F

TEST_NODE_SELECTIONS = ("argmax", "sample")


def apply_strategy(logits: torch.Tensor, strategy: str) -> torch.Tensor:
    """(batch, nodes) -> (batch, nodes). A fixed strategy keeps the logits in the graph, as DDP needs."""
    if strategy == "learned":
        return logits
    fixed = torch.zeros_like(logits)
    if strategy == "depth_first":
        fixed[:, :-1] = -torch.inf
    return fixed + 0 * logits


def selection_weights(
    logits: torch.Tensor, method: str, temperature: float, noise: torch.Tensor | None
) -> torch.Tensor:
    """Weights over the nodes, summing to 1 in each row. They are one-hot except under "average" and "gumbel".

    Args:
        logits: (batch, nodes).
        noise: (batch, nodes) of Gumbel noise, or None to draw it.
    """
    if method == "average":
        return logits.softmax(dim=-1)
    if method != "argmax":
        # The largest logit plus Gumbel noise is a sample from the softmax.
        logits = logits + (-torch.empty_like(logits).exponential_().clamp_min(1e-20).log() if noise is None else noise)
    hard = F.one_hot(logits.argmax(dim=-1), logits.shape[-1]).to(logits.dtype)
    if method in TEST_NODE_SELECTIONS:
        return hard
    soft = (logits / temperature).softmax(dim=-1)
    return soft if method == "gumbel" else hard + (soft - soft.detach())
