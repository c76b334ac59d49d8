"""Keeps the prompts that are scored apart from those that are learned."""

from collections.abc import Iterable, Mapping, Sequence
from hashlib import blake2b
from typing import Any

import numpy as np

from .rows import logger, place_of
from .store import RowStore

MIN_PROMPTS_TO_SPLIT = 20
MAX_VALIDATION_PROMPTS = 1000


def text_hash(text: Any) -> int:
    return int.from_bytes(blake2b(str(text).encode(errors="replace"), digest_size=8).digest(), signed=True)


def prompt_hash(row: Mapping[str, Any]) -> int:
    """Equal for prompts that differ only in letter case or spacing."""
    return text_hash(" ".join(str(row.get("prompt", row.get("text"))).casefold().split()))


def prompt_hashes(rows: Iterable[Mapping[str, Any]]) -> np.ndarray:
    return np.fromiter(map(prompt_hash, rows), np.int64)


def split_validation(rows: RowStore, fraction: float) -> tuple[RowStore, RowStore | None, np.ndarray]:
    """Hold out the prompts with the lowest hashes, so that neither a seed nor the rows' order changes which.

    Returns the rows that are kept, those that are held out, and the `prompt_hashes` of the kept ones.
    """
    hashes = prompt_hashes(rows)
    distinct = np.unique(hashes)
    if len(distinct) < MIN_PROMPTS_TO_SPLIT:
        logger.warning(f"There are fewer than {MIN_PROMPTS_TO_SPLIT} prompts, so none is held out for validation.")
        return rows, None, hashes
    count = min(max(round(fraction * len(distinct)), 1), MAX_VALIDATION_PROMPTS, len(distinct) - 1)
    held_out = hashes < distinct[count]
    logger.warning(
        f"Holding out {held_out.sum()} of {len(rows)} rows for validation. --validation_fraction 0 trains on them all."
    )
    return rows.select(~held_out), rows.select(held_out), hashes[~held_out]


def warn_of_overlap(trained_on: np.ndarray, rows: Sequence[Mapping[str, Any]], name: str) -> None:
    """`trained_on` holds the `prompt_hashes` of the training rows."""
    (seen,) = np.isin(prompt_hashes(rows), trained_on).nonzero()
    if len(seen):
        logger.warning(
            f"{len(seen)} of {len(rows)} {name} prompts also occur in the training data (first: "
            f"{place_of(rows[int(seen[0])], int(seen[0]))}), so the score flatters the model."
        )
