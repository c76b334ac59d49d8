"""What every task provides."""

import random
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

SPLITS = ("train", "validation", "test")
_BUCKETS = 16
_MAX_DRAWS = 10_000


class Example(dict[str, Any]):
    """A row with `prompt`, `completion` and `difficulty`, which can also be read as attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


class Task(ABC):
    """A generator and a verifier. `size` sets how large a problem is; `difficulty` how hard.

    Attributes:
        default_size: Where the curriculum ends, and the size that is scored.
        min_size: Where it starts.
    """

    default_size = 12
    min_size = 1

    def __str__(self) -> str:
        """Names the task in a model card, and tells a resumed run from one on another task."""
        return type(self).__name__

    @abstractmethod
    def sample(self, rng: random.Random, difficulty: int, size: int) -> Example:
        """Draw a problem, using no randomness but `rng`'s."""

    @abstractmethod
    def score(self, example: Mapping[str, Any], answer: str) -> bool:
        """Whether `answer` solves the example's prompt."""

    def difficulties(self, size: int) -> Sequence[Any]:
        """What training and scoring ask `sample` for, from easy to hard. `[None]` leaves the choice to `sample`."""
        return range(1, size + 1)

    def practice(self, rng: random.Random, example: Mapping[str, Any]) -> Example | None:
        """An easier question to train on in the example's place, or None. It is never scored."""
        return None

    def further_scores(self, example: Mapping[str, Any], answer: str) -> dict[str, bool]:
        """Other verdicts on an answer, by name. Reports give their rates beside the accuracy."""
        return {}

    def shortcut(self, example: Mapping[str, Any]) -> str | None:
        """The answer of the best known rule that does not search, or None if the task has none."""
        return None

    def flip(self, rng: random.Random, example: Mapping[str, Any]) -> Example | None:
        """The example with one fact changed so that its answer changes, or None if the task cannot do that."""
        return None

    def texts(self, size: int) -> Iterable[str | Mapping[str, Any]]:
        """Text to build a tokenizer from. It must hold every word that the task can write."""
        rng = random.Random(0)
        return [self.sample_split(rng, rng.choice(self.difficulties(size)), size, "train") for _ in range(2000)]

    def node_budget(self, size: int) -> int:
        """How many nodes a problem of this size gets in training."""
        return size + 1

    def identity(self, example: Mapping[str, Any]) -> str:
        """Equal for two wordings of one problem, which then fall in the same split."""
        return example["prompt"]

    def split_of(self, example: Mapping[str, Any]) -> str:
        """A problem belongs to one split for ever, by a hash, so no test problem can occur in training."""
        return {0: "test", 1: "validation"}.get(zlib.crc32(self.identity(example).encode()) % _BUCKETS, "train")

    def sample_split(self, rng: random.Random, difficulty: int, size: int, split: str) -> Example:
        if split not in SPLITS:
            raise ValueError(f"`split` must be one of {', '.join(SPLITS)}, but is {split!r}.")
        for _ in range(_MAX_DRAWS):
            example = self.sample(rng, difficulty, size)
            if self.split_of(example) == split:
                return example
        raise ValueError(
            f"{type(self).__name__} made no {split} problem of size {size} and difficulty {difficulty} in {_MAX_DRAWS} "
            "draws. Its generator must make more distinct problems."
        )

    def held_out(self, split: str, count: int, size: int | None = None, seed: int = 0) -> list[Example]:
        """`count` problems of one size, whose difficulties take turns."""
        size = self.default_size if size is None else size
        if count < 1 or size < 1:
            raise ValueError(f"The number of problems and their size must be at least 1, but are {count} and {size}.")
        rng = random.Random(f"{split} {seed}")
        difficulties = self.difficulties(size)
        return [self.sample_split(rng, difficulties[index % len(difficulties)], size, split) for index in range(count)]


def check_size(task: str, difficulty: int, size: int, max_size: int) -> None:
    if not 1 <= difficulty <= size <= max_size:
        raise ValueError(
            f"`{task}` needs 1 <= difficulty <= size <= {max_size}, but got difficulty {difficulty} and size {size}."
        )
