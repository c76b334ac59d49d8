"""How the cost of an index, and of a question, grows with the number of shared facts."""

import json
import math
import subprocess
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from ..configuration import SearchTransformerConfig
from ..configuration.checks import check_integer
from ..facts.building import MAX_FACTS, too_many
from ..modeling_causal_lm import SearchTransformerForCausalLM
from ..tokenization import build_tokenizer, prepare_tokenizer
from .meters import time_jobs
from .tables import filled_columns

_RELATIONS, _FACTS_A_NAME, _ROWS_AT_ONCE = 10, 4, 100_000
_QUESTIONS, _NODES = 64, 120
_QUESTION = "Which relation leads from {}?"
# In a process of its own, so that its peak memory is that of the index alone. Linux gives that in kilobytes.
_INDEX = """
import json, resource, sys, time
from search_transformer.data.fact_index import index_facts
start = time.perf_counter()
index_facts(sys.argv[1], cache_dir=sys.argv[2])
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(json.dumps({"index_seconds": time.perf_counter() - start, "index_peak_bytes": peak}))
"""


def write_table(path: Path, count: int) -> None:
    """Rows of two names and a relation. Each name is the first of four rows, and a few are the last of very many."""
    rng, names = np.random.default_rng(0), math.ceil(count / _FACTS_A_NAME)
    with path.open("w", encoding="utf-8") as file:
        for start in range(0, count, _ROWS_AT_ONCE):
            rows = np.arange(start, min(start + _ROWS_AT_ONCE, count))
            columns = (
                rows // _FACTS_A_NAME,
                rng.integers(_RELATIONS, size=len(rows)),
                names * rng.random(len(rows)) ** 4,
            )
            cells = np.array(columns, np.int64).T.tolist()
            file.writelines(f"Item {first}\trelation_{kind}\tItem {last}\n" for first, kind, last in cells)


def time_facts(counts: Sequence[int], device: torch.device, repeats: int) -> list[dict[str, Any]]:
    """For each number of facts: the time and the memory to index them, and the time of a search of equal size."""
    for count in counts:
        check_integer("num_facts", count, minimum=_FACTS_A_NAME)
    if max(counts) > MAX_FACTS:
        raise too_many("`num_facts`")
    tokenizer, rng = build_tokenizer([_QUESTION], "word_bytes", min_rows=1), np.random.default_rng(0)
    rows, jobs = {}, {}

    def ask(model: Any, row: dict[str, Any]) -> None:
        # New names each time, so that no part of the index is at hand from an earlier run.
        names = rng.integers(row["num_facts"] // _FACTS_A_NAME, size=_QUESTIONS)
        prompts = [_QUESTION.format(f"Item {name}") for name in names]
        inputs = tokenizer(prompts, padding=True, return_tensors="pt").to(device)
        with torch.no_grad():
            found = model.search(**inputs, max_nodes=_NODES, utility_threshold=math.inf)
        model.generate(**inputs, search_output=found, max_new_tokens=1)
        row["num_nodes"] = float(found.num_nodes.float().mean())

    with TemporaryDirectory() as folder:
        for count in sorted(set(counts)):
            write_table(table := Path(folder, f"{count}.tsv"), count)
            indexed = subprocess.run([sys.executable, "-c", _INDEX, table, folder], stdout=subprocess.PIPE, check=True)
            rows[count] = {"num_facts": count, **json.loads(indexed.stdout)}
            torch.manual_seed(0)
            config = SearchTransformerConfig(action_space="pointer", **prepare_tokenizer(tokenizer))
            model = (
                SearchTransformerForCausalLM(config).to(device).eval().load_facts(table, tokenizer, cache_dir=folder)
            )
            jobs[count] = partial(ask, model, rows[count])
            jobs[count]()
        for count, times in time_jobs(jobs, repeats).items():
            rows[count]["question_seconds"] = times["seconds"] / _QUESTIONS
    return list(rows.values())


def format_facts(rows: list[dict[str, Any]]) -> str:
    return filled_columns(
        [
            {
                "facts": f"{row['num_facts']:,}",
                "index, s": f"{row['index_seconds']:,.1f}",
                "index, peak GB": f"{row['index_peak_bytes'] / 1e9:.1f}",
                "nodes": f"{row['num_nodes']:.0f}",
                "a question, ms": f"{1000 * row['question_seconds']:.2f}",
                "as a multiple of the first": f"{row['question_seconds'] / rows[0]['question_seconds']:.2f}",
            }
            for row in rows
        ]
    )
