"""The runs that train from a file of prompts and answers, with no setting but the time."""

import random
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from search_transformer.tasks import get_task

from .public_benchmarks import BABI_TASKS, babi_shortcut, existing
from .runner import Run, slug

TIME = ["--max_cpu_minutes", 5]
# Each task's number of rows, its size, and its easiest problems. ProsQA's own training set starts at three hops.
GENERATED = {"prosqa": (10_000, 5, 3), "reachability": (20_000, 4, 1), "chains": (20_000, 12, 1)}


def generated_rows(name: str) -> Iterator[dict[str, Any]]:
    (count, size, easiest), task, rng = GENERATED[name], get_task(name), random.Random(0)
    for _ in range(count):
        example = task.sample_split(rng, rng.randint(easiest, size), size, "train")
        yield {"prompt": example.prompt, "completion": example.completion}


def prosqa_of_all_sizes() -> Iterator[dict[str, Any]]:
    """For the shipped model, which should also answer a short puzzle."""
    task, rng = get_task("prosqa"), random.Random(0)
    for _ in range(20_000):
        size = rng.choice([2, 3, 4, 5, 5, 6])
        example = task.sample_split(rng, rng.randint(1, size), size, "train")
        yield {"prompt": example.prompt, "completion": example.completion}


def default_runs(data: Path, root: Path) -> list[Run]:
    """`data` holds the folders prosqa and babi."""

    def generated(task: str, *scoring: Any, name: str = "", rows: Any = None, **more: Any) -> Run:
        file = root / f"{slug(name or task)}_train.jsonl"
        files, scoring = {file: rows or partial(generated_rows, task)}, ("--task", task, "--sweeps", False, *scoring)
        return Run(name or task, ["--train_file", file, *TIME], list(scoring), files=files, **more)

    public = ["--test_file", existing(data / "prosqa", "test.jsonl")]
    problems = ["--task", "reachability", "--sweeps", False]
    further = {
        "8 times U": [*problems, "--num_examples", 1000, "--utility_threshold", 8, "--controls", False],
        "size 15": [*problems, "--num_examples", 600, "--task_size", 15],
    }
    runs = [
        generated("prosqa", *public),
        generated("prosqa", *public, name="prosqa-all", rows=prosqa_of_all_sizes),
        generated("reachability", "--num_examples", 1000, also=further),
        generated("chains"),
    ]
    for task in BABI_TASKS:
        folder = data / "babi" / task
        train, validation, test = (existing(folder, n) for n in ("train.jsonl.gz", "validation.jsonl", "test.jsonl"))
        rows, scoring = (
            ["--train_file", train, "--validation_file", validation],
            ["--test_file", test, "--sweeps", False],
        )
        runs.append(Run(task, [*rows, *TIME], scoring, shortcuts={"": babi_shortcut(task, train, test)}))
    return runs
