"""The Output Transformer (OT) over the nodes' words and the answer so far. It leans to the words with most weight."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn

from ...batch import gather_tokens
from ...blocks.stack import Stack, ZeroLinear, repeat_heads, through
from ...configuration import SearchTransformerConfig
from ..tree import ByRow
from .blocks import Gate
from .context import Context
from .copying import NUM_FORMS, Matches

_HIDDEN = -1e4
# Of each four heads, two lean to the weights, one to the question and one to the answer. The rest starts this far down.
_ASIDE = -4.0
# A word's logit for being copied starts at this, plus half the logarithm of each of its weights.
_COPY_BIAS, _BY_WEIGHT = 3.0, 0.5
# And gains this if the answer has just had the word before it, the two words before it, or itself, in any case, and if
# its fact has the answer's latest name. Else, between two right steps, the OT takes a name from each.
_BY_ANSWER = 1.0, 0.5, -0.3, 0.0, 0.0
# Writing a word that a node offers starts this far down. Else the OT learns to guess it, and the search learns nothing.
_OFFERED_BIAS = -6.0
_FORM_BIAS = 0.0, -3.0, -3.0, -5.0


@dataclass
class Reading:
    """The OT's pass over an answer. All are (batch, tokens so far, ...).

    Attributes:
        layers: The states of its last layer, or of each.
        attention: (..., words). Each word's share in the attention of the heads that lean to the weights. The OT
            always reads the question, so a word of that has as much again as it heard.
        signs: (..., words, 5). What `_BY_ANSWER` weighs.
        keys_values: (..., layers, 2, heads, head_dim). Those of the answer's tokens.
    """

    layers: tuple[torch.Tensor, ...]
    attention: torch.Tensor
    signs: torch.Tensor
    keys_values: torch.Tensor


@dataclass
class Past(ByRow):
    """A `Reading`'s last states and its `keys_values`, which later tokens do not change."""

    states: torch.Tensor
    keys_values: torch.Tensor


def _beside_latest_name(context: Context, is_copied: torch.Tensor) -> torch.Tensor:
    """(batch, tokens so far, words), like `is_copied`. The word's fact mentions the last name that was spelled."""
    is_name = is_copied & (context.importance == 1)[:, None]
    latest = (is_name.any(dim=2) * torch.arange(is_name.shape[1], device=is_name.device)).cummax(dim=1).values
    facts = ((~context.continues).cumsum(dim=1) - 1)[:, None].expand_as(is_name)
    counts = torch.zeros_like(facts).scatter_add(2, facts, gather_tokens(is_name, latest).long())
    return counts.gather(2, facts) > 0


