"""The paper's latent search on `chains`: beside the baselines, with one change at a time, and with other strategies."""

import json
from pathlib import Path

from .runner import EXAMPLES, FRESH, Run

MINUTES = 5.0
CHAINS = ["--config", EXAMPLES / "chains.yaml", "--max_steps", -1]
ROTARY = json.dumps({"rope_parameters": {"partial_rotary_factor": 0.5, "rope_theta": 100.0}})
ABLATIONS = {
    "nothing changed": [],
    "the paper's method as written": ["--preset", "paper", "--token_mixing_width", 0],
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


def chains_runs(data: Path, root: Path) -> list[Run]:
    budget, scoring = ["--max_cpu_minutes", MINUTES], ["--task", "chains", *FRESH]
    brief = [*scoring, "--sweeps", False]
    longer = {"size 48": [*brief, "--task_size", 48, "--num_examples", 1200, "--max_nodes", 64, "--controls", False]}
    runs = [Run("latent", [*CHAINS, *budget], scoring, longer)]
    runs += [Run(f"latent, seed {seed}", [*CHAINS, *budget, "--seed", seed], brief) for seed in (1, 2)]
    alike = ["--task", "chains", *budget, "--match_parameters", "--num_attention_heads", 2, "--token_mixing_width", 3]
    return runs + [
        Run(f"latent, {name}", [*alike, "--architecture", name, *own], brief) for name, own in BASELINES.items()
    ]


def ablation_runs(data: Path, root: Path) -> list[Run]:
    # Ablations choose the defaults, so they are scored on validation problems.
    scoring = ["--task", "chains", "--split", "validation", "--num_examples", 600, "--sweeps", False]
    return [Run(name, [*CHAINS, "--max_cpu_minutes", MINUTES, *flags], scoring) for name, flags in ABLATIONS.items()]


def strategy_runs(data: Path, root: Path) -> list[Run]:
    training = [*CHAINS, "--task_size", 6, "--max_cpu_minutes", 2]
    scoring = ["--task", "chains", "--task_size", 6, "--sweeps", False, *FRESH]
    learned = Run("learned", training, scoring, also={"5 votes": [*scoring, "--num_votes", 5, "--controls", False]})
    return [learned, *(Run(name, [*training, *flags], scoring) for name, flags in STRATEGIES.items())]
