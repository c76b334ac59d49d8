"""Train a model, or resume the interrupted run in --output_dir. Prints the final metrics as JSON."""

import json
import sys
from collections.abc import Iterable, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from transformers import PreTrainedTokenizerBase, set_seed
from transformers.integrations import get_available_reporting_integrations

from search_transformer import SearchTrainer, SearchTrainingArguments
from search_transformer.configuration.checks import check_range
from search_transformer.data.arrow import find_split, saved_splits
from search_transformer.data.rows import PLACE
from search_transformer.data.splitting import prompt_hashes, split_validation, warn_of_overlap
from search_transformer.data.store import RowStore
from search_transformer.tasks import get_task
from search_transformer.tokenization import prepare_tokenizer
from search_transformer.training.curriculum import final_size

from .action_space import choose_action_space, pointer_recipe, pointer_sizes
from .data_flags import PROMPT_HASHES_NAME, VALIDATION_NAME, TrainingDataArguments
from .loading import load_tokenizer
from .model_flags import add_model_flags
from .models import ModelArguments, build_model
from .parsing import Parser, option

_VALIDATION_PROBLEMS_PER_DIFFICULTY = 25
_VALIDATION_FRACTION = 0.1


@dataclass
class SourceArguments(TrainingDataArguments):
    task: str | None = option("A built-in task. It makes the training rows, unless they are given.")
    validation_file: str | None = option("Scored at the end, and as often as --eval_strategy says.")
    validation_fraction: float | None = option("With no validation rows, the share of prompts to hold out (0.1).")
    test_file: str | None = option("Scored once, at the end.")
    vocab_size: int | None = option("The most tokens that a tokenizer built from the data keeps.")

    def read_validation(self) -> RowStore | None:
        """From its own file, or from the training data set's split of that name."""
        path, splits = self.validation_file, None
        if path is None and self.dataset_name:
            splits = self.dataset.splits
        elif path is None and self.train_file:
            path, splits = self.train_file, saved_splits(Path(self.train_file))
        if self.validation_file is None and not find_split(splits or (), "validation"):
            return None
        return RowStore(self.read(path, "validation", self.columns))


def run(arguments: Sequence[str]) -> None:
    parser = Parser("train", (SourceArguments, ModelArguments, SearchTrainingArguments), __doc__)
    add_model_flags(parser)
    parser.set_defaults(output_dir="")
    (source, choice, args), model_settings = parser.parse(arguments)
    has_rows = source.train_file or source.dataset_name
    if not (source.task or has_rows):
        raise ValueError("Name what to train on with --train_file, --dataset_name or --task.")
    if not has_rows and "train_max_nodes" in model_settings:
        raise ValueError("--train_max_nodes has no effect on a task, whose curriculum sets the budget. Leave it out.")
    if not args.output_dir:
        raise ValueError("Name the folder for the run with --output_dir.")
    if args.report_to and (missing := set(args.report_to) - set(get_available_reporting_integrations())):
        raise ValueError(
            f"--report_to {min(missing)}: no such integration is installed. Check its name, or install it."
        )

    task = None if source.task is None else get_task(source.task)
    levels = [args.curriculum_column] if args.curriculum_column else []
    train = RowStore(source.read(source.train_file, "train", source.columns, levels)) if has_rows else None
    validation: Any = source.read_validation()
    test: Any = source.test_file and RowStore(source.read(source.test_file, "test", source.columns))
    held_out = None
    fraction = _VALIDATION_FRACTION if source.validation_fraction is None else source.validation_fraction
    if fraction:
        check_range("validation_fraction", fraction, 0, 1, strict=True)
    if train is not None and validation is None and fraction:
        train, held_out, trained_on = split_validation(train, fraction)
        validation = held_out
    elif source.validation_fraction:
        raise ValueError("--validation_fraction has no effect, because there are validation rows. Leave it out.")
    else:
        trained_on = prompt_hashes(train or [])
    texts: Iterable = train or []
    if task is not None and train is None:
        size = final_size(args, task)
        texts = task.texts(size)
        validation = validation or task.held_out("validation", _VALIDATION_PROBLEMS_PER_DIFFICULTY * size, size)
    scored = {name: rows for name, rows in {"validation": validation, "test": test}.items() if rows}
    for name, rows in scored.items():
        warn_of_overlap(trained_on, rows, name)

    set_seed(args.seed)
    tokenizer = _tokenizer(source, choice.model_name_or_path, texts)
    if choice.model_name_or_path is None and choice.architecture == "search":
        model_settings["action_space"] = choose_action_space(model_settings, args, train)
        if model_settings["action_space"] == "pointer":
            model_settings = pointer_sizes(model_settings, args, train or validation or [], tokenizer)
    model = build_model(choice, tokenizer, model_settings)
    if getattr(model.config, "has_pointers", False):
        # As defaults, so that the flags and the YAML file still win.
        parser.set_defaults(**pointer_recipe(args, train))
        (_, _, args), _ = parser.parse(arguments)
    on_the_hub = source.dataset_name and not Path(source.dataset_name).exists()
    card: dict[str, Any] = {"dataset_tags": [source.dataset_name]} if on_the_hub else {}
    # Trainer prints its logs to stdout, which is kept for results.
    with redirect_stdout(sys.stderr):
        trainer = SearchTrainer(model, args, None, train, validation, tokenizer, task=task)
        if test:
            trainer.check_rows(test, "Test data")
        with trainer._trained(None) as output:
            metrics = dict(output.metrics)
            if trainer.is_world_process_zero():
                _keep_for_evaluate(Path(args.output_dir), trained_on, held_out)
            for name, rows in scored.items():
                metrics |= trainer.evaluate(rows, metric_key_prefix="test" if name == "test" else "eval")
            trainer.create_model_card(**card)
    if trainer.is_world_process_zero():
        print(json.dumps(metrics, indent=2), flush=True)
    # Last, so that the card has the final scores and a failed upload costs none of them.
    if args.push_to_hub:
        trainer.push_to_hub(**card)


def _keep_for_evaluate(folder: Path, trained_on: np.ndarray, held_out: RowStore | None) -> None:
    np.save(folder / PROMPT_HASHES_NAME, trained_on)
    if held_out is None:
        (folder / VALIDATION_NAME).unlink(missing_ok=True)
        return
    with (folder / VALIDATION_NAME).open("w", encoding="utf-8") as file:
        for row in held_out:
            print(json.dumps({name: value for name, value in row.items() if name != PLACE}), file=file)


def _tokenizer(source: SourceArguments, model_name: str | None, texts: Iterable) -> PreTrainedTokenizerBase:
    name = source.tokenizer_name_or_path or model_name
    if name is None:
        return source.new_tokenizer(texts, source.vocab_size)
    source.refuse_new_tokenizer(name, "vocab_size")
    tokenizer = load_tokenizer(name)
    prepare_tokenizer(tokenizer)
    return tokenizer
