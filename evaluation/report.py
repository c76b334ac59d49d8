"""A model's scores on a set of rows, with the controls that show whether its search matters."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from transformers import PreTrainedTokenizerBase

from ..tasks import Task
from .answers import Answer, generate_answers, warn_of_losses
from .metrics import Rows, derangement, expected_answers, mark, summarize, wilson_interval


def evaluate_model(
    model: Any,
    tokenizer: PreTrainedTokenizerBase,
    rows: Rows,
    task: Task | None = None,
    controls: bool = True,
    progress: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Score generated answers, overall and by difficulty. `options` go to `generate_answers`."""
    expected_answers(rows)

    def run(name: str, **changes: Any) -> list[Answer]:
        title = name if progress else None
        return list(generate_answers(model, tokenizer, rows, progress=title, **{**options, **changes}))

    answers = run("answers")
    warn_of_losses(answers)
    report = {
        "num_examples": len(rows),
        **_scores(rows, answers, task),
        "branching_rate": sum(a.num_branches for a in answers) / max(sum(a.num_nodes for a in answers), 1),
        "unknown_tokens": sum(answer.unknown_tokens for answer in answers),
    }
    if controls:
        changes: dict[str, dict[str, Any]] = (
            {"swapped_nodes": {"nodes_from": derangement(len(rows))}} if len(rows) > 1 else {}
        )
        changes |= {
            "no_nodes": {"max_nodes": 0},
            "random_parent": {"search_strategy": "random"},
            "last_node": {"search_strategy": "depth_first"},
        }
        report["controls"] = {name: _scores(rows, run(name, **change), task) for name, change in changes.items()}
    return report


def _scores(rows: Rows, answers: Sequence[Answer], task: Task | None) -> dict[str, Any]:
    correct = mark(rows, [answer.text for answer in answers], task)
    groups = defaultdict(list)
    for index, row in enumerate(rows):
        if row.get("difficulty") is not None:
            groups[row["difficulty"]].append(index)
    return {
        **summarize(rows, answers, task),
        "interval": wilson_interval(sum(correct), len(correct)),
        "by_difficulty": [
            {
                "difficulty": difficulty,
                "num_examples": len(group),
                "accuracy": fmean(correct[index] for index in group),
                "interval": wilson_interval(sum(correct[index] for index in group), len(group)),
                "num_nodes": fmean(answers[index].num_nodes for index in group),
            }
            for difficulty, group in sorted(groups.items())
        ],
    }
