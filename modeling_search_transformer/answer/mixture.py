"""How a pointer search answers: from a guess that needs no search, and from its nodes, weighted by their paths."""

import math
from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import nn

from ..blocks.stack import ZeroEmbedding, ZeroLinear, fit_width, through
from ..configuration import SearchTransformerConfig
from ..outputs import SearchOutput
from ..search.links import SLOW
from ..search.paths import NEVER
from ..search.places import Places
from ..search.tree import ByRow
from ..search.words import Tokens
from .columns import Columns
from .copying import Forms, Spelling, sum_by

# Answer words after this many share one position embedding.
ANSWER_POSITIONS = 16
# The guess rules out the tokens that it finds less likely than this, and has no say among the others.
PLAUSIBLE = 0.05
# Spread over the vocabulary, so that a search which missed the answer has a finite loss. And the most for one token.
_FLOOR, _TOKEN_FLOOR = 0.1, 1e-3
# The search is trusted once it is expected to mend this share of the guess's errors: from not at all, to fully.
_DOUBTED, _TRUSTED = 0.25, 0.75
# Keeps every log finite.
_LEAST = 1e-20


@dataclass
class Evidence(ByRow):
    """All that an answer draws on beside the OT's states.

    Attributes:
        places, place_ids, place_mask, words, is_foreign: (batch, places, ...). The prompt, for the guess to copy from.
        nodes, node_ids, path_log_probs: (batch, n + 1, ...). The root and the padding have no probability.
        node_places: (batch, n + 1). One past the last for a node whose word is not there, such as another prompt's.
    """

    tokens: Tokens
    places: torch.Tensor
    place_ids: torch.Tensor
    place_mask: torch.Tensor
    words: torch.Tensor
    is_foreign: torch.Tensor
    nodes: torch.Tensor
    node_ids: torch.Tensor
    path_log_probs: torch.Tensor
    node_places: torch.Tensor

    @classmethod
    def of(cls, places: Places, found: SearchOutput) -> Self:
        log_probs = found.path_log_probs.float().masked_fill(~found.node_mask.bool() | (found.token_ids < 0), NEVER)
        if found.premises is not None:
            # The other nodes reach the answer only through the one that was made of the question.
            log_probs = log_probs.masked_fill(found.utilities == 0, NEVER)
        tokens, positions = places.tokens, found.positions.clamp(0, places.tokens.ids.shape[1] - 1)
        is_own = (tokens.ids.gather(1, positions) == found.token_ids) & (found.positions >= 0)
        node_places = torch.where(is_own, tokens.places.gather(1, positions), places.mask.shape[1])
        nodes = found.nodes.to(places.states.dtype), found.token_ids.clamp_min(0), log_probs, node_places
        return cls(tokens, places.states, places.token_ids, places.mask, places.words, places.is_foreign, *nodes)


@dataclass
class Beliefs:
    """Log-probabilities of the next token, in float32.

    Attributes:
        logits: (batch, length, columns). The model's own.
        guess: (batch, length, columns).
        searched: (batch, groups, length, columns). From each group of nodes. The first holds them all.
        shares: (batch, length, n + 1). Each node's weight in that first group.
        forecasts: (batch, length, 2). Logits of the probability that guess and search will give the right token.
        trust: (batch, length). From 0 to 1, as the search is expected to beat the guess.
        form: (batch, length, 4). The logits of `Forms`.
        admitted: Beside a backbone, the `logits` as far as the search has a say.
    """

    logits: torch.Tensor
    guess: torch.Tensor
    searched: torch.Tensor
    shares: torch.Tensor
    forecasts: torch.Tensor
    trust: torch.Tensor
    form: torch.Tensor
    columns: Columns
    admitted: torch.Tensor | None = None

    @property
    def final(self) -> torch.Tensor:
        return self.logits if self.admitted is None else self.admitted


def write_or_copy(
    logits: torch.Tensor, queries: torch.Tensor, places: torch.Tensor, mask: torch.Tensor
) -> tuple[torch.Tensor, ...]:
    """One softmax over writing, (batch, length, columns), and copying, (batch, length, places)."""
    copying = (queries / math.sqrt(places.shape[-1]) @ places.mT).float().masked_fill(~mask[:, None], NEVER)
    return torch.cat([logits.float(), copying], dim=-1).softmax(dim=-1).tensor_split([logits.shape[-1]], dim=-1)


