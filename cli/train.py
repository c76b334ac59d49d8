"""Train a model, or resume the interrupted run in --output_dir. Prints the final metrics as JSON."""

import json
import sys
from collections.abc import Iterable, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Any

from transformers import PreTrainedTokenizerBase, set_seed

from search_transformer import (
    SearchTrainer,
    SearchTrainingArguments,
    build_tokenizer,
)
from search_transformer.data import read_rows
from search_transformer.tasks import get_task
from search_transformer.tokenization import prepare_tokenizer

from .loading import load_tokenizer
from .model_flags import add_model_flags
from .models import ModelArguments, build_model
from .parsing import Parser, option

_VALIDATION_PROBLEMS_PER_DIFFICULTY = 25


@dataclass
class SourceArguments:
    task: str | None = option("A built-in task. It makes the training rows, unless there is a --train_file.")
    train_file: str | None = option("A JSON Lines file, gzipped or not.")
    validation_file: str | None = option("Scored at the end, and as often as --eval_strategy says.")
    test_file: str | None = option("Scored once, at the end.")
    prompt_column: str | None = option("The column of prompts, if it is not `prompt`.")
    completion_column: str | None = option("The column of answers, if it is not `completion`.")
    text_column: str | None = option("The column of plain text, to train on text with no prompts.")
    tokenizer_name_or_path: str | None = option("A saved or Hub tokenizer, in place of one built from the data.")
    tokenizer_kind: str | None = option("The tokenizer to build from the data: word (the default), char or bpe.")
    vocab_size: int | None = option("The most tokens that it keeps.")

    def read(self, path: str | None, integer_columns: Sequence[str] = ()) -> list[dict[str, Any]] | None:
        if path is None:
            return None
        return read_rows(path, self.prompt_column, self.completion_column, self.text_column, integer_columns)


def run(arguments: Sequence[str]) -> None:
    parser = Parser("train", (SourceArguments, ModelArguments, SearchTrainingArguments), __doc__)
    add_model_flags(parser)
    parser.set_defaults(output_dir="")
    (source, choice, args), model_settings = parser.parse(arguments)
    if not (source.task or source.train_file):
        raise ValueError("Name what to train on with --train_file or --task.")
    if not source.train_file and "train_max_nodes" in model_settings:
        raise ValueError("--train_max_nodes has no effect on a task, whose curriculum sets the budget. Leave it out.")
    if not args.output_dir:
        raise ValueError("Name the folder for the run with --output_dir.")

    task = None if source.task is None else get_task(source.task)
    train = source.read(source.train_file, [args.curriculum_column] if args.curriculum_column else [])
    validation: Any = source.read(source.validation_file)
    test = source.read(source.test_file)
    texts: Iterable = train or []
    if task is not None and train is None:
        size = args.task_size or task.default_size
        texts = task.texts(size)
        validation = validation or task.held_out("validation", _VALIDATION_PROBLEMS_PER_DIFFICULTY * size, size)

    set_seed(args.seed)
    tokenizer = _tokenizer(source, choice.model_name_or_path, texts)
    model = build_model(choice, tokenizer, model_settings)
    # Trainer prints its logs to stdout, which is kept for results.
    with redirect_stdout(sys.stderr):
        trainer = SearchTrainer(model, args, None, train, validation, tokenizer, task=task)
        if test is not None:
            trainer.check_rows(test, "Test data")
        metrics = trainer._train_and_save(None).metrics
        for prefix, rows in {"eval": validation, "test": test}.items():
            if rows is not None:
                metrics |= trainer.evaluate(rows, metric_key_prefix=prefix)
        trainer.create_model_card()
    if trainer.is_world_process_zero():
        print(json.dumps(metrics, indent=2), flush=True)
    # Last, so that the card has the final scores and a failed upload costs none of them.
    if args.push_to_hub:
        trainer.push_to_hub()


def _tokenizer(source: SourceArguments, model_name: str | None, texts: Iterable) -> PreTrainedTokenizerBase:
    name = source.tokenizer_name_or_path or model_name
    if name is None:
        return build_tokenizer(texts, source.tokenizer_kind or "word", source.vocab_size)
    if source.tokenizer_kind is not None or source.vocab_size is not None:
        raise ValueError(f"--tokenizer_kind and --vocab_size are for a new tokenizer, but that of {name} is used.")
    tokenizer = load_tokenizer(name)
    prepare_tokenizer(tokenizer)
    return tokenizer
