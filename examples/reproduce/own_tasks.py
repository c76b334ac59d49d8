"""The runs that are scored on the built-in tasks."""

import json
from typing import Any

from .runner import EXAMPLES, Run

CHAINS = ["--config", EXAMPLES / "chains.yaml"]
ROTARY = json.dumps({"rope_parameters": {"partial_rotary_factor": 0.5, "rope_theta": 100.0}})
ABLATIONS = {
    "nothing changed": [],
    "no child penalty": ["--child_penalty", 0],
    "full ET attention": ["--expansion_attention", "full"],
    "attention targets": ["--utility_target", "attention"],
    "attention targets, training halts at U = 2": ["--utility_target", "attention", "--train_utility_threshold", 2],
    "no last-token shortcut": ["--last_token_shortcut", False],
    "no last-node shortcut": ["--last_node_shortcut", False],
    "no token mixing": ["--token_mixing_width", 0],
    "no curriculum": ["--curriculum", False],
    "no replay": ["--curriculum_replay", 0],
    "no prompt dropout": ["--prompt_dropout", 0],
    "no node gradient clip": ["--node_gradient_clip", None],
    "no extra nodes": ["--train_extra_nodes", 0],
    "root utility counted": ["--root_utility", True],
    "rotary positions in ET and TT": ["--expansion_config", ROTARY, "--transition_config", ROTARY],
    "AdamW alone": ["--use_muon", False],
}
NO_POSITIONS = {"rope_parameters": {"partial_rotary_factor": 0.0}}
# What every architecture gets on a task, and then what the search alone has a use for.
COMPARED_TASKS: dict[str, tuple[list[Any], list[Any]]] = {
    "chains": (["--num_attention_heads", 2, "--token_mixing_width", 3], []),
    "reachability": (
        [
            *["--num_attention_heads", 2, "--token_mixing_width", 3],
            *["--per_device_train_batch_size", 64, "--curriculum_threshold", 0.8],
        ],
        ["--prompt_dropout", 0.5],
    ),
    "arithmetic": (["--num_attention_heads", 4, "--token_mixing_width", 5, "--curriculum_threshold", 0.8], []),
}
SEARCH = [
    *["--action_space", "latent"],
    *["--expansion_config", json.dumps(NO_POSITIONS), "--transition_config", json.dumps(NO_POSITIONS)],
]
BASELINES = {
    "plain": ["--text_config", json.dumps(NO_POSITIONS)],
    "universal": ["--text_config", json.dumps(NO_POSITIONS)],
    "pause": ["--text_config", json.dumps(NO_POSITIONS), "--pause_on_last_token", True],
    # One wide layer, since it is run again for each thought.
    "continuous": ["--text_config", json.dumps({**NO_POSITIONS, "num_hidden_layers": 1})],
}
STRATEGIES = {
    "depth-first": ["--search_strategy", "depth_first"],
    "breadth-first": ["--search_strategy", "breadth_first"],
    "best-first": ["--search_strategy", "best_first"],
    "discrete nodes": ["--num_codes", 8, "--codebook_size", 32],
}


def chains_runs() -> list[Run]:
    return [Run(f"seed {seed}", [*CHAINS, "--seed", seed], ["--task", "chains"]) for seed in (1, 2, 3)]


def ablation_runs() -> list[Run]:
    # Ablations choose the defaults, so they are scored on validation problems.
    scoring = ["--task", "chains", "--split", "validation", "--num_examples", 600, "--sweeps", False]
    budget = ["--max_steps", -1, "--max_cpu_minutes", 5]
    return [Run(name, [*CHAINS, *budget, *flags], scoring) for name, flags in ABLATIONS.items()]


def comparison_runs() -> list[Run]:
    runs = []
    for task, (shared, for_search) in COMPARED_TASKS.items():
        models = {"search": [*SEARCH, *for_search]}
        models |= {name: ["--architecture", name, "--match_parameters", *flags] for name, flags in BASELINES.items()}
        training = ["--task", task, "--max_cpu_minutes", 7, *shared]
        scoring = ["--task", task, "--num_examples", 1200, "--sweeps", False]
        runs += [Run(f"{task}, {name}", [*training, *flags], scoring) for name, flags in models.items()]
    return runs


def strategy_runs() -> list[Run]:
    training = [*CHAINS, "--task_size", 6, "--max_steps", -1, "--max_cpu_minutes", 2]
    scoring = ["--task", "chains", "--task_size", 6, "--sweeps", False]
    learned = Run("learned", training, scoring, also={"5 votes": [*scoring, "--num_votes", 5, "--controls", False]})
    return [learned, *(Run(name, [*training, *flags], scoring) for name, flags in STRATEGIES.items())]
