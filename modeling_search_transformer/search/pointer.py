"""Actions that point into the prompt: their Expansion Transformer (ET) and Transition Transformer (TT)."""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from ..batch import gather_tokens
from ..blocks.reader import PromptReader
from ..blocks.stack import Stack, ZeroEmbedding, ZeroLinear, normalize, through
from ..configuration import SearchTransformerConfig
from .clauses import find_clauses
from .joins import JoinMemory, Joins
from .links import SLOW, LinkHeads, Links
from .loop import ActionSpace
from .paths import NEVER, Moves, PathTree, PlaceChoice, select_places
from .places import PlaceReading, Places
from .proofs import select_clauses
from .renaming import Renamed, Renaming
from .rounding import find_numbers
from .salience import Salience
from .sentences import QUESTION_TOKENS
from .settings import SearchSettings
from .tree import ByRow, Nodes
from .turns import Turns
from .words import HAS_CAPITAL

# The logs of the weights that an untrained ET gives to stopping, and to a first step into the question.
_STOP_PRIOR, _QUESTION_PRIOR = 4.0, 3.0
# The weight that all places without a link share, however long the prompt is.
_UNLINKED_WEIGHT = 64.0
# The ET's and the TT's results are added to a node at these scales. Muon moves them as fast on noise as on signal.
_EXPANSION_SCALE, _TRANSITION_SCALE = 0.25, 0.3
# Matching places by their content must be learned more slowly than links, or the search jumps to a likely answer.
_KEY_SCALE = 0.3
_ASIDE_DURATION = 1e-4
# The mean trust above which training gives overtime, and no rest.
_LEAST_TRUST = 0.1
# The task counts as learned from this mean trust, or from this mean probability of the right answer.
_LEARNED_TRUST, _LEARNED_RIGHTNESS = 0.5, 0.8


@dataclass
class PointerMemory(ByRow):
    """What a search keeps of its prompt.

    Attributes:
        expansion, transition: The question, as ET and TT read it.
        keys: (rows, 2 * node_width + 1, places). What a node's query, and the words that it wants, are matched with.
        prior: (rows, 1, places). The logits of a node that has no preference.
    """

    places: Places
    links: Links
    expansion: PromptReader
    transition: PromptReader
    keys: torch.Tensor
    prior: torch.Tensor


