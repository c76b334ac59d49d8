"""A pointer search beside a pretrained OT: what it reads of that backbone, and how it corrects its logits."""

import math

import torch
import torch.nn.functional as F
from torch import nn

from ..blocks.stack import ZeroEmbedding, ZeroLinear, fit_width, through
from ..configuration import SearchTransformerConfig
from ..search.paths import NEVER
from ..search.places import number_words
from ..search.sentences import group_sizes
from ..search.words import HAS_FORM, OTHER_FORMS, WORD_ID, Tokens
from .columns import Columns
from .mixture import Evidence

# The backbone's states are folded to this width, so that those of a whole file fit in memory.
SUMMARY_WIDTH = 128
# A few features of a pretrained model are huge. None counts as more than this many times the median one.
_LARGEST_FEATURE = 4.0
# The summaries enter the places at this scale, so that they do not drown the words before they are understood.
_PLACES_SCALE = 0.1
# Later words share rows.
_WORD_ROWS = 4093
# A token is written from a row in each of two tables. No two tokens share both.
_WRITING_ROWS = (1021, 1019)
# The search has no say if this share of a prompt's pairs of neighbours are both foreign.
_UNRELATED = 0.12
# The sum of the learning rates at which it has its full say.
_OPEN_AT = 0.05


def summarise(states: torch.Tensor) -> torch.Tensor:
    """(..., hidden_size) -> (..., SUMMARY_WIDTH), in float32."""
    typical = states.detach().float().abs().median(dim=-1, keepdim=True).values.clamp_min(1e-6)
    bounded = (states.float() / typical).clamp(-_LARGEST_FEATURE, _LARGEST_FEATURE)
    parts = F.pad(bounded, (0, -states.shape[-1] % SUMMARY_WIDTH)).unflatten(-1, (-1, SUMMARY_WIDTH))
    return parts.sum(dim=-2) / math.sqrt(2 * parts.shape[-2])


def unread_states(mask: torch.Tensor) -> torch.Tensor:
    """What stands for `read_backbone`'s result in rows that it has not read. `mask` is (batch, length)."""
    return F.pad(torch.zeros(*mask.shape, SUMMARY_WIDTH, device=mask.device), (0, 1), value=NEVER)


class Correction(nn.Module):
    def __init__(self, config: SearchTransformerConfig) -> None:
        super().__init__()
        self.words = nn.Embedding(_WORD_ROWS, config.node_width)
        self.to_places = ZeroLinear(SUMMARY_WIDTH, config.node_width)
        self.to_answer = nn.Linear(SUMMARY_WIDTH, config.answer_width)
        self.written = ZeroEmbedding(sum(_WRITING_ROWS) + 1, config.answer_width)

    def embed(self, spellings: nn.Module, token_ids: torch.Tensor) -> torch.Tensor:
        """(..., node_width). The search's own embeddings, which all forms of a token share."""
        return through(self.words, through(spellings, token_ids)[WORD_ID] % _WORD_ROWS)

    def for_places(self, summary: torch.Tensor, embeddings: torch.Tensor) -> torch.Tensor:
        """(..., node_width). What the search reads of each token, from its summary and its own embedding."""
        return embeddings + _PLACES_SCALE * through(self.to_places, summary.to(embeddings.dtype))

    def for_answer(self, summary: torch.Tensor, embeddings: torch.Tensor) -> torch.Tensor:
        """(..., answer_width). What the next token is predicted from."""
        theirs = 0.5 * through(self.to_answer, summary.to(embeddings.dtype))
        return theirs + 0.7 * fit_width(embeddings, theirs.shape[-1])

    def writing_rows(self, token_ids: torch.Tensor) -> torch.Tensor:
        """(tokens + 1, answer_width). The last is for leaving the choice to the backbone."""
        first, second = _WRITING_ROWS
        rows = through(self.written, token_ids % first) + through(self.written, first + token_ids % second)
        return torch.cat([rows / 2, through(self.written, token_ids.new_tensor([first + second]))])


