"""The private members of `Trainer` and of TRL's trainers that we override or call. No public hook does their jobs.

Each override only hands over to a method of ours. `tests/training/test_internals.py` says what relies on each.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn
from torch.utils.data import DataLoader, SequentialSampler
from transformers import Trainer
from transformers.trainer_utils import TrainOutput


class TrainerHooks(Trainer):
    # `SearchTrainer` defines these.
    _rows_to_score: Callable[[Any], Any]
    _measurable: Callable[[Any], Any]
    _shuffle_epoch: Callable[[Any, int], None]
    # `ResumingTrainer` defines these.
    _has_steps_left: Callable[[], bool]
    _keeping_run_state: Callable[[], AbstractContextManager]
    _choosing_weights: Callable[[], AbstractContextManager]
    _without_stock_rotation: Callable[[], AbstractContextManager]
    _write_checkpoint: Callable[[Path, Callable[[], None]], None]
    # `PublishingTrainer` defines this.
    _write_model: Callable[[str | None, bool], None]

    _train_sampler: Any = None

    # Data

    def _get_dataloader(self, dataset: Any, *args: Any, **kwargs: Any) -> DataLoader:
        rows = dataset if kwargs.get("is_training") else self._rows_to_score(dataset)
        return super()._get_dataloader(rows, *args, **kwargs)

    def _get_train_sampler(self, train_dataset: Any = None) -> Any:
        rows = self.train_dataset if train_dataset is None else train_dataset
        self._train_sampler = super()._get_train_sampler(self._measurable(rows))
        return self._train_sampler

    def _get_eval_sampler(self, eval_dataset: Any) -> Any:
        return super()._get_eval_sampler(self._measurable(eval_dataset))

    def _loader_in_order(self, rows: Any) -> DataLoader:
        return self._get_dataloader(rows, "test", self.args.eval_batch_size, SequentialSampler)

    @property
    def _batch_size_in_use(self) -> int:
        """`auto_find_batch_size` may have made it less than the arguments'."""
        return self._train_batch_size

    # The loop

    def _run_epoch(self, *args: Any, **kwargs: Any) -> None:
        # Trainer takes a step before it asks whether to stop, even from a run's final checkpoint.
        if self._has_steps_left():
            self._shuffle_epoch(self._train_sampler, kwargs["epoch"])
            super()._run_epoch(*args, **kwargs)
        else:
            self.control.should_training_stop = True

    def _use_schedule_once(self, schedule: Any) -> None:
        """The next `train()` makes a new one, as it does with Trainer's own."""
        self.lr_scheduler, self._created_lr_scheduler = schedule, True

    def _load_callback_state(self) -> None:
        with self._keeping_run_state():
            super()._load_callback_state()

    def _finalize_training(self, *args: Any, **kwargs: Any) -> TrainOutput:
        with self._choosing_weights(), self._without_stock_rotation():
            return super()._finalize_training(*args, **kwargs)

    # Saving

    def _save_checkpoint(self, model: nn.Module, trial: Any) -> None:
        self._write_checkpoint(Path(self._get_output_dir(trial)), partial(super()._save_checkpoint, model, trial))

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """Checkpoints hold an adapter alone. `output_dir` gets the merged model, with the adapter in a subfolder."""
        self._write_model(output_dir, not _internal_call)

    def _save_as_trainer_does(self, output_dir: str | None, may_upload: bool) -> None:
        super().save_model(output_dir, _internal_call=not may_upload)


class UploadHooks(Trainer):
    # `UploadingTrainer` defines this.
    _upload_checkpoint: Callable[[Path], None]

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        self._upload_checkpoint(Path(checkpoint_folder))

    def _save_without_upload(self) -> None:
        self.save_model(_internal_call=True)


class SFTHooks:
    """Goes before `SFTTrainer` among the bases. It is no subclass, so that this file needs no TRL."""

    _encode_rows: Callable[[Any, Any, Any, Any, str], Any]

    def _prepare_dataset(
        self, dataset: Any, processing_class: Any, args: Any, packing: bool, formatting_func: Any, dataset_name: str
    ) -> Any:
        rows = self._encode_rows(dataset, processing_class, args, formatting_func, dataset_name)
        return super()._prepare_dataset(rows, processing_class, args, packing, None, dataset_name)  # type: ignore[misc]


class DPOHooks:
    """Likewise, before `DPOTrainer`."""

    _encode_rows: Callable[[Any, Any, Any, str], Any]

    def _prepare_dataset(self, dataset: Any, processing_class: Any, args: Any, dataset_name: str) -> Any:
        return self._encode_rows(dataset, processing_class, args, dataset_name)
