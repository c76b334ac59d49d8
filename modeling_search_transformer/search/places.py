"""The prompt as pointer actions see it: a state for each place, and which places hold the same word."""

from dataclasses import dataclass, replace

import torch
from torch import nn

from ..batch import gather_tokens
from ..blocks.stack import fit_width, normalize, through
from ..blocks.token_mixing import TokenMixing
from .sentences import AFTER_QUESTION, QUESTION_TOKENS, find_question, group_sizes, number_sentences
from .tree import ByRow
from .words import MARK, Spellings, Tokens, join_tokens, word_keys

# The prompt's ends mostly hold facts, which positions at full scale would blur.
_ENDS_SCALE = 0.2
# A word that is mentioned only once links to nothing, so it counts this much as a place to start from.
_LONE_WEIGHT = 0.2
# A fact may hold this many new names.
_FEW_NAMES = 3


@dataclass
class Places(ByRow):
    """A batch of right-padded prompts, with a place for each word. All but `tokens` are (rows, places, ...).

    Attributes:
        positions, token_ids: The index and the id of each word's first token.
        question: How likely the place is to be part of the question, as a whole number. 0 for most places.
        to_question: Its distance from the question's end, as an index.
        sentences: Numbers the sentences of each row. The padding has 0.
        mentions: How many places hold the same word.
        words: Numbers the distinct words of each row. The padding has a number of its own.
        word_ids: Each place's word in the vocabulary: one id for all its spellings, or a hash if it is not there.
        is_new: Training has not seen the word, or this row hides it.
        is_foreign: Training has not seen it, and it has no capital.
    """

    states: torch.Tensor
    tokens: Tokens
    positions: torch.Tensor
    token_ids: torch.Tensor
    mask: torch.Tensor
    question: torch.Tensor
    to_question: torch.Tensor
    sentences: torch.Tensor
    mentions: torch.Tensor
    words: torch.Tensor
    word_ids: torch.Tensor
    is_new: torch.Tensor
    is_foreign: torch.Tensor

    def rows(self, count: int) -> torch.Tensor:
        """Each place's row in a table of what is learned about words. Later words share rows, and new ones the last."""
        return torch.where(self.is_new, count - 1, self.word_ids % (count - 1))

    @property
    def is_aside(self) -> torch.Tensor:
        """Its sentence is about something else: more than a few of its words are foreign, and more than a third."""
        foreign, size = (group_sizes(self.sentences, each) for each in (self.is_foreign, self.mask))
        return (foreign > _FEW_NAMES) & (3 * foreign > size) & self.mask

    @property
    def starts(self) -> torch.Tensor:
        """How good a start for a path each place is."""
        return self.question * torch.where(self.mentions > 1, 1.0, _LONE_WEIGHT)


def feed_forward(input_size: int, width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(input_size, 2 * width), nn.GELU(), nn.Linear(2 * width, width))


def number_words(word_ids: torch.Tensor) -> torch.Tensor:
    """Number the distinct values of each row of (batch, length), from 0."""
    ranked, order = word_ids.sort(dim=1)
    numbers = (ranked.diff(dim=1, prepend=ranked[:, :1]) != 0).cumsum(dim=1)
    return torch.empty_like(numbers).scatter_(1, order, numbers)


class PlaceReading(nn.Module):
    """Mixes each word with its neighbours, and then with its other mentions."""

    def __init__(self, vocab_size: int, width: int, before: int, after: int, joins: bool = True) -> None:
        """A place sees `before` places up to its own, and `after` more. Without `joins`, each token is a word."""
        super().__init__()
        self.width, self.spellings, self.joins = width, Spellings(vocab_size), joins
        self.from_start, self.from_end = (nn.Embedding(QUESTION_TOKENS + 1, width) for _ in range(2))
        self.from_question = nn.Embedding(AFTER_QUESTION + QUESTION_TOKENS + 1, width)
        self.token_mixing = TokenMixing(width, before, after)
        self.alone = feed_forward(width, width)
        self.mention = nn.Linear(width, width)
        self.together = feed_forward(2 * width, width)

    def forward(self, embeddings: torch.Tensor, mask: torch.Tensor, token_ids: torch.Tensor) -> Places:
        """`embeddings` is (batch, length, hidden_size), and the others are (batch, length)."""
        return self.mix(self.find_words(embeddings, mask, token_ids))

    def find_words(self, embeddings: torch.Tensor, mask: torch.Tensor, token_ids: torch.Tensor) -> Places:
        """The places, with the state of each word alone."""
        spelled = through(self.spellings, token_ids * mask)
        tokens = join_tokens(token_ids, mask, spelled * self.joins)
        # Not a learned projection, whose drift would undo what has been learned about each word.
        pieces = fit_width(embeddings, self.width) * (mask / group_sizes(tokens.places, mask).sqrt())[..., None]
        positions, last, mask = tokens.ends()
        alone = pieces.new_zeros(*mask.shape, self.width)
        alone = alone.scatter_add(1, tokens.places[..., None].expand_as(pieces), pieces).to(embeddings.dtype)
        keys, word_ids, marks = (each.gather(1, last) * mask for each in (*word_keys(tokens, spelled), spelled[MARK]))
        words, sentences = number_words(keys.masked_fill(~mask, -1)), number_sentences(marks, mask)
        question, to_question = find_question(marks, sentences, mask)
        first_ids, mentions = token_ids.gather(1, positions) * mask, group_sizes(words, mask).clamp_min(1)
        found = tokens, positions, first_ids, mask, question, to_question, sentences, mentions, words, word_ids
        return Places(alone, *found, is_new=torch.zeros_like(mask), is_foreign=torch.zeros_like(mask))

    def mix(self, places: Places) -> Places:
        mask, words = places.mask, places.words
        to_start = torch.arange(mask.shape[1], device=mask.device)
        to_end = mask.sum(dim=1, keepdim=True) - 1 - to_start
        to_start, to_end = (distance.clamp(0, QUESTION_TOKENS) for distance in (to_start, to_end))
        ends = _ENDS_SCALE * (through(self.from_start, to_start) + through(self.from_end, to_end))
        states = (places.states + ends + through(self.from_question, places.to_question)) * mask[..., None]
        states = (states + through(self.token_mixing, states)) / 2
        states = normalize(states + through(self.alone, normalize(states)))

        # The largest value of each feature, so that one mention in the question marks all the others.
        features = through(self.mention, states).relu()
        pooled = features.new_zeros(len(words), int(words.max()) + 1, self.width)
        pooled = pooled.scatter_reduce(1, words[..., None].expand_as(features), features, "amax")
        states = normalize(states + through(self.together, torch.cat([states, gather_tokens(pooled, words)], dim=-1)))
        return replace(places, states=states)
