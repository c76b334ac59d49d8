"""Answer prompts. Each line of output is a JSON object with the prompt, its completion and its number of nodes."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from search_transformer.data import read_rows
from search_transformer.data.rows import PLACE
from search_transformer.evaluation.answers import generate_answers, warn_of_losses

from .inference import InferenceArguments
from .parsing import Parser


@dataclass
class GenerateArguments(InferenceArguments):
    prompt: list[str] | None = field(default=None, metadata={"help": "One or more prompts.", "action": "extend"})


def run(arguments: Sequence[str]) -> None:
    (args,), _ = Parser("generate", GenerateArguments, __doc__).parse(arguments)
    task = args.get_task()
    rows: Sequence[Mapping[str, Any]]
    if args.prompt and not args.test_file:
        rows = [{"prompt": text, PLACE: f"--prompt {number}"} for number, text in enumerate(args.prompt, start=1)]
    elif args.test_file and not args.prompt:
        rows = read_rows(args.test_file, args.prompt_column, answers=False)
    elif task is not None and not args.prompt:
        rows = args.problems(task, per_difficulty=1)
    else:
        raise ValueError("Give the prompts in one way: --prompt, --test_file or --task.")

    model, tokenizer = args.load()
    progress = None if args.disable_tqdm or len(rows) <= args.batch_size else "answers"
    answers = []
    for row, answer in zip(
        rows, generate_answers(model, tokenizer, rows, progress=progress, **args.options()), strict=True
    ):
        line = {"prompt": row["prompt"], "completion": answer.text, "num_nodes": answer.num_nodes}
        if task is not None:
            line |= {"difficulty": row.get("difficulty"), "correct": task.score(row, answer.text)}
        print(json.dumps(line, ensure_ascii=False), flush=True)
        answers.append(answer)
    warn_of_losses(answers)