class Shortlist(Columns):
    """A column for each token that may be written or copied, and a last one that leaves the choice to the backbone.

    The tokens of the training answers may be written. The whole vocabulary would cost more than the search.

    Attributes:
        ids: (columns - 1,). The tokens.
        label_log_probs: (batch, length). The backbone's, of the labels that are asked about.
    """

    label_log_probs: torch.Tensor
    is_open = True

    def __init__(
        self, correction: Correction, is_written: torch.Tensor, spellings: nn.Module, evidence: Evidence
    ) -> None:
        """`is_written` is (vocab_size,)."""
        copied = torch.cat([evidence.tokens.ids.flatten(), evidence.node_ids.flatten()])
        is_listed = is_written.index_fill(0, copied, True)
        # Until the forms of each token are listed too.
        while not is_listed[others := through(spellings, is_listed.nonzero()[:, 0])[OTHER_FORMS]].all():
            is_listed[others] = True
        self.ids = is_listed.nonzero()[:, 0]
        self._index = torch.where(is_listed, is_listed.cumsum(dim=0) - 1, len(self.ids))
        self.can_write = F.pad(is_written[self.ids].float(), (0, 1), value=1)
        has_form = through(spellings, self.ids)[HAS_FORM]
        self.forms = F.pad(self._index[others], (0, 1), value=len(self.ids)), F.pad(has_form, (0, 1))
        rows, barred = correction.writing_rows(self.ids), NEVER * (1 - self.can_write)
        self.head = lambda states: (states @ rows.T).float() + barred

    def index(self, token_ids: torch.Tensor) -> torch.Tensor:
        return self._index[token_ids]

    def of_labels(self, log_probs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        is_unlisted = self.index(labels.clamp_min(0)) == len(self.ids)
        own = super().of_labels(log_probs, labels).masked_fill(is_unlisted[:, None], NEVER)
        theirs, left = self.label_log_probs[:, None], log_probs[..., -1]
        # A row that the backbone has not read says nothing about how much to leave to it.
        unread = (own - log_probs[..., :-1].logsumexp(dim=3)).masked_fill(is_unlisted[:, None], 0)
        return torch.where(theirs > NEVER, torch.logaddexp(own, left + theirs), unread)

    def are_likeliest(self, log_probs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """Of what is left to the backbone, only the label's share is known. All the rest counts as one rival."""
        rivals = log_probs.scatter(2, self.index(labels.clamp_min(0))[..., None], NEVER)
        rivals[..., -1] = log_probs[..., -1] + (-self.label_log_probs.exp()).log1p()
        return self.of_labels(log_probs[:, None], labels)[:, 0] > rivals.amax(dim=2)

    def correct(self, logits: torch.Tensor, log_probs: torch.Tensor) -> torch.Tensor:
        theirs, (own, left) = logits.float(), log_probs.tensor_split([-1], dim=-1)
        listed = torch.logaddexp(theirs[..., self.ids] + left, own + theirs.logsumexp(dim=-1, keepdim=True))
        return (theirs + left).index_copy(-1, self.ids, listed).to(logits.dtype)


def opening_for(evidence: Evidence, clock: torch.Tensor) -> torch.Tensor:
    """(batch,). From 0 to 1, the search's say. It has none before it is trained, or on text unlike its training rows.

    New names are no sign of such text, but they seldom stand side by side, as the words of another subject do.
    A pair counts once, however often it comes: a few that are repeated are just another wording.
    """
    is_foreign = F.pad(evidence.is_foreign | ~evidence.place_mask, (1, 1), value=True)
    is_pair = is_foreign[:, 1:] & is_foreign[:, :-1] & F.pad(evidence.place_mask, (1, 0), value=True)
    words = F.pad(evidence.words + 1, (1, 1))
    repeats = group_sizes(number_words(words[:, 1:] * words.shape[1] + words[:, :-1]), is_pair).clamp_min(1)
    share = (is_pair / repeats).sum(dim=1) / (evidence.place_mask.sum(dim=1) + 1)
    return (1 - (share / _UNRELATED).square()).clamp_min(0) * (clock / _OPEN_AT).clamp(0, 1)


def staying_open(answer: Tokens, prompt: Tokens, is_written: torch.Tensor, spellings: nn.Module) -> torch.Tensor:
    """(batch, answer tokens + 1). The share of its say that the search keeps after so many tokens of the answer.

    It halves with each that it could neither have written nor copied, since a short prompt may only seem related.
    """
    said, offered = (through(spellings, tokens.ids)[WORD_ID] for tokens in (answer, prompt))
    is_copy = ((said[..., None] == offered[:, None]) & prompt.mask[:, None]).any(dim=2)
    return 0.5 ** F.pad((answer.mask & ~is_copy & ~is_written[answer.ids]).cumsum(dim=1), (1, 0))


def let_through(log_probs: torch.Tensor, opening: torch.Tensor) -> torch.Tensor:
    """(batch, length, columns) of a `Shortlist`. But for the share `opening` of each, all is left to the backbone."""
    opening = opening[..., None]
    probs = opening * log_probs.exp() + F.pad(1 - opening, (log_probs.shape[2] - 1, 0))
    return torch.where(probs > 0, probs.clamp_min(1e-37).log(), NEVER)