class PointerExpansion(nn.Module):
    def __init__(self, config: SearchTransformerConfig) -> None:
        super().__init__()
        width = config.node_width
        self.stack = Stack(config.expansion_config, width, starts_alone=True)
        self.to_node = _to_width(self.stack.width, width)
        self.root = nn.Linear(width, width)
        self.key = nn.Linear(width, width, bias=False)
        self.links, self.salience = LinkHeads(config), Salience()
        # A query, the liking for late places and for those before the node's own, stopping, and each kind of link.
        self.sizes = [width + 1, 1, 1, LinkHeads.KINDS]
        self.policy = ZeroLinear(width, sum(self.sizes), initial_bias=0.0)

    def forward(self, tree: PathTree, memory: PointerMemory) -> Moves:
        """Action selection (a1): each of the newest nodes weighs every place, and stopping."""
        nodes, places = tree.nodes[:, tree.first_of_newest :], memory.places
        states = nodes + _EXPANSION_SCALE * through(self.to_node, memory.expansion.read(nodes, "none"))
        query, backwards, stop, kinds = (SLOW * through(self.policy, states).float()).split(self.sizes, dim=-1)
        with torch.autocast(nodes.device.type, enabled=False):
            wanted = gather_tokens(memory.links.wanted, tree.positions.clamp_min(0)) * (tree.num_steps > 0)
            logits = torch.baddbmm(memory.prior, torch.cat([query, wanted], dim=-1), memory.keys)
            if tree.num_steps == 0:
                prior = (_QUESTION_PRIOR + places.starts.log()).clamp_min(0)
                # The root follows no link, but DDP needs a gradient for every weight.
                prior = prior + 0 * memory.links.between[:, :, 0, 0]
                return Moves((logits + prior[:, None]).softmax(dim=-1), 0 * stop[..., 0])
            is_before = torch.arange(tree.num_choices, device=nodes.device) < tree.positions[..., None]
            logits = logits.addcmul_(2 * backwards, is_before.float())
            unlinked = _UNLINKED_WEIGHT / places.mask.sum(dim=1)[:, None, None]
            weights = (memory.links.weights(tree.positions, kinds) + unlinked) * logits.clamp(-60, 30).exp_()
            return Moves(weights, (stop[..., 0] + _STOP_PRIOR).clamp(-30, 30).exp())

    def read(self, places: Places, nearby: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The `keys` and the `prior` of `PointerMemory`."""
        mask = places.mask
        # As a share of the prompt. Counted in tokens, a slight liking would hide the start of a longer prompt.
        # Asides take next to no time, or two facts with little of a long text between them would seem equally late.
        durations = torch.where(places.is_aside, _ASIDE_DURATION, 1.0)
        lateness = 4 * ((durations.cumsum(dim=1) - durations) / (durations * mask).sum(dim=1, keepdim=True) - 1)
        keys = _KEY_SCALE * through(self.key, places.states).float() / math.sqrt(places.states.shape[-1])
        prior = self.salience(places).log().masked_fill(~mask, NEVER)
        return torch.cat([keys, lateness[..., None], nearby], dim=2).mT, prior[:, None]


class PointerTransition(nn.Module):
    def __init__(self, config: SearchTransformerConfig) -> None:
        super().__init__()
        width = config.node_width
        self.action = nn.Linear(2 * width, width, bias=False)
        self.stack = Stack(config.transition_config, width, starts_alone=True)
        self.to_node = _to_width(self.stack.width, width)
        # A low first guess keeps an untrained model from halting at once.
        self.utility = ZeroLinear(width + 1, 1, initial_bias=-3.0)

    def next_nodes(self, reader: PromptReader, nodes: torch.Tensor, actions: torch.Tensor) -> torch.Tensor:
        """Node transition (a2): an action is its place's state. All are (rows, count, node_width)."""
        pairs = through(self.action, torch.cat([nodes, actions], dim=-1))
        change = through(self.to_node, reader.read(pairs, "none"))
        return normalize(nodes + actions + _TRANSITION_SCALE * change)

    def predict_utility(self, nodes: torch.Tensor, path_log_probs: torch.Tensor) -> torch.Tensor:
        """(rows, count). From each node and its path's probability. Halting must not shape the nodes."""
        inputs = torch.cat([nodes, path_log_probs.clamp_min(-10)[..., None].to(nodes.dtype)], dim=-1).detach()
        return through(self.utility, inputs)[..., 0].float().sigmoid()


def _to_width(size: int, width: int) -> nn.Module:
    return nn.Identity() if size == width else nn.Linear(size, width, bias=False)


def _question(places: Places) -> tuple[torch.Tensor, torch.Tensor]:
    """The states and the mask of the places that are likeliest to ask, in their order. Of equals, the later count."""
    length, best = places.mask.shape[1], places.question.argsort(dim=1, stable=True)[:, -2 * QUESTION_TOKENS :]
    order = (best + length * (places.question.gather(1, best) == 0)).sort(dim=1).values % length
    return gather_tokens(places.states, order), places.question.gather(1, order) > 0


class PointerSpace(ActionSpace):
    """An action is a place in the prompt. `docs/pointer.md` explains the method."""

    def __init__(self, config: SearchTransformerConfig) -> None:
        super().__init__()
        self.config = config
        window = config.token_mixing_width, config.token_mixing_lookahead
        self.reading = PlaceReading(config.vocab_size, config.node_width, *window)
        self.renaming = Renaming(config.node_width)
        self.expansion = PointerExpansion(config)
        self.transition = PointerTransition(config)
        # Its clock, its trust in the search, and how often it is right. See `objectives/pointer_losses.py`.
        self.progress = ZeroEmbedding(1, 3)
        if config.joins != "never":
            self.joins = Joins(config)
        if config.joins == "if_stalled":
            self.turns = Turns()

    def is_joining(self, device: torch.device) -> bool:
        """Whether a search now joins nodes, and does not follow paths."""
        return self.turns.is_joining(device) if self.config.joins == "if_stalled" else self.config.joins == "always"

    def read(
        self, prompt: torch.Tensor, mask: torch.Tensor, token_ids: torch.Tensor, is_hidden: torch.Tensor | None = None
    ) -> Places:
        """The arguments are those of `plant`. `is_hidden`, (batch, length), marks the tokens that were renamed."""
        mix = self.joins.expansion.mix if self.is_joining(mask.device) else self.reading.mix
        return mix(self._read_words(prompt, mask, token_ids, is_hidden))

    def _read_words(
        self, prompt: torch.Tensor, mask: torch.Tensor, token_ids: torch.Tensor, is_hidden: torch.Tensor | None
    ) -> Places:
        places = self.reading.find_words(prompt, mask, token_ids)
        is_unseen = self.expansion.salience.is_unseen(places) & places.mask
        is_new = is_unseen if is_hidden is None else is_unseen | is_hidden.gather(1, places.positions)
        has_capital = through(self.reading.spellings, places.token_ids)[HAS_CAPITAL].bool()
        states = self.renaming.mark(places.states, is_new)
        return replace(places, states=states, is_new=is_new, is_foreign=is_unseen & ~has_capital)

    def rename(self, embeddings: torch.Tensor, mask: torch.Tensor, token_ids: torch.Tensor) -> Renamed:
        """Whole rows, with their answers."""
        _, trust, rightness = self.read_progress(mask.device)
        # Before that, no word seems to matter, and those that tell a fact's direction would be renamed too.
        has_learned = bool(trust > _LEARNED_TRUST or rightness > _LEARNED_RIGHTNESS)
        # Joins turn values into angles, whose slope says nothing about a far embedding.
        spelled, is_smooth = through(self.reading.spellings, token_ids), not self.is_joining(mask.device)
        return self.renaming.rename(embeddings, mask, spelled, has_learned, is_smooth)

    def plant(
        self, prompt: torch.Tensor, mask: torch.Tensor, token_ids: Any = None, is_hidden: torch.Tensor | None = None
    ) -> tuple[Any, PointerMemory | JoinMemory]:
        words, expansion = self._read_words(prompt, mask, token_ids, is_hidden), self.expansion
        if self.is_joining(mask.device):
            clauses = find_clauses(words, through(self.reading.spellings, words.token_ids))
            numbers = find_numbers(words.tokens, through(self.reading.spellings, words.tokens.ids))
            return self.joins.plant(words, clauses, numbers)
        places = self.reading.mix(words)
        question = _question(places)
        both_ways = self.config.prompt_attention.replace("auto", "bidirectional")
        et_reader, tt_reader = (PromptReader(part.stack, *question, both_ways) for part in (expansion, self.transition))
        links, nearby = expansion.links(places)
        memory = PointerMemory(places, links, et_reader, tt_reader, *expansion.read(places, nearby))

        last = places.mask.sum(dim=1, keepdim=True) - 1
        root = normalize(through(expansion.root, gather_tokens(places.states, last)))
        nowhere = dict.fromkeys(("positions", "token_ids"), torch.full_like(last, -1))
        is_trusted = self.training and self.is_trusted(root.device)
        return PathTree(Nodes(root, 0.0 * last, nowhere), root, places.mask.shape[1], is_trusted), memory

    def is_trusted(self, device: torch.device) -> bool:
        return bool(self.read_progress(device)[1] > _LEAST_TRUST)

    def read_progress(self, device: torch.device) -> torch.Tensor:
        return through(self.progress, torch.zeros((), dtype=torch.long, device=device)).float()

    def expand(self, tree: Any, memory: PointerMemory | JoinMemory) -> Any:
        return tree.offers() if isinstance(memory, JoinMemory) else self.expansion(tree, memory)

    def select(self, proposals: Any, tree: Any, settings: SearchSettings, noise: torch.Tensor | None) -> Any:
        return (select_places if isinstance(tree, PathTree) else select_clauses)(proposals, tree, settings, noise)

    def transit(self, tree: Any, memory: PointerMemory | JoinMemory, proposals: Any, chosen: Any) -> Nodes:
        if isinstance(memory, JoinMemory):
            return self.joins.transit(tree, memory, chosen)
        return self._follow(tree, memory, chosen)

    def _follow(self, tree: PathTree, memory: PointerMemory, chosen: PlaceChoice) -> Nodes:
        """Next node generation (a3): from the weighted average of the nodes that lead to each chosen place."""
        parents = chosen.paths.states.to(tree.nodes.dtype)
        actions = gather_tokens(memory.places.states, chosen.positions)
        nodes = self.transition.next_nodes(memory.transition, parents, actions).to(tree.nodes.dtype)
        utilities = self.transition.predict_utility(nodes, chosen.paths.log_probs) * chosen.is_node
        extras = {name: getattr(memory.places, name).gather(1, chosen.positions) for name in ("positions", "token_ids")}
        return Nodes(nodes, utilities, extras)
