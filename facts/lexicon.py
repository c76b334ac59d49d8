"""Spells token ids out as facts and words, and words back as token ids."""

import json
from array import array
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any

import numpy as np
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from .brackets import find_pairs, split_brackets
from .roots import Role, find_roles
from .text import Fact, cut_facts, word_key

# So many prompts of up to so many tokens are kept, and a few longer ones.
_KEPT_PROMPTS, _SHORT_PROMPT, _KEPT_LONG_PROMPTS = 2**14, 2**10, 8


@dataclass
class Prompt:
    """One prompt's facts, with the questions last, and their words.

    Attributes:
        spellings: The distinct words as they are written.
        words: (words, 4). Each one's index in `spellings`, its number among the words that differ in more than case,
            the token under which the search learns about it or -1, and its first token's position.
        commonness: (words, 2). What `common_words` gives, or 0 and 1.
        facts: (facts, 4). Each one's number of words, its `Role`, and where it starts and ends in the text.
    """

    spellings: list[str]
    words: np.ndarray
    commonness: np.ndarray
    facts: np.ndarray


class Lexicon:
    def __init__(self, tokenizer: str, common_words: dict[str, list[float]]) -> None:
        self._stored, self.common_words = tokenizer, common_words
        self._tokenizer = Tokenizer.from_str(tokenizer)
        # The special tokens of a chat template stand between its sentences.
        added = self._tokenizer.get_added_tokens_decoder()
        self._specials = {token: "\n" for token, each in added.items() if each.special}
        model = json.loads(tokenizer)["model"]
        self._unknown = (
            self._tokenizer.token_to_id(model["unk_token"]) if model.get("unk_token") else model.get("unk_id")
        )
        if self._unknown is not None:
            self._specials[self._unknown] = " \ufffd "
        self._read_short = lru_cache(_KEPT_PROMPTS)(self._read)
        self._read_long = lru_cache(_KEPT_LONG_PROMPTS)(self._read)
        self.forms, self._token_for = lru_cache(2**16)(self._forms), lru_cache(2**16)(self._find_token)

    def __reduce__(self) -> tuple[Any, ...]:
        return Lexicon, (self._stored, self.common_words)

    def pieces(self, ids: Sequence[int]) -> list[str]:
        """Each token's part of the text. A character of several tokens goes to the last of them."""
        stream, tokenizer, specials = DecodeStream(skip_special_tokens=False), self._tokenizer, self._specials
        return [specials.get(token, piece) for token in ids for piece in [stream.step(tokenizer, token) or ""]]

    def read(self, ids: Sequence[int], fact_length: int, brackets_are_facts: bool = False) -> Prompt:
        read = self._read_short if len(ids) <= _SHORT_PROMPT else self._read_long
        return read(array("i", ids).tobytes(), fact_length, brackets_are_facts)

    def without(self, ids: Sequence[int], spans: np.ndarray) -> list[int]:
        """The `ids` that do not end in one of the `spans` of their text, (count, 2). Some token always stays."""
        sizes = np.array(list(map(len, self.pieces(ids))))
        # The first bytes of a character have no text of their own.
        last: Any = (sizes.cumsum() - (sizes > 0))[:, None]
        is_gone = ((spans[:, 0] <= last) & (last < spans[:, 1])).any(axis=1)
        return [token for token, gone in zip(ids, is_gone, strict=True) if not gone] or [min(self._specials, default=0)]

    def _read(self, packed: bytes, fact_length: int, brackets_are_facts: bool) -> Prompt:
        pieces = self.pieces(array("i", packed))
        # Where each token's text ends. The first bytes of a character count as having it.
        ends = list(accumulate(map(len, pieces)))
        ends = list(accumulate((end + (not piece) for end, piece in zip(ends, pieces, strict=True)), max))
        order, pairs = self._cut("".join(pieces), fact_length, brackets_are_facts)
        spellings, keys = dict[str, int](), dict[str, int]()
        spelled = [spellings.setdefault(word, len(spellings)) for _, fact in order for word in fact.words]
        starts = [start for _, fact in order for start in fact.starts]
        positions = [min(bisect_right(ends, start), len(ends) - 1) for start in starts]
        own_keys = list(map(word_key, spellings))
        table = np.array([(keys.setdefault(key, len(keys)), self._token_for(key)) for key in own_keys])[spelled]
        commonness = np.array([self.common_words.get(key, (0, 1)) for key in own_keys], np.float32)[spelled]
        if pairs:
            # A bracket is a name that only its partner shares.
            openings = np.array([pairs.get(start, -1) for start in starts])
            table[:, 0] = np.unique(np.where(openings < 0, table[:, 0], len(keys) + openings), return_inverse=True)[1]
            commonness[openings >= 0, 1] = 1
        return Prompt(
            list(spellings),
            np.column_stack([spelled, table, positions]).astype(np.int32),
            commonness,
            np.array([(len(fact.words), role, fact.start, fact.end) for role, fact in order], np.int32),
        )

    def _cut(self, text: str, most: int, brackets_are_facts: bool) -> tuple[list[tuple[Role, Fact]], dict[int, int]]:
        """The facts with their roles, the questions last, and the brackets that link them."""
        facts = cut_facts(text, len(text) if brackets_are_facts else most) or [Fact(0, 0, ["\ufffd"], [0], 0, False)]
        roles = find_roles(facts, lambda word: self._token_for(word_key(word)) >= 0)
        found, pairs = list(zip(roles, facts, strict=True)), dict[int, int]()
        if brackets_are_facts:
            pairs = {start: opening for fact in facts for start, opening in find_pairs(fact).items()}
            parts = ((role, *part) for role, fact in found for part in split_brackets(fact, pairs, most))
            found = [(Role.PLAIN if is_inner else role, part) for role, part, is_inner in parts]
        return sorted(found, key=lambda each: each[0] == Role.QUESTION), pairs

    @cached_property
    def _first_tokens(self) -> dict[str, int]:
        """The first token that spells each word in some case. Later ones come first, and are replaced."""
        tokens = sorted(set(self._tokenizer.get_vocab().values()) - self._specials.keys(), reverse=True)
        texts = self._tokenizer.decode_batch([[token] for token in tokens])
        return {word_key(text.strip()): token for token, text in zip(tokens, texts, strict=True)}

    def _find_token(self, key: str) -> int:
        """A word of several tokens goes by the longest. One that is spelled letter by letter is new."""
        if key in self._first_tokens:
            return self._first_tokens[key]
        tokens = self._encode("a", f" {key}")
        lengths = [len(self._tokenizer.decode([token]).strip()) for token in tokens]
        return tokens[lengths.index(max(lengths))] if max(lengths, default=0) > 2 else -1

    def _forms(self, word: str) -> tuple[list[int], ...]:
        """Its tokens with a space before it and with none, and the same in the other case.

        A form that the tokenizer cannot spell has the first one's tokens, so that no probability is lost.
        """
        other, own = word.lower() if word != word.lower() else word.capitalize(), self._encode("a", f" {word}")
        changed = self._encode("a", f" {other}") or own
        return own, self._encode("(", word) or own, changed, self._encode("(", other) or changed

    def _encode(self, before: str, text: str) -> list[int]:
        """`text` as it is encoded after `before`, since a text's start has rules of its own. Empty if it cannot be."""
        start, whole = (self._tokenizer.encode(each, add_special_tokens=False).ids for each in (before, before + text))
        return whole[len(start) :] if whole[: len(start)] == start and self._unknown not in whole[len(start) :] else []
