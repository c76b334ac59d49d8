"""The OT's keys and values in a stock `DynamicCache`.

Nodes and padding sit between the tokens, so the caller's attention mask cannot describe the cache. What each slot holds
is kept as one more cache layer, which beam search then reorders along with the rest.
"""

import torch
from transformers import Cache, DynamicCache
from transformers.cache_utils import DynamicLayer


def is_filled(cache: Cache | None) -> bool:
    return cache is not None and cache.get_seq_length() > 0


def prepare_cache(cache: Cache | None, num_layers: int) -> Cache:
    """Ready an empty cache, or a new one, for an OT of `num_layers` layers."""
    cache = DynamicCache() if cache is None else cache
    if type(cache) is not DynamicCache or cache.offloading:
        raise ValueError(
            f"The Search Transformer decodes with a plain DynamicCache, but got a {type(cache).__name__} or an "
            "offloaded cache. Leave `cache` and `cache_implementation` unset."
        )
    cache.layers = [DynamicLayer() for _ in range(num_layers + 1)]
    return cache


def add_slots(cache: Cache, visible: torch.Tensor, is_token: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Record new slots, and return the same two flags for all slots. Each is (batch, slots).

    Args:
        visible: Later tokens may attend to the slot.
        is_token: The slot holds a real token, which advances the position.
    """
    flags = cache.update(visible[:, None, :, None], is_token[:, None, :, None], len(cache.layers) - 1)
    return flags[0][:, 0, :, 0], flags[1][:, 0, :, 0]
