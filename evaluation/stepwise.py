"""Answers prompts with a model whose steps are facts. Its answer has a search for each step."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..batch import IGNORE_INDEX
from ..checkpoint.parts import without_peft
from ..facts import Role
from ..search.halting import LIMITS
from ..tokenization.chat_template import split_reasoning
from .answerer import Answer, Answerer, Draft, search_fields, up_to_end
from .confidence import left_by_doubts
from .explanations import explain_row, fact_text, read_answer
from .prompts import pad_left


class StepwiseAnswerer(Answerer):
    def _answer(self, prompts: list[Mapping[str, Any]], explain: bool, settings: dict[str, Any]) -> Iterator[Draft]:
        settings = {"node_selection": "argmax", **settings}
        if settings["node_selection"] != "argmax":
            raise ValueError(
                "An answer in steps is weighed and explained by searching again, so its nodes cannot be sampled. Leave "
                "`node_selection` out: `do_sample` samples its words."
            )
        inputs = pad_left([prompt["ids"] for prompt in prompts], self.codec.pad_id, self.model.device)
        # Named, so that a search which it cuts short is counted here, and not warned of there.
        written = self._write(inputs, {"max_nodes": self.model.config.max_nodes, **settings})
        for prompt, tokens in zip(prompts, written.tolist(), strict=True):
            answer = self._weighed(prompt, up_to_end(tokens, self.codec), explain, settings)
            yield Draft(answer, answer.confidence, None)

    def _weighed(self, prompt: Mapping[str, Any], tokens: list[int], explain: bool, settings: dict[str, Any]) -> Answer:
        """The searches are made again, all at once, since `generate` keeps none of them."""
        model, codec = without_peft(self.model), self.codec
        answering = read_answer(model, prompt["ids"], tokens, None, **settings, skip_edges=not explain)
        ((steps, part),) = answering.parts
        fields = search_fields(model.config, part.found, settings)
        stops = fields.pop("stop_reason")
        log_prob = -answering.losses(model._head)["lm_loss"] * (answering.layout.labels != IGNORE_INDEX).sum()
        reasoning, text = split_reasoning(codec.decode_answer(tokens), prompt["marks"])
        answer = Answer(
            text=text,
            reasoning=reasoning,
            num_nodes=sum(fields["num_nodes"]),
            hit_cap=any(fields["hit_cap"]),
            stop_reason=next((stop for stop in stops if stop in LIMITS), stops[-1]),
            finished=codec.end_id in tokens,
            unknown_tokens=codec.count_unknown(prompt["ids"]),
            unknown_words=tuple(prompt["unknown_words"]),
            confidence=float(log_prob.exp() * left_by_doubts(part.words.facts, stops).min()),
        )
        return self._with_facts(answer, steps, part) if explain else answer

    def _with_facts(self, answer: Answer, steps: list[Any], part: Any) -> Answer:
        """The whole answer cites the prompt's facts that any step does."""
        shares, reads = part.shares(without_peft(self.model)._head), part.words.facts.prompts
        own, cited, told = range((reads[0].facts[:, 1] != Role.QUESTION).sum()), dict[int, None](), []
        for row, (step, read) in enumerate(zip(steps, reads, strict=True)):
            facts = explain_row(part, shares, row).facts
            # The steps are numbered after the prompt's other facts, and before its questions, which are never cited.
            cited |= dict.fromkeys(fact for fact in facts if fact in own)
            if text := self.codec.decode_answer(list(step.tokens)).strip():
                told.append((text, tuple(fact_text(self.searcher, read, fact) for fact in facts)))
        return replace(
            answer,
            steps=tuple(told),
            explanation=tuple(fact_text(self.searcher, reads[0], fact) for fact in cited),
            cited_facts=tuple(cited),
            other_facts=tuple(fact for fact in own if fact not in cited),
        )

    def explained(self, prompts: Sequence[Mapping[str, Any]], drafts: list[Draft]) -> Iterator[Answer]:
        """Not checked by asking again, which would cost a whole answer for each fact."""
        return (draft.answer for draft in drafts)
