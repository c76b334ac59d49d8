"""Spells token ids out as facts and words, and words back as token ids."""

import json
from array import array
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from .brackets import find_pairs, split_brackets
from .common import QUIETEST, WORDING
from .corpus import Corpus
from .hashing import word_hash
from .roots import Role, find_roles
from .stand_ins import antecedents, keys_of
from .text import Fact, cut_facts, ends_step, word_key

# So many prompts of up to so many tokens are kept, and a few longer ones.
KEPT_PROMPTS, SHORT_PROMPT, _KEPT_LONG_PROMPTS = 2**14, 2**10, 8
# Among a prompt's token ids, this stands before the finished steps of its answer.
STEPS_MARK = -1
# Stands for a prompt that has no word.
NO_FACT = Fact(0, 0, ["\ufffd"], [0], 0, False)


@dataclass
class Prompt:
    """One prompt's facts, with the questions last, and their words.

    Attributes:
        spellings: The distinct words as they are written.
        words: (words, 4). Each one's index in `spellings`, its number among the words that differ in more than case,
            the token under which the search learns about it or -1, and its first token's position.
        commonness: (words, 2). What `common_words` gives, or 0 and 1.
        facts: (facts, 4). Each one's number of words, its `Role`, and where it starts and ends in the text.
        text: The prompt's.
        hashes: (words,). Each one's `word_hash`, or a cell's `name_hash`.
        fact_words: (words, 2). The places of the word and of its column in `Lexicon.fact_words`, or -1.
        num_cells: So many of the first words are the cells of rows.
        stand_ins: (pairs, 3). A word, one that it may stand for, and the logit that this starts at. A word's pairs
            follow one another, in the order in which it tries them.
    """

    spellings: list[str]
    words: np.ndarray
    commonness: np.ndarray
    facts: np.ndarray
    text: str
    hashes: np.ndarray
    fact_words: np.ndarray
    num_cells: int = 0
    stand_ins: np.ndarray = field(default_factory=lambda: np.zeros((0, 3), np.float32))


