"""The language-modelling loss and the utility loss, each kept by row until they are added up."""

from collections.abc import Callable

import torch
import torch.nn.functional as F

from ..answer.reader import OutputReader
from ..batch import IGNORE_INDEX, Layout, length_mask
from ..configuration import SearchTransformerConfig
from ..outputs import SearchOutput
from .utilities import attention_targets, sufficiency_targets, utility_loss


def row_cross_entropy(logits: torch.Tensor, labels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Each row's mean loss and its number of labelled tokens, both (batch,).

    Args:
        logits: (labelled tokens, vocab_size), in row-major order.
        labels: (batch, positions).
    """
    labelled = labels != IGNORE_INDEX
    losses = F.cross_entropy(logits.float(), labels[labelled], reduction="none")
    counts = labelled.sum(dim=1)
    return losses.new_zeros(labels.shape).masked_scatter(labelled, losses).sum(dim=1) / counts, counts


def all_correct(logits: torch.Tensor, labels: torch.Tensor, counted: torch.Tensor | None = None) -> torch.Tensor:
    """(batch,). Whether every label, or each `counted` one, is the likeliest token. Shapes as above."""
    labelled = labels != IGNORE_INDEX
    wrong = torch.zeros_like(labelled).masked_scatter(labelled, logits.argmax(dim=-1) != labels[labelled])
    return ~(wrong if counted is None else wrong & counted).any(dim=1)


def row_weights(counts: torch.Tensor, num_items: torch.Tensor | int | None) -> torch.Tensor:
    """Every loss weighs a row by its labelled tokens, so that accumulated batches add up to one large batch."""
    return counts / (counts.sum() if num_items is None else num_items)


def answer_positions(layout: Layout) -> torch.Tensor:
    """(batch, positions). True from the prompt's last token on."""
    return ~length_mask(layout.prompt_length - 1, layout.columns.shape[1])


def row_utility_loss(
    config: SearchTransformerConfig,
    found: SearchOutput,
    reader: OutputReader,
    tail_labels: torch.Tensor,
    lm_head: Callable[[torch.Tensor], torch.Tensor],
) -> torch.Tensor:
    """(batch,). `tail_labels` is (batch, tail): the token that each position of the tail must predict."""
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
