"""The share of the time that each fast path saves alone. Run: python examples/reproduce/fast_paths.py"""

import argparse
import json
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationMixin

from search_transformer import DataCollatorForSearch, shipped_model
from search_transformer.answer.reader import OutputReader
from search_transformer.blocks.direct import DirectPass
from search_transformer.blocks.stack import Stack
from search_transformer.evaluation import generate_answers
from search_transformer.evaluation.meters import time_jobs
from search_transformer.evaluation.workloads import SHAPES, Workload
from search_transformer.generation import transformers_internals
from search_transformer.search import LatentSpace
from search_transformer.search.pointer import blocks
from search_transformer.search.pointer.space import PointerSpace
from search_transformer.search.pointer.tree import FactTree
from search_transformer.search.pointer.writing import Drafts
from search_transformer.tasks import get_task

_output = FactTree.output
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


class Puzzles:
    """A shipped pointer search, and new problems of its task."""

    def __init__(self, name: str) -> None:
        self.model = AutoModelForCausalLM.from_pretrained(shipped_model(name))
        self.tokenizer = AutoTokenizer.from_pretrained(shipped_model(name))
        self.rows = get_task(name).held_out("validation", 16, 4)


def answer(work: Puzzles, batch: int) -> Any:
    work.model.lexicon()._read_short.cache_clear()
    return list(generate_answers(work.model, work.tokenizer, work.rows[-batch:]))


def write_on(work: Puzzles, batch: int) -> Any:
    """Answers of 48 tokens."""
    prompts = [row["prompt"] for row in work.rows[-batch:]]
    inputs = work.tokenizer(prompts, padding=True, padding_side="left", return_tensors="pt")
    return work.model.eval().generate(**inputs, min_new_tokens=48, max_new_tokens=48).tolist()


def learn(work: Puzzles, batch: int) -> Any:
    """One of the prompts has a long sentence."""
    torch.manual_seed(0)
    *rows, last = work.rows[-batch:]
    rows.append(last | {"prompt": last["prompt"].replace(". ", " and ", 8)})
    loss = work.model.train()(**DataCollatorForSearch(work.tokenizer)(rows), skip_logits=True).loss
    loss.backward()
    return round(loss.item(), 4)


POINTER_PATHS: dict[str, tuple[Callable[[Puzzles, int], Any], Any, str, Any]] = {
    "direct pass": (answer, DirectPass, "of", lambda *_: None),
    "no autograd records": (answer, PointerSpace, "keeps_no_tensors", lambda *_: False),
    "edges on demand": (answer, FactTree, "output", lambda tree, _: _output(tree)),
    "kept answer": (write_on, Drafts, "past", lambda *_: None),
    "like lengths": (learn, blocks, "_GROUP_COST", math.inf),
}


def cpu_seconds(job: Callable[..., Any], *arguments: Any) -> float:
    start = time.process_time()
    job(*arguments)
    return time.process_time() - start


def savings(paths: dict[str, Any], work: Any, batch: int, seconds: float) -> Iterator[tuple[str, float]]:
    """The jobs with and without each path take turns, for about `seconds` each."""
    for name, (job, *switch) in paths.items():
        timed = partial(cpu_seconds, job, work, batch)
        timed()
        times = time_jobs({"with": timed, "without": patch.object(*switch)(timed)}, 40, seconds)
        yield name, 1 - times["with"]["seconds"] / times["without"]["seconds"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=2.0, help="Of each job, for a batch of 1. Of 16, four times.")
    seconds, cpu = parser.parse_args().seconds, torch.device("cpu")
    works: dict[str, Any] = {name: (POINTER_PATHS, Puzzles(name)) for name in ("prosqa", "simplelogic", "blocksworld")}
    works |= {name: (PATHS, Workload(SHAPES[name], cpu)) for name in ("demo", "medium")}
    shares = {
        f"{name}, {batch}": dict(savings(*work, batch, seconds * batch**0.5))
        for name, work in works.items()
        for batch in (1, 16)
    }
    print(json.dumps(shares))


if __name__ == "__main__":
    main()
