"""Remake a table of the docs: train what is missing, score it in a new process, and print the table.

    python examples/reproduce.py chains
    python examples/reproduce.py prosqa --data_dir path/to/prosqa

Each run has one thread. An interrupted command resumes, and a finished run is not repeated. If a run's
recipe has changed since it was made, the command stops and names the change.
"""

import argparse
from pathlib import Path

from reproduce import backbones, plans, shared_facts
from reproduce.beyond_paths import beyond_runs
from reproduce.default_recipe import MINUTES, babi_runs, default_runs, prosqa_runs, timed
from reproduce.english_model import english_runs
from reproduce.harder_files import harder_runs
from reproduce.own_tasks import ablation_runs, chains_runs, comparison_runs, strategy_runs
from reproduce.public_benchmarks import maths_runs
from reproduce.runner import complete
from reproduce.tables import by_hops, plans_by_length, table
from reproduce.tree import tree_runs
from reproduce.varied_text import text_runs

# These share their runs.
DEFAULT_TABLES = ("default", "babi", "prosqa", "tree")
TIMED_TABLES = ("backbones", "beyond", "blocksworld", "ferry", "harder", "metaqa", "packages", "text", *DEFAULT_TABLES)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    own = {
        "chains": chains_runs,
        "ablations": ablation_runs,
        "comparison": comparison_runs,
        "strategies": strategy_runs,
        "english": lambda: english_runs(root),
        "ferry": lambda: plans.ferry_runs(root, args.minutes or plans.MINUTES),
        "tree": lambda: tree_runs(root, args.jobs, minutes, args.only),
    }
    public = {
        "default": lambda data: default_runs(data, root),
        "babi": lambda data: babi_runs(data, root),
        "backbones": lambda data: backbones.backbone_runs(data, root, args.minutes or backbones.MINUTES),
        "beyond": lambda data: beyond_runs(data, root, minutes),
        "harder": lambda data: harder_runs(data, root, minutes),
        "prosqa": lambda data: prosqa_runs(data, root),
        "blocksworld": lambda data: plans.blocksworld_runs(data, root, args.minutes or plans.MINUTES),
        "maths": maths_runs,
        "metaqa": lambda data: shared_facts.metaqa_runs(data, root, args.minutes),
        "packages": lambda data: shared_facts.package_runs(data, root, args.minutes),
        "text": lambda data: text_runs(data, root, args.minutes),
    }
    parser.add_argument("table", choices=[*public, *own])
    parser.add_argument("--data_dir", type=Path, help="A public benchmark's files, as docs/benchmarks.md describes.")
    parser.add_argument("--output_dir", type=Path, default=Path("runs"))
    parser.add_argument("--jobs", type=int, default=2, help="Runs at a time. Give each a core of its own.")
    parser.add_argument("--only", nargs="+", metavar="RUN", help="Make only the rows of these runs.")
    parser.add_argument("--minutes", type=float, help=f"CPU time for each run of the default recipe ({MINUTES}).")
    args = parser.parse_args()
    if (args.table in public) != (args.data_dir is not None):
        parser.error(f"--data_dir is needed for {', '.join(public)}, and only there")
    is_default = args.table in DEFAULT_TABLES
    if args.minutes is not None and args.table not in TIMED_TABLES:
        parser.error(f"--minutes is for {', '.join(TIMED_TABLES)}. Other recipes set their own time")

    root = args.output_dir / ("default" if is_default else args.table)
    minutes = MINUTES if args.minutes is None else args.minutes
    runs = public[args.table](args.data_dir) if args.table in public else own[args.table]()
    runs = [timed(run, minutes) if is_default else run for run in runs]
    if unknown := set(args.only or []) - {run.name for run in runs}:
        parser.error(f"there is no run {min(unknown)!r}; the table has: {'; '.join(run.name for run in runs)}")
    chosen = [run for run in runs if args.only is None or run.name in args.only]
    followed = [run for run in runs if any(other.follows == run.name for other in chosen)]
    results = complete(chosen, followed, root, args.jobs)
    # The public sets have too few difficulties, or too few problems of the hardest, for a third to mean much.
    print(table(results, without=("hardest third",) if args.table in public else ()))
    if args.table == "blocksworld":
        print(f"\n{plans_by_length(results)}")
    if args.table == "text":
        print(f"\n{by_hops(results)}")


if __name__ == "__main__":
    main()
