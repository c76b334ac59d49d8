"""For `benchmark --learn`: the CPU time that `train` takes until a model is right on 95% of the validation rows."""

import json
import sys
from collections.abc import Iterable, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState

from search_transformer import SearchTrainer
from search_transformer.data.chats import all_turns
from search_transformer.evaluation import generate_answers
from search_transformer.evaluation.advice import spread_sample
from search_transformer.evaluation.metrics import mark
from search_transformer.evaluation.tables import markdown_table, percent
from search_transformer.tasks import get_task

from .action_space import BASELINE_FLAGS
from .train import prepared
from .training_data import TrainingData

_LIKE_POINTER = ["--match_parameters", "--action_space", "pointer", *BASELINE_FLAGS]
LEARNERS = {
    "pointer": ["--action_space", "pointer"],
    "latent": ["--action_space", "latent"],
    "plain": ["--architecture", "plain", *_LIKE_POINTER],
    "continuous": ["--architecture", "continuous", *_LIKE_POINTER],
}
_GOAL, _CHECKED_ROWS, _CHECK_SECONDS = 0.95, 300, 1.0
_GENERATED_ROWS = {"train": 10_000, "validation": _CHECKED_ROWS}


class _Watch(TrainerCallback):
    """Stops a run at the first check that it passes. Its checks do not count as training time."""

    def __init__(self, trainer: SearchTrainer, data: TrainingData) -> None:
        self.trainer, self.data, self.checked_at = trainer, data, 0.0
        self.rows = spread_sample(list(all_turns(data.validation)), _CHECKED_ROWS)

    def accuracy(self, least: float = 0.0) -> float:
        """Counting stops once it is sure to stay below `least`."""
        wrong, answers = 0, generate_answers(self.trainer.model, self.data.tokenizer, self.rows, batch_size=32)
        for row, answer in zip(self.rows, answers, strict=True):
            wrong += not mark([row], [answer.text], self.data.task)[0]
            if 1 - wrong / len(self.rows) < least:
                break
        return 1 - wrong / len(self.rows)

    def on_step_end(self, args: Any, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if (seconds := self.trainer._run.cpu_seconds) >= self.checked_at + _CHECK_SECONDS:
            self.checked_at = seconds
            control.should_training_stop |= self.accuracy(_GOAL) >= _GOAL


def time_to_learn(flags: Sequence[str], minutes: float) -> dict[str, Any]:
    """One run of `train` with these `flags`. `seconds` is None if the time ran out first."""
    with TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        # The rate stays at its peak, as it does in `train` for as long as validation improves.
        length = ["--max_cpu_minutes", str(minutes), "--decay_ratio", "0", "--save_strategy", "no"]
        model, args, data = prepared([*flags, *length, "--disable_tqdm", "--output_dir", folder])
        trainer = SearchTrainer(model, args, None, data.train, None, data.tokenizer, task=data.task)
        trainer.add_callback(watch := _Watch(trainer, data))
        metrics = trainer.train().metrics
    accuracy = watch.accuracy()
    seconds = metrics["train_cpu_seconds"] if accuracy >= _GOAL else None
    return {"seconds": seconds, "most_seconds": 60 * minutes, "steps": metrics["train_steps"], "accuracy": accuracy}


def source_flags(source: str, size: int | None, folder: Path) -> list[str]:
    """For a file, or for a task, whose rows are written to `folder`."""
    if Path(source).suffix or Path(source).exists():
        return ["--train_file", source]
    task, flags = get_task(source), ["--task", source]
    for split, count in _GENERATED_ROWS.items():
        rows = ({"prompt": row.prompt, "completion": row.completion} for row in task.held_out(split, count, size))
        (folder / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        flags += [f"--{split}_file", str(folder / f"{split}.jsonl")]
    return flags


def learning_times(
    source: str, size: int | None, learners: Iterable[str], seeds: Sequence[int], minutes: float, more: Sequence[str]
) -> dict[str, list[dict[str, Any]]]:
    """Each learner's runs, one for each seed. `more` are further flags of `train`."""
    with TemporaryDirectory() as folder:
        flags = [*source_flags(source, size, Path(folder)), *more]
        return {
            name: [time_to_learn([*flags, *LEARNERS[name], "--seed", str(seed)], minutes) for seed in seeds]
            for name in learners
        }


def format_learning(report: dict[str, dict[str, list[dict[str, Any]]]]) -> str:
    def cells(runs: list[dict[str, Any]]) -> list[str]:
        def seconds(value: float | None) -> str:
            return f"over {runs[0]['most_seconds']:g}" if value in (None, float("inf")) else f"{value:.1f}"

        times = [run["seconds"] for run in runs]
        middle = median(float("inf") if each is None else each for each in times)
        columns = map(seconds, times), (str(run["steps"]) for run in runs), (percent(run["accuracy"]) for run in runs)
        return [seconds(middle), *map(", ".join, columns)]

    header = ["rows", "method", "CPU seconds to 95%", "by seed", "steps", "accuracy at the end"]
    rows = [[source, name, *cells(runs)] for source, learners in report.items() for name, runs in learners.items()]
    return markdown_table(header, rows)
