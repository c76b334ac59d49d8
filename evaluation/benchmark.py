"""The speed benchmark. `docs/performance.md` describes what it measures."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import torch

from ..configuration.checks import check_choice, check_integer, check_positive
from .flops import count_flops
from .meters import Job, bandwidth, clock, matmul_rate, peak_bytes, time_jobs
from .workloads import METHODS, Shape, Workload

_EARLY_HALT, _LATE_HALT = 4, 64


@dataclass
class Benchmark:
    """Times every method at a shape.

    Attributes:
        max_seconds: A job that has taken this long is not run a third time.
        max_bytes: A training step that would need more takes its rows in equal passes, of which one is measured.
    """

    device: torch.device
    methods: Sequence[str] = METHODS
    batch_sizes: Sequence[int] = (1, 16)
    training: bool = True
    compile: bool = False
    bf16: bool = False
    repeats: int = 5
    max_seconds: float = 3.0
    max_bytes: float = 6e9
    progress: Callable[[str], Any] = len

    def __post_init__(self) -> None:
        for method in self.methods:
            check_choice("methods", method, METHODS)
        if "search" not in self.methods:
            raise ValueError("Every ratio is one to the search, so `methods` must include 'search'. Add it.")
        for batch in self.batch_sizes:
            check_integer("batch_sizes", batch, minimum=1)
        check_integer("repeats", self.repeats, minimum=2)
        check_positive("max_seconds", self.max_seconds)
        check_positive("max_memory_gb", self.max_bytes)

    def run(self, shape: Shape) -> dict[str, Any]:
        work = Workload(shape, self.device)
        self._row_flops: dict[int, list[int]] = {}
        self._rate = matmul_rate(self.device, torch.bfloat16 if self.bf16 else torch.float32)
        report: dict[str, Any] = {
            "shape": asdict(shape),
            "parameters": {method: work.model(method).num_parameters() for method in self.methods},
            "flops_per_second": self._rate,
            "batches": [],
        }
        for batch in self.batch_sizes:
            results = {"batch_size": batch, "inference": self._inference(work, batch)}
            if self.training:
                results["training"] = self._training(work, batch)
            report["batches"].append({**results, "after_prefill": self._after_prefill(work, batch)})
        return report

    def _cast(self, job: Callable[..., Any], *arguments: Any) -> Any:
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16):
            return job(*arguments)

    def _measure(self, title: str, jobs: dict[str, Job], memory: bool = True) -> dict[str, Any]:
        self.progress(title)
        peaks = {}
        for name, job in jobs.items():
            # This is the warm-up too. Compiled code is out of the meter's sight.
            if memory and "compiled" not in name:
                peaks[name] = {"peak_bytes": peak_bytes(job)}
            else:
                job()
        times = time_jobs(jobs, self.repeats, self.max_seconds)
        return {name: {**times[name], **peaks.get(name, {})} for name in jobs}

    def _inference(self, work: Workload, batch: int) -> dict[str, Any]:
        methods = [*self.methods, *["search_compiled"] * self.compile]
        for method in methods:
            work.model(method)
        jobs: dict[str, Job] = {method: partial(self._cast, work.infer, method, batch) for method in methods}
        limit = self._limit(work, batch, partial(work.infer, "search", 1), passes=1)
        return {**self._measure(f"inference, batch {batch}", jobs), "limit": limit}

    def _training(self, work: Workload, batch: int) -> dict[str, Any]:
        def backward(method: str, rows: int, max_nodes: int | None = None) -> None:
            self._cast(work.loss, method, rows, max_nodes).backward()

        def step(method: str, passes: int, optimizer: torch.optim.Optimizer) -> float:
            start = clock()
            backward(method, batch // passes)
            middle = clock()
            optimizer.step()
            optimizer.zero_grad()
            # The passes are all alike, and may take minutes together.
            return passes * (middle - start) + clock() - middle

        jobs: dict[str, Job] = {}
        passes = {}
        for method in self.methods:
            # At a rate of 0 the work is the same, and the weights stay as the other jobs expect them.
            optimizer = torch.optim.AdamW(work.model(method).parameters(), lr=0.0, fused=True)
            # A step on a tiny job makes the optimiser's state, which would otherwise count as the method's memory.
            backward(method, 1, 1)
            optimizer.step()
            optimizer.zero_grad()
            one_row = peak_bytes(partial(work.loss, method, 1))
            fitting = [rows for rows in range(1, batch + 1) if batch % rows == 0 and rows * one_row <= self.max_bytes]
            passes[method] = batch // max(fitting, default=1)
            jobs[method] = partial(step, method, passes[method], optimizer)
        limit = self._limit(work, batch, partial(backward, "search", 1), passes=2)
        work.model("search").zero_grad()
        results = self._measure(f"training, batch {batch}", jobs)
        return {**{method: {**results[method], "passes": passes[method]} for method in jobs}, "limit": limit}

    def _limit(self, work: Workload, batch: int, job: Callable[[int], Any], passes: int) -> dict[str, float]:
        """Reading the prompt, and then the steps, each take the longer of their arithmetic and their reading.

        `job` runs one row, whose FLOPs are counted once for all batch sizes.
        """
        nodes = work.shape.max_nodes
        if passes not in self._row_flops:
            self._row_flops[passes] = [count_flops(partial(job, count), skip_masked=True) for count in (0, nodes)]
        prefill_flops, flops = (batch * count for count in self._row_flops[passes])
        scale = 0.5 if self.bf16 else 1.0
        weights, cached = work.step_bytes(batch)
        speed = bandwidth(self.device, int((weights + cached) * scale))
        prefill_bytes, step_bytes = (
            4 * work.num_parameters * passes * scale,
            (weights + cached) * nodes * passes * scale,
        )
        phases = (prefill_flops, prefill_bytes), (flops - prefill_flops, step_bytes)
        return {
            "seconds": sum(max(operations / self._rate, read / speed) for operations, read in phases),
            "flops": flops,
            "bytes": prefill_bytes + step_bytes,
            "bytes_per_second": speed,
        }

    def _after_prefill(self, work: Workload, batch: int) -> dict[str, Any]:
        nodes = work.shape.max_nodes
        halts = {"nodes": [nodes] * batch, "ten_times_the_nodes": [10 * nodes] * batch}
        if batch > 1:
            halts |= {
                "all_halt_late": [_LATE_HALT] * batch,
                "one_halts_late": [_EARLY_HALT] * (batch - 1) + [_LATE_HALT],
            }
        jobs = {name: work.search_after_prefill("search", halt_at) for name, halt_at in halts.items()}
        if self.compile:
            jobs["nodes_compiled"] = work.search_after_prefill("search_compiled", halts["nodes"])
        if "llama" in self.methods:
            jobs["token"] = partial(work.token_seconds, batch)
        if "pointer" in self.methods:
            jobs["pointer_node"] = partial(work.pointer_node_seconds, batch)
        cast: dict[str, Job] = {name: partial(self._cast, job) for name, job in jobs.items()}
        results = self._measure(f"after prefill, batch {batch}", cast, memory=False)
        longer = Workload(replace(work.shape, prompt_length=4 * work.shape.prompt_length), self.device)
        longer.model("search")
        peaks = [peak_bytes(partial(self._cast, each.infer, "search", batch)) for each in (work, longer)]
        return {**results, "memory_at_four_times_the_prompt": peaks[1] / peaks[0]}
