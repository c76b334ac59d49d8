"""Finds out whether a new pointer search should take the finished steps of its answers as facts."""

import sys
from contextlib import redirect_stdout
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import torch
from transformers import PrinterCallback

from search_transformer import SearchTrainer, SearchTrainingArguments
from search_transformer.data.answer_sets import ANSWERS
from search_transformer.evaluation.advice import spread_sample
from search_transformer.evaluation.metrics import pairs_among
from search_transformer.facts import cut_facts
from search_transformer.training.prompts import prompts_and_answers
from search_transformer.training.run_directory import starting_checkpoint

from .action_space import POINTER_RECIPE
from .models import ModelArguments
from .run_length import interrupted_run
from .training_data import TrainingData

# Each way gets so many steps, and at most this share of the run. It is scored on so many rows.
_STEPS, _SHARE, _ROWS = 200, 0.1, 64
# Searching again costs more, so its loss must be below this share of the other's.
_CLEARLY_BETTER = 0.9
_WAYS = {False: "one search for the whole answer", True: "a search for each step"}


@dataclass
class _Trial:
    weights: dict[str, torch.Tensor]
    loss: float
    steps: int
    cpu_seconds: float


def choose_steps(
    model: Any, choice: ModelArguments, settings: dict[str, Any], args: SearchTrainingArguments, data: TrainingData
) -> TrainingData:
    """Gives the `model` the setting that did better, and what it learned meanwhile. `settings` are the flags given."""
    is_open = choice.model_name_or_path is None and "steps_are_facts" not in settings and not data.facts.facts_file
    if not (is_open and getattr(model.config, "searches_prompt_alone", False)):
        return data
    if (run := interrupted_run(args)) is not None:
        model.config.steps_are_facts = run["settings"].get("steps_are_facts", False)
        return data
    if not _has_steps(data):
        return data
    rows = pairs_among(spread_sample(data.validation or [], _ROWS))
    if not rows or args.world_size > 1:
        if args.process_index == 0:
            _say(f"Keeping {_WAYS[False]}, since a trial of {_WAYS[True]} needs validation rows and one process.")
        return data

    starting_checkpoint(Path(str(args.output_dir)), args.resume_from_checkpoint, args.overwrite_output_dir)
    print("The answers have several steps. Trying them with one search, and with one for each.", file=sys.stderr)
    most = _STEPS if args.max_steps < 0 else min(_STEPS, max(round(_SHARE * args.max_steps), 1))
    # The slower way goes first, so that the other can have as many steps as there was time for.
    in_steps = _trial(model, True, most, args, data, rows)
    whole = _trial(model, False, in_steps.steps, args, data, rows)
    model.config.steps_are_facts = is_kept = in_steps.loss < _CLEARLY_BETTER * whole.loss
    kept, other = (in_steps, whole) if is_kept else (whole, in_steps)
    model.load_state_dict(kept.weights)
    _say(
        f"Keeping {_WAYS[is_kept]}: its validation loss is {kept.loss:.3g}, and the other's {other.loss:.3g}. "
        f"It took {kept.cpu_seconds / other.cpu_seconds:.1f} times as long to train."
    )
    return replace(data, spent_seconds=kept.cpu_seconds + other.cpu_seconds)


def _say(decision: str) -> None:
    print(f"{decision} --steps_are_facts chooses.", file=sys.stderr)


def _has_steps(data: TrainingData) -> bool:
    """Most answers have several lines or sentences, and no row has several answers."""
    rows = data.train or data.validation or []
    answers = prompts_and_answers(rows, data.tokenizer)[1]
    counts = [facts[-1].sentence + 1 for answer in answers if (facts := cut_facts(answer, lists=False))]
    return 2 * sum(count > 1 for count in counts) > len(answers) and all(row.get(ANSWERS) is None for row in rows)


def _trial(
    start: Any, steps_are_facts: bool, steps: int, args: SearchTrainingArguments, data: TrainingData, rows: list[Any]
) -> _Trial:
    """Trains a copy of the model, and scores it on the `rows`."""
    model = deepcopy(start)
    model.config.steps_are_facts = steps_are_facts
    names = (*POINTER_RECIPE, "seed", "use_cpu", "task_size", "disable_tqdm")
    length = {"max_steps": steps, "max_cpu_minutes": args.max_cpu_minutes and _SHARE * args.max_cpu_minutes}
    with TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        own: Any = {name: getattr(args, name) for name in names} | length | {"warmup_steps": steps // 10}
        trainer = SearchTrainer(
            model,
            SearchTrainingArguments(folder, save_strategy="no", logging_strategy="no", **own),
            train_dataset=data.train,
            processing_class=data.tokenizer,
            task=data.task,
        )
        trainer.remove_callback(PrinterCallback)
        metrics = trainer.train().metrics
    loss = _loss(model, trainer.data_collator, rows, args.per_device_train_batch_size)
    return _Trial(model.state_dict(), loss, trainer.state.global_step, metrics["train_cpu_seconds"])


@torch.no_grad()
def _loss(model: Any, collator: Any, rows: list[Any], size: int) -> float:
    batches = (collator(rows[start : start + size]) for start in range(0, len(rows), size))
    on_device = ({name: each.to(model.device) for name, each in batch.items()} for batch in batches)
    return fmean(model.eval()(**batch, skip_logits=True).lm_loss.item() for batch in on_device)
