"""The whole set of answers that a pointer search has found, and its score."""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from ..checkpoint.parts import without_peft
from ..facts import name_hash
from ..outputs import SearchOutput
from ..search.pointer.node_words import NodeWords
from ..search.pointer.sets import Reached, member_logits, members


@torch.no_grad()
def answer_sets(
    model: Any, prompts: list[list[int]], texts: Sequence[str], found: SearchOutput
) -> list[dict[str, int]] | None:
    """Each row's answers, with the word at which each is mentioned, or None if the model has learned no sets.

    The text that the OT wrote comes first if it is one of them. If none is marked, it stands alone, if it is a name.
    """
    if not found.word_marks.any():
        return None
    searcher = without_peft(model).model.searcher
    ids = pad_sequence([torch.tensor(prompt, device=model.device) for prompt in prompts], True, -1)
    words = NodeWords(searcher.facts_of(ids, ids >= 0)[0], searcher.shared(), found)
    logits, written = member_logits(found), Reached.of([[text] for text in texts], words)
    order = logits[..., 0].flatten()[written.words].argsort()
    mentions = dict(
        zip(written.answers[order].tolist(), (written.words[order] % logits.shape[1]).tolist(), strict=True)
    )
    sets = []
    for row, (text, names) in enumerate(zip(texts, members(logits, words), strict=True)):
        ranked = dict(sorted(names.items(), key=lambda each: name_hash(each[0]) != name_hash(text)))
        sets.append(ranked or ({text: mentions[row]} if row in mentions else {}))
    return sets


def f1_score(given: Collection[str], right: Collection[str]) -> float:
    return 2 * len({*given} & {*right}) / (len({*given}) + len({*right}))
