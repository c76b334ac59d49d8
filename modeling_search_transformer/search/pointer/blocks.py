"""Runs stock blocks over the words of many facts, each of which attends within its own fact."""

from functools import cache, partial
from itertools import accumulate

import torch
import torch.nn.functional as F
from torch import nn

from ...blocks.stack import Stack, ZeroEmbedding, ZeroLinear, repeat_heads, through
from .prompts import lay_out, take

# Less weight than this is as good as none. A fact that no more has reached is silent.
SILENCE = 1e-3
# One more group of facts costs about as much as this many words of padding.
_GROUP_COST = 400


class Gate(ZeroLinear):
    """It decides where weight goes. `SearchTrainer` trains it slowly, or it would shut before the answer can use it."""

    def __init__(self, in_features: int, out_features: int, initial_bias: float | list[float] = 0.0) -> None:
        super().__init__(in_features, out_features, initial_bias)


class Group:
    """Facts that attend together, as a grid of (facts, longest). The last must be the longest."""

    def __init__(self, sizes: torch.Tensor) -> None:
        self.count, self.length = int(sizes.sum()), int(sizes[-1])
        self.is_full = self.count == len(sizes) * self.length
        # In a long fact the gates start narrower, so that it multiplies weight no more than a short one does.
        self.narrowing = (1 + (sizes / 4).clamp_min(1).log())[:, None, None, None]
        if not self.is_full:
            self._slots, self._mask = lay_out(sizes)
            self._real = self._mask.flatten().nonzero()[:, 0]

    def to_grid(self, values: torch.Tensor) -> torch.Tensor:
        return values.unflatten(0, (-1, self.length)) if self.is_full else take(values, self._slots)

    def from_grid(self, values: torch.Tensor) -> torch.Tensor:
        return values.flatten(0, 1) if self.is_full else values.flatten(0, 1).index_select(0, self._real)

    def masked(self, weights: torch.Tensor) -> torch.Tensor:
        """(facts, heads, longest, longest), with none on the padding."""
        return weights if self.is_full else weights * self._mask[:, None, None]


def group_facts(sizes: torch.Tensor) -> list[Group]:
    """For facts in order of length, so that short ones do not pay for a long one's padding."""
    # Stock blocks need a word, and sharded ones must be called by every process.
    sizes = sizes if len(sizes) else sizes.new_ones(1)
    lengths, counts = (each.tolist() for each in sizes.unique_consecutive(return_counts=True))
    cuts, width = list[int](), lengths[-1]
    for length, end in zip(lengths[::-1], [*accumulate(counts)][::-1], strict=True):
        if end * (width - length) > _GROUP_COST:
            cuts, width = [end, *cuts], length
    return list(map(Group, sizes.tensor_split(cuts)))


class FactBlocks(nn.Module):
    def __init__(self, stack: Stack, heads: int, reach: int) -> None:
        """Words further apart than `reach` share one bias."""
        super().__init__()
        self.stack, self.heads, self.reach = stack, heads, reach
        self.offsets = ZeroEmbedding(2 * reach + 1, heads)


class FactReader:
    """The ET's or the TT's `blocks`, for the length of a search. `like` has the device and the dtype of the words."""

    def __init__(self, blocks: FactBlocks, like: torch.Tensor) -> None:
        self._stack, self._position = blocks.stack, like.new_zeros(1, 1, dtype=torch.long)
        self.direct, reach = blocks.stack.direct_pass(like, self._position), blocks.reach
        # At first half of the heads lean each way, and none to the word itself.
        offsets = torch.arange(-reach, reach + 1, device=like.device)
        leaning = offsets[:, None] * (2 * (torch.arange(blocks.heads, device=like.device) % 2) - 1) > 0
        table = 2 * through(blocks.offsets, offsets + reach).float() + leaning - 3 * (offsets == 0)[:, None]

        @cache
        def bias(length: int) -> torch.Tensor:
            places = torch.arange(length, device=table.device)
            return take(table, (places - places[:, None]).clamp(-reach, reach) + reach).permute(2, 0, 1)

        self._bias = bias

    def read(self, words: torch.Tensor, groups: list[Group], held: torch.Tensor | None = None) -> list[torch.Tensor]:
        """`words` is (words, width).

        The first heads pass on any weight that is `held`, (words, channels), through a gate for each pair of words.

        Returns:
            The states. With `held`, also the weight that each word was passed, and (words, channels, longest fact)
            from which words of its fact.
        """
        count, counts, passed = len(words), [group.count for group in groups], dict[int, list[torch.Tensor]]()
        if not count:
            words, held = F.pad(words, (0, 0, 0, 1)), None if held is None else F.pad(held, (0, 0, 0, 1))
        weights = [None] * len(groups) if held is None else held.split(counts)
        biases = [self._bias(group.length) for group in groups]

        def attend(
            layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float, dropout: float
        ) -> torch.Tensor:
            parts = query * scale, repeat_heads(key, query), repeat_heads(value, query)
            inputs = (part[0].transpose(0, 1).float().split(counts) for part in parts)
            results = map(partial(_attend, groups[-1].length, dropout), *inputs, weights, groups, biases)
            mixed, *others = (torch.cat(each) if each[1:] else each[0] for each in zip(*results, strict=True))
            passed.setdefault(layer, others)
            return mixed.transpose(0, 1)[None].to(value.dtype)

        (states,) = self._stack.run(words[None], self._position, attend, direct=self.direct)
        results = [states[0], *passed[max(passed)]]
        return results if count else [each[:0] for each in results]


def _attend(
    longest: int,
    dropout: float,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    held: torch.Tensor | None,
    group: Group,
    bias: torch.Tensor,
) -> list[torch.Tensor]:
    """`query`, `key` and `value` are (words, heads, head_dim). Returns the mixed values, and the rest of `read`'s."""
    query, key, value = (group.to_grid(each).transpose(1, 2) for each in (query, key, value))
    logits = (query @ key.mT).float() + bias
    # A softmax over so few words is several times slower than its parts.
    if held is None:
        weights = logits.clamp_max(30).exp()
    else:
        gates, logits = logits.split([held.shape[1], len(bias) - held.shape[1]], dim=1)
        flows = (gates - group.narrowing).sigmoid() * group.to_grid(held).mT[:, :, None]
        weights = torch.cat([flows, logits.clamp_max(30).exp()], dim=1)
    weights = group.masked(weights)
    totals = weights.sum(dim=3, keepdim=True)
    mixed = group.from_grid((F.dropout(weights * (totals + SILENCE).reciprocal(), dropout) @ value).transpose(1, 2))
    if held is None:
        return [mixed]
    flows = group.from_grid(weights[:, : held.shape[1]].transpose(1, 2))
    return [mixed, flows.sum(dim=2), F.pad(flows, (0, longest - group.length))]
