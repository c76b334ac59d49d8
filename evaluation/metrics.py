"""Scores of generated answers."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from transformers import PreTrainedTokenizerBase

from ..data.answer_sets import ANSWERS, with_completion
from ..data.chats import all_turns
from ..data.rows import place_of, text_of
from ..tasks import Task
from ..tokenization.spacing import even_out
from .answerer import Answer
from .answers import generate_answers

Rows = Sequence[Mapping[str, Any]]


def pairs_among(rows: Iterable[Mapping[str, Any]]) -> list[Any]:
    """The rows, and the turns of chats, that have a prompt and an answer."""
    return [row for row in all_turns(rows) if row.get("prompt") is not None and row.get("completion") is not None]


def expected_answers(rows: Rows) -> list[list[str]]:
    """Each row's `answers`, or its `completion` alone."""
    expected = []
    for index, row in enumerate(rows):
        place = place_of(row, index)
        row = with_completion(row, place)
        expected.append(list(map(even_out, row.get(ANSWERS) or [text_of(row, "completion", place)])))
        if not expected[-1][0]:
            raise ValueError(f"{place}: the row has no answer to score against. Write one, or remove the row.")
    return expected


def commonest_count(rows: Rows) -> int:
    """For how many rows the commonest answer is right."""
    return max(Counter(answer for answers in expected_answers(rows) for answer in answers).values(), default=0)


def f1_score(given: Collection[str], right: Collection[str]) -> float:
    return 2 * len({*given} & {*right}) / (len({*given}) + len({*right}))


def set_scores(rows: Rows, answers: Sequence[Answer]) -> list[dict[str, float]]:
    """Each row's Hits@1 and F1, if any row has `answers`. An answer with no set counts as a set of one."""
    if all(row.get(ANSWERS) is None for row in rows):
        return [{} for _ in rows]
    return [
        {
            "hits_at_1": float(even_out(answer.text) in right),
            "f1": f1_score(list(map(even_out, answer.answers or [answer.text])), right),
        }
        for answer, right in zip(answers, expected_answers(rows), strict=True)
    ]


def mark(rows: Rows, texts: Sequence[str], task: Task | None) -> list[bool]:
    """Whether each text is right: by the task's verifier, or without a task by exact match."""
    if task is None:
        return [even_out(text) in expected for text, expected in zip(texts, expected_answers(rows), strict=True)]
    return [task.score(row, text) for row, text in zip(rows, texts, strict=True)]


def summarize(rows: Rows, answers: Sequence[Answer], task: Task | None) -> dict[str, float]:
    texts, of_sets = [answer.text for answer in answers], set_scores(rows, answers)
    return {
        "accuracy": fmean(mark(rows, texts, task)),
        "exact_match": fmean(mark(rows, texts, None)),
        **{name: fmean(scores[name] for scores in of_sets) for name in of_sets[0]},
        "num_nodes": fmean(answer.num_nodes for answer in answers),
        "cap_hit_rate": fmean(answer.hit_cap for answer in answers),
    }


def score_answers(
    model: Any, tokenizer: PreTrainedTokenizerBase, rows: Rows, task: Task | None = None, **options: Any
) -> dict[str, float]:
    """Generate an answer to each row and score it. `options` go to `generate_answers`."""
    return summarize(rows, list(generate_answers(model, tokenizer, rows, **options)), task)


def calibration_error(confidences: Sequence[float], correct: Sequence[bool]) -> float:
    """The gap between confidence and accuracy, averaged over ten equal ranges of confidence by their rows."""
    ranges = np.minimum(np.multiply(confidences, 10).astype(int), 9)
    return float(np.abs(np.bincount(ranges, np.subtract(confidences, correct))).sum() / len(correct))


def accuracy_by_share_answered(confidences: Sequence[float], correct: Sequence[bool]) -> list[dict[str, float]]:
    """For each `min_confidence` that keeps about a further twentieth of the rows. Equally sure rows stay together."""
    sure, right = np.array(confidences), np.array(correct)
    thresholds = np.unique(np.quantile(sure, np.arange(20) / 20, method="lower"))[::-1]
    return [
        {
            "min_confidence": least,
            "share_answered": (sure >= least).mean().item(),
            "accuracy": right[sure >= least].mean().item(),
        }
        for least in thresholds.tolist()
    ]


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
