"""Train a model, or resume the interrupted run in --output_dir. Prints the final metrics as JSON."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from transformers import TrainerCallback, set_seed
from transformers.integrations import get_available_reporting_integrations

from search_transformer import SearchTrainer, SearchTrainingArguments
from search_transformer.checkpoint.parts import without_peft
from search_transformer.training.run_directory import refuse_legacy_run

from .action_space import choose_action_space, pointer_recipe
from .facts import BASELINE_DEFAULTS, SEARCH_DEFAULTS
from .model_flags import add_model_flags
from .models import ModelArguments, build_model
from .parsing import Parser
from .run_length import closing_words, length_defaults
from .steps_trial import choose_steps
from .training_data import SourceArguments, TrainingData, read_data

FLAGS = (SourceArguments, ModelArguments, SearchTrainingArguments)


def prepared(arguments: Sequence[str]) -> tuple[Any, SearchTrainingArguments, TrainingData]:
    """The model, the training arguments and the data that these flags give."""
    parser = Parser("train", FLAGS)
    add_model_flags(parser)
    (source, choice, args), settings = parser.parse(arguments)
    check_flags(args)
    refuse_legacy_run(args)
    data = data_for(source, choice, args, settings)
    model, recipe = starting_model(choice, args, settings, data)
    # As defaults, so that the flags and the YAML file still win.
    parser.set_defaults(**recipe)
    (_, _, args), _ = parser.parse(arguments)
    return model, args, choose_steps(model, choice, settings, args, data).for_model(model)


def run(arguments: Sequence[str]) -> None:
    model, args, data = prepared(arguments)
    with trained(model, args, data) as (trainer, metrics):
        words = closing_words(trainer, data)
    if trainer.is_world_process_zero():
        print(*words, sep="\n", end="\n" * bool(words), file=sys.stderr)
        print(json.dumps(metrics, indent=2), flush=True)
    # Last, so that the card has the final scores and a failed upload costs none of them.
    if args.push_to_hub:
        trainer.push_to_hub(**data.card)


def check_flags(args: SearchTrainingArguments) -> None:
    if args.report_to and (missing := set(args.report_to) - set(get_available_reporting_integrations())):
        raise ValueError(
            f"--report_to {min(missing)}: no such integration is installed. Check its name, or install it."
        )


def data_for(
    source: SourceArguments, choice: ModelArguments, args: SearchTrainingArguments, settings: dict[str, Any]
) -> TrainingData:
    def tokenizer_defaults(rows: Any) -> dict[str, Any]:
        if choose_action_space(choice, settings, args, rows, bool(source.facts_file))[0] != "pointer":
            # Other models cannot read a new word however it is spelled, so their tokenizer warns of it instead.
            return {"kind": "word"}
        return {"kind": "word_bytes"}

    return read_data(source, args, choice.model_name_or_path, tokenizer_defaults)


def starting_model(
    choice: ModelArguments, args: SearchTrainingArguments, settings: dict[str, Any], data: TrainingData
) -> tuple[Any, dict[str, Any]]:
    """The model, and the training arguments whose defaults differ for it. `settings` are the model flags given."""
    set_seed(args.seed)
    space, reason = choose_action_space(choice, settings, args, data.train, bool(data.facts.facts_file))
    if reason is not None and args.process_index == 0:
        print(f"Training a {space} search, since {reason}. --action_space chooses another.", file=sys.stderr)
    settings = settings if space is None else {**settings, "action_space": space}
    if data.facts.facts_file and choice.architecture != "search" and choice.model_name_or_path is None:
        settings = BASELINE_DEFAULTS | settings
    model = build_model(choice, data.tokenizer, settings)
    data.facts.give_facts(without_peft(model), data.tokenizer, not args.disable_tqdm)
    has_pointers = getattr(model.config, "has_pointers", False)
    if data.train is None and "train_max_nodes" in settings and not has_pointers:
        raise ValueError("--train_max_nodes has no effect on a task, whose curriculum sets the budget. Leave it out.")
    recipe = pointer_recipe(args, data.train is not None) if has_pointers else {}
    if has_pointers and data.facts.facts_file:
        recipe |= SEARCH_DEFAULTS
    if patience := length_defaults(args, data):
        recipe.pop("max_steps", None)
    return model, recipe | patience


@contextmanager
def trained(
    model: Any, args: SearchTrainingArguments, data: TrainingData, *callbacks: TrainerCallback
) -> Iterator[tuple[SearchTrainer, dict[str, Any]]]:
    """Train, save and score. Until the body has ended, the run counts as interrupted, and so can be resumed."""
    # Trainer prints its logs to stdout, which is kept for results.
    with redirect_stdout(sys.stderr):
        trainer = SearchTrainer(
            model, args, None, data.train, data.validation, data.tokenizer, task=data.task, callbacks=list(callbacks)
        )
        trainer._run.spent_seconds = data.spent_seconds
        if data.test:
            trainer.check_rows(data.test, "Test data")
        with trainer._trained(None) as output:
            metrics = dict(output.metrics)
            if trainer.is_world_process_zero():
                data.keep_for_evaluate(Path(str(args.output_dir)))
            for prefix, rows in {"eval": data.validation, "test": data.test}.items():
                if rows:
                    metrics |= trainer.evaluate(rows, metric_key_prefix=prefix)
            trainer.create_model_card(**data.card)
            yield trainer, metrics
