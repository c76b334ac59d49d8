"""`Trainer` with the recipe that makes a Search Transformer learn."""

import math
from collections.abc import Iterator, Sequence
from copy import copy
from itertools import islice
from typing import Any

import torch
from accelerate.data_loader import IterableDatasetShard
from torch import nn
from torch.distributed.fsdp import register_fsdp_forward_method
from torch.utils.data import DataLoader
from transformers import PreTrainedTokenizerBase, TrainerCallback
from transformers.trainer import DEFAULT_PROGRESS_CALLBACK
from transformers.trainer_pt_utils import LengthGroupedSampler
from transformers.trainer_utils import EvalLoopOutput, has_length
from transformers.utils import logging

from ..blocks.lockstep import is_sharded
from ..checkpoint.parts import is_peft, is_search_model, shared_facts_of, without_peft
from ..configuration.checks import check_node_count
from ..configuration.legacy import refuse_legacy
from ..data import DataCollatorForSearch
from ..data.chats import all_turns
from ..data.lengths import EncodedRows
from ..data.survey import Survey, survey_rows
from ..evaluation.advice import spread_sample
from ..evaluation.metrics import pairs_among, score_answers
from ..search.settings import draw_node_budget
from ..tasks import Task, get_task
from ..tokenization import prepare_tokenizer
from .arguments import SearchTrainingArguments
from .backbone_memory import BackboneMemory, has_frozen_backbone
from .convergence import CHECK_ROWS, SCORE, Convergence
from .curriculum import Curriculum, ShortFirst, build_curriculum, data_seed, final_size
from .glances import Glances
from .optimizer import build_optimizer, build_schedule, regroup_pretrained
from .plain_text import allow_plain_text, is_text
from .pretrained import pretrained_parameters
from .progress import RunProgress
from .prompts import prompts_and_answers
from .publishing import describe_rows
from .resuming import ResumingTrainer
from .run_state import RunState
from .settings import has_node_budget, run_settings
from .statistics import Statistics
from .turns import as_turns

logger = logging.get_logger(f"transformers.{__name__}")

_SURVEY_ROWS = 256
# Further tokens for an answer, since a new name that it copies is spelled letter by letter.
_SPELLED_NAMES = 32
_PRETRAINED_RATE, _ADAPTER_RATE = 5e-5, 5e-4


class _ShardedSearch(TrainerCallback):
    """Lets `search` gather a sharded model's weights. Trainer does this for `generate` alone."""

    def on_train_begin(self, *_: Any, model: Any = None, **__: Any) -> None:
        if is_sharded(model) and hasattr(model, "search"):
            register_fsdp_forward_method(model, "search")


