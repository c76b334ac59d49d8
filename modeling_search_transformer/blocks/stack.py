"""A stack of stock transformers blocks whose attention pattern is chosen at each call."""

import copy
import re
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import nn
from transformers import AttentionInterface, AutoModel, PreTrainedConfig
from transformers import initialization as init

from ..configuration.families import family_of
from ..torch_internals import is_sharded
from .direct import DirectPass

_ATTENTION_NAME = "search_transformer"
# The arguments with which blocks ask for more than a masked dot product.
_OTHER_ATTENTION = {"softcap": "capped scores", "s_aux": "sinks", "position_bias": "a bias by position"}
# Each layer's keys and values, (batch, heads, length, head_dim).
KeysValues = dict[int, tuple[torch.Tensor, torch.Tensor]]
# One layer's attention: (layer, query, key, value, scale, dropout) -> (batch, heads, length, head_dim). Gradient
# checkpointing calls it again in the backward pass, where it must compute the same and change nothing.
Attend = Callable[[int, torch.Tensor, torch.Tensor, torch.Tensor, float, float], torch.Tensor]


def _dispatch_attention(
    module: nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: None,
    *,
    attend: Attend,
    attend_device: torch.device,
    scaling: float | None = None,
    dropout: float = 0.0,
    **others: object,
) -> tuple[torch.Tensor, None]:
    for name, feature in _OTHER_ATTENTION.items():
        if others.get(name) is not None:
            raise NotImplementedError(f"its attention has {feature}")
    if value.shape[-1] != key.shape[-1]:
        raise NotImplementedError("its attention has keys and values of different widths")
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    layer: int = module.layer_idx  # type: ignore[assignment]
    # Under autocast, rotary positions return keys in float32 beside values in half precision.
    # A device map may put this layer elsewhere than the masks and the cached keys that `attend` holds.
    device = value.device
    query, key, value = (states.to(attend_device, value.dtype) for states in (query, key, value))
    return attend(layer, query, key, value, scale, dropout).to(device).transpose(1, 2), None


# With no mask function registered under this name, the stock model builds no mask of its own.
AttentionInterface.register(_ATTENTION_NAME, _dispatch_attention)


def through(layer: nn.Module, inputs: torch.Tensor, *more: torch.Tensor) -> torch.Tensor:
    """A device map may put `layer` elsewhere. All that a call keeps stays on the device of its inputs."""
    return layer(inputs, *more).to(inputs.device)


def normalize(states: torch.Tensor) -> torch.Tensor:
    return F.rms_norm(states, states.shape[-1:], eps=1e-6)


