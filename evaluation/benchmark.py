"""The cost of a step, for untrained models of equal size. `docs/results.md` describes what is measured."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import torch

from ..configuration.checks import check_choice, check_integer
from .flops import count_flops
from .meters import Job, bandwidth, clock, matmul_rate, peak_bytes, time_jobs
from .tables import markdown_table
from .workloads import METHODS, Shape, Workload

# A training step that would need more takes its rows in equal passes, of which one is measured.
_MOST_BYTES = 6e9


@dataclass
class Benchmark:
    """Times every method at a shape. The attributes are flags of `benchmark`."""

    device: torch.device
    methods: Sequence[str]
    batch_sizes: Sequence[int]
    training: bool
    torch_compile: bool
    bf16: bool
    repeats: int

    def __post_init__(self) -> None:
        for method in self.methods:
            check_choice("methods", method, METHODS)
        if "search" not in self.methods:
            raise ValueError("Every ratio is one to the search, so `methods` must include 'search'. Add it.")
        for batch in self.batch_sizes:
            check_integer("batch_sizes", batch, minimum=1)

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
            report["batches"].append(results)
        return report

    def _cast(self, job: Callable[..., Any], *arguments: Any) -> Any:
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16):
            return job(*arguments)

    def _measure(self, jobs: dict[str, Job]) -> dict[str, Any]:
        peaks = {}
        for name, job in jobs.items():
            # This is the warm-up too. Compiled code is out of the meter's sight.
            if "compiled" in name:
                job()
            else:
                peaks[name] = {"peak_bytes": peak_bytes(job)}
        times = time_jobs(jobs, self.repeats)
        return {name: {**times[name], **peaks.get(name, {})} for name in jobs}

    def _inference(self, work: Workload, batch: int) -> dict[str, Any]:
        methods = [*self.methods, *["search_compiled"] * self.torch_compile]
        for method in methods:
            work.model(method)
        jobs: dict[str, Job] = {method: partial(self._cast, work.infer, method, batch) for method in methods}
        limit = self._limit(work, batch, partial(work.infer, "search", 1), passes=1)
        return {**self._measure(jobs), "limit": limit}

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
            most = _MOST_BYTES / peak_bytes(partial(work.loss, method, 1))
            fitting = [rows for rows in range(1, batch + 1) if batch % rows == 0 and rows <= most]
            passes[method] = batch // max(fitting, default=1)
            jobs[method] = partial(step, method, passes[method], optimizer)
        limit = self._limit(work, batch, partial(backward, "search", 1), passes=2)
        work.model("search").zero_grad()
        results = self._measure(jobs)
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


def format_steps(shapes: dict[str, Any]) -> str:
    def cells(results: dict[str, Any], method: str) -> list[str]:
        if (own := results.get(method)) is None:
            return [""] * 3
        spread = f" ({1000 * own['least']:,.1f} to {1000 * own['most']:,.1f})" if "most" in own else ""
        memory = f"{own['peak_bytes'] / 1e6:,.1f}" if "peak_bytes" in own else ""
        split = f" in each of {own['passes']} passes" if own.get("passes", 1) > 1 else ""
        ratio = own["seconds"] / results["search"]["seconds"]
        return [f"{1000 * own['seconds']:,.1f}{spread}", f"{ratio:.2f}", memory + split]

    batches = [(name, batch) for name, report in shapes.items() for batch in report["batches"]]
    modes = [mode for mode in ("inference", "training") if mode in batches[0][1]]
    header = ["shape", "batch", "method", *(title for mode in modes for title in (f"{mode}, ms", "ratio", "peak MB"))]
    rows = [
        [name, batch["batch_size"], method, *(cell for mode in modes for cell in cells(batch[mode], method))]
        for name, batch in batches
        for method in batch["inference"]
    ]
    return markdown_table(header, rows)
