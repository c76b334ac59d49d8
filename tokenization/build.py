"""Trains a tokenizer on the user's own text."""

import re
import string
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Any

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

from ..facts import PromptSample, common_words, label_words
from .chat_template import from_sharegpt
from .context import context_columns, with_context
from .spacing import Spacing
from .unknown_words import UNKNOWN_TOKEN, TokenizersBackend, refuse_surrogates

PROMPT_END_TOKEN = "<|prompt_end|>"
_SPECIAL_TOKENS = {"pad_token": "<|pad|>", "eos_token": "<|eos|>", "unk_token": UNKNOWN_TOKEN}
_RESERVED = [*_SPECIAL_TOKENS.values(), PROMPT_END_TOKEN]
# Encoding splits a text at special tokens, so training must see the same pieces.
_split = re.compile("|".join(map(re.escape, _RESERVED))).split
_TEXT_COLUMNS = ("prompt", "messages", "conversations", "completion", "text")
MIN_ROWS = 10
_DEFAULT_BPE_SIZE = 8192
_KINDS = ("word", "word_bytes", "char", "bpe")
# What spells a new word. Its first letter carries the space, as a whole word does, and a mark is never part of it.
_SPACED = [(" ", character) for character in string.ascii_letters + string.digits]
_LETTERS = [
    *map(chr, range(32, 127)),
    *"\n\u2018\u2019\u201c\u201d\u2013\u2014\u2026",
    *map("".join, _SPACED),
    *(f"<0x{byte:02X}>" for byte in (*range(10), *range(11, 32), *range(127, 245))),
]
WORD_PATTERN = r" ?\w+| ?[^\w\s]|\s"
# One user message renders as its text alone, so a model that learned from pairs can be asked in a chat too.
PLAIN_CHAT_TEMPLATE = (
    "{% for message in messages %}{{ ' ' if not loop.first }}{{ message['content'] }}"
    "{{ eos_token if message['role'] == 'assistant' }}{% endfor %}"
)


def build_tokenizer(
    texts: Iterable[str | Mapping[str, Any]],
    kind: str = "word",
    vocab_size: int | None = None,
    phrases: Sequence[str] = (),
    min_rows: int = MIN_ROWS,
) -> PreTrainedTokenizerFast:
    """Train a tokenizer that `AutoTokenizer` can load, and whose decoding restores the text's own spacing.

    A kind of stray space that `texts` never have is evened out, so pass all the text that you train on.

    Args:
        texts: Strings, or rows with `prompt` and `completion`, with `messages` or `conversations`, or with `text`.
        kind: "word", "char", "bpe" (over bytes), or "word_bytes", which spells the words that it lacks. To the last two
            nothing is ever unknown. "word" spells too, if `texts` have a word that is too rare to be stored.
        vocab_size: The most tokens to keep, special ones included. By default all words or characters, or 8,192 for
            BPE. The rest become unknown tokens, or are spelled.
        phrases: Regular expressions, for the word kinds. What one matches is a single token, which shortens text that
            follows a template. The first to match at a word's start wins.
        min_rows: A word from fewer of the `texts` is spelled and not stored, so that sharing the tokenizer does not
            publish it.
    """
    if kind not in _KINDS:
        raise ValueError(f"The tokenizer's `kind` must be one of {', '.join(map(repr, _KINDS))}, but is {kind!r}.")
    phrases = [phrases] if isinstance(phrases, str) else phrases
    if phrases and kind in ("char", "bpe"):
        raise ValueError(f"`phrases` apply to a word tokenizer, and not to a {kind} one. Leave them out.")
    for phrase in phrases:
        _check_phrase(phrase)
    smallest = len(_RESERVED) + {"bpe": 256, "word_bytes": len(_LETTERS) + 1}.get(kind, 1)
    if vocab_size is not None and vocab_size < smallest:
        raise ValueError(f"A {kind} tokenizer needs a `vocab_size` of at least {smallest}, but got {vocab_size}.")
    if not isinstance(min_rows, int) or min_rows < 1:
        raise ValueError(f"`min_rows` must be a whole number of at least 1, but is {min_rows!r}.")

    # A phrase that spans lines would no longer match.
    spacing = Spacing(spaces_lines=kind != "char" and not re.search(r"\n|\\n", "".join(phrases)))
    splitter = _splitter(kind, phrases)
    sample = PromptSample()
    counts, rows = _count_words([texts] if isinstance(texts, str) else texts, spacing, splitter, sample)
    if not counts:
        raise ValueError("There is no text to train a tokenizer on. Pass at least one string or row that is not empty.")
    common = Counter({word: count for word, count in counts.items() if kind == "char" or rows[word] >= min_rows})
    has_room = vocab_size is None or vocab_size > len(_RESERVED) + len(_LETTERS)
    spells = kind == "word_bytes" or (len(common) < len(counts) and has_room)

    tokenizer = _bpe(common, vocab_size) if kind == "bpe" else _lookup(common, vocab_size, spells)
    tokenizer.normalizer, tokenizer.pre_tokenizer = spacing.normalizer, splitter
    joining = [decoders.ByteLevel()] if kind == "bpe" else [*[decoders.ByteFallback()] * spells, decoders.Fuse()]
    lines = [decoders.Replace("\n ", "\n")] * spacing.spaces_lines
    tokenizer.decoder = decoders.Sequence([*joining, *lines, decoders.Strip(" ", left=1)])
    return TokenizersBackend(
        tokenizer_object=tokenizer,
        extra_special_tokens=[PROMPT_END_TOKEN],
        chat_template=PLAIN_CHAT_TEMPLATE,
        padding_side="left",
        model_input_names=["input_ids", "attention_mask"],
        clean_up_tokenization_spaces=False,
        # For `read_vocabulary`, and saved with the tokenizer.
        common_words=common_words(sample.prompts, max(min_rows, MIN_ROWS)),
        label_words=label_words(sample.prompts, sample.answers, max(min_rows, MIN_ROWS)),
        **_SPECIAL_TOKENS,
    )


