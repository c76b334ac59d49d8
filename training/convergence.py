"""When a run with `patience_steps` ends: its validation scores decide when the learning rate starts to fall."""

import math
from dataclasses import dataclass
from typing import Any

# Unless `eval_strategy` is set, this many validation rows are scored after each so many steps.
CHECK_ROWS, CHECK_STEPS = 256, 100
# What Trainer picks the best checkpoint by.
SCORE = "eval_score"
# A smaller fall in the loss is no progress: as a share of it, and in nats.
_LEAST_SHARE, _LEAST_NATS = 0.02, 0.005
_LEAST_DECAY_STEPS = 200


def score(metrics: dict[str, Any]) -> float:
    """The accuracy, with the loss to break ties. Plain text has only a loss."""
    loss = metrics["eval_loss"]
    return metrics.get("eval_accuracy", 0.0) - 1e-4 * loss / (1 + loss)


@dataclass
class Convergence:
    """Saved with each checkpoint.

    Attributes:
        accuracy, loss, level: The best so far, and the curriculum's level.
        improved_at: The last step at which one of them got better.
        decay_from, last_step: The steps over which the learning rate falls, once they are known.
    """

    step: int = 0
    accuracy: float = 0.0
    loss: float | None = None
    level: int = 0
    improved_at: int = 0
    decay_from: int | None = None
    last_step: int | None = None

    def record(self, metrics: dict[str, Any], level: int, patience: int) -> None:
        accuracy, loss = metrics.get("eval_accuracy", 0.0), metrics["eval_loss"]
        has_fallen = self.loss is None or loss < self.loss - max(_LEAST_SHARE * self.loss, _LEAST_NATS)
        if has_fallen or accuracy > self.accuracy or level > self.level:
            self.accuracy, self.level, self.improved_at = max(accuracy, self.accuracy), level, self.step
            self.loss = loss if has_fallen else self.loss
        if self.decay_from is None and (accuracy == 1 or self.step - self.improved_at >= patience):
            # A falling rate still gains much, so the run does not stop on the spot.
            steps = max(math.ceil(self.improved_at / 2), min(_LEAST_DECAY_STEPS, patience))
            self.decay_from, self.last_step = self.step, self.step + steps

    @property
    def decayed(self) -> float:
        """The share of the decay that is done."""
        if self.decay_from is None or self.last_step is None:
            return 0.0
        return min((self.step - self.decay_from) / (self.last_step - self.decay_from), 1.0)
