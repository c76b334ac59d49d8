"""The OT on an answer so far, and the probabilities that it gives the next tokens."""

from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F

from ...blocks.stack import through
from ...objectives.losses import Head
from .context import Context
from .copying import Matches, next_token_probs, safe_log
from .output import Past


@dataclass
class Prediction:
    """For each number of the answer's tokens.

    Attributes:
        probs: (batch, tokens so far, vocab_size). The search's own.
        left: (batch, tokens so far). The rest, which it leaves to a backbone.
        copied, emitted: As for `next_token_probs`.
    """

    probs: torch.Tensor
    left: torch.Tensor
    copied: torch.Tensor
    emitted: torch.Tensor

    def with_say(self, say: torch.Tensor) -> "Prediction":
        """All but the share `say` is left to the backbone."""
        return replace(self, probs=self.probs * say[..., None], left=1 + say * (self.left - 1))

    def of_labels(self, labels: torch.Tensor, theirs: torch.Tensor | None) -> tuple[torch.Tensor, torch.Tensor]:
        """Their log-probabilities, and whether each is the likeliest. `theirs` are a backbone's of the same."""
        chosen = self.probs.gather(2, labels[..., None])[..., 0]
        log_probs, rivals = (chosen + 1e-30).log(), self.probs.detach().scatter(2, labels[..., None], 0).amax(dim=2)
        if theirs is not None:
            log_probs = torch.logaddexp(log_probs, safe_log(self.left) + theirs)
            # Of what is left to the backbone, only the label's share is known. All the rest counts as one rival.
            rivals = torch.maximum(rivals, self.left * (1 - theirs.exp()))
        return log_probs, log_probs.exp() > rivals


class Writing:
    """
    Args:
        model: A `SearchTransformerModel`.
        answer: (batch, length), with -1 after its end.
        summary: (batch, length + 1, ...). Of a backbone's states, from the prompt's last token on.
        past: The OT's reading of the answer's start, if it has one.
    """

    def __init__(
        self,
        model: Any,
        context: Context,
        answer: torch.Tensor,
        summary: torch.Tensor | None,
        all_layers: bool,
        past: Past | None = None,
    ) -> None:
        self.searcher, self.context, self.answer = model.searcher, context, answer
        self.matches, self.has_backbone = Matches.of(context.forms, answer), summary is not None
        before, ids = context.last_tokens, torch.cat([context.last_tokens, answer], dim=1)
        if summary is None:
            embeddings = through(model.embed_tokens, ids.clamp_min(0)) * (ids >= 0)[..., None]
            stack, embeddings = model.output, through(model.token_mixing, embeddings)[:, before.shape[1] - 1 :]
        else:
            stack, embeddings = self.searcher.backbone.stack, self.searcher.reading.embed(ids)
            embeddings = embeddings + self.searcher.backbone.for_answer(summary)
        self.reading = self.searcher.reader.read(
            stack, context, embeddings, self.matches, all_layers and summary is None, past
        )

    def predict(self, head: Head, theirs: torch.Tensor | None = None, start: int = 0) -> Prediction:
        """After `start` tokens or more. `theirs`, (batch, tokens so far), is a backbone's log-probability of the next.

        Where that is -inf, the backbone has not read the row, and nothing is left to it.
        """
        states, answer = self.reading.layers[-1][:, start:], self.answer[:, start:]
        logits = head(states) if theirs is None else self.searcher.backbone.logits(states, theirs.isfinite())
        written, copied = self.searcher.reader.choose(self.context, states, self.reading.signs[:, start:], logits)
        emitted, left = written[:, :-1].gather(2, answer.clamp_min(0)[..., None])[..., 0], 0 * written[..., 0]
        if theirs is not None:
            written, left = written[..., :-1], written[..., -1]
            emitted = emitted + (left * theirs.exp())[:, :-1]
        probs, starts = next_token_probs(written, copied, emitted, self.context.forms, self.matches.after(start))
        return Prediction(probs, left * starts, copied, emitted)

    @torch.no_grad()
    def say(self) -> torch.Tensor:
        """(batch, tokens so far). How far the search answers in a backbone's place.

        A short prompt may only seem related. So that halves with each token that the search neither knows nor copies.
        """
        matches, say = self.matches, self.context.say
        is_own = self.searcher.reading.has_seen(self.answer)
        which, done = (
            (torch.arange(matches.tokens.shape[1], device=is_own.device) < matches.agreed[:, None]).nonzero().T
        )
        is_own[matches.rows[which], matches.starts[which] + done] = True
        return say[:, None] * 0.5 ** F.pad((~is_own).cumsum(dim=1), (1, 0))


class Drafts:
    """What a cache keeps of the last call. An answer finds its part by its tokens, however the beams were reordered."""

    def __init__(self, context: Context) -> None:
        self._all, self._context, self._rows = context, context, list(range(len(context.mask)))
        self._past: Past | None = None
        self._places: dict[tuple[int, ...], int] = {}

    def context(self, rows: torch.Tensor) -> Context:
        if rows.tolist() != self._rows:
            self._context, self._rows = self._all[rows], rows.tolist()
        return self._context

    def past(self, answer: torch.Tensor) -> Past | None:
        """If each answer, in the rows of the last `context`, is one token longer than one that was kept."""
        keys = [(row, *tokens[:-1]) for row, tokens in zip(self._rows, answer.tolist(), strict=True)]
        if self._past is None or not answer.shape[1] or not all(key in self._places for key in keys):
            return None
        return self._past[answer.new_tensor([self._places[key] for key in keys])]

    def keep(self, writing: Writing) -> None:
        self._past = Past(writing.reading.layers[-1], writing.reading.keys_values)
        answers = zip(self._rows, writing.answer.tolist(), strict=True)
        self._places = {(row, *tokens): place for place, (row, tokens) in enumerate(answers)}
