"""Scores of generated answers."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from transformers import PreTrainedTokenizerBase

from ..data.rows import place_of, text_of
from ..tasks import Task
from ..tokenization.spacing import even_out
from .answers import Answer, generate_answers

Rows = Sequence[Mapping[str, Any]]


def expected_answers(rows: Rows) -> list[str]:
    expected = []
    for index, row in enumerate(rows):
        place = place_of(row, index)
        expected.append(even_out(text_of(row, "completion", place)))
        if not expected[-1]:
            raise ValueError(f"{place}: the row has no answer to score against. Write one, or remove the row.")
    return expected


def mark(rows: Rows, texts: Sequence[str], task: Task | None) -> list[bool]:
    """Whether each text is right: by the task's verifier, or without a task by exact match."""
    if task is None:
        return [even_out(text) == expected for text, expected in zip(texts, expected_answers(rows), strict=True)]
    return [task.score(row, text) for row, text in zip(rows, texts, strict=True)]


def summarize(rows: Rows, answers: Sequence[Answer], task: Task | None) -> dict[str, float]:
    texts = [answer.text for answer in answers]
    return {
        "accuracy": fmean(mark(rows, texts, task)),
        "exact_match": fmean(mark(rows, texts, None)),
        "num_nodes": fmean(answer.num_nodes for answer in answers),
        "cap_hit_rate": fmean(answer.hit_cap for answer in answers),
    }


def score_answers(
    model: Any, tokenizer: PreTrainedTokenizerBase, rows: Rows, task: Task | None = None, **options: Any
) -> dict[str, float]:
    """Generate an answer to each row and score it. `options` go to `generate_answers`."""
    return summarize(rows, list(generate_answers(model, tokenizer, rows, **options)), task)


def wilson_interval(correct: int, total: int) -> tuple[float, float]:
    """The 95% confidence interval of a rate."""
    z = 1.959964
    centre = (correct + z**2 / 2) / (total + z**2)
    radius = z * math.sqrt(correct * (total - correct) / total + z**2 / 4) / (total + z**2)
    return max(centre - radius, 0.0), min(centre + radius, 1.0)


def with_wilson_interval(correct: int, total: int) -> dict[str, Any]:
    return {"accuracy": correct / total, "interval": wilson_interval(correct, total)}


def is_ahead(first: dict[str, Any], second: dict[str, Any]) -> bool:
    """Whether Newcombe's 95% interval for the difference of two accuracies lies above 0."""
    margin = math.hypot(first["accuracy"] - first["interval"][0], second["interval"][1] - second["accuracy"])
    return first["accuracy"] - second["accuracy"] > margin


def correlation_at_equal_length(rows: Sequence[tuple[float, float, int]]) -> float | None:
    """Spearman's between the first two columns, less what the third explains. None where nothing is left to vary."""
    if len(rows) < 2:
        return None
    # Ties are at their mean rank.
    ranks = np.array(
        [
            np.searchsorted(each := np.sort(values), values) + np.searchsorted(each, values, "right")
            for values in np.transpose(rows)
        ]
    )
    lengths = np.stack([ranks[2], np.ones(len(rows))], axis=1)
    left = ranks[:2].T - lengths @ np.linalg.lstsq(lengths, ranks[:2].T, rcond=None)[0]
    return float(np.corrcoef(left.T)[0, 1]) if (left.std(axis=0) > 1e-6).all() else None