class Lexicon:
    """
    Args:
        tokenizer: As JSON.
        fact_words: The hashes of the columns and of the commonest words in the shared facts that training had.
        tables: Those of each table's columns. None if training had no shared facts.
        labels: What `label_words` gave.
    """

    def __init__(
        self,
        tokenizer: str,
        common_words: dict[str, list[float]],
        fact_words: Sequence[int] = (),
        tables: list[list[int]] | None = None,
        labels: Sequence[str] = (),
    ) -> None:
        self.labels = sorted(labels)
        self.tokenizer, self.common_words, self.fact_words, self.tables = tokenizer, common_words, fact_words, tables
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
        self._read_short = lru_cache(KEPT_PROMPTS)(self._read)
        self._read_long = lru_cache(_KEPT_LONG_PROMPTS)(self._read)
        self.forms, self.token_for = lru_cache(2**16)(self._forms), lru_cache(2**16)(self._find_token)
        self.packed_forms = lru_cache(2**16)(self._packed_forms)
        self._may_end_step, self._ends_step = lru_cache(2**16)(self._is_mark), lru_cache(2**12)(self._is_whole_step)
        self._ids = lru_cache(16)(lambda text: self._tokenizer.encode(text, add_special_tokens=False).ids)

    def __reduce__(self) -> tuple[Any, ...]:
        return Lexicon, self.arguments

    @property
    def arguments(self) -> tuple[Any, ...]:
        return self.tokenizer, self.common_words, self.fact_words, self.tables, self.labels

    def trained_on(self, corpus: Corpus, room: int) -> "Lexicon":
        """With the columns of the `corpus`, and its commonest words. Some of the `room` stays for later columns."""
        known = list(dict.fromkeys([*self.fact_words, *corpus.heading_keys[1:]]))
        if len(known) > room:
            raise ValueError(
                f"The model has room for {room} columns and common words of shared facts, and these need {len(known)}. "
                "Build it with a larger `num_fact_words`."
            )
        known = list(dict.fromkeys([*known, *corpus.frequent.tolist()]))[: max(len(known), 3 * room // 4)]
        tables = [*(self.tables or ()), *(table for table in corpus.tables if table not in (self.tables or ()))]
        return Lexicon(self.tokenizer, self.common_words, known, tables, self.labels)

    def pieces(self, ids: Sequence[int]) -> list[str]:
        """Each token's part of the text. A character of several tokens goes to the last of them."""
        pieces = map(partial(DecodeStream(skip_special_tokens=False).step, self._tokenizer), ids)
        return [piece or "" for piece in map(self._specials.get, ids, pieces)]

    def step_starts(self, prompt: Sequence[int], answer: Sequence[int]) -> list[int]:
        """0, and each number of the `answer`'s tokens after which a step is finished. No later token changes one."""
        starts, packed = [0], array("i", prompt).tobytes()
        for end, token in enumerate(answer, start=1):
            if self._may_end_step(token) and self._ends_step(packed, tuple(answer[starts[-1] : end])):
                starts.append(end)
        return starts

    def _is_mark(self, token: int) -> bool:
        return token not in self._specials and not self._tokenizer.decode([token]).strip(" ").isalnum()

    def _is_whole_step(self, prompt: bytes, step: tuple[int, ...]) -> bool:
        return ends_step(self._tokenizer.decode(step), self._tokenizer.decode(array("i", prompt).tolist()))

    def read(
        self, ids: Sequence[int], fact_length: int, brackets_are_facts: bool = False, pronouns: str = ""
    ) -> Prompt:
        read = self._read_short if len(ids) <= SHORT_PROMPT else self._read_long
        return read(array("i", ids).tobytes(), fact_length, brackets_are_facts, pronouns)

    def without(self, ids: Sequence[int], spans: np.ndarray) -> list[int]:
        """The `ids` that do not end in one of the `spans` of their text, (count, 2). Some token always stays."""
        sizes = np.array(list(map(len, self.pieces(ids))))
        # The first bytes of a character have no text of their own.
        last = sizes.cumsum() - (sizes > 0)
        is_gone = np.sort(spans[:, 0]).searchsorted(last, "right") > np.sort(spans[:, 1]).searchsorted(last, "right")
        return [token for token, gone in zip(ids, is_gone, strict=True) if not gone] or [min(self._specials, default=0)]

    def spell(self, ids: Sequence[int]) -> tuple[str, np.ndarray]:
        """The text, and where each token's part of it ends. The first bytes of a character count as having it."""
        pieces = self.pieces(ids)
        sizes = np.fromiter(map(len, pieces), int, len(pieces))
        return "".join(pieces), np.maximum.accumulate(sizes.cumsum() + (sizes == 0))

    def prompt_of(
        self, order: list[tuple[Role, Fact]], text: str, ends: np.ndarray, cells: Container[str] = ()
    ) -> Prompt:
        """Of these facts. `text` and `ends` are what `spell` gave. The `cells` are words that get no token yet."""
        words = [word for _, fact in order for word in fact.words]
        spellings, keys = {word: number for number, word in enumerate(dict.fromkeys(words))}, dict[str, int]()
        spelled = np.array(list(map(spellings.__getitem__, words)))
        starts = [start for _, fact in order for start in fact.starts]
        positions = ends.searchsorted(starts, "right").clip(max=len(ends) - 1)
        own_keys = list(map(word_key, spellings))
        tokens = [-1 if word in cells else self.token_for(key) for word, key in zip(spellings, own_keys, strict=True)]
        table = np.array([[keys.setdefault(key, len(keys)) for key in own_keys], tokens]).T[spelled]
        return Prompt(
            list(spellings),
            np.column_stack([spelled, table, positions]).astype(np.int32),
            np.array([self.common_words.get(key, (0, 1)) for key in own_keys], np.float32)[spelled],
            np.array([(len(fact.words), role, fact.start, fact.end) for role, fact in order], np.int32),
            text,
            np.array(list(map(word_hash, spellings)), np.int64)[spelled],
            np.full((len(spelled), 2), -1, np.int16),
        )

    def _read(self, packed: bytes, fact_length: int, brackets_are_facts: bool, pronouns: str) -> Prompt:
        ids = array("i", packed)
        mark = ids.index(STEPS_MARK) if STEPS_MARK in ids else len(ids)
        (own, ends), (steps, later) = self.spell(ids[:mark]), self.spell(ids[mark + 1 :])
        text, ends = own + steps, np.concatenate([ends, len(own) + np.append(0, later)]) if len(later) else ends
        order, pairs = self._cut(own, steps, fact_length, brackets_are_facts)
        prompt = self.prompt_of(order, text, ends)
        if steps:
            # The wording of steps is as common as that of prompts, though no prompt has it.
            is_label = np.array([word_key(each) in self.labels for each in prompt.spellings])[prompt.words[:, 0]]
            prompt.commonness[is_label & (prompt.words[:, 3] > mark) & (prompt.commonness[:, 0] == 0)] = 1, QUIETEST
        shares, loudness = prompt.commonness.T
        if wanted := keys_of(pronouns).intersection(map(word_key, prompt.spellings)):
            prompt.stand_ins = antecedents([fact for _, fact in order], loudness >= WORDING, shares > 0, wanted)
        if pairs:
            # A bracket is a name that only its partner shares.
            openings = np.array([pairs.get(start, -1) for _, fact in order for start in fact.starts])
            keys = np.where(openings < 0, prompt.words[:, 1], len(prompt.spellings) + openings)
            prompt.words[:, 1], prompt.commonness[openings >= 0, 1] = np.unique(keys, return_inverse=True)[1], 1
        return prompt

    def _cut(
        self, text: str, steps: str, most: int, brackets_are_facts: bool
    ) -> tuple[list[tuple[Role, Fact]], dict[int, int]]:
        """The facts with their roles, the questions last, and the brackets that link them."""
        longest = len(text + steps) if brackets_are_facts else most
        facts = cut_facts(text, longest) or [NO_FACT]
        roles = find_roles(facts, lambda word: self.token_for(word_key(word)) >= 0)
        if done := steps and cut_facts(" " * len(text) + steps, longest, lists=False):
            facts, roles = [*facts, *done], [*roles, *[Role.PLAIN] * (len(done) - 1), Role.END]
        found, pairs = list(zip(roles, facts, strict=True)), dict[int, int]()
        if brackets_are_facts:
            pairs = {start: opening for fact in facts for start, opening in find_pairs(fact).items()}
            parts = ((role, *part) for role, fact in found for part in split_brackets(fact, pairs, most))
            found = [(Role.PLAIN if is_inner else role, part) for role, part, is_inner in parts]
        return sorted(found, key=lambda each: each[0] == Role.QUESTION), pairs

    @cached_property
    def first_tokens(self) -> dict[str, int]:
        """The first token that spells each word in some case. Later ones come first, and are replaced."""
        tokens = sorted(set(self._tokenizer.get_vocab().values()) - self._specials.keys(), reverse=True)
        texts = self._tokenizer.decode_batch([[token] for token in tokens])
        return {word_key(text.strip()): token for token, text in zip(tokens, texts, strict=True)}

    def _find_token(self, key: str) -> int:
        """A word of several tokens goes by the longest. One that is spelled letter by letter is new."""
        if key in self.first_tokens:
            return self.first_tokens[key]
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

    def _packed_forms(self, word: str) -> tuple[np.ndarray, np.ndarray]:
        """The tokens of all its forms, and how many each has."""
        forms = self._forms(word)
        return np.array([token for form in forms for token in form], np.int32), np.array(list(map(len, forms)))

    def _encode(self, before: str, text: str) -> list[int]:
        """`text` as it is encoded after `before`, since a text's start has rules of its own. Empty if it cannot be."""
        start, whole = self._ids(before), self._ids(before + text)
        return whole[len(start) :] if whole[: len(start)] == start and self._unknown not in whole[len(start) :] else []
