"""The default recipe on plans: Blocksworld, scored on PlanBench, and Ferry."""

import random
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from search_transformer.data import read_rows
from search_transformer.tasks import get_task

from .default_recipe import plain, three_seeds, timed
from .public_benchmarks import existing
from .runner import FRESH, Run

MINUTES, ROWS, VALIDATION_ROWS = 15.3, 10_000, 100
# Few problems of four blocks are not PlanBench's.
SIZES = {"blocksworld": (4, 5, 5, 5), "ferry": (2, 3, 4, 4)}


def training_rows(name: str) -> Iterator[dict[str, Any]]:
    task, rng = get_task(name), random.Random(0)
    for size in rng.choices(SIZES[name], k=ROWS):
        example = task.sample_split(rng, rng.choice(task.difficulties(size)), size, "train")
        example = task.practice(rng, example) or example
        yield {"prompt": example.prompt, "completion": example.completion}


def _scoring(task: str, *flags: Any) -> list[Any]:
    return ["--task", task, "--sweeps", False, *flags]


def _generated(task: str, size: int, count: int, *flags: Any) -> list[Any]:
    return _scoring(task, "--task_size", size, "--num_examples", count, *FRESH, *flags)


def _runs(task: str, root: Path, scores: dict[str, list[Any]]) -> list[Run]:
    """The first of the `scores` is the main one. All the controls are run on a few problems of the trained size."""
    size = max(SIZES[task])
    files: dict[Path, Any] = {
        root / f"{task}_train.jsonl": partial(training_rows, task),
        root / f"{task}_validation.jsonl": partial(get_task(task).held_out, "validation", VALIDATION_ROWS, size),
    }
    (train, validation), others = files, {name: flags for name, flags in scores.items() if name}
    run = Run(task, ["--train_file", train, "--validation_file", validation, "--task", task], scores[""], files=files)
    run = replace(run, also={**others, "sample": _generated(task, size, 50)})
    searches = three_seeds(run, "7 blocks") if task == "blocksworld" else [run]
    return [timed(each, MINUTES) for each in (*searches, plain(run, *others))]


def blocksworld_runs(data: Path, root: Path) -> list[Run]:
    task = "blocksworld"
    files = [existing(data / "planbench_blocksworld", name) for name in ("test.jsonl", "test_3_blocks.jsonl")]
    for file in files:
        if any(get_task(task).split_of(row) != "test" for row in read_rows(file)):
            raise SystemExit(f"{file} has problems that training does not leave out. Use PlanBench's own.")
    scores = {
        "": _scoring(task, "--test_file", files[0], "--only_controls", "no_nodes", "shortcut"),
        "3 blocks": _scoring(task, "--test_file", files[1], "--controls", False),
        "7 blocks": _generated(task, 7, 200, "--controls", False),
        "12 blocks": _generated(task, 12, 20, "--controls", False, "--max_new_tokens", 480),
    }
    return _runs(task, root, scores)


def ferry_runs(data: Path, root: Path) -> list[Run]:
    scores = {
        "": _generated("ferry", 4, 200, "--only_controls", "no_nodes", "shortcut"),
        "8 cars": _generated("ferry", 8, 200, "--controls", False),
    }
    return _runs("ferry", root, scores)
