"""The runs on text in many wordings: rules with pronouns and denials, StepGame, unseen questions, and HotpotQA."""

import random
from functools import partial
from pathlib import Path
from typing import Any

from search_transformer.data import read_rows

from .birthdays import birthday_rows
from .default_recipe import generated, plain, three_seeds, timed, varied
from .hotpotqa import ENCODER
from .kinship import kinship_rows
from .public_benchmarks import commonest_answer, existing
from .runner import MODEL, SCRIPTS, Run
from .shared_facts import SAMPLE_ROWS, without_place
from .wordings import with_wordings

MINUTES = {"traits": 7.7, "stepgame": 15.3, "kinship": 3.0, "birthdays": 3.0, "new wordings": 11.5}
# Nine passes over its few rows. A time would go mostly to the encoder's reading them.
_HOTPOTQA_STEPS = 300
_NO_CONTROLS = ["--sweeps", False, "--controls", False]


def _traits(root: Path) -> list[Run]:
    run = generated(root, "traits", "--num_examples", 1000)
    return [*three_seeds(run), varied(run, "no pronouns", "--pronouns", ""), plain(run)]


def _stepgame(data: Path, root: Path) -> list[Run]:
    train, test = (existing(data, f"{split}.jsonl.gz") for split in ("train", "test"))
    sample = root / "stepgame_sample.jsonl"
    run = Run(
        "stepgame",
        ["--train_file", train],
        ["--test_file", test, *_NO_CONTROLS],
        {"sample": ["--test_file", sample, "--sweeps", False]},
        shortcuts={"": partial(commonest_answer, train, test)},
        files={sample: lambda: map(without_place, random.Random(0).sample(read_rows(test), SAMPLE_ROWS))},
        generated=False,
    )
    return [*three_seeds(run), plain(run)]


def _adding_up(name: str, rows: Any, root: Path) -> list[Run]:
    files: dict[Path, Any] = {
        root / f"{name}_train.jsonl": partial(rows, "train", 10_000, 4),
        root / f"{name}_test.jsonl": partial(rows, "test", 1000, 8),
    }
    train, test = files
    scoring = ["--test_file", test, "--sweeps", False]
    run = Run(name, ["--train_file", train], scoring, shortcuts={"": partial(commonest_answer, *files)}, files=files)
    return [run, varied(run, "no offsets", "--num_offsets", 0), plain(run)]


def _new_wordings(data: Path, root: Path) -> list[Run]:
    table = existing(data, "facts.tsv.gz")
    files: dict[Path, Any] = {
        root / f"wordings_{split}.jsonl": partial(with_wordings, existing(data, f"{split}.jsonl.gz"), table, held_out)
        for split, held_out in {"train": False, "test": True}.items()
    }
    train, test = files
    facts = ["--facts_file", table]
    scoring = [*facts, "--test_file", test, *_NO_CONTROLS]
    run = Run("new wordings", [*facts, "--train_file", train], scoring, files=files, generated=False)
    return [run, varied(run, "encoder", "--encoder_name_or_path", ENCODER)]


def _hotpotqa(data: Path) -> list[Run]:
    train, test = (existing(data, f"{split}.jsonl.gz") for split in ("train", "test"))
    flags = ["--validation_fraction", 0, "--max_steps", _HOTPOTQA_STEPS, "--encoder_name_or_path", ENCODER]
    scripts = {"sentences": [SCRIPTS / "hotpotqa.py", test, MODEL, "--dtype", "bfloat16"]}
    return [Run("hotpotqa", ["--train_file", train, *flags], None, scripts=scripts, generated=False)]


def text_runs(data: Path, root: Path) -> list[Run]:
    runs = [*_traits(root), *_stepgame(data / "stepgame", root)]
    runs += [*_adding_up("kinship", kinship_rows, root), *_adding_up("birthdays", birthday_rows, root)]
    runs += _new_wordings(data / "metaqa", root)
    runs = [timed(run, MINUTES[run.name.partition(",")[0]]) for run in runs]
    return [*runs, *_hotpotqa(data / "hotpotqa")]
