"""Remake the figures of the docs: train what is missing, score it in a new process, and write results.json.

    python examples/reproduce.py --data_dir path/to/data
    python examples/reproduce.py ablations

Each run has one thread. An interrupted command resumes, and a finished run is not repeated. If the commit, the machine
or a run's recipe has changed since, the command stops and names the change.
"""

import argparse
from pathlib import Path

from reproduce.backbones import backbone_runs
from reproduce.beyond_paths import beyond_runs
from reproduce.default_recipe import default_runs, timed
from reproduce.english_model import english_runs
from reproduce.own_tasks import ablation_runs, chains_runs, strategy_runs
from reproduce.plans import blocksworld_runs, ferry_runs
from reproduce.results import Results
from reproduce.runner import complete, slug
from reproduce.shared_facts import metaqa_runs, package_runs
from reproduce.speed import speed_runs
from reproduce.tables import table
from reproduce.varied_text import text_runs

# Each takes the folder of the public data, and that of its own runs.
TABLES = {
    "default": default_runs,
    "metaqa": metaqa_runs,
    "text": text_runs,
    "blocksworld": blocksworld_runs,
    "ferry": ferry_runs,
    "packages": package_runs,
    "beyond": beyond_runs,
    "english": english_runs,
    "backbones": backbone_runs,
    "chains": chains_runs,
    "ablations": ablation_runs,
    "strategies": strategy_runs,
    "speed": speed_runs,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"By default all of: {', '.join(TABLES)}.")
    parser.add_argument("--data_dir", type=Path, default=Path("data"), help="As docs/results.md describes.")
    parser.add_argument("--output_dir", type=Path, default=Path("runs"))
    parser.add_argument("--jobs", type=int, default=2, help="Runs at a time. Give each a core of its own.")
    parser.add_argument("--only", nargs="+", metavar="RUN", help="Make only the runs of these names.")
    parser.add_argument("--minutes", type=float, help="CPU time for each timed run, in place of its own.")
    args = parser.parse_args()
    if unknown := set(args.tables) - set(TABLES):
        parser.error(f"there is no table {min(unknown)!r}; choose from: {', '.join(TABLES)}")

    results = Results(args.output_dir / "results.json", args.minutes)
    # All first, so that a missing file stops the command before any training.
    tables = {name: TABLES[name](args.data_dir, args.output_dir / name) for name in args.tables or TABLES}
    names = [run.name for runs in tables.values() for run in runs]
    if unknown := set(args.only or []) - set(names):
        parser.error(f"there is no run {min(unknown)!r}; there are: {'; '.join(names)}")
    for name, runs in tables.items():
        root, done = args.output_dir / name, results.tables.setdefault(name, {})
        runs = [timed(run, args.minutes) if args.minutes and "--max_cpu_minutes" in run.flags else run for run in runs]
        chosen = [run for run in runs if args.only is None or run.name in args.only]
        # One whose folder is still there is compared with its recipe.
        left = [run for run in chosen if run.name not in done or (root / slug(run.name)).exists()]
        followed = [run for run in runs if any(other.follows == run.name for other in left)]
        complete(left, followed, root, 1 if name == "speed" else args.jobs, results.adding_to(name))
        if chosen:
            print(f"{name}\n\n{table({run.name: done[run.name] for run in chosen})}\n")


if __name__ == "__main__":
    main()
