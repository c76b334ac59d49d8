"""A `Corpus` as one model reads it, and the prompts that ask about it."""

from array import array
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from .corpus import Corpus
from .hashing import name_hash, word_hash
from .lexicon import KEPT_PROMPTS, NO_FACT, SHORT_PROMPT, Lexicon, Prompt
from .names import cut_with_names
from .roots import Role, find_roles
from .text import cut_facts, word_key


class SharedFacts:
    def __init__(self, corpus: Corpus, lexicon: Lexicon, fact_length: int) -> None:
        self.corpus, self.lexicon, self.fact_length = corpus, lexicon, fact_length
        self._rows = {key: row for row, key in enumerate(lexicon.fact_words)}
        self._column_rows = np.array([self._rows.get(key, -1) for key in corpus.heading_keys])
        self._read_short, self._describe = lru_cache(KEPT_PROMPTS)(self._read), lru_cache(2**17)(self._describe_string)
        self.spelling = lru_cache(2**17)(corpus.string)

    def __deepcopy__(self, memo: Any) -> "SharedFacts":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled model holds no facts."""
        return type(None), ()

    @property
    def unknown_columns(self) -> list[str]:
        """Those that the model has not been trained on."""
        columns = np.flatnonzero(self._column_rows < 0)[1:]
        return [self.corpus.headings[column] or "one with no heading" for column in columns]

    def describe(self, words: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of the corpus's `words`: the token of each, and its `commonness` and `fact_words` as in `Prompt`."""
        columns = self.corpus.columns[words]
        strings, which = np.unique(2 * self.corpus.words[words].astype(np.int64) + (columns > 0), return_inverse=True)
        table = np.array(list(map(self._describe, strings.tolist())), np.float32).reshape(-1, 4)[which]
        rows = np.column_stack([table[:, 3].astype(np.int64), self._column_rows[columns]])
        return table[:, 0].astype(np.int64), table[:, 1:3], rows

    def _describe_string(self, code: int) -> tuple[float, ...]:
        (string, is_cell), lexicon = divmod(code, 2), self.lexicon
        key, row = word_key(self.corpus.string(string)), self._rows.get(int(self.corpus.string_hashes[string]), -1)
        token = lexicon.first_tokens.get(key, -1) if is_cell else lexicon.token_for(key)
        return token, *lexicon.common_words.get(key, (0, 1)), row

    def read(self, ids: Sequence[int]) -> Prompt:
        return (self._read_short if len(ids) <= SHORT_PROMPT else self._read)(array("i", ids).tobytes())

    def _read(self, packed: bytes) -> Prompt:
        (text, ends), lexicon = self.lexicon.spell(array("i", packed)), self.lexicon
        if self.corpus.tables:
            rows, facts, names = cut_with_names(text, self.fact_length, self.corpus, self._is_wording)
        else:
            rows, facts, names = [], cut_facts(text, self.fact_length), set()
        facts = facts or [NO_FACT]
        roles = find_roles(facts, self._is_known)
        if any(fact.has_question_mark for fact in facts) or "\n" in text.strip():
            # The question is then set apart, and the prompt's other facts are to be read as the shared ones are.
            roles = [Role.PLAIN if role == Role.END else role for role in roles]
        order = [*((Role.PLAIN, row) for row, _ in rows), *zip(roles, facts, strict=True)]
        order.sort(key=lambda each: each[0] == Role.QUESTION)
        headings = [key for _, keys in rows for key in keys]
        words = [pair for _, fact in order for pair in zip(fact.words, fact.starts, strict=True)]
        cells = {index: word for index, (word, start) in enumerate(words) if index < len(headings) or start in names}
        # Finding a new word's token takes the tokenizer, and a cell has no use for it.
        others = (word for index, (word, _) in enumerate(words) if index not in cells)
        prompt = lexicon.prompt_of(order, text, ends, set(cells.values()).difference(others))
        for index, word in cells.items():
            prompt.hashes[index] = name_hash(word)[0]
            prompt.words[index, 2] = lexicon.first_tokens.get(word_key(word), -1)
        prompt.fact_words[:, 0] = [self._rows.get(key, -1) for key in prompt.hashes.tolist()]
        prompt.fact_words[: len(headings), 1] = [self._rows.get(key, -1) for key in headings]
        prompt.num_cells = len(headings)
        return prompt

    def _is_known(self, word: str) -> bool:
        hashes = [word_hash(word), name_hash(word)[0]]
        return self.lexicon.token_for(word_key(word)) >= 0 or bool(self.corpus.look_up(np.array(hashes)).any())

    def _is_wording(self, words: list[str]) -> bool:
        """As `the actors` is in a question, though a film has that title."""
        is_common = any(word_key(word) in self.lexicon.common_words for word in words)
        return is_common and all(word.islower() and len(self.lexicon.forms(word)[0]) == 1 for word in words)
