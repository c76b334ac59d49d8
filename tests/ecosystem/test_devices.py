"""A device map and `DataParallel` on two simulated devices give what the CPU gives, and make no float64 there.

The simulation shows where tensors are. It says nothing of a real device's kernels, memory or speed.
"""

import copy
import functools
import importlib
import math
import multiprocessing
import os
import random
from concurrent.futures import ProcessPoolExecutor
from unittest.mock import Mock

import pytest
import torch
from accelerate import dispatch_model, infer_auto_device_map
from peft import get_peft_model
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

from backbones import perturb_trainable, save_backbone
from ecosystem.device_cases import (
    BATCH,
    COLLATE,
    MODELS,
    NO_NOISE,
    ROWS,
    TOKENIZER,
    assert_same,
    converted,
    from_scratch,
    inference,
    pointer,
    training_step,
)
from ecosystem.simulated_devices import DEVICES, FIRST, SECOND, install
from search_transformer import (
    SearchTrainer,
    SearchTrainingArguments,
    SearchTransformerForCausalLM,
    lora_config,
)
from search_transformer.baselines import BaselineConfig, BaselineForCausalLM
from search_transformer.tasks import get_task

pytestmark = pytest.mark.slow


# The simulation changes its process for good, so the bodies of all these tests run in one other process.
_PROCESS = None
_BODIES = {}


@pytest.fixture(scope="module", autouse=True)
def _other_process():
    global _PROCESS
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initializer=install) as _PROCESS:
        yield


def simulated(body):
    @functools.wraps(body)
    def test(**arguments):
        # This module's name under pytest is not one that the other process can import.
        _PROCESS.submit(importlib.import_module("ecosystem.test_devices").run_body, body.__name__, arguments).result()

    _BODIES[body.__name__] = body
    return test


def run_body(name, arguments):
    torch.manual_seed(0)
    _BODIES[name](**arguments)


@torch.no_grad()
def threshold_that_halts_all_but_one(model):
    """A U at which all rows of `BATCH` halt after one node, but for those of the lowest utility."""
    totals = model.eval()(**BATCH, max_nodes=model.config.nodes_per_step).search_output.utilities.sum(dim=1)
    lowest = totals.round(decimals=4).unique()[:2]
    return float(lowest.mean()) + model.config.halting_epsilon


# The simulation


@simulated
def test_the_simulation_refuses_mixed_devices_and_float64():
    first, second = (torch.ones(2, device=device) for device in DEVICES)

    assert (first + second.to(FIRST) + torch.tensor(1.0)).tolist() == [3, 3]
    for other in (second, torch.ones(2)):
        with pytest.raises(RuntimeError, match="mixes devices"):
            first + other
    with pytest.raises(RuntimeError, match="mixes devices"):
        first[second.long()]
    with pytest.raises(TypeError, match="no float64"):
        first.double()


# A device map


def spread(model, indices):
    """A copy of `model` under accelerate's hooks. `indices` gives a device's index for each module's name."""
    assert set(indices.values()) == {0, 1}
    device_map = {name: DEVICES[index] for name, index in indices.items()}
    return dispatch_model(
        copy.deepcopy(model), device_map, main_device=FIRST, skip_keys=model._skip_keys_device_placement
    )


def random_map(model, seed, whole):
    """Each block, and each layer outside the blocks, goes its own way, unless it is in a part that stays `whole`."""

    def units(module, prefix):
        for name, child in module.named_children():
            if name in whole or type(child).__name__ in model._no_split_modules or not list(child.children()):
                yield prefix + name
            else:
                yield from units(child, f"{prefix}{name}.")

    rng = random.Random(seed)
    indices = {name: rng.randrange(2) for name in units(model, "")}
    if model.config.tie_word_embeddings:
        indices["lm_head"] = indices["model.embed_tokens"]
    return indices


@pytest.mark.parametrize("kind", ["causal", "converted"])
@simulated
def test_an_inferred_device_map_changes_no_loss_or_gradient(kind):
    model = MODELS[kind]()
    size, expected = sum(weight.nbytes for weight in model.parameters()), training_step(model)

    for share in (0.55, 0.7, 0.9):
        memory = {0: int(share * size), 1: 10 * size}
        indices = infer_auto_device_map(model, memory, no_split_module_classes=model._no_split_modules)

        assert_same(training_step(spread(model, indices)), expected, str(indices))


@pytest.mark.parametrize(
    ("kind", "whole"),
    [
        *((kind, "nothing") for kind in MODELS),
        ("converted", "searcher"),
        ("converted", "expansion transition bridge token_mixing"),
        ("discrete", "quantizer token_mixing stack output"),
    ],
)
@simulated
def test_a_random_device_map_changes_no_result(kind, whole):
    model = MODELS[kind]()
    model.config.utility_threshold = threshold_that_halts_all_but_one(model)
    indices = random_map(model, f"{kind} {whole}", whole.split())
    expected = training_step(model), inference(model)
    assert expected[1]["search"].num_nodes.unique().numel() > 1

    # With its mirror image, a map puts each module once beside the inputs and once away from them.
    for placed in (indices, {name: 1 - index for name, index in indices.items()}):
        mapped = spread(model, placed)

        assert_same((training_step(mapped), inference(mapped)), expected, str(placed))


