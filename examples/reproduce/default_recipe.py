"""The runs that train from a file of prompts and answers, with no setting but the time."""

import random
import re
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from search_transformer.data import read_rows
from search_transformer.tasks import get_task

from .new_names import PATTERNS, also_renamed
from .public_benchmarks import SEVEN_BLOCKS, commonest_answer, existing, planbench_files
from .puzzles import puzzle_rows
from .runner import Run, slug

MINUTES = 4.6
# The training arguments that `train` gives a pointer search, and the runs whose rows it groups by length.
ARGUMENTS = ["--per_device_train_batch_size", 32, "--adam_beta2", 0.98, "--decay_ratio", 0.4]
GROUPED = ("qa2", "qa18", "simplelogic", "listops")
# A baseline gets its size and its tokenizer too.
MATCHED = ["--match_parameters", "--action_space", "pointer", "--tokenizer_kind", "word_bytes"]
BABI_TASKS = ("qa2", "qa15", "qa16", "qa17", "qa18", "qa19")
# Each task's number of rows, its size, and its easiest problems. ProsQA's own training set starts at three hops.
GENERATED = {
    "prosqa": (10_000, 5, 3),
    "reachability": (20_000, 4, 1),
    "chains": (20_000, 12, 1),
    "rumours": (10_000, 3, 1),
    "arithmetic": (20_000, get_task("arithmetic").default_size, 1),
    "simplelogic": (10_000, 4, 1),
    "listops": (100_000, 4, 1),
}
PUZZLES = {"train": 20_000, "test": 1000}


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


def plans() -> Iterator[dict[str, Any]]:
    task, rng = get_task("blocksworld"), random.Random(0)
    for _ in range(10_000):
        example = task.sample_split(rng, None, rng.choice([4, 5, 5]), "train")
        yield {"prompt": example.prompt, "completion": example.completion}


def commonest_colour(test_file: Path) -> float:
    """For bAbI's task 16."""
    rows = read_rows(test_file)
    colours = [Counter(re.findall(r"is (\w+)\.", row["prompt"])).most_common(1)[0][0] for row in rows]
    return fmean(row["completion"] == colour for row, colour in zip(rows, colours, strict=True))


def generated(root: Path, task: str, *scoring: Any, name: str = "", rows: Any = None, **more: Any) -> Run:
    file = root / f"{slug(name or task)}_train.jsonl"
    files, scoring = {file: rows or partial(generated_rows, task)}, ("--task", task, "--sweeps", False, *scoring)
    return Run(name or task, ["--train_file", file], list(scoring), files=files, **more)


def varied(run: Run, name: str, *flags: Any) -> Run:
    return replace(run, name=f"{run.name}, {name}", train=[*run.train, *flags])


def three_seeds(run: Run) -> list[Run]:
    return [run, *(varied(run, f"seed {seed}", "--seed", seed) for seed in (1, 2))]


def plain(run: Run) -> Run:
    flags = [*ARGUMENTS, *(["--train_sampling_strategy", "group_by_length"] if run.name in GROUPED else [])]
    if run.name == "simplelogic":
        # Some test prompts are long, and only the search can read an excerpt.
        flags += ["--max_position_embeddings", 4096]
    return replace(varied(run, "plain", "--architecture", "plain", *MATCHED, *flags), also={})


def timed(run: Run, minutes: float) -> Run:
    return replace(run, train=[*run.train, "--max_cpu_minutes", minutes])


def reachability(root: Path) -> Run:
    problems = ["--task", "reachability", "--sweeps", False]
    further = {
        "8 times U": [*problems, "--num_examples", 1000, "--utility_threshold", 8, "--controls", False],
        "size 15": [*problems, "--num_examples", 600, "--task_size", 15],
    }
    run = generated(root, "reachability", "--num_examples", 1000, also=further)
    return also_renamed(run, root, "reachability", partial(get_task("reachability").held_out, "test", 1000))


def puzzles(root: Path, name: str) -> Run:
    files = {root / f"{name}_{split}.jsonl": partial(puzzle_rows, name, split, n) for split, n in PUZZLES.items()}
    train, test = files
    run = Run(name, ["--train_file", train], ["--test_file", test, "--sweeps", False], files=files)
    return also_renamed(run, root, name, files[test]) if name in PATTERNS else run


def rumours_test() -> list[Any]:
    return get_task("rumours").held_out("test", 300)


def own_runs(root: Path) -> list[Run]:
    runs = [each for run in (reachability(root), puzzles(root, "letters")) for each in (*three_seeds(run), plain(run))]
    rumours = also_renamed(generated(root, "rumours"), root, "rumours", rumours_test)
    once = [puzzles(root, "ponds"), generated(root, "chains"), rumours]
    return runs + [each for run in once for each in (run, plain(run))]


def prosqa_runs(data: Path, root: Path) -> list[Run]:
    test = existing(data, "test.jsonl")
    run, of_all_sizes = (
        also_renamed(generated(root, "prosqa", "--test_file", test, **more), root, "prosqa", partial(read_rows, test))
        for more in ({}, {"name": "prosqa-all", "rows": prosqa_of_all_sizes})
    )
    return [*three_seeds(run), plain(run), of_all_sizes]


def babi_runs(data: Path, root: Path) -> list[Run]:
    runs = []
    for task in (task for task in BABI_TASKS if (data / task).is_dir()):
        train, validation, test = (
            existing(data / task, n) for n in ("train.jsonl.gz", "validation.jsonl", "test.jsonl")
        )
        rule = partial(commonest_colour, test) if task == "qa16" else partial(commonest_answer, train, test)
        training = ["--train_file", train, "--validation_file", validation]
        run = Run(task, training, ["--test_file", test, "--sweeps", False], shortcuts={"": rule})
        run = also_renamed(run, root, task, partial(read_rows, test)) if task in PATTERNS else run
        runs += [run, plain(run)]
    if not runs:
        raise SystemExit(f"{data} holds none of the folders {', '.join(BABI_TASKS)}. Name the folder above them.")
    if missing := [task for task in BABI_TASKS if not (data / task).is_dir()]:
        print(f"Left out, since {data} has no folder for them: {', '.join(missing)}", file=sys.stderr)
    return runs


def default_runs(data: Path, root: Path) -> list[Run]:
    """`data` holds the folders prosqa, babi and planbench_blocksworld."""
    problems = planbench_files(data / "planbench_blocksworld")[0]
    scoring = ["--test_file", problems, "--only_controls", "swapped_nodes", "last_node"]
    larger = {"7 blocks": ["--task", "blocksworld", "--sweeps", False, *SEVEN_BLOCKS]}
    blocksworld = generated(root, "blocksworld", *scoring, rows=plans, also=larger)
    # The few problems of four blocks repeat, and a plan is slow to write, so none are held out.
    blocksworld.train += ["--validation_fraction", 0]
    public = [*prosqa_runs(data / "prosqa", root), *babi_runs(data / "babi", root)]
    return [*own_runs(root), *public, blocksworld, replace(plain(blocksworld), also=larger)]
