"""What a pointer search chooses its answer among: the columns of each of its distributions."""

from collections.abc import Callable

import torch
from torch import nn

from ..blocks.stack import through
from ..search.words import HAS_FORM, OTHER_FORMS

Head = Callable[[torch.Tensor], torch.Tensor]


class Columns:
    """A column for each class. Nothing is copied.

    Attributes:
        head: From states of (..., answer_width) to the logits of writing each column.
        can_write: (columns,). 1 for those that the nodes may write.
        is_open: The last column stands for any token.
        forms: The last arguments of `Forms.of`, if anything is copied.
    """

    forms: tuple[torch.Tensor, torch.Tensor] | None = None
    is_open = False

    def __init__(self, head: Head, count: int, device: torch.device) -> None:
        self.head, self.can_write = head, torch.ones(count, device=device)

    def index(self, token_ids: torch.Tensor) -> torch.Tensor:
        return token_ids

    def of_labels(self, log_probs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """(batch, groups, length, columns) -> (batch, groups, length), for `labels` of (batch, length)."""
        wanted = self.index(labels.clamp_min(0))[:, None, :, None].expand(-1, log_probs.shape[1], -1, -1)
        return log_probs.gather(3, wanted)[..., 0]

    def are_likeliest(self, log_probs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """(batch, length, columns) -> (batch, length)."""
        return log_probs.argmax(dim=-1) == labels

    def correct(self, logits: torch.Tensor, log_probs: torch.Tensor) -> torch.Tensor:
        """The OT's `logits`, changed to say what `log_probs`, (..., columns), do."""
        return log_probs.to(logits.dtype)


class Vocabulary(Columns):
    """A column for each token."""

    def __init__(self, head: Head, is_marked: torch.Tensor, spellings: nn.Module) -> None:
        """`is_marked` is (vocab_size,). The letters that spell new words would slow the nodes' learning to write."""
        self.head, self.can_write = head, (is_marked | ~is_marked.any()).float()
        spelled = through(spellings, torch.arange(len(is_marked), device=is_marked.device))
        self.forms = spelled[OTHER_FORMS], spelled[HAS_FORM]
