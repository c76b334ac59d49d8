"""The path or the proof that won a pointer search, and the sentences that it went through."""

import re
from bisect import bisect_right
from functools import cache
from itertools import accumulate
from typing import Any

import torch
import torch.nn.functional as F
from transformers import PreTrainedTokenizerBase

from ..batch import Inputs
from ..checkpoint.parts import without_peft
from ..objectives.pointer_losses import growing_groups, settling_step
from ..outputs import SearchOutput

_SENTENCE_END = re.compile(r"[.!?]+[\"')\]]*(?=\s|$)|\n")
_ITEM_END = re.compile(r"[,;]")


def check_can_explain(model: Any) -> None:
    if not getattr(model.config, "has_pointers", False):
        raise ValueError("Only a pointer search can be explained, since its nodes stand on words. Leave `explain` out.")


def node_shares(model: Any, prompt: list[int], answer: list[int], found: SearchOutput) -> tuple[torch.Tensor, bool]:
    """Each node's share in one row's answer, (n + 1,), and whether the model trusted the search for any token."""
    model = without_peft(model)
    row = Inputs(torch.tensor([prompt + answer[:-1]], device=model.device))
    _, run = model.model._run(row, {}, len(prompt), found, None, None, False, None, keep=slice(0))
    beliefs = model._beliefs(run, growing_groups(found, model.config))
    # As in training, a token counts as much as the guess is surprised by it, and a node only once the answer is there.
    need = 1e-6 - beliefs.guess[0, range(len(answer)), beliefs.columns.index(torch.tensor(answer))].clamp_max(0)
    is_late = found.steps >= settling_step(beliefs, torch.ones_like(need, dtype=torch.bool)[None])
    return F.normalize(need @ beliefs.shares[0] * is_late[0], p=1, dim=0), bool(beliefs.trust.any())


def winning_path(shares: torch.Tensor, found: SearchOutput) -> list[int]:
    """The nodes from the root's child to the one with the largest share. If nodes join, all that it rests on."""
    if found.premises is not None:
        return _proof(found.premises[0].tolist(), int(shares.argmax()))
    parents, node, path = found.parents[0].tolist(), int(shares.argmax()), []
    while node > 0:
        path.append(node)
        node = parents[node]
    return path[::-1]


def _proof(premises: list[list[int]], answer: int) -> list[int]:
    """Each node comes after its premises, and the root is left out."""
    needed = {answer}
    for node in range(answer, 0, -1):
        needed.update(premises[node] if node in needed else ())
    return sorted(node for node in needed if node > 0)


def cited_sentences(tokens: list[str], positions: list[int]) -> list[str]:
    """The sentence around each of the `positions`, once and in order, without the question.

    In a prompt with no full stop and no line break, the items between commas count as its sentences.
    """
    text, starts = "".join(tokens), list(accumulate(map(len, tokens), initial=0))
    is_prose = re.search(r"[.!]\s|\n", text.strip())
    ends = [0, *(match.end() for match in (_SENTENCE_END if is_prose else _ITEM_END).finditer(text)), len(text)]
    numbers = (min(bisect_right(ends, max(starts[position + 1] - 1, 0)), len(ends) - 1) for position in positions)
    sentences = (text[ends[number - 1] : ends[number]].strip().rstrip(",; ") for number in dict.fromkeys(numbers))
    return [sentence for sentence in sentences if sentence and "?" not in sentence]


def explain_answer(
    model: Any, tokenizer: PreTrainedTokenizerBase, prompt: list[int], answer: list[int], found: SearchOutput
) -> list[str]:
    """For one row. An answer that the guess gave alone has no explanation."""
    shares, is_trusted = node_shares(model, prompt, answer, found)
    path = winning_path(shares, found) if is_trusted else []
    return cited_sentences(token_texts(tokenizer, prompt), cited_positions(found, path))


def cited_positions(found: SearchOutput, path: list[int]) -> list[int]:
    """The last node of a proof is made of the question."""
    return found.positions[0, path if found.premises is None else path[:-1]].tolist()


def token_texts(tokenizer: PreTrainedTokenizerBase, ids: list[int]) -> list[str]:
    """Pieces that join into the decoded prompt. A character of several tokens goes to the last of them."""
    texts, start, decode = [], 0, cache(lambda some: str(tokenizer.decode(list(some))))
    for index in range(len(ids)):
        # Decoded after the token before it, a word keeps its space.
        context = max(start - 1, 0)
        before, after = (decode(tuple(ids[context:end])) for end in (start, index + 1))
        unfinished = after.endswith("\ufffd") and index - start < 3 and index < len(ids) - 1
        texts.append("" if unfinished else after[len(before) :])
        start = start if unfinished else index + 1
    return texts
