"""Holds `generate` to a list of answers."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from transformers.generation import PrefixConstrainedLogitsProcessor


class AllowedAnswers(PrefixConstrainedLogitsProcessor):
    """A class of its own, so that it works beside the user's `prefix_allowed_tokens_fn`."""

    def __init__(self, answers: Sequence[Any], tokenizer: Any, end_ids: Any, start: int, vocab_size: int) -> None:
        """`start` is the column of the answer's first token."""
        if isinstance(answers, str) or not len(answers):
            raise ValueError(f"`allowed_answers` must be a list of one answer or more, but is {answers!r:.60}.")
        end_ids = getattr(tokenizer, "eos_token_id", None) if end_ids is None else end_ids
        if end_ids is None:
            raise ValueError("`allowed_answers` needs a token that ends an answer. Pass `eos_token_id`.")
        ends: list[int] = torch.as_tensor(end_ids).flatten().tolist()
        spellings = [tuple(ids) for answer in answers for ids in _spellings(answer, tokenizer)]
        following: dict[tuple[int, ...], set[int]] = defaultdict(set)
        for ids in spellings:
            if not ids or not all(0 <= token < vocab_size and token not in ends for token in ids):
                raise ValueError(f"`allowed_answers` has the tokens {list(ids)}, which are no answer. Remove them.")
            for length, token in enumerate(ids):
                following[ids[:length]].add(token)
            following[ids].update(ends)
        self._longest = max(map(len, spellings))
        # A finished row, or a beam that is left over, is on no answer.
        super().__init__(lambda _, row: sorted(following.get(tuple(row[start:].tolist()), ends)), num_beams=1)

    def tokens_needed(self, max_new_tokens: int | None) -> int:
        if max_new_tokens is not None and max_new_tokens < self._longest:
            raise ValueError(
                f"The longest of `allowed_answers` has {self._longest} tokens, and `max_new_tokens` is "
                f"{max_new_tokens}. Raise it, or leave it out."
            )
        return min(self._longest + 1, max_new_tokens or self._longest + 1)


def _spellings(answer: Any, tokenizer: Any) -> list[list[int]]:
    """A text follows its prompt after a space, or after a chat template's line break with none."""
    if not isinstance(answer, str):
        return [[int(token) for token in answer]]
    if tokenizer is None:
        raise ValueError("`allowed_answers` holds texts, so `generate` needs the `tokenizer` too. Pass it.")
    if not answer.strip():
        raise ValueError("One of `allowed_answers` is empty. Write it, or remove it.")
    spellings = tokenizer([answer.strip(), " " + answer.strip()], add_special_tokens=False, verbose=False).input_ids
    if tokenizer.unk_token_id in spellings[0]:
        raise ValueError(f"The tokenizer cannot spell the allowed answer {answer!r}. Use the training text's words.")
    return spellings
