"""The share of the time that each fast path saves alone. Run: python examples/reproduce/fast_paths.py"""

import argparse
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from transformers import GenerationMixin

from search_transformer.answer.reader import OutputReader
from search_transformer.blocks.direct import DirectPass
from search_transformer.blocks.stack import Stack
from search_transformer.evaluation.meters import time_jobs
from search_transformer.evaluation.tables import markdown_table
from search_transformer.evaluation.workloads import SHAPES, Workload
from search_transformer.generation import transformers_internals
from search_transformer.search import LatentSpace

_encode, _expand, _read_head = Stack.encode, LatentSpace.expand, OutputReader.read_head


def _whole_last_layer(stack: Stack, inputs: Any, mask: Any = None, states: bool = False, **options: Any) -> Any:
    keys_values, outputs = _encode(stack, inputs, mask, True, **options)
    return keys_values, outputs if states else ()


def _read_hidden_prompts(reader: OutputReader, visible: torch.Tensor, *others: Any) -> Any:
    outputs = _read_head(reader, torch.ones_like(visible), *others)
    reader._head_mask = reader._head_mask & visible[:, None]
    return outputs


def infer(work: Workload, batch: int) -> None:
    work.infer("search", batch)


def train(work: Workload, batch: int, prompt_dropout: float = 0.0) -> None:
    with patch.object(work.model("search").config, "prompt_dropout", prompt_dropout):
        work.loss("search", batch).backward()


def beams(work: Workload, batch: int) -> None:
    ids = torch.ones(batch, work.shape.prompt_length, dtype=torch.long)
    lengths = {"max_nodes": work.shape.max_nodes, "max_new_tokens": min(work.shape.max_nodes, 8)}
    work.model("search").eval().generate(ids, num_beams=4, utility_threshold=math.inf, **lengths)


# Each path's job, and the owner, name and replacement of the attribute that turns it off.
PATHS: dict[str, tuple[Callable[[Workload, int], None], Any, str, Any]] = {
    "direct pass": (infer, DirectPass, "of", lambda *_: None),
    "last layer": (infer, Stack, "encode", _whole_last_layer),
    "candidates once": (train, LatentSpace, "expand", lambda *given: replace(_expand(*given), actions_persist=False)),
    "hidden prompts": (partial(train, prompt_dropout=0.9), OutputReader, "read_head", _read_hidden_prompts),
    "one read for beams": (beams, transformers_internals.StacksGenerationMixin, "_prefill", GenerationMixin._prefill),
}


def savings(work: Workload, batch: int, seconds: float) -> Iterator[float]:
    """For each of `PATHS`. The jobs with and without it take turns, for about `seconds` each."""
    for job, *switch in PATHS.values():
        jobs = {"with": partial(job, work, batch), "without": patch.object(*switch)(partial(job, work, batch))}
        jobs["with"]()
        times = time_jobs(jobs, 40, seconds)
        yield 1 - times["with"]["seconds"] / times["without"]["seconds"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=4.0, help="Of each job, for a batch of 1. Of 16, four times.")
    seconds, columns = parser.parse_args().seconds, {}
    for name, shape in SHAPES.items():
        work = Workload(shape, torch.device("cpu"))
        for batch in (1, 16):
            columns[f"{name}, {batch}"] = [f"{share:.0%}" for share in savings(work, batch, seconds * batch**0.5)]
    print(markdown_table(["fast path", *columns], zip(PATHS, *columns.values(), strict=True)))


if __name__ == "__main__":
    main()
