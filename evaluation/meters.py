"""Measures time, tensor memory, and what the machine can do."""

import weakref
from collections.abc import Callable, Mapping
from statistics import median
from time import perf_counter
from typing import Any, TypeVar

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_Key = TypeVar("_Key")
# Does its work once. It may return the seconds of the part that counts.
Job = Callable[[], float | None]
_MIN_RUNS = 2


class MemoryMeter(TorchDispatchMode):
    """`peak` is the most bytes held at once by tensors made inside the context. It is the same in each run."""

    def __init__(self) -> None:
        super().__init__()
        self.peak = self._held = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        known = {tensor.untyped_storage().data_ptr() for tensor in _tensors((args, kwargs))}
        for storage in (tensor.untyped_storage() for tensor in _tensors(result)):
            if storage.data_ptr() not in known:
                known.add(storage.data_ptr())
                self._add(storage.nbytes())
                weakref.finalize(storage, self._add, -storage.nbytes())
        return result

    def _add(self, count: int) -> None:
        self._held += count
        self.peak = max(self.peak, self._held)


def _tensors(values: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def peak_bytes(job: Callable[[], Any]) -> int:
    with MemoryMeter() as meter:
        job()
    return meter.peak


def clock() -> float:
    """Seconds, once the device has done all that it was given."""
    if torch.accelerator.is_available():
        torch.accelerator.synchronize()
    return perf_counter()


def time_jobs(jobs: Mapping[_Key, Job], repeats: int, max_seconds: float = 3.0) -> dict[_Key, dict[str, float]]:
    """The median, least and most seconds of each job, which must be warmed up already.

    The jobs take turns, so that a slow spell of the machine hits them alike. One that has used `max_seconds` stops
    early, but not before its second run.
    """
    runs: dict[_Key, list[float]] = {name: [] for name in jobs}
    spent = dict.fromkeys(jobs, 0.0)
    for turn in range(repeats):
        for name, job in jobs.items():
            if turn < _MIN_RUNS or spent[name] < max_seconds:
                start = clock()
                own = job()
                whole = clock() - start
                spent[name] += whole
                runs[name].append(whole if own is None else own)
    return {
        name: {"seconds": median(times), "least": min(times), "most": max(times), "runs": len(times)}
        for name, times in runs.items()
    }


def matmul_rate(device: torch.device, dtype: torch.dtype) -> float:
    """FLOPs a second in a large square product, at best."""
    size = 1024 if device.type == "cpu" else 8192
    left, right, out = torch.randn(3, size, size, device=device, dtype=dtype)
    return 2 * size**3 / _best_time(lambda: torch.mm(left, right, out=out))


def bandwidth(device: torch.device, num_bytes: int) -> float:
    """Bytes a second in reading that many again and again, at best. Few enough of them stay in a cache."""
    values = torch.ones(max(num_bytes // 4, 2**18), device=device)
    return values.nbytes / _best_time(values.sum)


def _best_time(operation: Callable[[], Any]) -> float:
    def job() -> None:
        operation()

    return time_jobs({0: job}, 10, 1.0)[0]["least"]
