"""Tasks that must calculate: `arithmetic`, ListOps and Countdown."""

import random
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from search_transformer.tasks import get_task
from search_transformer_cli.action_space import BASELINE_FLAGS

from .default_recipe import PLAIN, generated, timed, unlike_those_of
from .public_benchmarks import existing, like_the_output_transformer, with_beams
from .runner import EXAMPLES, Run

MINUTES = {"arithmetic": 10.0, "listops": 15.0, "countdown": 10.0}
COUNTDOWN_ROWS = 100_000
LEVELS, ROWS_A_LEVEL = 4, {"arithmetic": 10_000, "listops": 25_000}


def countdown_rows(size: int) -> Iterator[dict[str, Any]]:
    task, rng = get_task("countdown"), random.Random(0)
    for _ in range(COUNTDOWN_ROWS):
        example = task.sample_split(rng, None, size, "train")
        yield {"prompt": example.prompt, "completion": example.completion}


def arithmetic_rows() -> Iterator[dict[str, Any]]:
    """A level is a size. Level 0 asks for a constant, since no part of a sum with a modulus says anything of it."""
    task, rng = get_task("arithmetic"), random.Random(0)
    for level in (level for level in range(LEVELS + 1) for _ in range(ROWS_A_LEVEL["arithmetic"])):
        size = max(level, 1)
        example = task.sample_split(rng, rng.randint(max(size - 1, 1), size), size, "train")
        prompt, answer = example.prompt, example.completion
        if not level:
            name, answer = rng.choice(re.findall(r"(\w+) = (\d) ", prompt))
            prompt = f"{prompt.rpartition(' ')[0]} {name}"
        yield {"prompt": prompt, "completion": answer, "level": level}


def listops_rows() -> Iterator[dict[str, Any]]:
    """A level is a depth of nesting."""
    task, rng = get_task("listops"), random.Random(0)
    for level in (level for level in range(1, LEVELS + 1) for _ in range(ROWS_A_LEVEL["listops"])):
        example = task.sample_split(rng, level, LEVELS, "train")
        yield {"prompt": example.prompt, "completion": example.completion, "level": level}


def beyond_runs(data: Path, root: Path) -> list[Run]:
    test, runs = existing(data / "listops", "test.jsonl"), []
    controls = ["--only_controls", "flipped_fact", "one_step", "shortcut"]
    for name, rows, scoring in (
        ("arithmetic", arithmetic_rows, ["--num_examples", 1000]),
        ("listops", partial(unlike_those_of, test, "listops", listops_rows), ["--test_file", test]),
    ):
        run = timed(generated(root, name, *scoring, *controls, rows=rows), MINUTES[name])
        baseline = replace(run, name=f"{name}, plain", train=[*run.train, *PLAIN, "--curriculum_column", "level"])
        runs += [replace(run, train=[*run.train, "--config", EXAMPLES / f"{name}.yaml"]), baseline]
    return [*runs, *countdown_runs(data, root)]


def countdown_runs(data: Path, root: Path) -> list[Run]:
    test, name = existing(data / "countdown", "test_3_numbers.jsonl"), "countdown"
    run = generated(root, name, "--test_file", test, rows=partial(countdown_rows, 3))

    def plain_flags(search_folder: Path) -> list[Any]:
        tokenizer = ["--tokenizer_name_or_path", search_folder]
        return [*run.train, *BASELINE_FLAGS, *tokenizer, *like_the_output_transformer(search_folder)]

    baseline = Run(
        f"{name}, plain", plain_flags, run.evaluate, with_beams(run.evaluate, 16), follows=name, files=run.files
    )
    # The prompt is one sentence, so there is no fact to cite.
    controlled = [*run.evaluate, "--only_controls", "no_nodes", "one_beam", "shortcut"]
    training = [*run.train, "--config", EXAMPLES / "countdown.yaml"]
    recipe = replace(run, train=training, evaluate=controlled)
    return [timed(recipe, MINUTES[name]), baseline]
