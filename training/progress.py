"""The progress bar of a run, with its latest validation accuracy."""

import math
from typing import Any

from tqdm.auto import tqdm
from transformers import ProgressCallback, TrainerControl, TrainerState, TrainingArguments

from .glances import VALIDATION_ACCURACY
from .run_state import RunState


class RunProgress(ProgressCallback):
    """A run of no fixed length counts towards the steps that will fit in its time, or to the end of its decay."""

    training_bar: Any

    def __init__(self, run: RunState) -> None:
        super().__init__()
        self._run = run

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self.current_step = state.global_step
        if state.is_world_process_zero:
            is_open_ended = self._run.max_cpu_minutes is not None or self._run.convergence is not None
            total = None if is_open_ended else state.max_steps
            self.training_bar = tqdm(initial=state.global_step, total=total, dynamic_ncols=True)

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if self.training_bar is not None:
            self._fit_total(state)
        super().on_step_end(args, state, control)

    def on_log(self, args: Any, state: TrainerState, control: TrainerControl, logs: Any = None, **_: Any) -> None:
        accuracy = logs.get(VALIDATION_ACCURACY, logs.get("eval_accuracy") if self._run.is_validating else None)
        if self.training_bar is not None and accuracy is not None:
            self.training_bar.set_postfix_str(f"validation accuracy {accuracy:.0%}")
        super().on_log(args, state, control, logs)

    def _fit_total(self, state: TrainerState) -> None:
        if self._run.convergence is not None:
            self.training_bar.total = self._run.convergence.last_step
        if used := min(self._run.time_used, 1):
            self.training_bar.total = min(math.ceil(state.global_step / used), state.max_steps)
