"""Draws training rows from levels of rising size, and opens the next level when the newest is learned."""

import random
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from typing import Any

from ..data.rows import place_of
from ..tasks import Task
from .arguments import SearchTrainingArguments
from .wording import one_wording

# Share of the draws that go to the newest level, on top of its even share.
_NEWEST_SHARE = 0.3
# The running accuracy forgets with each row and not with each step, so that the batch size does not matter.
_MEMORY_IN_ROWS = 200
# `ShortFirst` starts with this share of the rows, but not with so few that they would be learned by heart.
_FIRST_SHARE, _FEWEST_ROWS = 0.1, 500


class Curriculum(ABC):
    """Levels are counted from 1.

    Attributes:
        level: The newest level that is open.
        accuracy: Running accuracy on that level.
    """

    def __init__(self, num_levels: int, threshold: float, seed: int, level: int = 1) -> None:
        self.num_levels, self.threshold, self.seed = num_levels, threshold, seed
        self.level, self.accuracy = level, 0.0

    def draw(self, index: int) -> tuple[Mapping[str, Any], bool]:
        """The run's `index`th row, and whether `update` should count it. No state but the saved affects it."""
        rng = random.Random(f"{self.seed} {index}")
        return self._draw(rng, newest=rng.random() < _NEWEST_SHARE)

    def update(self, correct: int, total: int) -> None:
        """Record one step's results on the newest level."""
        if total:
            self.accuracy += (1 - (1 - 1 / _MEMORY_IN_ROWS) ** total) * (correct / total - self.accuracy)
        if self.accuracy >= self.threshold and self.level < self.num_levels:
            # Half, so that a level which is already known is passed in a few steps, but not on one lucky batch.
            self.level, self.accuracy = self.level + 1, self.accuracy / 2

    def node_budget(self) -> int | None:
        """Nodes to train with at this level, or None to leave the model's own budget."""
        return None

    def begin_step(self, step: int) -> int | None:
        """Prepare an optimiser step's draws, and return their node budget."""
        return self.node_budget()

    @abstractmethod
    def _draw(self, rng: random.Random, newest: bool) -> tuple[Mapping[str, Any], bool]: ...


class TaskCurriculum(Curriculum):
    """The level is the size of freshly generated problems.

    Args:
        replay: Share of the steps that go back to a random size up to the level, with that size's smaller budget. In a
            long search little gradient reaches the first nodes, which short ones keep in training.
    """

    def __init__(self, task: Task, size: int, threshold: float, seed: int, level: int, replay: float = 0.0) -> None:
        super().__init__(size, threshold, seed, level)
        self.task, self.replay = task, replay
        self._size = level

    def node_budget(self) -> int:
        return self.task.node_budget(self.level)

    def begin_step(self, step: int) -> int:
        rng = random.Random(f"{self.seed} step {step}")
        self._size = rng.randint(self.task.min_size, self.level) if rng.random() < self.replay else self.level
        return self.task.node_budget(self._size)

    def _draw(self, rng: random.Random, newest: bool) -> tuple[Mapping[str, Any], bool]:
        difficulties = self.task.difficulties(self._size)
        difficulty = difficulties[-1] if newest else rng.choice(difficulties)
        example = self.task.sample_split(rng, difficulty, self._size, "train")
        if (practice := self.task.practice(rng, example)) is not None:
            return practice, False
        return example, self._size == self.level and difficulty == difficulties[-1]


class ColumnCurriculum(Curriculum):
    """Each distinct value of a column is a level."""

    def __init__(self, rows: Sequence[Mapping[str, Any]], column: str, threshold: float, seed: int) -> None:
        values = []
        for index, row in enumerate(rows):
            if not isinstance(row.get(column), Integral):
                raise ValueError(
                    f"{place_of(row, index)}: the `curriculum_column` {column!r} must hold an integer, but is "
                    f"{row.get(column)!r}. Fill it in, or name another column."
                )
            values.append(row[column])
        self._rows = rows
        self._order = sorted(range(len(values)), key=values.__getitem__)
        values.sort()
        self._ends = [0, *(bisect_right(values, value) for value in sorted(set(values)))]
        super().__init__(len(self._ends) - 1, threshold, seed)

    def _draw(self, rng: random.Random, newest: bool) -> tuple[Mapping[str, Any], bool]:
        start, end = self._ends[self.level - 1 : self.level + 1]
        rank = rng.randrange(start if newest else 0, end)
        return self._rows[self._order[rank]], rank >= start


class ShortFirst(Curriculum):
    """Draws from the shortest rows, and then from more and more. It has one level.

    A short prompt has fewer wrong turns, so a search starts to learn sooner, and each step is cheaper. The rows of
    `one_wording` are favoured, less and less, until their `accuracy` reaches the `threshold`.

    Args:
        progress: From a step's number, how much of the widening is done.
    """

    def __init__(
        self, rows: Sequence[Any], lengths: Sequence[int], threshold: float, seed: int, progress: Callable[[int], float]
    ) -> None:
        super().__init__(1, threshold, seed)
        self._rows, self._progress = rows, progress
        # Rows of one length come in a random order, or the start of a sorted file would be favoured.
        shuffled = random.Random(seed).sample(range(len(rows)), len(rows))
        self._order, self._count = sorted(shuffled, key=lengths.__getitem__), len(rows)
        self._favoured, self._favour = one_wording(rows, self._order, _FEWEST_ROWS), 0.0

    def begin_step(self, step: int) -> None:
        done = self._progress(step) ** 2
        share = _FIRST_SHARE + (1 - _FIRST_SHARE) * done
        self._count = min(max(round(share * len(self._rows)), _FEWEST_ROWS), len(self._rows))
        self._favour = 1 - done if self._favoured and self.accuracy < self.threshold else 0

    def _draw(self, rng: random.Random, newest: bool) -> tuple[Mapping[str, Any], bool]:
        if rng.random() < self._favour:
            return self._rows[rng.choice(self._favoured)], True
        return self._rows[self._order[rng.randrange(self._count)]], False


def final_size(args: SearchTrainingArguments, task: Task) -> int:
    return args.task_size or task.default_size


def data_seed(args: SearchTrainingArguments) -> int:
    return args.seed if args.data_seed is None else args.data_seed


def build_curriculum(args: SearchTrainingArguments, task: Task | None, rows: Any) -> Curriculum | None:
    """For a `task` that generates the rows, or for `rows` if a column orders them."""
    seed = data_seed(args)
    if task is not None:
        if args.curriculum_column is not None or args.max_steps < 0:
            raise ValueError("A task has no columns and no epochs. Leave out `curriculum_column` and set `max_steps`.")
        size = final_size(args, task)
        level, replay = (min(task.min_size, size), args.curriculum_replay) if args.curriculum else (size, 0.0)
        return TaskCurriculum(task, size, args.curriculum_threshold, seed, level, replay)
    if rows is None:
        raise ValueError("There is nothing to train on. Pass `train_dataset` or `task`.")
    if args.task_size is not None:
        raise ValueError("`task_size` has no effect, because the training rows are given. Leave it out.")
    if args.curriculum_column is None:
        return None
    if not (args.curriculum and hasattr(rows, "__len__")):
        raise ValueError("`curriculum_column` needs `curriculum` on, and a data set that is not streamed.")
    return ColumnCurriculum(rows, args.curriculum_column, args.curriculum_threshold, seed)
