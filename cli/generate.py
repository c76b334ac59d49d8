"""Answer prompts. Each line of output is a JSON object with the prompt, its completion and its confidence."""

import json
import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from transformers import PreTrainedTokenizerBase

from search_transformer.configuration.values import option
from search_transformer.data.chats import prompt_of
from search_transformer.data.columns import Columns
from search_transformer.data.rows import PLACE, place_of
from search_transformer.data.sources import STANDARD_INPUT
from search_transformer.data.store import RowStore
from search_transformer.evaluation import Answer, generate_answers, trace_search
from search_transformer.evaluation.confidence import check_confidence
from search_transformer.evaluation.explanations import check_can_explain
from search_transformer.evaluation.prompts import warn_of_losses
from search_transformer.search.halting import warn_of_cap
from search_transformer.tokenization.codec import Prompt

from .inference import InferenceArguments
from .parsing import Parser


@dataclass
class GenerateArguments(InferenceArguments):
    prompt: list[str] | None = field(default=None, metadata={"help": "One or more prompts.", "action": "extend"})
    explain: bool = option("Add the facts that a pointer search's answer rests on, each after its premises.", False)
    min_confidence: float = option("Withhold an answer whose confidence, from 0 to 1, is below this.", 0.0)
    show_tree: bool = option("Draw each prompt's search on stderr.", False)
    trace_file: str | None = option("Save the search of a single prompt there, as JSON.")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_confidence(self.min_confidence)
        if (self.do_sample or self.num_votes > 1) and (self.show_tree or self.trace_file):
            raise ValueError(
                "A tree shows the likeliest search, not a sampled one. Leave out --do_sample and --num_votes."
            )
        if self.allowed_answers and (self.show_tree or self.trace_file):
            raise ValueError("A tree shows the answer that the model gives freely. Leave out --allowed_answers.")

    def rows(self) -> Sequence[Mapping[str, Any]]:
        task, columns = self.get_task(), Columns(self.prompt_column, answers=False, context=self.context_column)
        if self.prompt and not self.has_rows:
            return [{"prompt": text, PLACE: f"--prompt {number}"} for number, text in enumerate(self.prompt, start=1)]
        if self.has_rows and not self.prompt:
            return RowStore(self.read(self.test_file, self.split, columns))
        if task is not None and not self.prompt:
            return self.problems(task, per_difficulty=1)
        if self.prompt or sys.stdin.isatty():
            raise ValueError("Give the prompts in one way: --prompt, --test_file, --dataset_name, --task or a pipe.")
        return RowStore(self.read(STANDARD_INPUT, self.split, columns))


def run(arguments: Sequence[str]) -> None:
    (args,), _ = Parser("generate", GenerateArguments).parse(arguments)
    task, rows = args.get_task(), args.rows()
    if args.trace_file and len(rows) > 1:
        raise ValueError(f"--trace_file holds one search, but there are {len(rows)} prompts. Give one.")

    model, tokenizer = args.load()
    if args.explain:
        check_can_explain(model)
    progress = None if args.disable_tqdm or len(rows) <= args.batch_size else "answers"
    options = args.options() | {"explain": args.explain, "min_confidence": args.min_confidence}
    answers = generate_answers(model, tokenizer, args.rows_for(model, rows), progress=progress, **options)
    unknown = cut = capped = 0
    words: dict[str, None] = {}
    for index, (row, answer) in enumerate(zip(rows, answers, strict=True)):
        if is_traced := bool(args.show_tree or args.trace_file):
            _trace(model, tokenizer, prompt_of(row, place_of(row, index)), args)
        line = {"prompt": row["prompt"], **_fields(answer, args.explain)}
        if task is not None:
            line |= {"difficulty": row.get("difficulty"), "correct": task.score(row, answer.text)}
        print(json.dumps(line, ensure_ascii=False), flush=True)
        capped += answer.hit_cap
        # Tracing gives these warnings itself.
        if not is_traced:
            unknown, cut = unknown + answer.unknown_tokens, cut + (not answer.finished)
            words |= dict.fromkeys(answer.unknown_words)
    warn_of_losses(unknown, cut, len(rows), words)
    warn_of_cap(capped, len(rows))


def _fields(answer: Answer, explain: bool) -> dict[str, Any]:
    fields: dict[str, Any] = {"completion": None if answer.withheld else answer.text}
    if answer.answers is not None:
        fields["answers"] = answer.answers
    # Rounded down, so that an answer which is withheld never shows the confidence that was asked for.
    fields |= {"confidence": math.floor(answer.confidence * 1000) / 1000, "num_nodes": answer.num_nodes}
    if answer.stop_reason is not None:
        fields["stop_reason"] = answer.stop_reason
    if answer.reasoning:
        fields["reasoning"] = answer.reasoning
    if explain:
        fields["explanation"] = answer.explanation
    if answer.steps:
        fields["steps"] = [{"step": text, "explanation": facts} for text, facts in answer.steps]
    if answer.found_nothing:
        fields["found_nothing"] = True
    return fields


def _trace(model: Any, tokenizer: PreTrainedTokenizerBase, prompt: Prompt, args: GenerateArguments) -> None:
    # `trace_search` follows the model's own.
    for name in ("search_strategy", "num_beams"):
        if getattr(args, name) is not None:
            setattr(model.generation_config, name, getattr(args, name))
    knobs = ("utility_threshold", "max_nodes", "nodes_per_step", "max_new_tokens")
    trace = trace_search(model, tokenizer, prompt, **{name: getattr(args, name) for name in knobs})
    if args.show_tree:
        print(trace, file=sys.stderr)
    if args.trace_file:
        trace.save(args.trace_file)
