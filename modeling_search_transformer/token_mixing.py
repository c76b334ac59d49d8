"""A short causal convolution over the token embeddings."""

import torch
import torch.nn.functional as F
from torch import nn


class TokenMixing(nn.Module):
    """Shows each token the few before it, so that one attention head can match one word of a fact and read another."""

    def __init__(self, hidden_size: int, width: int) -> None:
        super().__init__()
        self.width = width
        self.taps = nn.Linear(width * hidden_size, hidden_size, bias=False)

    def forward(self, embeddings: torch.Tensor) -> torch.Tensor:
        """(batch, length, hidden_size) -> the same. Padding must be on the right, where no real token reaches it."""
        length = embeddings.shape[1]
        padded = F.pad(embeddings, (0, 0, self.width - 1, 0))
        windows = torch.cat([padded[:, start : start + length] for start in range(self.width)], dim=-1)
        return embeddings + 2 * self.taps(windows)
