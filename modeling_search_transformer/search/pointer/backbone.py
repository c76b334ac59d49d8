"""A pointer search beside a pretrained OT. One more block reads the nodes, and corrects the backbone's logits."""

import math

import torch
import torch.nn.functional as F
from torch import nn

from ...blocks.stack import Stack, ZeroLinear, through
from ...configuration import SearchTransformerConfig
from .prompts import Facts, add_up_by

# The backbone's states are folded to this width, so that those of a whole file fit in memory.
SUMMARY_WIDTH = 128
# A few features of a pretrained model are huge. None counts as more than this many times the median one.
_LARGEST_FEATURE = 4.0
# The summaries enter at this scale, so that they do not drown the words before they are understood.
_SUMMARY_SCALE = 0.1
# The search has no say if this share of a prompt's pairs of neighbours are both foreign.
_UNRELATED = 0.12


def summarise(states: torch.Tensor) -> torch.Tensor:
    """(..., hidden_size) -> (..., SUMMARY_WIDTH), in float32."""
    # `median` raises on a deterministic GPU.
    typical = states.detach().float().abs().sort().values[..., (states.shape[-1] - 1) // 2, None].clamp_min(1e-6)
    bounded = (states.float() / typical).clamp(-_LARGEST_FEATURE, _LARGEST_FEATURE)
    parts = F.pad(bounded, (0, -states.shape[-1] % SUMMARY_WIDTH)).unflatten(-1, (-1, SUMMARY_WIDTH))
    return parts.sum(dim=-2) / math.sqrt(2 * parts.shape[-2])


def unread_states(mask: torch.Tensor) -> torch.Tensor:
    """What stands for `read_backbone`'s result in rows that it has not read. `mask` is (batch, length)."""
    return F.pad(torch.zeros(*mask.shape, SUMMARY_WIDTH, device=mask.device), (0, 1), value=-math.inf)


class BackboneBridge(nn.Module):
    def __init__(self, config: SearchTransformerConfig) -> None:
        super().__init__()
        self.to_words = ZeroLinear(SUMMARY_WIDTH, config.node_width)
        self.to_answer = ZeroLinear(SUMMARY_WIDTH, config.answer_width)
        self.stack = Stack(config.transition_config, config.answer_width)
        self.head = ZeroLinear(config.answer_width, config.vocab_size)
        self.leave = ZeroLinear(config.answer_width, 1, initial_bias=0.0)

    def for_words(self, summary: torch.Tensor, facts: Facts) -> torch.Tensor:
        """(words, node_width), from the summary of each word's first token."""
        return self._project(self.to_words, summary[facts.word_rows, facts.positions])

    def for_answer(self, summary: torch.Tensor) -> torch.Tensor:
        return self._project(self.to_answer, summary)

    def _project(self, layer: nn.Module, summary: torch.Tensor) -> torch.Tensor:
        return _SUMMARY_SCALE * through(layer, summary.to(next(layer.parameters()).dtype))

    def logits(self, states: torch.Tensor, can_leave: torch.Tensor) -> torch.Tensor:
        """(..., vocab_size + 1). The last leaves the choice to the backbone, and starts as likely as the rest."""
        own, leave = through(self.head, states).float(), through(self.leave, states).float()
        return torch.cat([own - math.log(own.shape[-1]), leave.masked_fill(~can_leave[..., None], -math.inf)], dim=-1)


def say_of_search(facts: Facts, is_seen: torch.Tensor) -> torch.Tensor:
    """(batch,). From 0 to 1. It has none on text unlike its training rows, and so none before it is trained.

    New names are no sign of such text, but they seldom stand side by side, as the words of another subject do.
    A pair counts once, however often it comes: a few that are repeated are just another wording.

    Args:
        is_seen: (words,). Training has had the word.
    """
    batch, rows, words = len(facts.prompts), facts.word_rows, facts.first_words[facts.word_rows] + facts.spellings
    capitals = [prompt.spellings[each][0].isupper() for prompt in facts.prompts for each in prompt.words[:, 0].tolist()]
    is_foreign = ~is_seen & ~is_seen.new_tensor(capitals)
    is_pair = is_foreign[1:] & is_foreign[:-1] & (rows[1:] == rows[:-1])
    pairs = (words[1:] * len(words) + words[:-1])[is_pair].unique() // len(words)
    share = rows[pairs].bincount(minlength=batch) / rows.bincount()
    return (1 - (share / _UNRELATED).square()).clamp_min(0) * (add_up_by(is_seen.long(), rows, batch) > 0)
