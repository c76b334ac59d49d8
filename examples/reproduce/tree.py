"""Whether a tree is needed on `reachability`: the default search beside a chain, the latent search and baselines."""

import random
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from search_transformer.baselines import ARCHITECTURES

from .default_recipe import ARGUMENTS, reachability, varied
from .own_tasks import COMPARED_TASKS, SEARCH
from .public_benchmarks import as_flags
from .runner import Run, complete

# About as many, and as long, as the runs on this task that went into the search's defaults.
TUNING_RUNS, TUNING_MINUTES = 30, 1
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
    flags = ["--architecture", architecture, "--match_parameters", *ARGUMENTS, *as_flags(settings)]
    return varied(search, name, *flags, *(["--pause_on_last_token", True] if architecture == "pause" else []))


def tuned_baseline(search: Run, architecture: str, root: Path, jobs: int) -> Run:
    """Makes the tuning runs, and returns the full run with the settings that did best on validation problems."""
    scoring = [*search.evaluate, "--split", "validation", "--controls", False]
    short = replace(search, evaluate=scoring, also={})
    settings = {f"{architecture} trial {number}": each for number, each in enumerate(candidates(architecture))}
    quick = {"max_cpu_minutes": TUNING_MINUTES}
    trials = {name: baseline(short, architecture, name, each | quick) for name, each in settings.items()}
    results = complete(list(trials.values()), [], root, jobs)
    best = max(trials, key=lambda name: results[trials[name].name]["accuracy"])
    run = baseline(search, architecture, f"tuned {architecture}", settings[best])
    if architecture in ("universal", "continuous"):
        run.also = {**run.also, "size 15 with 16 steps": [*run.also["size 15"], "--max_nodes", 16]}
    return run


def tree_runs(root: Path, jobs: int) -> list[Run]:
    search = reachability(root)
    search.also = {"size 15": search.also["size 15"]}
    chain = varied(search, "chain", "--nodes_per_step", 1, "--search_strategy", "depth_first")
    # The latent search keeps the settings and the curriculum that were tuned for this task.
    shared, own = COMPARED_TASKS["reachability"]
    recipe = ["--task", "reachability", *search.train[2:], *shared, *SEARCH, *own]
    latent = replace(search, name="reachability, latent", train=recipe)
    return [search, chain, latent, *(tuned_baseline(search, each, root, jobs) for each in ARCHITECTURES)]
