"""`full_determinism` makes a GPU refuse some operations. Those are refused here on any device."""

from functools import partial

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ecosystem.device_cases import MODELS, TOKENIZER, assert_same, converted, from_scratch, inference, training_step

aten = torch.ops.aten
# From the list in the documentation of `torch.use_deterministic_algorithms`.
REFUSED = {
    aten.cumsum: lambda values, *_, **__: values.is_floating_point(),
    aten.median: lambda values, *dim, **_: bool(dim),
    aten.bincount: lambda values, weights=None, *_, **__: weights is not None,
    aten.scatter_reduce: lambda *arguments, **_: arguments[4] == "prod",
    **dict.fromkeys([aten.put_, aten.histc, aten.nll_loss2d_forward], lambda *_, **__: True),
}


def on_a_backbone():
    model = converted(action_space="pointer")
    model.read_vocabulary(TOKENIZER)
    return model


KINDS = {
    **MODELS,
    "paper": partial(from_scratch, utility_target="attention", search_strategy="depth_first"),
    "on a backbone": on_a_backbone,
}


class AsDeterministicGpu(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        is_refused = REFUSED.get(operation.overloadpacket)
        if is_refused and is_refused(*args, **(kwargs or {})):
            raise RuntimeError(f"{operation} has no deterministic implementation")
        return operation(*args, **(kwargs or {}))


@pytest.mark.parametrize("operation", [lambda values: values.cumsum(0), lambda values: values.median(dim=0)])
def test_the_stand_in_refuses_what_a_gpu_does(operation):
    with AsDeterministicGpu(), pytest.raises(RuntimeError, match="no deterministic"):
        operation(torch.ones(3))


@pytest.mark.parametrize("kind", KINDS)
def test_training_and_inference_use_no_refused_operation(kind):
    model = KINDS[kind]()

    with AsDeterministicGpu():
        assert training_step(model)["loss"].isfinite() and inference(model)["answers"]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("kind", KINDS)
def test_a_deterministic_gpu_repeats_its_results(kind, request):
    torch.use_deterministic_algorithms(True)
    request.addfinalizer(partial(torch.use_deterministic_algorithms, False))
    model = KINDS[kind]().cuda()

    first, second = ((training_step(model), inference(model)) for _ in range(2))

    torch.testing.assert_close(first[0]["gradients"], second[0]["gradients"], atol=0, rtol=0)
    assert_same(first[1]["answers"], second[1]["answers"])
