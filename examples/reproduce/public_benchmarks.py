"""The latent search's runs that are scored on public test sets."""

import json
from collections import Counter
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

from .records import RESULTS_NAME
from .runner import EXAMPLES, Run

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


def shared_flags(recipe: Path, search_folder: Path) -> list[Any]:
    """The search's task, training arguments and CPU time."""
    shared = {*SHARED_KEYS, *(field.name for field in fields(SearchTrainingArguments))}
    values = {key: value for key, value in yaml.safe_load(recipe.read_text()).items() if key in shared}
    return as_flags(values | {"max_steps": -1, "max_cpu_minutes": cpu_minutes(search_folder)})


def baseline_flags(architecture: str, recipe: Path, search_folder: Path) -> list[Any]:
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
    return [*shared_flags(recipe, search_folder), *as_flags(sizes)]


def with_baselines(recipes: list[str], scoring: list[Any], **more: Any) -> list[Run]:
    """Each of the `recipes` is a stage."""
    first, *later = (EXAMPLES / recipe for recipe in recipes)
    runs = [Run("search", ["--config", first], scoring, then=[["--config", path] for path in later], **more)]
    for architecture in ("plain", "universal"):
        train, then = partial(baseline_flags, architecture, first), [partial(shared_flags, path) for path in later]
        runs.append(Run(architecture, train, scoring, follows="search", then=then, **more))
    return runs


def commonest_answer(train_file: Path, test_file: Path) -> float:
    ((answer, _),) = Counter(row["completion"] for row in read_rows(train_file)).most_common(1)
    return fmean(row["completion"] == answer for row in read_rows(test_file))


def planbench_files(data: Path) -> list[Path]:
    files, task = [existing(data, name) for name in ("test.jsonl", "test_3_blocks.jsonl")], get_task("blocksworld")
    for file in files:
        if any(task.split_of(row) != "test" for row in read_rows(file)):
            raise SystemExit(f"{file} has problems that training does not leave out. Use PlanBench's own.")
    return files


def blocksworld_runs(data: Path) -> list[Run]:
    files, scoring = planbench_files(data), ["--task", "blocksworld", "--sweeps", False]
    three_blocks = {"3 blocks": [*scoring, "--test_file", files[1]]}
    recipes = ["blocksworld.yaml", "blocksworld_stage_2.yaml"]
    runs = with_baselines(recipes, [*scoring, "--test_file", files[0]], also=three_blocks)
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
