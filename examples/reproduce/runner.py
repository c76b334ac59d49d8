"""Trains and scores the runs of a table, each in processes of its own, and skips what is done."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

from . import records
from .records import RESULTS_NAME

EXAMPLES, SCRIPTS = Path(__file__).parents[1], Path(__file__).parent
COMMAND = ["-m", "search_transformer_cli"]
# Among the arguments of a script, this stands for the run's folder.
MODEL = "MODEL"
# For generated test problems. No setting was chosen on those of this seed.
FRESH = ["--seed", 7]


@dataclass
class Run:
    """One model.

    Attributes:
        train: Flags, or None. For a run that `follows` another, a function from that one's folder to them.
        evaluate: Flags, or None.
        also: The flags of further scores, by name. Each gives a row.
        follows: The name of the run whose size and CPU time this one is given.
        shortcuts: The accuracy of a rule that does not search, for "" (the main score) and for each of `also`.
        files: Files that the flags name and that must be written first, each with the function that makes its rows.
        scripts: The arguments of further Python programs, by name. Each prints its figures as JSON.
        generated: The training rows are from a generator of this project.
    """

    name: str
    train: Any
    evaluate: Any
    also: dict[str, list[Any]] = field(default_factory=dict)
    follows: str | None = None
    shortcuts: dict[str, Callable[[], float]] = field(default_factory=dict)
    files: dict[Path, Callable[[], Iterable[dict[str, Any]]]] = field(default_factory=dict)
    scripts: dict[str, list[Any]] = field(default_factory=dict)
    generated: bool = True

    @property
    def flags(self) -> list[Any]:
        """Those of training, if they are known before any other run has ended."""
        return self.train if isinstance(self.train, list) else []


def complete(chosen: list[Run], followed: list[Run], root: Path, jobs: int, add: Callable[[str, Any], None]) -> None:
    """`add` gets the name and the results of each of the `chosen` runs. Those that they follow are trained first."""
    needed = {run.name: run for run in [*followed, *chosen]}.values()
    # Written anew each time, so that a change to the rows shows in the file's checksum.
    for file, make_rows in {file: make for run in needed for file, make in run.files.items()}.items():
        records.write_whole(file, "".join(json.dumps(row) + "\n" for row in make_rows()))
    # Before any training, which would otherwise hold back the error until it ends.
    for run in needed:
        check(run, root)
    with ThreadPoolExecutor(jobs) as pool:
        list(pool.map(lambda run: train(run, root), followed))
        list(pool.map(lambda run: add(run.name, score(run, root)), chosen))


def check(run: Run, root: Path) -> None:
    """Compare the run's recipe with its records, as far as finished runs say what its flags are."""
    if run.train is None or (run.follows and not (root / slug(run.follows) / RESULTS_NAME).exists()):
        return
    folder = root / slug(run.name)
    records.check(folder / RESULTS_NAME, training_flags(run, root))
    if (folder / RESULTS_NAME).exists():
        for _, report, flags in reports(run, folder):
            records.check(report, flags)


def train(run: Run, root: Path) -> tuple[Path, dict[str, Any]]:
    """The run's folder and its results."""
    folder, flags = root / slug(run.name), training_flags(run, root)
    if flags is None:
        return folder, {}
    if records.begin(folder / RESULTS_NAME, flags):
        print(f"Training {run.name}; its log is {folder / 'log.txt'}", file=sys.stderr)
        command(run, folder, "train", *flags, "--output_dir", folder)
    return folder, json.loads((folder / RESULTS_NAME).read_text())


def score(run: Run, root: Path) -> dict[str, Any]:
    """It is trained first if need be."""
    (folder, trained), scores, figures = train(run, root), {}, {}
    for name, report, flags in reports(run, folder):
        if records.begin(report, flags):
            records.write_whole(report, command(run, folder, "evaluate", *flags))
        is_fresh = FRESH in map(list, pairwise(flags))
        scores[name] = json.loads(report.read_text(encoding="utf-8")) | {"scored_before": not is_fresh}
        if name in run.shortcuts:
            scores[name].setdefault("controls", {})["shortcut"] = {"accuracy": run.shortcuts[name]()}
    for name, line in run.scripts.items():
        if not (file := folder / f"{slug(name)}.json").exists():
            records.write_whole(file, python(run, folder, *(folder if each == MODEL else each for each in line)))
        figures[name] = json.loads(file.read_text(encoding="utf-8"))
    return {"generated": run.generated, "training": trained, "scores": scores, "scripts": figures}


def training_flags(run: Run, root: Path) -> Any:
    return run.train if run.follows is None else run.train(root / slug(run.follows))


def reports(run: Run, folder: Path) -> Iterator[tuple[str, Path, list[Any]]]:
    """The name, the file and the flags of each score."""
    for name, flags in {"": run.evaluate, **run.also}.items() if run.evaluate is not None else ():
        yield name, folder / f"{slug(f'report {name}')}.json", [*flags, "--model_name_or_path", folder]


def slug(name: str) -> str:
    return "_".join(filter(str.isalnum, name.replace("-", " ").replace(",", "").split())).lower()


def command(run: Run, folder: Path, *arguments: Any) -> str:
    return python(run, folder, *COMMAND, *arguments, "--disable_tqdm", "true")


def python(run: Run, folder: Path, *arguments: Any) -> str:
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "log.txt").open("a") as log:
        line, environment = [sys.executable, *map(str, arguments)], {**os.environ, "OMP_NUM_THREADS": "1"}
        result = subprocess.run(line, stdout=subprocess.PIPE, stderr=log, text=True, env=environment)
    if result.returncode:
        raise SystemExit(f"The run {run.name!r} failed. The cause is at the end of {folder / 'log.txt'}.")
    return result.stdout
