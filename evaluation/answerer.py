"""Answers batches of stored prompts: searches, writes, weighs each answer and explains it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from ..answer.reader import reading_once
from ..checkpoint.parts import without_peft
from ..configuration.checks import check_integer
from ..generation.grouping import like_lengths
from ..generation.mixin import eval_mode
from ..generation.voting import voting_settings, winners
from ..outputs import SearchOutput
from ..search.halting import stop_reasons
from ..search.pointer.node_words import NodeWords
from ..search.pointer.sets import member_logits, members
from ..tokenization import TextCodec
from ..tokenization.chat_template import split_reasoning
from .confidence import SURE_ENOUGH, answer_chances, left_by_doubts, of_rows, pointer_support
from .deletions import needed_facts, without_facts
from .explanations import Explanation, can_explain, explain_answer, fact_text
from .prompts import answer_length, pad_left

# Beams share their prompt, so this many count as one row of a batch.
_BEAMS_AS_A_ROW = 4
# A search of shared facts may fetch thousands, and each step then costs all its rows that much. It counts as so many.
_ROWS_OF_SHARED_FACTS = 4

# Arguments for `generate`, and each row's value for some fields of `Answer`.
_Thinking = tuple[dict[str, Any], dict[str, list[Any]]]


@dataclass
class Answer:
    """One generated answer.

    Attributes:
        text: The final answer.
        num_nodes: Nodes that the search made.
        num_branches: In a latent search, how many of them did not extend the node before.
        hit_cap: The search stopped at `max_nodes`, short of U.
        finished: The answer ended with the end token, and not at `max_new_tokens`.
        unknown_tokens: In the prompt.
        unknown_words: The text of those tokens.
        explanation: If it was asked for, the facts that a pointer search's answer rests on, each after its premises.
        reasoning: What the model wrote before `text`, where its chat template has a place for reasoning.
        cited_facts, other_facts: The numbers that the search gave the facts of the `explanation`, and its other facts.
        answers: All that it takes for right, the best first, if the model has learned sets.
        confidence: From 0 to 1, how likely it is that `text` is right.
        stop_reason: What ended the search: "utility", "nothing_new", "max_nodes" or "max_depth". A baseline has none.
        steps: With `explain` and `steps_are_facts`, each step's text and the facts and earlier steps behind it.
        found_nothing: With `explain`, the answer rests on finding nothing: the question alone gives it too.
        withheld: Its `confidence` is below `min_confidence`, so its texts are left empty.
    """

    text: str
    num_nodes: int = 0
    num_branches: int = 0
    hit_cap: bool = False
    finished: bool = True
    unknown_tokens: int = 0
    unknown_words: tuple[str, ...] = ()
    explanation: tuple[str, ...] = ()
    reasoning: str = ""
    cited_facts: tuple[int, ...] = ()
    other_facts: tuple[int, ...] = ()
    answers: tuple[str, ...] | None = None
    # Its last digits depend on the batch.
    confidence: float = field(default=1.0, compare=False)
    stop_reason: str | None = None
    found_nothing: bool = False
    withheld: bool = False
    steps: tuple[tuple[str, tuple[str, ...]], ...] = ()

    def unless_below(self, min_confidence: float) -> "Answer":
        if self.confidence >= min_confidence:
            return self
        names = None if self.answers is None else ()
        return replace(self, text="", reasoning="", explanation=(), steps=(), answers=names, withheld=True)


@dataclass
class Draft:
    """`support` is the confidence before any doubts, which deleting facts would raise for the wrong reason."""

    answer: Answer
    support: float
    explanation: Explanation | None

    def bears_out(self, other: Answer) -> bool:
        own = self.answer
        is_same = {*own.answers} == {*other.answers} if own.answers and other.answers else own.text == other.text
        return is_same and self.support >= SURE_ENOUGH


@dataclass
class Answerer:
    """The attributes are the arguments of `generate_answers`."""

    model: Any
    codec: TextCodec
    settings: dict[str, Any]
    batch_size: int = 128
    max_new_tokens: int | None = None
    do_sample: bool = False
    num_votes: int = 1
    allowed_answers: Sequence[str] | None = None
    num_beams: int | None = None

    def __post_init__(self) -> None:
        check_integer("batch_size", self.batch_size, minimum=1)
        model, settings = self.model, {name: value for name, value in self.settings.items() if value is not None}
        if hasattr(model, "search"):
            settings = voting_settings(model.config, model._with_generation_defaults(settings), self.num_votes)
        elif self.num_votes != 1:
            settings["num_votes"] = self.num_votes
        self.settings = settings
        self.searcher: Any = without_peft(model).model.searcher if can_explain(model) else None
        self.has_shared_facts = self.searcher is not None and self.searcher.shared() is not None
        self.num_beams = beams = (model.generation_config.num_beams or 1) if self.num_beams is None else self.num_beams
        check_integer("num_beams", beams, minimum=1)
        cost = max(self.num_votes, 1) * math.ceil(beams / _BEAMS_AS_A_ROW)
        self.batch_size = max(self.batch_size // (cost * _ROWS_OF_SHARED_FACTS**self.has_shared_facts), 1)

    def drafts(self, prompts: Sequence[Mapping[str, Any]], explain: bool = False, **changes: Any) -> list[Draft]:
        drafts = dict[int, Draft]()
        for start in range(0, len(prompts), self.batch_size):
            batch = prompts[start : start + self.batch_size]
            for group in like_lengths([len(prompt["ids"]) for prompt in batch]):
                stored = [batch[slot] for slot in group for _ in range(self.num_votes)]
                with torch.no_grad(), eval_mode(self.model), reading_once():
                    made = list(self._answer(stored, explain, self.settings | changes))
                drafts.update(zip((start + slot for slot in group), made, strict=True))
        return [drafts[row] for row in range(len(prompts))]

    def _answer(self, prompts: list[Mapping[str, Any]], explain: bool, settings: dict[str, Any]) -> Iterator[Draft]:
        model, codec, batch = self.model, self.codec, [prompt["ids"] for prompt in prompts]
        hidden = [torch.tensor(prompt.get("hidden_facts", ()), dtype=torch.long) for prompt in prompts]
        settings = settings | ({"hidden_facts": pad_sequence(hidden, True, -1)} if any(map(len, hidden)) else {})
        settings |= {} if self.searcher is None else {"skip_edges": not explain}
        inputs = pad_left(batch, codec.pad_id, model.device)
        thoughts, fields = (_search if hasattr(model, "search") else _step)(model, inputs, settings, self.do_sample)
        sets = list[dict[str, int] | None]([None] * len(batch))
        if self.searcher is not None:
            found = thoughts["search_output"]
            ids = pad_sequence(list(map(found.facts.new_tensor, batch)), True, -1)
            words = NodeWords(self.searcher.facts_of(ids, ids >= 0)[0], self.searcher.shared(), found)
            if self.allowed_answers is None and found.word_marks.any():
                sets[:] = members(member_logits(found), words)
        # The OT would only write one of a set again. It divides its probability among them, so that says nothing.
        single = [row for row, names in enumerate(sets) if not names]
        answers, support = [list[int]()] * len(batch), torch.zeros(len(batch), device=model.device)
        reasonings, texts = [""] * len(batch), [next(iter(names or [""])) for names in sets]
        if single:
            given = pad_left([batch[row] for row in single], codec.pad_id, model.device), of_rows(thoughts, single)
            written = self._write(*given)
            support[single] = answer_chances(model, *given, written, codec.end_id)
            for row, tokens in zip(single, written.tolist(), strict=True):
                answers[row] = tokens
                reasonings[row], texts[row] = split_reasoning(codec.decode_answer(tokens), prompts[row]["marks"])
        confidence = support
        if self.searcher is not None:
            support = pointer_support(words, found, texts, support)
            confidence = support * left_by_doubts(words.facts, fields["stop_reason"])
        for index in winners(texts, self.num_votes):
            names, explanation = sets[index], None
            if explain:
                own, ended = found.of_rows([index]), up_to_end(answers[index] or [codec.end_id], codec)
                explanation = explain_answer(model, batch[index], ended, own, (names or {}).values())
            answer = Answer(
                text=texts[index],
                reasoning=reasonings[index],
                finished=bool(names) or codec.end_id in answers[index],
                unknown_tokens=codec.count_unknown(batch[index]),
                unknown_words=tuple(prompts[index]["unknown_words"]),
                answers=None if names is None else tuple(names),
                confidence=float(confidence[index]),
                **{name: values[index] for name, values in fields.items()},
            )
            yield Draft(answer, float(support[index]), explanation)

    def _write(self, inputs: dict[str, torch.Tensor], thoughts: dict[str, Any]) -> torch.Tensor:
        """(batch, length). The answers' tokens."""
        limits: dict[str, Any] = {"max_new_tokens": self.max_new_tokens}
        if self.allowed_answers is None:
            lengths = set(inputs["attention_mask"].sum(dim=1).tolist())
            limits["max_new_tokens"] = min(answer_length(self.model, each, self.max_new_tokens) for each in lengths)
        else:
            limits |= {"allowed_answers": self.allowed_answers, "tokenizer": self.codec.tokenizer}
        ends = {"eos_token_id": self.codec.end_id, "pad_token_id": self.codec.pad_id}
        rows = self.model.generate(
            **inputs, **thoughts, **limits, **ends, do_sample=self.do_sample, num_beams=self.num_beams
        )
        return rows[:, inputs["input_ids"].shape[1] :]

    def explained(self, prompts: Sequence[Mapping[str, Any]], drafts: list[Draft]) -> Iterator[Answer]:
        """The explanation of each sure answer is checked by asking again. A guess would stand on any facts."""
        cited: list[Any] = [draft.explanation for draft in drafts]
        greedy = copy(self)
        greedy.do_sample = False

        def stands(asked: list[tuple[int, list[int]]], **changes: Any) -> list[bool]:
            gone = ((row, {*cited[row].facts, *cited[row].others} - {*kept}) for row, kept in asked)
            again = greedy.drafts([without_facts(self.searcher, prompts[row], facts) for row, facts in gone], **changes)
            return [draft.bears_out(drafts[row].answer) for (row, _), draft in zip(asked, again, strict=True)]

        sure = [row for row, draft in enumerate(drafts) if draft.support >= SURE_ENOUGH]
        if self.has_shared_facts:
            # Those that were not read cannot all be deleted, so this only finds the answers that need none.
            bare = list(compress(sure, stands([(row, []) for row in sure], max_nodes=0)))
            needed: dict[int, list[int]] = {
                row: [] for row in compress(bare, stands([(row, cited[row].others) for row in bare]))
            }
        else:
            needed = needed_facts({row: (cited[row].facts, cited[row].others) for row in sure}, stands)
        for row, (prompt, draft) in enumerate(zip(prompts, drafts, strict=True)):
            final, read = cited[row].citing(needed.get(row, cited[row].facts)), self.searcher.read_prompt(prompt["ids"])
            yield replace(
                draft.answer,
                explanation=tuple(fact_text(self.searcher, read, fact) for fact in final.facts),
                cited_facts=tuple(final.facts),
                other_facts=tuple(sorted(final.others)),
                found_nothing=needed.get(row) == [],
            )


