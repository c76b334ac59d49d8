"""Runs nodes through the ET's or the TT's blocks, over a prompt that was encoded once."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Literal, Self

import torch
import torch.nn.functional as F

from .stack import KeysValues, Stack, repeat_heads

Peers = Literal["all", "none", "earlier"]


class PromptReader:
    """One stack and one batch of prompts, for the length of a search.

    Attributes:
        observer: Is shown each layer's number and its attention scores on the prompt, (batch, heads, nodes, length).
    """

    observer: Callable[[int, torch.Tensor], None] | None = None

    def __init__(
        self, stack: Stack, prompt: torch.Tensor, mask: torch.Tensor, prompt_attention: str, states: bool = False
    ) -> None:
        """`prompt` is (batch, length, width), right-padded; `mask` is (batch, length). `states` keeps the prompt's."""
        both_ways = stack.family.is_encoder if prompt_attention == "auto" else prompt_attention == "bidirectional"
        keys_values, self.prompt_states = stack.encode(prompt, mask if both_ways else None, states)
        self._stack, self._like = stack, prompt.new_empty(0)
        self._keys = [key.mT.contiguous() for key, _ in keys_values.values()]
        self._values = [value.contiguous() for _, value in keys_values.values()]
        self._padding = keys_values[0][0].new_zeros(mask.shape).masked_fill(~mask, -torch.inf)[:, None, None]
        self._earlier: KeysValues = {}
        self._stand_at(mask.sum(dim=1, keepdim=True))

    @property
    def is_direct(self) -> bool:
        return self._direct is not None

    def _stand_at(self, position: torch.Tensor) -> None:
        """All nodes share the position after the prompt."""
        self._position, self._direct = position, self._stack.direct_pass(self._like, position)

    def __getitem__(self, rows: torch.Tensor) -> Self:
        """A reader for those rows. This one stays whole, since the backward pass may come back to it."""
        reader = copy.copy(self)
        reader._keys, reader._values = ([matrix[rows] for matrix in each] for each in (self._keys, self._values))
        reader._earlier = {layer: (key[rows], value[rows]) for layer, (key, value) in self._earlier.items()}
        reader._padding = self._padding[rows]
        reader._stand_at(self._position[rows])
        return reader

    def read(self, nodes: torch.Tensor, peers: Peers, offsets: torch.Tensor | None = None) -> torch.Tensor:
        """(batch, count, width) -> (batch, count, the stack's width). Each node sees the prompt and itself.

        Args:
            peers: The other nodes that it sees: "all" in this call, "none", or the "earlier" ones, in this call and
                in those before it, which are cached.
            offsets: (batch or 1, count). Moves the inputs on from the position after the prompt, as tokens need.
        """
        nodes, before = nodes.to(self._like.device), self._earlier
        if peers == "earlier":
            # Gradient checkpointing attends again in the backward pass, and must find the cache as it was.
            self._earlier = {}
        attend = partial(self._attend, peers, before, self._earlier)
        if offsets is None:
            return self._stack.run(nodes, self._position.expand(-1, nodes.shape[1]), attend, direct=self._direct)[-1]
        return self._stack.run(nodes, self._position + offsets, attend)[-1]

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
        if peers == "earlier":
            if before:
                key, value = torch.cat([before[layer][0], key], dim=2), torch.cat([before[layer][1], value], dim=2)
            after.setdefault(layer, (key, value))

        # Query heads that share a key head are stacked as rows, so that no keys are copied.
        batch, heads, count, _ = query.shape
        groups = heads // key.shape[1]
        query = query * scale
        rows = query if groups == 1 else query.reshape(batch, key.shape[1], groups * count, -1)
        if peers == "none":
            node_scores = (query * repeat_heads(key, query)).sum(dim=-1, keepdim=True).reshape(*rows.shape[:3], 1)
        else:
            node_scores = rows @ key.mT
            if peers == "earlier" and count > 1:
                later = key.new_ones(count, key.shape[2], dtype=torch.bool).triu(key.shape[2] - count + 1)
                node_scores = node_scores.masked_fill(later.repeat(groups, 1), -torch.inf)
        prompt_scores = rows @ self._keys[layer] + self._padding
        if self.observer is not None:
            self.observer(layer, prompt_scores.view(batch, heads, count, -1))
        weights = torch.cat([prompt_scores, node_scores], dim=-1).softmax(dim=-1).to(value.dtype)
        if dropout:
            weights = F.dropout(weights, dropout)
        on_prompt, on_nodes = weights.split_with_sizes([prompt_scores.shape[-1], node_scores.shape[-1]], dim=-1)
        from_prompt = on_prompt @ self._values[layer]
        if peers != "none":
            return (from_prompt + on_nodes @ value).view_as(query)
        own_values = repeat_heads(value, query)
        return torch.addcmul(from_prompt.view_as(query), on_nodes.reshape(batch, heads, count, 1), own_values)
