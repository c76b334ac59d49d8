"""Records the recipe beside each trained model and report, so that a result is not credited to another recipe.

An `output` is the file that a command writes last: a run's train_results.json, or a report. Its `flags` name files
and earlier runs as `Path`s, which count by their contents and not by their place.
"""

import hashlib
import json
import sys
from pathlib import Path
from typing import Any

import yaml

RESULTS_NAME = "train_results.json"


def check(output: Path, flags: list[Any]) -> None:
    """Stop if the work on disk came from another recipe, and warn if there is no telling."""
    if _is_begun(output) and not _record(output).exists():
        print(
            f"Using {_work(output)}, which has no record of its recipe. If the recipe has changed, move it away.",
            file=sys.stderr,
        )
    _stop_if_changed(output, flags)


def begin(output: Path, flags: list[Any]) -> bool:
    """Whether `output` is still to be made. Only new work gets a record: nothing says how older work was made."""
    _stop_if_changed(output, flags)
    if not _is_begun(output):
        write_whole(_record(output), json.dumps(_recipe(flags), indent=2) + "\n")
    return not output.exists()


def write_whole(file: Path, text: str) -> None:
    """Renamed once it is written, so that an interrupted command leaves no half of a file."""
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_suffix(".partial")
    partial.write_text(text, encoding="utf-8")
    partial.replace(file)


def _stop_if_changed(output: Path, flags: list[Any]) -> None:
    if not (_is_begun(output) and _record(output).exists()):
        return
    then, now = json.loads(_record(output).read_text(encoding="utf-8")), _recipe(flags)
    if changes := [
        f"{name} ({then.get(name, 'unset')} then, {now.get(name, 'unset')} now)"
        for name in then | now
        if then.get(name) != now.get(name)
    ]:
        raise SystemExit(
            f"{_work(output)} was made with another recipe: {'; '.join(changes)}. Restore the recipe to use it. To "
            "make it anew, move it away or choose another --output_dir."
        )


def _recipe(flags: list[Any]) -> dict[str, str]:
    """Each setting as text, whether a flag or the --config file gives it."""
    given: dict[str, list[Any]] = {}
    for flag in flags:
        if str(flag).startswith("--"):
            values = given[flag.removeprefix("--")] = []
        else:
            values.append(flag)
    # Validation rows are only scored, and no table shows that score.
    given.pop("validation_file", None)
    settings = {}
    for config in given.pop("config", []):
        # From the open file, so that a syntax error names it.
        with config.open(encoding="utf-8") as file:
            settings |= {name: [value] for name, value in (yaml.safe_load(file) or {}).items()}
    return {name: " ".join(map(_describe, values)) for name, values in (settings | given).items()}


def _describe(value: Any) -> str:
    if not isinstance(value, Path):
        return str(value)
    # A run's results hold its CPU time, so they differ whenever it is trained again.
    file = value / RESULTS_NAME if value.is_dir() else value
    return f"checksum {hashlib.sha256(file.read_bytes()).hexdigest()[:12]}"


def _is_begun(output: Path) -> bool:
    """A training that failed before its first checkpoint leaves nothing to protect."""
    return output.exists() or (output.name == RESULTS_NAME and any(output.parent.glob("checkpoint*")))


def _record(output: Path) -> Path:
    return output.with_suffix(".recipe.json")


def _work(output: Path) -> Path:
    return output.parent if output.name == RESULTS_NAME else output
