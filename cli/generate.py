"""Answer prompts. Each line of output is a JSON object with the prompt, its completion and its number of nodes."""

import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from transformers import PreTrainedTokenizerBase

from search_transformer.data.chats import prompt_of
from search_transformer.data.columns import Columns
from search_transformer.data.rows import PLACE, place_of
from search_transformer.data.sources import STANDARD_INPUT
from search_transformer.data.store import RowStore
from search_transformer.evaluation import trace_search
from search_transformer.evaluation.answers import Answer, encode_prompts, generate_answers, warn_of_losses
from search_transformer.evaluation.explanations import can_explain, check_can_explain
from search_transformer.search.halting import warn_of_cap
from search_transformer.tokenization import TextCodec
from search_transformer.tokenization.chat_template import split_reasoning

from .inference import InferenceArguments
from .parsing import Parser, option


@dataclass
class GenerateArguments(InferenceArguments):
    prompt: list[str] | None = field(default=None, metadata={"help": "One or more prompts.", "action": "extend"})
    explain: bool = option("Add the facts that a pointer search's answer rests on, each after its premises.", False)
    show_tree: bool = option("Draw each prompt's search on stderr.", False)
    trace_file: str | None = option("Save the search of a single prompt there, as JSON.")

    def __post_init__(self) -> None:
        super().__post_init__()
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
    (args,), _ = Parser("generate", GenerateArguments, __doc__).parse(arguments)
    task, rows = args.get_task(), args.rows()
    if args.trace_file and len(rows) > 1:
        raise ValueError(f"--trace_file holds one search, but there are {len(rows)} prompts. Give one.")

    model, tokenizer = args.load()
    if args.explain:
        check_can_explain(model)
    progress = None if args.disable_tqdm or len(rows) <= args.batch_size else "answers"
    if args.show_tree or args.trace_file:
        answers = _traced_answers(model, tokenizer, rows, args)
    else:
        asked = args.rows_for(model, rows)
        answers = generate_answers(model, tokenizer, asked, progress=progress, explain=args.explain, **args.options())
    unknown = cut = capped = 0
    words: dict[str, None] = {}
    for row, answer in zip(rows, answers, strict=True):
        line = {"prompt": row["prompt"], "completion": answer.text, "num_nodes": answer.num_nodes}
        if answer.answers is not None:
            line["answers"] = answer.answers
        if answer.hit_cap:
            line["hit_cap"], capped = True, capped + 1
        if answer.reasoning:
            line["reasoning"] = answer.reasoning
        if args.explain:
            line["explanation"] = answer.explanation
        if task is not None:
            line |= {"difficulty": row.get("difficulty"), "correct": task.score(row, answer.text)}
        print(json.dumps(line, ensure_ascii=False), flush=True)
        unknown, cut = unknown + answer.unknown_tokens, cut + (not answer.finished)
        words |= dict.fromkeys(answer.unknown_words)
    warn_of_losses(unknown, cut, len(rows), words)
    warn_of_cap(capped, len(rows))


def _traced_answers(
    model: Any, tokenizer: PreTrainedTokenizerBase, rows: Sequence[Mapping[str, Any]], args: GenerateArguments
) -> Iterator[Answer]:
    """Each answer is that of the tree that is shown. Tracing gives its own warnings."""
    # A bad row stops the command, with its place, before any is answered.
    codec = TextCodec(tokenizer)
    encode_prompts(model, codec, rows, args.max_new_tokens or 1)
    if args.search_strategy is not None:
        # `trace_search` follows the model's own.
        model.generation_config.search_strategy = args.search_strategy
    if args.num_beams is not None:
        model.generation_config.num_beams = args.num_beams
    knobs = {
        name: getattr(args, name) for name in ("utility_threshold", "max_nodes", "nodes_per_step", "max_new_tokens")
    }
    for index, row in enumerate(rows):
        prompt = prompt_of(row, place_of(row, index))
        trace = trace_search(model, tokenizer, prompt, **knobs)
        if args.show_tree:
            print(trace, file=sys.stderr)
        if args.trace_file:
            trace.save(args.trace_file)
        reasoning, text = split_reasoning(trace.nodes[trace.num_nodes].answer, codec.reasoning_marks(prompt))
        answer = Answer(text, trace.num_nodes, explanation=tuple(trace.explanation), reasoning=reasoning)
        if can_explain(model):
            # A trace holds one answer, and no set.
            (whole,) = generate_answers(model, tokenizer, [row], explain=args.explain, **knobs)
            answer = answer if whole.answers is None else whole
        yield answer
