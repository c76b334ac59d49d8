"""Files that ask more of the default recipe: seven tasks in one, few rows, and a wording that training lacks."""

import random
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from search_transformer.data import read_rows

from .backbones import BACKBONES
from .default_recipe import BABI_TASKS, generated_rows, plain, timed
from .public_benchmarks import existing
from .runner import Run, slug

# The tasks that start slowest come first, or the others would crowd them out.
STAGES = {"qa19": 1, "qa15": 2, "qa17": 2, "prosqa": 3, "qa2": 4, "qa16": 4, "qa18": 4}
FEW_ROWS, REWORDED_ROWS = 500, 100
# What becomes of ProsQA's `Every {0} is a {1}.`
WORDINGS = {
    "as in training": "Every {0} is a {1}.",
    "other words": "Any {0} counts as a {1}.",
    "other order": "A {1} is what every {0} is.",
}
_SCORING = ["--sweeps", False, "--only_controls", "one_step"]

_Rows = Callable[[], Iterable[dict[str, Any]]]


def pairs(file: Path) -> Iterator[dict[str, Any]]:
    return ({"prompt": row["prompt"], "completion": row["completion"]} for row in read_rows(file))


def reworded(file: Path, wording: str) -> Iterator[dict[str, Any]]:
    for row in islice(pairs(file), REWORDED_ROWS):
        yield row | {
            "prompt": re.sub(r"Every (\w+) is a (\w+)\.", lambda m: wording.format(*m.groups()), row["prompt"])
        }


def _in_stages(training: dict[str, _Rows]) -> Iterator[dict[str, Any]]:
    return (row | {"stage": STAGES[task]} for task, rows in training.items() for row in rows())


def _few(rows: _Rows) -> list[dict[str, Any]]:
    return random.Random(0).sample(list(rows()), FEW_ROWS)


def harder_runs(data: Path, root: Path, minutes: float) -> list[Run]:
    """`data` holds the folders prosqa and babi."""
    folders = {"prosqa": data / "prosqa", **{task: data / "babi" / task for task in BABI_TASKS}}
    tests = {task: existing(folder, "test.jsonl") for task, folder in folders.items()}
    training: dict[str, _Rows] = {"prosqa": partial(generated_rows, "prosqa")}
    training |= {task: partial(pairs, existing(folders[task], "train.jsonl.gz")) for task in BABI_TASKS}

    def run(name: str, rows: _Rows, scores: dict[str, Path], *flags: Any, file_name: str = "") -> Run:
        file = root / f"{slug(file_name or name)}_train.jsonl"
        first, *_ = scoring = {key: ["--test_file", test, *_SCORING] for key, test in scores.items()}
        train = ["--train_file", file, "--validation_fraction", 0, *flags]
        return Run(name, train, scoring.pop(first), also=scoring, files={file: rows})

    mixed = run("seven tasks", partial(_in_stages, training), tests, "--curriculum_column", "stage")
    runs = [timed(mixed, 6 * minutes)]
    for task in ("prosqa", "qa19"):
        few = run(f"{task}, {FEW_ROWS} rows", partial(_few, training[task]), {"": tests[task]})
        runs += [timed(few, minutes), timed(plain(run(task, training[task], {"": tests[task]})), minutes)]

    files = {name: root / f"{slug(name)}.jsonl" for name in WORDINGS}
    backbone = ["--model_name_or_path", BACKBONES["distilgpt2"], "--freeze", "output"]
    for name, flags in {"one wording": [], "one wording, distilgpt2": backbone}.items():
        each = run(name, training["prosqa"], files, *flags, file_name="prosqa")
        each.files |= {files[key]: partial(reworded, tests["prosqa"], text) for key, text in WORDINGS.items()}
        for scoring in (each.evaluate, *each.also.values()):
            scoring[-2:] = ["--controls", False, "--max_new_tokens", 24, "--batch_size", 10]
        runs.append(timed(each, 2 * minutes if flags else minutes))
    return runs
