"""How a pointer search answers: from a guess that needs no search, and from its nodes, weighted by their paths."""

import math
from collections.abc import Callable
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
from .copying import Spelling

# Answer words after this many share one position embedding.
ANSWER_POSITIONS = 16
# The guess rules out the tokens that it finds less likely than this, and has no say among the others.
PLAUSIBLE = 0.05
# Spread over the vocabulary, so that a search which missed the answer has a finite loss. And the most for one token.
_FLOOR, _TOKEN_FLOOR = 0.1, 1e-3
# The search is trusted once it is expected to mend this share of the guess's errors: from not at all, to fully.
_DOUBTED, _TRUSTED = 0.25, 0.75


@dataclass
class Evidence(ByRow):
    """All that an answer draws on beside the OT's states.

    Attributes:
        places, place_ids, place_mask: (batch, places, ...). The prompt, for the guess to copy from.
        nodes, node_ids, path_log_probs: (batch, n + 1, ...). The root and the padding have no probability.
        node_places: (batch, n + 1). One past the last for a node whose word is not there, such as another prompt's.
    """

    tokens: Tokens
    places: torch.Tensor
    place_ids: torch.Tensor
    place_mask: torch.Tensor
    nodes: torch.Tensor
    node_ids: torch.Tensor
    path_log_probs: torch.Tensor
    node_places: torch.Tensor

    @classmethod
    def of(cls, places: Places, found: SearchOutput) -> Self:
        log_probs = found.path_log_probs.float().masked_fill(~found.node_mask.bool() | (found.token_ids < 0), NEVER)
        tokens, positions = places.tokens, found.positions.clamp(0, places.tokens.ids.shape[1] - 1)
        is_own = tokens.ids.gather(1, positions) == found.token_ids
        node_places = torch.where(is_own, tokens.places.gather(1, positions), places.mask.shape[1])
        nodes = found.nodes.to(places.states.dtype), found.token_ids.clamp_min(0), log_probs, node_places
        return cls(tokens, places.states, places.token_ids, places.mask, *nodes)


@dataclass
class Beliefs:
    """Log-probabilities of the next token, in float32.

    Attributes:
        logits: (batch, length, vocab_size). The model's own.
        guess: (batch, length, vocab_size).
        searched: (batch, groups, length, vocab_size). From each group of nodes. The first holds them all.
        shares: (batch, length, n + 1). Each node's weight in that first group.
        forecasts: (batch, length, 2). Logits of the probability that guess and search will give the right token.
        trust: (batch, length). From 0 to 1, as the search is expected to beat the guess.
    """

    logits: torch.Tensor
    guess: torch.Tensor
    searched: torch.Tensor
    shares: torch.Tensor
    forecasts: torch.Tensor
    trust: torch.Tensor


def write_or_copy(
    logits: torch.Tensor,
    queries: torch.Tensor,
    places: torch.Tensor,
    place_ids: torch.Tensor,
    mask: torch.Tensor,
    spelling: Spelling | None = None,
) -> torch.Tensor:
    """(batch, length, vocab_size). The log of one softmax over writing each token and copying each place."""
    copying = (queries / math.sqrt(places.shape[-1]) @ places.mT).float().masked_fill(~mask[:, None], NEVER)
    probs = torch.cat([logits.float(), copying], dim=-1).softmax(dim=-1)
    written, copied = probs.tensor_split([logits.shape[-1]], dim=-1)
    probs = written.scatter_add(2, place_ids[:, None].expand_as(copied), copied)
    if spelling is not None:
        probs = spelling.go_on(probs[:, None], written[:, None], copied[:, None])[:, 0]
    return (probs + 1e-7).log()


