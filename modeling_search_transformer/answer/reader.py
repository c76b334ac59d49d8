"""Runs the Output Transformer (OT) over `[head][nodes][tail]`.

The head is the prompt without its last token. The tail is that token and the answer, so that the first answer token is
predicted from a position that has seen the nodes. Tokens keep the positions that they would have without a search, and
all nodes share that of the tail's first token.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from transformers import Cache

from ..batch import Layout, gather_tokens, length_mask
from ..blocks.lockstep import largest
from ..blocks.stack import KeysValues, Stack, repeat_heads
from ..outputs import SearchOutput
from ..torch_internals import is_sharded
from .attention import GatedAttention, causal_mask
from .bridge import NodeBridge
from .cache import add_slots, prepare_cache

# Bounds the square attention mask of one pass of `prefix_states`.
_PREFIX_TOKENS_PER_PASS = 256
# `node_attention` holds the attention of only this many positions at a time.
_QUERIES_PER_PASS = 32
_LAST_READING: ContextVar[dict[Stack, Any]] = ContextVar("last reading")


@contextmanager
def reading_once() -> Iterator[None]:
    """A backbone reads a prompt for the search and again for the answer. Within this, the second reading is free.

    No weight may change meanwhile.
    """
    token = _LAST_READING.set(_LAST_READING.get({}))
    try:
        yield
    finally:
        _LAST_READING.reset(token)


def _encode(stack: Stack, head: torch.Tensor, states: bool, all_layers: bool) -> Any:
    last = _LAST_READING.get(None)
    if last is None or not states or all_layers or torch.is_grad_enabled() or is_sharded(stack):
        return stack.encode(head, states=states, all_layers=all_layers)
    known = last.pop(stack, None)
    if known is not None and known[0].equal(head):
        return known[1]
    last[stack] = head, stack.encode(head, states=True)
    return last[stack][1]


class OutputReader:
    """The OT and one batch of rows. Call `read_head`, then `read_tail`; the other methods reuse their keys."""

    def __init__(self, stack: Stack, embeddings: torch.Tensor, layout: Layout, bridge: NodeBridge) -> None:
        """`embeddings` is (batch, positions, hidden_size), in the order of `layout`."""
        self._stack = stack
        self._bridge, self._gates = bridge, bridge.gates(embeddings.device)
        self._head_length = layout.prompt_length - 1
        self._head_mask = layout.head_mask
        self._head = embeddings[:, : self._head_mask.shape[1]]
        self._tail_positions, self._tail_mask = layout.tail_positions, layout.tail_mask
        self._tail = gather_tokens(embeddings, self._tail_positions)
        self._keys_values: KeysValues = {}
        self._tail_queries: dict[int, torch.Tensor] = {}

    def read_head(self, visible: torch.Tensor, states: bool, all_layers: bool = False) -> tuple[torch.Tensor, ...]:
        """Encode the head. With `states`, return them, as (batch, head, hidden_size).

        Args:
            visible: (batch,). Rows whose nodes and tail may see the head. Without `states`, no other row is run.
        """
        self._head_mask = self._head_mask & visible[:, None]
        if states or visible.all() or is_sharded(self._stack):
            self._keys_values, outputs = _encode(self._stack, self._head, states, all_layers)
            return outputs
        if not visible.any():
            self._head_mask = self._head_mask[:, :0]
            return ()
        rows = visible.nonzero()[:, 0]
        for layer, (key, value) in self._stack.encode(self._head[rows])[0].items():
            blank = key.new_zeros(len(visible), *key.shape[1:])
            self._keys_values[layer] = blank.index_copy(0, rows, key), blank.index_copy(0, rows, value)
        return ()

    def read_tail(
        self, nodes: torch.Tensor, node_mask: torch.Tensor, all_layers: bool = False
    ) -> tuple[torch.Tensor, ...]:
        """Run `nodes` (batch, nodes, node_width), then the tail, and return its states: (batch, tail, width)."""
        node_inputs, self._shortcuts = self._bridge.project(nodes.to(self._tail))
        self._node_mask = node_mask
        count = nodes.shape[1]
        self._slot_mask = torch.cat([self._head_mask, node_mask, self._tail_mask], dim=1)
        self._mask = causal_mask(self._slot_mask, count + self._tail.shape[1])
        self._is_token = torch.cat([self._head_mask, torch.zeros_like(node_mask), self._tail_mask], dim=1)
        # The gate stands between nodes and tokens. Nodes always see each other.
        is_node = torch.arange(self._mask.shape[2], device=node_mask.device) < count
        attention = GatedAttention(self._gates, self._mask, lambda: self._is_token[:, None, None] | is_node[:, None])
        head, self._keys_values = self._keys_values, {}

        def attend(
            layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float, dropout: float
        ) -> torch.Tensor:
            if layer in head:
                key, value = torch.cat([head[layer][0], key], dim=2), torch.cat([head[layer][1], value], dim=2)
            self._keys_values.setdefault(layer, (key, value))
            self._tail_queries.setdefault(layer, query[:, :, count:].detach() * scale)
            return attention(layer, query, key, value, scale, dropout)

        positions = torch.cat([self._head_length[:, None].expand(-1, count), self._tail_positions], dim=1)
        inputs = torch.cat([node_inputs, self._tail_after(positions.new_tensor([count - 1]))], dim=1)
        outputs = self._stack.run(inputs, positions, attend, all_layers)
        return tuple(states[:, count:] for states in outputs)

    def fill(self, cache: Cache | None, columns: int, keeps_answer: bool = False) -> Cache:
        """Put what was read into an empty `cache`, or a new one. `columns` is the length of the caller's input."""
        cache = prepare_cache(cache, self._stack.num_layers, max(self._slot_mask.shape[1] - columns, 0), keeps_answer)
        add_slots(cache, self._slot_mask, self._is_token)
        for layer, (key, value) in self._keys_values.items():
            cache.update(key, value, layer)
        return cache

    @torch.no_grad()
    def node_attention(self, answering: torch.Tensor) -> torch.Tensor:
        """Attention from the `answering` (batch, tail) positions to each node, averaged: (batch, nodes)."""
        start, count = self._head_mask.shape[1], self._node_mask.shape[1]
        total = torch.zeros(len(answering), count, device=answering.device)
        for layer, queries in self._tail_queries.items():
            keys = repeat_heads(self._keys_values[layer][0], queries).mT
            for first in range(0, answering.shape[1], _QUERIES_PER_PASS):
                part = slice(first, first + _QUERIES_PER_PASS)
                scores = (queries[:, :, part] @ keys).float()
                weights = scores.masked_fill_(~self._mask[:, :, count:][:, :, part], -torch.inf).softmax(dim=-1)
                total += (weights[..., start : start + count].mean(dim=1) * answering[:, part, None]).sum(dim=1)
        return total / (len(self._tail_queries) * answering.sum(dim=1, keepdim=True))

    @torch.no_grad()
    def prefix_states(self) -> Iterator[torch.Tensor]:
        """For each node in turn, the tail's states had the search stopped there: (batch, tail, hidden_size).

        Nodes attend causally, so their keys hold for every prefix and only the tail is run again.
        """
        length, count = self._tail.shape[1], self._node_mask.shape[1]
        indices = torch.arange(count, device=self._tail.device)
        per_pass = max(_PREFIX_TOKENS_PER_PASS // largest(length, self._stack, indices.device), 1)
        for last_nodes in indices.split(per_pass):
            yield from self._read_copies(last_nodes).split(length, dim=1)

    def _read_copies(self, last_nodes: torch.Tensor) -> torch.Tensor:
        """Run one copy of the tail for each of `last_nodes`, which is the last node that the copy sees."""
        (batch, length), count, copies = self._tail_mask.shape, self._node_mask.shape[1], len(last_nodes)
        sees_nodes = length_mask(last_nodes + 1, count).repeat_interleave(length, dim=0) & self._node_mask[:, None]
        sees_tail = torch.block_diag(*[self._tail_mask.new_ones(length, length).tril()] * copies)
        sees_head = self._head_mask[:, None].expand(-1, copies * length, -1)
        mask = torch.cat([sees_head, sees_nodes, sees_tail.expand(batch, -1, -1)], dim=2)[:, None]
        slots = torch.arange(mask.shape[3], device=mask.device) - sees_head.shape[2]
        attention = GatedAttention(self._gates, mask, lambda: (slots < 0) | (slots >= count))

        def attend(
            layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float, dropout: float
        ) -> torch.Tensor:
            keys, values = (states[:, :, :-length] for states in self._keys_values[layer])
            key, value = torch.cat([keys, key], dim=2), torch.cat([values, value], dim=2)
            return attention(layer, query, key, value, scale, 0.0)

        return self._stack.run(self._tail_after(last_nodes), self._tail_positions.repeat(1, copies), attend)[-1]

    def _tail_after(self, last_nodes: torch.Tensor) -> torch.Tensor:
        """The inputs of one copy of the tail for each of `last_nodes`: (batch, copies * tail, hidden_size)."""
        tails = self._tail.repeat(1, len(last_nodes), 1)
        if self._shortcuts is None:
            return tails
        # A row that halted earlier keeps its own last node.
        indices = torch.arange(self._node_mask.shape[1], device=last_nodes.device)
        latest = (indices * self._node_mask).cummax(dim=1).values[:, last_nodes]
        first_tokens = torch.arange(0, tails.shape[1], self._tail.shape[1], device=last_nodes.device)
        return tails.index_add(1, first_tokens, gather_tokens(self._shortcuts, latest).to(tails.dtype))


def read_rows(
    model: Any,
    embeddings: torch.Tensor,
    layout: Layout,
    found: SearchOutput | None = None,
    visible: torch.Tensor | None = None,
    needs_head: bool = True,
    all_layers: bool = False,
) -> tuple[OutputReader, list[torch.Tensor]]:
    """Run the OT. Returns the states of its last layer, or of `all_layers`: (batch, positions, hidden_size)."""
    visible = torch.ones_like(layout.length, dtype=torch.bool) if visible is None else visible
    reader = OutputReader(model.output, embeddings, layout, model.searcher.bridge)
    heads = reader.read_head(visible, needs_head, all_layers)
    nodes = (embeddings[:, :0], visible[:, None][:, :0]) if found is None else (found.nodes, found.node_mask.bool())
    tails = reader.read_tail(*nodes, all_layers)
    return reader, [layout.join(head, tail) for head, tail in zip(heads or [None], tails, strict=True)]


def continue_from_cache(
    model: Any, embeddings: torch.Tensor, real: torch.Tensor, cache: Cache, all_layers: bool
) -> tuple[torch.Tensor, ...]:
    """Run more answer tokens, (batch, length, hidden_size), of which `real` (batch, length) are not padding."""
    stack, bridge, max_length = model.output, model.searcher.bridge, model.config.max_sequence_length
    length = embeddings.shape[1]
    visible, is_token = add_slots(cache, real, real)
    positions = is_token.cumsum(dim=1)[:, -length:] - 1
    if positions.max() >= max_length:
        raise ValueError(
            f"Prompt and answer have reached the OT's limit of {max_length} tokens. Shorten the prompt or the answer, "
            "or build the model with a larger `max_position_embeddings`."
        )
    gates = bridge.gates(embeddings.device)
    attention = GatedAttention(gates, causal_mask(visible, length), lambda: is_token[:, None, None])

    def attend(
        layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float, dropout: float
    ) -> torch.Tensor:
        # A static cache returns its empty slots too.
        key, value = (states[:, :, : visible.shape[1]] for states in cache.update(key, value, layer))
        return attention(layer, query, key, value, scale, dropout)

    return stack.run(embeddings, positions, attend, all_layers)
