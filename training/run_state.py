"""The part of a run's state that Trainer does not know: its curriculum, its clock and what it was started with."""

from time import process_time
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.trainer_callback import ExportableState

from .curriculum import Curriculum


class RunState(TrainerCallback, ExportableState):
    """Trainer saves `state()` with each checkpoint.

    Attributes:
        settings: What must not change between a run's start and its resumption.
        cpu_seconds: Spent in training steps, drawing their rows included, evaluation and saving not.
        owes_checkpoint: The last checkpoint's folder was taken, so the next step is saved.
        first_step: Steps that were done before this call of `train`.
    """

    def __init__(self, max_cpu_minutes: float | None = None) -> None:
        self.max_cpu_minutes = max_cpu_minutes
        self.curriculum: Curriculum | None = None
        self.settings: dict[str, Any] = {}
        self.cpu_seconds = 0.0
        self.owes_checkpoint = False
        self.first_step = 0
        self._step_start = 0.0

    def state(self) -> dict[str, Any]:
        progress = self.curriculum and {"level": self.curriculum.level, "accuracy": self.curriculum.accuracy}
        return {"settings": self.settings, "curriculum": progress, "cpu_seconds": self.cpu_seconds}

    def check_settings(self, saved: dict[str, Any], checkpoint: str) -> None:
        # Only shared keys are compared, so that a setting added by a later release does not strand a checkpoint.
        changed = [
            f"{name} ({value!r:.40} then, {self.settings[name]!r:.40} now)"
            for name, value in saved["settings"].items()
            if self.settings.get(name, value) != value
        ]
        if changed:
            raise ValueError(
                f"{checkpoint} belongs to a run with other settings: {'; '.join(changed)}. Restore them to resume it, "
                "choose another `output_dir`, or set `overwrite_output_dir` to start afresh."
            )

    def restore(self, saved: dict[str, Any]) -> None:
        self.cpu_seconds = saved["cpu_seconds"]
        if self.curriculum is not None:
            self.curriculum.level = saved["curriculum"]["level"]
            self.curriculum.accuracy = saved["curriculum"]["accuracy"]

    @property
    def time_used(self) -> float:
        """The share of `max_cpu_minutes` that is spent, or 0 with no limit."""
        return 0.0 if self.max_cpu_minutes is None else self.cpu_seconds / (60 * self.max_cpu_minutes)

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self.first_step = state.global_step

    def start_step(self) -> None:
        self._step_start = process_time()

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self.cpu_seconds += process_time() - self._step_start
        control.should_save |= self.owes_checkpoint
        if self.time_used >= 1:
            control.should_training_stop = control.should_log = True
            control.should_save |= args.save_strategy != "no"
