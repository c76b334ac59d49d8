"""The tree of a search whose nodes join earlier ones: what is known, and which clauses to take next."""

from dataclasses import dataclass
from math import inf

import torch
import torch.nn.functional as F

from ..batch import gather_tokens, length_mask, true_columns
from ..outputs import SearchOutput
from .clauses import Clauses
from .halting import reaches_threshold
from .settings import SearchSettings
from .tree import ByRow, Nodes, TreeBase, without_empty_slots

# A clause gets a node if it supports a conclusion more than it did at its last one: by this much, and by this factor.
_LEAST_GAIN, _LEAST_GROWTH = 0.01, 1.05
# In training, the question is answered in this step at the latest.
_TRAINING_STEPS = 12
# A member that a node reads with at least this weight counts as one of its premises.
_LEAST_PREMISE = 0.1
# Keeps the log of a missing premise finite.
_NEARLY_ONE = 0.9999


@dataclass
class Roles(ByRow):
    """What the ET makes of each member of the `Clauses`. Both are (rows, members), from 0 to 1.

    Attributes:
        matters: It stands for something that a clause may conclude, and is no mere wording or literal value.
        concludes: It is its clause's conclusion.
    """

    matters: torch.Tensor
    concludes: torch.Tensor

    @property
    def reads(self) -> torch.Tensor:
        return self.matters * (1 - self.concludes)


@dataclass
class Offers:
    """What the clauses would add to what is known.

    Attributes:
        known: (rows, members). How well each one's word has been shown.
        support: (rows, members). The chance that it is the conclusion and that the others of its clause are known.
        readiness: (rows, 1). The chance that all that the question needs is known.
    """

    known: torch.Tensor
    support: torch.Tensor
    readiness: torch.Tensor


@dataclass
class ClauseChoice:
    """The clauses to make nodes of, (rows, slots).

    Attributes:
        slots: (rows, members). The slot of each one's clause, or -1.
        conclusions: The member that each node concludes, or that the question leans on most.
        premises: (rows, slots, most). The nodes that each joins, the latest first, and then -1.
    """

    clauses: torch.Tensor
    is_node: torch.Tensor
    is_answer: torch.Tensor
    slots: torch.Tensor
    conclusions: torch.Tensor
    premises: torch.Tensor
    offers: Offers

    @property
    def parents(self) -> torch.Tensor:
        return self.premises[..., 0].clamp_min(0)


def sum_over(values: torch.Tensor, groups: torch.Tensor, count: int) -> torch.Tensor:
    """(rows, members, ...) -> (rows, count, ...), by each member's number in `groups`."""
    flat = (groups + count * torch.arange(len(groups), device=groups.device)[:, None]).flatten()
    sums = values.new_zeros(len(groups) * count, *values.shape[2:]).index_add(0, flat, values.flatten(0, 1))
    return sums.unflatten(0, (len(groups), count))


def _largest(values: torch.Tensor, groups: torch.Tensor, count: int) -> torch.Tensor:
    """As `sum_over`, and never under 0."""
    return values.new_zeros(len(values), count).scatter_reduce(1, groups, values, "amax")


class ProofTree(TreeBase):
    """Each step adds a slot for each chosen clause. A row's last node is made of its question, and is its answer.

    Attributes:
        shown: (rows, members). The support that each had when its clause was last made a node.
        given: The same, as far as new nodes may draw on it.
        latest: (rows, members). That node, or 0.
    """

    def __init__(self, root: Nodes, clauses: Clauses, roles: Roles, num_places: int) -> None:
        super().__init__(root, root.nodes)
        self.clauses, self.roles, self.num_places = clauses, roles, num_places
        self.num_clauses, self.num_symbols = int(clauses.clauses.max()) + 1, int(clauses.symbols.max()) + 1
        self.latest, self.num_nodes = torch.zeros_like(clauses.clauses), self.depths[:, 0]
        self.shown = self.given = self.latest.float()
        self.is_chain = False
        self._record(steps=self.depths, node_mask=self.depths == 0, premises=self.depths[..., None] - 1)

    @property
    def num_choices(self) -> int:
        return self.num_places

    def room(self, settings: SearchSettings) -> torch.Tensor:
        """(rows,). The nodes that may still be made, the answer among them."""
        return settings.max_nodes + settings.overtime_nodes - self.num_nodes

    def halt(self, settings: SearchSettings) -> int:
        self.searching = self.searching & (self.room(settings) > 0) & ~self.utilities.any(dim=1)
        self.is_chain = settings.search_strategy == "depth_first"
        return int(self.searching.sum())

    def add(self, chosen: ClauseChoice, made: Nodes) -> None:
        is_made = chosen.slots >= 0
        self.latest = torch.where(is_made, self.size + chosen.slots, self.latest)
        self.shown = torch.where(is_made, chosen.offers.support, self.shown)
        # A chain can draw on nothing but its last step.
        self.given = self.shown * is_made if self.is_chain else self.shown
        self.num_nodes = self.num_nodes + chosen.is_node.sum(dim=1)
        super().add(chosen, made)
        steps = torch.full_like(chosen.clauses, self.num_steps)
        self._record(steps=steps, node_mask=chosen.is_node, premises=chosen.premises)

    def output(self) -> SearchOutput:
        most = max(step["premises"].shape[2] for step in self._steps)
        for step in self._steps:
            step["premises"] = F.pad(step["premises"], (0, most - step["premises"].shape[2]), value=-1)
        return without_empty_slots({name: self._joined(name) for name in self._steps[0]})

    def offers(self) -> Offers:
        """A word is as well known as its best proof, and a proof as good as the product of its premises."""
        clauses, roles = self.clauses, self.roles
        known = _largest(self.given, clauses.symbols, self.num_symbols).gather(1, clauses.symbols)
        holds = torch.log1p(-_NEARLY_ONE * roles.matters * (1 - known))
        all_hold = sum_over(holds, clauses.clauses, self.num_clauses)
        support = roles.concludes * (all_hold.gather(1, clauses.clauses) - holds).exp()
        return Offers(known, support, all_hold[:, -1:].exp())

    def values(self, known: torch.Tensor, members: torch.Tensor) -> torch.Tensor:
        """(rows, count, node_width). For some `members`, the average of the nodes that conclude their words."""
        clauses, (givers, is_giver) = self.clauses, true_columns(self.given > 0)
        weights, symbols = self.given.gather(1, givers) * is_giver, clauses.symbols.gather(1, givers)
        nodes = gather_tokens(self.nodes, self.latest.gather(1, givers)) * weights[..., None].to(self.nodes.dtype)
        sums, totals = (sum_over(each, symbols, self.num_symbols) for each in (nodes, weights))
        symbols = clauses.symbols.gather(1, members)
        scale = known.gather(1, members) / totals.gather(1, symbols).clamp_min(1e-6)
        return gather_tokens(sums, symbols) * scale[..., None].to(sums.dtype)


