"""The whole set of answers that a pointer search has found, and its score."""

from collections.abc import Collection, Sequence

from ..facts import name_hash
from ..outputs import SearchOutput
from ..search.pointer.node_words import NodeWords
from ..search.pointer.sets import member_logits, members


def answer_sets(words: NodeWords, found: SearchOutput, texts: Sequence[str]) -> list[dict[str, int]]:
    """Each row's answers, with the word at which each is mentioned. The OT's text comes first if it is one of them."""
    return [
        dict(sorted(names.items(), key=lambda each: name_hash(each[0]) != name_hash(text)))
        for text, names in zip(texts, members(member_logits(found), words), strict=True)
    ]


def f1_score(given: Collection[str], right: Collection[str]) -> float:
    return 2 * len({*given} & {*right}) / (len({*given}) + len({*right}))
