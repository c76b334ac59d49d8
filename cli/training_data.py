"""The rows and the tokenizer that a run trains and is scored with."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from transformers import PreTrainedTokenizerBase

from search_transformer import SearchTrainingArguments
from search_transformer.configuration.checks import check_range
from search_transformer.configuration.values import option
from search_transformer.data.arrow import find_split, saved_splits
from search_transformer.data.rows import PLACE
from search_transformer.data.splitting import prompt_hashes, split_validation, warn_of_overlap
from search_transformer.data.store import RowStore
from search_transformer.tasks import Task, get_task
from search_transformer.tokenization import prepare_tokenizer
from search_transformer.training import run_directory
from search_transformer.training.curriculum import final_size

from .data_flags import PROMPT_HASHES_NAME, VALIDATION_NAME, TrainingDataArguments
from .facts import FactsArguments
from .loading import load_tokenizer

_VALIDATION_PROBLEMS_PER_DIFFICULTY = 25
_VALIDATION_FRACTION = 0.1


@dataclass
class SourceArguments(TrainingDataArguments, FactsArguments):
    task: str | None = option("A built-in task. It makes the training rows, unless they are given.")
    validation_file: str | None = option("Scored at the end, and as often as --eval_strategy says.")
    validation_fraction: float | None = option("With no validation rows, the share of prompts to hold out (0.1).")
    test_file: str | None = option("Scored once, at the end.")
    vocab_size: int | None = option("The most tokens that a tokenizer built from the data keeps.")

    @property
    def has_rows(self) -> bool:
        return bool(self.train_file or self.dataset_name)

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

    def tokenizer(self, model_name: str | None, texts: Iterable, **defaults: Any) -> PreTrainedTokenizerBase:
        name = self.tokenizer_name_or_path or model_name
        if name is None:
            return self.new_tokenizer(texts, self.vocab_size, **defaults)
        self.refuse_new_tokenizer(name, "vocab_size")
        tokenizer = load_tokenizer(name)
        prepare_tokenizer(tokenizer)
        return tokenizer


@dataclass
class TrainingData:
    """With a `task` and no `train`, the task makes the rows.

    Attributes:
        held_out: The validation rows, if they were taken from the training file.
        trained_on: The hashes of the training prompts.
        card: What the model card says of the data.
        facts: The flags for the facts that the rows share.
        spent_seconds: The CPU time of trials on these rows, which counts as the run's own.
    """

    train: RowStore | None
    validation: Any
    test: Any
    held_out: RowStore | None
    trained_on: np.ndarray
    task: Task | None
    tokenizer: PreTrainedTokenizerBase
    card: dict[str, Any]
    facts: FactsArguments
    spent_seconds: float = 0.0

    def for_model(self, model: Any) -> "TrainingData":
        rows = {name: self.facts.rows_for(model, getattr(self, name)) for name in ("train", "validation", "test")}
        return replace(self, **rows)

    def keep_for_evaluate(self, folder: Path) -> None:
        np.save(folder / PROMPT_HASHES_NAME, self.trained_on)
        if self.held_out is None:
            (folder / VALIDATION_NAME).unlink(missing_ok=True)
            return
        with (folder / VALIDATION_NAME).open("w", encoding="utf-8") as file:
            for row in self.held_out:
                print(json.dumps({name: value for name, value in row.items() if name != PLACE}), file=file)


def read_data(
    source: SourceArguments,
    args: SearchTrainingArguments,
    model_name: str | None,
    tokenizer_defaults: Callable[[Any], dict[str, Any]],
) -> TrainingData:
    """`tokenizer_defaults` gives the kind and the phrases of a new tokenizer for some rows, unless flags do."""
    task = None if source.task is None else get_task(source.task)
    levels = [args.curriculum_column] if args.curriculum_column else []
    train = RowStore(source.read(source.train_file, "train", source.columns, levels)) if source.has_rows else None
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
    defaults: dict[str, Any] = {}
    if source.facts_file:
        if train is None:
            raise ValueError("--facts_file needs questions about those facts. Name them with --train_file.")
        # A prompt may add a row of a table, so its tabs must stay.
        texts = chain(texts, ["a\ta"])
    if task is not None and train is None:
        size = final_size(args, task)
        # A task's words are nobody's data, and it may list each of them once.
        texts, defaults = task.texts(size), {"min_rows": 1}
        validation = validation or task.held_out("validation", _VALIDATION_PROBLEMS_PER_DIFFICULTY * size, size)
    for name, rows in {"validation": validation, "test": test}.items():
        if rows:
            warn_of_overlap(trained_on, rows, name)
    on_the_hub = source.dataset_name and not Path(source.dataset_name).exists()
    card = {"dataset_tags": [source.dataset_name]} if on_the_hub else {}
    tokenizer = _tokenizer_of_an_older_run(source, args, model_name)
    if tokenizer is None:
        tokenizer = source.tokenizer(model_name, texts, **defaults, **tokenizer_defaults(train or validation))
    return TrainingData(train, validation, test, held_out, trained_on, task, tokenizer, card, source)


def _tokenizer_of_an_older_run(
    source: SourceArguments, args: SearchTrainingArguments, model_name: str | None
) -> PreTrainedTokenizerBase | None:
    """That of an interrupted run, if it was built before tokenizers had NFC. The rows no longer give such a one."""
    checkpoint = run_directory.checkpoint_to_resume(args)
    if checkpoint is None or source.tokenizer_name_or_path or model_name:
        return None
    tokenizer: Any = load_tokenizer(str(checkpoint))
    return None if "NFC()" in repr(tokenizer.backend_tokenizer.normalizer) else tokenizer
