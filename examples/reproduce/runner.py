"""Trains and scores the runs of a table, each in processes of its own, and skips what is done."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from . import records
from .records import RESULTS_NAME

EXAMPLES = Path(__file__).parents[1]


@dataclass
class Run:
    """One model.

    Attributes:
        train: Flags. For a run that `follows` another, a function from that one's folder to them.
        evaluate: Flags.
        also: The flags of further scores, by name. Each gives a row.
        follows: The name of the run whose size and CPU time this one is given.
        shortcuts: The accuracy of a rule that does not search, for "" (the main score) and for each of `also`.
        files: Files that the flags name and that must be written first, each with the function that makes its rows.
    """

    name: str
    train: Any
    evaluate: list[Any]
    also: dict[str, list[Any]] = field(default_factory=dict)
    follows: str | None = None
    shortcuts: dict[str, Callable[[], float]] = field(default_factory=dict)
    files: dict[Path, Callable[[], Iterable[dict[str, Any]]]] = field(default_factory=dict)


def complete(chosen: list[Run], followed: list[Run], root: Path, jobs: int) -> dict[str, dict[str, Any]]:
    """The results of each row of the `chosen` runs, by the row's name. The runs that they follow are trained first."""
    needed = {run.name: run for run in [*followed, *chosen]}.values()
    # Written anew each time, so that a change to the rows shows in the file's checksum.
    for file, make_rows in {file: make for run in needed for file, make in run.files.items()}.items():
        records.write_whole(file, "".join(json.dumps(row) + "\n" for row in make_rows()))
    # Before any training, which would otherwise hold back the error until it ends.
    for run in needed:
        check(run, root)
    with ThreadPoolExecutor(jobs) as pool:
        list(pool.map(lambda run: train(run, root), followed))
        return {name: row for rows in pool.map(lambda run: score(run, root), chosen) for name, row in rows.items()}


def check(run: Run, root: Path) -> None:
    """Compare the run's recipe with its records, as far as finished runs say what its flags are."""
    if run.follows and not (root / slug(run.follows) / RESULTS_NAME).exists():
        return
    folder = root / slug(run.name)
    records.check(folder / RESULTS_NAME, training_flags(run, root))
    if (folder / RESULTS_NAME).exists():
        for _, report, flags in reports(run, folder):
            records.check(report, flags)


def train(run: Run, root: Path) -> tuple[Path, dict[str, Any]]:
    """The run's folder and its results."""
    folder, flags = root / slug(run.name), training_flags(run, root)
    if records.begin(folder / RESULTS_NAME, flags):
        print(f"Training {run.name}; its log is {folder / 'log.txt'}", file=sys.stderr)
        command(run, folder, "train", *flags, "--output_dir", folder)
    return folder, json.loads((folder / RESULTS_NAME).read_text())


def score(run: Run, root: Path) -> dict[str, dict[str, Any]]:
    """The results of each of the run's rows, by the row's name. It is trained first if need be."""
    folder, trained = train(run, root)
    rows = {}
    for name, report, flags in reports(run, folder):
        if records.begin(report, flags):
            records.write_whole(report, command(run, folder, "evaluate", *flags))
        result = trained | json.loads(report.read_text(encoding="utf-8"))
        if name in run.shortcuts:
            result.setdefault("controls", {})["shortcut"] = {"accuracy": run.shortcuts[name]()}
        rows[", ".join(filter(None, [run.name, name]))] = result
    return rows


def training_flags(run: Run, root: Path) -> list[Any]:
    return run.train if run.follows is None else run.train(root / slug(run.follows))


def reports(run: Run, folder: Path) -> Iterator[tuple[str, Path, list[Any]]]:
    """The name, the file and the flags of each score."""
    for name, flags in {"": run.evaluate, **run.also}.items():
        yield name, folder / f"{slug(f'report {name}')}.json", [*flags, "--model_name_or_path", folder]


def slug(name: str) -> str:
    return "_".join(filter(str.isalnum, name.replace("-", " ").replace(",", "").split())).lower()


def command(run: Run, folder: Path, *arguments: Any) -> str:
    with (folder / "log.txt").open("a") as log:
        line = [sys.executable, "-m", "search_transformer_cli", *map(str, arguments), "--disable_tqdm", "true"]
        environment = {**os.environ, "OMP_NUM_THREADS": "1"}
        result = subprocess.run(line, stdout=subprocess.PIPE, stderr=log, text=True, env=environment)
    if result.returncode:
        raise SystemExit(f"The run {run.name!r} failed. The cause is at the end of {folder / 'log.txt'}.")
    return result.stdout
