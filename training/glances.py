"""A few validation rows, scored now and then in a run that would otherwise score none until its end."""

import json
import zlib
from collections.abc import Callable
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.utils import logging

from ..data.rows import PLACE
from ..evaluation.advice import spread_sample
from ..evaluation.metrics import is_ahead, pairs_among, with_wilson_interval
from .convergence import CHECK_STEPS

logger = logging.get_logger(f"transformers.{__name__}")

# In the logs of training steps.
VALIDATION_ACCURACY = "validation_accuracy"
# Scoring so many adds a few percent to the time of a run.
_ROWS = 100
# Writing takes a pass for each token, so answers of more tokens than this are scored that much less often.
_TOKENS = 10


class Glances(TrainerCallback):
    """Shows how the run is going, and has its best weights saved, since a search can lose all that it has learned.

    Those weights are Trainer's best checkpoint, so they are spared by rotation and found again on resuming.
    """

    def __init__(self, score: Callable[[Any], dict[str, float]]) -> None:
        self._score = score
        self.watch([])

    def watch(self, rows: Any, longest_answer: int = 0) -> None:
        self._pairs = pairs_among(spread_sample(rows, _ROWS))
        self._steps = CHECK_STEPS * max(longest_answer // _TOKENS, 1)
        self._unlogged: dict[str, float] = {}
        self._accuracies: dict[int, float] = {}

    @property
    def checksum(self) -> int:
        """Of the rows that it scores, wherever their file lies."""
        rows = [{**row, PLACE: None} for row in self._pairs]
        return zlib.crc32(json.dumps(rows, default=lambda _: None).encode())

    def pop_logs(self) -> dict[str, float]:
        logs, self._unlogged = self._unlogged, {}
        return logs

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if not self._pairs or state.global_step % self._steps:
            return
        self._unlogged[VALIDATION_ACCURACY] = accuracy = self._accuracy(state.global_step)
        can_save = args.save_strategy != "no" and not args.save_only_model and args.metric_for_best_model is None
        if can_save and (state.best_metric is None or accuracy > state.best_metric):
            state.best_metric, state.best_global_step, control.should_save = accuracy, state.global_step, True

    def has_fallen(self, state: TrainerState) -> bool:
        """Whether the model is now behind the best checkpoint by more than chance explains. If so, it says so."""
        if not self._pairs or state.best_metric is None or state.best_global_step == state.global_step:
            return False
        best, now, count = state.best_metric, self._accuracy(state.global_step), len(self._pairs)
        if not is_ahead(*(with_wilson_interval(round(each * count), count) for each in (best, now))):
            return False
        logger.warning(
            f"Validation accuracy fell from {best:.0%} at step {state.best_global_step:,} to {now:.0%} at the end, so "
            f"the weights kept are those of step {state.best_global_step:,}."
        )
        return True

    def _accuracy(self, step: int) -> float:
        """A run often ends on a step that has just been scored."""
        if step not in self._accuracies:
            self._accuracies[step] = self._score(self._pairs)["accuracy"]
        return self._accuracies[step]
