"""The part of a run's state that Trainer does not know: its curriculum, its clock and what it was started with."""

from dataclasses import asdict
from time import process_time
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.trainer_callback import ExportableState

from .convergence import CHECK_STEPS, SCORE, Convergence, score
from .curriculum import Curriculum


class RunState(TrainerCallback, ExportableState):
    """Trainer saves `state()` with each checkpoint.

    Attributes:
        settings: What must not change between a run's start and its resumption.
        cpu_seconds: Spent in training steps, drawing their rows included, evaluation and saving not.
        spent_seconds: What `cpu_seconds` starts at.
        convergence: The validation scores so far, if they decide when the run ends.
        watched: What `Glances` scores, and with which verifier.
        owes_checkpoint: The last checkpoint's folder was taken, so the next step is saved.
        first_step: Steps that were done before this call of `train`.
        is_validating: Training is scoring its own validation rows, and not those that a callback asked for.
    """

    def __init__(self, max_cpu_minutes: float | None = None) -> None:
        self.max_cpu_minutes = max_cpu_minutes
        self.curriculum: Curriculum | None = None
        self.convergence: Convergence | None = None
        self.settings: dict[str, Any] = {}
        self.watched: dict[str, Any] = {}
        self.cpu_seconds = self.spent_seconds = 0.0
        self.owes_checkpoint = False
        self.first_step = 0
        self.is_training = self.is_validating = False
        self._step_start = 0.0

    def state(self) -> dict[str, Any]:
        progress = self.curriculum and {"level": self.curriculum.level, "accuracy": self.curriculum.accuracy}
        state = {"settings": self.settings, "curriculum": progress, "cpu_seconds": self.cpu_seconds}
        return {**state, "convergence": self.convergence and asdict(self.convergence), "watched": self.watched}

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
        if self.convergence is not None and saved.get("convergence"):
            self.convergence = Convergence(**saved["convergence"])
        if self.curriculum is not None:
            vars(self.curriculum).update(saved["curriculum"])

    @property
    def time_used(self) -> float:
        """The share of `max_cpu_minutes` that is spent, or 0 with no limit."""
        return 0.0 if self.max_cpu_minutes is None else self.cpu_seconds / (60 * self.max_cpu_minutes)

    @property
    def decayed(self) -> float:
        """The share that is done of a decay which validation has begun."""
        return 0.0 if self.convergence is None else self.convergence.decayed

    @property
    def has_ended(self) -> bool:
        return self.time_used >= 1 or self.decayed >= 1

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self.first_step, self.is_training = state.global_step, True

    def on_train_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self.is_training = False

    def start_step(self) -> None:
        self._step_start = process_time()

    def on_step_end(self, args: Any, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self.cpu_seconds += process_time() - self._step_start
        control.should_save |= self.owes_checkpoint
        if self.convergence is not None:
            self.convergence.step = state.global_step
            is_due = args.eval_strategy == "no" and state.global_step % min(CHECK_STEPS, args.patience_steps) == 0
            control.should_evaluate |= is_due or self.has_ended or control.should_training_stop
        if self.has_ended:
            control.should_training_stop = control.should_log = True
            control.should_save |= args.save_strategy != "no"

    def on_evaluate(self, args: Any, state: TrainerState, control: TrainerControl, **others: Any) -> None:
        if self.convergence is None or not self.is_validating:
            return
        metrics = others["metrics"]
        metrics[SCORE] = score(metrics)
        control.should_save |= state.best_metric is None or metrics[SCORE] > state.best_metric
        self.convergence.record(metrics, 0 if self.curriculum is None else self.curriculum.level, args.patience_steps)
