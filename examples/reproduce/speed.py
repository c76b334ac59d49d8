"""The timings. They are made one at a time, so that nothing else runs beside them."""

from pathlib import Path

from .public_benchmarks import existing
from .runner import COMMAND, SCRIPTS, Run

_BENCHMARK = [*COMMAND, "benchmark", "--use_cpu", "--num_threads", 1, "--format", "json"]
# Enough for one answer, and often too few for a whole set.
_FEW_NODES = ["--max_depth", 3, "--max_nodes", 48, "--nodes_per_step", 24, "--batch_size", 1024]


def speed_runs(data: Path, root: Path) -> list[Run]:
    films = ["--model_name_or_path", root.with_name("metaqa") / "metaqa"]
    films += ["--facts_file", existing(data / "metaqa", "facts.tsv.gz")]
    films += ["--test_file", existing(data / "metaqa", "validation.jsonl")]
    measures = {
        "learning prosqa": ["--learn", "prosqa", "--task_size", 5],
        "answers": films,
        "answers from few nodes": [*films, *_FEW_NODES],
        "long prompts": ["--prompt_lengths", 1000, 10_000, 100_000],
        "many facts": ["--num_facts", 100_000, 10_000_000],
        "a step": ["--shapes", "medium", "--batch_sizes", 16, "--methods", "search", "paper", "llama"],
    }
    scripts = {name: [*_BENCHMARK, *flags] for name, flags in measures.items()}
    scripts["fast paths"] = [SCRIPTS / "fast_paths.py"]
    return [Run(name, None, None, scripts={"times": line}) for name, line in scripts.items()]
