"""Time the search. With no other flag, one step of it is timed against the paper's plain method and other models."""

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

import torch
from transformers import set_seed

from search_transformer.configuration.checks import check_choice, check_integer
from search_transformer.configuration.values import option
from search_transformer.data import read_rows
from search_transformer.evaluation.answers_benchmark import format_answers, time_answers
from search_transformer.evaluation.benchmark import Benchmark, format_steps
from search_transformer.evaluation.facts_benchmark import format_facts, time_facts
from search_transformer.evaluation.length_benchmark import format_lengths, time_lengths
from search_transformer.evaluation.workloads import METHODS, SHAPES, Shape

from .facts import FactsArguments
from .learning_time import LEARNERS, format_learning, learning_times
from .loading import best_device, load_model, load_tokenizer
from .parsing import Parser


@dataclass
class BenchmarkArguments(FactsArguments):
    learn: list[str] | None = option("Tasks or files. Time `train` on each until it is 95% right on validation.")
    learners: list[str] | None = option("For --learn, some of: pointer, latent, plain, continuous.")
    seeds: list[int] = option("For --learn. Each gives a run.", [0, 1, 2])
    task_size: int | None = option("For --learn, in place of each task's own.")
    max_cpu_minutes: float = option("For --learn. A run that has not learned by then is given up.", 2.0)
    model_name_or_path: str | None = option("Time this model's answers to --test_file, against the machine's limit.")
    test_file: str | None = option("Rows with prompts and answers.")
    batch_size: int = option("For --model_name_or_path, as in `generate`.", 128)
    nodes_per_step: int | None = option("Likewise.")
    max_depth: int | None = option("Likewise.")
    prompt_lengths: list[int] | None = option("Time a pointer search of the first shape on a prompt of each length.")
    num_facts: list[int] | None = option("Index a table of each size, and time a pointer search of it.")
    shapes: list[str] = option("Of the untrained models: demo, medium or wide.", ["demo", "wide"])
    hidden_size: int | None = option("In place of each shape's own.")
    num_hidden_layers: int | None = option("Of each stack, in place of each shape's own.")
    num_attention_heads: int | None = option("In place of each shape's own.")
    prompt_length: int | None = option("In place of each shape's own.")
    max_nodes: int | None = option("In place of each shape's own, or of the model's.")
    batch_sizes: list[int] = option("Each is measured.", [1, 16])
    methods: list[str] | None = option("Some of: search, search_full, paper, llama, universal, continuous, pointer.")
    training: bool = option("Also time a training step.", True)
    torch_compile: bool = option("Also time the search with its step compiled.", False)
    bf16: bool = option("Run everything under bfloat16 autocast.", False)
    num_threads: int | None = option("CPU threads. By default torch's own number.")
    use_cpu: bool = option("Even where there is a GPU.", False)
    repeats: int = option("Timed runs of each job, after one to warm up.", 5)
    format: Literal["json", "table"] = option("What to print.", "table")


_OF_SHAPES = "shapes", "hidden_size", "num_hidden_layers", "num_attention_heads", "training", "repeats"
# The flag that asks for each measurement, and the others that it reads. The last is made if no other is asked for.
_READS = {
    "learn": ("learners", "seeds", "task_size", "max_cpu_minutes"),
    "model_name_or_path": (
        "test_file",
        "batch_size",
        "nodes_per_step",
        "max_nodes",
        "max_depth",
        *vars(FactsArguments()),
    ),
    "num_facts": ("repeats",),
    "prompt_lengths": _OF_SHAPES,
    "methods": (*_OF_SHAPES, "batch_sizes", "torch_compile", "bf16", "prompt_length", "max_nodes"),
}
_TABLES: Any = {
    "learning": format_learning,
    "answers": format_answers,
    "facts": format_facts,
    "lengths": format_lengths,
    "shapes": format_steps,
}


def run(arguments: Sequence[str]) -> None:
    (args,), _ = Parser("benchmark", BenchmarkArguments).parse(arguments)
    given = {name for name, default in vars(BenchmarkArguments()).items() if getattr(args, name) != default}
    asked = given & _READS.keys() or {"methods"}
    if unused := given.difference(asked, ["num_threads", "use_cpu", "format"], *map(_READS.__getitem__, asked)):
        owner = next(name for name, flags in _READS.items() if min(unused) in flags)
        raise ValueError(f"--{min(unused)} has no effect on this measurement. Leave it out, or add --{owner}.")
    if args.model_name_or_path and not args.test_file:
        raise ValueError("Name the rows that the model is to answer with --test_file.")
    check_integer("repeats", args.repeats, minimum=2)
    if args.num_threads is not None:
        check_integer("num_threads", args.num_threads, minimum=1)
        torch.set_num_threads(args.num_threads)
    device = torch.device("cpu" if args.use_cpu else best_device())
    report: dict[str, Any] = {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "threads": torch.get_num_threads(),
        "dtype": "bfloat16 autocast" if args.bf16 else "float32",
    }
    set_seed(0)
    if args.model_name_or_path:
        limits: Any = {} if args.max_depth is None else {"max_depth": args.max_depth}
        model, tokenizer = load_model(args.model_name_or_path, **limits), load_tokenizer(args.model_name_or_path)
        args.give_facts(model.to(device), tokenizer)
        options = {name: getattr(args, name) for name in ("batch_size", "nodes_per_step", "max_nodes")}
        report["answers"] = time_answers(model, tokenizer, args.rows_for(model, read_rows(args.test_file)), **options)
    if args.learn:
        report["learning"] = _learning(args)
    if args.num_facts:
        report["facts"] = time_facts(args.num_facts, device, args.repeats)
    if args.prompt_lengths:
        shape = next(iter(_shapes(args).values()))
        report["lengths"] = time_lengths(shape, args.prompt_lengths, device, args.training, args.repeats)
    if "methods" in asked:
        report["shapes"] = _steps(args, device)
    machine = f"{report['device']}, {report['threads']} thread(s), {report['dtype']}."
    tables = (table(report[name]) for name, table in _TABLES.items() if name in report)
    print(json.dumps(report, indent=2) if args.format == "json" else "\n\n".join([machine, *tables]))


def _learning(args: BenchmarkArguments) -> Any:
    for name in args.learners or ():
        check_choice("learners", name, LEARNERS)
    runs = args.task_size, args.learners or LEARNERS, args.seeds, args.max_cpu_minutes, ["--use_cpu"] * args.use_cpu
    return {source: learning_times(source, *runs) for source in args.learn or ()}


def _shapes(args: BenchmarkArguments) -> dict[str, Shape]:
    changes = {size.name: value for size in fields(Shape) if (value := getattr(args, size.name, None)) is not None}
    for name in args.shapes:
        check_choice("shapes", name, SHAPES)
    return {name: replace(SHAPES[name], **changes) for name in args.shapes}


def _steps(args: BenchmarkArguments, device: torch.device) -> dict[str, Any]:
    names = "batch_sizes", "training", "torch_compile", "bf16", "repeats"
    benchmark, report = Benchmark(device, args.methods or METHODS, **{name: getattr(args, name) for name in names}), {}
    for name, shape in _shapes(args).items():
        print(f"Measuring the {name} shape", file=sys.stderr)
        report[name] = benchmark.run(shape)
    return report
