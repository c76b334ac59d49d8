"""Discrete nodes: vector quantisation (van den Oord et al., 2017) with several codes to a node."""

import torch
import torch.nn.functional as F
from torch import nn

from ...blocks.stack import normalize, through
from ...configuration import SearchTransformerConfig

_REVIVAL_WEIGHT = 0.1


class NodeQuantizer(nn.Module):
    """Cuts a node into `num_codes` parts, and replaces each by the nearest entry of that part's own codebook.

    Parts and entries are normalised, so a discrete node is as large as any other.
    """

    def __init__(self, config: SearchTransformerConfig) -> None:
        super().__init__()
        self.config, self.num_codes, self.size = config, config.num_codes, config.codebook_size
        self.codebooks = nn.Embedding(self.num_codes * self.size, config.node_width // self.num_codes)

    def forward(self, nodes: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Quantise (batch, count, node_width).

        Returns:
            The discrete nodes, whose gradient passes straight through to `nodes`; their codes, (batch, count,
            num_codes); and each node's loss, (batch, count).
        """
        parts = normalize(nodes.unflatten(-1, (self.num_codes, -1)))
        numbers = torch.arange(self.num_codes * self.size, device=nodes.device).view(self.num_codes, self.size)
        books = normalize(through(self.codebooks, numbers)).to(parts.dtype)
        closeness = torch.einsum("bnpw,pcw->bnpc", parts.detach(), books.detach())
        codes = closeness.argmax(dim=-1)
        entries = F.embedding(codes + numbers[:, 0], books.flatten(0, 1))

        # One term moves the entries to the nodes, and the other commits the nodes to their entries.
        errors = (entries - parts.detach()).square(), (parts - entries.detach()).square()
        losses = (errors[0] + self.config.commitment_loss_weight * errors[1]).float().mean(dim=(2, 3))
        if self.training and torch.is_grad_enabled():
            revival = _revival_loss(parts.detach().flatten(0, 1), books, closeness.flatten(0, 1), codes.flatten(0, 1))
            # A gradient and no value, so that a row's loss does not depend on its batch.
            losses = losses + _REVIVAL_WEIGHT * (revival - revival.detach())
        return (entries.detach() + (parts - parts.detach())).flatten(-2), codes, losses


def _revival_loss(
    parts: torch.Tensor, books: torch.Tensor, closeness: torch.Tensor, codes: torch.Tensor
) -> torch.Tensor:
    """The guard against dead codes: each entry that no node chose is drawn to the part nearest to it.

    Being a loss, it needs no counters, and so survives sharding and resuming.
    """
    unused = torch.ones_like(books[..., 0]).scatter_(1, codes.T, 0)
    nearest = parts[closeness.argmax(dim=0), torch.arange(len(books), device=books.device)[:, None]]
    # Not squared, or the pull would fade just before the entry is near enough to be chosen.
    return ((books - nearest).float().norm(dim=-1) * unused).mean() / books.shape[-1] ** 0.5
