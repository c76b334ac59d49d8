"""How the cost of a pointer search grows with its prompt, beside that of a Llama of equal size."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from ..configuration.checks import check_integer
from ..search.sentences import Mark
from .meters import Job, peak_bytes, time_jobs
from .tables import filled_columns
from .workloads import VOCAB_SIZE, Shape, Workload

# A Llama's time grows with the square of the length, and this many tokens already take it seconds.
LLAMA_TOKENS = 32_000
_SENTENCE_TOKENS = 12


def _text(length: int, device: torch.device) -> torch.Tensor:
    """(1, length). Token 0 ends a sentence. Words have one or two tokens, so a longer text has more of them."""
    ids = torch.randint(1, VOCAB_SIZE, (1, length), device=device)
    ids[:, _SENTENCE_TOKENS - 1 :: _SENTENCE_TOKENS] = 0
    return ids


def time_lengths(
    shape: Shape, lengths: Sequence[int], device: torch.device, training: bool, repeats: int, max_seconds: float
) -> list[dict[str, Any]]:
    """For each length, the time and the memory of one row."""
    for length in lengths:
        check_integer("prompt_lengths", length, minimum=2)
    check_integer("repeats", repeats, minimum=2)
    work = Workload(replace(shape, prompt_length=2048), device)
    model = work.model("pointer")
    model.config.check_lengths("`prompt_lengths`", max(lengths), 1)
    llama, spellings = work.llama(model.num_parameters()).to(device).eval(), model.model.searcher.reading.spellings
    spellings.marks[0] = Mark.FULL_STOP
    # The upper half of the vocabulary ends a word that the lower half has begun.
    ids = torch.arange(1, VOCAB_SIZE, device=device)
    spellings.pieces[1:] = torch.stack([ids, 0 * ids + 1, ids >= VOCAB_SIZE // 2, ids < VOCAB_SIZE // 2], dim=1)

    def answer(ids: torch.Tensor) -> None:
        model.eval().generate(ids, max_new_tokens=1, max_nodes=model.config.train_max_nodes, utility_threshold=math.inf)

    def learn(ids: torch.Tensor) -> None:
        labels = torch.cat([torch.full_like(ids, -100), ids[:, :1]], dim=1)
        model.train()(torch.cat([ids, ids[:, :1]], dim=1), labels=labels, skip_logits=True).loss.backward()

    @torch.no_grad()
    def read(ids: torch.Tensor) -> None:
        llama(ids, logits_to_keep=1)

    jobs: dict[tuple[int, str], Job] = {}
    for length in lengths:
        own = {"inference": answer, **({"training": learn} if training else {})}
        jobs |= {(length, name): partial(job, _text(length, device)) for name, job in own.items()}
        jobs[min(length, LLAMA_TOKENS), "llama"] = partial(read, _text(min(length, LLAMA_TOKENS), device))
    peaks = {key: peak_bytes(job) for key, job in jobs.items()}
    rows: dict[int, dict[str, Any]] = {length: {"prompt_length": length} for length, _ in sorted(jobs)}
    for (length, name), times in time_jobs(jobs, repeats, max_seconds).items():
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