@torch.no_grad()
def select_clauses(
    offers: Offers, tree: ProofTree, settings: SearchSettings, noise: torch.Tensor | None
) -> ClauseChoice:
    """The clauses that add most. Or else the question: once it is ready, or nothing more can be added."""
    clauses, roles = tree.clauses, tree.roles
    gains = _largest(offers.support - _LEAST_GROWTH * tree.shown, clauses.clauses, tree.num_clauses)
    # Training first tries every clause, or one that waits for a word which is no premise would never learn better.
    is_due = gains > (0 if settings.is_soft and tree.num_steps == 0 else _LEAST_GAIN)
    is_ready = reaches_threshold(offers.readiness, settings.utility_threshold, settings.config.halting_epsilon)
    is_deepest = tree.num_steps + 1 >= min(settings.max_depth or inf, _TRAINING_STEPS if settings.is_soft else inf)
    counts = is_due.sum(dim=1).minimum(tree.room(settings) - 1).clamp_max(settings.nodes_per_step)
    answers = is_ready | is_deepest | (counts <= 0)
    counts = torch.where(answers, 1, counts) * tree.searching

    # Rounded, so that clauses which are alike keep their order whatever the batch does to the last digits.
    ranks = gains.log().round(decimals=2)
    if noise is not None:
        # Each clause takes the noise of its last place.
        ranks = ranks + noise.gather(1, _largest(clauses.places * clauses.mask, clauses.clauses, tree.num_clauses))
    order = ranks.masked_fill(~is_due, -torch.inf).argsort(dim=1, descending=True, stable=True)
    is_node = length_mask(counts, max(int(counts.max()), 1))
    is_answer = is_node & answers[:, None]
    chosen = order[:, : is_node.shape[1]].masked_fill(is_answer, tree.num_clauses - 1)
    numbers = (torch.arange(is_node.shape[1], device=chosen.device) + 1) * is_node
    slots = _largest(numbers, chosen, tree.num_clauses).gather(1, clauses.clauses) * clauses.mask - 1

    members, is_member = true_columns(slots >= 0)
    of_slot = slots.gather(1, members)[:, None] == torch.arange(is_node.shape[1], device=chosen.device)[:, None]
    of_slot = of_slot & is_member[:, None]
    standing = torch.where(clauses.asks, roles.matters, offers.support).gather(1, members)
    conclusions = members.gather(1, torch.where(of_slot, standing[:, None], -1).argmax(dim=2))
    premises = _premises(offers, tree, members, of_slot)
    return ClauseChoice(chosen, is_node, is_answer, slots, conclusions, premises, offers)


def _premises(offers: Offers, tree: ProofTree, members: torch.Tensor, of_slot: torch.Tensor) -> torch.Tensor:
    """`ClauseChoice.premises`. `of_slot`, (rows, slots, count), says which of the `members` each slot has."""
    clauses, roles = tree.clauses, tree.roles
    # Of proofs that are nearly as good as the best, the earliest, which takes no detour.
    is_best = (tree.given > 0) & (_LEAST_GROWTH * tree.given > offers.known)
    earliest = tree.size - _largest((tree.size - tree.latest) * is_best, clauses.symbols, tree.num_symbols)
    is_read = roles.reads * offers.known >= _LEAST_PREMISE
    nodes = torch.where(is_read, earliest.gather(1, clauses.symbols), -1).gather(1, members)
    nodes = torch.where(of_slot, nodes[:, None], -1).sort(dim=2, descending=True).values
    is_repeat = F.pad(nodes.diff(dim=2) == 0, (1, 0))
    nodes = nodes.masked_fill(is_repeat, -1).sort(dim=2, descending=True).values
    return nodes[..., : max(int((nodes >= 0).sum(dim=2).max()), 1)]
