"""The default recipe on tasks that no path solves: proofs with several premises, arithmetic, and Countdown."""

import random
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from search_transformer.data import read_rows
from search_transformer.tasks import get_task

from .default_recipe import ARGUMENTS, generated, generated_rows, plain, timed
from .public_benchmarks import existing, like_the_output_transformer, with_beams
from .runner import Run

# How many times the usual minutes each gets. Paths have the first turn, so joins start late.
TIME = {"simplelogic": 2, "arithmetic": 2, "listops": 3, "countdown, 3 numbers": 2, "countdown, 4 numbers": 3}
COUNTDOWN_ROWS = 100_000


def unlike_those_of(test: Path, name: str) -> Iterator[dict[str, Any]]:
    """The task's training rows, checked against its public test problems."""
    task = get_task(name)
    public = {task.identity(row) for row in read_rows(test)}
    for row in generated_rows(name):
        if task.identity(row) in public:
            raise SystemExit(f"{test} has a problem that training does not leave out. Use the public file.")
        yield row


def countdown_rows(size: int) -> Iterator[dict[str, Any]]:
    task, rng = get_task("countdown"), random.Random(0)
    for _ in range(COUNTDOWN_ROWS):
        example = task.sample_split(rng, None, size, "train")
        yield {"prompt": example.prompt, "completion": example.completion}


def beyond_runs(data: Path, root: Path, minutes: float) -> list[Run]:
    """`data` holds the folders simplelogic, listops and countdown."""
    runs = [generated(root, "arithmetic")]
    for task in ("simplelogic", "listops"):
        test = existing(data / task, "test.jsonl")
        runs.append(generated(root, task, "--test_file", test, rows=partial(unlike_those_of, test, task)))
    runs = [timed(each, TIME[run.name] * minutes) for run in runs for each in (run, plain(run))]
    return [*runs, *(run for size in (3, 4) for run in countdown_runs(data, root, minutes, size))]


def countdown_runs(data: Path, root: Path, minutes: float, size: int) -> list[Run]:
    test, name = existing(data / "countdown", f"test_{size}_numbers.jsonl"), f"countdown, {size} numbers"
    run = generated(root, "countdown", "--test_file", test, name=name, rows=partial(countdown_rows, size))

    def plain_flags(search_folder: Path) -> list[Any]:
        tokenizer = ["--tokenizer_name_or_path", search_folder]
        return [*run.train, *ARGUMENTS, *tokenizer, *like_the_output_transformer(search_folder)]

    baseline = Run(
        f"{name}, plain", plain_flags, run.evaluate, with_beams(run.evaluate, 4, 16), follows=name, files=run.files
    )
    return [timed(replace(run, also=with_beams(run.evaluate, 4, 64)), TIME[name] * minutes), baseline]
