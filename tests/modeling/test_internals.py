"""The private names of torch and transformers that the model needs. A failure says which one a new version changed."""

import ast
import inspect
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.distributed.fsdp import fully_shard
from transformers import GenerationMixin, PreTrainedModel

from search_transformer import torch_internals
from search_transformer.evaluation.meters import MemoryMeter

FOLDER = Path(__file__).parents[2] / "modeling_search_transformer"
# transformers documents these as the way to write a model.
FOR_SUBCLASSES = {"_init_weights", "_no_split_modules", "_tied_weights_keys"}


@pytest.mark.parametrize("kind", ["forward_hook", "forward_pre_hook", "full_backward_hook", "full_backward_pre_hook"])
def test_each_kind_of_hook_is_seen(kind):
    layer = nn.Linear(1, 1)
    assert not torch_internals.has_hooks(layer)

    getattr(layer, f"register_{kind}")(lambda *_: None)

    assert torch_internals.has_hooks(layer), f"torch keeps a {kind} elsewhere, so `DirectPass` would skip it"


def test_fsdp_marks_the_modules_that_it_manages(tmp_path):
    model = nn.Sequential(nn.Linear(2, 2))
    assert not torch_internals.is_sharded(model[0])
    torch.distributed.init_process_group("gloo", f"file://{tmp_path / 'store'}", rank=0, world_size=1)
    try:
        fully_shard(model, mesh=torch.distributed.init_device_mesh("cpu", (1,)))
    finally:
        torch.distributed.destroy_process_group()

    assert torch_internals.is_sharded(model[0]), "`_is_fsdp_managed_module` is gone, so sharded searches would hang"


def test_data_parallel_marks_its_replicas():
    layer = nn.Linear(1, 1)

    assert not torch_internals.is_replica(layer)
    assert torch_internals.is_replica(layer._replicate_for_data_parallel()), "`_is_replica` is gone"


@pytest.mark.parametrize(
    ("name", "arguments", "job"),
    [
        ("_prepare_generation_config", ["generation_config"], "the checks of `generate`'s options"),
        ("_get_stopping_criteria", ["generation_config", "stopping_criteria", "tokenizer"], "stop strings"),
        ("_prefill", ["input_ids", "generation_config", "model_kwargs"], "beams that share their prompt"),
    ],
)
def test_generate_still_goes_through_its_private_methods(name, arguments, job):
    broken = f"`GenerationMixin.{name}` has changed, which breaks {job}"

    assert f"self.{name}(" in inspect.getsource(GenerationMixin), broken
    assert list(inspect.signature(getattr(GenerationMixin, name)).parameters)[1 : len(arguments) + 1] == arguments, (
        broken
    )


def test_no_other_file_calls_or_overrides_a_private_method_of_those_libraries():
    owners = (nn.Module, GenerationMixin, PreTrainedModel)
    private = {name for owner in owners for name in dir(owner) if name.startswith("_") and not name.endswith("__")}
    private |= {"_C", "_dynamo", *(name for name in vars(nn.Module()) if name.startswith("_"))}

    users = {
        path.name
        for path in FOLDER.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Attribute | ast.FunctionDef)
        if (node.attr if isinstance(node, ast.Attribute) else node.name) in private - FOR_SUBCLASSES
    }

    assert users == {"torch_internals.py", "transformers_internals.py"}


def test_a_dispatch_mode_sees_every_tensor_that_is_made():
    with MemoryMeter() as meter:
        torch.ones(256).chunk(2)[0].sort()

    assert meter.peak == 256 * 4 + 128 * (4 + 8), "`TorchDispatchMode` has changed, which breaks the benchmark's memory"