class NodeMixture(nn.Module):
    def __init__(self, config: SearchTransformerConfig) -> None:
        super().__init__()
        width, hidden = config.node_width, config.text_config.hidden_size
        self.position = nn.Embedding(ANSWER_POSITIONS + 1, hidden)
        self.copy_query = ZeroLinear(hidden, width, initial_bias=0.0)
        self.question = nn.Linear(hidden, width)
        # One row says which nodes are answers, and the other which are for this token.
        self.goal = ZeroEmbedding(2, width)
        self.features, self.write = nn.Linear(width, width), ZeroLinear(2 * width, hidden)
        self.copy_gate = ZeroLinear(hidden, 1, initial_bias=0.0)
        self.forecast = ZeroLinear(hidden, 2, initial_bias=0.0)
        self.lead = ZeroLinear(hidden, 1, initial_bias=-2.0)

    def forward(
        self,
        states: torch.Tensor,
        offsets: torch.Tensor,
        evidence: Evidence,
        lm_head: Callable[[torch.Tensor], torch.Tensor],
        spelling: Spelling | None,
        groups: torch.Tensor | None = None,
        may_copy: bool = True,
    ) -> Beliefs:
        """Predict the token after each of the OT's `states`, (batch, length, hidden_size).

        Args:
            offsets: (batch, length). How many words the answer has begun before the token that is predicted.
            spelling: None if each of the prompts' words is one token.
            groups: (batch, groups, n + 1). Further sets of nodes to answer from.
            may_copy: False if `lm_head` scores classes, and not tokens.
        """
        position = through(self.position, offsets.clamp(0, ANSWER_POSITIONS))
        # Mostly the position, since the OT's states drift for as long as the guess is wrong.
        context, states = (position + 0.3 * states).detach(), (states + position) * 0.7
        prompt = evidence.places, evidence.place_ids * may_copy, evidence.place_mask & may_copy
        guess = write_or_copy(lm_head(states), through(self.copy_query, states), *prompt, spelling)
        # Only the guess may train the OT, or the nodes would learn to repeat it.
        states = states.detach()
        forecasts = through(self.forecast, 0.3 * states).float()
        of_guess, of_search = forecasts.detach().sigmoid().split(1, dim=-1)
        trust = (((of_search - of_guess) / (1.02 - of_guess) - _DOUBTED) / (_TRUSTED - _DOUBTED)).clamp(0, 1)

        probs, shares = self._from_nodes(states, context, trust, evidence, lm_head, spelling, groups, may_copy)
        # Until it is trusted, the search earns nothing for ruling out what the guess rules out.
        plausible = (1 - trust) * guess.detach().clamp_max(math.log(PLAUSIBLE))
        floor = min(_TOKEN_FLOOR, _FLOOR / probs.shape[-1]) * (1 - 0.9 * trust)
        searched = ((probs + floor[:, None]).log() + plausible[:, None]).log_softmax(dim=-1)

        has_nodes = (evidence.path_log_probs > NEVER).any(dim=1)[:, None, None]
        lead = torch.where(has_nodes, through(self.lead, states).float(), NEVER)
        logits = torch.logaddexp(F.logsigmoid(lead) + searched[:, 0], F.logsigmoid(-lead) + guess)
        return Beliefs(logits, guess, searched, shares[:, 0], forecasts, trust[..., 0])

    def _from_nodes(
        self,
        states: torch.Tensor,
        context: torch.Tensor,
        trust: torch.Tensor,
        evidence: Evidence,
        lm_head: Callable[..., torch.Tensor],
        spelling: Spelling | None,
        groups: torch.Tensor | None,
        may_copy: bool,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Each group's probabilities, (batch, groups, length, vocab_size), and its nodes' shares in them."""
        nodes, question = evidence.nodes, 2 * through(self.question, states)
        always, asked = through(self.goal, torch.arange(2, device=states.device))
        is_answer = F.logsigmoid(8 * SLOW * ((always + asked * question) @ nodes.mT).float())
        weights = (evidence.path_log_probs[:, None] + is_answer)[:, None]
        if groups is not None:
            weights = torch.where(F.pad(groups, (0, 0, 1, 0), value=True)[:, :, None], weights, 2 * NEVER)
        shares = weights.softmax(dim=-1)

        # The weighted nodes write as one, since a softmax over the vocabulary for each would cost more than the search.
        features = torch.cat([nodes, F.gelu(through(self.features, nodes))], dim=-1)
        features = (shares.flatten(1, 2).to(features.dtype) @ features).unflatten(1, shares.shape[1:3])
        features = 0.3 * features * fit_width(context, features.shape[-1])[:, None]
        written = lm_head(through(self.write, features)).float().softmax(dim=-1)
        # Held at a half until the search is trusted. Free, it would shut, and copying would never be learned.
        copies = (0.5 + trust * ((3 * SLOW * through(self.copy_gate, states).float()).sigmoid() - 0.5))[:, None]
        written, copied = (1 - may_copy * copies) * written, may_copy * copies * shares
        probs = written.scatter_add(3, (may_copy * evidence.node_ids)[:, None, None].expand_as(copied), copied)
        if spelling is None:
            return probs, shares
        by_place = copied.new_zeros(*copied.shape[:3], evidence.places.shape[1] + 1)
        by_place = by_place.scatter_add(3, evidence.node_places[:, None, None].expand_as(copied), copied)
        return spelling.go_on(probs, written, by_place), shares