# DataParallel


def train(model, folder, devices, trainer_class=SearchTrainer, task=None, **arguments):
    """A few steps of four rows each, and an evaluation. Returns the logs, less the times."""
    os.environ["ACCELERATE_TORCH_DEVICE"] = FIRST if devices == 2 else "cpu"
    args = (TrainingArguments if trainer_class is Trainer else SearchTrainingArguments)(
        str(folder / f"on_{devices}"),
        per_device_train_batch_size=4 // devices,
        per_device_eval_batch_size=4 // devices,
        **{"max_steps": 3, "logging_steps": 1, "learning_rate": 0.01, "warmup_steps": 0, **arguments},
        remove_unused_columns=False,
        dataloader_pin_memory=False,
        save_strategy="no",
    )
    # Trainer counts CUDA's devices alone.
    args._n_gpu = devices
    data = {"train_dataset": ROWS, "eval_dataset": ROWS[:7]}
    if task is not None:
        data = {"task": task, "eval_dataset": get_task(task).held_out("validation", 4, 2)}
    model = copy.deepcopy(model)
    model.generation_config.max_new_tokens = 2
    trainer = trainer_class(model, args, COLLATE, processing_class=TOKENIZER, **data)
    # A simulated tensor has no memory of its own for safetensors to read.
    trainer.save_model = Mock()
    trainer.train()
    trainer.evaluate()
    assert isinstance(trainer.model_wrapped, torch.nn.DataParallel) == (devices == 2)
    timed = ("runtime", "per_second", "cpu")
    return [
        {name: value for name, value in log.items() if not any(word in name for word in timed)}
        for log in trainer.state.log_history
    ]


def with_lora():
    model = converted(**NO_NOISE)
    return perturb_trainable(get_peft_model(model, lora_config(model, r=2)))


def baseline():
    sizes = {"vocab_size": len(TOKENIZER), "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    return BaselineForCausalLM(BaselineConfig(architecture="universal", train_extra_nodes=0, **sizes))


RUNS = {
    "stock_trainer": (lambda: from_scratch(**NO_NOISE), {"trainer_class": Trainer}),
    "lora": (with_lora, {}),
    "curriculum": (lambda: from_scratch(**NO_NOISE), {"task": "chains", "task_size": 2, "curriculum_threshold": 0.0}),
    "baseline": (baseline, {}),
    "pointer": (lambda: pointer(train_node_selection="average"), {}),
}


@pytest.mark.parametrize("run", RUNS)
@simulated
def test_data_parallel_logs_what_one_device_does(run, tmp_path):
    build, arguments = RUNS[run]
    model = build()

    two, one = (train(model, tmp_path, devices, **arguments) for devices in (2, 1))

    assert_same(two, one)


@simulated
def test_data_parallel_logs_the_same_when_one_replica_halts_before_the_other(tmp_path):
    model = from_scratch(**NO_NOISE)
    model.config.train_utility_threshold = model.config.utility_threshold = threshold_that_halts_all_but_one(model)

    # At this rate the rows still halt apart in the evaluation.
    two, one = (
        train(model, tmp_path, devices, train_sampling_strategy="sequential", learning_rate=1e-6) for devices in (2, 1)
    )

    assert one[0]["num_nodes"] == pytest.approx((1 + 1 + 1 + 2) / 4)
    assert 1 < one[-1]["eval_num_nodes"] < 3
    assert_same(two, one)


@pytest.mark.parametrize("trainer_class", [Trainer, SearchTrainer])
@simulated
def test_data_parallel_trains_with_a_varying_node_budget(trainer_class, tmp_path):
    model = from_scratch(train_max_nodes=1, train_extra_nodes=2, prompt_dropout=0.9)

    logs = train(model, tmp_path, 2, trainer_class, max_steps=4)

    assert all(math.isfinite(value) for log in logs for value in log.values())
    assert logs[3]["loss"] < logs[0]["loss"]


@simulated
def test_data_parallel_trains_a_search_that_checks_its_answers(tmp_path):
    model = pointer(check_answers=True)

    logs = train(model, tmp_path, 2, max_steps=6)

    assert all(log["num_nodes"] > 0 and math.isfinite(log["loss"]) for log in logs[:6])


# No float64


@simulated
def test_a_trained_search_joins_a_backbone_on_a_device_with_no_float64(tmp_path):
    from_scratch().save_pretrained(tmp_path / "search")
    TOKENIZER.save_pretrained(tmp_path / "search")
    backbone = AutoModelForCausalLM.from_pretrained(save_backbone(tmp_path / "backbone"))

    expected, found = (
        SearchTransformerForCausalLM.from_backbone(backbone.to(device), search_from=tmp_path / "search")
        for device in ("cpu", SECOND)
    )

    assert_same(*(model.model.searcher.prompt_projection.weight for model in (found, expected)))
