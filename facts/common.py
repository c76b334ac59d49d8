"""Tells the wording that most prompts share from the names that they are about, and labels from copied answers."""

import re
from collections import Counter
from collections.abc import Iterable
from statistics import fmean

from .text import cut_facts, word_key

# A quieter word is wording, and so is no part of a name.
WORDING = 0.3
# No word is quieter, since one that every prompt has may still be the name that they all ask about.
QUIETEST = 0.25
_SAMPLE_SIZE, _LEAST_SHARE, _SMOOTHING, _SHARPNESS = 256, 0.2, 0.25, 6
# A word of the answers is a label if so many of their prompts lack it, and this share of them.
_FEWEST_LACKING, _LEAST_LACKING = 3, 0.05


class PromptSample:
    """An even sample of a stream of prompts, which may be sorted, and their answers."""

    def __init__(self) -> None:
        self.prompts, self.answers, self._stride, self._count = list[str](), list[str](), 1, 0

    def add(self, prompt: str, answer: str = "") -> None:
        if self._count % self._stride == 0:
            self.prompts.append(prompt)
            self.answers.append(answer)
        self._count += 1
        if len(self.prompts) == 2 * _SAMPLE_SIZE:
            self.prompts, self.answers, self._stride = self.prompts[::2], self.answers[::2], 2 * self._stride


def common_words(prompts: Iterable[str], min_rows: int = 1) -> dict[str, list[float]]:
    """For each word that many `prompts` have, the share of them that have it, and how loud it starts out.

    A new word's loudness is 1. A word is quieter if more prompts have it than have the average word that a prompt
    repeats. Otherwise weight leaks through the wording of long sentences, and the search does not start to learn.
    """
    counts = [Counter(word_key(word) for fact in cut_facts(prompt) for word in fact.words) for prompt in prompts]
    rows = Counter(word for each in counts for word in each)
    rarity = {word: 1 + _SMOOTHING - count / len(counts) for word, count in rows.items()}
    repeated = [rarity[word] for each in counts for word, count in each.items() if count > 1]
    usual = fmean(repeated or [_SMOOTHING])
    return {
        word: [round(count / len(counts), 2), round(min(max((rarity[word] / usual) ** _SHARPNESS, QUIETEST), 1), 2)]
        for word, count in sorted(rows.items())
        if count >= max(min_rows, _LEAST_SHARE * len(counts))
    }


def label_words(prompts: Iterable[str], answers: Iterable[str], min_rows: int) -> list[str]:
    """The words that answers have whether or not their prompts do, such as `left` among directions.

    A model that could copy such a word would learn to send its weight there, and not along the path. The result is
    saved, so it has no word of fewer than `min_rows` rows, which may be private.
    """
    rows, having, lacking = Counter[str](), Counter[str](), Counter[str]()
    for prompt, answer in zip(prompts, answers, strict=False):
        given, wanted = (set(re.findall(r"\w+", word_key(text))) for text in (prompt, answer))
        rows.update(given | wanted)
        having.update(wanted)
        lacking.update(wanted - given)
    often = (word for word, count in lacking.items() if count >= max(_FEWEST_LACKING, _LEAST_LACKING * having[word]))
    return sorted(word for word in often if rows[word] >= min_rows)
