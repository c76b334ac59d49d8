"""Nodes that join earlier ones: the ET finds each clause's premises and conclusion, and the TT works out its result."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import nn

from ..batch import gather_tokens, true_columns
from ..blocks.stack import ZeroEmbedding, ZeroLinear, normalize, through
from ..blocks.token_mixing import TokenMixing
from ..configuration import SearchTransformerConfig
from .clauses import Clauses
from .places import Places, feed_forward
from .proofs import ClauseChoice, ProofTree, Roles, sum_over
from .rounding import Numbers
from .tree import ByRow, Nodes

# Later words share rows, and new ones the last.
_ROLE_ROWS = 1024
# The roles are learned slowly from a word's neighbours, where noise would fix them first, and faster from the word.
_CONTEXT_SCALE, _WORD_SCALE = 0.2, 1.5
# The logit with which a word matters at first, and what is added for a number, a mark, or a word that all prompts have.
_MATTERS_PRIOR, _LITERAL_PRIOR = 2.5, -9.0
# A word starts to count as one of those, as `if` and `=` do, once this share of the training prompts has it.
_COMMON = 0.8
# At this scale the optimiser reaches the shares before the search starts.
_SHARE_ROWS, _SHARE_SCALE = 4093, 2.0
# The weight of concluding nothing, beside about 1 for each word that matters.
_NO_CONCLUSION = 0.1
# The members' angles add up. At this scale they wrap around at once, so sums with a modulus are learned early.
_ANGLE_SCALE = 2.0
# A node's utility is above 0 only if it is the answer.
_LEAST_UTILITY = 1e-6


@dataclass
class JoinMemory(ByRow):
    """What a search keeps of its prompt.

    Attributes:
        literals: (rows, members, node_width). The words as far as they are wording or literal values.
        wordings: (rows, clauses, node_width). Their sum over each clause.
    """

    places: Places
    literals: torch.Tensor
    wordings: torch.Tensor


class JoinExpansion(nn.Module):
    def __init__(self, config: SearchTransformerConfig) -> None:
        super().__init__()
        width = config.node_width
        self.token_mixing = TokenMixing(width, config.token_mixing_width, config.token_mixing_lookahead)
        self.reading = feed_forward(width, width)
        self.by_context, self.by_word = ZeroLinear(width, 2), ZeroEmbedding(_ROLE_ROWS, 2)
        self.prompt_shares = ZeroEmbedding(_SHARE_ROWS, 1)

    def mix(self, places: Places) -> Places:
        """Each word with its neighbours. Where a clause stands, and what else mentions its words, must not count."""
        states = through(self.token_mixing, places.states * places.mask[..., None]) / 2
        return replace(places, states=normalize(states + through(self.reading, normalize(states))))

    def forward(self, places: Places, clauses: Clauses) -> Roles:
        """The `places` are mixed."""
        logits = through(self.by_context, _CONTEXT_SCALE * places.states).float()
        logits = logits + _WORD_SCALE * through(self.by_word, places.rows(_ROLE_ROWS)).float()
        shares = self._shares(places.rows(_SHARE_ROWS)).detach()
        matters, concludes, shares = (each.gather(1, clauses.places) for each in (*logits.unbind(dim=2), shares))
        is_literal = ((shares - _COMMON) / (1 - _COMMON)).clamp(0, 1).masked_fill(clauses.is_literal, 1)
        matters = (matters + _MATTERS_PRIOR + _LITERAL_PRIOR * is_literal).sigmoid()
        matters = matters.masked_fill(clauses.opens | clauses.closes, 1) * clauses.mask
        weights = (matters * concludes.clamp(-15, 15).exp()).masked_fill(clauses.closes, 1e12) * clauses.may_conclude
        totals = sum_over(weights, clauses.clauses, int(clauses.clauses.max()) + 1).gather(1, clauses.clauses)
        return Roles(matters, weights / (totals + _NO_CONCLUSION))

    def counting_loss(self, places: Places) -> torch.Tensor:
        """(rows,). Zeros, whose gradient draws each word's share of the prompts towards that in these."""
        shares = self._shares(torch.arange(_SHARE_ROWS, device=places.mask.device))
        counts = shares.new_zeros(len(places.mask), _SHARE_ROWS)
        counts = counts.scatter_add(1, places.word_ids % (_SHARE_ROWS - 1), places.mask.float())
        return 1e-4 * ((shares - shares.detach()) * (shares.detach() - counts.clamp_max(1))).sum(dim=1)

    def _shares(self, rows: torch.Tensor) -> torch.Tensor:
        return _SHARE_SCALE * through(self.prompt_shares, rows)[..., 0].float()


