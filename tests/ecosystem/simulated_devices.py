"""Two accelerators, `sim:0` and `sim:1`, whose tensors compute on the CPU. `install` changes the process for good.

Like CUDA, they refuse an operation on tensors of several devices. Like MPS, they have no float64.
"""

import os
from functools import partial

import torch
from torch.nn.parallel import comm
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

aten = torch.ops.aten
FIRST, SECOND = DEVICES = "sim:0", "sim:1"
CPU = torch.device("cpu")
_FACTORIES = [aten.empty.memory_format, aten.empty_strided.default, aten.eye.default, aten.eye.m]
_FACTORIES += [aten.arange.default, aten.arange.start, aten.arange.start_step]
_COPIES = {aten.copy_, aten._copy_from}
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
# A library's kernels last only as long as the library.
_libraries = []


class SimulatedTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values, device):
        if values.dtype == torch.float64:
            raise TypeError(f"{device} has no float64.")
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        tensor = cls._make_wrapper_subclass(cls, values.shape, dtype=values.dtype, device=device, **layout)
        tensor.on_cpu = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _compute(operation, *args, **(kwargs or {}))

    def new_tensor(self, data, **options):
        # torch would take the index from the current device, which a backend in Python cannot set.
        return torch.tensor(data, **{"dtype": self.dtype, "device": self.device, **options})

    def tolist(self):
        return self.on_cpu.tolist()

    def __repr__(self):
        return f"{self.on_cpu} on {self.device}"


def _each_tensor(change, value):
    if isinstance(value, list | tuple):
        return type(value)(_each_tensor(change, part) for part in value)
    return change(value) if isinstance(value, torch.Tensor) else value


def _compute(operation, *args, **kwargs):
    devices = set()

    def unwrap(tensor):
        if isinstance(tensor, SimulatedTensor):
            devices.add(tensor.device)
            return tensor.on_cpu
        # A GPU takes scalars and indices from the CPU.
        is_index = operation.overloadpacket in _INDEXING and any(tensor is index for index in args[1])
        if tensor.ndim and not is_index:
            devices.add(CPU)
        return tensor

    plain_args = _each_tensor(unwrap, args)
    plain_kwargs = {name: _each_tensor(unwrap, value) for name, value in kwargs.items()}
    if len(devices) > 1 and operation.overloadpacket not in _COPIES:
        raise RuntimeError(f"{operation} mixes devices: {', '.join(sorted(map(str, devices)))}.")
    if kwargs.get("device") is not None:
        plain_kwargs["device"] = CPU
    result = operation(*plain_args, **plain_kwargs)
    if torch.Tag.inplace_view in operation.tags:
        # Such as `unsqueeze_`. The wrapper's own shape must follow that of its values.
        with torch._C._DisableTorchDispatch(), torch._C._PreserveDispatchKeyGuard():
            torch._C._set_meta_in_tls_dispatch_include(True)
            operation(*args, **kwargs)
    returns = operation._schema.returns
    if returns and returns[0].alias_info is not None and returns[0].alias_info.is_write:
        return kwargs.get("out", args[0])
    device = kwargs.get("device") or devices.pop()
    if device.type == "cpu":
        return result
    return _each_tensor(lambda values: SimulatedTensor(values, torch.device("sim", device.index or 0)), result)


def _copy_from(source, target, non_blocking=False):
    getattr(target, "on_cpu", target).copy_(getattr(source, "on_cpu", source))
    return target


class _Backend(_DummyBackendModule):
    def device_count(self):
        return len(DEVICES)

    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]


def _scatter(tensor, devices, sizes, dim, streams):
    parts = tensor.chunk(len(devices), dim) if sizes is None else tensor.split(sizes, dim)
    return tuple(part.to(DEVICES[index], copy=True) for index, part in zip(devices, parts, strict=False))


def _gather(tensors, dim, destination):
    return torch.cat([tensor.to(DEVICES[destination]) for tensor in tensors], dim)


def _broadcast(tensors, devices):
    return [[tensor.detach().to(DEVICES[index]) for tensor in tensors] for index in devices]


def _reduce_add(copies, destination):
    return tuple(sum(tensor.to(DEVICES[destination]) for tensor in same) for same in zip(*copies, strict=True))


def install():
    # Real GPUs would be chosen first, and the Hub's kernels refuse a kind of device that they do not know.
    os.environ.update(CUDA_VISIBLE_DEVICES="", USE_HUB_KERNELS="NO")
    _setup_privateuseone_for_python_backend("sim", _Backend())
    torch.set_num_threads(1)
    # Otherwise `Module.to` would untie the weights that it makes into another class of tensor.
    torch.__future__.set_swap_module_params_on_conversion(True)
    # Autograd would start a thread for the first device alone.
    torch.autograd.set_multithreading_enabled(False)

    # Every other operation has a `SimulatedTensor` among its arguments, or is made of these.
    _libraries.append(library := torch.library.Library("aten", "IMPL"))
    for factory in _FACTORIES:
        library.impl(factory, partial(_compute, factory), "PrivateUse1")
    library.impl("_copy_from", _copy_from, "PrivateUse1")

    # A backend in Python has no allocator to ask.
    torch.accelerator.empty_cache = lambda: None

    # The copies under `DataParallel` are written for CUDA alone. The rest of it runs as it is, threads included.
    comm.scatter, comm.gather = _scatter, _gather
    comm.broadcast_coalesced, comm.reduce_add_coalesced = _broadcast, _reduce_add
