"""Runs nodes through the ET's or the TT's blocks, over a prompt that was encoded once."""

import copy
from functools import partial
from typing import Literal, Self

import torch
import torch.nn.functional as F

from .shared_matrix import SharedMatrix
from .slots import KeptRows, Room, Slots
from .stack import Stack, repeat_heads

Peers = Literal["all", "none", "earlier"]
_Earlier = list[tuple[Slots, Slots]]


def reading_mask(stack: Stack, mask: torch.Tensor, prompt_attention: str) -> torch.Tensor | None:
    """For `Stack.encode`."""
    bidirectional = stack.family.is_encoder if prompt_attention == "auto" else prompt_attention == "bidirectional"
    return mask if bidirectional else None


class PromptReader:
    """One stack and one batch of prompts, for the length of a search."""

    def __init__(
        self,
        stack: Stack,
        prompt: torch.Tensor,
        mask: torch.Tensor,
        prompt_attention: str,
        states: bool = False,
        room: Room = Room(),  # noqa: B008 (it is frozen)
    ) -> None:
        """`prompt` is (batch, length, width), right-padded; `mask` is (batch, length). `states` keeps the prompt's."""
        keys_values, self.prompt_states = stack.encode(prompt, reading_mask(stack, mask, prompt_attention), states)
        self._stack, self._like = stack, prompt.new_empty(0)
        self._keys = [SharedMatrix(key.mT) for key, _ in keys_values]
        self._values = [SharedMatrix(value) for _, value in keys_values]
        self._padding = keys_values[0][0].new_zeros(mask.shape).masked_fill(~mask, -torch.inf)[:, None, None]
        self._earlier = [(Slots(room, axis=2), Slots(room, axis=2)) for _ in keys_values]
        self._replays = torch.is_grad_enabled()
        self._stand_at(mask.sum(dim=1, keepdim=True))

    def _stand_at(self, position: torch.Tensor) -> None:
        # All nodes stand at the position after the prompt, so nothing encodes their order.
        self._position = position
        self._direct = self._stack.direct_pass(self._like, position)

    def keep(self, kept: KeptRows) -> Self:
        """A reader for some of the rows. This one stays whole, unless `kept` works in place."""
        reader = copy.copy(self)
        reader._keys, reader._values = ([m.select(kept) for m in matrices] for matrices in (self._keys, self._values))
        reader._padding, reader._earlier = kept(self._padding), self._copy_earlier()
        for slots in (slots for pair in reader._earlier for slots in pair):
            slots.keep(kept)
        reader._stand_at(kept(self._position))
        return reader

    def read(
        self,
        nodes: torch.Tensor,
        peers: Peers,
        offsets: torch.Tensor | None = None,
        unfilled: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """(batch, count, width) -> (batch, count, the stack's width). Each node sees the prompt and itself.

        Args:
            peers: The other nodes that it sees: "all" in this call, "none", or the "earlier" ones, in this call and
                in those before it, which are cached.
            offsets: (batch or 1, count). Moves the inputs on from the position after the prompt, as tokens need.
            unfilled: (slots,). True for the peers' slots that hold no node yet.
        """
        before = self._earlier
        if peers == "earlier" and self._replays:
            self._earlier = list(before)
        attend = partial(self._attend, peers, before, self._earlier, unfilled)
        if offsets is None:
            return self._stack(nodes, self._position.expand(-1, nodes.shape[1]), attend, direct=self._direct)[-1]
        return self._stack(nodes, self._position + offsets, attend)[-1]

    def _copy_earlier(self) -> _Earlier:
        return [(copy.copy(keys), copy.copy(values)) for keys, values in self._earlier]

    def _attend(
        self,
        peers: Peers,
        before: _Earlier,
        after: _Earlier,
        unfilled: torch.Tensor | None,
        layer: int,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        scale: float,
        dropout: float,
    ) -> torch.Tensor:
        if peers == "earlier":
            keys, values = before[layer]
            if self._replays:
                # Gradient checkpointing comes here again, and must find the slots as they were.
                keys, values = copy.copy(keys), copy.copy(values)
                if after[layer] is before[layer]:
                    after[layer] = keys, values
            key, value = keys.append(key), values.append(value)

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
            if unfilled is not None:
                node_scores = node_scores.masked_fill(unfilled, -torch.inf)
        prompt_scores = self._keys[layer].multiply(rows) + self._padding
        weights = torch.cat([prompt_scores, node_scores], dim=-1).softmax(dim=-1).to(value.dtype)
        if dropout:
            weights = F.dropout(weights, dropout)
        on_prompt, on_nodes = weights.split_with_sizes([prompt_scores.shape[-1], node_scores.shape[-1]], dim=-1)
        from_prompt = self._values[layer].multiply(on_prompt)
        if peers != "none":
            return (from_prompt + on_nodes @ value).view_as(query)
        own_values = repeat_heads(value, query)
        return torch.addcmul(from_prompt.view_as(query), on_nodes.reshape(batch, heads, count, 1), own_values)