class NodeMixture(nn.Module):
    def __init__(self, config: SearchTransformerConfig, has_marks: bool = True) -> None:
        super().__init__()
        width, hidden = config.node_width, config.answer_width
        self.position = nn.Embedding(ANSWER_POSITIONS + 1, hidden)
        self.copy_query = ZeroLinear(hidden, width, initial_bias=0.0)
        self.question = nn.Linear(hidden, width)
        # One row says which nodes are answers, and the other which are for this token.
        self.goal = ZeroEmbedding(2, width)
        self.features, self.write = nn.Linear(width, width), ZeroLinear(2 * width, hidden)
        self.copy_gate = ZeroLinear(hidden, 1, initial_bias=0.0)
        self.form = ZeroLinear(hidden, 4, initial_bias=-3.0)
        self.forecast = ZeroLinear(hidden, 2, initial_bias=0.0)
        self.lead = ZeroLinear(hidden, 1, initial_bias=-2.0)
        # Weights and not flags, so that they are shared and saved like the rest. Later tokens share rows.
        self.marked_tokens = 2**18 if config.corrects_backbone else 2**12
        if has_marks:
            self.writable = ZeroEmbedding(self.marked_tokens, 1)

    def forward(
        self,
        states: torch.Tensor,
        offsets: torch.Tensor,
        evidence: Evidence,
        columns: Columns,
        spelling: Spelling | None,
        groups: torch.Tensor | None = None,
    ) -> Beliefs:
        """Predict the token after each of the OT's `states`, (batch, length, answer_width).

        Args:
            offsets: (batch, length). How many words the answer has begun before the token that is predicted.
            spelling: None if each of the prompts' words is one token.
            groups: (batch, groups, n + 1). Further sets of nodes to answer from.
        """
        position = through(self.position, offsets.clamp(0, ANSWER_POSITIONS))
        # Mostly the position, since the OT's states drift for as long as the guess is wrong.
        context, states = (position + 0.3 * states).detach(), (states + position) * 0.7
        may_copy, place_ids = columns.forms is not None, columns.index(evidence.place_ids)
        prompt = evidence.places, evidence.place_mask & may_copy
        guessed, of_places = write_or_copy(columns.head(states), through(self.copy_query, states), *prompt)
        # Only the guess may train the OT, or the nodes would learn to repeat it.
        states = states.detach()
        forecasts = through(self.forecast, 0.3 * states).float()
        of_guess, of_search = forecasts.detach().sigmoid().split(1, dim=-1)
        trust = (((of_search - of_guess) / (1.02 - of_guess) - _DOUBTED) / (_TRUSTED - _DOUBTED)).clamp(0, 1)

        form, guess = through(self.form, 0.3 * states), guessed[:, None] + 1e-7 * columns.can_write
        if columns.forms is not None:
            forms = Forms.of(form, *columns.forms)
            guess = guess + forms.change(sum_by(of_places[:, None], place_ids, guess.shape[3]))
        if spelling is not None:
            spelling = spelling.among(columns)
            leads = spelling.leads(forms, place_ids)
            from_guess = spelling.at_starts(of_places[:, None]) * leads / spelling.of_first(guess)
        alone = ((guess if spelling is None else spelling.go_on(guess, from_guess)) + _LEAST).log()
        if groups is None and evidence.nodes.shape[1] == 1:
            shares = torch.ones_like(trust)
            return Beliefs(alone[:, 0], alone[:, 0], alone, shares, forecasts, trust[..., 0], form, columns)

        shares = self._shares(states, evidence, groups)
        # Held at a half until the search is trusted. Free, it would shut, and copying would never be learned.
        copies = may_copy * (0.5 + trust * ((3 * SLOW * through(self.copy_gate, states).float()).sigmoid() - 0.5))
        floor = (_FLOOR / columns.can_write.sum()).clamp_max(_TOKEN_FLOOR) * (1 - 0.9 * trust) * columns.can_write
        probs = torch.addcmul(floor[:, None], 1 - copies[:, None], self._written(shares, context, evidence, columns))
        of_nodes = copies[:, None] * shares
        if spelling is not None:
            of_nodes = of_nodes * (_word_plausibility(guessed, of_places, place_ids, evidence) ** (1 - trust))[:, None]
        if columns.forms is not None:
            probs = probs + forms.change(sum_by(of_nodes, columns.index(evidence.node_ids), guess.shape[3]))
        # Until it is trusted, the search earns nothing for ruling out what the guess rules out.
        searched = F.normalize(probs * guess.detach().clamp(1e-7, PLAUSIBLE) ** (1 - trust[:, None]), p=1, dim=3)
        has_nodes = (evidence.path_log_probs > NEVER).any(dim=1)[:, None, None, None]
        lead = has_nodes * through(self.lead, states).float().sigmoid()[:, None]
        own = guess.lerp(searched[:, :1], lead)

        if spelling is not None:
            of_nodes = sum_by(of_nodes, evidence.node_places, place_ids.shape[1] + 1)[..., :-1]
            from_nodes = spelling.at_starts(of_nodes) * leads / spelling.of_first(probs)
            # A word that the nodes wrote goes on as the guess would, or missing it would cost them without bound.
            from_nodes = from_nodes + (1 - from_nodes.sum(dim=3, keepdim=True)).relu() * from_guess.detach()
            # Whichever of the two began a word also ends it.
            by_search = spelling.at_starts(lead) * spelling.of_first(searched[:, :1]) / spelling.of_first(own)
            own = spelling.go_on(own, from_guess.lerp(from_nodes[:, :1], by_search.clamp_max(1)))
            searched = spelling.go_on(searched, from_nodes)
        own, searched = ((each + _LEAST).log() for each in (own[:, 0], searched))
        return Beliefs(own, alone[:, 0], searched, shares[:, 0], forecasts, trust[..., 0], form, columns)

    def _shares(self, states: torch.Tensor, evidence: Evidence, groups: torch.Tensor | None) -> torch.Tensor:
        """(batch, groups, length, n + 1). Each node's weight in each group's answer."""
        question = 2 * through(self.question, states)
        always, asked = through(self.goal, torch.arange(2, device=states.device))
        is_answer = F.logsigmoid(8 * SLOW * ((always + asked * question) @ evidence.nodes.mT).float())
        weights = (evidence.path_log_probs[:, None] + is_answer)[:, None]
        if groups is not None:
            weights = torch.where(F.pad(groups, (0, 0, 1, 0), value=True)[:, :, None], weights, 2 * NEVER)
        return weights.softmax(dim=-1)

    def _written(
        self, shares: torch.Tensor, context: torch.Tensor, evidence: Evidence, columns: Columns
    ) -> torch.Tensor:
        """(batch, groups, length, columns). The nodes write as one, since a softmax for each would cost too much."""
        features = torch.cat([evidence.nodes, F.gelu(through(self.features, evidence.nodes))], dim=-1)
        features = (shares.flatten(1, 2).to(features.dtype) @ features).unflatten(1, shares.shape[1:3])
        features = 0.3 * features * fit_width(context, features.shape[-1])[:, None]
        return (columns.head(through(self.write, features)).float() + NEVER * (1 - columns.can_write)).softmax(dim=-1)

    def marks(self, token_ids: torch.Tensor) -> torch.Tensor:
        """Not 0 for the tokens that training has shown to be worth writing."""
        return through(self.writable, token_ids % self.marked_tokens)[..., 0].float()


@torch.no_grad()
def _word_plausibility(
    written: torch.Tensor, copied: torch.Tensor, place_ids: torch.Tensor, evidence: Evidence
) -> torch.Tensor:
    """(batch, length, n + 1). How plausible the guess finds each node's whole word, beside its first token."""

    def of_each(groups: torch.Tensor, count: int) -> torch.Tensor:
        return sum_by(copied[:, None], groups, count)[:, 0].gather(2, groups[:, None].expand_as(copied))

    own = written.gather(2, place_ids[:, None].expand_as(copied))
    word, first = (
        (own + of_each(*groups)).clamp(1e-7, PLAUSIBLE)
        for groups in ((evidence.words, copied.shape[2] + 1), (place_ids, written.shape[2]))
    )
    ratios = F.pad((word / first).clamp_max(1), (0, 1), value=1)
    return ratios.gather(2, evidence.node_places[:, None].expand(-1, ratios.shape[1], -1))