class JoinTransition(nn.Module):
    """Reads a clause as a sum over its members, so that it takes any number of premises."""

    def __init__(self, config: SearchTransformerConfig) -> None:
        super().__init__()
        width = config.node_width
        self.sizes = [2 * width, width]
        self.features = nn.ModuleDict(
            {
                "value": nn.Linear(width, 3 * width, bias=False),
                "role": nn.Linear(width, 3 * width),
                # Angles that no role scales. While the roles are noise, a sum can be learned only from these.
                "plain_angles": nn.Linear(width, 2 * width, bias=False),
                "wording": nn.Linear(width, 2 * width),
                "sum": nn.Linear(2 * width, 2 * width),
                "angles": nn.Linear(6 * width, width),
                "result": nn.Sequential(nn.Linear(8 * width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)),
            }
        )
        self.is_ready, self.numbers = nn.Embedding(1, width), Numbers(width)

    def forward(
        self, values: torch.Tensor, states: torch.Tensor, wordings: torch.Tensor, slots: torch.Tensor, count: int
    ) -> torch.Tensor:
        """(rows, count, node_width), from the members of `count` clauses.

        Args:
            values, states, wordings: (rows, members, node_width). What each stands for, its place, and its clause.
            slots: (rows, members). Which clause it is in. One past the last for padding.
        """
        layers = self.features
        read = through(layers["value"], values) * (1 + 0.25 * through(layers["role"], states))
        features, angles = read.split(self.sizes, dim=2)
        angles = torch.cat([angles, through(layers["plain_angles"], values)], dim=2)
        features = F.gelu(features + through(layers["wording"], wordings))
        features, angles = (sum_over(each, slots, count + 1)[:, :-1] for each in (features, _ANGLE_SCALE * angles))
        turned = torch.cat([angles.sin(), angles.cos()], dim=2)
        result = through(layers["result"], torch.cat([0.5 * through(layers["sum"], features), turned], dim=2))
        return normalize(result + 0.5 * through(layers["angles"], turned))


class Joins(nn.Module):
    """An action is a clause. `docs/joins.md` explains the method."""

    def __init__(self, config: SearchTransformerConfig) -> None:
        super().__init__()
        self.expansion, self.transition = JoinExpansion(config), JoinTransition(config)

    def plant(self, words: Places, clauses: Clauses, numbers: torch.Tensor) -> tuple[ProofTree, JoinMemory]:
        """`numbers`, (rows, tokens), is what `find_numbers` gives."""
        places = self.expansion.mix(words)
        roles = self.expansion(places, clauses)
        literalness = ((1 - roles.matters) * clauses.mask)[..., None].to(words.states.dtype)
        numbers = numbers.gather(1, words.positions).masked_fill(words.is_new, -1)
        literals = gather_tokens(self.transition.numbers.embed(numbers, words.states), clauses.places) * literalness

        start = torch.zeros_like(places.states[:, :1])
        nowhere = dict.fromkeys(("positions", "token_ids"), torch.full_like(places.words[:, :1], -1))
        zeros = start[..., 0].float()
        root = Nodes(start, zeros, {**nowhere, "path_log_probs": zeros})
        tree = ProofTree(root, clauses, roles, places.mask.shape[1])
        wordings, sizes = (sum_over(each, clauses.clauses, tree.num_clauses) for each in (literals, clauses.mask * 1))
        wordings = wordings / sizes.clamp_min(1).sqrt()[..., None].to(wordings.dtype)
        return tree, JoinMemory(places, literals, wordings)

    def transit(self, tree: ProofTree, memory: JoinMemory, chosen: ClauseChoice) -> Nodes:
        """Next node generation (a3): each member stands for the nodes that conclude its word, or else for itself."""
        clauses, places, offers, count = tree.clauses, memory.places, chosen.offers, chosen.clauses.shape[1]
        members, is_member = true_columns(chosen.slots >= 0)
        slots = chosen.slots.gather(1, members).masked_fill(~is_member, count)
        known = self.transition.numbers.round(tree.values(offers.known, members), offers.known.gather(1, members))
        known = known * tree.roles.reads.gather(1, members)[..., None].to(known.dtype)
        states = gather_tokens(places.states, clauses.places.gather(1, members))
        wordings = gather_tokens(memory.wordings, clauses.clauses.gather(1, members))
        nodes = self.transition(known + gather_tokens(memory.literals, members), states, wordings, slots, count)

        # Mostly what the question's words stand for, and whether they are known, so that both are learned first.
        is_ready = (2 * offers.readiness[..., None] - 1) * through(self.transition.is_ready, 0 * slots[:, :1])
        answers = 0.3 * (nodes + is_ready) + sum_over(known, slots, count + 1)[:, :-1]
        nodes = torch.where(chosen.is_answer[..., None], answers, nodes).to(tree.nodes.dtype)
        support = torch.where(chosen.is_answer, offers.readiness, offers.support.gather(1, chosen.conclusions))
        support, at = support.detach().clamp(_LEAST_UTILITY, 1), clauses.names.gather(1, chosen.conclusions)
        extras = {name: getattr(places, name).gather(1, at) for name in ("positions", "token_ids")}
        return Nodes(nodes, support * chosen.is_answer, {**extras, "path_log_probs": support.log()})
