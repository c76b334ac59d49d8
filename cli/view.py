"""Write one self-contained HTML page that shows a prompt's search. Prints the page's path."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from search_transformer.configuration.values import option
from search_transformer.evaluation import SearchTrace, trace_search

from .facts import FactsArguments
from .loading import best_device, load_model, load_tokenizer
from .parsing import Parser

_FOR_A_SEARCH = ("model_name_or_path", "prompt", "completion", "utility_threshold", "max_nodes", "max_new_tokens")


@dataclass
class ViewArguments(FactsArguments):
    model_name_or_path: str | None = option("A run's output_dir, a checkpoint folder, or a model on the Hub.")
    prompt: str | None = option("The prompt to search on.")
    completion: str | None = option("Its right answer, for the true utilities. By default the model's own answer.")
    utility_threshold: float | None = option("Where the slider for U starts. By default the model's own.")
    max_nodes: int | None = option("How many nodes to make, past the halt too. By default the model's own cap.")
    max_new_tokens: int | None = option("The most tokens in an answer. By default the model's own.")
    from_trace: str | None = option("A saved trace to draw, in place of a model and a prompt.")
    trace_file: str | None = option("Also save the trace there, as JSON.")
    output_file: str = option("The page to write.", "search.html")


def run(arguments: Sequence[str]) -> None:
    (args,), _ = Parser("view", ViewArguments).parse(arguments)
    if args.from_trace is not None:
        if given := [name for name in (*_FOR_A_SEARCH, *vars(FactsArguments())) if getattr(args, name) is not None]:
            raise ValueError(f"--{given[0]} has no effect on a saved trace. Leave it out.")
        trace = SearchTrace.load(args.from_trace)
    elif args.prompt is None:
        raise ValueError("Give a --prompt with --model_name_or_path, or a saved trace with --from_trace.")
    else:
        model, tokenizer = load_model(args.model_name_or_path), load_tokenizer(args.model_name_or_path)
        args.give_facts(model.to(best_device()), tokenizer)
        trace = trace_search(model, tokenizer, **{name: getattr(args, name) for name in _FOR_A_SEARCH[1:]})
    if args.trace_file is not None:
        trace.save(args.trace_file)
    page = Path(args.output_file)
    page.parent.mkdir(parents=True, exist_ok=True)
    page.write_text(trace.to_html(), encoding="utf-8")
    print(page)
