"""Copies whole words, however many tokens spell them.

At the start of a word the OT writes a token or picks a mention, whose tokens then follow. An answer's tokens do not
say which was done, so their probability is summed over all the ways to cut them into words.
"""

from collections.abc import Container
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F

from ...facts import Lexicon, word_key
from ..tree import ByRow
from .node_words import NodeWords

# With a space before it and with none, and the same in the other case.
NUM_FORMS = 4
_NEVER = -1e9


@dataclass
class Forms(ByRow):
    """The tokens of each form of each word.

    Attributes:
        tokens: (batch, length). They lie side by side here, after a -1.
        starts, lengths: (batch, words, NUM_FORMS). Both are 0 for padding.
    """

    tokens: torch.Tensor
    starts: torch.Tensor
    lengths: torch.Tensor

    @classmethod
    def of(cls, lexicon: Lexicon, words: NodeWords, mask: torch.Tensor, labels: Container[str]) -> Self:
        """The `labels` have no forms."""
        pools, spans = [], []
        for spellings, which in words.spellings():
            tokens, sizes = map(np.concatenate, zip(*map(lexicon.packed_forms, spellings), strict=True))
            pools.append(np.append(-1, tokens))
            starts = (sizes.cumsum() - sizes + 1) * (sizes > 0)
            is_offered = np.array([word_key(each) not in labels for each in spellings])[:, None]
            spans.append((np.stack([starts, sizes]).reshape(2, -1, NUM_FORMS) * is_offered)[:, which])
        width = max(map(len, pools))
        starts, lengths = torch.from_numpy(np.stack(spans, axis=1)).to(mask.device) * mask[..., None]
        tokens = np.stack([np.append(pool, [-1] * (width - len(pool))) for pool in pools])
        return cls(torch.from_numpy(tokens).to(starts), starts, lengths)

    @property
    def first_tokens(self) -> torch.Tensor:
        """(batch, words, NUM_FORMS). -1 where there is none."""
        return self.tokens.gather(1, self.starts.flatten(1)).view_as(self.starts)


@dataclass
class Matches:
    """Each place in the answers at which a form of a word begins. All but `tokens` are (matches,).

    Attributes:
        starts: How many tokens of the answer come before it.
        lengths, agreed: The form's number of tokens, and for how many of them the answer keeps to it.
        tokens: (matches, most). The form's, as far as they may be needed.
    """

    rows: torch.Tensor
    starts: torch.Tensor
    words: torch.Tensor
    forms: torch.Tensor
    lengths: torch.Tensor
    agreed: torch.Tensor
    tokens: torch.Tensor

    @classmethod
    def of(cls, forms: Forms, answer: torch.Tensor) -> Self:
        """`answer` is (batch, length), with -1 after its end."""
        is_first = (answer[:, :, None, None] == forms.first_tokens[:, None]) & (answer >= 0)[:, :, None, None]
        rows, starts, words, kinds = is_first.nonzero().unbind(dim=1)
        lengths = forms.lengths[rows, words, kinds]
        steps = torch.arange(min(int(F.pad(lengths, (1, 0), value=1).max()), answer.shape[1] + 1), device=answer.device)
        places = (forms.starts[rows, words, kinds][:, None] + steps) * (steps < lengths[:, None])
        tokens = forms.tokens[rows[:, None], places]
        said = F.pad(answer, (0, len(steps)), value=-1)[rows[:, None], starts[:, None] + steps]
        return cls(rows, starts, words, kinds, lengths, ((tokens == said) & (said >= 0)).cumprod(1).sum(dim=1), tokens)

    def copied_words(self, shape: tuple[int, int, int]) -> tuple[torch.Tensor, torch.Tensor]:
        """Which mentions the answer has just spelled, (batch, tokens so far, words), and in how many tokens.

        If several end there, the longest counts. The second result is (batch, tokens so far), and 0 where none ends.
        """
        rows, starts, words, lengths = torch.stack([self.rows, self.starts, self.words, self.lengths])[
            :, self.agreed == self.lengths
        ]
        places = rows * shape[1] + starts + lengths
        longest = rows.new_zeros(shape[0] * shape[1]).scatter_reduce_(0, places, lengths, "amax")
        is_copied = torch.zeros(shape[0] * shape[1], shape[2], dtype=torch.bool, device=rows.device)
        is_longest = lengths == longest[places]
        is_copied[places[is_longest], words[is_longest]] = True
        return is_copied.view(shape), longest.view(shape[:2])

    def last_clean_cut(self, wanted: torch.Tensor) -> int:
        """A number of tokens from which on each row's predictions after `wanted`, (batch,), need no earlier one."""
        # Each further word that runs across a cut may move it back.
        while True:
            cuts = wanted[self.rows]
            crosses = (self.starts < cuts) & (cuts <= self.starts + self.agreed) & (cuts < self.starts + self.lengths)
            if not crosses.any():
                return int(wanted.min())
            wanted = wanted.scatter_reduce(0, self.rows[crosses], self.starts[crosses], "amin")

    def after(self, start: int) -> "Matches":
        """For the answers without their first `start` tokens."""
        kept = Matches(**{name: values[self.starts >= start] for name, values in vars(self).items()})
        kept.starts = kept.starts - start
        return kept


