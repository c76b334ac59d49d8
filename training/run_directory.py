"""What `output_dir` holds: nothing yet, a run in progress, an interrupted run, or a finished one."""

import json
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from transformers.utils import logging

from ..configuration.legacy import is_legacy
from . import checkpoints
from .arguments import SearchTrainingArguments
from .run_state import RunState

logger = logging.get_logger(f"transformers.{__name__}")

# Written last, so it is there only if the model beside it is whole.
RESULTS_NAME = "train_results.json"
_LOCK_NAME = "_run.lock"


def lock(output_dir: Path) -> Any:
    """A context that holds the folder. The system frees it when the process ends, however it ends."""
    try:
        return FileLock(output_dir / _LOCK_NAME).acquire(timeout=0)
    except Timeout:
        raise FileExistsError(
            f"Another run is training in {output_dir} now. Wait for it to end, or choose another `output_dir`."
        ) from None


def checkpoint_to_resume(args: SearchTrainingArguments) -> Path | None:
    """The whole checkpoint that a run with these arguments would resume from, before the run has checked anything."""
    if isinstance(named := args.resume_from_checkpoint, str):
        return Path(named) if checkpoints.read_state(named) else None
    return None if args.overwrite_output_dir else checkpoints.last_whole(Path(str(args.output_dir)))


def refuse_legacy_run(args: SearchTrainingArguments) -> None:
    """Even with `overwrite_output_dir`, since nothing here could make such a run again."""
    folder = Path(str(args.output_dir))
    unfinished = None if (folder / RESULTS_NAME).exists() else checkpoints.last_whole(folder)
    for checkpoint in filter(None, [unfinished, checkpoint_to_resume(args)]):
        state = (checkpoints.read_state(checkpoint) or {}).get("stateful_callbacks", {}).get(RunState.__name__, {})
        if is_legacy(state.get("settings", {})):
            raise FileExistsError(
                f"{checkpoint} is part of an unfinished run of the pointer search of checkpoint format 1, which this "
                "release cannot train. To finish it, install the release that began it, fd6d41e, and run the same "
                "command. To train today's search, choose another `output_dir`."
            )


def starting_checkpoint(output_dir: Path, requested: str | bool | None, overwrite: bool) -> str | None:
    """The checkpoint that a run continues from, or None to start afresh. `requested` is as in `Trainer.train`."""
    last = checkpoints.last_whole(output_dir)
    holds_a_model = (output_dir / "config.json").exists() and last is None
    if not overwrite and (holds_a_model or (output_dir / RESULTS_NAME).exists()):
        raise FileExistsError(
            f"{output_dir} already holds a finished run or a model. Choose another `output_dir`, or set "
            "`overwrite_output_dir` to replace it."
        )
    if requested and requested is not True:
        return str(requested)
    if overwrite and not requested:
        return None
    # The caller refuses another trainer's checkpoint, and says why.
    last = last or next(filter(checkpoints.read_state, checkpoints.numbered(output_dir)), None)
    if requested and last is None:
        raise FileNotFoundError(f"There is no checkpoint in {output_dir} to resume from.")
    if requested is False and last is not None:
        raise FileExistsError(
            f"{last} is part of an interrupted run. Resume it, or set `overwrite_output_dir` to start afresh."
        )
    return None if last is None else str(last)


def clear(output_dir: Path, keep_whole: bool) -> None:
    """Remove what would be mistaken for the new run's own. An old model stays until the new one replaces it."""
    for checkpoint in checkpoints.numbered(output_dir):
        if keep_whole and checkpoints.is_whole(checkpoint):
            continue
        if checkpoints.is_own(checkpoint):
            checkpoints.remove(checkpoint)
        else:
            logger.warning(f"Leaving {checkpoint} as it is: it is no whole checkpoint of this run, and may be yours.")
    (output_dir / RESULTS_NAME).unlink(missing_ok=True)


def discard(output_dir: Path) -> None:
    """Let a new run start here. The old model's files stay until it replaces them, but no longer load."""
    with lock(output_dir):
        clear(output_dir, keep_whole=False)
        (output_dir / "config.json").unlink(missing_ok=True)


def write_results(output_dir: Path, metrics: dict[str, Any]) -> None:
    partial = output_dir / f"_{RESULTS_NAME}"
    partial.write_text(json.dumps(metrics, indent=2) + "\n")
    partial.replace(output_dir / RESULTS_NAME)


def how_to_go_on(args: SearchTrainingArguments, requested: str | bool | None, is_saved: bool) -> str:
    """Advice for a run that has begun and then stopped. `is_saved` says that its final model is in the folder."""
    output_dir = Path(str(args.output_dir))
    last = None if args.save_only_model else checkpoints.last_whole(output_dir)
    if last is not None:
        harmful = ["`overwrite_output_dir`"] * args.overwrite_output_dir
        harmful += ["`resume_from_checkpoint`"] * (bool(requested) and requested is not True)
        without = f" without {' and '.join(harmful)}" if harmful else ""
        return f"Start the run again{without}. It resumes from {last}, which is whole."
    if is_saved:
        return f"Training has ended, and the model is saved in {output_dir}."
    is_taken = (output_dir / "config.json").exists() or checkpoints.last_whole(output_dir) is not None
    return f"There is no checkpoint to resume from. Start the run again{' with `overwrite_output_dir`' * is_taken}."
