"""What `output_dir` holds: nothing yet, an interrupted run, or a finished one."""

import json
import os
import re
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from transformers.utils import logging

from .arguments import SearchTrainingArguments

logger = logging.get_logger(f"transformers.{__name__}")

# Written last, so it is there only if the model beside it is whole.
RESULTS_NAME = "train_results.json"
# Trainer writes this last of a checkpoint's files.
_STATE_NAME = "trainer_state.json"


def _checkpoints(output_dir: Path) -> list[Path]:
    """Newest first."""
    found = [path for path in output_dir.glob("checkpoint-*") if re.fullmatch(r"checkpoint-\d+", path.name)]
    return sorted(found, key=lambda path: -int(path.name.removeprefix("checkpoint-")))


def read_state(checkpoint: str | os.PathLike) -> dict[str, Any] | None:
    """A checkpoint's trainer state, or None if its save was cut short."""
    try:
        return json.loads(Path(checkpoint, _STATE_NAME).read_text(encoding="utf-8"))
    except (FileNotFoundError, ValueError):
        return None


def last_whole_checkpoint(output_dir: str | os.PathLike) -> str | None:
    for checkpoint in _checkpoints(Path(output_dir)):
        if read_state(checkpoint) is not None:
            return str(checkpoint)
        logger.warning(f"Passing over {checkpoint}, whose save was cut short.")
    return None


def starting_checkpoint(args: SearchTrainingArguments, requested: str | bool | None) -> str | None:
    """The checkpoint that a run continues from, or None to start afresh. `requested` is as in `Trainer.train`."""
    output_dir = str(args.output_dir)
    requested = args.resume_from_checkpoint if requested is None else requested
    if not args.overwrite_output_dir:
        _check_not_finished(output_dir)
    elif not requested:
        if args.should_save:
            _clear_run(output_dir)
        return None
    if requested and requested is not True:
        return str(requested)
    checkpoint = last_whole_checkpoint(output_dir)
    if requested and checkpoint is None:
        raise FileNotFoundError(f"There is no checkpoint in {output_dir} to resume from.")
    if requested is False and checkpoint is not None:
        raise FileExistsError(
            f"{checkpoint} is part of an interrupted run. Resume it, or set `overwrite_output_dir` to start afresh."
        )
    return checkpoint


def _check_not_finished(output_dir: str | os.PathLike) -> None:
    path = Path(output_dir)
    if path.is_file():
        raise NotADirectoryError(f"`output_dir` is {path}, which is a file. Name a folder.")
    if (path / RESULTS_NAME).exists() or ((path / "config.json").exists() and not _checkpoints(path)):
        raise FileExistsError(
            f"{path} already holds a finished run or a model. Choose another `output_dir`, or set "
            "`overwrite_output_dir` to replace it."
        )


def check_resumable(checkpoint: str) -> None:
    """Trainer would pass over a missing file without a word, and go on with a fresh optimiser or generator."""
    for pattern, opens in {
        "*.safetensors": _is_safetensors,
        "optimizer.pt": zipfile.is_zipfile,
        "scheduler.pt": zipfile.is_zipfile,
        "rng_state*.pth": zipfile.is_zipfile,
    }.items():
        files = list(Path(checkpoint).glob(pattern))
        if not files or not all(map(opens, files)):
            raise damaged_checkpoint(checkpoint, f"{pattern} is missing or cut short")


def _is_safetensors(path: Path) -> bool:
    try:
        with safe_open(path, "pt"):
            return True
    except SafetensorError:
        return False


def damaged_checkpoint(checkpoint: str, cause: str) -> OSError:
    return OSError(
        f"Cannot resume from {checkpoint}, which is damaged: {cause}. Delete that folder to resume from the checkpoint "
        "before it, or set `overwrite_output_dir` to start afresh."
    )


def remove_unfinished(output_dir: Path) -> None:
    """Trainer keeps the newest folders, and could delete the last whole checkpoint to keep one that was cut short."""
    for checkpoint in _checkpoints(output_dir):
        if read_state(checkpoint) is None:
            shutil.rmtree(checkpoint)


def mark_unfinished(checkpoint: Path) -> None:
    """Before a checkpoint is written over, so that a kill cannot leave old and new files that pass for a whole."""
    (checkpoint / _STATE_NAME).unlink(missing_ok=True)


def write_results(output_dir: Path, metrics: dict[str, Any]) -> None:
    partial = output_dir / f"_{RESULTS_NAME}"
    partial.write_text(json.dumps(metrics, indent=2) + "\n")
    partial.replace(output_dir / RESULTS_NAME)


@contextmanager
def explain_failed_save(output_dir: Path, partial: Path | None = None) -> Iterator[None]:
    """`partial` is the checkpoint being written, which is removed to give its space back."""
    try:
        yield
    # A full disk reaches us as torch's, safetensors' or the tokenizer library's own error, and that one is bare.
    except Exception as error:
        if partial is not None and read_state(partial) is None:
            shutil.rmtree(partial, ignore_errors=True)
        last = last_whole_checkpoint(output_dir)
        kept = f"It resumes from {last}, which is whole" if last else "No checkpoint had been saved yet"
        raise OSError(
            f"Saving in {output_dir} failed ({error}). If the disk is full, make room and start the run again. {kept}."
        ) from error


def _clear_run(output_dir: str | os.PathLike) -> None:
    """Remove what would be mistaken for the new run's own. The old model stays until the new one replaces it."""
    for checkpoint in _checkpoints(Path(output_dir)):
        shutil.rmtree(checkpoint)
    Path(output_dir, RESULTS_NAME).unlink(missing_ok=True)