class SearchTrainer(ResumingTrainer):
    """Adds Muon, a curriculum, exact match from generated answers, search logs and safe resumption to `Trainer`.

    `train()` resumes an interrupted run in `output_dir` by itself, refuses to replace a finished one, and ends by
    saving the model, its tokenizer and its card there.

    Args:
        train_dataset, eval_dataset: Rows that `DataCollatorForSearch` takes, which is the default collator.
        processing_class: The tokenizer.
        task: A task or its name. It scores the answers, and generates the training rows if there is no `train_dataset`.
    """

    model: Any
    data_collator: Any
    optimizer: Any
    train_dataset: Any

    def __init__(
        self,
        model: Any = None,
        args: SearchTrainingArguments | None = None,
        data_collator: Any = None,
        train_dataset: Any = None,
        eval_dataset: Any = None,
        processing_class: PreTrainedTokenizerBase | None = None,
        *,
        task: Task | str | None = None,
        **kwargs: Any,
    ) -> None:
        args = SearchTrainingArguments() if args is None else args
        if not isinstance(args, SearchTrainingArguments):
            raise TypeError(f"SearchTrainer needs SearchTrainingArguments, not {type(args).__name__}.")
        if kwargs.get("compute_loss_func") is not None:
            raise ValueError("`compute_loss_func` hides the labels from the model's utility loss. Leave it out.")
        tokenizer = getattr(data_collator, "tokenizer", None) if processing_class is None else processing_class
        if tokenizer is None:
            raise ValueError("SearchTrainer needs the tokenizer. Pass it as `processing_class`.")
        data_collator = DataCollatorForSearch(tokenizer) if data_collator is None else data_collator
        if any(rows is not None and not has_length(rows) for rows in (train_dataset, eval_dataset)):
            # Otherwise one process would read for all, and fail to join batches of different widths.
            args.accelerator_config.dispatch_batches = False  # type: ignore[union-attr]
        refuse_legacy(getattr(model, "config", {}), "be trained by SearchTrainer")
        super().__init__(model, args, data_collator, train_dataset, eval_dataset, tokenizer, **kwargs)
        self._prepare_parts()

        self.tokenizer = tokenizer
        self.task = get_task(task) if isinstance(task, str) else task
        self._run = RunState(args.max_cpu_minutes)
        self.add_callback(self._run)
        # After the run's clock, which must not count them.
        self._glances = Glances(self._score)
        self.add_callback(self._glances)
        # First, since a user's callback may search as training begins.
        self.callback_handler.callbacks.insert(0, _ShardedSearch())
        if args.patience_steps is not None:
            if eval_dataset is None or isinstance(eval_dataset, dict) or not has_length(eval_dataset):
                raise ValueError("`patience_steps` needs one set of validation rows, no stream. Pass `eval_dataset`.")
            # A copy, since the arguments refuse these beside `patience_steps`, and the caller may use them again.
            self.args = copy(args)
            self.args.load_best_model_at_end, self.args.greater_is_better = True, True
            self.args.metric_for_best_model = SCORE
        if (args.max_cpu_minutes or eval_dataset is not None) and not args.disable_tqdm:
            self.remove_callback(DEFAULT_PROGRESS_CALLBACK)
            self.add_callback(RunProgress(self._run))
        self._train_lengths: Sequence[int] = ()
        self._memory: BackboneMemory | None = None
        self._statistics = Statistics()
        self._step_budget: int | None = None
        self._longest_validation_answer = 0
        self._newest_level_results: list[torch.Tensor] = []

    def _prepare_parts(self) -> None:
        model = without_peft(self.model)
        if not model.can_generate():
            raise ValueError(f"SearchTrainer scores written answers. Train a {type(model).__name__} with `Trainer`.")
        if is_peft(self.model) and self.model.active_peft_config.is_prompt_learning:
            raise ValueError("Prompt learning adds tokens that move the prompt's end. Use `lora_config` instead.")
        if is_peft(self.model) and self.is_fsdp_enabled:
            raise ValueError("An adapter cannot be merged from sharded weights. Use DDP, or train without an adapter.")
        if self.is_fsdp_enabled and "FULL" not in str(self.accelerator.state.fsdp_plugin.state_dict_type):
            raise ValueError("`output_dir` would get no model. Set FSDP's state dict type to FULL_STATE_DICT.")
        if self.args.freeze and not is_search_model(model):
            raise ValueError("A baseline has no parts to `freeze`. Leave it out.")
        if self.args.freeze:
            model.freeze(*self.args.freeze)
        if self.args.pretrained_learning_rate is not None and not pretrained_parameters(model):
            raise ValueError("`pretrained_learning_rate` has no effect on a model with no backbone. Leave it out.")

    def _prepare_run(self) -> None:
        self._run.curriculum = build_curriculum(self.args, self._generating_task, self.train_dataset)
        self._run.cpu_seconds, self._run.owes_checkpoint = self._run.spent_seconds, False
        model, is_whole = without_peft(self.model), not (self.is_fsdp_enabled or self.is_deepspeed_enabled)
        self._memory = None
        if is_whole and has_frozen_backbone(model):
            self._memory = BackboneMemory(model.read_backbone, is_rationed=self.args.max_cpu_minutes is not None)
        self._run.convergence = None if self.args.patience_steps is None else Convergence()
        survey = self.check_rows(self._some_training_rows(), "Training data")
        validation = self._survey_validation_data()
        self._train_lengths = () if survey is None else survey.lengths
        if self.args.short_first_steps:
            self._run.curriculum = self._short_first()
        # A stream need not start with the same rows twice, so it has no checksum.
        checked = survey if self.train_dataset is None or has_length(self.train_dataset) else None
        self._run.settings = run_settings(self.model, self.args, checked, self._generating_task)
        # Later scores are compared with the saved ones, so they must be of the same rows, marked in the same way.
        verifier = {"validation's verifier": self.task and str(self.task)}
        if self.args.metric_for_best_model is not None:
            self._run.settings |= validation | verifier
        self._align_with_data(survey)
        rows, is_validated = self.eval_dataset, self.args.eval_strategy != "no" or self.args.patience_steps is not None
        is_watched = not is_validated and not isinstance(rows, dict) and has_length(rows)
        self._glances.watch(rows if is_watched else [], self._longest_validation_answer)
        self._run.watched = {"rows": self._glances.checksum, **verifier}

    def _short_first(self) -> Curriculum:
        args = self.args
        if self._run.curriculum is not None or not self._can_read_ahead(self.train_dataset):
            raise ValueError(
                "`short_first_steps` needs rows that are not streamed, and no other curriculum. Leave it out."
            )

        def progress(step: int) -> float:
            return max(step / args.short_first_steps, 2 * step / args.max_steps, 2 * self._run.time_used)

        rows = as_turns(self.train_dataset)
        return ShortFirst(rows, self._train_lengths, args.curriculum_threshold, data_seed(args), progress)

    def describe_run(self) -> dict[str, Any]:
        data = {**describe_rows(self.train_dataset, "training"), **describe_rows(self.eval_dataset, "validation")}
        if (shared := shared_facts_of(self.model)) is not None:
            data["shared facts"] = len(shared.corpus)
        data["training steps"] = self.state.global_step
        if (task := self._generating_task) is not None:
            size = final_size(self.args, task)
            data = {"generated by": str(task), "task size": size, **data}
            small = min(size, max(task.min_size, 2))
            return {"data": data, "prompt": task.held_out("train", 1, small)[0]["prompt"]}
        first = next(all_turns([] if self.train_dataset is None else self.train_dataset), {})
        return {"data": data, "is_chat": isinstance(first.get("prompt"), list)}

    @property
    def _generating_task(self) -> Task | None:
        return self.task if self.train_dataset is None else None

    # Data

    def check_rows(self, rows: Any, name: str) -> Survey | None:
        """Raise on the first row that the model cannot take, and warn of unknown tokens. Streams are not read ahead."""
        if not self._can_read_ahead(rows):
            return None
        if len(rows) == 0:
            raise ValueError(f"{name} has no rows.")
        self._note_text(rows)
        return survey_rows(rows, self.data_collator, self.model.config.check_lengths, name)

    def _can_read_ahead(self, rows: Any) -> bool:
        return isinstance(self.data_collator, DataCollatorForSearch) and bool(has_length(rows))

    def _note_text(self, rows: Any) -> None:
        if self._can_read_ahead(rows) and any(map(is_text, islice(rows, 1))):
            allow_plain_text(self.model)

    def _some_training_rows(self) -> Any:
        """All of them, a task's sample, or the start of a stream that can be read again."""
        task = self._generating_task
        rows = self.train_dataset if task is None else task.held_out("train", _SURVEY_ROWS, self.args.task_size)
        return rows if has_length(rows) or iter(rows) is rows else list(islice(rows, _SURVEY_ROWS))

    def _survey_validation_data(self) -> dict[str, int]:
        """Check the rows, and return the settings that say which of them training scores."""
        sets = self.eval_dataset if isinstance(self.eval_dataset, dict) else {"Validation data": self.eval_dataset}
        settings = {}
        for name, rows in sets.items():
            if (survey := self.check_rows(rows, name)) is not None:
                self._longest_validation_answer = survey.longest_answer
                settings[f"{name.lower()} checksum"] = survey.fingerprint
                scored = min(len(rows), CHECK_ROWS) if self._validates_on_a_sample else len(rows)  # type: ignore[arg-type]
                settings[f"scored rows of {name.lower()}"] = scored
        return settings

    def _align_with_data(self, survey: Survey | None) -> None:
        """Check that the model suits the data, and let `generate()` on the saved model work with no arguments."""
        config, generation = self.model.config, self.model.generation_config
        check_node_count("max_nodes", config.max_nodes, minimum=1, config=config)
        marker_id = prepare_tokenizer(self.tokenizer)["prompt_end_token_id"]
        if len(self.tokenizer) > config.vocab_size:
            raise ValueError(
                f"The tokenizer has {len(self.tokenizer)} tokens, but the model's `vocab_size` is {config.vocab_size}. "
                "Build the model with `vocab_size=len(tokenizer)`, or call `resize_token_embeddings`."
            )
        if (task := self._generating_task) is not None:
            budget = task.node_budget(final_size(self.args, task))
            if budget > config.max_nodes:
                logger.warning(
                    f"The task's largest problems need {budget} nodes, but `max_nodes` is {config.max_nodes}."
                )
        if getattr(config, "has_pointers", False):
            self.model.read_vocabulary(self.tokenizer, *prompts_and_answers(self._some_training_rows(), self.tokenizer))
        elif getattr(config, "word_devices", "none") != "none":
            self.model.read_vocabulary(self.tokenizer)
        if config.prompt_end_token_id is None:
            config.prompt_end_token_id = marker_id
        if survey is not None and generation.max_length is None:
            for_names = _SPELLED_NAMES * getattr(config, "has_pointers", False)
            wanted = min(2 * survey.longest_answer + for_names, config.max_sequence_length // 2)
            generation.max_new_tokens = max(generation.max_new_tokens or 0, wanted)

    def get_train_dataloader(self) -> DataLoader:
        if self._run.curriculum is None:
            return super().get_train_dataloader()
        if self.args.train_sampling_strategy != "random":
            logger.warning("`train_sampling_strategy` has no effect on training, since the curriculum draws the rows.")
        # A loader reads ahead, and would draw rows from a level that is out of date by the time that they are used. So
        # it yields only their numbers, and `get_batch_samples` draws the rows.
        steps = self.args.max_steps
        if steps < 0:
            rows: Any = self.train_dataset
            count = math.ceil(self.args.num_train_epochs * len(rows))
            self.args.max_steps = steps = math.ceil(count / self.get_total_train_batch_size(self.args))
        numbers: Any = range(steps * self.get_total_train_batch_size(self.args))
        return self.accelerator.prepare(DataLoader(numbers, batch_size=self._batch_size_in_use))

    def get_test_dataloader(self, test_dataset: Any) -> DataLoader:
        # Trainer would group these rows by length too, and return their predictions in that order.
        return self._loader_in_order(test_dataset)

    def _rows_to_score(self, rows: Any) -> Any:
        self._note_text(rows)
        return as_turns(rows) if isinstance(self.data_collator, DataCollatorForSearch) else rows

    def _shuffle_epoch(self, sampler: Any, epoch: int) -> None:
        # This sampler draws from the global generator, whose state at the start of an epoch is known to a resumed run,
        # and shared by all processes, in the first epoch alone.
        if isinstance(sampler, LengthGroupedSampler) and epoch:
            sampler.generator = torch.Generator().manual_seed(data_seed(self.args) + epoch)

    def _measurable(self, rows: Any) -> Any:
        """Trainer's samplers take a row's length from its `input_ids` or from a column, and text has neither."""
        has_column = self.args.length_column_name in getattr(rows, "column_names", ())
        if has_column or not self._can_read_ahead(rows):
            return rows
        return EncodedRows(rows, self.data_collator, self._train_lengths if rows is self.train_dataset else ())

    def get_batch_samples(self, epoch_iterator: Iterator, num_batches: int, device: torch.device) -> Any:
        self._run.start_step()
        if (curriculum := self._run.curriculum) is not None:
            self._step_budget = curriculum.begin_step(self.state.global_step)
            epoch_iterator = (self._draw_batch(curriculum, numbers) for numbers in epoch_iterator)
        return super().get_batch_samples(epoch_iterator, num_batches, device)

    def _draw_batch(self, curriculum: Curriculum, numbers: torch.Tensor) -> dict[str, Any]:
        rows, newest = zip(*map(curriculum.draw, numbers.tolist()), strict=True)
        return {**self.data_collator(list(rows)), "is_newest_level": torch.tensor(newest)}

    # Optimisation

    def floating_point_ops(self, inputs: dict[str, Any]) -> int:
        """Trainer's guess, from the parameters and the tokens, is wrong for a search, and slow to make at each step."""
        return 0

    def create_optimizer(self, model: nn.Module | None = None) -> torch.optim.Optimizer:
        if self.optimizer is not None:
            return self.optimizer
        pretrained = pretrained_parameters(without_peft(self.model))
        if self.args.use_muon and self.optimizer_cls_and_kwargs is None:
            self.optimizer = build_optimizer(self.model if model is None else model, self.args, bool(pretrained))
        optimizer = super().create_optimizer(model)
        if pretrained:
            default = _ADAPTER_RATE if is_peft(self.model) else _PRETRAINED_RATE
            rate = self.args.pretrained_learning_rate
            regroup_pretrained(optimizer, pretrained, default if rate is None else rate)
        return optimizer

    def create_scheduler(self, num_training_steps: int, optimizer: Any = None) -> Any:
        if self.lr_scheduler is None and self.args.has_default_schedule:
            optimizer = self.optimizer if optimizer is None else optimizer
            run = self._run
            schedule = build_schedule(
                optimizer, self.args, num_training_steps, lambda: run.time_used, lambda: run.decayed
            )
            self._use_schedule_once(schedule)
        return super().create_scheduler(num_training_steps, optimizer)

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        if not model.training:
            return super().compute_loss(model, inputs, return_outputs, num_items_in_batch)
        inputs = {**inputs, "skip_logits": not return_outputs}
        if self._memory is not None and not return_outputs:
            with self.accelerator.autocast():
                inputs["backbone_states"] = self._memory.recall(inputs)
        newest, config = inputs.pop("is_newest_level", None), self.model.config
        takes_steps = has_node_budget(self.model) and getattr(config, "architecture", None) != "plain"
        if newest is not None and self._step_budget is not None and takes_steps:
            inputs["max_nodes"] = draw_node_budget(config, self._step_budget)
        loss, outputs = super().compute_loss(model, inputs, True, num_items_in_batch)
        if not self.accelerator.reduce(loss.detach().sum()).isfinite():
            raise self._diverged(f"The loss of step {self.state.global_step + 1} is not finite")
        self._statistics.add(outputs, inputs["labels"], num_items_in_batch, config)
        if newest is not None:
            self._advance_curriculum(outputs.answer_correct, newest)
        return (loss, outputs) if return_outputs else loss

    def _advance_curriculum(self, correct: torch.Tensor, newest: torch.Tensor) -> None:
        self._newest_level_results.append(torch.stack([(correct & newest).sum(), newest.sum()]))
        if self.accelerator.sync_gradients and self._run.curriculum is not None:
            self._run.curriculum.update(*self.accelerator.reduce(sum(self._newest_level_results)).tolist())
            self._newest_level_results.clear()
            # For a checkpoint, and for a baseline under evaluation.
            if (budget := self._run.curriculum.node_budget()) is not None and has_node_budget(self.model):
                self.model.config.train_max_nodes = budget

    # Logs and evaluation

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs:
            logs.update(self._statistics.pop(self.accelerator.reduce))
            if self._memory is not None:
                logs["backbone_rows"] = self._memory.num_read
            if (curriculum := self._run.curriculum) is not None and not self.args.short_first_steps:
                logs.update(curriculum_level=curriculum.level, curriculum_accuracy=curriculum.accuracy)
            logs.update(self._glances.pop_logs())
        super().log(logs, start_time)

    def _score(self, rows: Any) -> dict[str, float]:
        """Of generated answers. Plain text has none."""
        with torch.random.fork_rng(devices=[]):
            pairs, size = pairs_among(rows), self.args.per_device_eval_batch_size
            return score_answers(self.model, self.tokenizer, pairs, task=self.task, batch_size=size) if pairs else {}

    def evaluate(
        self, eval_dataset: Any = None, ignore_keys: list[str] | None = None, metric_key_prefix: str = "eval"
    ) -> dict[str, float]:
        run, is_due = self._run, self.control.should_evaluate
        run.is_validating = is_own = run.is_training and eval_dataset is None and metric_key_prefix == "eval"
        if is_own and self._validates_on_a_sample:
            eval_dataset = spread_sample(self.eval_dataset, CHECK_ROWS)  # type: ignore[arg-type]
        metrics = super().evaluate(eval_dataset, ignore_keys, metric_key_prefix)
        # Trainer takes any scores, a callback's too, for the validation that was due.
        self.control.should_evaluate = is_due and not is_own
        return metrics

    @property
    def _validates_on_a_sample(self) -> bool:
        """All of a large set, every hundred steps, would take longer than the training."""
        return self.args.patience_steps is not None and self.args.eval_strategy == "no"

    def prediction_step(
        self, model: nn.Module, inputs: dict[str, Any], prediction_loss_only: bool, ignore_keys: list[str] | None = None
    ) -> Any:
        # Over a backbone's vocabulary, logits for the whole prompt cost more than all the rest.
        inputs = {**inputs, "skip_logits": prediction_loss_only}
        return super().prediction_step(model, inputs, prediction_loss_only, ignore_keys)

    def evaluation_loop(
        self,
        dataloader: DataLoader,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> EvalLoopOutput:
        # A loader draws a seed, so without the fork the weights would depend on how often the run is evaluated.
        with torch.random.fork_rng(devices=[]):
            output = super().evaluation_loop(
                dataloader, description, prediction_loss_only, ignore_keys, metric_key_prefix
            )
        rows: Any = dataloader.dataset
        # Every process scores all the rows, and not only its share of a stream.
        scores = self._score(rows.dataset if isinstance(rows, IterableDatasetShard) else rows)
        if output.metrics is not None:
            output.metrics.update({f"{metric_key_prefix}_{name}": value for name, value in scores.items()})
        return output