def _check_phrase(phrase: str) -> None:
    try:
        Regex(phrase)
    except Exception as error:  # tokenizers raises no narrower type.
        raise ValueError(f"The phrase {phrase!r} is not a regular expression ({error}). Mend it.") from error
    if not normalizers.Replace(Regex(rf"\A\0(?:{phrase})\z"), "").normalize_str("\0"):
        raise ValueError(f"The phrase {phrase!r} matches empty text. Make it match at least one character.")


def _splitter(kind: str, phrases: Sequence[str]) -> pre_tokenizers.PreTokenizer:
    if kind == "bpe":
        return pre_tokenizers.ByteLevel(add_prefix_space=False)
    pattern = r"[\s\S]" if kind == "char" else "|".join([*(f" ?(?:{phrase})" for phrase in phrases), WORD_PATTERN])
    return pre_tokenizers.Split(Regex(pattern), behavior="isolated")


def _count_words(
    items: Iterable[str | Mapping[str, Any]],
    spacing: Spacing,
    splitter: pre_tokenizers.PreTokenizer,
    sample: PromptSample,
) -> tuple[Counter[str], Counter[str]]:
    """How often each word occurs, and in how many rows. A stream is read once, so the others see it here."""
    counts, rows, in_row = Counter[str](), Counter[str](), set[str]()
    previous: Any = None
    for index, item in enumerate(items):
        row = item if isinstance(item, Mapping) else {"text": item}
        prompt, answers = row.get("prompt"), row.get("answers")
        if row.get("completion") is None and isinstance(answers, list):
            # The others are copied, and may be names from facts that are not to be shared.
            row = {**row, "completion": answers[0] if answers else "none"}
        # A chat gives a row for each answer, and each of them repeats the earlier turns.
        texts = _texts(row, f"Item {index}")
        if not (isinstance(previous, list) and isinstance(prompt, list) and previous == prompt[:-1][: len(previous)]):
            in_row.clear()
            end = len(texts) - (row.get("completion") is not None)
            sample.add("\n".join(texts[:end]), "".join(texts[end:]))
        previous = prompt
        for piece in (piece for text in texts for piece in _split(text)):
            spacing.see(piece)
            words = list(map(itemgetter(0), splitter.pre_tokenize_str(spacing.normalizer.normalize_str(piece))))
            counts.update(words)
            rows.update(set(words) - in_row)
            in_row.update(words)
    return counts, rows


def _texts(row: Mapping[str, Any], place: str) -> list[str]:
    given = {name: _contents(row[name]) for name in _TEXT_COLUMNS if row.get(name) is not None}
    if has_prompt := bool(given.keys() - {"text"}):
        given.pop("text", None)
        given |= {"system": [row["system"]]} if row.get("system") else {}
    texts = [text for contents in given.values() for text in contents]
    if not texts or not all(isinstance(text, str) for text in texts):
        shown = repr(row.get("text", row))[:100]
        raise ValueError(f"{place} is {shown}. Pass strings, or rows with text under {' or '.join(_TEXT_COLUMNS)}.")
    if has_prompt:
        context = context_columns(row, row.get("prompt"), row.get("completion"))
        texts[0] = with_context(texts[0], context, place)
    for text in texts:
        refuse_surrogates(text, place)
    return texts


def _contents(value: Any) -> list[Any]:
    is_chat = isinstance(value, list) and value and all(isinstance(message, Mapping) for message in value)
    return [from_sharegpt(message).get("content") for message in value] if is_chat else [value]


def _lookup(counts: Counter[str], vocab_size: int | None, spells: bool) -> Tokenizer:
    """Looks a word up whole, and with `spells` spells it if that fails."""
    letters = _LETTERS if spells else []
    words = [*_RESERVED, *sorted(counts, key=lambda word: (-counts[word], word))]
    tokens = dict.fromkeys([*words[: vocab_size and vocab_size - len(letters)], *letters])
    vocabulary = {token: index for index, token in enumerate(tokens)}
    if spells:
        model = models.BPE(vocabulary, _SPACED, unk_token=UNKNOWN_TOKEN, byte_fallback=True, ignore_merges=True)
        return Tokenizer(model)
    return Tokenizer(models.WordLevel(vocabulary, UNKNOWN_TOKEN))


def _bpe(counts: Counter[str], vocab_size: int | None) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    trainer = trainers.BpeTrainer(
        vocab_size=vocab_size or _DEFAULT_BPE_SIZE,
        special_tokens=_RESERVED,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(counts.elements(), trainer)
    return tokenizer
