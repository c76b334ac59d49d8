"""Runs stock blocks over the words of many facts, each of which attends within its own fact."""

import torch
import torch.nn.functional as F
from torch import nn

from ...blocks.stack import Stack, ZeroEmbedding, ZeroLinear, repeat_heads, through
from .prompts import lay_out, take

# Less weight than this is as good as none. A fact that no more has reached is silent.
SILENCE = 1e-3
# Facts up to each of these lengths attend together, so that short ones do not pay for a long one's padding.
_GROUP_LENGTHS = (8, 16)


class Gate(ZeroLinear):
    """It decides where weight goes. `SearchTrainer` trains it slowly, or it would shut before the answer can use it."""

    def __init__(self, in_features: int, out_features: int, initial_bias: float | list[float] = 0.0) -> None:
        super().__init__(in_features, out_features, initial_bias)


class FactBlocks(nn.Module):
    """The facts must come in order of length."""

    def __init__(self, stack: Stack, heads: int, reach: int) -> None:
        """Words further apart than `reach` share one bias."""
        super().__init__()
        self.stack, self.heads, self.reach = stack, heads, reach
        self.offsets = ZeroEmbedding(2 * reach + 1, heads)

    def read(
        self, words: torch.Tensor, sizes: torch.Tensor, held: torch.Tensor | None = None
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """`words` is (words, width), for facts of `sizes`.

        The first heads pass on the weight `held`, (words, channels), through a gate for each pair of words.

        Returns:
            The states, the weight that each word was passed, and (words, channels, longest fact) from which words of
            its fact.
        """
        count, channels = len(words), 0 if held is None else held.shape[1]
        held = words.new_zeros(count, 0, dtype=torch.float32) if held is None else held
        if not count:
            # Stock blocks need a word, and sharded ones must be called by every process.
            words, held, sizes = F.pad(words, (0, 0, 0, 1)), F.pad(held, (0, 0, 0, 1)), sizes.new_ones(1)
        ends = torch.bucketize(sizes.new_tensor(_GROUP_LENGTHS), sizes, right=True).tolist()
        groups = [(each, *lay_out(each)) for each in sizes.tensor_split(ends) if len(each)]
        bias, flows = self._bias(int(sizes[-1]), words.device), dict[int, tuple[torch.Tensor, torch.Tensor]]()

        def attend(
            layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float, dropout: float
        ) -> torch.Tensor:
            parts = query * scale, repeat_heads(key, query), repeat_heads(value, query)
            joined = torch.cat([part[0].transpose(0, 1).float() for part in parts], dim=2)
            counts = [int(each.sum()) for each, _, _ in groups]
            inputs = zip(joined.split(counts), held.split(counts), groups, strict=True)
            results = [_attend(some, weights, *group, bias, dropout) for some, weights, group in inputs]
            mixed, passed, given = (torch.cat(each) for each in zip(*results, strict=True))
            flows.setdefault(layer, (passed, given))
            return mixed.transpose(0, 1)[None].to(value.dtype)

        (states,) = self.stack.run(words[None], sizes.new_zeros(1, 1), attend)
        passed, given = flows[max(flows)]
        return states[0, :count], passed[:count, :channels], given[:count]

    def _bias(self, length: int, device: torch.device) -> torch.Tensor:
        """(heads, length, length). At first half of the heads lean each way, and none to the word itself."""
        offsets = torch.arange(-self.reach, self.reach + 1, device=device)
        leaning = offsets[:, None] * (2 * (torch.arange(self.heads, device=device) % 2) - 1) > 0
        table = 2 * through(self.offsets, offsets + self.reach).float() + leaning - 3 * (offsets == 0)[:, None]
        places = torch.arange(length, device=device)
        return take(table, (places - places[:, None]).clamp(-self.reach, self.reach) + self.reach).permute(2, 0, 1)


def _attend(
    joined: torch.Tensor,
    held: torch.Tensor,
    sizes: torch.Tensor,
    slots: torch.Tensor,
    mask: torch.Tensor,
    bias: torch.Tensor,
    dropout: float,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """`joined` is (words, heads, 3 * head_dim). Returns the mixed values, and the last two results of `read`."""
    (query, key, value), length = take(joined, slots).transpose(1, 2).chunk(3, dim=3), slots.shape[1]
    real, channels = mask.flatten().nonzero()[:, 0], held.shape[1]
    gates, logits = ((query @ key.mT).float() + bias[:, :length, :length]).split([channels, len(bias) - channels], 1)
    # In a long fact the gates start narrower, so that it multiplies weight no more than a short one does.
    gates = (gates - (1 + (sizes / 4).clamp_min(1).log())[:, None, None, None]).sigmoid()
    flows = gates * (take(held, slots) * mask[..., None]).mT[:, :, None]
    # A softmax over so few words is several times slower than its parts.
    weights = torch.cat([flows, logits.clamp_max(30).exp() * mask[:, None, None]], dim=1)
    totals = weights.sum(dim=3, keepdim=True)
    mixed = (F.dropout(weights, dropout) @ value) / (totals + SILENCE)
    given = F.pad(flows.transpose(1, 2), (0, bias.shape[1] - length))
    results = mixed.transpose(1, 2), totals[:, :channels, :, 0].mT, given
    return tuple(take(each.flatten(0, 1), real) for each in results)  # type: ignore[return-value]
