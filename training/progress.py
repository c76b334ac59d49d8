"""The progress bar of a run that is limited by CPU time or by validation."""

import math
from typing import Any

from tqdm.auto import tqdm
from transformers import ProgressCallback, TrainerControl, TrainerState, TrainingArguments

from .run_state import RunState


class TimedProgress(ProgressCallback):
    """Counts towards the steps that will fit in the time, as the steps so far suggest, or to the decay's end."""

    training_bar: Any

    def __init__(self, run: RunState) -> None:
        super().__init__()
        self._run = run

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self.training_bar = tqdm(initial=state.global_step, dynamic_ncols=True)
        self.current_step = state.global_step

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if self._run.convergence is not None:
            self.training_bar.total = self._run.convergence.last_step
        if used := min(self._run.time_used, 1):
            self.training_bar.total = min(math.ceil(state.global_step / used), state.max_steps)
        super().on_step_end(args, state, control)
