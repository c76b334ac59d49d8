"""Small numbers as joining nodes hold them: a result is rounded to a number, and is then read like a written one."""

import math

import torch
import torch.nn.functional as F
from torch import nn

from ..blocks.stack import ZeroEmbedding, through
from .clauses import NUMBER_HASHES
from .words import TEXT_HASH, Tokens

_COUNT = 100
# At this scale the numbers that no answer has drop out within a few dozen steps.
_BIAS_SCALE = 4.0
# A node that equals a number's vector gets this logit for it.
_MATCH = 16.0


def find_numbers(tokens: Tokens, spelled: torch.Tensor) -> torch.Tensor:
    """(rows, tokens). The value of each token that is a small number and a whole word, or -1."""
    is_whole = tokens.mask & ~tokens.continues & ~F.pad(tokens.continues[:, 1:], (0, 1))
    is_number, values = (spelled[TEXT_HASH, ..., None] == spelled.new_tensor(NUMBER_HASHES[:_COUNT])).max(dim=-1)
    return values.masked_fill(~(is_number & is_whole), -1)


class Numbers(nn.Module):
    """Without the rounding, small errors add up with each level of nesting."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.vectors, self.biases = nn.Embedding(_COUNT, width), ZeroEmbedding(_COUNT, 1)

    def embed(self, numbers: torch.Tensor, states: torch.Tensor) -> torch.Tensor:
        """The words' `states`, (..., node_width), with the vector of each of the `numbers` that is not -1."""
        vectors = through(self.vectors, numbers.clamp_min(0)).to(states.dtype)
        return torch.where(numbers[..., None] < 0, states, vectors)

    def log_probs(self, nodes: torch.Tensor) -> torch.Tensor:
        """(..., node_width) -> (..., 101). That a node is each number, or none. At first, none has half."""
        every = torch.arange(_COUNT, device=nodes.device)
        matches = (nodes @ through(self.vectors, every).to(nodes.dtype).T).float() * (_MATCH / nodes.shape[-1])
        logits = matches + _BIAS_SCALE * through(self.biases, every)[:, 0].float() - math.log(_COUNT)
        return F.pad(logits, (0, 1)).log_softmax(dim=-1)

    def round(self, values: torch.Tensor, known: torch.Tensor) -> torch.Tensor:
        """The `values`, (..., node_width), and the result are nodes, scaled by how well they are `known`, (...)."""
        probs = self.log_probs(values).exp().to(values.dtype)
        vectors = through(self.vectors, torch.arange(_COUNT, device=values.device)).to(values.dtype)
        return known[..., None].to(values.dtype) * (probs[..., :-1] @ vectors) + probs[..., -1:] * values
