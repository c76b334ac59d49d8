"""Reads each fact once, before the search: a word with its neighbours, and with the question."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn

from ...blocks.stack import ZeroEmbedding, normalize, through
from ...blocks.token_mixing import TokenMixing
from ...configuration import SearchTransformerConfig
from ...facts import WORDING, Role
from .backbone import SUMMARY_WIDTH
from .blocks import Gate
from .prompts import Facts, add_up_by, grown, take
from .stand_ins import StandInChoice

# The first and the last fact mostly do not ask, so their logits start this low.
_END_BIAS = -3.0
# A question's first name starts louder in one channel by this logit, and its last in the next. Else the search could
# not tell `A to B` from `B to A`, and would get no signal from an answer that turns round with them.
_LEANING = 2.0
# A mention's logit for being a whole name starts at the first if it is one word, and at the second if it is more.
_WHOLE_BIAS = 2.0, -1.0
# Each word starts out hearing nearly all.
_HEARING_BIAS = 2.0
# Later tokens share the rows of this table. It only breaks ties, and each has a row of its own beside it.
_COMMON_ROWS = 127


@dataclass
class Words:
    """
    Attributes:
        states: (words, node_width).
        seeds: (words, channels). Each one's first weight. It is 0 outside the root, or going forward, in a question.
        wholes: (mentions,). How far each is a whole name. `Mary Ann` in `Mary Ann O'Neil` should neither tell nor hear.
        hearing: (mentions,). The share of what it is told that each hears. A fact that would hear little is not read.
        asked: (batch, node_width). What each word is told of its row's question.
    """

    states: torch.Tensor
    seeds: torch.Tensor
    wholes: torch.Tensor
    hearing: torch.Tensor
    asked: torch.Tensor


def _order_of_names(facts: Facts) -> torch.Tensor:
    """(words,). From -1 for the first of a question's linked names to 1 for its last. Other words have 0."""
    is_name = facts.is_linked & (facts.loudness >= WORDING) & (facts.roles[facts.word_facts] == Role.QUESTION)
    counts = facts.word_rows[is_name].bincount(minlength=len(facts.prompts))
    after, counts = counts.cumsum(dim=0)[facts.word_rows] - is_name.cumsum(dim=0), counts[facts.word_rows]
    return is_name * (counts - 1 - 2 * after) / (counts - 1).clamp_min(1)


