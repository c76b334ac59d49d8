"""Answers prompts of very different lengths apart, so that short ones do not pay for a long one's padding."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from transformers import GenerationConfig

# One more call costs about as much as reading this many tokens.
_CALL_COST = 2**14
# Bounds the memory of a call with several rows.
_MOST_TOKENS = 2**18
# What `prepare_generation` gives, beside settings. Any other argument may be about the rows as the caller has them.
_ROW_BLIND = {"generation_config", "logits_processor", "tokenizer"}
PROMPT_ARGUMENTS = ("input_ids", "inputs_embeds", "attention_mask", "prompt_length")


def like_lengths(lengths: Sequence[int]) -> list[list[int]]:
    """Groups of indices, each in its own order. Most batches stay one group."""

    def split(rows: list[int]) -> list[list[int]]:
        width = lengths[rows[0]]
        saved, cut = max(((len(rows) - index) * (width - lengths[row]), index) for index, row in enumerate(rows))
        if saved > _CALL_COST:
            return split(rows[:cut]) + split(rows[cut:])
        size = max(_MOST_TOKENS // width, 1)
        return [sorted(rows[start : start + size]) for start in range(0, len(rows), size)]

    return split(sorted(range(len(lengths)), key=lambda row: -lengths[row]))


def can_regroup(arguments: dict[str, Any], used: GenerationConfig) -> bool:
    """Whether `generate` only returns sequences, each of which depends on its own row alone."""
    others = {name for name, value in arguments.items() if value is not None} - _ROW_BLIND - {*PROMPT_ARGUMENTS}
    ends_together = used.max_time or (used.stop_strings and used.eos_token_id is None)
    return not (others - vars(used).keys() or ends_together or used.return_dict_in_generate)


def rejoin(sequences: list[torch.Tensor], groups: list[list[int]], used: GenerationConfig) -> torch.Tensor:
    """Each group's `sequences`, padded as `generate` pads them, in the order of the caller's rows."""
    width = max(each.shape[1] for each in sequences)
    pad_id = (
        int(torch.as_tensor(used.eos_token_id or 0).flatten()[0]) if used.pad_token_id is None else used.pad_token_id
    )
    joined = torch.cat([F.pad(each, (0, width - each.shape[1]), value=pad_id) for each in sequences])
    order = joined.new_tensor([row for group in groups for row in group]).argsort()
    return joined.view(len(order), -1, width)[order].flatten(0, 1)