def fit_width(states: torch.Tensor, width: int) -> torch.Tensor:
    """The first `width` features, repeated if there are too few."""
    return (states if width <= states.shape[-1] else states.tile(-(-width // states.shape[-1])))[..., :width]


def repeat_heads(states: torch.Tensor, query: torch.Tensor) -> torch.Tensor:
    """Give grouped keys or values as many heads as `query` has."""
    groups = query.shape[1] // states.shape[1]
    return states if groups == 1 else states.repeat_interleave(groups, dim=1)


def dot_product_attention(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: torch.Tensor | None, scale: float, dropout: float
) -> torch.Tensor:
    """`mask` is boolean and broadcasts to (batch, heads, queries, keys). None means causal."""
    key, value = repeat_heads(key, query), repeat_heads(value, query)
    return F.scaled_dot_product_attention(query, key, value, mask, dropout, is_causal=mask is None, scale=scale)


class ZeroLinear(nn.Linear):
    """A projection that starts at zero, with an optional constant bias."""

    def __init__(self, in_features: int, out_features: int, initial_bias: float | list[float] | None = None) -> None:
        self.initial_bias = initial_bias
        super().__init__(in_features, out_features, bias=initial_bias is not None)

    def reset_parameters(self) -> None:
        init.zeros_(self.weight)
        if self.initial_bias is not None:
            init.copy_(self.bias, torch.tensor(self.initial_bias, device=self.bias.device))


class ZeroEmbedding(nn.Embedding):
    def reset_parameters(self) -> None:
        init.zeros_(self.weight)


class Stack(nn.Module):
    """Stock blocks without their token embedding. Inputs are `input_size` wide; outputs have the blocks' width."""

    def __init__(
        self, config: PreTrainedConfig, input_size: int, own_vocabulary: bool = False, starts_alone: bool = False
    ) -> None:
        """Blocks that were pretrained on their `own_vocabulary` read through a projection, even at equal widths.

        Each block's MLP starts at zero. With `starts_alone`, its attention does instead.
        """
        super().__init__()
        self.family = family_of(config)
        self.width: int = config.hidden_size
        self.num_layers: int = config.num_hidden_layers
        projects = own_vocabulary or input_size != self.width
        self.input_projection = nn.Linear(input_size, self.width, bias=False) if projects else nn.Identity()

        config = copy.deepcopy(config)
        # The embedding is dropped below, so keep it from being allocated. RoBERTa numbers positions from its pad id.
        config.update({"vocab_size": 2, "pad_token_id": 1, "bos_token_id": None, "eos_token_id": None})
        self.blocks = AutoModel.from_config(config, attn_implementation=_ATTENTION_NAME, dtype=None)
        # Gemma scales its embeddings inside the layer that is dropped.
        self.input_scale: float | None = getattr(self.blocks.get_input_embeddings(), "scalar_embed_scale", None)
        self.blocks.set_input_embeddings(None)
        if hasattr(self.blocks, "pooler"):
            self.blocks.pooler = None
        silent = self.family.attention_output if starts_alone else self.family.mlp_output
        for name, module in self.blocks.named_modules():
            if re.search(f"{silent}$", name):
                init.zeros_(module.weight)

    def direct_pass(self, like: torch.Tensor, positions: torch.Tensor) -> DirectPass | None:
        """For `run`, if the blocks allow one. `like` has the device and the dtype of the inputs."""
        if self.blocks.config._attn_implementation != _ATTENTION_NAME:
            raise ValueError(
                "The attention implementation of a stack was replaced, which would drop the masks that the search "
                "depends on. Reload the model, and do not call `set_attn_implementation` on it or on its parts."
            )
        return DirectPass.of(self.blocks, like, positions)

    def run(
        self,
        inputs: torch.Tensor,
        positions: torch.Tensor,
        attend: Attend,
        all_layers: bool = False,
        direct: DirectPass | bool | None = True,
        keys_only: bool = False,
    ) -> tuple[torch.Tensor, ...]:
        """Run (batch, length, input_size) at `positions` (batch or 1, length).

        This is not `forward`, whose inputs a device map would move away from what `attend` holds.

        Args:
            direct: What `direct_pass` gave for these positions, if it is known from an earlier call.
            keys_only: A direct pass gives `attend` no true query in the last layer, and then stops and returns nothing.

        Returns:
            The final states, (batch, length, width). With `all_layers`, those of the earlier layers come before them.
        """
        projected = through(self.input_projection, inputs)
        if self.input_scale is not None:
            projected = projected * projected.new_tensor(self.input_scale)
        direct = self.direct_pass(inputs, positions) if direct is True else direct
        if direct:
            return direct(projected, attend, all_layers, keys_only)
        outputs = self.blocks(
            inputs_embeds=projected,
            position_ids=positions + self.family.first_position,
            use_cache=False,
            output_hidden_states=all_layers,
            return_dict=True,
            attend=attend,
            attend_device=inputs.device,
        )
        layers = outputs.hidden_states if all_layers else (outputs.last_hidden_state,)
        return tuple(states.to(inputs.device) for states in layers)

    def encode(
        self, inputs: torch.Tensor, mask: torch.Tensor | None = None, states: bool = False, all_layers: bool = False
    ) -> tuple[KeysValues, tuple[torch.Tensor, ...]]:
        """Read a right-padded prompt, (batch, length, input_size), once, for its keys and values.

        Args:
            mask: (batch, length), to read the real tokens in both directions. None reads causally.
            states: Also return what `run` does.
        """
        positions = torch.arange(inputs.shape[1], device=inputs.device)[None]
        direct, last = self.direct_pass(inputs, positions), self.num_layers - 1
        visible = None if mask is None else mask[:, None, None]
        keys_values: KeysValues = {}

        def attend(
            layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float, dropout: float
        ) -> torch.Tensor:
            keys_values.setdefault(layer, (key, value))
            unread = layer == last and not states
            return query if unread else dot_product_attention(query, key, value, visible, scale, dropout)

        outputs = self.run(inputs, positions, attend, all_layers, direct, keys_only=not states)
        if is_sharded(self):
            # FSDP gathers a layer's weights for the backward pass only once a gradient reaches the layer's output.
            key, value = keys_values[last]
            keys_values[last] = key, value + (0 * outputs[-1]).sum().to(value.dtype)
        return keys_values, outputs if states else ()