def safe_log(probs: torch.Tensor) -> torch.Tensor:
    """With a finite result and no gradient at 0."""
    return probs.clamp_min(1e-30).log().masked_fill(probs == 0, _NEVER)


def next_token_probs(
    written: torch.Tensor,
    copied: torch.Tensor,
    emitted: torch.Tensor,
    forms: Forms,
    matches: Matches,
) -> tuple[torch.Tensor, torch.Tensor]:
    """The probability of each token after each number of the answer's tokens, and that of a word's starting there.

    Args:
        written: (batch, length, vocab_size). If a word starts there, the probability of writing each token.
        copied: (batch, length, words, NUM_FORMS). And that of copying each.
        emitted: (batch, length - 1). And that of the answer's next token in any way but by copying.
    """
    (batch, length), first = written.shape[:2], forms.first_tokens.flatten(1)[:, None]
    probs = written.scatter_add(2, first.clamp_min(0).expand(-1, length, -1), copied.flatten(2) * (first >= 0))
    steps, most = torch.arange(matches.tokens.shape[1], device=written.device), matches.tokens.shape[1]
    goes_on = (steps > 0) & (steps <= matches.agreed[:, None]) & (steps < matches.lengths[:, None])
    if not goes_on.any():
        return probs, torch.ones_like(probs[..., 0])

    # The probability that a word starts at each place, and ends with so many more tokens.
    chosen, is_whole = (
        copied[matches.rows, matches.starts, matches.words, matches.forms],
        matches.agreed == matches.lengths,
    )
    ending = F.pad(emitted[..., None] + 1e-12, (0, most - 1))
    ending = safe_log(
        ending.index_put((matches.rows, matches.starts, matches.agreed - 1), chosen * is_whole, accumulate=True)
    )
    ending = torch.stack(
        [F.pad(ending[..., more], (more, 0), value=_NEVER)[:, : length - 1] for more in range(most)], 2
    )
    # That of the answer so far, with a word starting after it. The latest comes first.
    starting = [F.pad(ending.new_zeros(batch, 1), (0, most - 1), value=_NEVER)]
    for endings in ending.unbind(dim=1):
        starting.append(torch.cat([(starting[-1] + endings).logsumexp(dim=1, keepdim=True), starting[-1][:, :-1]], 1))
    starts = torch.stack(starting, dim=1)[..., 0].flatten()

    which, done = goes_on.nonzero().unbind(dim=1)
    begun = (matches.rows * length + matches.starts)[which]
    inside, places = starts[begun] + safe_log(chosen[which]), begun + done
    largest = starts.detach().scatter_reduce(0, places, inside.detach(), "amax")
    starts, inside = (starts - largest).exp(), (inside - largest[places]).exp()
    totals = starts.index_add(0, places, inside)
    starts = (starts / totals).view(batch, length)
    probs = (probs * starts[..., None]).flatten(0, 1)
    probs = probs.index_put((places, matches.tokens[which, done]), inside / totals[places], accumulate=True)
    return probs.view_as(written), starts
