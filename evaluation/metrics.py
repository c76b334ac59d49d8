"""Scores of generated answers."""

import math
import random
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from statistics import correlation, fmean
from typing import Any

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


def rank_correlation(pairs: Sequence[tuple[float, float]]) -> float | None:
    """Spearman's, with ties at their mean rank. None where either side is constant."""
    ranks = []
    for values in zip(*pairs, strict=True):
        ordered = sorted(values)
        ranks.append([bisect_left(ordered, value) + bisect_right(ordered, value) for value in values])
    return correlation(ranks[0], ranks[1]) if ranks and all(len(set(side)) > 1 for side in ranks) else None


def derangement(count: int, seed: int = 0) -> list[int]:
    """A partner for each row, never itself. It is random because neighbouring rows often share a story."""
    if count < 2:
        raise ValueError("Swapping nodes between examples needs at least two of them.")
    order = random.Random(seed).sample(range(count), count)
    partners = dict(zip(order, order[1:] + order[:1], strict=True))
    return [partners[index] for index in range(count)]
