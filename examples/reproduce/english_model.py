"""The recipe of `examples/checkpoints/english`."""

from functools import partial
from pathlib import Path

from .default_recipe import plain
from .english import MAKERS, english_rows
from .new_names import also_renamed
from .runner import Run

MINUTES, ROWS = 20.0, {"train": 120_000, "test": 500}


def english_runs(data: Path, root: Path) -> list[Run]:
    train, test = root / "train.jsonl", root / "test.jsonl"
    files = {train: partial(english_rows, "train", ROWS["train"])}
    files[test] = partial(english_rows, "test", len(MAKERS) * ROWS["test"])
    flags = ["--train_file", train, "--max_cpu_minutes", MINUTES, "--validation_fraction", 0.005]
    fresh = {"fresh": ["--test_file", Path(__file__).with_name("fresh_puzzles.csv"), "--sweeps", False]}
    run = Run("english", flags, ["--test_file", test, "--sweeps", False], fresh, files=files)
    return [also_renamed(run, root, "english", files[test]), plain(run, "fresh")]