class NodeReader(nn.Module):
    """The layers around the OT's blocks."""

    def __init__(self, config: SearchTransformerConfig) -> None:
        super().__init__()
        blocks = config.transition_config if config.corrects_backbone else config.text_config
        width, own, heads = config.answer_width, config.node_width, blocks.num_attention_heads
        self.shape = blocks.num_hidden_layers, 2, heads, getattr(blocks, "head_dim", None) or width // heads
        self.reads_prompt, self.channels = config.output_reads_prompt, config.num_channels
        self.keys_values, self.inputs = nn.Linear(own, math.prod(self.shape), bias=False), nn.Linear(2 * own, width)
        # Else the OT tells that it has copied a word by that word's state, and an odd one is copied again and again.
        self.has_copied = nn.Embedding(2, width)
        self.query, self.key = Gate(width, own), nn.Linear(own, own, bias=False)
        # The logit for copying a word, and the two of `mark`.
        self.copy, self.mix = ZeroLinear(own, 3), Gate(width, self.channels + len(_BY_ANSWER))
        self.form = ZeroLinear(width, NUM_FORMS, initial_bias=0.0)

    def project(self, states: torch.Tensor) -> torch.Tensor:
        """`Context.keys_values`. Nodes need not attend to each other again, so they skip the blocks."""
        return through(self.keys_values, states).unflatten(-1, self.shape)

    def mark(self, states: torch.Tensor) -> torch.Tensor:
        """`SearchOutput.word_marks`."""
        return 2 * through(self.copy, states)[..., 1:].float()

    def read(
        self,
        stack: Stack,
        context: Context,
        embeddings: torch.Tensor,
        matches: Matches,
        all_layers: bool = False,
        past: Past | None = None,
    ) -> Reading:
        """`embeddings`, (batch, tokens so far, width), are those of the token that comes before each prediction.

        The tokens in `past` are not read again, and have no `attention`.
        """
        states, length = context.states, embeddings.shape[1]
        is_copied, spelled = matches.copied_words((len(states), length, states.shape[1]))
        places = torch.arange(length, device=states.device)
        follows = F.pad(is_copied[..., :-1], (1, 0)) & context.continues[:, None]
        followed = follows.gather(1, (places - spelled)[..., None].expand_as(follows)) & is_copied
        follows_two = F.pad(followed[..., :-1], (1, 0)) & follows
        others = is_copied.cumsum(dim=1) > 0, torch.ones_like(follows), _beside_latest_name(context, is_copied)
        signs = torch.stack([follows, follows_two, *others], dim=3)

        # Of the mentions that spell the last word, the likeliest to have been copied stands for it.
        likely = self._copy_bias(context) + context.log_weights.logsumexp(dim=2)[:, None] + 6 * followed
        last = (likely.masked_fill(~is_copied, _HIDDEN).softmax(dim=2) * is_copied).to(states.dtype) @ states
        asked = context.asks[:, None].to(states.dtype) @ states / context.asks.sum(dim=1).clamp_min(1)[:, None, None]
        visible = (places <= places[:, None]).expand(len(states), -1, -1)
        if not self.reads_prompt:
            # A copy is one step, and is known by its mention alone. So a new name looks like one that training had.
            embeddings = embeddings * (spelled == 0)[..., None]
            is_inside = (places > (places - spelled)[..., None]) & (places < places[:, None])
            visible = visible & (is_inside.cumsum(dim=1) == 0)
        added = through(self.inputs, torch.cat([last, asked.expand_as(last)], dim=2))
        inputs = embeddings + (added + through(self.has_copied, (spelled > 0).long())).to(embeddings.dtype)
        positions = visible.sum(dim=2) - 1 + (context.prompt_length[:, None] - 1 if self.reads_prompt else 0)
        done, kept = (0, None) if past is None else (past.states.shape[1], past.keys_values)
        bias, shares, added_pairs = self._bias(context, visible[:, done:]), dict[int, torch.Tensor](), {}
        given = (each for each in (context.keys_values, context.prompt_keys_values, kept) if each is not None)
        earlier = [each.flatten(2, 3).transpose(1, 3).unbind(dim=2) for each in given]

        def attend(
            layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float, dropout: float
        ) -> torch.Tensor:
            added_pairs[layer] = pair = torch.stack([repeat_heads(key, query), repeat_heads(value, query)])
            key, value = (
                torch.cat([*(each[2 * layer + part].to(own.dtype) for each in earlier), own], dim=2)
                for part, own in enumerate(pair)
            )
            weights = ((query * scale @ key.mT).float() + bias).softmax(dim=3)
            shares.setdefault(layer, weights.detach()[:, :2, :, : states.shape[1]].mean(dim=1))
            return F.dropout(weights.to(value.dtype), dropout) @ value

        layers = stack.run(inputs[:, done:], positions[:, done:], attend, all_layers)
        keys_values = torch.stack([*added_pairs.values()]).permute(2, 4, 0, 1, 3, 5)
        if past is not None:
            layers = (torch.cat([past.states, layers[-1]], dim=1),)
            keys_values = torch.cat([past.keys_values, keys_values], dim=1)
        attention = torch.stack([*shares.values()]).mean(dim=0) + (context.asks * context.weights.clamp_max(1))[:, None]
        return Reading(layers, F.normalize(attention, p=1, dim=2), signs, keys_values)

    def _bias(self, context: Context, visible: torch.Tensor) -> torch.Tensor:
        """(batch, heads, tokens so far, words + prompt tokens + tokens so far)."""
        heads = torch.arange(self.shape[2], device=visible.device)
        kinds, channels = (heads % 4)[:, None], (heads % 4 + heads // 4 * 2) % self.channels
        others = torch.where(kinds == 2, 2 * _ASIDE * ~context.asks[:, None], _ASIDE)
        words = torch.where(kinds < 2, context.log_weights[..., channels].mT, others) + _HIDDEN * ~context.mask[:, None]
        tokens = _ASIDE * (kinds < 3)[..., None] + _HIDDEN * ~visible[:, None]
        if context.prompt_mask is not None:
            # This OT is first of all a language model, so none of its heads is taken from the tokens.
            prompt = _HIDDEN * ~context.prompt_mask[:, None].expand(-1, len(heads), -1)
            words, tokens = torch.cat([words + _ASIDE, prompt], dim=2), tokens - _ASIDE * (kinds < 3)[..., None]
        return torch.cat([words[:, :, None].expand(-1, -1, visible.shape[1], -1), tokens], dim=3)

    def _copy_bias(self, context: Context) -> torch.Tensor:
        return 2 * through(self.copy, context.states)[..., :1].float().mT + _COPY_BIAS * (not self.reads_prompt)

    def choose(
        self, context: Context, states: torch.Tensor, signs: torch.Tensor, logits: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """One softmax over writing, with the `logits`, and copying, as `next_token_probs` takes them."""
        if not self.reads_prompt:
            forms = context.forms
            offered = torch.where(forms.lengths == 1, forms.first_tokens, -1)[..., :2].flatten(1) + 1
            bias = logits.new_zeros(len(logits), logits.shape[2] + 1).scatter(1, offered, _OFFERED_BIAS)
            logits = logits + bias[:, None, 1:]
        mix = through(self.mix, states).float()
        mix = mix + mix.new_tensor([_BY_WEIGHT] * self.channels + list(_BY_ANSWER))
        matching = (
            through(self.query, states) @ through(self.key, context.states).mT / math.sqrt(context.states.shape[2])
        )
        # Against the loudest, or an OT that must write would learn to silence the search, and so copy less.
        loudest = context.log_weights.masked_fill(~context.mask[..., None], -math.inf).amax(dim=(1, 2), keepdim=True)
        by_weight = (mix[:, :, None, : self.channels] * (context.log_weights - loudest)[:, None]).sum(dim=3)
        by_answer = 3 * (mix[:, :, None, self.channels :] * signs).sum(dim=3)
        copying = self._copy_bias(context) + matching.float() + by_weight + by_answer
        copying = copying.masked_fill(context.forms.lengths[:, None, :, 0] == 0, -math.inf)
        written, copied = torch.cat([logits.float(), copying], dim=2).softmax(dim=2).tensor_split([logits.shape[2]], 2)
        form_probs = (through(self.form, states).float() + mix.new_tensor(_FORM_BIAS)).softmax(dim=2)
        return written, copied[..., None] * form_probs[:, :, None]
