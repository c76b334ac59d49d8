"""The runs that are scored on public test sets."""

import json
import re
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import fields
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import yaml
from transformers import AutoModelForCausalLM

from search_transformer import SearchTrainingArguments
from search_transformer.baselines import match_parameters
from search_transformer.data import read_rows
from search_transformer.tasks import get_task

from .babi_rows import NAMES, training_rows
from .records import RESULTS_NAME
from .runner import EXAMPLES, Run

BABI_TASKS = ("qa2", "qa15", "qa16", "qa17", "qa18", "qa19")
# What a baseline takes from the search's recipe, beside its training arguments.
SHARED_KEYS = ("task", "tokenizer_phrases", "train_max_nodes", "train_extra_nodes")


def existing(folder: Path, name: str) -> Path:
    """Checked before any training starts."""
    if not (folder / name).is_file():
        raise SystemExit(f"There is no {folder / name}. docs/benchmarks.md says what --data_dir must hold.")
    return folder / name


def cpu_minutes(folder: Path) -> float:
    return json.loads((folder / RESULTS_NAME).read_text())["train_cpu_seconds"] / 60


def as_flags(values: dict[str, Any]) -> list[Any]:
    flags = []
    for key, value in values.items():
        written = json.dumps(value) if isinstance(value, dict) else value
        flags += [f"--{key}", *(written if isinstance(written, list) else [written])]
    return flags


def shared_flags(recipe: Path, data: list[Any], search_folder: Path) -> list[Any]:
    """The search's data, training arguments and CPU time."""
    shared = {*SHARED_KEYS, *(field.name for field in fields(SearchTrainingArguments))}
    values = {key: value for key, value in yaml.safe_load(recipe.read_text()).items() if key in shared}
    return [*data, *as_flags(values | {"max_steps": -1, "max_cpu_minutes": cpu_minutes(search_folder)})]


def baseline_flags(architecture: str, recipe: Path, data: list[Any], search_folder: Path) -> list[Any]:
    """The shared flags, with the search's blocks and number of parameters."""
    search = AutoModelForCausalLM.from_pretrained(search_folder)
    config, blocks = search.config, search.config.text_config
    layers = sum(getattr(config, stack).num_hidden_layers for stack in config.sub_configs)
    sizes = {
        "architecture": architecture,
        "hidden_size": config.hidden_size,
        "num_attention_heads": config.num_attention_heads,
        "num_hidden_layers": config.num_hidden_layers if architecture == "universal" else layers,
        "token_mixing_width": config.token_mixing_width,
        "text_config": {name: getattr(blocks, name) for name in ("rope_parameters", "initializer_range")},
    }
    matched = match_parameters(search.num_parameters(), vocab_size=config.vocab_size, **sizes)
    sizes["intermediate_size"] = matched.text_config.intermediate_size
    return [*shared_flags(recipe, data, search_folder), *as_flags(sizes)]


def with_baselines(
    name: str, prefix: str, recipes: list[str], data: list[Any], scoring: list[Any], **more: Any
) -> list[Run]:
    """Each of the `recipes` is a stage."""
    first, *later = (EXAMPLES / recipe for recipe in recipes)
    runs = [Run(name, ["--config", first, *data], scoring, then=[["--config", path, *data] for path in later], **more)]
    for architecture in ("plain", "universal"):
        train = partial(baseline_flags, architecture, first, data)
        then = [partial(shared_flags, path, data) for path in later]
        runs.append(Run(f"{prefix}{architecture}", train, scoring, follows=name, then=then, **more))
    return runs


def commonest_answer(train_file: Path, test_file: Path) -> float:
    ((answer, _),) = Counter(row["completion"] for row in read_rows(train_file)).most_common(1)
    return fmean(row["completion"] == answer for row in read_rows(test_file))


def commonest_colour(test_file: Path) -> float:
    """For bAbI's task 16."""
    rows = read_rows(test_file)
    colours = [Counter(re.findall(r"is (\w+)\.", row["prompt"])).most_common(1)[0][0] for row in rows]
    return fmean(row["completion"] == colour for row, colour in zip(rows, colours, strict=True))


