"""The OT's keys and values in a stock `DynamicCache` or `StaticCache`.

Nodes and padding sit between the tokens, so the caller's attention mask cannot describe the cache. What each slot holds
is kept as one more cache layer, which beam search then reorders along with the rest.
"""

from typing import Any

import torch
from transformers import Cache, DynamicCache, StaticCache
from transformers.cache_utils import DynamicLayer, StaticLayer


def is_filled(cache: Cache | None) -> bool:
    return cache is not None and bool(cache.get_seq_length() > 0)


def prepare_cache(cache: Any, num_layers: int, extra_slots: int, keeps_answer: bool = False) -> Cache:
    """Ready an empty cache, or a new one, for an OT of `num_layers` layers.

    Args:
        extra_slots: Added to a static cache, whose length counts the caller's columns and not the nodes.
        keeps_answer: Add a layer for `add_answer_slots`.
    """
    cache = DynamicCache() if cache is None else cache
    if type(cache) not in (DynamicCache, StaticCache) or cache.offloading:
        raise ValueError(
            f"The Search Transformer decodes with a plain DynamicCache or StaticCache, but got a "
            f"{type(cache).__name__} or an offloaded cache. Leave `cache` and `cache_implementation` unset."
        )
    cache._num_layers, count = num_layers, num_layers + 1 + keeps_answer
    if type(cache) is DynamicCache:
        cache.layers = [DynamicLayer() for _ in range(count)]
    else:
        # Remembered, or a cache that is reset and used again would grow each time.
        columns = vars(cache).setdefault("_columns", cache.layers[0].max_cache_len)
        cache.layers = [StaticLayer(columns + extra_slots) for _ in range(count)]
    return cache


def add_slots(cache: Any, visible: torch.Tensor, is_token: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Record new slots, and return the same two flags for all filled slots. Each is (batch, slots).

    Args:
        visible: Later tokens may attend to the slot.
        is_token: The slot holds a real token, which advances the position.
    """
    flags = _append(cache, len(cache.layers) - 1, visible[..., None], is_token[..., None])
    return flags[0][..., 0], flags[1][..., 0]


def add_answer_slots(
    cache: Any,
    ids: torch.Tensor,
    real: torch.Tensor,
    states: torch.Tensor | None = None,
    rows: torch.Tensor | None = None,
) -> tuple[torch.Tensor, ...]:
    """Record answer tokens, (batch, slots), and any `states` of theirs, and return the same for all filled slots.

    Args:
        rows: (batch,), in the first call. Each row's prompt, which is returned last.
    """
    numbers = torch.stack([ids, real, 0 * ids if rows is None else rows[:, None].expand_as(ids)], dim=2).float()
    numbers, states = _append(cache, cache._num_layers, numbers, numbers if states is None else states.float())
    return numbers[..., 0].long(), numbers[..., 1].bool(), states, numbers[:, 0, 2].long()


def _append(cache: Any, index: int, keys: torch.Tensor, values: torch.Tensor) -> list[torch.Tensor]:
    """All are (batch, slots, width)."""
    layer = cache.layers[index]
    filled = int(layer.get_seq_length()) + keys.shape[1]
    if isinstance(layer, StaticLayer) and filled > layer.max_cache_len:
        raise ValueError(f"The static cache of {cache._columns} tokens is full. Give it a larger `max_cache_len`.")
    return [each[:, 0, :filled] for each in cache.update(keys[:, None], values[:, None], index)]
