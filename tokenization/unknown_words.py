"""Names the words that a tokenizer does not know. A model sees only their ids, so it cannot."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from transformers import BatchEncoding, PreTrainedTokenizerBase, PreTrainedTokenizerFast
from transformers.utils import logging

logger = logging.get_logger(f"transformers.{__name__}")

UNKNOWN_TOKEN = "<|unk|>"
_WORDS_SHOWN = 10


class TokenizersBackend(PreTrainedTokenizerFast):
    """The stock tokenizer, with a warning that names unknown words unless it is called with `verbose=False`.

    It has the stock class's name, which is what a checkpoint stores. So `AutoTokenizer` picks this class where it is
    registered, and the stock one where the package is missing.
    """

    @classmethod
    def from_pretrained(cls, *args: Any, **kwargs: Any) -> Any:
        tokenizer = PreTrainedTokenizerFast.from_pretrained(*args, **kwargs)
        # Other models' tokenizers store that name too, and must stay as they are.
        if tokenizer.unk_token == UNKNOWN_TOKEN:
            tokenizer.__class__ = cls
        return tokenizer

    def _encode_plus(self, text: Any, text_pair: Any = None, *args: Any, **kwargs: Any) -> BatchEncoding:
        for each in _strings([text, text_pair]):
            refuse_surrogates(each, "The text")
        encoded = super()._encode_plus(text, text_pair, *args, **kwargs)
        if kwargs.get("verbose", True) and any(self.unk_token_id in row.ids for row in encoded.encodings or ()):
            logger.warning(
                f"The tokenizer does not know {list_words(unknown_words(self, [text, text_pair]))}. The model reads "
                f"{self.unk_token} there, so its answer may be wrong. Use the words and spelling of the training text."
            )
        return encoded


def refuse_surrogates(text: str, place: str) -> None:
    """The tokenizers library would only say that the text has the wrong type."""
    if not text.isascii() and (found := re.search("[\ud800-\udfff]", text)):
        raise ValueError(
            f"{place}: character {found.start() + 1} is {found[0]!r}, half of a character (a lone surrogate). It comes "
            "of text that was cut, or decoded in the wrong encoding. Complete or remove it."
        )


def _strings(texts: Any) -> Iterator[str]:
    if isinstance(texts, str):
        yield texts
    elif isinstance(texts, list | tuple):
        yield from (text for each in texts for text in _strings(each))


def unknown_words(tokenizer: PreTrainedTokenizerBase, texts: Any) -> Iterator[str]:
    """The text of each unknown token, in a string or in nested lists of strings."""
    for text in _strings(texts):
        encoded = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        # A tokenizer that is written in Python gives no offsets.
        for token, (start, end) in zip(encoded["input_ids"], encoded.get("offset_mapping", ()), strict=False):
            if token == tokenizer.unk_token_id:
                yield text[start:end].strip() or text[start:end]


def list_words(words: Iterable[str]) -> str:
    """The first few that differ, quoted so that no control character reaches a terminal."""
    distinct = list(dict.fromkeys(words))
    shown = ", ".join(repr(word if len(word) <= 60 else word[:60] + "...") for word in distinct[:_WORDS_SHOWN])
    return shown + (f" and {len(distinct) - _WORDS_SHOWN} more" if len(distinct) > _WORDS_SHOWN else "")
