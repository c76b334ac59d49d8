"""The tree of a pointer search, and how its paths are merged, pruned and chosen."""

import math
from dataclasses import dataclass, replace

import torch

from ..batch import gather_tokens, length_mask, true_columns
from ..outputs import SearchOutput
from .halting import reaches_threshold
from .settings import SearchSettings
from .tree import ByRow, Nodes, TreeBase, without_empty_slots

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
    """How the newest nodes weigh each place, (rows, nodes, places), and stopping, (rows, nodes). Not normalised."""

    weights: torch.Tensor
    stop: torch.Tensor


@dataclass
class Paths(ByRow):
    """The paths that merge in each of some places. All are (rows, count, ...).

    Attributes:
        parents: The node from which the likeliest comes.
        states: The weighted average of all the nodes from which they come.
    """

    positions: torch.Tensor
    log_probs: torch.Tensor
    parents: torch.Tensor
    states: torch.Tensor

    def at(self, slots: torch.Tensor, mask: torch.Tensor) -> "Paths":
        """Those in `slots`, with no probability outside the `mask`."""
        paths = Paths(*(gather_tokens(values, slots) for values in vars(self).values()))
        return replace(paths, log_probs=paths.log_probs.masked_fill(~mask, NEVER))


@dataclass
class PlaceChoice:
    """The places to expand, (rows, slots). A row with fewer than another has slots that hold no node.

    Attributes:
        waiting: For the tree to keep.
    """

    is_node: torch.Tensor
    paths: Paths
    waiting: Paths | None

    @property
    def positions(self) -> torch.Tensor:
        return self.paths.positions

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
        waiting: Paths that were worth following, but found no room in their step. At most one for each place.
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
        return without_empty_slots({name: self._joined(name) for name in self._steps[0]})


def select_places(moves: Moves, tree: PathTree, settings: SearchSettings, noise: torch.Tensor | None) -> PlaceChoice:
    """Paths to one place merge, and the likeliest places are chosen. With `noise`, they are sampled."""
    weights, first = moves.weights, tree.first_of_newest
    can_grow = tree.path_log_probs > NEVER
    if settings.max_depth is not None:
        can_grow = can_grow & (tree.depths[:, first:] < settings.max_depth)
    # Relative to the likeliest node, so that a long path does not underflow.
    likeliest = tree.path_log_probs.detach().amax(dim=1, keepdim=True)
    masses = (tree.path_log_probs - likeliest).exp() * can_grow / (weights.sum(dim=2) + moves.stop)

    def log_of(reach: torch.Tensor) -> torch.Tensor:
        return torch.where(reach > _LEAST_REACH, reach.clamp_min(_LEAST_REACH).log() + likeliest, NEVER)

    def flows_to(positions: torch.Tensor) -> torch.Tensor:
        return weights.gather(2, positions[:, None].expand(-1, weights.shape[1], -1))

    def merged(positions: torch.Tensor, flows: torch.Tensor, mask: torch.Tensor) -> Paths:
        flows = flows * masses[..., None]
        reach = flows.sum(dim=1)
        shares = (flows / reach.clamp_min(_LEAST_REACH)[:, None]).mT
        states = shares.to(tree.nodes.dtype) @ tree.nodes[:, first:]
        return Paths(positions, log_of(reach).masked_fill(~mask, NEVER), first + shares.argmax(dim=2), states)

    if settings.is_soft:
        with torch.no_grad(), torch.autocast(weights.device.type, enabled=False):
            positions, is_node = _likeliest(log_of((masses[:, None] @ weights)[:, 0]), tree, settings, noise)
        return PlaceChoice(is_node, merged(positions, flows_to(positions), is_node), None)

    # Few places pass, so all that follows costs the same however long the prompt is.
    least = torch.maximum(weights.amax(dim=2), moves.stop).masked_fill(~can_grow, torch.inf)[..., None] / _PRUNING_RATIO
    positions, is_reached = true_columns((weights >= least).any(dim=1))
    flows = flows_to(positions)
    waiting = merged(positions, flows * (flows >= least), is_reached)
    visits, expanded = tree.visits.gather(1, positions), tree.expanded.gather(1, positions)
    is_new = (visits < _VISITS) | (waiting.log_probs > expanded + _REVISIT_MARGIN)
    waiting.log_probs = waiting.log_probs.masked_fill(~is_new, NEVER)
    # Depth-first search never goes back to a path that it has passed over.
    if tree.waiting is not None and settings.search_strategy == "learned":
        waiting = _likelier(waiting, tree.waiting)
    hopeless = waiting.log_probs < tree.candidate - settings.utility_threshold * math.log(_PRUNING_RATIO)
    waiting.log_probs = waiting.log_probs.masked_fill(hopeless, NEVER)
    slots, is_node = _likeliest(
        waiting.log_probs, tree, settings, None if noise is None else noise.gather(1, waiting.positions)
    )
    left = (waiting.log_probs > NEVER).scatter(1, slots, False)
    return PlaceChoice(is_node, waiting.at(slots, is_node), waiting.at(*true_columns(left)))


def _likelier(new: Paths, old: Paths) -> Paths:
    """The likelier path to each place, in the order of the places. The other has no probability."""
    both = Paths(*(torch.cat(pair, dim=1) for pair in zip(vars(old).values(), vars(new).values(), strict=True)))
    order = both.log_probs.argsort(dim=1, descending=True, stable=True)
    positions, by_place = both.positions.gather(1, order).sort(dim=1, stable=True)
    return both.at(order.gather(1, by_place), positions.diff(dim=1, prepend=positions[:, :1] - 1) > 0)


def _likeliest(
    log_probs: torch.Tensor, tree: PathTree, settings: SearchSettings, noise: torch.Tensor | None
) -> tuple[torch.Tensor, torch.Tensor]:
    """The columns that each row has room for, and which slots hold one. Both are (rows, slots)."""
    is_reached = log_probs > NEVER
    counts = torch.minimum(is_reached.sum(dim=1), tree.room(settings)) * tree.searching
    ranks = log_probs.detach() if noise is None else log_probs.detach() + noise
    # Stable, so that a tie is broken alike however long the batch's other prompts are.
    order = ranks.masked_fill(~is_reached, -torch.inf).argsort(dim=1, descending=True, stable=True)
    slots = max(int(counts.max()), 1)
    return order[:, :slots], length_mask(counts, slots)
