"""Text as facts and words, and the index that links their mentions. It knows nothing of the model."""

from .common import WORDING, PromptSample, common_words, label_words
from .corpus import Corpus
from .hashing import find_sorted, name_hash, ranges, runs_of, word_hash
from .index import WordIndex, spread
from .lexicon import STEPS_MARK, Lexicon, Prompt
from .roots import Role, find_roles
from .shared import SharedFacts
from .stand_ins import PRONOUNS, likenesses
from .text import FACT_LENGTH, Fact, cut_facts, cut_words, word_key

__all__ = [
    "FACT_LENGTH",
    "PRONOUNS",
    "STEPS_MARK",
    "WORDING",
    "Corpus",
    "Fact",
    "Lexicon",
    "Prompt",
    "PromptSample",
    "Role",
    "SharedFacts",
    "WordIndex",
    "common_words",
    "cut_facts",
    "cut_words",
    "find_roles",
    "find_sorted",
    "label_words",
    "likenesses",
    "name_hash",
    "ranges",
    "runs_of",
    "spread",
    "word_hash",
    "word_key",
]
