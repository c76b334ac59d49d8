"""The OT's keys and values in a stock `DynamicCache` or `StaticCache`.

Nodes and padding sit between the tokens, so the caller's attention mask cannot describe the cache. What each slot holds
is kept as one more cache layer, which beam search then reorders along with the rest.
"""

from typing import Any

import torch
import torch.nn.functional as F
from transformers import Cache, DynamicCache, StaticCache
from transformers.cache_utils import DynamicLayer, StaticLayer


class _EvidenceLayer(DynamicLayer):
    """Holds what a pointer search answers from, so that it follows its rows. It has no slots.

    Args:
        tokens: What is needed again of the tokens so far, by name. Each is (batch, positions, ...).
    """

    def __init__(self, evidence: Any, tokens: dict[str, torch.Tensor]) -> None:
        super().__init__()
        self.evidence, self.tokens = evidence, tokens

    def reorder_cache(self, beam_idx: torch.Tensor) -> None:
        rows = beam_idx.to(self.evidence.nodes.device)
        self.evidence = self.evidence[rows]
        self.tokens = {name: values[rows] for name, values in self.tokens.items()}

    batch_select_indices = reorder_cache  # type: ignore[assignment]

    def batch_repeat_interleave(self, repeats: int) -> None:
        self.reorder_cache(torch.arange(len(self.evidence.nodes)).repeat_interleave(repeats))


def keep_evidence(cache: Any, evidence: Any, tokens: dict[str, torch.Tensor]) -> None:
    cache.layers.insert(-1, _EvidenceLayer(evidence, tokens))


def kept_evidence(cache: Any) -> Any:
    return cache.layers[-2].evidence


def kept_tokens(cache: Any, name: str) -> torch.Tensor:
    return cache.layers[-2].tokens[name]


def keep_tokens(
    cache: Any, name: str, values: torch.Tensor, real: torch.Tensor, positions: torch.Tensor
) -> torch.Tensor:
    """Keep the `real` (batch, length) ones of the next tokens' `values`, and return all that are kept under `name`.

    They are kept by position, so those that were cropped from the cache are overwritten.
    """
    kept = kept_tokens(cache, name)
    kept = F.pad(kept, (0, 0) * (kept.ndim - 2) + (0, int(positions.max()) + 1 - kept.shape[1]))
    cache.layers[-2].tokens[name] = kept.index_put((real.nonzero()[:, 0], positions[real]), values[real].to(kept.dtype))
    return kept_tokens(cache, name)


def token_counts(cache: Any) -> torch.Tensor:
    """(batch, slots). How many real tokens there are up to each filled slot."""
    layer = cache.layers[-1]
    return layer.values[:, 0, : int(layer.get_seq_length()), 0].cumsum(dim=1)


def _attention_layers(cache: Any) -> list[Any]:
    return [layer for layer in cache.layers[:-1] if not isinstance(layer, _EvidenceLayer)]


def is_filled(cache: Cache | None) -> bool:
    return cache is not None and bool(cache.get_seq_length() > 0)


def prepare_cache(cache: Any, num_layers: int, extra_slots: int) -> Cache:
    """Ready an empty cache, or a new one, for an OT of `num_layers` layers.

    Args:
        extra_slots: Added to a static cache, whose length counts the caller's columns and not the nodes.
    """
    cache = DynamicCache() if cache is None else cache
    if type(cache) not in (DynamicCache, StaticCache) or cache.offloading:
        raise ValueError(
            f"The Search Transformer decodes with a plain DynamicCache or StaticCache, but got a "
            f"{type(cache).__name__} or an offloaded cache. Leave `cache` and `cache_implementation` unset."
        )
    if type(cache) is DynamicCache:
        cache.layers = [DynamicLayer() for _ in range(num_layers + 1)]
    else:
        # Remembered, or a cache that is reset and used again would grow each time.
        columns = vars(cache).setdefault("_columns", cache.layers[0].max_cache_len)
        cache.layers = [StaticLayer(columns + extra_slots) for _ in range(num_layers + 1)]
    return cache


def add_slots(cache: Any, visible: torch.Tensor, is_token: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Record new slots, and return the same two flags for all filled slots. Each is (batch, slots).

    Args:
        visible: Later tokens may attend to the slot.
        is_token: The slot holds a real token, which advances the position.
    """
    layer = cache.layers[-1]
    filled = int(layer.get_seq_length()) + visible.shape[1]
    if isinstance(layer, StaticLayer) and filled > layer.max_cache_len:
        raise ValueError(f"The static cache of {cache._columns} tokens is full. Give it a larger `max_cache_len`.")
    flags = cache.update(visible[:, None, :, None], is_token[:, None, :, None], len(cache.layers) - 1)
    return flags[0][:, 0, :filled, 0], flags[1][:, 0, :filled, 0]


def share_among_rows(cache: Any, copies: int) -> None:
    """Let each row of a filled `DynamicCache` stand for `copies` rows, which keep one copy of its keys and values.

    The rows may then be reordered only within their own run, as beam search does.
    """
    cache._shared = [(layer.keys[:, :, :-1], layer.values[:, :, :-1]) for layer in _attention_layers(cache)]
    for layer in _attention_layers(cache):
        # One slot stays, so that the cache still counts as filled.
        layer.keys, layer.values = layer.keys[:, :, -1:], layer.values[:, :, -1:]
    cache.batch_repeat_interleave(copies)


def shared_layers(cache: Any) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """Each layer's keys and values that come before those of the rows themselves. Empty if nothing is shared."""
    return getattr(cache, "_shared", [])


def stop_sharing(cache: Any) -> None:
    """Give each row all its own keys and values, as the methods of a stock cache expect."""
    if shared_layers(cache):
        for layer, shared in zip(_attention_layers(cache), vars(cache).pop("_shared"), strict=True):
            keys, values = (states.repeat_interleave(len(layer.keys) // len(states), dim=0) for states in shared)
            layer.keys, layer.values = torch.cat([keys, layer.keys], dim=2), torch.cat([values, layer.values], dim=2)
