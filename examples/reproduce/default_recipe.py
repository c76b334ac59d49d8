"""The runs that train from a file of prompts and answers, with no setting but the time."""

import random
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice, takewhile
from pathlib import Path
from statistics import fmean
from typing import Any

from search_transformer.data import read_rows
from search_transformer.tasks import get_task
from search_transformer_cli.action_space import BASELINE_FLAGS, SHORT_FIRST_STEPS

from .new_names import PATTERNS, also_renamed
from .public_benchmarks import commonest_answer, existing
from .runner import FRESH, MODEL, SCRIPTS, Run, slug

MINUTES, FEW_ROWS = 5.0, 300
# A baseline gets the search's size and its tokenizer.
MATCHED = ["--match_parameters", "--action_space", "pointer", "--tokenizer_kind", "word_bytes"]
PLAIN = ["--architecture", "plain", *MATCHED, *BASELINE_FLAGS]
BABI_TASKS = ("qa2", "qa15", "qa16", "qa17", "qa18", "qa19")
# Each task's number of rows, its size, and its easiest problems. ProsQA's own training set starts at three hops.
GENERATED = {
    "prosqa": (10_000, 5, 3),
    "reachability": (20_000, 4, 1),
    "chains": (20_000, 12, 1),
    "rumours": (10_000, 3, 1),
    "traits": (20_000, 4, 1),
    "simplelogic": (10_000, 4, 0),
    "maintainers": (1000, 3, 1),
    "belongings": (10_000, 16, 1),
}


def generated_rows(name: str) -> Iterator[dict[str, Any]]:
    (count, size, easiest), task, rng = GENERATED[name], get_task(name), random.Random(0)
    for _ in range(count):
        example = task.sample_split(rng, rng.randint(easiest, size), size, "train")
        yield {"prompt": example.prompt, "completion": example.completion}


def unlike_those_of(test: Path, name: str, rows: Any = None) -> Iterator[dict[str, Any]]:
    """The task's training rows, or those that `rows` makes, checked against its public test problems."""
    task = get_task(name)
    public = {task.identity(row) for row in read_rows(test)}
    for row in rows() if rows else generated_rows(name):
        if task.identity(row) in public:
            raise SystemExit(f"{test} has a problem that training does not leave out. Use the public file.")
        yield row


def prosqa_of_all_sizes() -> Iterator[dict[str, Any]]:
    """A model should also answer a short puzzle."""
    (count, *_), task, rng = GENERATED["prosqa"], get_task("prosqa"), random.Random(0)
    for _ in range(2 * count):
        size = rng.choice([2, 3, 4, 5, 5, 6])
        example = task.sample_split(rng, rng.randint(1, size), size, "train")
        yield {"prompt": example.prompt, "completion": example.completion}


def commonest_colour(test_file: Path) -> float:
    """For bAbI's task 16."""
    rows = read_rows(test_file)
    colours = [Counter(re.findall(r"is (\w+)\.", row["prompt"])).most_common(1)[0][0] for row in rows]
    return fmean(row["completion"] == colour for row, colour in zip(rows, colours, strict=True))


def generated(root: Path, task: str, *scoring: Any, name: str = "", rows: Any = None, **more: Any) -> Run:
    file = root / f"{slug(name or task)}_train.jsonl"
    files, scoring = {file: rows or partial(generated_rows, task)}, ("--task", task, "--sweeps", False, *scoring)
    fresh = [] if "--test_file" in scoring else FRESH
    return Run(name or task, ["--train_file", file], [*scoring, *fresh], files=files, **more)


def varied(run: Run, name: str, *flags: Any) -> Run:
    return replace(run, name=f"{run.name}, {name}", train=[*run.train, *flags], scripts={})


def three_seeds(run: Run, *scores: str) -> list[Run]:
    """The first has the controls. The others have only the main score and those of its `also` that are named."""
    evaluate, *also = (without_controls(each) for each in (run.evaluate, *map(run.also.get, scores)))
    brief = replace(run, evaluate=evaluate, also=dict(zip(scores, also, strict=True)))
    return [run, *(varied(brief, f"seed {seed}", "--seed", seed) for seed in (1, 2))]


def without_controls(flags: Any) -> list[Any]:
    """Any `--only_controls` must come last."""
    return [*takewhile(lambda flag: flag != "--only_controls", flags), "--controls", False]


