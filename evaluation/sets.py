"""The whole set of answers that a pointer search has found, and its score."""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from ..checkpoint.parts import without_peft
from ..facts import name_hash
from ..outputs import SearchOutput
from ..search.pointer.node_words import NodeWords
from ..search.pointer.sets import member_logits, members


@torch.no_grad()
def answer_sets(
    model: Any, prompts: list[list[int]], texts: Sequence[str], found: SearchOutput
) -> list[dict[str, int]] | None:
    """Each row's answers, with the word at which each is mentioned, or None if the model has learned no sets.

    The text that the OT wrote comes first if it is one of them.
    """
    if not found.word_marks.any():
        return None
    searcher = without_peft(model).model.searcher
    ids = pad_sequence([torch.tensor(prompt, device=model.device) for prompt in prompts], True, -1)
    words = NodeWords(searcher.facts_of(ids, ids >= 0)[0], searcher.shared(), found)
    return [
        dict(sorted(names.items(), key=lambda each: name_hash(each[0]) != name_hash(text)))
        for text, names in zip(texts, members(member_logits(found), words), strict=True)
    ]


def f1_score(given: Collection[str], right: Collection[str]) -> float:
    return 2 * len({*given} & {*right}) / (len({*given}) + len({*right}))
