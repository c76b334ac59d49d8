"""Trains for a few steps on however many processes it is launched on, and notes what each of them saw."""

import json
import os
import sys
from contextlib import contextmanager, nullcontext
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

import torch
from accelerate import DistributedType
from accelerate.state import AcceleratorState
from datasets import Dataset

from helpers import scrambled
from search_transformer import SearchTrainer, SearchTrainingArguments, build_tokenizer
from search_transformer.training import glances

ROWS = [
    {
        "prompt": ". ".join(map(" ".join, pairwise("abcdefgh"[i:] + "ab" * (1 + i % 3)))),
        "completion": " ".join("xyz"[: 1 + i % 3]),
    }
    for i in range(8)
]
CASES = {
    # Noise is off, so that the split of a batch among processes changes nothing.
    "exact": {"train_node_selection": "average", "train_utility_threshold": 1.8, "train_max_nodes": 5},
    "pointer": {"train_node_selection": "average", "train_utility_threshold": 2.5, "train_max_nodes": 40},
    "checked": {"check_answers": True},
    "shared": {},
    "fallen": {},
    "noisy": {"train_extra_nodes": 2, "prompt_dropout": 0.7, "node_gate": True, "tie_word_embeddings": True},
}


@contextmanager
def falling_after_the_first_step(trainer):
    """The rows are answered at each step, but the accuracy is made up."""
    score = trainer._glances._score
    trainer._glances._score = lambda rows: score(rows) | {"accuracy": float(trainer.state.global_step == 1)}
    with patch.object(glances, "CHECK_STEPS", 1):
        yield


def train(folder, case, processes, method="ddp"):
    torch.manual_seed(0)
    tokenizer = build_tokenizer(ROWS, min_rows=1)
    kind = "pointer" if case in ("pointer", "checked", "shared", "fallen") else "latent"
    clip = 0.25 if kind == "latent" else None
    model = scrambled(
        kind, tokenizer, vocab_size=len(tokenizer), prompt_end_token_id=None, node_gradient_clip=clip, **CASES[case]
    )
    seen, rank = [], int(os.environ.get("RANK", 0))

    def note_nodes(module, _, output):
        if module.training:
            seen.append(int(output.search_output.num_nodes.max()))

    model.register_forward_hook(note_nodes)
    rows = Dataset.from_list(ROWS)
    if case == "shared":
        model.load_facts(Dataset.from_dict({"from": list("abcdx"), "to": list("bxyzh")}), cache_dir=f"{folder}/index")
        rows = [{**row, "answers": ["y", "z"]} if index % 3 else row for index, row in enumerate(ROWS)]
    if case == "noisy":
        rows = rows.to_iterable_dataset()
    if case in ("noisy", "checked"):
        # Each process draws budgets, hidden prompts and noise of its own.
        model.register_forward_pre_hook(lambda *_: (torch.rand(3 * rank), None)[1])
    args = SearchTrainingArguments(
        f"{folder}/{case}",
        max_steps=3,
        per_device_train_batch_size=2 // processes,
        gradient_accumulation_steps=2,
        activation_checkpointing=case == "noisy",
        warmup_steps=0,
        logging_steps=1,
        save_steps=2,
        use_cpu=True,
        disable_tqdm=True,
        **({"fsdp": True, "fsdp_config": {"version": 2}} if method == "fsdp2" else {}),
    )
    trainer = SearchTrainer(model, args, None, rows, ROWS, tokenizer)
    with falling_after_the_first_step(trainer) if case == "fallen" else nullcontext():
        trainer.train()
    notes = {
        "nodes": seen[:6],
        "losses": [logs["loss"] for logs in trainer.state.log_history if "loss" in logs],
        "eval": trainer.evaluate(),
        "wrapper": type(trainer.model_wrapped).__name__,
    }
    Path(folder, f"{case}-{rank}.json").write_text(json.dumps(notes))


def allow_fsdp_on_cpus():
    """accelerate turns FSDP on for accelerators alone, though all that it then does also runs on CPUs."""
    initialize = AcceleratorState.__init__

    def with_fsdp(self, *args, fsdp_plugin=None, **kwargs):
        initialize(self, *args, fsdp_plugin=fsdp_plugin, **kwargs)
        if (fsdp_plugin := fsdp_plugin or vars(self).get("fsdp_plugin")) is not None:
            self.distributed_type, self.fsdp_plugin = DistributedType.FSDP, fsdp_plugin

    AcceleratorState.__init__ = with_fsdp


if __name__ == "__main__":
    allow_fsdp_on_cpus()
    for name in CASES:
        train(sys.argv[1], name, int(os.environ.get("WORLD_SIZE", 1)), sys.argv[2])
