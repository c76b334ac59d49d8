"""Rows as the token ids of their prompts, checked before any is answered."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from transformers.utils import logging

from ..configuration.checks import check_integer
from ..data.chats import prompt_of
from ..data.rows import place_of
from ..data.store import RowStore
from ..tokenization import TextCodec
from ..tokenization.unknown_words import list_words, unknown_words

logger = logging.get_logger(f"transformers.{__name__}")

_DEFAULT_MAX_NEW_TOKENS = 64


def store_prompts(
    model: Any, codec: TextCodec, rows: Sequence[Mapping[str, Any]], max_new_tokens: int | None
) -> RowStore:
    """Each prompt's `ids`, `unknown_words` and `marks` of reasoning. A bad row stops a call before any is answered.

    They are kept on disk, since the rows may be millions.
    """

    def stored(row: Mapping[str, Any], ids: list[int]) -> dict[str, Any]:
        unknown = unknown_in(codec, row) if codec.count_unknown(ids) else []
        return {"ids": ids, "unknown_words": unknown, "marks": codec.reasoning_marks(prompt_of(row, "The prompt"))}

    return RowStore(map(stored, rows, encode_prompts(model, codec, rows, max_new_tokens or 1)))


def encode_prompts(model: Any, codec: TextCodec, rows: Iterable[Mapping[str, Any]], room: int) -> Iterator[list[int]]:
    """The prompt of each row, checked to leave `room` for an answer."""
    longest = 0
    for index, row in enumerate(rows):
        place = place_of(row, index)
        if len(ids := codec.encode_prompt(prompt_of(row, place), place)) > longest:
            model.config.check_lengths(place, longest := len(ids), room)
        yield ids


def unknown_in(codec: TextCodec, row: Mapping[str, Any]) -> list[str]:
    """The words of a row's prompt that the tokenizer does not know."""
    prompt = prompt_of(row, "The prompt")
    texts = prompt if isinstance(prompt, str) else [message["content"] for message in prompt]
    return list(unknown_words(codec.tokenizer, texts))


def answer_length(model: Any, prompt_length: int, max_new_tokens: int | None) -> int:
    """`max_new_tokens`, or else the model's own, or as many as fit."""
    if max_new_tokens is not None:
        check_integer("max_new_tokens", max_new_tokens, minimum=1)
        return max_new_tokens
    own = model.generation_config.max_new_tokens or _DEFAULT_MAX_NEW_TOKENS
    return min(own, model.config.answer_room(prompt_length))


def warn_of_losses(unknown: int, cut: int, total: int, words: Iterable[str] = ()) -> None:
    """Of `unknown` prompt tokens, which stand for `words`, and of `cut` answers out of `total`."""
    if unknown:
        named = f": {listed}" if (listed := list_words(words)) else ""
        logger.warning(f"The prompts have {unknown} token(s) that are unknown to the model's tokenizer{named}.")
    if cut:
        logger.warning(f"{cut} of {total} answers were cut at `max_new_tokens`. Raise it to see them whole.")


def pad_left(prompts: Sequence[list[int]], pad_id: int, device: torch.device) -> dict[str, torch.Tensor]:
    width = max(map(len, prompts))
    return {
        "input_ids": torch.tensor([[pad_id] * (width - len(ids)) + ids for ids in prompts], device=device),
        "attention_mask": torch.tensor([[0] * (width - len(ids)) + [1] * len(ids) for ids in prompts], device=device),
    }
