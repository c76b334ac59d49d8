"""Runs the weights of stock blocks without their modules.

For one node, going through the modules costs more than the arithmetic. The stock forward pass stays the reference, and
is used whenever something may have changed what the modules do.
"""

from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import nn

from ..torch_internals import has_hooks, is_sharded

_LLAMA_LIKE = ("llama", "mistral", "qwen2", "qwen3")
_PLAIN_LAYERS = (nn.Linear, nn.LayerNorm, nn.Dropout, nn.ModuleList)
_STOCK_PACKAGES = ("transformers.models.", "transformers.activations")
_Projected = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


def _is_untouched(module: nn.Module) -> bool:
    """No adapter, hook, offloading, checkpointing or dropout."""
    kind, own = type(module), vars(module)
    return (
        (kind in _PLAIN_LAYERS or kind.__module__.startswith(_STOCK_PACKAGES))
        and not has_hooks(module)
        and "forward" not in own
        and not (
            module.training and (own.get("p") or own.get("attention_dropout") or own.get("gradient_checkpointing"))
        )
    )


class _NeoXBlock:
    def __init__(self, layer: Any) -> None:
        attention, mlp = layer.attention, layer.mlp
        self.scale, self.head_dim, self.parallel = attention.scaling, attention.head_size, layer.use_parallel_residual
        self.first, self.second = (
            (norm.normalized_shape, norm.weight, norm.bias, norm.eps)
            for norm in (layer.input_layernorm, layer.post_attention_layernorm)
        )
        self.qkv, self.out, self.up, self.down = (
            (linear.weight, linear.bias)
            for linear in (attention.query_key_value, attention.dense, mlp.dense_h_to_4h, mlp.dense_4h_to_h)
        )
        self.activation = mlp.act.forward

    def project(self, states: torch.Tensor, shape: tuple[int, ...], keys_only: bool) -> _Projected:
        weight, bias = self.qkv
        if keys_only:
            # The rows hold each head's query, key and value in turn.
            weight, bias = (
                None if rows is None else rows.unflatten(0, (-1, 3, self.head_dim))[:, 1:].flatten(0, 2)
                for rows in self.qkv
            )
        projected = F.linear(F.layer_norm(states, *self.first), weight, bias)
        parts = projected.view(*shape, 3 - keys_only, self.head_dim).permute(3, 0, 2, 1, 4).unbind()
        return parts[0], parts[-2], parts[-1]

    def finish(self, states: torch.Tensor, attended: torch.Tensor) -> torch.Tensor:
        updated = F.linear(attended, *self.out) + states
        hidden = F.linear(F.layer_norm(states if self.parallel else updated, *self.second), *self.up)
        return F.linear(self.activation(hidden), *self.down) + updated


class _LlamaBlock:
    def __init__(self, layer: Any) -> None:
        attention, mlp = layer.self_attn, layer.mlp
        self.scale, self.head_dim = attention.scaling, attention.head_dim
        self.first, self.second = layer.input_layernorm.forward, layer.post_attention_layernorm.forward
        self.query, self.key, self.value, self.out = (
            (linear.weight, linear.bias)
            for linear in (attention.q_proj, attention.k_proj, attention.v_proj, attention.o_proj)
        )
        self.gate, self.up, self.down = (
            (linear.weight, linear.bias) for linear in (mlp.gate_proj, mlp.up_proj, mlp.down_proj)
        )
        self.query_norm, self.key_norm = (getattr(attention, name, None) for name in ("q_norm", "k_norm"))
        self.activation = mlp.act_fn.forward

    def project(self, states: torch.Tensor, shape: tuple[int, ...], keys_only: bool) -> _Projected:
        states = self.first(states)

        def heads(linear: tuple[torch.Tensor, torch.Tensor], norm: nn.Module | None) -> torch.Tensor:
            projected = F.linear(states, *linear).view(*shape, self.head_dim)
            return (projected if norm is None else norm(projected)).transpose(1, 2)

        key = heads(self.key, self.key_norm)
        return key if keys_only else heads(self.query, self.query_norm), key, heads(self.value, None)

    def finish(self, states: torch.Tensor, attended: torch.Tensor) -> torch.Tensor:
        updated = F.linear(attended, *self.out) + states
        normed = self.second(updated)
        hidden = self.activation(F.linear(normed, *self.gate)) * F.linear(normed, *self.up)
        return F.linear(hidden, *self.down) + updated


class DirectPass:
    """A stock model's weights at given positions. It may be called many times."""

    def __init__(self, model: Any, like: torch.Tensor, positions: torch.Tensor) -> None:
        is_neox = model.config.model_type == "gpt_neox"
        self._blocks = [(_NeoXBlock if is_neox else _LlamaBlock)(layer) for layer in model.layers]
        self._norm = (model.final_layer_norm if is_neox else model.norm).forward
        self._turn = None
        if model.rotary_emb.inv_freq.numel():
            cos, sin = (angles[:, None] for angles in model.rotary_emb(like, positions))
            # Tables as wide as a head, with the sign of `rotate_half` in the sines, take the fewest operations.
            half, still = cos.shape[-1] // 2, self._blocks[0].head_dim - cos.shape[-1]
            sin = torch.cat([-sin[..., :half], sin[..., half:]], dim=-1)
            self._turn = F.pad(cos, (0, still), value=1), F.pad(sin, (0, still)), [half, half, still]

    @classmethod
    def of(cls, model: Any, like: torch.Tensor, positions: torch.Tensor) -> Self | None:
        """None where the stock forward pass is needed. `like` has the inputs' device and dtype."""
        known = model.config.model_type in ("gpt_neox", *_LLAMA_LIKE)
        usable = known and not is_sharded(model) and all(map(_is_untouched, model.modules()))
        return cls(model, like, positions) if usable else None

    def __call__(
        self, states: torch.Tensor, attend: Callable[..., torch.Tensor], all_layers: bool, keys_only: bool
    ) -> tuple[torch.Tensor, ...]:
        """As `Stack.run`."""
        # As a matrix, the states go straight into each product.
        shape, states, earlier = (*states.shape[:2], -1), states.flatten(0, 1), []
        for layer, block in enumerate(self._blocks):
            if all_layers:
                earlier.append(states.view(shape))
            no_query = keys_only and layer == len(self._blocks) - 1
            query, key, value = block.project(states, shape, no_query)
            turned = self._rotate(key) if no_query else self._rotate(query, key)
            attended = attend(layer, turned[0], turned[-1], value, block.scale, 0.0)
            if no_query:
                return ()
            states = block.finish(states, attended.transpose(1, 2).reshape(states.shape[0], -1))
        return *earlier, self._norm(states).view(shape)

    def _rotate(self, *parts: torch.Tensor) -> Sequence[torch.Tensor]:
        """Apply the rotary positions to queries and keys, (batch, heads, length, head_dim)."""
        if self._turn is None:
            return parts
        cos, sin, widths = self._turn
        heads = torch.cat(parts, dim=1)
        first, second, still = heads.split_with_sizes(widths, dim=-1)
        turned = torch.addcmul(heads * cos, torch.cat([second, first, still], dim=-1), sin).to(heads.dtype)
        return turned.split_with_sizes([part.shape[1] for part in parts], dim=1)
