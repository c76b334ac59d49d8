"""The tables of speed that the docs publish. Most are as `benchmark` prints them."""

from typing import Any

from search_transformer.evaluation.answers_benchmark import answer_cells
from search_transformer.evaluation.benchmark import format_steps
from search_transformer.evaluation.facts_benchmark import format_facts
from search_transformer.evaluation.length_benchmark import format_lengths
from search_transformer.evaluation.tables import filled_columns, markdown_table
from search_transformer_cli.learning_time import format_learning

from .figures import Figures

FAST_PATHS = {
    "direct pass": "Uses the weights of GPT-NeoX, Llama, Mistral and Qwen blocks without their modules",
    "no autograd records": "A pointer search that needs no gradient runs in torch's inference mode",
    "edges on demand": "A node's parent and premises are found only for an explanation or a trace",
    "kept answer": "The OT reads each token of a long answer once",
    "like lengths": "Facts of like length are read together, so one long sentence does not pad the others",
    "last layer": "On the prompt, a latent search's last layers make only keys and values",
    "candidates once": "In training, one pass after a latent search makes the candidates that were not chosen",
    "hidden prompts": "The OT does not read the prompts that `prompt_dropout` hides",
    "one read for beams": "The OT of a latent search reads a prompt once for all its beams or samples",
}


def times(figures: Figures, run: str) -> Any:
    return figures[run]["scripts"]["times"]


def learning(figures: Figures) -> str:
    return format_learning(times(figures, "learning prosqa")["learning"])


def answers(figures: Figures) -> str:
    runs = {"The defaults": "answers", "Few nodes": "answers from few nodes"}
    return filled_columns(
        [{"search": label, **answer_cells(times(figures, run)["answers"])} for label, run in runs.items()]
    )


def long_prompts(figures: Figures) -> str:
    return format_lengths(times(figures, "long prompts")["lengths"])


def many_facts(figures: Figures) -> str:
    return format_facts(times(figures, "many facts")["facts"])


def step(figures: Figures) -> str:
    return format_steps(times(figures, "a step")["shapes"])


def fast_paths(figures: Figures) -> str:
    shares: dict[str, list[float]] = {}
    for of_a_model in times(figures, "fast paths").values():
        for path, share in of_a_model.items():
            shares.setdefault(path, []).append(100 * share)
    rows = ([path, FAST_PATHS[path], f"{round(min(each))} to {round(max(each))}"] for path, each in shares.items())
    return markdown_table(["Fast path", "What it does", "Time saved, %"], rows)
