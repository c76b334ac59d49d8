"""Questions with several right answers. Each mention says whether it is one, so a set holds only names of the facts."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F

from ...facts import find_sorted, name_hash, runs_of
from ...outputs import SearchOutput
from .node_words import NodeWords
from .prompts import add_up_by

# A word's logit for being one of a set starts at this, plus the logarithm of its weight.
_MEMBER_BIAS = -1.0


def member_logits(found: SearchOutput) -> torch.Tensor:
    """(batch, words, 2). For each word's starting an answer of a set, and for its going on with one."""
    begins, goes_on = found.word_marks.unbind(dim=2)
    return torch.stack([begins + found.word_log_weights.logsumexp(dim=2) + _MEMBER_BIAS, goes_on], dim=2)


def unpack_answers(packed: torch.Tensor) -> list[list[str]]:
    """`packed` is (batch, bytes): each row's answers in UTF-8, each closed by a zero, and then -100."""
    if packed.ndim != 2 or packed.is_floating_point():
        raise ValueError("`answers` must be as `DataCollatorForSearch` packs them. Pass its batch as it is.")
    return [row[row >= 0].astype(np.uint8).tobytes().decode().split("\0")[:-1] for row in packed.cpu().numpy()]


@dataclass
class Reached:
    """The mentions of right answers among the nodes' words.

    Attributes:
        texts: The answers of all rows.
        rows: (answers,). The row of each.
        words, lengths, answers: (mentions,). Its first word in the flattened batch, its words, and which it spells.
    """

    texts: list[str]
    rows: torch.Tensor
    words: torch.Tensor
    lengths: torch.Tensor
    answers: torch.Tensor

    @classmethod
    def of(cls, answers: list[list[str]], words: NodeWords) -> Self:
        texts, rows = [text for row in answers for text in row], np.arange(len(answers)).repeat(list(map(len, answers)))
        wanted, lengths = np.array(list(map(name_hash, texts)), np.int64).reshape(-1, 2).T
        hashes, continues = (each.flatten().cpu().numpy() for each in (words.hashes, words.may_join))
        firsts, lengths, runs = runs_of(hashes, continues, lengths.max(initial=1))
        order = (wanted + rows).argsort()
        found = find_sorted((wanted + rows)[order], runs + firsts // words.mask.shape[1])
        kept = (found >= 0) & words.mask.flatten().cpu().numpy()[firsts]
        tensors = (torch.from_numpy(each) for each in (rows, firsts[kept], lengths[kept], order[found[kept]]))
        return cls(texts, *(each.to(words.mask.device) for each in tensors))

    def beliefs(self, logits: torch.Tensor) -> torch.Tensor:
        """(answers,). The odds of all its mentions together. `logits` is what `member_logits` gives."""
        return add_up_by(logits[..., 0].flatten()[self.words].clamp(-30, 30).exp(), self.answers, len(self.texts))

    def recall(self, logits: torch.Tensor) -> torch.Tensor:
        """(batch,). The share of its answers that the model is expected to give."""
        odds, counts = self.beliefs(logits), self.rows.bincount(minlength=len(logits))
        return add_up_by(odds / (1 + odds), self.rows, len(logits)) / counts.clamp_min(1)

    def has_surest(self, logits: torch.Tensor, words: NodeWords) -> torch.Tensor:
        """(batch,). The word that is surest to start an answer does start one."""
        surest = logits[..., 0].masked_fill(~words.mask, -torch.inf).argmax(dim=1)
        return torch.isin(surest + torch.arange(len(surest), device=surest.device) * words.mask.shape[1], self.words)

    def draw(self, logits: torch.Tensor, samples: bool) -> dict[int, str]:
        """For the rows that have reached an answer, one by the model's belief. An unreached one would be noise."""
        odds = self.beliefs(logits.detach())
        odds = odds / torch.empty_like(odds).exponential_().clamp_min(1e-20) if samples else odds
        rows = self.rows.tolist()
        return {rows[answer]: self.texts[answer] for answer in odds.argsort()[int((odds == 0).sum()) :].tolist()}

    def losses(self, logits: torch.Tensor, words: NodeWords) -> torch.Tensor:
        """(batch,). Some mention of each answer is to be a member, and no other word. A member ends with its name."""
        (batch, width), odds = words.mask.shape, self.beliefs(logits)
        begins, goes_on = logits.flatten(0, 1).unbind(dim=1)
        is_other = words.mask.flatten().index_fill(0, self.words, False)
        of_answers = add_up_by((1 / (odds + 1e-30)).log1p() * (odds > 0), self.rows, batch)
        total = (F.softplus(begins) * is_other).view(batch, width).sum(dim=1) + of_answers

        offsets = torch.arange(1, int(F.pad(self.lengths, (1, 0)).max()) + 1, device=logits.device)
        later = (self.words[:, None] + offsets).clamp_max(len(begins) - 1)
        errors = F.softplus(torch.where(offsets < self.lengths[:, None], -goes_on[later], goes_on[later]))
        errors = errors * (offsets <= self.lengths[:, None]) * words.may_join.flatten()[later]
        shares = (begins[self.words].clamp(-30, 30).exp() / odds[self.answers]).detach()
        total = total + add_up_by(errors.sum(dim=1) * shares, self.words // width, batch)
        counts = add_up_by((odds > 0).float(), self.rows, batch).clamp_min(1)
        return total / counts.sqrt()


def members(logits: torch.Tensor, words: NodeWords) -> Iterator[dict[str, int]]:
    """Each row's answers, the surest first, each with the word at which its surest mention starts."""
    scores, ranked = logits[..., 0].masked_fill(~words.mask, 0).sort(dim=1, descending=True, stable=True)
    joined = F.pad((words.may_join & (logits[..., 1] > 0))[:, 1:], (0, 1))
    continues, goes_on, hashes, order = (each.cpu().numpy() for each in (words.continues, joined, words.hashes, ranked))
    for row, count in enumerate((scores > 0).sum(dim=1).tolist()):
        names, best = dict[int, tuple[str, int]](), order[row, :count]
        for word, name, key in zip(best.tolist(), words.spell(row, best), hashes[row, best].tolist(), strict=True):
            if goes_on[row, word]:
                first, last = word - continues[row, word::-1].argmin(), word + goes_on[row, word:].argmin()
                name = _span(words.fact_text(row, word), words.spell(row, slice(first, last + 1)), word - first)
                key = name_hash(name)[0]
            names.setdefault(key, (name, word))
        yield dict(names.values())


def _span(text: str, words: list[str], first: int) -> str:
    """The part of `text` from the word `first` to the last. `words` are the first ones of the text."""
    starts, end = [], 0
    for word in words:
        starts.append(text.index(word, end))
        end = starts[-1] + len(word)
    return text[starts[first] : end]
