"""The run that makes `examples/checkpoints/english`."""

from functools import partial
from pathlib import Path

from .english import MAKERS, english_rows
from .new_names import also_renamed
from .runner import Run

ROWS = {"train": 120_000, "test": 500}


def english_runs(root: Path) -> list[Run]:
    train, test = root / "train.jsonl", root / "test.jsonl"
    tests = {kind: root / f"{kind}_test.jsonl" for kind in MAKERS}
    files = {file: partial(english_rows, "test", ROWS["test"], kind) for kind, file in tests.items()}
    files[train] = partial(english_rows, "train", ROWS["train"])
    files[test] = partial(english_rows, "test", len(MAKERS) * ROWS["test"])
    flags = ["--train_file", train, "--max_steps", 7000]
    by_kind = {kind: ["--test_file", file, "--sweeps", False] for kind, file in tests.items()}
    by_kind["fresh"] = ["--test_file", Path(__file__).with_name("fresh_puzzles.csv"), "--sweeps", False]
    run = Run(
        "english",
        [*flags, "--validation_fraction", 0.005],
        ["--test_file", test, "--sweeps", False],
        by_kind,
        files=files,
    )
    return [also_renamed(run, root, "english", files[test])]
