"""Trains and scores the rows of a table for reproduce.py, each in processes of its own, and skips what is done."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from search_transformer.evaluation.report import CONTROLS
from search_transformer.evaluation.tables import filled_columns, percent, with_interval

EXAMPLES = Path(__file__).parent


@dataclass
class Run:
    """One model.

    Attributes:
        train: Flags. For a run that `follows` another, a function from that one's folder to them.
        evaluate: Flags.
        also: The flags of further scores, by name. Each gives a row.
        follows: The name of the run whose size and CPU time this one is given.
        shortcuts: The accuracy of a rule that does not search, for "" (the main score) and for each of `also`.
        program: What takes `train` and `evaluate`.
        then: Further stages, each like `train`, which go on from the weights of the one before.
    """

    name: str
    train: Any
    evaluate: list[Any]
    also: dict[str, list[Any]] = field(default_factory=dict)
    follows: str | None = None
    shortcuts: dict[str, Callable[[], float]] = field(default_factory=dict)
    program: tuple[Any, ...] = ("-m", "search_transformer_cli")
    then: list[Any] = field(default_factory=list)


def slug(name: str) -> str:
    return "_".join(filter(str.isalnum, name.replace("-", " ").replace(",", "").split())).lower()


def stage_folder(root: Path, name: str, stage: int) -> Path:
    return root / slug(f"{name} stage {stage + 1}" if stage else name)


def command(run: Run, folder: Path, *arguments: Any) -> str:
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "log.txt").open("a") as log:
        line = [sys.executable, *map(str, [*run.program, *arguments]), "--disable_tqdm", "true"]
        environment = {**os.environ, "OMP_NUM_THREADS": "1"}
        result = subprocess.run(line, stdout=subprocess.PIPE, stderr=log, text=True, env=environment)
    if result.returncode:
        raise SystemExit(f"The run {run.name!r} failed. The cause is at the end of {folder / 'log.txt'}.")
    return result.stdout


def train(run: Run, root: Path) -> tuple[Path, dict[str, Any]]:
    """The folder and the results of the last stage, with the time and the steps of all."""
    results = []
    for stage, flags in enumerate([run.train, *run.then]):
        folder = stage_folder(root, run.name, stage)
        if not (folder / "train_results.json").exists():
            print(f"Training {run.name}; its log is {folder / 'log.txt'}", file=sys.stderr)
            own = flags if run.follows is None else flags(stage_folder(root, run.follows, stage))
            start = ["--model_name_or_path", stage_folder(root, run.name, stage - 1)] if stage else []
            command(run, folder, "train", *own, *start, "--output_dir", folder)
        results.append(json.loads((folder / "train_results.json").read_text()))
    totals = {key: sum(result[key] for result in results) for key in ("train_cpu_seconds", "train_steps")}
    return folder, results[-1] | totals


def complete(run: Run, root: Path) -> dict[str, dict[str, Any]]:
    """The results of each of the run's rows, by the row's name."""
    folder, trained = train(run, root)
    rows = {}
    for name, flags in {"": run.evaluate, **run.also}.items():
        report = folder / f"{slug(f'report {name}')}.json"
        if not report.exists():
            # Renamed once it is whole, so that an interrupted command leaves no half of a report.
            partial = report.with_suffix(".partial")
            partial.write_text(command(run, folder, "evaluate", *flags, "--model_name_or_path", folder))
            partial.replace(report)
        result = trained | json.loads(report.read_text())
        if name in run.shortcuts:
            result.setdefault("controls", {})["shortcut"] = {"accuracy": run.shortcuts[name]()}
        rows[", ".join(filter(None, [run.name, name]))] = result
    return rows


def hardest_third(result: dict[str, Any]) -> str:
    """The mean over the highest third of the difficulties, rounded to a whole number of them."""
    levels = [level["accuracy"] for level in result.get("by_difficulty", [])]
    return percent(fmean(levels[-max(round(len(levels) / 3), 1) :])) if levels else ""


def cells(name: str, result: dict[str, Any]) -> dict[str, Any]:
    controls, correlation = result.get("controls", {}), result.get("nodes_difficulty_correlation")
    return {
        "run": name,
        "CPU min": f"{result['train_cpu_seconds'] / 60:.1f}",
        "steps": result["train_steps"],
        "level": result.get("curriculum_level", ""),
        "accuracy": with_interval(result),
        "optimal": percent(result["further_scores"]["optimal"]) if "further_scores" in result else "",
        "hardest third": hardest_third(result),
        "nodes": f"{result['num_nodes']:.1f}",
        "rank corr.": "" if correlation is None else f"{correlation:.2f}",
        "branching": percent(result["branching_rate"]) if "swapped_nodes" in controls else "",
        "parameters": f"{result['num_parameters']:,}",
        "MFLOPs": f"{result['flops'] / 1e6:.1f}" if "flops" in result else "",
        **{key.replace("_", " "): percent(controls[key]["accuracy"]) if key in controls else "" for key in CONTROLS},
    }


def table(results: dict[str, dict[str, Any]], without: tuple[str, ...] = ()) -> str:
    return filled_columns([cells(name, result) | dict.fromkeys(without, "") for name, result in results.items()])
