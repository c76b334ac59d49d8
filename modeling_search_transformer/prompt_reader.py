"""Runs nodes through the ET's or the TT's blocks, over a prompt that was encoded once."""

from functools import partial
from typing import Literal

import torch
import torch.nn.functional as F

from .shared_matrix import SharedMatrix
from .stack import Stack, repeat_heads

Peers = Literal["all", "none", "earlier"]
KeysValues = dict[int, tuple[torch.Tensor, torch.Tensor]]


class PromptReader:
    """One stack and one batch of prompts, for the length of a search."""

    def __init__(
        self, stack: Stack, prompt: torch.Tensor, mask: torch.Tensor, prompt_attention: str, states: bool = False
    ) -> None:
        """`prompt` is (batch, length, width), right-padded; `mask` is (batch, length). `states` keeps the prompt's."""
        bidirectional = stack.family.is_encoder if prompt_attention == "auto" else prompt_attention == "bidirectional"
        keys_values, self.prompt_states = stack.encode(prompt, mask if bidirectional else None, states)
        self._stack = stack
        self._keys = [SharedMatrix(key.mT) for key, _ in keys_values]
        self._values = [SharedMatrix(value) for _, value in keys_values]
        self._padding = keys_values[0][0].new_zeros(mask.shape).masked_fill(~mask, -torch.inf)[:, None, None]
        # All nodes stand at the position after the prompt, so nothing encodes their order.
        self._position = mask.sum(dim=1, keepdim=True)
        self._earlier: KeysValues = {}

    def read(self, nodes: torch.Tensor, peers: Peers, offsets: torch.Tensor | None = None) -> torch.Tensor:
        """(batch, count, width) -> (batch, count, the stack's width). Each node sees the prompt and itself.

        Args:
            peers: The other nodes that it sees: "all" in this call, "none", or the "earlier" ones, in this call and
                in those before it, which are cached.
            offsets: (batch or 1, count). Moves the inputs on from the position after the prompt, as tokens need.
        """
        positions = self._position.expand(-1, nodes.shape[1]) if offsets is None else self._position + offsets
        before = self._earlier
        if peers == "earlier":
            self._earlier = {}
        return self._stack(nodes, positions, partial(self._attend, peers, before, self._earlier))[-1]

    def _attend(
        self,
        peers: Peers,
        before: KeysValues,
        after: KeysValues,
        layer: int,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        scale: float,
        dropout: float,
    ) -> torch.Tensor:
        # Query heads that share a key head are stacked as rows, so that the prompt's keys are never copied.
        grouped = (len(query), key.shape[1], query.shape[1] // key.shape[1] * query.shape[2], -1)
        query, key, value = query * scale, repeat_heads(key, query), repeat_heads(value, query)
        if peers == "earlier":
            if layer in before:
                earlier_keys, earlier_values = before[layer]
                key, value = torch.cat([earlier_keys, key], dim=2), torch.cat([earlier_values, value], dim=2)
            after.setdefault(layer, (key, value))

        prompt_scores = self._keys[layer].multiply(query.reshape(grouped)).view(*query.shape[:3], -1) + self._padding
        node_scores = (query * key).sum(dim=-1, keepdim=True) if peers == "none" else query @ key.mT
        if peers == "earlier" and query.shape[2] > 1:
            later = torch.ones_like(node_scores[0, 0], dtype=torch.bool).triu(key.shape[2] - query.shape[2] + 1)
            node_scores = node_scores.masked_fill(later, -torch.inf)
        weights = torch.cat([prompt_scores, node_scores], dim=-1).softmax(dim=-1).to(value.dtype)
        if dropout:
            weights = F.dropout(weights, dropout)
        on_prompt, on_nodes = weights.split([prompt_scores.shape[-1], node_scores.shape[-1]], dim=-1)
        from_prompt = self._values[layer].multiply(on_prompt.reshape(grouped)).view_as(query)
        return from_prompt + (on_nodes * value if peers == "none" else on_nodes @ value)
