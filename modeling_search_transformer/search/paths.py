"""The tree of a pointer search, and how its paths are merged, pruned and chosen."""

import math
from dataclasses import dataclass

import torch

from ..batch import gather_tokens, length_mask
from ..outputs import SearchOutput
from .halting import reaches_threshold
from .settings import SearchSettings
from .tree import ByRow, Nodes, TreeBase, blank_padding

# The log of no probability. It is finite, so that no gradient is NaN.
NEVER = -1e4
# A place that gets less than this share of the likeliest node's probability counts as not reached.
_LEAST_REACH = 1e-12
# At test time, an action is dropped if the node's best option, which may be to stop, is this many times as likely.
_PRUNING_RATIO = 100
# A node with this utility may be the answer. A path that is `_PRUNING_RATIO` ** U times less likely cannot outweigh it.
_CANDIDATE_UTILITY = 0.1
# A later path to a place may carry what the first did not, such as where it began. So a place gets this many nodes.
_VISITS = 4
# After that, it gets one only from a path whose log-probability is higher by this much.
_REVISIT_MARGIN = 0.1
# Utilities are cautious, so this sum is a fair chance of an answer. A row that has it gets no overtime.
_FAIR_CHANCE = 0.14
# Overtime ends once no path is this likely.
_WORTH_OVERTIME = math.log(0.01)


@dataclass
class Moves:
    """The ET's distribution for each of the newest nodes: `probs` is (rows, nodes, places), `stop` (rows, nodes)."""

    probs: torch.Tensor
    stop: torch.Tensor


@dataclass
class Paths(ByRow):
    """The paths that merge in each of some places. All are (rows, count, ...).

    Attributes:
        parents: The node from which the likeliest comes.
        states: The weighted average of all the nodes from which they come.
    """

    log_probs: torch.Tensor
    parents: torch.Tensor
    states: torch.Tensor


@dataclass
class PlaceChoice:
    """The places to expand, (rows, slots). A row with fewer than another has slots that hold no node.

    Attributes:
        waiting: For the tree to keep.
    """

    positions: torch.Tensor
    is_node: torch.Tensor
    paths: Paths
    waiting: Paths | None

    @property
    def parents(self) -> torch.Tensor:
        return self.paths.parents


class PathTree(TreeBase):
    """Each step adds a slot for each chosen place. `output` removes those that hold no node.

    Attributes:
        positions, path_log_probs: (rows, slots), of the newest step alone. These positions count places, not tokens.
        expanded: (rows, places). The log-probability of the likeliest path to each place that was made a node.
        candidate: (rows, 1). The log-probability of the likeliest node that may be the answer.
        visits: (rows, places). How many nodes each has.
        waiting: For each place, a path that was worth following, but found no room in its step.
        is_trusted: The search has learned to beat the guess, and so is worth overtime.
    """

    def __init__(self, root: Nodes, start: torch.Tensor, num_places: int, is_trusted: bool) -> None:
        super().__init__(root, start)
        self.is_trusted = is_trusted
        zeros = self.depths
        self.positions, self.path_log_probs, self.num_nodes = zeros - 1, zeros.float(), zeros[:, 0]
        self.expanded = self.path_log_probs.expand(-1, num_places) + NEVER
        self.candidate = self.path_log_probs + NEVER
        self.visits = zeros.expand(-1, num_places)
        self.waiting: Paths | None = None
        self._record_paths(zeros == 0)

    @property
    def num_choices(self) -> int:
        return self.visits.shape[1]

    @property
    def first_of_newest(self) -> int:
        return self.size - self.positions.shape[1]

    def is_in_overtime(self, settings: SearchSettings) -> bool:
        # In steps, since a short prompt cannot fill one, and would be searched deeper in training than a long one.
        return settings.is_soft and self.num_steps >= math.ceil(settings.max_nodes / settings.nodes_per_step)

    def room(self, settings: SearchSettings) -> torch.Tensor:
        """(rows,). The most nodes that the next step may make."""
        if not self.is_in_overtime(settings):
            return (settings.max_nodes - self.num_nodes).clamp_max(settings.nodes_per_step)
        # Rows that are too deep for the budget would otherwise teach the search to jump to a guess.
        steps = self.num_steps - math.ceil(settings.max_nodes / settings.nodes_per_step)
        is_due = self.is_trusted and steps * settings.overtime_width < settings.overtime_nodes
        has_answer = self.utilities.sum(dim=1) >= _FAIR_CHANCE
        return is_due * settings.overtime_width * (~has_answer & (self.path_log_probs > _WORTH_OVERTIME).any(dim=1))

    def halt(self, settings: SearchSettings) -> int:
        """Halt the rows whose utilities sum to U, that have `max_nodes`, or that have no path left to follow."""
        searching = self.searching & (self.room(settings) > 0)
        if self.num_steps:
            epsilon = settings.config.halting_epsilon
            searching = searching & ~reaches_threshold(self.utilities, settings.utility_threshold, epsilon)
        self.searching = searching & (self.path_log_probs > NEVER).any(dim=1)
        return int(self.searching.sum())

    def add(self, chosen: PlaceChoice, made: Nodes) -> None:
        super().add(chosen, made)
        self.positions, self.path_log_probs, self.waiting = chosen.positions, chosen.paths.log_probs, chosen.waiting
        self.num_nodes = self.num_nodes + chosen.is_node.sum(dim=1)
        self.expanded = self.expanded.scatter_reduce(1, self.positions, self.path_log_probs.detach(), "amax")
        self.visits = self.visits.scatter_add(1, self.positions, chosen.is_node.long())
        candidates = self.path_log_probs.detach().masked_fill(made.utilities < _CANDIDATE_UTILITY, NEVER)
        self.candidate = torch.maximum(self.candidate, candidates.amax(dim=1, keepdim=True))
        self._record_paths(chosen.is_node)

    def _record_paths(self, is_node: torch.Tensor) -> None:
        steps = torch.full_like(self.positions, self.num_steps)
        self._record(path_log_probs=self.path_log_probs, steps=steps, node_mask=is_node)

    def output(self) -> SearchOutput:
        fields = {name: self._joined(name) for name in self._steps[0]}
        is_node = fields.pop("node_mask")
        counts, numbers = is_node.sum(dim=1), is_node.cumsum(dim=1) - 1
        fields["parents"] = numbers.gather(1, fields["parents"].clamp_min(0)).masked_fill(fields["parents"] < 0, -1)
        mask = length_mask(counts, int(counts.max()))
        slots = (~is_node).to(torch.uint8).argsort(dim=1, stable=True)[:, : mask.shape[1]]
        fields = {name: blank_padding(gather_tokens(values, slots), mask) for name, values in fields.items()}
        return SearchOutput(**fields, node_mask=mask, num_nodes=counts - 1)


