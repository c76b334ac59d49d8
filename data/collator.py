"""Rows into padded batches."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from transformers import PreTrainedTokenizerBase

from ..tokenization import TextCodec
from .chats import all_turns, prompt_of
from .rows import PLACE, logger, text_of

IGNORE_INDEX = -100


class DataCollatorForSearch:
    """Turns rows into `input_ids`, `attention_mask` and `labels`. Nothing is truncated.

    A row has `prompt` and `completion`, or `messages`, or plain `text`, or `input_ids` with optional `labels`. Only the
    answer of a pair is labelled, and a chat gives a pair for each assistant turn. Plain text is labelled throughout,
    and the model splits it. The stock `Trainer` drops text columns unless `remove_unused_columns=False`.

    Args:
        max_length: Refuse rows with more tokens than this.

    Attributes:
        num_unknown_tokens: How many unknown tokens it has met. The first one brings a warning.
    """

    def __init__(self, tokenizer: PreTrainedTokenizerBase, max_length: int | None = None) -> None:
        self.tokenizer = tokenizer
        self.max_length = max_length
        self.codec = TextCodec(tokenizer)
        self.num_unknown_tokens = 0

    def __call__(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, torch.Tensor]:
        rows = list(all_turns(rows))
        places = [row[PLACE] for row in rows]
        encoded = [self.encode(row, place) for row, place in zip(rows, places, strict=True)]
        for (ids, _), place in zip(encoded, places, strict=True):
            unknown = self.codec.count_unknown(ids)
            if unknown and not self.num_unknown_tokens:
                logger.warning(
                    f"{place} has {unknown} unknown token(s), and `num_unknown_tokens` counts on from here. "
                    "A BPE tokenizer has none."
                )
            self.num_unknown_tokens += unknown

        width = max(len(ids) for ids, _ in encoded)
        return {
            "input_ids": torch.tensor([ids + [self.codec.pad_id] * (width - len(ids)) for ids, _ in encoded]),
            "attention_mask": torch.tensor([[1] * len(ids) + [0] * (width - len(ids)) for ids, _ in encoded]),
            "labels": torch.tensor([labels + [IGNORE_INDEX] * (width - len(labels)) for _, labels in encoded]),
        }

    def encode(self, row: Mapping[str, Any], place: str) -> tuple[list[int], list[int]]:
        """One row's token ids and labels, equally long."""
        if "input_ids" in row:
            ids, labels = _tokenized(row, place)
        elif row.get("text") is not None and row.get("prompt") is None and row.get("completion") is None:
            ids = labels = self.codec.encode_text(text_of(row, "text", place), place)
            if self.codec.marker_id in ids:
                start = ids.index(self.codec.marker_id) + 1
                labels = [IGNORE_INDEX] * start + ids[start:]
        else:
            prompt, completion = prompt_of(row, place), text_of(row, "completion", place)
            prompt_ids = self.codec.encode_prompt(prompt, place)
            answer_ids = self.codec.encode_answer(prompt, completion, place)
            ids, labels = prompt_ids + answer_ids, [IGNORE_INDEX] * len(prompt_ids) + answer_ids
        if self.max_length is not None and len(ids) > self.max_length:
            raise ValueError(
                f"{place}: the row has {len(ids)} tokens and `max_length` is {self.max_length}, which leaves no room "
                "for the whole answer. Shorten the row, or raise `max_length`."
            )
        return ids, labels


def _tokenized(row: Mapping[str, Any], place: str) -> tuple[list[int], list[int]]:
    ids = [int(token) for token in row["input_ids"]]
    labels = [int(label) for label in row.get("labels", ids)]
    mask = row.get("attention_mask", [1] * len(ids))
    if not len(ids) == len(labels) == len(mask):
        raise ValueError(f"{place}: `input_ids`, `labels` and `attention_mask` differ in length. Align them.")
    kept = [index for index, present in enumerate(mask) if present]
    if row.get("prompt_length") is not None:
        labels = [
            IGNORE_INDEX if index in kept[: row["prompt_length"]] else label for index, label in enumerate(labels)
        ]
    return [ids[index] for index in kept], [labels[index] for index in kept]