def up_to_end(answer: list[int], codec: TextCodec) -> list[int]:
    """With the end token, and without the padding after it."""
    return answer[: answer.index(codec.end_id) + 1] if codec.end_id in answer else answer


def _search(model: Any, inputs: dict[str, Any], settings: dict[str, Any], do_sample: bool) -> _Thinking:
    settings = {"node_selection": "sample" if do_sample else "argmax", **settings}
    found = model.search(**inputs, **settings)
    return {"search_output": found}, search_fields(model.config, found, settings)


def search_fields(config: Any, found: SearchOutput, settings: dict[str, Any]) -> dict[str, list[Any]]:
    stops, branches = stop_reasons(config, found, settings), torch.zeros_like(found.num_nodes)
    if not config.has_pointers:
        previous = torch.arange(found.parents.shape[1], device=branches.device) - 1
        branches = ((found.parents != previous) & found.node_mask).sum(dim=1)
    return {
        "num_nodes": found.num_nodes.tolist(),
        "num_branches": branches.tolist(),
        "hit_cap": [stop == "max_nodes" for stop in stops],
        "stop_reason": stops,
    }


def _step(model: Any, inputs: dict[str, Any], settings: dict[str, Any], do_sample: bool) -> _Thinking:
    """A baseline's steps stand in for nodes."""
    if unusable := settings.keys() - {"max_nodes"}:
        raise ValueError(f"A baseline has no search, so `{min(unusable)}` has no effect. Leave it out.")
    if model.config.architecture == "universal":
        # It halts by itself, so only a run can count its steps.
        return settings, {"num_nodes": model(**inputs, **settings, skip_logits=True).num_steps.tolist()}
    steps = model._num_steps(settings.get("max_nodes"))
    count = 0 if model.config.architecture == "plain" else steps
    return settings, {"num_nodes": [count] * len(inputs["input_ids"])}