class WordReading(nn.Module):
    def __init__(self, config: SearchTransformerConfig) -> None:
        super().__init__()
        width, self.gap = config.node_width, max(config.token_mixing_width - 1, config.token_mixing_lookahead)
        self.searches_forward, self.channels = config.searches_forward, config.num_channels
        # Zeros, so that a rare word stays near a new one, and new names need no training of their own.
        self.words = ZeroEmbedding(config.vocab_size, width)
        # Common words also start apart. `north` and `south` may differ only together with a second thing, and from
        # zeros they would never be told apart.
        self.common = nn.Embedding(_COMMON_ROWS, width)
        # For the columns and the wording of shared facts, which no tokenizer is to hold.
        self.fact_words = ZeroEmbedding(config.num_fact_words, width)
        self.marks, self.asks = ZeroEmbedding(2 * len(Role), width), nn.Embedding(2, width)
        self.token_mixing = TokenMixing(width, config.token_mixing_width, config.token_mixing_lookahead)
        self.feed_forward = nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))
        self.question = nn.Linear(width, width)
        leanings = [_LEANING * (2 * (channel % 2) - 1) for channel in range(config.num_channels)]
        self.seed = Gate(width, 1 + 2 * config.num_channels, [0.0] * (1 + config.num_channels) + leanings)
        self.whole = Gate(width, config.link_length)
        self.listen = nn.Sequential(nn.Linear(2 * width, width), nn.GELU(), Gate(width, 1))
        self.stand_in = StandInChoice(width) if config.pronouns or config.encoder_name else None
        self.encoded = nn.Linear(SUMMARY_WIDTH, width, bias=False) if config.encoder_name else None

    def embed(self, tokens: torch.Tensor) -> torch.Tensor:
        """(..., node_width). Zeros for a word that training has not seen."""
        return through(self.words, tokens.clamp_min(0)) * (tokens >= 0)[..., None]

    @torch.no_grad()
    def has_seen(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.embed(tokens).any(dim=-1)

    def forward(self, facts: Facts, added: torch.Tensor | None) -> Words:
        """`added`, (words, node_width), is what a backbone or an encoder made of each word."""
        roles, rows, states = facts.roles[facts.word_facts], facts.word_rows, self._states(facts, 0, added)
        in_root = roles != Role.PLAIN
        roots = (in_root | self.searches_forward).nonzero()[:, 0]
        logits, leanings = through(self.seed, take(states, roots)).float().tensor_split([1 + self.channels], dim=1)
        logits = logits + _END_BIAS * (roles[roots, None] != Role.QUESTION)
        firsts = (logits[:, 1:] + leanings * _order_of_names(facts)[roots, None]).sigmoid()
        seeds = logits.new_zeros(len(states), self.channels).index_copy(0, roots, firsts)
        seeds = seeds * (roles != Role.QUESTION)[:, None] if self.searches_forward else seeds
        shares = (F.softplus(logits[:, :1]) * facts.is_telling[roots, None] + 1e-9) * in_root[roots, None]
        sums, totals = (
            add_up_by(each, rows[roots], len(facts.prompts)) for each in (take(states, roots) * shares, shares)
        )
        asked = through(self.question, (sums / totals).to(states.dtype))
        states, wholes, hearing = self._with_question(facts, states, asked, 0, 0)
        return Words(states, seeds, wholes, hearing, asked)

    def more(self, facts: Facts, read: Words, added: torch.Tensor | None) -> Words:
        """With the facts that were fetched since these words were `read`."""
        first = len(read.states)
        new = self._with_question(facts, self._states(facts, first, added), read.asked, first, len(read.wholes))
        states, wholes, hearing = map(torch.cat, zip((read.states, read.wholes, read.hearing), new, strict=True))
        return Words(states, grown(read.seeds, len(states)), wholes, hearing, read.asked)

    def _states(self, facts: Facts, first: int, added: torch.Tensor | None) -> torch.Tensor:
        """Of the words from the `first` on."""
        tokens, owners, rows = facts.tokens[first:], facts.word_facts[first:], facts.fact_words[first:]
        roles = facts.roles[owners]
        states = self.embed(tokens) + through(self.marks, 2 * roles + facts.is_linked[first:])
        states = states + (through(self.fact_words, rows.clamp_min(0)) * (rows >= 0)[..., None]).sum(dim=1)
        common = through(self.common, tokens % _COMMON_ROWS) * (facts.shares[first:] * (tokens >= 0))[:, None]
        states = states + common.to(states.dtype) + through(self.asks, (roles == Role.QUESTION).long())
        states = states if added is None else states + added
        # Zeros between the facts keep each from seeing the next.
        places = torch.arange(len(states), device=states.device) + self.gap * (owners - owners[0])
        apart = states.new_zeros(int(places[-1]) + 1, states.shape[1]).index_copy(0, places, states)
        states = (states + take(through(self.token_mixing, apart[None])[0], places)) / 2
        return normalize(states + through(self.feed_forward, normalize(states)))

    def _with_question(
        self, facts: Facts, states: torch.Tensor, asked: torch.Tensor, first: int, first_mention: int
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The `states`, `wholes` and `hearing` of `Words`, from the `first` word and the `first_mention` on."""
        words, lengths = facts.index.words[first_mention:] - first, facts.index.lengths[first_mention:]
        wholes = through(self.whole, states).float()
        wholes = take(wholes.flatten(), (facts.index.origins[first_mention:] - first) * wholes.shape[1] + lengths - 1)
        wholes = (2 * wholes + torch.where(lengths == 1, *_WHOLE_BIAS)).sigmoid()
        if self.stand_in is not None and not first:
            shares = F.pad(self.stand_in(states, facts.stand_ins), (1, 0), value=1)
            wholes = wholes * take(shares, facts.index.pairs + 1)
        states, owners = states + take(asked, facts.word_rows[first:]), facts.word_facts[first:]
        sizes, owners = facts.sizes[owners[0] :], owners - owners[0]
        means = add_up_by(states, owners, len(sizes)) / sizes[:, None]
        logits = through(self.listen, torch.cat([states, take(means, owners)], dim=1))[:, 0].float()
        return states, wholes, wholes * take((2 * logits + _HEARING_BIAS).sigmoid(), words)
