"""How the cost of a pointer search grows with its prompt, beside that of a Llama of equal size."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from ..configuration.checks import check_integer
from .meters import Job, peak_bytes, time_jobs
from .tables import filled_columns
from .workloads import Shape, Workload, random_text

# A Llama's time grows with the square of the length, and this many tokens already take it seconds.
LLAMA_TOKENS = 32_000


def time_lengths(
    shape: Shape, lengths: Sequence[int], device: torch.device, training: bool, repeats: int
) -> list[dict[str, Any]]:
    """For each length, the time and the memory of one row."""
    for length in lengths:
        check_integer("prompt_lengths", length, minimum=2)
    work = Workload(replace(shape, prompt_length=2048), device)
    model = work.model("pointer")
    model.config.check_lengths("`prompt_lengths`", max(lengths), 1)
    llama = work.llama(model.num_parameters()).to(device).eval()

    # Each call gets a new text, since the model keeps the facts of those that it has read.
    def answer(length: int) -> None:
        ids = random_text(1, length, device)
        model.eval().generate(ids, max_new_tokens=1, max_nodes=model.config.train_max_nodes, utility_threshold=math.inf)

    def learn(length: int) -> None:
        ids = random_text(1, length, device)
        labels = torch.cat([torch.full_like(ids, -100), ids[:, :1]], dim=1)
        model.train()(torch.cat([ids, ids[:, :1]], dim=1), labels=labels, skip_logits=True).loss.backward()

    @torch.no_grad()
    def read(length: int) -> None:
        ids = random_text(1, length, device)
        llama(ids, logits_to_keep=1)

    jobs: dict[tuple[int, str], Job] = {}
    for length in lengths:
        own = {"inference": answer, **({"training": learn} if training else {})}
        jobs |= {(length, name): partial(job, length) for name, job in own.items()}
        jobs[min(length, LLAMA_TOKENS), "llama"] = partial(read, min(length, LLAMA_TOKENS))
    peaks = {key: peak_bytes(job) for key, job in jobs.items()}
    rows: dict[int, dict[str, Any]] = {length: {"prompt_length": length} for length, _ in sorted(jobs)}
    for (length, name), times in time_jobs(jobs, repeats).items():
        rows[length][name] = {**times, "peak_bytes": peaks[length, name]}
    return list(rows.values())


def format_lengths(rows: list[dict[str, Any]]) -> str:
    def cells(row: dict[str, Any]) -> dict[str, str]:
        shown = {"prompt tokens": f"{row['prompt_length']:,}"}
        for name in ("inference", "training", "llama"):
            shown[f"{name}, ms"] = f"{1000 * row[name]['seconds']:,.0f}" if name in row else ""
            shown[f"{name}, peak MB"] = f"{row[name]['peak_bytes'] / 1e6:,.0f}" if name in row else ""
        return shown

    return filled_columns([cells(row) for row in rows])
