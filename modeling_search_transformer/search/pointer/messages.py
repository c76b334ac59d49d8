"""What each mention last told its link, and what each has not yet heard.

A message has offsets, a vector and a weight for each of its heads. A word's other mentions all hear the first heads,
which are the channels. The later mentions alone hear the last but one, and the earlier ones the last, the nearest most.
"""

import torch

from ...configuration import SearchTransformerConfig
from .prompts import Facts, add_up_by, grown, take
from .reading import Words

# News counts if it is at least this much weight, and at least this share of all that the mention hears.
LEAST_NEWS, _LEAST_CHANGE = 1e-4, 0.1
# Of the weight that is heard in order, each mention in between takes this share away.
_DECAY = 0.5
# A weight up to the first costs nothing, so that a search cannot be priced into silence. The second more has half the
# cost of the loudest. If louder always cost more, weight would learn to dwindle along a path.
_FREE, _HALF_COST = 0.003, 0.03


class Messages:
    """Only the changes are written, in place, so a step's cost follows its nodes. Messages are float32 throughout."""

    def __init__(self, facts: Facts, words: Words, config: SearchTransformerConfig) -> None:
        self.facts, self.words, self.window, wholes = facts, words, config.link_window, words.wholes
        self.channels, self.size = config.num_channels, config.num_offsets + config.message_width + 1
        count, self.num_links = len(wholes), facts.index.num_links
        self._sent = wholes.new_zeros(count, self.channels, self.size)
        self._totals = wholes.new_zeros(self.num_links, self.channels, self.size)
        self._ordered = wholes.new_zeros(count, 2, self.size)
        # Each mention's weight now, and the news that it has not heard.
        self._weights, self._news = wholes.new_zeros(2, count).unbind()
        # All the news that each link has had, which a mention that is fetched later has not heard.
        self.link_news = wholes.new_zeros(self.num_links)

    def grow(self, facts: Facts, words: Words) -> None:
        """The `facts` have more mentions and links, after those that they had."""
        self.facts, self.words, self.num_links = facts, words, facts.index.num_links
        self._totals, self.link_news = grown(self._totals, self.num_links), grown(self.link_news, self.num_links)
        self._news = torch.cat([self._news, self.link_news[facts.index.links[len(self._news) :]]])
        self._sent, self._ordered, self._weights = (
            grown(each, len(words.wholes)) for each in (self._sent, self._ordered, self._weights)
        )

    def post(self, mentions: torch.Tensor, messages: torch.Tensor) -> None:
        """The `mentions` have heard all that there was, and send (mentions, heads, size)."""
        links = self.facts.index.links
        sent, ordered = (messages * take(self.words.wholes, mentions)[:, None, None]).split([self.channels, 2], dim=1)
        change = sent - take(self._sent, mentions)
        self._totals.index_add_(0, links[mentions], change)
        self._sent.index_copy_(0, mentions, sent)
        self._ordered.index_copy_(0, mentions, ordered)
        with torch.no_grad():
            news = change[..., -1].abs().sum(dim=1) + change[..., :-1].abs().mean(dim=2).sum(dim=1)
            self._news[mentions] = -news
            news = add_up_by(news, links[mentions], self.num_links)
            self._news += news[links]
            self.link_news += news
            self._weights[mentions] = sent[..., -1].sum(dim=1)

    @torch.no_grad()
    def offers(self, least: float) -> torch.Tensor:
        """(facts,). How much news each would hear, in the mentions that would hear more than the `least`."""
        links, news = self.facts.index.links, self._news * self.words.hearing
        heard = add_up_by(self._weights, links, self.num_links)[links] - self._weights
        counts = (news > least) & (self._news > _LEAST_CHANGE * heard)
        return add_up_by(news * counts, self.facts.word_facts[self.facts.index.words], len(self.facts.sizes))

    def costs(self) -> torch.Tensor:
        """(batch,). About the number of mentions that send or hear a weight that is not faint."""
        index, sent = self.facts.index, self._sent[..., -1].sum(dim=1)
        heard = (take(self._totals[..., -1].sum(dim=1), index.links) - sent) * self.words.hearing
        # Most of those who would hear have not been fetched, so the sender pays for them.
        costs = _cost(sent) * index.others.sqrt() + _cost(heard)
        return add_up_by(costs, self.facts.word_rows[index.words], len(self.facts.prompts))

    def forget_news(self) -> None:
        self._news.zero_()
        self.link_news.zero_()

    def hear(self, words: torch.Tensor) -> torch.Tensor:
        """(words, heads, size). What the words' other mentions have sent. A word never hears itself."""
        index = self.facts.index
        mentions, owners = index.mentions_at(words)
        near, hearers = index.neighbours(mentions, self.window)
        kept = ((near != mentions[hearers]) & (self._weights[near] > 0)).nonzero()[:, 0]
        near, hearers = near[kept], hearers[kept]
        distances = index.ranks[near] - index.ranks[mentions[hearers]]
        sides = (distances > 0).long()
        ordered = take(self._ordered.flatten(0, 1), 2 * near + sides) * _DECAY ** (distances.abs() - 1.0)[:, None]
        ordered = add_up_by(ordered, 2 * hearers + sides, 2 * len(mentions)).unflatten(0, (len(mentions), 2))
        heard = torch.cat([take(self._totals, index.links[mentions]) - take(self._sent, mentions), ordered], dim=1)
        return add_up_by(heard * take(self.words.hearing, mentions)[:, None, None], owners, len(words))


def _cost(weights: torch.Tensor) -> torch.Tensor:
    beyond = (weights - _FREE).clamp_min(0)
    return beyond / (beyond + _HALF_COST)
