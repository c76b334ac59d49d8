"""The OT's attention to the nodes, through the gates."""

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
        with_nodes, *others = (dot_product_attention(query, key, value, mask, scale, dropout) for mask in self._masks)
        if self._gates is None:
            return with_nodes
        return torch.lerp(others[0], with_nodes, self._gates[layer, :, None, None].to(with_nodes.dtype))
