"""Where each word's weight came from. The search does not depend on it: it gives the tree's edges and explanations.

Weight stays in its channel, and one fact may pass it forward in one channel and back in another. So it is followed
for each word and each channel apart.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F

from .prompts import Facts, largest_by, lay_out, lay_out_rows
from .transition import Readings

# A later node takes over as the source of a weight if it has this many times as much.
LOUDER = 2.0
# A word rests on the words of its fact that passed it at least this share of the most that one did.
_PREMISE_SHARE = 0.1

# Some mentions, the weight that they send, (mentions, channels), and the nodes that they are in.
Post = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


@torch.no_grad()
def find_edges(
    facts: Facts, wholes: torch.Tensor, steps: Sequence[Readings], posts: Sequence[Post], size: int
) -> dict[str, torch.Tensor]:
    """The `parents`, `premises` and `word_flows` of a `SearchOutput` of `size` nodes. Each step has had one post."""
    sources, batch = _Sources(facts, wholes, steps[0].weights.shape[1]), len(facts.prompts)
    found = [sources.flows(steps[0])]
    for post, step in zip(posts, steps[1:], strict=False):
        sources.post(*post)
        found.append(sources.flows(step))
    flows, amounts = map(torch.cat, zip(*found, strict=True))
    nodes, words, _, givers, _ = flows.unbind(dim=1)
    owners = facts.word_rows[words] * size + nodes
    largest = largest_by(amounts * facts.importance[words], owners, batch * size)[1]
    # A node's parent gave its largest flow. Its other premises pass weight to the same word, in the same channel.
    pairs = (owners * size + size - 1 - givers)[(flows[:, 1:3] == flows[largest[owners], 1:3]).all(dim=1)].unique()
    slots, mask = lay_out((pairs // size).bincount(minlength=batch * size))
    premises = (size - 1 - pairs[slots] % size).masked_fill(~mask, -1).view(batch, size, mask.shape[1])
    slots, mask = lay_out_rows(facts.word_rows[words], batch)
    flows = flows.slice_scatter(facts.places[flows[:, 1::3]], dim=1, start=1, step=3)
    return {
        "parents": F.pad(givers, (0, 1))[largest].view(batch, size),
        "premises": premises,
        "word_flows": flows[slots].masked_fill(~mask[..., None], -1),
    }


class _Sources:
    def __init__(self, facts: Facts, wholes: torch.Tensor, channels: int) -> None:
        self.facts, self.wholes = facts, wholes
        # For each mention and channel: the weight that it sends, the first node to send about as much, and that much.
        self._weights, self._first_weights = wholes.new_zeros(2, len(wholes), channels).unbind()
        self._first_nodes = torch.zeros_like(self._weights, dtype=torch.long)

    def post(self, mentions: torch.Tensor, weights: torch.Tensor, nodes: torch.Tensor) -> None:
        self._weights[mentions] = weights = weights * self.wholes[mentions, None]
        which, channels = (weights > LOUDER * self._first_weights[mentions]).nonzero().unbind(dim=1)
        self._first_weights[mentions[which], channels] = weights[which, channels]
        self._first_nodes[mentions[which], channels] = nodes[which]

    def flows(self, made: Readings) -> tuple[torch.Tensor, torch.Tensor]:
        """These nodes' `SearchOutput.word_flows`, with words numbered in the batch, and the amount of each."""
        starts = self.facts.starts[made.facts][made.owners]
        places = torch.arange(made.flows.shape[2], device=starts.device)
        givers = (starts[:, None] + places).clamp_max(len(self.facts.tokens) - 1)
        amounts = made.flows * self.facts.importance[givers][:, None]
        most = amounts.amax(dim=2, keepdim=True)
        # Unless it is the main part, the weight that a word passes to itself is an echo.
        is_echo = (givers == made.words[:, None])[:, None] & (amounts < most)
        takers, channels, places = ((amounts > _PREMISE_SHARE * most) & ~is_echo).nonzero().unbind(dim=1)
        slots = takers + givers[takers, places] - made.words[takers]
        nodes, words = self._heard(made.words)[slots, channels].unbind(dim=1)
        flows = torch.stack([made.numbers[made.owners[takers]], made.words[takers], channels, nodes, words], dim=1)
        return flows[nodes > 0], amounts[takers, channels, places][nodes > 0]

    def _heard(self, words: torch.Tensor) -> torch.Tensor:
        """(words, channels, 2). The node and the word that each hears most. The node is 0 if there is none."""
        index, count = self.facts.index, self._weights.shape[1]
        mentions, owners = index.mentions_at(words)
        own, links, owners = (
            (each[:, None] * count + torch.arange(count, device=words.device)).flatten()
            for each in (mentions, index.links, owners)
        )
        weights = self._weights.flatten()
        first = largest_by(weights, links, index.num_links * count)[1]
        second = largest_by(weights.index_fill(0, first[first >= 0], 0), links, len(first))[1]
        senders = torch.where(first[links[own]] == own, second[links[own]], first[links[own]])
        heard = weights[senders] * self.wholes[own // count] * (senders != own)
        most, loudest = largest_by(heard, owners, len(words) * count)
        found = torch.stack([self._first_nodes.flatten()[senders], index.words[senders // count]], dim=1)
        return (torch.cat([found, found.new_zeros(1, 2)])[loudest] * (most > 0)[:, None]).view(-1, count, 2)
