"""The one file that holds every figure, and says what commit and what machine they are from."""

import json
import platform
import re
import subprocess
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from threading import Lock
from typing import Any

from .records import write_whole

# No table shows these parts of a report.
_BULK = {
    "by_share_answered",
    "epoch",
    "total_flos",
    "train_runtime",
    "train_samples_per_second",
    "train_steps_per_second",
}


def conditions() -> dict[str, Any]:
    """A commit with changes that are not committed ends in `-dirty`."""
    git = ["git", "-C", str(Path(__file__).parent), "describe", "--always", "--dirty", "--exclude=*", "--abbrev=7"]
    info = Path("/proc/cpuinfo")
    # A virtual machine may give every generation of a processor the same name.
    named = re.search(
        r"family\s*: (.+)\nmodel\s*: (.+)\nmodel name\s*: (.+)", info.read_text() if info.exists() else ""
    )
    return {
        "commit": subprocess.run(git, capture_output=True, text=True).stdout.strip() or "unknown",
        "processor": f"{named[3]}, family {named[1]}, model {named[2]}" if named else platform.processor(),
        **{library: version(library) for library in ("torch", "transformers")},
    }


class Results:
    """`tables` has, for each table and each of its finished runs, what `runner.score` gave."""

    def __init__(self, file: Path, minutes: float | None) -> None:
        self.file, self.conditions, self._lock = file, {**conditions(), "minutes": minutes}, Lock()
        saved = json.loads(file.read_text(encoding="utf-8")) if file.exists() else {"conditions": self.conditions}
        for name, now in self.conditions.items():
            if (then := saved["conditions"].get(name)) != now:
                raise SystemExit(
                    f"{file} was made with another {name}: {then} then, and {now} now. Go back to that one to go on, "
                    "or choose another --output_dir."
                )
        self.tables: dict[str, dict[str, Any]] = saved.get("tables", {})

    def adding_to(self, table: str) -> Callable[[str, Any], None]:
        def add(name: str, result: Any) -> None:
            with self._lock:
                self.tables[table][name] = _compact(result)
                write_whole(self.file, self._text())

        return add

    def _text(self) -> str:
        """A line for each run."""
        tables = (
            f"{json.dumps(table)}: {{\n" + ",\n".join(json.dumps({name: runs[name]})[1:-1] for name in sorted(runs))
            for table, runs in self.tables.items()
        )
        return f'{{"conditions": {json.dumps(self.conditions)}, "tables": {{\n' + "},\n".join(tables) + "}}}\n"


def _compact(value: Any, left_out: set[str] = _BULK) -> Any:
    if isinstance(value, dict):
        of_controls = {"controls": _BULK | {"by_difficulty"}}
        return {
            key: _compact(each, of_controls.get(key, left_out)) for key, each in value.items() if key not in left_out
        }
    if isinstance(value, list):
        return [_compact(each, left_out) for each in value]
    return float(f"{value:.6g}") if isinstance(value, float) else value
