"""The model's own objective: each loss is kept by row until `add_up` weighs the rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F

from ..batch import IGNORE_INDEX, Layout, length_mask
from ..configuration import SearchTransformerConfig
from .gradient_clip import NodeGradientClip
from .targets import attention_targets, sufficiency_targets, utility_loss

_Head = Callable[[torch.Tensor], torch.Tensor]


@dataclass
class ForwardPass:
    """What the base model leaves for a head.

    Attributes:
        found, reader: The `SearchOutput`, and the `OutputReader` if the OT was run.
        states: (batch, positions, answer_width). Before a row's tail they hold only if they were asked for.
        places, evidence: The prompt as a pointer search read it, and what its answer draws on.
        ids: (batch, positions). Like `layout` and `evidence`, they hold only the excerpt of a long prompt.
        embeddings: (batch, positions, hidden_size). What the OT read, if it was trained from scratch.
        renamed: What `Renaming` gave, if words were renamed.
        backbone_states: (batch, positions, hidden_size), if a pointer search corrects a backbone that was run.
        label_log_probs: (batch, positions). What that backbone gives the labels.
    """

    layout: Layout
    found: Any
    reader: Any
    states: torch.Tensor
    clip: NodeGradientClip
    places: Any = None
    evidence: Any = None
    ids: Any = None
    embeddings: Any = None
    renamed: Any = None
    backbone_states: Any = None
    label_log_probs: Any = None


def label_log_probs(states: torch.Tensor, labels: torch.Tensor, lm_head: _Head) -> torch.Tensor:
    """(batch, positions), and 0 where there is no label."""
    labelled = labels != IGNORE_INDEX
    losses = F.cross_entropy(lm_head(states[labelled]).float(), labels[labelled], reduction="none")
    return losses.new_zeros(labels.shape).masked_scatter(labelled, -losses)


def answer_loss(states: torch.Tensor, layout: Layout, lm_head: _Head) -> tuple[torch.Tensor, torch.Tensor]:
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


def row_losses(config: SearchTransformerConfig, run: ForwardPass, lm_head: _Head) -> dict[str, torch.Tensor]:
    """Each loss by its name in the output, and `answer_correct`. All are (batch,)."""
    lm, correct = answer_loss(run.states, run.layout, lm_head)
    utility = torch.zeros_like(lm) if run.found.utilities is None else _utility_loss(config, run, lm_head)
    losses = {"loss": lm + config.utility_loss_weight * utility, "lm_loss": lm, "utility_loss": utility}
    if run.found.code_losses is not None:
        losses["code_loss"] = run.found.code_losses.sum(dim=1) / run.found.num_nodes.clamp_min(1)
        losses["loss"] = losses["loss"] + losses["code_loss"]
    return {**losses, "answer_correct": correct}


def _utility_loss(config: SearchTransformerConfig, run: ForwardPass, lm_head: _Head) -> torch.Tensor:
    """The squared error of the predicted utilities, against targets that the OT gives in hindsight."""
    layout, found, reader = run.layout, run.found, run.reader
    tail_labels = layout.tail_labels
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
