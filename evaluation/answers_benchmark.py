"""How many questions a trained model answers in a second, from their text to that of their answers."""

from typing import Any

from transformers import PreTrainedTokenizerBase

from ..data.chats import all_turns
from .answers import generate_answers
from .flops import count_flops
from .meters import clock, matmul_rate
from .metrics import Rows, summarize
from .tables import filled_columns, percent


def time_answers(model: Any, tokenizer: PreTrainedTokenizerBase, rows: Rows, **options: Any) -> dict[str, float]:
    """One pass is timed, since a model keeps the facts of the prompts that it has read.

    The limit is the time of that pass's matrix products, at the speed of a large one. The `options` go to
    `generate_answers`.
    """
    rows = list(all_turns(rows))
    list(generate_answers(model, tokenizer, rows[:1], **options))
    start = clock()
    answers = list(generate_answers(model, tokenizer, rows, **options))
    seconds = clock() - start
    flops = count_flops(lambda: list(generate_answers(model, tokenizer, rows, **options)))
    limit = flops / matmul_rate(model.device, model.dtype)
    return {"num_examples": len(rows), "seconds": seconds, "limit_seconds": limit, **summarize(rows, answers, None)}


def answer_cells(report: dict[str, float]) -> dict[str, str]:
    return {
        "questions": f"{report['num_examples']:,}",
        "accuracy %": percent(report["accuracy"]),
        "nodes": f"{report['num_nodes']:.0f}",
        "questions a second": f"{report['num_examples'] / report['seconds']:,.1f}",
        "multiple of the limit": f"{report['seconds'] / report['limit_seconds']:.1f}",
    }


def format_answers(report: dict[str, float]) -> str:
    return filled_columns([answer_cells(report)])
