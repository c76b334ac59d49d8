"""Rows into padded batches."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import torch
from transformers import PreTrainedTokenizerBase

from ..tokenization import TextCodec
from ..tokenization.context import context_columns
from .answer_sets import ANSWERS, pack_answers
from .chats import TEMPLATE_COLUMNS, all_turns, prompt_of
from .columns import CHAT_COLUMNS, usual_value
from .rows import PLACE, listed, logger, text_of

IGNORE_INDEX = -100
_MASKS = ("completion_mask", "assistant_masks")


class DataCollatorForSearch:
    """Turns rows into `input_ids`, `attention_mask` and `labels`. Nothing is truncated.

    A row has `prompt` and `completion`, or `messages`, or plain `text`, or `input_ids` with optional `labels`,
    `completion_mask` or `assistant_masks`. Only the answer of a pair is labelled, and a `context` is put before
    its prompt. Of a list of `answers` the first is labelled, and all are packed for the model. A chat gives a pair for
    each assistant turn, and may bring `tools` and `chat_template_kwargs`. Plain text is labelled throughout, and the
    model splits it. The stock `Trainer` drops text columns unless `remove_unused_columns=False`.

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
            **pack_answers(rows),
        }

    def encode(self, row: Mapping[str, Any], place: str) -> tuple[list[int], list[int]]:
        """One row's token ids and labels, equally long."""
        if row.get("input_ids") is not None:
            ids, labels = _tokenized(row, place)
            # The text that the tokens were made from often stays beside them.
            used = {"input_ids", "attention_mask", "labels", "seq_lengths", "prompt_length", "prompt", "completion"}
            used |= {"text", *CHAT_COLUMNS, *TEMPLATE_COLUMNS, *(_MASKS if row.get("labels") is None else ())}
        elif row.get("text") is not None and row.get("prompt") is None and row.get("completion") is None:
            ids = labels = self.codec.encode_text(text_of(row, "text", place), place)
            _refuse_text_without_its_question(row, place)
            used = {"text"}
            if self.codec.marker_id in ids:
                start = ids.index(self.codec.marker_id) + 1
                labels = [IGNORE_INDEX] * start + ids[start:]
        else:
            prompt, completion = prompt_of(row, place), text_of(row, "completion", place)
            prompt_ids = self.codec.encode_prompt(prompt, place)
            answer_ids = self.codec.encode_answer(prompt, completion, place)
            ids, labels = prompt_ids + answer_ids, [IGNORE_INDEX] * len(prompt_ids) + answer_ids
            used = {"prompt", "completion", ANSWERS, *context_columns(row, row["prompt"], completion)}
            used |= set() if isinstance(prompt, str) else {"system", *TEMPLATE_COLUMNS}
        _warn_of_unused(row, used)
        if self.max_length is not None and len(ids) > self.max_length:
            raise ValueError(
                f"{place}: the row has {len(ids)} tokens and `max_length` is {self.max_length}, which leaves no room "
                "for the whole answer. Shorten the row, or raise `max_length`."
            )
        return ids, labels


def _refuse_text_without_its_question(row: Mapping[str, Any], place: str) -> None:
    question, answer = (usual_value(row, role) for role in ("prompt", "completion"))
    if isinstance(question, str) and answer is not None and question.strip() not in row["text"]:
        raise ValueError(
            f"{place}: only `text` would be learned, and not the row's question and answer. Rename those columns to "
            "`prompt` and `completion`, or remove them."
        )


def _warn_of_unused(row: Mapping[str, Any], used: set[str]) -> None:
    # A whole number is there for the trainer, as a difficulty, a curriculum's level or a length.
    others = (name for name in row if name not in used and name != PLACE)
    if unused := [name for name in others if not isinstance(row[name], Integral | None)]:
        logger.warning_once(f"These columns are not part of what the model learns: {listed(unused)}.")


def _tokenized(row: Mapping[str, Any], place: str) -> tuple[list[int], list[int]]:
    ids = [int(token) for token in row["input_ids"]]
    given = {name: row[name] for name in ("labels", "attention_mask", *_MASKS) if row.get(name) is not None}
    for name, values in given.items():
        if len(values) != len(ids):
            raise ValueError(f"{place}: `input_ids` and `{name}` differ in length. Align them.")
    if row.get("seq_lengths") is not None and len(row["seq_lengths"]) > 1:
        raise ValueError(f"{place}: `seq_lengths` marks a packed row, which has no single prompt. Unpack it.")
    labels, mask = [int(label) for label in given.get("labels", ids)], given.get("attention_mask", [1] * len(ids))
    # As in TRL, labels win over masks.
    for name in (name for name in _MASKS if name in given and "labels" not in given):
        labels = [label if learned else IGNORE_INDEX for label, learned in zip(labels, given[name], strict=True)]
        if set(labels) <= {IGNORE_INDEX}:
            raise ValueError(f"{place}: `{name}` leaves no token to learn. Mark the answer with 1, or remove the row.")
    kept = [index for index, present in enumerate(mask) if present]
    if row.get("prompt_length") is not None:
        labels = [
            IGNORE_INDEX if index in kept[: row["prompt_length"]] else label for index, label in enumerate(labels)
        ]
    return [ids[index] for index in kept], [labels[index] for index in kept]
