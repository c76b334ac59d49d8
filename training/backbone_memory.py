"""Keeps what a frozen backbone made of each training row, so that it reads the row once."""

from collections.abc import Callable, Mapping
from time import process_time
from typing import Any

import torch
from transformers.utils import logging

from ..checkpoint.parts import part_modules
from ..search.pointer.backbone import unread_states

logger = logging.get_logger(f"transformers.{__name__}")

_MOST_BYTES = 2**31
# Under a time limit, the backbone gets this share of the time. The first seconds are free, so a small one reads all.
_READING_SHARE, _FREE_SECONDS = 0.5, 5.0


def has_frozen_backbone(model: Any) -> bool:
    """And a pointer search, which alone leaves the backbone's states as they are."""
    if not getattr(model.config, "corrects_backbone", False):
        return False
    return not any(weight.requires_grad for part in part_modules(model, "output") for weight in part.parameters())


class BackboneMemory:
    """Rows that come once it is full are read again each time.

    Args:
        read: The model's `read_backbone`.
        is_rationed: Rows that the backbone has no time for train the search without it.

    Attributes:
        num_read: How many times it has read a row.
    """

    def __init__(self, read: Callable[..., torch.Tensor], is_rationed: bool = False) -> None:
        self._read, self._is_rationed = read, is_rationed
        self._rows: dict[bytes, torch.Tensor] = {}
        self.num_read = self._bytes = 0
        self._start, self._seconds = process_time(), 0.0

    def recall(self, batch: Mapping[str, Any]) -> torch.Tensor:
        """The `backbone_states` of a batch."""
        ids, labels = batch["input_ids"], batch["labels"]
        mask = batch.get("attention_mask", torch.ones_like(ids)).bool()
        keys = [
            each[:, real].cpu().numpy().tobytes()
            for each, real in zip(torch.stack([ids, labels], 1), mask, strict=True)
        ]
        known = {key: self._rows[key] for key in keys if key in self._rows}
        missing = list({key: row for row, key in enumerate(keys) if key not in known}.values())
        # A CPU gains nothing from a batch of long rows, and would pay for its padding.
        for rows in [[row] for row in missing] if ids.device.type == "cpu" else filter(None, [missing]):
            if not self._has_time():
                break
            start = process_time()
            for row, states in zip(rows, self._read(ids[rows], mask[rows], labels=labels[rows]), strict=True):
                known[keys[row]] = self._keep(keys[row], states[mask[row]].cpu())
            self._seconds += process_time() - start

        states = unread_states(mask)
        for row, key in enumerate(keys):
            if key in known:
                states[row, mask[row]] = known[key].to(states.device)
        return states

    def _keep(self, key: bytes, states: torch.Tensor) -> torch.Tensor:
        self.num_read += 1
        if self._bytes < _MOST_BYTES:
            self._rows[key], self._bytes = states, self._bytes + states.nbytes
        return states

    def _has_time(self) -> bool:
        if not self._is_rationed or self._seconds < _FREE_SECONDS + _READING_SHARE * (process_time() - self._start):
            return True
        logger.warning_once(
            "The backbone is too slow to read every row in `max_cpu_minutes`. It gets half of the time, and the search "
            "learns from the other rows without it. With no time limit, it reads them all."
        )
        return False
