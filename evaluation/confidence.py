"""How sure a model is of an answer. `docs/answers.md` gives the method and its reasons."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import torch

from ..facts import Role, cut_words, name_hash, word_hash
from ..outputs import SearchOutput
from ..search.halting import LIMITS
from ..search.pointer.node_words import NodeWords
from ..search.pointer.prompts import Facts, add_up_by
from ..search.pointer.sets import Reached, member_logits

# An answer with less than this is a guess.
SURE_ENOUGH = 0.5
# A word gives half its support at this logit of its utility. The TT cannot see that the search has ended, nor which of
# several mentions the OT will use, so a word that an answer rests on seldom gets a utility of 1.
_HALF_SUPPORT = -1.0
# The share of the question's words that say something to the model counts to this power.
_FAMILIARITY_POWER = 4
# What is left of the confidence of a search that a limit ended.
_UNFINISHED = 0.5
_MOST_LOGITS = 2**25


def check_confidence(least: Any) -> None:
    if isinstance(least, bool) or not isinstance(least, Real) or not 0 <= float(least) <= 1:
        raise ValueError(f"`min_confidence` must be a number from 0 to 1, such as 0.5, but is {least!r}.")


def of_rows(thoughts: dict[str, Any], rows: slice | list[int]) -> dict[str, Any]:
    """The arguments of `generate` with the search of those `rows` alone. A model of format 1 has its own class."""
    if (found := thoughts.get("search_output")) is None:
        return thoughts
    return {**thoughts, "search_output": type(found)(**{name: each[rows] for name, each in found.items()})}


def answer_chances(
    model: Any, prompts: dict[str, torch.Tensor], thoughts: dict[str, Any], answers: torch.Tensor, end_id: int
) -> torch.Tensor:
    """(batch,). The probability of the `answers`, (batch, length), up to their end tokens.

    Args:
        prompts, thoughts: What they were written from. The prompts are padded on the left.
    """
    is_end = answers == end_id
    mask, chances = is_end.cumsum(dim=1) - is_end.long() == 0, torch.zeros(len(answers), device=answers.device)
    size = max(_MOST_LOGITS // (answers.shape[1] * model.config.vocab_size), 1)
    for rows in (slice(start, start + size) for start in range(0, len(answers), size)):
        logits = model(
            input_ids=torch.cat([prompts["input_ids"], answers[:, :-1]], dim=1)[rows],
            attention_mask=torch.cat([prompts["attention_mask"], mask[:, 1:]], dim=1)[rows],
            prompt_length=prompts["attention_mask"][rows].sum(dim=1),
            logits_to_keep=answers.shape[1],
            **of_rows(thoughts, rows),
        ).logits
        log_probs = logits.float().log_softmax(dim=2).gather(2, answers[rows, :, None])[..., 0]
        chances[rows] = log_probs.masked_fill(~mask[rows], 0).sum(dim=1).exp()
    return chances


def pointer_support(words: NodeWords, found: SearchOutput, texts: Sequence[str], chances: torch.Tensor) -> torch.Tensor:
    """(batch,), like the `chances` that the OT gives the `texts`. How far the nodes bear each one out."""
    hashes, mask = words.hashes.cpu().numpy(), words.mask.cpu().numpy()
    wanted = ({name_hash(text)[0], *map(word_hash, cut_words(text)[0])} for text in texts)
    is_copied = words.mask.new_tensor(
        [not own.isdisjoint(hashes[row, mask[row]].tolist()) for row, own in enumerate(wanted)]
    )
    support = (2 * (found.word_utilities.amax(dim=1).logit() - _HALF_SUPPORT)).sigmoid()
    # A `no` may rest on nothing at all.
    sure = chances * torch.where(is_copied, support, 1)
    if found.word_marks.any():
        odds = Reached.of([[text] for text in texts], words).beliefs(member_logits(found))
        sure = sure.maximum(odds / (1 + odds))
    return sure


def left_by_doubts(facts: Facts, stops: Sequence[str]) -> torch.Tensor:
    """(batch,). What an answer keeps of its support: less if its question is strange, or its search was cut short."""
    limited = facts.loudness.new_tensor([_UNFINISHED if stop in LIMITS else 1 for stop in stops])
    return limited * _familiarity(facts) ** _FAMILIARITY_POWER


def _familiarity(facts: Facts) -> torch.Tensor:
    """(batch,). The share of the question's words that training had, or that a fact mentions. Marks do not count.

    A question of marks alone, such as a bracket that stands for what it holds, is familiar if a fact mentions one.
    """
    asked = (facts.roles[facts.word_facts] == Role.QUESTION).nonzero()[:, 0]
    rows, batch = facts.word_rows[asked], len(facts.prompts)
    places = zip(rows.tolist(), facts.spellings[asked].tolist(), strict=True)
    is_word = facts.loudness.new_tensor([any(map(str.isalnum, facts.prompts[row].spellings[at])) for row, at in places])
    words, telling, linked = (
        add_up_by(each, rows, batch)
        for each in (is_word, is_word * facts.is_telling[asked], facts.is_linked[asked].to(is_word.dtype))
    )
    return torch.where(words > 0, telling / words.clamp_min(1), linked.clamp_max(1))
