"""A real GPU gives what the CPU gives. These are skipped where there is none."""

import copy
import math
from functools import partial

import pytest
import torch
from accelerate.utils import send_to_device
from transformers import AutoModelForCausalLM, AutoTokenizer

from ecosystem.device_cases import (
    BATCH,
    NO_NOISE,
    assert_same,
    converted,
    from_scratch,
    inference,
    pointer,
    training_step,
)
from helpers import gradients, trained_model
from search_transformer.evaluation import generate_answers
from search_transformer.tasks import get_task

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
GPU = "cuda"

# A GPU has a random generator of its own, so these draw nothing.
MODELS = {
    "causal": partial(from_scratch, **NO_NOISE),
    "full": partial(from_scratch, expansion_attention="full", node_size=8, root_utility=True, **NO_NOISE),
    "converted": partial(converted, **NO_NOISE),
    "pointer": partial(pointer, train_node_selection="average"),
    "in steps": partial(pointer, train_node_selection="average", steps_are_facts=True),
    "checked": partial(pointer, train_node_selection="average", check_answers=True, output_mixing_width=3),
}
SHIPPED = ["prosqa", "simplelogic", "chains", "blocksworld"]


@pytest.mark.parametrize("work", [training_step, inference])
@pytest.mark.parametrize("kind", MODELS)
def test_outputs_and_gradients_are_the_cpus(kind, work):
    model = MODELS[kind]()

    assert_same(work(copy.deepcopy(model).to(GPU)), work(model))


def test_discrete_nodes_are_the_cpus():
    model = from_scratch(num_codes=2, codebook_size=32)

    assert_same(inference(copy.deepcopy(model).to(GPU)), inference(model))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("kind", MODELS)
def test_autocast_gives_a_near_loss_and_finite_gradients(kind, dtype):
    model, batch = MODELS[kind]().to(GPU).train(), send_to_device(BATCH, GPU)
    expected = model(**batch).loss.item()

    with torch.autocast(GPU, dtype):
        loss = model(**batch).loss

    assert loss.item() == pytest.approx(expected, rel=0.05)
    assert all(gradient.isfinite().all() for gradient in gradients(model, loss).values())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", SHIPPED)
def test_a_shipped_model_answers_as_on_the_cpu(name, dtype):
    tokenizer, rows = AutoTokenizer.from_pretrained(trained_model(name)), get_task(name).held_out("validation", 20, 5)
    load = partial(AutoModelForCausalLM.from_pretrained, trained_model(name))

    found, expected = (
        [answer.text for answer in generate_answers(model, tokenizer, rows)]
        for model in (load(dtype=dtype, device_map=GPU), load())
    )

    assert sum(map(str.__ne__, found, expected)) <= (dtype != torch.float32)


@pytest.mark.slow
@torch.no_grad()
def test_a_compiled_search_equals_the_plain_one():
    model = from_scratch().to(GPU)
    options = {"input_ids": BATCH["input_ids"][:, :4].to(GPU), "utility_threshold": math.inf, "max_nodes": 6}
    expected = send_to_device(dict(model.search(**options)), "cpu")
    torch.compiler.reset()
    model.compile_search()

    # The first search compiles, and the second does not.
    for _ in range(2):
        assert_same(dict(model.search(**options)), expected)


@pytest.mark.parametrize("mode", ["reduce-overhead", "max-autotune"])
def test_cuda_graphs_are_refused(mode):
    with pytest.raises(ValueError, match="CUDA graphs"):
        from_scratch().to(GPU).compile_search(mode=mode)
