"""Say whether the search is worth it on your data: train it, and a plain Transformer for as long, and score both.

It takes the flags of `train`. With a pretrained model, the baseline is that backbone, fine-tuned with no search. The
models go to the folders `search` and `plain`, or `backbone`, in --output_dir.
"""

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from transformers import TrainerCallback

from search_transformer import SearchTrainer, SearchTrainingArguments
from search_transformer.configuration.values import option
from search_transformer.data.chats import all_turns
from search_transformer.evaluation import evaluate_model
from search_transformer.evaluation.comparison import format_comparison, verdict
from search_transformer.evaluation.metrics import expected_answers
from search_transformer.training import run_directory

from .action_space import BASELINE_RECIPE, choose_action_space
from .loading import is_backbone, load_config
from .model_flags import add_model_flags
from .models import ModelArguments, baseline_settings, build_model
from .parsing import Parser
from .steps_trial import choose_steps
from .train import FLAGS, check_flags, data_for, starting_model, trained
from .training_data import TrainingData

# A backward pass through a backbone is slow, and larger batches would leave it few steps.
_BACKBONE_BATCH_SIZE = 4


@dataclass
class CompareArguments:
    format: Literal["json", "table"] = option("What to print.", "table")


def run(arguments: Sequence[str]) -> None:
    parser = Parser("compare", (*FLAGS, CompareArguments))
    add_model_flags(parser)
    parser.set_defaults(output_dir="runs/compare")
    (source, choice, args, own), settings = parser.parse(arguments)
    check_flags(args)
    _check_can_compare(choice, args)
    if source.facts_file and choice.model_name_or_path is not None:
        raise ValueError("With --facts_file, `compare` trains both models from scratch. Leave the backbone out.")
    data = data_for(source, choice, _in_folder(args, "search"), settings)
    rows = list(all_turns(data.test or data.validation or []))
    if not rows:
        raise ValueError("There are no rows to score. Give --validation_file or --test_file, or hold some out.")
    expected_answers(rows)

    # Built first, so that a flag which it cannot take stops the command before any time is spent.
    name = "plain" if choice.model_name_or_path is None else "backbone"
    space = choose_action_space(choice, settings, _in_folder(args, "search"), data.train, bool(source.facts_file))[0]
    baseline = _baseline(choice, args, settings, data, space)
    search, recipe = starting_model(choice, _in_folder(args, "search"), settings, data)
    parser.set_defaults(**recipe)
    (_, _, args, _), _ = parser.parse(arguments)
    reports, first = {}, _in_folder(args, "search")
    if name == "plain" and space == "pointer":
        parser.set_defaults(**BASELINE_RECIPE)
        (_, _, args, _), _ = parser.parse(arguments)
    folder = Path(str(args.output_dir), name)
    callbacks = [_Discard(folder)] * _replaces_baseline(first, folder)
    # One within the other, so that the search can still be resumed if the baseline is interrupted.
    with trained(search, first, choose_steps(search, choice, settings, first, data), *callbacks) as (trainer, metrics):
        reports["search"] = _report(trainer, metrics, rows, data)
        minutes = metrics["train_cpu_seconds"] / 60
        what = "a plain Transformer" if name == "plain" else "the backbone alone"
        print(f"Training {what} for the same {minutes:.1f} CPU minutes.", file=sys.stderr)
        length = {"max_cpu_minutes": minutes, "max_steps": -1, "num_train_epochs": -1.0}
        # It keeps its best weights if the search does, but uses all its time.
        patience = args.patience_steps and args.max_steps
        timed = _in_folder(args, name, **length, patience_steps=patience, freeze=None, overwrite_output_dir=False)
        if name == "backbone":
            size = min(args.per_device_train_batch_size, _BACKBONE_BATCH_SIZE)
            timed = replace(timed, per_device_train_batch_size=size)
        with trained(baseline, timed, data.for_model(baseline)) as (trainer, metrics):
            reports[name] = _report(trainer, metrics, data.facts.rows_for(baseline, rows), data, name == "plain")
    if own.format == "json":
        print(json.dumps({**reports, "verdict": verdict(reports)}, indent=2))
    else:
        print(format_comparison(reports, "test" if data.test else "validation"))


@dataclass
class _Discard(TrainerCallback):
    """The old baseline goes when the old search does. Left there, it would stop this comparison from resuming."""

    folder: Path

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        run_directory.discard(self.folder)


def _replaces_baseline(search: SearchTrainingArguments, folder: Path) -> bool:
    """Raises, before any time is spent, if the baseline's `folder` holds a model that must stay."""
    if search.overwrite_output_dir:
        return True
    if run_directory.checkpoint_to_resume(search) is None:
        run_directory.starting_checkpoint(folder, None, overwrite=False)
        return False
    # The command was interrupted just after the baseline had finished, and before the search was marked so.
    is_interrupted = not Path(str(search.output_dir), run_directory.RESULTS_NAME).exists()
    return is_interrupted and (folder / run_directory.RESULTS_NAME).exists()


def _baseline(
    choice: ModelArguments, args: SearchTrainingArguments, settings: dict[str, Any], data: TrainingData, space: Any
) -> Any:
    if choice.model_name_or_path is None:
        plain = replace(choice, architecture="plain", match_parameters=True, encoder_name_or_path=None)
        return starting_model(plain, args, {**baseline_settings(settings), "action_space": space}, data)[0]
    alone = replace(choice, architecture="plain", encoder_name_or_path=None, search_from=None)
    return build_model(alone, data.tokenizer, {name: settings[name] for name in settings.keys() & {"text_config"}})


def _check_can_compare(choice: ModelArguments, args: SearchTrainingArguments) -> None:
    if choice.model_name_or_path is not None and not is_backbone(load_config(choice.model_name_or_path)):
        raise ValueError(f"{choice.model_name_or_path} is already trained. Name a backbone, or leave the model out.")
    for flag, is_given in {
        "architecture": choice.architecture != "search",
        "match_parameters": choice.match_parameters,
        "push_to_hub": args.push_to_hub,
        "resume_from_checkpoint": args.resume_from_checkpoint,
    }.items():
        if is_given:
            raise ValueError(f"`compare` trains two new models of its own choosing, so leave --{flag} out.")
    if not args.has_default_schedule or args.world_size > 1:
        raise ValueError("Equal time needs the default learning-rate schedule and a single process.")


def _in_folder(args: SearchTrainingArguments, name: str, **changes: Any) -> SearchTrainingArguments:
    # Or the default number of steps, which the arguments have filled in, would count as given.
    length: dict[str, Any] = {} if args.is_length_given else {"max_steps": -1}
    return replace(args, output_dir=str(Path(str(args.output_dir), name)), **(length | changes))


def _report(
    trainer: SearchTrainer, metrics: dict[str, Any], rows: list[Any], data: TrainingData, controls: bool = True
) -> dict[str, Any]:
    progress, size = not trainer.args.disable_tqdm, trainer.args.per_device_eval_batch_size
    report = evaluate_model(trainer.model, data.tokenizer, rows, data.task, controls, False, progress, batch_size=size)
    return {**report, **{name: metrics[name] for name in ("train_cpu_seconds", "train_steps")}}
