"""Remake a table of the docs: train what is missing, score it in a new process, and print the table.

    python examples/reproduce.py chains
    python examples/reproduce.py prosqa --data_dir path/to/prosqa

Each run has one thread. An interrupted command resumes, and a finished run is not repeated.
"""

import argparse
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from search_transformer.evaluation.tables import markdown_table, percent

from public_benchmarks import babi_runs, blocksworld_runs, maths_runs, prosqa_runs
from runner import EXAMPLES, Run, complete, table, train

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
SEARCH = ["--expansion_config", json.dumps(NO_POSITIONS), "--transition_config", json.dumps(NO_POSITIONS)]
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


def plans_by_length(results: dict[str, dict[str, Any]]) -> str:
    columns = {
        name: {level["difficulty"]: level for level in result["by_difficulty"]} for name, result in results.items()
    }

    def cell(level: dict[str, Any] | None) -> str:
        rates = [] if level is None else [level["accuracy"], level["further_scores"]["optimal"]]
        return " / ".join(map(percent, rates)) + (f" ({level['num_examples']})" if level else "")

    lengths = sorted({length for levels in columns.values() for length in levels})
    rows = ([length, *(cell(levels.get(length)) for levels in columns.values())] for length in lengths)
    return markdown_table(["actions", *columns], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    own = {
        "chains": chains_runs,
        "ablations": ablation_runs,
        "comparison": comparison_runs,
        "strategies": strategy_runs,
    }
    public = {
        "babi": lambda data: babi_runs(data, root),
        "prosqa": prosqa_runs,
        "blocksworld": blocksworld_runs,
        "maths": maths_runs,
    }
    parser.add_argument("table", choices=[*public, *own])
    parser.add_argument("--data_dir", type=Path, help="A public benchmark's files, as docs/benchmarks.md describes.")
    parser.add_argument("--output_dir", type=Path, default=Path("runs"))
    parser.add_argument("--jobs", type=int, default=2, help="Runs at a time. Give each a core of its own.")
    parser.add_argument("--only", nargs="+", metavar="RUN", help="Make only the rows of these runs.")
    args = parser.parse_args()
    if (args.table in public) != (args.data_dir is not None):
        parser.error(f"--data_dir is needed for {', '.join(public)}, and only there")

    root = args.output_dir / args.table
    runs = public[args.table](args.data_dir) if args.table in public else own[args.table]()
    if unknown := set(args.only or []) - {run.name for run in runs}:
        parser.error(f"there is no run {min(unknown)!r}; the table has: {'; '.join(run.name for run in runs)}")
    chosen = [run for run in runs if args.only is None or run.name in args.only]
    with ThreadPoolExecutor(args.jobs) as pool:
        followed = [run for run in runs if any(other.follows == run.name for other in chosen)]
        list(pool.map(lambda run: train(run, root), followed))
        results = {
            name: row for rows in pool.map(lambda run: complete(run, root), chosen) for name, row in rows.items()
        }
    # The public sets have too few difficulties, or too few problems of the hardest, for a third to mean much.
    print(table(results, without=("hardest third",) if args.table in public else ()))
    if args.table == "blocksworld":
        print(f"\n{plans_by_length(results)}")


if __name__ == "__main__":
    main()
