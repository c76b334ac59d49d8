"""Text as facts and words, and the index that links their mentions. It knows nothing of the model."""

from .common import PromptSample, common_words
from .index import WordIndex, spread
from .lexicon import Lexicon, Prompt
from .roots import Role, find_roles
from .text import FACT_LENGTH, Fact, cut_facts, word_key

__all__ = [
    "FACT_LENGTH",
    "Fact",
    "Lexicon",
    "Prompt",
    "PromptSample",
    "Role",
    "WordIndex",
    "common_words",
    "cut_facts",
    "find_roles",
    "spread",
    "word_key",
]
