"""Checks an answer's steps, by reading them without the question.

Trained on right answers alone, a model learns that the last step reaches the goal, and so writes `79-31=50` if it must.
A reading that cannot see the goal finds that `50` implausible, and a beam search then drops the branch.
"""

import math
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import LogitsProcessor

from ..batch import IGNORE_INDEX, Inputs, Layout, find_layout
from ..facts import Role

# What a new model that checks its answers puts in its generation config.
NUM_BEAMS = 16
_PLAUSIBLE = 0.05
# Training reads one row in this many again. More would take time from the answers themselves.
_ROWS_APART = 3


def _without_questions(model: Any, inputs: Inputs, layout: Layout, rows: slice = slice(None)) -> dict[str, Any]:
    """The arguments of a call on those `rows` with no question and no search."""
    lexicon, ids = model.lexicon(), inputs.token_ids(model).gather(1, layout.columns)
    prompts, answers, targets = [], [], []
    for row in range(len(ids))[rows]:
        end, length = int(layout.prompt_length[row]), int(layout.length[row])
        facts = lexicon.read(prompt := ids[row, :end].tolist(), *model.config.cutting).facts
        prompts.append(ids.new_tensor(lexicon.without(prompt, facts[facts[:, 1] == Role.QUESTION, 2:])))
        answers.append(ids[row, end:length])
        targets.append(answers[-1] if layout.labels is None else layout.labels[row, end - 1 : length - 1])

    def padded(first: list[torch.Tensor], second: list[torch.Tensor], value: int) -> torch.Tensor:
        joined = [torch.cat(pair) for pair in zip(first, second, strict=True)]
        return pad_sequence(joined, batch_first=True, padding_value=value, padding_side="left")

    joined = padded(prompts, answers, -1)
    labels = padded([torch.full_like(prompt, IGNORE_INDEX) for prompt in prompts], targets, IGNORE_INDEX)
    return {
        "input_ids": joined.clamp_min(0),
        "attention_mask": joined >= 0,
        "prompt_length": ids.new_tensor(list(map(len, prompts))),
        "labels": None if layout.labels is None else labels,
    }


def check_losses(model: Any, inputs: Inputs, layout: Layout) -> torch.Tensor:
    """(batch,). The mean cross-entropy of some rows' answers without their questions, and 0 for the other rows."""
    rows = slice(None, None, _ROWS_APART)
    call = _without_questions(model, inputs, layout, rows)
    given, nothing = Inputs(call["input_ids"], call["attention_mask"]), (None, None, False, False, False)
    answering = model.model._run(given, {"max_nodes": 0}, call["prompt_length"], *nothing, call["labels"], slice(0))[1]
    losses = answering.losses(model._head)["lm_loss"]
    return losses.new_zeros(len(layout.length)).slice_scatter(losses, step=_ROWS_APART)


class AnswerCheck(LogitsProcessor):
    """Lowers each token's score by as much as it falls short of plausible, and never raises one. For one `generate`.

    Args:
        prompts: A row for each prompt, and not for each beam.
        prompt_length: (prompts,). Any tokens after these begin the answer.
    """

    def __init__(self, model: Any, prompts: Inputs, prompt_length: torch.Tensor) -> None:
        self._model, self._num_prompts = model, len(prompt_length)
        self._start = 0 if prompts.input_ids is None else prompts.input_ids.shape[1]
        call = _without_questions(
            model, prompts, find_layout(*prompts.masks(model.config), prompt_length=prompt_length)
        )
        self._read = model(**call, max_nodes=0, use_cache=True, logits_to_keep=1)
        # A processor is not told how the beams were reordered, so each finds its row by its prompt and its tokens.
        self._rows: dict[tuple[int, ...], int] = {(prompt,): prompt for prompt in range(self._num_prompts)}

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> Any:
        copies = len(input_ids) // self._num_prompts
        beams = [(row // copies, *ids) for row, ids in enumerate(input_ids[:, self._start :].tolist())]
        if beams[0] not in self._rows:
            distinct = list(dict.fromkeys(beams))
            parents, ids = input_ids.new_tensor([[self._rows[beam[:-1]], beam[-1]] for beam in distinct]).unbind(dim=1)
            self._read.cache.reorder_cache(parents)
            self._read = self._model(ids[:, None], cache=self._read.cache)
            self._rows = {beam: row for row, beam in enumerate(distinct)}
        log_probs = self._read.logits[[self._rows[beam] for beam in beams], -1].float().log_softmax(dim=-1)
        return scores + (log_probs - math.log(_PLAUSIBLE)).clamp_max(0)
