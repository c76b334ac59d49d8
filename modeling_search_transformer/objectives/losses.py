"""The model's own objective: each loss is kept by row until `add_up` weighs the rows."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from ..batch import IGNORE_INDEX, Layout, length_mask

Head = Callable[[torch.Tensor], torch.Tensor]


def label_log_probs(states: torch.Tensor, labels: torch.Tensor, lm_head: Head) -> torch.Tensor:
    """(batch, positions), and 0 where there is no label."""
    labelled = labels != IGNORE_INDEX
    losses = F.cross_entropy(lm_head(states[labelled]).float(), labels[labelled], reduction="none")
    return losses.new_zeros(labels.shape).masked_scatter(labelled, -losses)


def answer_loss(states: torch.Tensor, layout: Layout, lm_head: Head) -> tuple[torch.Tensor, torch.Tensor]:
    """Each row's mean cross-entropy, and whether its answer is the likeliest one. Both are (batch,)."""
    labels: Any = layout.labels
    labelled = labels != IGNORE_INDEX
    logits = lm_head(states[labelled])
    losses = F.cross_entropy(logits.float(), labels[labelled], reduction="none")
    means = losses.new_zeros(labels.shape).masked_scatter(labelled, losses).sum(dim=1) / labelled.sum(dim=1)
    return means, all_correct(logits, labels, ~length_mask(layout.prompt_length - 1, labels.shape[1]))


def all_correct(logits: torch.Tensor, labels: torch.Tensor, counted: torch.Tensor | None = None) -> torch.Tensor:
    """Whether each `counted` label of a row is the likeliest. `logits` is (labelled tokens, vocab_size)."""
    labelled = labels != IGNORE_INDEX
    wrong = torch.zeros_like(labelled).masked_scatter(labelled, logits.argmax(dim=-1) != labels[labelled])
    return ~(wrong if counted is None else wrong & counted).any(dim=1)


def add_up(
    losses: dict[str, torch.Tensor], labels: torch.Tensor, num_items: torch.Tensor | int | None
) -> tuple[dict[str, torch.Tensor], torch.Tensor]:
    """The totals, and the rows' weights: their labelled tokens, so that accumulated batches equal one large batch."""
    counts = (labels != IGNORE_INDEX).sum(dim=1)
    weights = (counts / (counts.sum() if num_items is None else num_items)).flatten()
    return {name: (rows * weights).sum() for name, rows in losses.items()}, weights
