"""The `checkpoint-N` folders of a run. Only those that provably are `SearchTrainer`'s own are ever changed."""

import json
import os
import re
import shutil
import zipfile
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from .run_state import RunState

# Trainer writes this last of a checkpoint's files.
_STATE_NAME = "trainer_state.json"
# In a checkpoint while it is written or removed. Trainer's `enable_jit_checkpoint` uses the same name.
_INCOMPLETE_NAME = "checkpoint-is-incomplete.txt"


def numbered(output_dir: Path) -> list[Path]:
    """Everything that is named like a checkpoint, highest step first."""
    found = [path for path in output_dir.glob("checkpoint-*") if re.fullmatch(r"checkpoint-\d+", path.name)]
    return sorted(found, key=lambda path: -int(path.name.removeprefix("checkpoint-")))


def read_state(checkpoint: str | os.PathLike) -> dict[str, Any] | None:
    """A checkpoint's trainer state, or None if it has none that can be read."""
    try:
        return json.loads(Path(checkpoint, _STATE_NAME).read_text(encoding="utf-8"))
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None


def is_whole(checkpoint: Path) -> bool:
    """`SearchTrainer` saved it, under this name. A copy under another name is the user's."""
    state = read_state(checkpoint) or {}
    is_named_so = checkpoint.name == f"checkpoint-{state.get('global_step')}"
    return is_named_so and RunState.__name__ in (state.get("stateful_callbacks") or {})


def is_own(checkpoint: Path) -> bool:
    """Whole, or marked by a save that was cut short. Without the mark, a torn save looks like a user's model."""
    return not checkpoint.is_symlink() and (is_whole(checkpoint) or (checkpoint / _INCOMPLETE_NAME).exists())


def last_whole(output_dir: Path) -> Path | None:
    return next(filter(is_whole, numbered(output_dir)), None)


def begin_save(checkpoint: Path) -> bool:
    """Mark the folder as incomplete, or return False if it holds something that must not be written over."""
    is_empty = checkpoint.is_dir() and not any(checkpoint.iterdir())
    if os.path.lexists(checkpoint) and not (is_empty or is_own(checkpoint)):
        return False
    checkpoint.mkdir(parents=True, exist_ok=True)
    (checkpoint / _INCOMPLETE_NAME).touch()
    # Or a kill could leave old and new files that pass for a whole.
    (checkpoint / _STATE_NAME).unlink(missing_ok=True)
    return True


def end_save(checkpoint: Path) -> None:
    (checkpoint / _INCOMPLETE_NAME).unlink(missing_ok=True)


def remove(checkpoint: Path) -> None:
    """If it is our own. The mark goes last, so that what a kill leaves is still known to be ours."""
    if is_own(checkpoint) and begin_save(checkpoint):
        for path in [path for path in checkpoint.iterdir() if path.name != _INCOMPLETE_NAME]:
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()
        shutil.rmtree(checkpoint)


def rotate(output_dir: Path, limit: int | None, protected: list[str | Path | None]) -> None:
    """Remove our oldest checkpoints until `limit` are left, but none of `protected`. 0 and None keep all."""
    kept = {Path(path).resolve() for path in protected if path is not None}
    others = [path for path in numbered(output_dir) if is_own(path) and path.resolve() not in kept]
    for checkpoint in others[max(limit - len(kept), 0) :] if limit else ():
        remove(checkpoint)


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
            raise damaged(checkpoint, f"{pattern} is missing or cut short")


def _is_safetensors(path: Path) -> bool:
    try:
        with safe_open(path, "pt"):
            return True
    except SafetensorError:
        return False


def damaged(checkpoint: str, cause: str) -> OSError:
    return OSError(
        f"Cannot resume from {checkpoint}, which is damaged: {cause}. Delete that folder to resume from the checkpoint "
        "before it, or set `overwrite_output_dir` to start afresh."
    )
