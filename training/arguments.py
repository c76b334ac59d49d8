"""`TrainingArguments` with the recipe's defaults and its few extra settings."""

from dataclasses import dataclass, fields
from numbers import Real
from typing import Any

from transformers import SchedulerType, TrainingArguments
from transformers.trainer_utils import HubStrategy

from ..checkpoint.parts import PARTS
from ..configuration.checks import check_choice, check_integer, check_positive, check_range
from ..configuration.values import option

DEFAULT_MAX_STEPS = 800
# Stands for "until the time is up": Trainer needs a number of steps.
_UNLIMITED_STEPS = 1_000_000
# In these, -1 stands for "not given".
_UNSET_AT_MINUS_ONE = ("max_steps", "num_train_epochs", "local_rank")
_COUNTS = (
    "per_device_train_batch_size",
    "per_device_eval_batch_size",
    "gradient_accumulation_steps",
    "eval_accumulation_steps",
    "dataloader_prefetch_factor",
    "task_size",
    "patience_steps",
)
_SHARES = ("decay_ratio", "curriculum_threshold", "curriculum_replay", "muon_momentum", "adam_beta1", "adam_beta2")
# Below 1, these are shares of the run, which must then have a length.
_INTERVALS = ("warmup_steps", "logging_steps", "eval_steps", "save_steps")
_RATES = ("learning_rate", "adamw_lr_ratio", "pretrained_learning_rate")


@dataclass
class SearchTrainingArguments(TrainingArguments):
    """Arguments of `SearchTrainer`. A run takes 800 steps unless it is given another length, or patience."""

    per_device_train_batch_size: int = option(
        "Rows in a batch on each device. `train` takes 16 for a pointer search.", 128
    )
    per_device_eval_batch_size: int = option("Rows in an evaluation batch on each device.", 128)
    num_train_epochs: float = option("Passes over the training data, in place of a number of steps.", -1.0)
    learning_rate: float = option(
        "The peak rate, Muon's or else `optim`'s. `train` raises it for a pointer search.", 6e-3
    )
    lr_scheduler_type: SchedulerType | str = option(
        "The default holds the peak rate, then falls linearly over the last `decay_ratio`.", "warmup_stable_decay"
    )
    warmup_steps: float = option("Steps over which the learning rate rises, or their share of the run if below 1.", 30)
    weight_decay: float = option("Decoupled weight decay. With Muon, only of the matrices that it trains.", 0.05)
    logging_steps: float = option("Steps between logs.", 100)
    save_steps: float = option("Steps between checkpoints.", 200)
    save_total_limit: int | None = option("Checkpoints to keep.", 2)
    remove_unused_columns: bool = option("Must stay off: the collator reads the text columns.", False)
    disable_tqdm: bool | None = option("Hide the progress bars.", False)
    hub_strategy: HubStrategy | str = option("When `push_to_hub` uploads. By default once, at the end.", "end")

    use_muon: bool = option("Train the blocks' matrices with Muon and the rest with AdamW. Off, use `optim`.", True)
    muon_momentum: float = option("Muon's momentum.", 0.9)
    adamw_lr_ratio: float = option("AdamW's learning rate as a multiple of Muon's.", 2.0)
    decay_ratio: float = option("Share of the run over which the default schedule falls.", 0.6)
    max_cpu_minutes: float | None = option("Train for this much CPU time, and fit the schedule to it.")
    patience_steps: int | None = option(
        "End the run once validation has not improved for this many steps, and keep the best weights."
    )
    task_size: int | None = option("The size at which a task's curriculum ends. By default the task's own.")
    curriculum: bool = option(
        "Start a task at its smallest size and raise it. Off, train at `task_size` throughout.", True
    )
    curriculum_column: str | None = option("An integer column that orders a data set's rows into levels.")
    curriculum_threshold: float = option("Accuracy on the newest level at which the next one opens.", 0.88)
    curriculum_replay: float = option("Share of a task's steps that go back to a random earlier size.", 0.4)
    short_first_steps: int = option(
        "Start with the shortest rows and one wording, and widen to all within this many steps, or half of the run.", 0
    )
    overwrite_output_dir: bool = option("Start afresh, replacing the run or the model in `output_dir`.", False)
    pretrained_learning_rate: float | None = option(
        "The peak rate of a converted model's pretrained parts. By default 5e-5, or 5e-4 with adapters."
    )
    freeze: list[str] | None = option("Parts not to train: expansion, transition, output.")

    def __post_init__(self) -> None:
        self._check_numbers()
        if self.max_steps == 0 or self.num_train_epochs == 0:
            raise ValueError("`max_steps` or `num_train_epochs` is 0, so nothing would be trained. Raise it.")
        self.is_length_given = self.max_steps > 0 or self.num_train_epochs > 0 or self.max_cpu_minutes is not None
        if self.max_steps < 0 and self.num_train_epochs < 0:
            is_open_ended = self.max_cpu_minutes is not None or self.patience_steps is not None
            self.max_steps = _UNLIMITED_STEPS if is_open_ended else DEFAULT_MAX_STEPS
        super().__post_init__()
        self.dataloader_pin_memory &= self.device.type != "cpu"

        self.freeze = [self.freeze] if isinstance(self.freeze, str) else self.freeze
        for part in self.freeze or []:
            check_choice("freeze", part, PARTS)
        if self.max_cpu_minutes is not None:
            check_positive("max_cpu_minutes", self.max_cpu_minutes)
            if not self.has_default_schedule or self.world_size > 1:
                raise ValueError("`max_cpu_minutes` needs the default learning-rate schedule and a single process.")
        if self.patience_steps is not None and (name := self.against_patience()):
            raise ValueError(f"`patience_steps` sets the schedule and saves the best weights, so leave `{name}` out.")
        if self.remove_unused_columns:
            raise ValueError("`remove_unused_columns` would remove the text that the collator reads. Leave it off.")
        if self.label_smoothing_factor:
            raise ValueError("`label_smoothing_factor` hides the labels from the model's utility loss. Leave it at 0.")
        if self.use_muon and not self.optim.startswith("adamw_torch"):
            raise ValueError("`optim` takes effect only without Muon. Set `use_muon` to false as well.")

    def _check_numbers(self) -> None:
        """Every number is finite and at least 0, and some have narrower limits."""
        for name in (argument.name for argument in fields(SearchTrainingArguments)):
            value: Any = getattr(self, name)
            if value is None or (name in _UNSET_AT_MINUS_ONE and value == -1):
                continue
            if name in _COUNTS:
                check_integer(name, value, minimum=1)
            elif name in _SHARES:
                check_range(name, value, 0, 1)
            elif name in _RATES or (isinstance(value, Real) and not isinstance(value, bool)):
                check_range(name, value, 0)

    def against_patience(self) -> str | None:
        """The name of an argument with which `patience_steps` cannot work."""
        conflicts = {
            "lr_scheduler_type": self.lr_scheduler_type != SchedulerType.WARMUP_STABLE_DECAY,
            "lr_scheduler_kwargs": self.lr_scheduler_kwargs,
            "load_best_model_at_end": self.load_best_model_at_end,
            "metric_for_best_model": self.metric_for_best_model,
            "save_strategy": self.save_strategy == "no",
            "save_only_model": self.save_only_model,
            **{name: 0 < (getattr(self, name) or 0) < 1 and not self.is_length_given for name in _INTERVALS},
        }
        return next((name for name, is_given in conflicts.items() if is_given), None)

    @property
    def has_default_schedule(self) -> bool:
        return self.lr_scheduler_type == SchedulerType.WARMUP_STABLE_DECAY and not self.lr_scheduler_kwargs
