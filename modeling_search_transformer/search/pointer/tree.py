"""The nodes of a search over facts. A fact that hears news is read again, and its new node replaces the old."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from ...batch import length_mask
from ...outputs import SearchOutput
from ..halting import reaches_threshold
from ..settings import SearchSettings
from ..tree import TreeBase
from .edges import LOUDER, Post, find_edges
from .messages import Messages
from .prompts import Facts, add_up_by, grown, largest_by, lay_out_rows, take
from .transition import Readings

# A word has half a utility at this logit, a chance of 95%. Less sure ones have far less, or their sum would halt it.
_SURE = 3.0


class FactTree(TreeBase):
    """
    Attributes:
        facts, own_facts: All that the search has, and those of the prompts alone.
        steps: The nodes of each step. Those of the first are the root.
        posts: What those of each step sent.
        latest: (words,). Where each word's latest state is among those of all steps, or -1.
        num_nodes: (batch,).
    """

    def __init__(
        self, facts: Facts, token_ids: torch.Tensor, root: Readings, messages: Messages, mark: Callable[..., Any]
    ) -> None:
        super().__init__(len(facts.prompts), facts.rows.device)
        self.facts, self.own_facts, self.token_ids, self.steps = facts, facts, token_ids, list[Readings]()
        self.latest, self.num_nodes = torch.full_like(facts.tokens, -1), torch.zeros_like(self.rows)
        self._fact_utilities, self._utilities = torch.zeros_like(facts.rows, dtype=torch.float32), list[torch.Tensor]()
        self.messages, self.posts = messages, list[Post]()
        # For each word, the first node in which it had about as much weight as it has, and that weight.
        self._first_nodes, self._first_weights = torch.zeros_like(facts.tokens), torch.zeros_like(facts.loudness)
        # The last step in which a word of each row got such a node.
        self._last_gains = torch.zeros_like(self.rows)
        self._mark = mark
        self._record(root)

    def grow(self, facts: Facts) -> None:
        """More facts have been fetched."""
        self.facts, self.latest = facts, grown(self.latest, len(facts.tokens), -1)
        self._fact_utilities = grown(self._fact_utilities, len(facts.rows))
        self._first_nodes, self._first_weights = (
            grown(each, len(facts.tokens)) for each in (self._first_nodes, self._first_weights)
        )

    @property
    def num_steps(self) -> int:
        return len(self.steps) - 1

    @property
    def num_choices(self) -> int:
        return self.facts.slots.shape[1]

    @property
    def is_unread(self) -> torch.Tensor:
        """(facts,)."""
        return self.latest[self.facts.starts] < 0

    def halt(self, settings: SearchSettings) -> int:
        """Halt the rows whose utilities sum to U, that go round in circles, or that are at a limit."""
        utilities = add_up_by(self._fact_utilities, self.facts.rows, self.batch_size)[:, None]
        reached = reaches_threshold(utilities, settings.utility_threshold, settings.config.halting_epsilon)
        has_room = (self.num_nodes < settings.max_nodes) & (self.num_steps != settings.max_depth)
        # Weight can run round a loop of facts for ever, and is news to each of them every time.
        advances = self.num_steps - self._last_gains < settings.config.train_max_depth
        self.searching = self.searching & has_room & advances & ~(reached & (self.num_steps > 0))
        return int(self.searching.sum())

    def add(self, chosen: object, made: Readings) -> None:
        """A row in which no fact would hear anything new halts."""
        counts = self.facts.rows[made.facts].bincount(minlength=self.batch_size)
        self.num_nodes, self.searching = self.num_nodes + counts, self.searching & (counts > 0)
        self._record(made)

    def _record(self, made: Readings) -> None:
        start = sum(len(step.words) for step in self.steps)
        self.latest[made.words] = start + torch.arange(len(made.words), device=self.latest.device)
        shares = (2 * (made.utility_logits - _SURE)).sigmoid() * bool(self.steps)
        shares = add_up_by(shares, made.owners, len(made.facts)).clamp_max(1)
        # A node's utility is what it adds to that of its fact's earlier nodes.
        self._utilities.append((shares - self._fact_utilities[made.facts]).clamp_min(0))
        self._fact_utilities[made.facts] += self._utilities[-1].detach()
        weights = made.log_weights.detach().exp().sum(dim=1)
        new = (weights > LOUDER * self._first_weights[made.words]).nonzero()[:, 0]
        words = made.words[new]
        self._first_nodes[words], self._first_weights[words] = made.numbers[made.owners[new]], weights[new]
        self._last_gains[self.facts.word_rows[words]] = len(self.steps)
        self.steps.append(made)

    def joined(self, name: str) -> torch.Tensor:
        """That field of all steps."""
        return torch.cat([getattr(step, name) for step in self.steps])

    def live_words(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Each row's words that are in a node, (batch, most), and their mask."""
        words = (self.latest >= 0).nonzero()[:, 0]
        slots, mask = lay_out_rows(self.facts.word_rows[words], self.batch_size)
        return words[slots], mask

    def output(self, skip_edges: bool = False) -> SearchOutput:
        facts, size = self.facts, int(self.num_nodes.max()) + 1
        node_facts, states, log_weights = map(self.joined, ("facts", "states", "log_weights"))
        numbers, sizes, count = self.joined("numbers"), facts.sizes[node_facts], self.batch_size * size
        # Each node's place in the output, and that of each word's node. The facts of a root share one.
        places = facts.rows[node_facts] * size + numbers
        owners = places.repeat_interleave(sizes)
        weights = log_weights.detach().exp().sum(dim=1) * facts.importance[self.joined("words")]
        most, loudest = largest_by(weights, owners, count)
        nodes = add_up_by(states * (weights / add_up_by(weights, owners, count)[owners])[:, None], owners, count)
        steps = torch.repeat_interleave(places.new_tensor([len(step.facts) for step in self.steps]))

        mask = length_mask(self.num_nodes + 1, size)
        is_child = F.pad(mask[:, 1:], (1, 0))
        own_facts = facts.numbers[node_facts].repeat_interleave(sizes)
        positions = facts.positions[self.joined("words")[loudest]].view_as(mask)
        token_ids = self.token_ids.gather(1, positions.clamp_min(0) * is_child).masked_fill(positions < 0, -1)
        indices = {"positions": positions, "token_ids": token_ids, "facts": own_facts[loudest]}
        edges = {} if skip_edges else find_edges(facts, self.messages.words.wholes, self.steps, self.posts, size)
        if edges:
            indices["parents"] = edges.pop("parents")
        words, word_mask = self.live_words()
        slots = self.latest[words]
        word_states = take(states, slots).mul_(word_mask[..., None])
        of_words = {
            "word_places": facts.places[words],
            "word_nodes": owners[slots] % size,
            "word_sources": self._first_nodes[words],
        }
        return SearchOutput(
            nodes=nodes.view(*mask.shape, -1).to(states.dtype),
            node_mask=mask,
            num_nodes=self.num_nodes.clone(),
            utilities=add_up_by(torch.cat(self._utilities), places, count).view_as(mask),
            path_log_probs=most.clamp(1e-30, 1).log().view_as(mask) * is_child,
            steps=places.new_full((count,), -1).index_put((places,), steps).view_as(mask),
            **edges,
            **{name: each.view_as(mask).masked_fill(~is_child, -1) for name, each in indices.items()},
            **{name: each.masked_fill(~word_mask, -1) for name, each in of_words.items()},
            word_states=word_states,
            word_utilities=take(self.joined("utility_logits"), slots).sigmoid() * word_mask,
            word_marks=self._mark(word_states),
            word_log_weights=take(log_weights, slots) * word_mask[..., None],
        )