def select_places(moves: Moves, tree: PathTree, settings: SearchSettings, noise: torch.Tensor | None) -> PlaceChoice:
    """Paths to one place merge, and the likeliest places are chosen. With `noise`, they are sampled."""
    probs, first = moves.probs, tree.first_of_newest
    if not settings.is_soft:
        probs = probs * (probs * _PRUNING_RATIO >= torch.maximum(probs.amax(dim=2), moves.stop)[..., None])
    can_grow = tree.path_log_probs > NEVER
    if settings.max_depth is not None:
        can_grow = can_grow & (tree.depths[:, first:] < settings.max_depth)
    # Relative to the likeliest node, so that a long path does not underflow.
    likeliest = tree.path_log_probs.detach().amax(dim=1, keepdim=True)
    masses = (tree.path_log_probs - likeliest).exp() * can_grow
    reach = (masses[..., None] * probs).sum(dim=1)
    log_reach = torch.where(reach > _LEAST_REACH, reach.clamp_min(_LEAST_REACH).log() + likeliest, NEVER)

    def merged(flows: torch.Tensor, totals: torch.Tensor, log_probs: torch.Tensor) -> Paths:
        shares = (flows * masses[..., None] / totals.clamp_min(_LEAST_REACH)[:, None]).mT
        return Paths(log_probs, first + shares.argmax(dim=2), shares.to(tree.nodes.dtype) @ tree.nodes[:, first:])

    if settings.is_soft:
        positions, is_node = _likeliest(log_reach, tree, settings, noise)
        flows = probs.gather(2, positions[:, None].expand(-1, probs.shape[1], -1))
        paths = merged(flows, reach.gather(1, positions), log_reach.gather(1, positions).masked_fill(~is_node, NEVER))
        return PlaceChoice(positions, is_node, paths, None)

    is_new = (tree.visits < _VISITS) | (log_reach > tree.expanded + _REVISIT_MARGIN)
    waiting = merged(probs, reach, log_reach.masked_fill(~is_new, NEVER))
    # Depth-first search never goes back to a path that it has passed over.
    if tree.waiting is not None and settings.search_strategy == "learned":
        waiting = _likelier(waiting, tree.waiting)
    least = tree.candidate - settings.utility_threshold * math.log(_PRUNING_RATIO)
    waiting.log_probs = waiting.log_probs.masked_fill(waiting.log_probs < least, NEVER)
    positions, is_node = _likeliest(waiting.log_probs, tree, settings, noise)
    paths = Paths(*(gather_tokens(values, positions) for values in vars(waiting).values()))
    paths.log_probs = paths.log_probs.masked_fill(~is_node, NEVER)
    waiting.log_probs = waiting.log_probs.scatter(1, positions, NEVER)
    return PlaceChoice(positions, is_node, paths, waiting)


def _likelier(new: Paths, old: Paths) -> Paths:
    wins = new.log_probs > old.log_probs
    states = torch.where(wins[..., None], new.states, old.states)
    return Paths(torch.where(wins, new.log_probs, old.log_probs), torch.where(wins, new.parents, old.parents), states)


def _likeliest(
    log_probs: torch.Tensor, tree: PathTree, settings: SearchSettings, noise: torch.Tensor | None
) -> tuple[torch.Tensor, torch.Tensor]:
    """The places that each row has room for, and which slots hold one. Both are (rows, slots)."""
    is_reached = log_probs > NEVER
    counts = torch.minimum(is_reached.sum(dim=1), tree.room(settings)) * tree.searching
    ranks = log_probs.detach() if noise is None else log_probs.detach() + noise
    # Stable, so that a tie is broken alike however long the batch's other prompts are.
    order = ranks.masked_fill(~is_reached, -torch.inf).argsort(dim=1, descending=True, stable=True)
    slots = max(int(counts.max()), 1)
    return order[:, :slots], length_mask(counts, slots)
