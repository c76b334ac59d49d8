"""Whether a tree is needed on `reachability`: the default search beside a chain, the latent search and baselines."""

import random
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from search_transformer.baselines import ARCHITECTURES

from .default_recipe import ARGUMENTS, MATCHED, reachability, timed, varied
from .own_tasks import COMPARED_TASKS, SEARCH
from .public_benchmarks import as_flags
from .runner import Run, complete

# About as many runs as went into the search's defaults on this task, and as long: each is this share of a full one.
TUNING_RUNS, TUNING_SHARE = 30, 0.2
CHOICES = {
    "word_devices": ("matching", "all"),
    "learning_rate": (3e-3, 6e-3, 12e-3),
    "num_attention_heads": (2, 4),
    "token_mixing_width": (3, 6),
    "per_device_train_batch_size": (16, 32),
}
STEPS = (3, 6)


def candidates(architecture: str) -> list[dict[str, Any]]:
    choices = CHOICES if architecture == "plain" else {**CHOICES, "train_max_nodes": STEPS}
    grid = [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]
    return random.Random(0).sample(grid, TUNING_RUNS)


def baseline(search: Run, architecture: str, name: str, settings: dict[str, Any]) -> Run:
    flags = ["--architecture", architecture, *MATCHED, *ARGUMENTS, *as_flags(settings)]
    return varied(search, name, *flags, *(["--pause_on_last_token", True] if architecture == "pause" else []))


def tuned_baseline(search: Run, architecture: str, root: Path, jobs: int, minutes: float) -> Run:
    """Makes the tuning runs, and returns the full run with the settings that did best on validation problems."""
    scoring = [*search.evaluate, "--split", "validation", "--controls", False]
    # A trial is scored on the task's validation problems, so it need not hold out and score rows of its own.
    short = replace(search, train=[*search.train, "--validation_fraction", 0], evaluate=scoring, also={})
    settings = {f"{architecture} trial {number}": each for number, each in enumerate(candidates(architecture))}
    trials = {name: baseline(short, architecture, name, each) for name, each in settings.items()}
    results = complete([timed(trial, TUNING_SHARE * minutes) for trial in trials.values()], [], root, jobs)
    best = max(trials, key=lambda name: results[trials[name].name]["accuracy"])
    run = baseline(search, architecture, f"tuned {architecture}", settings[best])
    if architecture in ("universal", "continuous"):
        run.also = {**run.also, "size 15 with 16 steps": [*run.also["size 15"], "--max_nodes", 16]}
    return run


def tree_runs(root: Path, jobs: int, minutes: float, only: list[str] | None) -> list[Run]:
    """Tuning takes long, so a baseline that `only` leaves out is listed by its name and not tuned."""
    search = reachability(root)
    search.also = {"size 15": search.also["size 15"]}
    chain = varied(search, "chain", "--nodes_per_step", 1, "--search_strategy", "depth_first")
    # The latent search keeps the settings and the curriculum that were tuned for this task.
    shared, own = COMPARED_TASKS["reachability"]
    recipe = ["--task", "reachability", *shared, *SEARCH, *own]
    latent = replace(search, name="reachability, latent", train=recipe)
    runs = [search, chain, latent]
    for architecture in ARCHITECTURES:
        listed = varied(search, f"tuned {architecture}")
        is_wanted = only is None or listed.name in only
        runs.append(tuned_baseline(search, architecture, root, jobs, minutes) if is_wanted else listed)
    return runs
