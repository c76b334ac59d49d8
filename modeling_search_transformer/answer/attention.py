"""The OT's attention: through the gates, and over keys that several rows share."""

from collections.abc import Callable

import torch

from ..blocks.stack import dot_product_attention


def causal_mask(visible: torch.Tensor, queries: int) -> torch.Tensor:
    """(batch, slots) -> (batch, 1, queries, slots), where the queries are the last slots."""
    slots = visible.shape[1]
    return visible[:, None, None] & visible.new_ones(queries, slots).tril(slots - queries)


class GatedAttention:
    """Each head's gate moves its result from attention that skips the nodes to attention that includes them.

    Args:
        gates: (layers, heads), or None to attend to the nodes as the paper does.
        mask: (batch, 1, queries, slots).
        without_nodes: Makes a mask that broadcasts to `mask`, and is false where a shut gate hides a slot.
    """

    def __init__(
        self, gates: torch.Tensor | None, mask: torch.Tensor, without_nodes: Callable[[], torch.Tensor]
    ) -> None:
        self._gates = gates
        self._masks = [mask] if gates is None else [mask, mask & without_nodes()]

    def __call__(
        self, layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float, dropout: float
    ) -> torch.Tensor:
        return self._blend(layer, [dot_product_attention(query, key, value, m, scale, dropout) for m in self._masks])

    def after_shared(
        self,
        layer: int,
        query: torch.Tensor,
        shared: tuple[torch.Tensor, torch.Tensor],
        own: tuple[torch.Tensor, torch.Tensor],
        scale: float,
    ) -> torch.Tensor:
        """Attend to keys and values that each run of rows has in common, then to each row's own."""
        prompts, key_heads, length, _ = shared[0].shape

        def by_row(states: torch.Tensor) -> torch.Tensor:
            return states.reshape(len(query), key_heads, -1, states.shape[-1])

        def times_shared(states: torch.Tensor, matrix: torch.Tensor) -> torch.Tensor:
            # The rows of one prompt are stacked, so that its keys are read once and never copied.
            stacked = by_row(states).unflatten(0, (prompts, -1)).transpose(1, 2)
            return by_row((stacked.flatten(2, 3) @ matrix).unflatten(2, stacked.shape[2:4]).transpose(1, 2))

        # Scaled first, or the products could overflow in float16.
        query = query * scale
        scores = torch.cat([times_shared(query, shared[0].mT), by_row(query) @ own[0].mT], dim=-1)
        scores = scores.reshape(*query.shape[:3], -1).float()
        weights = self._blend(layer, [scores.masked_fill(~mask, -torch.inf).softmax(dim=-1) for mask in self._masks])
        weights = weights.to(query.dtype)
        return (times_shared(weights[..., :length], shared[1]) + by_row(weights[..., length:]) @ own[1]).reshape_as(
            query
        )

    def _blend(self, layer: int, results: list[torch.Tensor]) -> torch.Tensor:
        if self._gates is None:
            return results[0]
        with_nodes, without = results
        return without + self._gates[layer, :, None, None].to(without.dtype) * (with_nodes - without)
