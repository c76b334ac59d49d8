"""An answer in steps. Each finished line or sentence joins the facts, and the search runs again for the next."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch.nn.utils.rnn import pad_sequence
from transformers import Cache

from ...answer.cache import add_answer_slots, prepare_cache
from ...batch import IGNORE_INDEX, Inputs, Layout, find_layout, gather_tokens
from ...facts import STEPS_MARK
from ...objectives.losses import Head
from ...outputs import SearchOutput
from ...torch_internals import is_sharded
from ..answering import Answering, Call, Columns
from .answer import PointerAnswering, are_live, read_alone
from .context import Context
from .prompts import add_up_by
from .writing import Writing

# Training learns from so many steps of each answer, one from each part of it.
_DRAWN_STEPS = 2


@dataclass(frozen=True)
class Step:
    """
    Attributes:
        searched: The token ids of the prompt and of the steps before it, which is all that its search sees.
        tokens: Its own.
        start, stop: It predicts after at least `start` of the answer's tokens, and after fewer than `stop`.
    """

    row: int
    searched: tuple[int, ...]
    tokens: tuple[int, ...]
    start: int
    stop: int


def _steps_of(model: Any, row: int, prompt: list[int], answer: list[int]) -> list[Step]:
    bounds = pairwise([*model.lexicon().step_starts(prompt, answer), len(answer) + 1])
    return [
        Step(row, (*prompt, *[STEPS_MARK, *answer[:start]] * bool(start)), tuple(answer[start:stop]), start, stop)
        for start, stop in bounds
    ]


def _needed(steps: list[Step], done: list[int]) -> list[Step]:
    return [step for step in steps if any(step.start <= each < step.stop for each in done)]


def _padded(rows: list[Any], fill: int, device: torch.device) -> torch.Tensor:
    return pad_sequence([torch.tensor(each, dtype=torch.long) for each in rows], True, fill).to(device)


def _as_rows(call: Call, steps: list[Step], labels: list[list[int]] | None = None) -> Call:
    """The `call` with a row for each step. `labels` are those of each whole answer."""
    device, targets = call.layout.length.device, None
    ids = _padded([step.searched + step.tokens for step in steps], IGNORE_INDEX, device)
    lengths = ids.new_tensor([len(step.searched) for step in steps])
    layout = find_layout(ids != IGNORE_INDEX, torch.zeros_like(ids, dtype=torch.bool), prompt_length=lengths)
    if labels is not None:
        own = ((len(step.searched), labels[step.row][step.start : step.stop]) for step in steps)
        targets = _padded([[IGNORE_INDEX] * (size - 1) + each for size, each in own], IGNORE_INDEX, device)
        targets = F.pad(targets, (0, ids.shape[1] - targets.shape[1]), value=IGNORE_INDEX)
    inputs = Inputs(ids.masked_fill(ids == IGNORE_INDEX, 0))
    return replace(call, inputs=inputs, layout=replace(layout, labels=targets), found=None, keep=slice(0))


class _InSteps(Answering):
    """
    Attributes:
        layers: The states of the prompts' tokens, if they are needed.
        done: (batch, input length). How many of the answer's tokens each column has seen. Negative within the prompt.
        writings: Some steps, and the OT's pass over them.
    """

    done: torch.Tensor
    writings: list[tuple[list[Step], Writing]]

    @property
    def num_layers(self) -> int:
        return len(self.writings[0][1].reading.layers)

    def states(self, keep: Columns, layer: int = -1) -> torch.Tensor:
        own = self.writings[0][1].reading.layers[layer]
        states = own.new_zeros(*self.done[:, keep].shape, own.shape[2])
        if self.layers:
            states = gather_tokens(self.layers[layer], self.positions[:, keep].clamp_max(self.layers[0].shape[1] - 1))
        return self._with_answers(states, keep, lambda writing: writing.reading.layers[layer])

    def logits(self, head: Head, keep: Columns) -> torch.Tensor:
        return self._with_answers(head(self.states(keep)), keep, lambda each: (each.predict(head).probs + 1e-30).log())

    def _with_answers(self, values: torch.Tensor, keep: Columns, of: Callable[[Writing], torch.Tensor]) -> torch.Tensor:
        """`values`, (batch, kept columns, ...), with what each step gives in the columns that it predicts at."""
        for steps, writing in self.writings:
            rows, starts, stops = self.done.new_tensor([(step.row, step.start, step.stop) for step in steps]).T
            done = self.done[:, keep][rows]
            which, columns = ((starts[:, None] <= done) & (done < stops[:, None])).nonzero().T
            own = of(writing)[which, done[which, columns] - starts[which]]
            values = values.index_put((rows[which], columns), own.to(values.dtype))
        return values


class _Searches:
    """What a cache keeps: the nodes of each step that is being written, by what was searched. Beams share them."""

    def __init__(self, call: Call, prompts: list[list[int]]) -> None:
        self.call, self.prompts = replace(call, all_layers=False), prompts
        self._contexts: dict[tuple[int, ...], Context] = {}

    def keep(self, steps: list[Step], context: Context) -> None:
        self._contexts |= {step.searched: context[index : index + 1] for index, step in enumerate(steps)}

    def context(self, model: Any, steps: list[Step]) -> Context:
        new = list({step.searched: step for step in steps if step.searched not in self._contexts}.values())
        # Shards must all make the same number of searches.
        if new := new or steps[:1] * is_sharded(model.searcher):
            self.keep(new, PointerAnswering(model, _as_rows(self.call, new)).context)
        self._contexts = {step.searched: self._contexts[step.searched] for step in steps}
        return Context.joined([self._contexts[step.searched] for step in steps])


class StepwiseAnswering(_InSteps):
    """Only the steps that the call needs are searched. `found` has the first of them for each row.

    Attributes:
        parts: Some steps, and the pass that has a row for each.
    """

    prompts = staticmethod(PointerAnswering.prompts)

    def __init__(self, model: Any, call: Call) -> None:
        super().__init__([], call.layout.positions)
        layout, ids = call.layout, call.inputs.token_ids(model).gather(1, call.layout.columns)
        self.layout, self.done, self._call = layout, layout.positions - layout.prompt_length[:, None] + 1, call
        self._answer = ids.gather(1, layout.tail_positions)[:, 1:]
        sizes = zip(ids.tolist(), layout.prompt_length.tolist(), layout.length.tolist(), strict=True)
        self._pairs = [(row[:prompt], row[prompt:length]) for row, prompt, length in sizes]
        if call.all_layers or layout.needs_head(call.keep):
            self.layers = list(read_alone(model, ids[:, : layout.head_mask.shape[1]], call.all_layers))

        labels, steps = _labels_of(layout), list[Step]()
        self._weights = dict[Step, float]()
        for row, done in enumerate(self.done[:, slice(None) if call.all_layers else call.keep].tolist()):
            own = _steps_of(model, row, *self._pairs[row])
            learned = _needed(own, [at for at, label in enumerate(labels[row] if labels else ()) if label >= 0])
            is_drawn = model.training and not done and model.config.train_node_selection == "gumbel"
            self._weights |= _drawn(learned) if is_drawn else dict.fromkeys(learned, 1.0)
            wanted = {*_needed(own, done), *own[:1] * (not is_drawn or not learned or call.found is not None)}
            steps += [step for step in own if step in wanted or step in self._weights]

        firsts = [index for index, step in enumerate(steps) if not index or step.row != steps[index - 1].row]
        groups: list[tuple[list[Step], SearchOutput | None]] = [(steps, None)]
        if call.found is not None:
            groups = [([steps[index] for index in firsts], call.found), ([step for step in steps if step.start], None)]
        calls = ((some, replace(_as_rows(call, some, labels), found=found)) for some, found in groups if some)
        self.parts = [(some, PointerAnswering(model, replace(own, all_layers=False))) for some, own in calls]
        for _, part in self.parts:
            part.all_layers = call.all_layers
        self.found: SearchOutput = call.found or self.parts[0][1].found.of_rows(firsts)

    @cached_property
    def writings(self) -> list[tuple[list[Step], Writing]]:  # type: ignore[override]
        return [(steps, part.writing) for steps, part in self.parts]

    @classmethod
    def start(cls, model: Any, call: Call) -> Answering:
        return cls(model, call)

    def fill(self, cache: Any) -> Cache:
        cache = prepare_cache(cache, 0, 0, keeps_answer=True)
        cache._searches = _Searches(self._call, [prompt for prompt, _ in self._pairs])
        for steps, part in self.parts:
            cache._searches.keep(steps, part.context)
        rows = torch.arange(len(self.done), device=self.done.device)
        add_answer_slots(cache, F.pad(self._answer, (1, 0)), self.layout.tail_mask, None, rows)
        return cache

    @classmethod
    def resume(cls, model: Any, inputs: Inputs, real: torch.Tensor, cache: Any, all_layers: bool) -> Answering:
        ids, is_real, _, rows = add_answer_slots(cache, inputs.token_ids(model), real)
        result, steps = _InSteps([], real), list[Step]()
        result.done = is_real.cumsum(dim=1)[:, -real.shape[1] :] - 1
        for row in (are_live(model.config, ids, is_real) | all_layers).nonzero()[:, 0].tolist():
            prompt, answer = cache._searches.prompts[rows[row]], ids[row, is_real[row]][1:].tolist()
            model.config.check_lengths("The answer is too long", len(prompt), len(answer))
            steps += _needed(_steps_of(model, row, prompt, answer), result.done[row].tolist())
        tokens = _padded([step.tokens for step in steps], -1, ids.device)
        result.writings = [(steps, Writing(model, cache._searches.context(model, steps), tokens, None, all_layers))]
        return result

    def losses(self, head: Head, answers: torch.Tensor | None = None) -> dict[str, torch.Tensor]:
        """A step that was drawn counts for all those that it was drawn among."""
        if answers is not None:
            raise ValueError("A model with `steps_are_facts` learns one answer to a row. Give each row a `completion`.")
        totals, counts = dict[str, Any](), (self.layout.tail_labels != IGNORE_INDEX).sum(dim=1)
        for steps, part in self.parts:
            losses, rows = part.losses(head), counts.new_tensor([step.row for step in steps])
            weights = losses["loss"].new_tensor([self._weights.get(step, 0) for step in steps])
            shares = weights * (part.layout.tail_labels != IGNORE_INDEX).sum(dim=1) / counts[rows]
            is_wrong = ~losses.pop("answer_correct")
            for name, values in {**{name: each * shares for name, each in losses.items()}, "wrong": is_wrong}.items():
                totals[name] = totals.get(name, 0) + add_up_by(values.float(), rows, len(counts))
        return {"answer_correct": totals.pop("wrong") == 0, **totals}

    def classify(self, head: Head) -> tuple[torch.Tensor, dict[str, torch.Tensor] | None]:
        raise ValueError("A class is no answer of several steps. Leave `steps_are_facts` out.")


def _labels_of(layout: Layout) -> list[list[int]] | None:
    """After each number of the answer's tokens."""
    if layout.prompt_is_labelled.any():
        raise ValueError(
            "A model with `steps_are_facts` learns answers, and no plain text. Set the prompt's labels to -100."
        )
    return None if layout.labels is None else layout.tail_labels.tolist()


def _drawn(steps: list[Step]) -> dict[Step, float]:
    """Each with the number of steps that it stands for."""
    parts = (each for each in torch.arange(len(steps)).tensor_split(_DRAWN_STEPS) if len(each))
    return {steps[each[torch.randint(len(each), ())]]: len(each) for each in parts}
