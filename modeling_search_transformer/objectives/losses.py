"""The model's own objective: each loss is kept by row until `add_up` weighs the rows."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from ..answer.reader import OutputReader
from ..batch import IGNORE_INDEX, Layout, gather_tokens, length_mask
from ..configuration import SearchTransformerConfig
from ..outputs import SearchOutput
from .targets import attention_targets, sufficiency_targets, utility_loss


def answer_loss(
    states: torch.Tensor, layout: Layout, lm_head: Callable[[torch.Tensor], torch.Tensor]
) -> tuple[torch.Tensor, torch.Tensor]:
    """Each row's mean cross-entropy, and whether its answer is the likeliest one. Both are (batch,).

    Args:
        states: (batch, positions, hidden_size), in the order of `layout`.
    """
    labels: Any = layout.labels
    labelled = labels != IGNORE_INDEX
    logits = lm_head(states[labelled])
    losses = F.cross_entropy(logits.float(), labels[labelled], reduction="none")
    means = losses.new_zeros(labels.shape).masked_scatter(labelled, losses).sum(dim=1) / labelled.sum(dim=1)
    return means, all_correct(logits, labels, ~length_mask(layout.prompt_length - 1, labels.shape[1]))


def all_correct(logits: torch.Tensor, labels: torch.Tensor, counted: torch.Tensor | None = None) -> torch.Tensor:
    """(batch,). Whether every label, or each `counted` one, is the likeliest token.

    Args:
        logits: (labelled tokens, vocab_size), in row-major order.
        labels: (batch, positions).
    """
    labelled = labels != IGNORE_INDEX
    wrong = torch.zeros_like(labelled).masked_scatter(labelled, logits.argmax(dim=-1) != labels[labelled])
    return ~(wrong if counted is None else wrong & counted).any(dim=1)


def add_up(
    row_losses: dict[str, torch.Tensor], labels: torch.Tensor, num_items: torch.Tensor | int | None
) -> tuple[dict[str, torch.Tensor], torch.Tensor]:
    """The totals, and the rows' weights: their labelled tokens, so that accumulated batches equal one large batch."""
    counts = (labels != IGNORE_INDEX).sum(dim=1)
    weights = (counts / (counts.sum() if num_items is None else num_items)).flatten()
    return {name: (losses * weights).sum() for name, losses in row_losses.items()}, weights


def row_utility_loss(
    config: SearchTransformerConfig,
    found: SearchOutput,
    reader: OutputReader,
    layout: Layout,
    lm_head: Callable[[torch.Tensor], torch.Tensor],
) -> torch.Tensor:
    """(batch,). The squared error of the predicted utilities, against targets that the OT gives in hindsight."""
    labels: Any = layout.labels
    tail_labels = gather_tokens(labels, layout.tail_positions).masked_fill(~layout.tail_mask, IGNORE_INDEX)
    mask = found.node_mask.clone()
    mask[:, 0] = config.root_utility
    answering = tail_labels != IGNORE_INDEX
    with torch.no_grad():
        if config.utility_target == "attention":
            # Nodes after the cut get no target. A zero would teach that they are worthless, and U = 2 never be reached.
            targets, mask = attention_targets(reader.node_attention(answering), mask, config.utility_cutoff)
        else:
            correct = [all_correct(lm_head(states[answering]), tail_labels) for states in reader.prefix_states()]
            targets = sufficiency_targets(torch.stack(correct, dim=1), mask)
    return utility_loss(found.utilities, targets, mask)