def babi_shortcut(task: str, train: Path, test: Path) -> Callable[[], float]:
    return partial(commonest_colour, test) if task == "qa16" else partial(commonest_answer, train, test)


def babi_runs(data: Path, root: Path) -> list[Run]:
    runs = []
    for task in (task for task in BABI_TASKS if (data / task).is_dir()):
        train, validation, test = (
            existing(data / task, n) for n in ("train.jsonl.gz", "validation.jsonl", "test.jsonl")
        )
        rule = babi_shortcut(task, train, test)
        copies = root / f"{task}_train.jsonl"
        files = {copies: partial(training_rows, task, train, [validation, test])} if task in NAMES else {}
        # With the fraction stated, qa19 has the recipe of compare_with_backbone.py, and the two commands share the run.
        rows = ["--train_file", copies if files else train, "--validation_file", validation, "--validation_fraction", 0]
        scoring = ["--test_file", test, "--sweeps", False]
        runs += with_baselines(
            task, f"{task}, ", [f"babi_{task}.yaml"], rows, scoring, shortcuts={"": rule}, files=files
        )
    if not runs:
        raise SystemExit(f"{data} holds none of the folders {', '.join(BABI_TASKS)}. Name the folder above them.")
    if missing := [task for task in BABI_TASKS if not (data / task).is_dir()]:
        print(f"Left out, since {data} has no folder for them: {', '.join(missing)}", file=sys.stderr)
    return runs


def prosqa_runs(data: Path) -> list[Run]:
    validation = ["--validation_file", existing(data, "validation.jsonl")]
    scoring = ["--task", "prosqa", "--test_file", existing(data, "test.jsonl"), "--sweeps", False]
    return with_baselines("search", "", ["prosqa.yaml"], validation, scoring)


def blocksworld_runs(data: Path) -> list[Run]:
    files, task = [existing(data, name) for name in ("test.jsonl", "test_3_blocks.jsonl")], get_task("blocksworld")
    for file in files:
        if any(task.split_of(row) != "test" for row in read_rows(file)):
            raise SystemExit(f"{file} has problems that training does not leave out. Use PlanBench's own.")
    scoring = ["--task", "blocksworld", "--sweeps", False]
    three_blocks = {"3 blocks": [*scoring, "--test_file", files[1]]}
    runs = with_baselines(
        "search",
        "",
        ["blocksworld.yaml", "blocksworld_stage_2.yaml"],
        [],
        [*scoring, "--test_file", files[0]],
        also=three_blocks,
    )
    runs[0].also = {**three_blocks, "7 blocks": [*scoring, "--task_size", 7, "--num_examples", 300]}
    return runs


def maths_runs(data: Path) -> list[Run]:
    """Trained on GSM8K alone, since SVAMP has no training split."""
    train, gsm8k = (existing(data / "gsm8k", name) for name in ("train.jsonl.gz", "test.jsonl"))
    svamp, recipe = existing(data / "svamp", "test.jsonl"), EXAMPLES / "maths.yaml"
    rules = {"": partial(commonest_answer, train, gsm8k), "SVAMP": partial(commonest_answer, train, svamp)}
    settings = yaml.safe_load(recipe.read_text())

    def scores(*flags: Any) -> dict[str, Any]:
        also = {"SVAMP": ["--test_file", svamp, *flags]}
        return {"evaluate": ["--test_file", gsm8k, *flags], "also": also, "shortcuts": rules}

    def alone(search_folder: Path) -> list[Any]:
        flags = ["--model_name_or_path", settings["model_name_or_path"], "--train_file", train]
        return [
            *flags,
            "--learning_rate",
            settings["pretrained_learning_rate"],
            "--cpu_minutes",
            cpu_minutes(search_folder),
        ]

    scoring = ["--only_controls", "swapped_nodes", "--sweeps", False, "--batch_size", 32, "--max_new_tokens", 5]
    return [
        Run("search", ["--config", recipe, "--train_file", train], **scores(*scoring)),
        Run("backbone alone", alone, **scores(), follows="search", program=(EXAMPLES / "backbone_alone.py",)),
    ]
