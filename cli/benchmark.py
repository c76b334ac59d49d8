"""Time the search against the paper's plain method, a Llama, the baselines and the machine's limit.

--learn measures the time until a model has learned instead, --prompt_lengths the cost of long prompts, and --num_facts
that of shared facts.
"""

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

import torch
from transformers import set_seed

from search_transformer.configuration.checks import check_choice, check_integer
from search_transformer.evaluation.benchmark import Benchmark
from search_transformer.evaluation.benchmark_tables import format_benchmark
from search_transformer.evaluation.facts_benchmark import format_facts, time_facts
from search_transformer.evaluation.length_benchmark import format_lengths, time_lengths
from search_transformer.evaluation.workloads import METHODS, SHAPES, Shape

from .learning_time import LEARNERS, format_learning, learning_times
from .loading import best_device
from .parsing import Parser, option


def _several(description: str, *defaults: Any) -> Any:
    return field(default_factory=lambda: list(defaults), metadata={"help": description})


@dataclass
class BenchmarkArguments:
    shapes: list[str] = _several(f"Any of: {', '.join(SHAPES)}.", "demo", "wide")
    hidden_size: int | None = option("In place of each shape's own.")
    num_hidden_layers: int | None = option("Of each stack, in place of each shape's own.")
    num_attention_heads: int | None = option("In place of each shape's own.")
    prompt_length: int | None = option("In place of each shape's own.")
    max_nodes: int | None = option("In place of each shape's own.")
    batch_sizes: list[int] = _several("Each is measured.", 1, 16)
    methods: list[str] = _several(f"Any of: {', '.join(METHODS)}.", *METHODS)
    training: bool = option("Also time a training step.", True)
    torch_compile: bool = option("Also time the search with its step compiled.", False)
    bf16: bool = option("Run everything under bfloat16 autocast.", False)
    num_threads: int | None = option("CPU threads. By default torch's own number.")
    use_cpu: bool = option("Even where there is a GPU.", False)
    repeats: int = option("Timed runs of each job, after one to warm up.", Benchmark.repeats)
    max_seconds: float = option("A job that has taken this long is not timed a third time.", Benchmark.max_seconds)
    max_memory_gb: float = option(
        "A training step that would need more is split into passes.", Benchmark.max_bytes / 1e9
    )
    prompt_lengths: list[int] = _several("Time a pointer search of the first shape on one prompt of each length.")
    num_facts: list[int] = _several("Index a table of each size, and time a pointer search of it.")
    learn: list[str] = _several("Tasks or files. Time `train` on each until it is 95%% right on validation.")
    learners: list[str] = _several(f"For --learn, any of: {', '.join(LEARNERS)}.", *LEARNERS)
    seeds: list[int] = _several("For --learn. Each gives a run.", 0, 1, 2)
    task_size: int | None = option("For --learn, in place of each task's own.")
    max_cpu_minutes: float = option("For --learn. A run that has not learned by then is given up.", 2.0)
    format: Literal["json", "table"] = option("What to print.", "table")


_OF_ANY = {"num_threads", "use_cpu", "format"}
_OF_LEARNING = {"learn", "learners", "seeds", "task_size", "max_cpu_minutes"}
_OF_STEPS = {"batch_sizes", "methods", "torch_compile", "bf16", "max_memory_gb", "prompt_length", "max_nodes"}


def run(arguments: Sequence[str]) -> None:
    (args,), _ = Parser("benchmark", BenchmarkArguments, __doc__).parse(arguments)
    _refuse_unused(args)
    if args.num_threads is not None:
        check_integer("num_threads", args.num_threads, minimum=1)
        torch.set_num_threads(args.num_threads)
    device = torch.device("cpu" if args.use_cpu else best_device())
    machine = {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "threads": torch.get_num_threads(),
        "dtype": "bfloat16 autocast" if args.bf16 else "float32",
    }
    set_seed(0)
    if args.learn:
        report: dict[str, Any] = {**machine, "learning": _learning(args)}
        table = format_learning(report["learning"], args.max_cpu_minutes)
    elif args.num_facts:
        rows = time_facts(args.num_facts, device, args.repeats, args.max_seconds)
        report, table = {**machine, "facts": rows}, format_facts(rows)
    elif args.prompt_lengths:
        shape = next(iter(_shapes(args).values()))
        rows = time_lengths(shape, args.prompt_lengths, device, args.training, args.repeats, args.max_seconds)
        report, table = {**machine, "lengths": rows}, format_lengths(rows)
    else:
        report = {**machine, "shapes": _steps(args, device)}
        table = format_benchmark(report)
    print(json.dumps(report, indent=2) if args.format == "json" else table)


def _refuse_unused(args: BenchmarkArguments) -> None:
    given = {name for name, default in vars(BenchmarkArguments()).items() if getattr(args, name) != default}
    if args.learn:
        unused, cause = given - _OF_LEARNING - _OF_ANY, "with --learn"
    elif args.num_facts:
        unused, cause = given - {"num_facts", "repeats", "max_seconds", *_OF_ANY}, "with --num_facts"
    elif given & _OF_LEARNING:
        unused, cause = given & _OF_LEARNING, "without --learn"
    else:
        unused, cause = given & _OF_STEPS if args.prompt_lengths else set(), "with --prompt_lengths"
    if unused:
        raise ValueError(f"--{min(unused)} has no effect {cause}. Leave it out.")


def _learning(args: BenchmarkArguments) -> Any:
    for name in args.learners:
        check_choice("learners", name, LEARNERS)
    runs = args.task_size, args.learners, args.seeds, args.max_cpu_minutes, ["--use_cpu"] * args.use_cpu
    return {source: learning_times(source, *runs) for source in args.learn}


def _shapes(args: BenchmarkArguments) -> dict[str, Shape]:
    changes = {size.name: value for size in fields(Shape) if (value := getattr(args, size.name, None)) is not None}
    for name in args.shapes:
        check_choice("shapes", name, SHAPES)
    return {name: replace(SHAPES[name], **changes) for name in args.shapes}


def _steps(args: BenchmarkArguments, device: torch.device) -> dict[str, Any]:
    benchmark = Benchmark(
        device,
        methods=args.methods,
        batch_sizes=args.batch_sizes,
        training=args.training,
        compile=args.torch_compile,
        bf16=args.bf16,
        repeats=args.repeats,
        max_seconds=args.max_seconds,
        max_bytes=args.max_memory_gb * 1e9,
        progress=lambda title: print(f"Measuring {title}", file=sys.stderr),
    )
    return {name: benchmark.run(shape) for name, shape in _shapes(args).items()}
