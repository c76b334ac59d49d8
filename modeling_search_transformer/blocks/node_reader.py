"""`PromptReader` for one node at a time and no gradient, where the cost is the number of operations."""

from typing import Self

import torch
import torch.nn.functional as F

from .prompt_reader import Peers, PromptReader, reading_mask
from .slots import KeptRows
from .stack import Stack


class NodeReader:
    """Keeps the keys of the prompt and of the nodes in one preallocated tensor, so that attention is three operations.

    Args:
        capacity: The most nodes that are seen at once.
    """

    def __init__(
        self, stack: Stack, prompt: torch.Tensor, mask: torch.Tensor, prompt_attention: str, capacity: int
    ) -> None:
        self._stack, self._like, self._length = stack, prompt.new_empty(0), prompt.shape[1]
        self._position = mask.sum(dim=1, keepdim=True)
        direct = stack.direct_pass(self._like, self._position)
        # Rotary attention sees only distances. With the prompt moved back to end at 0, nodes need no turning.
        self._unturned = direct.unturned() if direct else None
        start = -self._position if self._unturned else None
        layers, _ = stack.encode(prompt, reading_mask(stack, mask, prompt_attention), start=start)
        self._buffers = []
        while layers:
            key, value = layers.pop(0)
            shape = (*key.shape[:2], self._length + capacity, key.shape[3])
            # Both are (batch, heads, slots, head_dim), but the keys lie transposed, as they are multiplied.
            keys, values = key.new_empty(*shape[:2], shape[3], shape[2]).mT, value.new_empty(shape)
            keys[:, :, : self._length], values[:, :, : self._length] = key, value
            self._buffers.append((keys, values))
        padding = key.new_zeros(mask.shape).masked_fill(~mask, -torch.inf)
        self._padding = F.pad(padding, (0, capacity))[:, None, None].repeat(1, key.shape[1], 1, 1)
        self._filled = self._length
        self._lay_out()

    def _lay_out(self) -> None:
        self._flat = [(keys.mT.flatten(0, 1), values.flatten(0, 1)) for keys, values in self._buffers]
        self._direct = self._unturned or self._stack.direct_pass(self._like, self._position)

    def keep(self, kept: KeptRows) -> Self:
        """`kept` must work in place."""
        self._padding, self._position = kept(self._padding), kept(self._position)
        rows = len(self._position)
        for buffer in (buffer for pair in self._buffers for buffer in pair):
            kept(buffer[:, :, : self._filled])
        self._buffers = [(keys[:rows], values[:rows]) for keys, values in self._buffers]
        self._lay_out()
        return self

    def read(self, nodes: torch.Tensor, peers: Peers, unfilled: torch.Tensor | None = None) -> torch.Tensor:
        """(batch, 1, width) -> (batch, 1, the stack's width). A node that has no peers leaves its slot to the next."""
        slot = self._filled
        self._filled += peers == "earlier"
        padding = self._padding.flatten(0, 1)[..., : slot + 1]

        def attend(
            layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float, dropout: float
        ) -> torch.Tensor:
            for buffer, new in zip(self._buffers[layer], (key, value), strict=True):
                buffer.narrow(2, slot, 1).copy_(new)
            keys, values = self._flat[layer]
            if slot + 1 < values.shape[1]:
                keys, values = keys.narrow(2, 0, slot + 1), values.narrow(1, 0, slot + 1)
            # Query heads that share a key head are stacked as rows.
            rows = query.reshape(keys.shape[0], -1, keys.shape[1])
            weights = torch.baddbmm(padding, rows, keys, alpha=scale).softmax(dim=-1)
            return torch.bmm(F.dropout(weights, dropout) if dropout else weights, values).view(query.shape)

        return self._stack(nodes, self._position, attend, direct=self._direct)[-1]


Reader = NodeReader | PromptReader
