"""A run's life in `output_dir`: it takes the folder, resumes, saves checkpoints and finishes."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import gather_object
from torch.distributed.fsdp import FSDPModule
from torch.distributed.tensor import DTensor
from transformers import EarlyStoppingCallback
from transformers.trainer_utils import TrainOutput
from transformers.utils import logging

from ..checkpoint.adapters import holds_weights
from . import checkpoints, run_directory
from .arguments import SearchTrainingArguments
from .glances import Glances
from .publishing import PublishingTrainer
from .run_state import RunState

logger = logging.get_logger(f"transformers.{__name__}")


class ResumingTrainer(PublishingTrainer):
    """Resumes by itself, and neither deletes nor writes over a checkpoint folder that is not its own."""

    args: SearchTrainingArguments
    _run: RunState
    _glances: Glances
    _resumed_from: Path | None = None

    def _prepare_run(self) -> None:
        """Check the data, and give `_run` its curriculum and its settings."""
        raise NotImplementedError

    def train(self, resume_from_checkpoint: str | bool | None = None, *args: Any, **kwargs: Any) -> TrainOutput:
        """As `Trainer.train`. Left at None, `resume_from_checkpoint` is the last whole checkpoint, if there is one."""
        with self._trained(resume_from_checkpoint, *args, **kwargs) as output:
            if self.args.push_to_hub and self.eval_dataset is not None and not self._current_metrics():
                self.evaluate()
        if self.args.push_to_hub:
            self.push_to_hub()
        return output

    @contextmanager
    def _trained(self, requested: str | bool | None, *args: Any, **kwargs: Any) -> Iterator[TrainOutput]:
        """Train and save. Until the body has ended, the folder stays locked and the run can be resumed."""
        requested = self.args.resume_from_checkpoint if requested is None else requested
        with ExitStack() as held:

            def lock() -> None:
                if self.is_world_process_zero():
                    held.enter_context(run_directory.lock(self._output_dir))

            self._on_saving_processes(lock)
            run_directory.refuse_legacy_run(self.args)
            self._prepare_run()
            checkpoint, is_saved = self._take_folder(requested), False
            try:
                output = self._with_run_metrics(super().train(checkpoint, *args, **kwargs))
                self._check_weights()
                with self._explain_failed_save():
                    self._save_without_upload()
                    self.save_state()
                    self.create_model_card()
                is_saved = True
                yield output
                self._on_saving_processes(lambda: self._finish(output))
            except BaseException as error:
                # A run that diverged would do so again.
                if not isinstance(error, FloatingPointError):
                    error.add_note(run_directory.how_to_go_on(self.args, requested, is_saved))
                raise

    def _on_saving_processes(self, action: Callable[[], Any]) -> list[Any]:
        """Every process waits for the results, and raises if `action` did, so that none hangs."""
        outcomes = []
        try:
            if self.args.should_save:
                outcomes.append(action())
        except OSError as error:
            outcomes.append(error)
        outcomes = gather_object(outcomes)
        for outcome in outcomes:
            if isinstance(outcome, OSError):
                raise outcome
        return outcomes

    # Starting

    def _take_folder(self, requested: str | bool | None) -> str | None:
        """The checkpoint to resume from. Nothing is removed before it has been found sound."""
        folder, overwrite = self._output_dir, self.args.overwrite_output_dir
        checkpoint, *_ = self._on_saving_processes(
            lambda: run_directory.starting_checkpoint(folder, requested, overwrite)
        )
        self._resumed_from = None if checkpoint is None else Path(checkpoint).resolve()
        if checkpoint is not None:
            # A run that resumes from elsewhere would rotate the checkpoints of the one that is here away.
            if not overwrite and (last := checkpoints.last_whole(folder)) is not None:
                self._saved_callbacks(str(last))
            self._restore_run(checkpoint)
        resumes_here = checkpoint is not None and Path(checkpoint).parent.resolve() == folder.resolve()
        self.accelerator.wait_for_everyone()
        self._on_saving_processes(lambda: run_directory.clear(folder, keep_whole=resumes_here or not overwrite))
        return checkpoint

    def _saved_callbacks(self, checkpoint: str) -> dict[str, Any]:
        """Their states. Raises unless the checkpoint belongs to a run like this one."""
        state = checkpoints.read_state(checkpoint)
        if state is None:
            raise checkpoints.damaged(checkpoint, "it has no readable trainer state")
        saved = state["stateful_callbacks"]
        if RunState.__name__ not in saved:
            raise ValueError(f"{checkpoint} was not saved by SearchTrainer. Load it as the model of a new run instead.")
        self._run.check_settings(saved[RunState.__name__], checkpoint)
        return saved

    def _restore_run(self, checkpoint: str) -> None:
        saved = self._saved_callbacks(checkpoint)
        if not (self.is_fsdp_enabled or self.is_deepspeed_enabled):
            checkpoints.check_resumable(checkpoint)
        self._run.restore(saved[RunState.__name__])
        for callback in self._early_stopping():
            # Or a run that has already stopped early would go on.
            if isinstance(state := saved.get(type(callback).__name__), dict):
                vars(callback).update(state["attributes"])
        logger.warning(f"Resuming from {checkpoint}.")

    @contextmanager
    def _keeping_run_state(self) -> Iterator[None]:
        # Trainer would replace the run's state with a new object. `_restore_run` has already filled this one.
        saved: Any = self.state.stateful_callbacks
        watched = saved.pop(RunState.__name__).get("watched")
        yield
        # Not the saved settings, which may hold a token if an earlier release wrote them.
        saved[RunState.__name__] = self._run.state()
        self._find_best_checkpoint()
        is_usable = self.state.best_model_checkpoint is not None and watched == self._run.watched
        if self.args.metric_for_best_model is None and not is_usable:
            self._forget_best_checkpoint()

    def _forget_best_checkpoint(self) -> None:
        self.state.best_metric = self.state.best_global_step = self.state.best_model_checkpoint = None

    def _find_best_checkpoint(self) -> None:
        """Trainer looks where the run was when it was saved, but the run may have been moved or copied since."""
        state = self.state
        if state.best_global_step is None or self._resumed_from is None:
            return
        name = f"checkpoint-{state.best_global_step}"
        places = [self._resumed_from.with_name(name), *map(Path, filter(None, [state.best_model_checkpoint]))]
        if state.best_global_step == state.global_step:
            places.insert(0, self._resumed_from)
        state.best_model_checkpoint = next((str(path) for path in places if checkpoints.read_state(path)), None)
        if state.best_model_checkpoint is not None or not self.args.load_best_model_at_end:
            return
        if self._has_finished() and holds_weights(self._output_dir):
            raise FileNotFoundError(
                f"The run's best weights were in {places[0]}, which is gone, so resuming would replace the model in "
                f"{self._output_dir} with worse ones. Put that folder back, or use the model as it is."
            )
        logger.warning(f"The best weights so far were in {places[0]}, which is gone. The best from now on are kept.")
        self._forget_best_checkpoint()

    # Finishing

    def _early_stopping(self) -> list[EarlyStoppingCallback]:
        return [callback for callback in self.callback_handler.callbacks if isinstance(callback, EarlyStoppingCallback)]

    def _has_finished(self) -> bool:
        """Other callbacks stop a run to pause it, as on a signal from a scheduler, and it must then resume."""
        stopped_early = any(
            callback.early_stopping_patience_counter >= callback.early_stopping_patience
            for callback in self._early_stopping()
        )
        return stopped_early or self.state.global_step >= self.state.max_steps or self._run.has_ended

    def _has_steps_left(self) -> bool:
        return self._resumed_from is None or not self._has_finished()

    @contextmanager
    def _choosing_weights(self) -> Iterator[None]:
        """If no metric picks them, a run ends with its last weights, unless these are clearly worse than its best."""
        is_asked = self.args.load_best_model_at_end
        if self.args.metric_for_best_model is None and self._has_finished():
            self.args.load_best_model_at_end = self._glances.has_fallen(self.state)
            if not self.args.load_best_model_at_end:
                self._forget_best_checkpoint()
        self._ends_with_best_weights = self.args.load_best_model_at_end
        # Scoring leaves some weights gathered, and a checkpoint loads only into shards.
        for module in self.model.modules():
            if isinstance(module, FSDPModule):
                module.reshard()
        try:
            yield
        finally:
            self.args.load_best_model_at_end = is_asked

    def _with_run_metrics(self, output: TrainOutput) -> TrainOutput:
        output.metrics.update(train_cpu_seconds=self._run.cpu_seconds, train_steps=output.global_step)
        if self._run.curriculum is not None and not self.args.short_first_steps:
            output.metrics["curriculum_level"] = self._run.curriculum.level
        if output.global_step > self._run.first_step:
            return output
        # Trainer gives 0 as the mean loss of no steps.
        del output.metrics["train_loss"]
        return output._replace(training_loss=math.nan)

    def _finish(self, output: TrainOutput) -> None:
        if self._has_finished():
            with self._explain_failed_save():
                if self.is_world_process_zero():
                    run_directory.write_results(self._output_dir, output.metrics)
            checkpoints.rotate(self._output_dir, self.args.save_total_limit, [self.state.best_model_checkpoint])

    # Saving

    def _write_checkpoint(self, folder: Path, write: Callable[[], None]) -> None:
        self._check_weights()
        checkpoint = folder / f"checkpoint-{self.state.global_step}"
        if checkpoint.resolve() == self._resumed_from:
            return
        with self._explain_failed_save():
            self._run.owes_checkpoint = not all(self._on_saving_processes(lambda: checkpoints.begin_save(checkpoint)))
        if self._run.owes_checkpoint:
            if self.state.best_global_step == self.state.global_step:
                # Trainer would take that folder for the best model.
                raise FileExistsError(f"The best model so far belongs in {checkpoint}, which is taken. Rename that.")
            logger.warning(f"{checkpoint} is taken, so the checkpoint is put off by a step.")
            return
        with self._explain_failed_save(checkpoint), self._without_stock_rotation():
            write()
        if self.args.should_save:
            checkpoints.end_save(checkpoint)
            protected = [checkpoint, self.state.best_model_checkpoint]
            checkpoints.rotate(folder, self.args.save_total_limit, protected)

    @contextmanager
    def _without_stock_rotation(self) -> Iterator[None]:
        """Trainer counts and deletes every folder whose name starts with `checkpoint-`, whoever made it."""
        limit, self.args.save_total_limit = self.args.save_total_limit, None
        try:
            yield
        finally:
            self.args.save_total_limit = limit

    @contextmanager
    def _explain_failed_save(self, partial: Path | None = None) -> Iterator[None]:
        """`partial` is the checkpoint being written, which is removed to give its space back."""
        try:
            yield
        # A full disk reaches us as torch's, safetensors' or the tokenizer library's own error, and that one is bare.
        except Exception as error:
            if partial is not None and self.args.should_save and not checkpoints.is_whole(partial):
                checkpoints.remove(partial)
            raise OSError(f"Saving in {self._output_dir} failed ({error}). If the disk is full, make room.") from error

    def _check_weights(self) -> None:
        shards = (weight.to_local() if isinstance(weight, DTensor) else weight for weight in self.model.parameters())
        spoilt = torch.tensor(sum(not shard.isfinite().all() for shard in shards), device=self.args.device)
        if self.accelerator.reduce(spoilt):
            raise self._diverged(f"The weights are not finite after step {self.state.global_step}")

    def _diverged(self, what: str) -> FloatingPointError:
        checkpoint = checkpoints.last_whole(self._output_dir)
        kept = f"The last good checkpoint is {checkpoint}" if checkpoint else "No checkpoint had been saved yet"
        if any(weight.dtype == torch.float16 for weight in self.model.parameters()):
            advice = (
                "Weights in float16 have too little range to train. Load the model with `dtype` bfloat16 or float32"
            )
        elif self.accelerator.mixed_precision == "fp16":
            advice = "Train with `bf16` in place of `fp16`, or with a lower `learning_rate`"
        else:
            advice = "Train with a lower `learning_rate`"
        return FloatingPointError(f"{what}, so the run has stopped. {kept}. {advice}, in a new `output_dir`.")
