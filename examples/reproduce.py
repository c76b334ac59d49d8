"""Remake a table of docs/results.md: train what is missing, score it in a new process, and print the table.

    python examples/reproduce.py chains

Each run has one thread. An interrupted command resumes, and a finished run is not repeated.
"""

import argparse
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from search_transformer.evaluation.tables import markdown_table, percent, with_interval

EXAMPLES = Path(__file__).parent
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
CONTROLS = ("swapped_nodes", "no_nodes", "random_parent", "last_node", "flipped_fact", "shortcut")


@dataclass
class Run:
    name: str
    train: list[Any]
    evaluate: list[Any]


def babi_runs(data: Path) -> list[Run]:
    def run(task: str) -> Run:
        files = ["--train_file", data / task / "train.jsonl.gz", "--validation_file", data / task / "validation.jsonl"]
        return Run(
            task, ["--config", EXAMPLES / f"babi_{task}.yaml", *files], ["--test_file", data / task / "test.jsonl"]
        )

    return [run("qa15"), run("qa19")]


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


def complete(run: Run, root: Path) -> dict[str, Any]:
    folder = root / "_".join(filter(str.isalnum, run.name.replace("-", " ").replace(",", "").split())).lower()
    folder.mkdir(parents=True, exist_ok=True)

    def command(*arguments: Any) -> str:
        with (folder / "log.txt").open("a") as log:
            line = [sys.executable, "-m", "search_transformer_cli", *map(str, arguments), "--disable_tqdm", "true"]
            environment = {**os.environ, "OMP_NUM_THREADS": "1"}
            result = subprocess.run(line, stdout=subprocess.PIPE, stderr=log, text=True, env=environment)
        if result.returncode:
            raise SystemExit(f"The run {run.name!r} failed. The cause is at the end of {folder / 'log.txt'}.")
        return result.stdout

    if not (folder / "train_results.json").exists():
        print(f"Training {run.name}; its log is {folder / 'log.txt'}", file=sys.stderr)
        command("train", *run.train, "--output_dir", folder)
    if not (folder / "report.json").exists():
        (folder / "report.json").write_text(command("evaluate", *run.evaluate, "--model_name_or_path", folder))
    return {
        key: value
        for name in ("train_results.json", "report.json")
        for key, value in json.loads((folder / name).read_text()).items()
    }


def hardest_third(result: dict[str, Any]) -> str:
    """The mean over the highest third of the difficulties, rounded to a whole number of them."""
    levels = [level["accuracy"] for level in result["by_difficulty"]]
    return percent(fmean(levels[-max(round(len(levels) / 3), 1) :])) if levels else ""


def cells(name: str, result: dict[str, Any]) -> dict[str, Any]:
    controls, correlation = result["controls"], result["nodes_difficulty_correlation"]
    return {
        "run": name,
        "CPU min": f"{result['train_cpu_seconds'] / 60:.1f}",
        "steps": result["train_steps"],
        "level": result.get("curriculum_level", ""),
        "accuracy": with_interval(result),
        "hardest third": hardest_third(result),
        "nodes": f"{result['num_nodes']:.1f}",
        "rank corr.": "" if correlation is None else f"{correlation:.2f}",
        "branching": percent(result["branching_rate"]) if "last_node" in controls else "",
        "parameters": f"{result['num_parameters']:,}",
        "MFLOPs": f"{result['flops'] / 1e6:.1f}",
        **{
            name.replace("_", " "): percent(controls[name]["accuracy"]) if name in controls else "" for name in CONTROLS
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    tables = {"chains": chains_runs, "ablations": ablation_runs, "comparison": comparison_runs}
    parser.add_argument("table", choices=["babi", *tables])
    parser.add_argument("--data_dir", type=Path, help="For babi: the folder that holds qa15/ and qa19/.")
    parser.add_argument("--output_dir", type=Path, default=Path("runs"))
    parser.add_argument("--jobs", type=int, default=2, help="Runs at a time. Give each a core of its own.")
    parser.add_argument("--only", nargs="+", metavar="RUN", help="Make only the rows of these names.")
    args = parser.parse_args()
    if (args.table == "babi") != (args.data_dir is not None):
        parser.error("--data_dir is needed for babi, and only there")

    runs = babi_runs(args.data_dir) if args.table == "babi" else tables[args.table]()
    if unknown := set(args.only or []) - {run.name for run in runs}:
        parser.error(f"there is no run {min(unknown)!r}; the table has: {'; '.join(run.name for run in runs)}")
    runs = [run for run in runs if args.only is None or run.name in args.only]
    with ThreadPoolExecutor(args.jobs) as pool:
        rows = list(pool.map(lambda run: cells(run.name, complete(run, args.output_dir / args.table)), runs))
    columns = [column for column in rows[0] if any(row[column] != "" for row in rows)]
    print(markdown_table(columns, ([row[column] for column in columns] for row in rows)))


if __name__ == "__main__":
    main()