def plain(run: Run, *scores: str) -> Run:
    # Some test prompts are long, and only the search has no limit on their length.
    flags = [*PLAIN, "--short_first_steps", SHORT_FIRST_STEPS, "--max_position_embeddings", 4096]
    return replace(varied(run, "plain", *flags), also={name: run.also[name] for name in scores})


def timed(run: Run, minutes: float) -> Run:
    return replace(run, train=[*run.train, "--max_cpu_minutes", minutes])


def explained(run: Run, data: Path, test: Any, *flags: Any) -> Run:
    """With its confidence and its explanations scored too."""
    line = [SCRIPTS / "explanations.py", MODEL, test, "--rows", 300, *flags]
    line += ["--unrelated_file", existing(data / "gsm8k", "test.jsonl")]
    return replace(run, scripts={**run.scripts, "explanations": line})


def lengthened(run: Run, test: Path, *kinds: str) -> Run:
    lines = {f"long prompts, {kind}": [SCRIPTS / "long_prompts.py", kind, MODEL, test] for kind in kinds}
    return replace(run, scripts=run.scripts | lines)


def reachability(root: Path) -> Run:
    problems = ["--task", "reachability", "--sweeps", False, *FRESH]
    further = {
        "8 times U": [*problems, "--num_examples", 1000, "--utility_threshold", 8, "--controls", False],
        "size 15": [*problems, "--num_examples", 600, "--task_size", 15],
        "size 30": [*problems, "--num_examples", 600, "--task_size", 30, "--only_controls", "shortcut"],
    }
    run = generated(root, "reachability", "--num_examples", 1000, also=further)
    return also_renamed(run, root, "reachability", partial(get_task("reachability").held_out, "test", 1000))


def rumours_test() -> list[Any]:
    return get_task("rumours").held_out("test", 300)


def own_runs(data: Path, root: Path) -> list[Run]:
    rumours = also_renamed(generated(root, "rumours", "--num_examples", 300), root, "rumours", rumours_test)
    others = [generated(root, task, "--num_examples", 1000) for task in ("chains", "maintainers", "belongings")]
    runs = [each for run in (explained(rumours, data, "rumours"), *others) for each in (run, plain(run))]
    return [paths := reachability(root), plain(paths, "size 15"), *runs]


def prosqa_runs(data: Path, root: Path) -> list[Run]:
    test = existing(data / "prosqa", "test.jsonl")
    run = generated(root, "prosqa", "--test_file", test, rows=prosqa_of_all_sizes)
    run = lengthened(also_renamed(run, root, "prosqa", partial(read_rows, test)), test, "facts", "known")
    rows = lambda: islice(generated_rows("prosqa"), FEW_ROWS)  # noqa: E731
    few = generated(root, "prosqa", "--test_file", test, name=f"prosqa, {FEW_ROWS} rows", rows=rows)
    return [*three_seeds(explained(run, data, test)), plain(run), *three_seeds(few), plain(few)]


def babi_runs(data: Path, root: Path) -> list[Run]:
    runs = []
    for task in BABI_TASKS:
        names = "train.jsonl.gz", "validation.jsonl", "test.jsonl"
        train, validation, test = (existing(data / "babi" / task, name) for name in names)
        rule = partial(commonest_colour, test) if task == "qa16" else partial(commonest_answer, train, test)
        training = ["--train_file", train, "--validation_file", validation]
        run = Run(task, training, ["--test_file", test, "--sweeps", False], shortcuts={"": rule}, generated=False)
        run = also_renamed(run, root, task, partial(read_rows, test)) if task in PATTERNS else run
        runs += [lengthened(explained(run, data, test), test, "prose") if task == "qa2" else run, plain(run)]
    return runs


def default_runs(data: Path, root: Path) -> list[Run]:
    test = existing(data / "simplelogic", "test.jsonl")
    logic = generated(root, "simplelogic", "--test_file", test, rows=partial(unlike_those_of, test, "simplelogic"))
    public = [
        *prosqa_runs(data, root),
        *three_seeds(explained(logic, data, test)),
        plain(logic),
        *babi_runs(data, root),
    ]
    return [timed(run, MINUTES) for run in (*public, *own_runs(data, root))]
