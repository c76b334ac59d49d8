"""A short convolution over the token embeddings."""

import torch
import torch.nn.functional as F
from torch import nn

from ..batch import gather_tokens
from .stack import through


class _Taps(nn.Linear):
    """A convolution whose kernel is stored as a matrix, for Muon. Offloading needs it read in its own `forward`."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        """(batch, length + taps - 1, width), or each token's whole window, -> (batch, length, width)."""
        if input.shape[-1] == self.in_features:
            return super().forward(input)
        # As an image of one row with its channels last, which is how both already lie in memory.
        kernel = self.weight.view(self.out_features, 1, -1, self.out_features).permute(0, 3, 1, 2)
        return F.conv2d(input[:, None].permute(0, 3, 1, 2), kernel).permute(0, 2, 3, 1)[:, 0]


class TokenMixing(nn.Module):
    """Shows each token its neighbours, so that one attention head can match one word of a fact and read another.

    Args:
        width: The token itself and those before it.
        lookahead: Tokens after it. With any, the padding must be zeros.
    """

    def __init__(self, hidden_size: int, width: int, lookahead: int = 0) -> None:
        super().__init__()
        self.width, self.lookahead = width, lookahead
        self.taps = _Taps((width + lookahead) * hidden_size, hidden_size, bias=False)

    def forward(self, embeddings: torch.Tensor, positions: torch.Tensor | None = None) -> torch.Tensor:
        """(batch, length, hidden_size) -> the same, or only its `positions`, (batch, count). Pad on the right."""
        padded, span = F.pad(embeddings, (0, 0, self.width - 1, self.lookahead)), self.width + self.lookahead
        if positions is not None:
            windows = positions[..., None] + torch.arange(span, device=positions.device)
            padded = gather_tokens(padded, windows.flatten(1)).view(*positions.shape, -1)
            embeddings = gather_tokens(embeddings, positions)
        elif padded.is_cuda or not isinstance(self.taps, _Taps):
            # A GPU's convolution rounds float32 to TF32, and an adapter expects the inputs of a linear layer.
            padded = padded.unfold(1, span, 1).mT.flatten(2)
        return torch.add(embeddings, through(self.taps, padded), alpha=2)
