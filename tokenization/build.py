"""Trains a tokenizer on the user's own text."""

import re
import string
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

from .chat_template import from_sharegpt
from .spacing import Spacing
from .unknown_words import UNKNOWN_TOKEN, TokenizersBackend

PROMPT_END_TOKEN = "<|prompt_end|>"
_SPECIAL_TOKENS = {"pad_token": "<|pad|>", "eos_token": "<|eos|>", "unk_token": UNKNOWN_TOKEN}
_RESERVED = [*_SPECIAL_TOKENS.values(), PROMPT_END_TOKEN]
# Encoding splits a text at special tokens, so training must see the same pieces.
_split = re.compile("|".join(map(re.escape, _RESERVED))).split
_TEXT_COLUMNS = ("prompt", "completion", "text", "messages", "conversations")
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
) -> PreTrainedTokenizerFast:
    """Train a tokenizer that `AutoTokenizer` can load, and whose decoding restores the text's own spacing.

    Spacing that `texts` never have is read as the spacing that they do have, so pass all the text that you train on.

    Args:
        texts: Strings, or rows with `prompt` and `completion`, with `messages` or `conversations`, or with `text`.
        kind: "word", "char", "bpe" (over bytes), or "word_bytes", which spells the words that it lacks. To the last two
            nothing is ever unknown.
        vocab_size: The most tokens to keep, special ones included. By default all words or characters, or 8,192 for
            BPE. The rest become unknown tokens, or are spelled.
        phrases: Regular expressions, for the word kinds. What one matches is a single token, which shortens text that
            follows a template. The first to match at a word's start wins.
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
    if spells := kind == "word_bytes":
        kind, vocab_size = "word", vocab_size and vocab_size - len(_LETTERS)
    spacing = Spacing(kind)
    strings = _strings([texts] if isinstance(texts, str) else texts, spacing)
    first = next((text for text in strings if text.strip()), None)
    if first is None:
        raise ValueError("There is no text to train a tokenizer on. Pass at least one string or row that is not empty.")

    tokenizer, trainer = _bpe(vocab_size) if kind == "bpe" else _lookup(kind, vocab_size, phrases)
    if spells:
        tokenizer.decoder = decoders.Sequence([decoders.ByteFallback(), tokenizer.decoder])
    first_word: list[normalizers.Normalizer] = []
    if kind != "char":
        # A word carries the space before it. The first word gets one too, so that it is the same token as elsewhere.
        first_word = [normalizers.Replace(Regex(r"\A "), ""), normalizers.Prepend(" ")]
        tokenizer.normalizer = normalizers.Sequence(first_word)
        tokenizer.decoder = decoders.Sequence([tokenizer.decoder, decoders.Strip(" ", left=1)])
    # The space between prompt and answer may occur in neither of them.
    separator = [" "] if kind == "char" else []
    tokenizer.train_from_iterator(chain(separator, [first], strings), trainer)
    if spells:
        tokenizer.model = _with_letters(tokenizer.get_vocab())
    tokenizer.normalizer = normalizers.Sequence([*spacing.normalizers(), *first_word])
    return TokenizersBackend(
        tokenizer_object=tokenizer,
        extra_special_tokens=[PROMPT_END_TOKEN],
        chat_template=PLAIN_CHAT_TEMPLATE,
        padding_side="left",
        model_input_names=["input_ids", "attention_mask"],
        clean_up_tokenization_spaces=False,
        **_SPECIAL_TOKENS,
    )


def _check_phrase(phrase: str) -> None:
    try:
        Regex(phrase)
    except Exception as error:  # tokenizers raises no narrower type.
        raise ValueError(f"The phrase {phrase!r} is not a regular expression ({error}). Mend it.") from error
    if not normalizers.Replace(Regex(rf"\A\0(?:{phrase})\z"), "").normalize_str("\0"):
        raise ValueError(f"The phrase {phrase!r} matches empty text. Make it match at least one character.")


def _lookup(kind: str, vocab_size: int | None, phrases: Sequence[str]) -> tuple[Tokenizer, trainers.Trainer]:
    tokenizer = Tokenizer(models.WordLevel(unk_token=_SPECIAL_TOKENS["unk_token"]))
    pattern = "|".join([*(f" ?(?:{phrase})" for phrase in phrases), WORD_PATTERN]) if kind == "word" else r"[\s\S]"
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(pattern), behavior="isolated")
    tokenizer.decoder = decoders.Fuse()
    size = vocab_size or 2**31
    return tokenizer, trainers.WordLevelTrainer(vocab_size=size, special_tokens=_RESERVED, show_progress=False)


def _with_letters(words: dict[str, int]) -> models.BPE:
    """Looks a word up whole, and spells it if that fails. The words keep their ids."""
    tokens = dict.fromkeys([*sorted(words, key=words.__getitem__), *_LETTERS])
    vocabulary = {token: index for index, token in enumerate(tokens)}
    return models.BPE(vocabulary, _SPACED, unk_token=UNKNOWN_TOKEN, byte_fallback=True, ignore_merges=True)


def _bpe(vocab_size: int | None) -> tuple[Tokenizer, trainers.Trainer]:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer, trainers.BpeTrainer(
        vocab_size=vocab_size or _DEFAULT_BPE_SIZE,
        special_tokens=_RESERVED,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )


def _messages(value: Any, role: str) -> list[Mapping[str, Any]]:
    is_chat = isinstance(value, list) and value and all(isinstance(message, Mapping) for message in value)
    return list(map(from_sharegpt, value)) if is_chat else [{"role": role, "content": value}]


def _strings(texts: Iterable[str | Mapping[str, Any]], spacing: Spacing) -> Iterator[str]:
    """Each text, counted in `spacing` on the way, since a stream can be read only once."""
    for index, item in enumerate(texts):
        row = item if isinstance(item, Mapping) else {"text": item}
        messages = [message for name in _TEXT_COLUMNS if name in row for message in _messages(row[name], name)]
        if not messages or not all(isinstance(message.get("content"), str) for message in messages):
            raise ValueError(
                f"Item {index} is {item!r:.100}. Pass strings, or rows with text under {' or '.join(_TEXT_COLUMNS)}."
            )
        _count_spacing(messages, spacing)
        yield from (piece for message in messages for piece in _split(message["content"]))


def _count_spacing(messages: Sequence[Mapping[str, Any]], spacing: Spacing) -> None:
    """A row is encoded in parts and as one string, with its messages joined as the plain chat template joins them."""
    joined = ""
    for number, message in enumerate(messages, start=1):
        role, text = message.get("role"), message["content"]
        is_answer = role in ("assistant", "completion")
        for piece in filter(None, _split(text)):
            if role == "text":
                spacing.count_fragment(piece)
            else:
                spacing.count_edges(piece, is_answer)
        if role != "text":
            spaced = is_answer and number == len(messages) and (joined[-1:].isspace() or text[:1].isspace())
            joined += ("" if number == 1 or spaced else " ") + text + _SPECIAL_TOKENS["eos_token"] * is_answer
    for piece in filter(None, _split(joined)):
        spacing.count_gaps(piece)
        spacing.count_edges(piece)
