"""A model's scores on a set of rows, with the controls that show whether its search matters."""

import math
import random
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from statistics import fmean
from typing import Any

from transformers import PreTrainedTokenizerBase

from ..checkpoint.parts import without_peft
from ..configuration.checks import check_choice
from ..data.chats import all_turns
from ..tasks import Task
from ..tokenization import TextCodec
from .answerer import Answer
from .answers import answer_prompts, generate_answers
from .confidence import SURE_ENOUGH
from .deletions import without_facts
from .explanations import can_explain
from .flops import FlopMeter
from .metrics import (
    Rows,
    accuracy_by_share_answered,
    calibration_error,
    commonest_count,
    correlation_at_equal_length,
    mark,
    set_scores,
    summarize,
    wilson_interval,
)
from .prompts import store_prompts, warn_of_losses

CONTROLS = (
    *("cited_deleted", "others_deleted", "flipped_fact", "one_step", "no_nodes", "random_parent", "last_node"),
    *("one_beam", "shortcut"),
)
_THRESHOLD_FACTORS = (0.25, 0.5, 1, 2, 4)


def evaluate_model(
    model: Any,
    tokenizer: PreTrainedTokenizerBase,
    rows: Rows,
    task: Task | None = None,
    controls: bool | Collection[str] = True,
    sweeps: bool = True,
    progress: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Score generated answers, overall and by difficulty. `docs/evaluation.md` describes the report.

    Args:
        task: Verifies the answers. Without one, they must match exactly.
        controls: Also score with the search or the facts tampered with: in every way that applies, or those named.
        sweeps: Also score with other values of U and of `max_nodes`.
        options: Arguments of `generate_answers`.
    """
    wanted = (CONTROLS if controls else ()) if isinstance(controls, int) else controls
    for name in wanted:
        check_choice("controls", name, CONTROLS)
    rows = list(all_turns(rows))
    commonest = commonest_count(rows)
    codec = TextCodec(tokenizer)
    prompts = store_prompts(model, codec, rows, options.get("max_new_tokens"))
    ids = [prompt["ids"] for prompt in prompts]
    meter = FlopMeter(model, ids)
    # Like lengths in a batch need less padding.
    order = sorted(range(len(rows)), key=lambda index: len(ids[index]))
    ranks = sorted(range(len(rows)), key=order.__getitem__)

    def answer(name: str, prompts: Any = prompts, **changes: Any) -> list[Answer]:
        title = name if progress else None
        by_length = list(answer_prompts(model, codec, prompts, order, progress=title, **{**options, **changes}))
        return [by_length[rank] for rank in ranks]

    def priced(answers: list[Answer], max_nodes: int | None) -> dict[str, Any]:
        flops = meter.mean([answer.num_nodes for answer in answers], max_nodes=max_nodes)
        return {"flops": flops * options.get("num_votes", 1), **_scores(rows, answers, task)}

    deletions = [name for name in ("cited_deleted", "others_deleted") if name in wanted and can_explain(model)]
    answers = answer("answers", **({"explain": True} if deletions else {}))
    unknown_tokens = sum(a.unknown_tokens for a in answers)
    words = (word for a in answers for word in a.unknown_words)
    warn_of_losses(unknown_tokens, sum(not a.finished for a in answers), len(answers), words)
    triples = zip(rows, answers, ids, strict=True)
    graded = [(row["difficulty"], a.num_nodes, len(prompt)) for row, a, prompt in triples if _has_difficulty(row)]
    sure = [a.confidence for a in answers], mark(rows, [a.text for a in answers], task)
    branching = sum(a.num_branches for a in answers) / max(sum(a.num_nodes for a in answers), 1)
    report = {
        "num_examples": len(rows),
        "num_parameters": model.num_parameters(),
        "unknown_tokens": unknown_tokens,
        "commonest_answer_rate": commonest / len(rows),
        "branching_rate": None if getattr(model.config, "has_pointers", False) else branching,
        "nodes_difficulty_correlation": correlation_at_equal_length(graded),
        **priced(answers, options.get("max_nodes")),
        "calibration_error": calibration_error(*sure),
        "by_share_answered": accuracy_by_share_answered(*sure),
    }
    if controls:
        report["controls"] = {}
        for name in deletions:
            without = _without_facts(model, prompts, answers, cited=name == "cited_deleted")
            report["controls"][name] = _scores(rows, answer(name, without), task)
        if "one_step" in wanted and getattr(model.config, "has_pointers", False):
            with _one_step(model.config):
                report["controls"]["one_step"] = _scores(rows, answer("one_step"), task)
        for name, change in _search_controls(model.config).items() if hasattr(model, "search") else ():
            if name in wanted:
                report["controls"][name] = _scores(rows, answer(name, **change), task)
    if task is not None and "flipped_fact" in wanted:
        rng = random.Random(0)
        if flipped := [example for row in rows if (example := task.flip(rng, row)) is not None]:
            title = "flipped_fact" if progress else None
            to_flipped = list(generate_answers(model, tokenizer, flipped, progress=title, **options))
            report["controls"]["flipped_fact"] = _scores(flipped, to_flipped, task)
    if task is not None and "shortcut" in wanted:
        guesses = [Answer(text) for row in rows if (text := task.shortcut(row)) is not None]
        if len(guesses) == len(rows):
            report["controls"]["shortcut"] = _scores(rows, guesses, task)
    if sweeps:
        report["sweeps"] = {
            name: [
                {name: change[name], **priced(answer(f"{name}={change[name]}", **change), change.get("max_nodes"))}
                for change in changes
            ]
            for name, changes in _sweeps(model, options).items()
        }
    return report


def _without_facts(model: Any, prompts: Iterable[Any], answers: list[Answer], cited: bool) -> list[dict[str, Any]]:
    """The `prompts` without the facts that their `answers` cite, or without as many of the others."""
    searcher, rng, shorter = without_peft(model).model.searcher, random.Random(0), []
    for prompt, answer in zip(prompts, answers, strict=True):
        count = min(len(answer.cited_facts), len(answer.other_facts))
        shorter.append(
            without_facts(searcher, prompt, answer.cited_facts if cited else rng.sample(answer.other_facts, count))
        )
    return shorter


@contextmanager
def _one_step(config: Any) -> Iterator[None]:
    """The facts then hear the root, and not one another."""
    own, config.max_depth = config.max_depth, 1
    try:
        yield
    finally:
        config.max_depth = own


def _search_controls(config: Any) -> dict[str, dict[str, Any]]:
    if config.has_pointers:
        return {"no_nodes": {"max_nodes": 0}, **({"one_beam": {"num_beams": 1}} if config.check_answers else {})}
    return {
        "one_step": {"max_nodes": 1},
        "no_nodes": {"max_nodes": 0},
        "random_parent": {"search_strategy": "random"},
        "last_node": {"search_strategy": "depth_first", "num_votes": 1},
    }


def _sweeps(model: Any, options: dict[str, Any]) -> dict[str, list[dict[str, Any]]]:
    """U around its own value, and fixed budgets that double up to the cap."""
    config, searches = model.config, hasattr(model, "search")
    if not searches and config.architecture == "plain":
        return {}
    settings = model._with_generation_defaults(options) if searches else {}
    cap = settings.get("max_nodes", config.max_nodes)
    budgets = sorted({min(2**power, cap) for power in range(cap.bit_length() + 1)})
    if not searches:
        return {"max_nodes": [{"max_nodes": budget} for budget in budgets]}
    sweeps = {"max_nodes": [{"max_nodes": budget, "utility_threshold": math.inf} for budget in budgets]}
    if math.isfinite(threshold := settings.get("utility_threshold", config.utility_threshold)):
        sweeps["utility_threshold"] = [{"utility_threshold": factor * threshold} for factor in _THRESHOLD_FACTORS]
    return sweeps


def _has_difficulty(row: Any) -> bool:
    return row.get("difficulty") is not None


def _scores(rows: Rows, answers: Sequence[Answer], task: Task | None) -> dict[str, Any]:
    correct = mark(rows, [answer.text for answer in answers], task)
    further: list[Any] = [
        task.further_scores(row, a.text) if task else {} for row, a in zip(rows, answers, strict=True)
    ]
    further = [own | more for own, more in zip(further, set_scores(rows, answers), strict=True)]

    def rates(indices: Sequence[int]) -> dict[str, Any]:
        means = {name: fmean(further[index][name] for index in indices) for name in further[0]}
        return {"further_scores": means} if means else {}

    groups = defaultdict(list)
    for index, row in enumerate(rows):
        if _has_difficulty(row):
            groups[row["difficulty"]].append(index)
    return {
        **summarize(rows, answers, task),
        **rates(range(len(rows))),
        "interval": wilson_interval(sum(correct), len(correct)),
        "sure_rate": fmean(answer.confidence >= SURE_ENOUGH for answer in answers),
        "by_difficulty": [
            {
                "difficulty": difficulty,
                "num_examples": len(group),
                "accuracy": fmean(correct[index] for index in group),
                **rates(group),
                "interval": wilson_interval(sum(correct[index] for index in group), len(group)),
                "num_nodes": fmean(answers[index].num_nodes for index in group),
            }
            for difficulty, group in sorted(groups.items())
        ],
    }
