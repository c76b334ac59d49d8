"""Tells a search that has learned nothing from one that has, and says what is likely to help."""

from typing import Any

from transformers import PreTrainedTokenizerBase

from ..data.chats import all_turns
from ..tasks import Task
from .answers import generate_answers
from .metrics import Rows, commonest_count, is_ahead, mark, with_wilson_interval
from .tables import percent

_ROWS, _GOOD_ENOUGH = 256, 0.9
_ADVICE = (
    "What helps most is more easy rows, whose answers are one or two steps away. If the run was short, train for "
    "longer, since accuracy often stays at a guess and then jumps. If the answers do not follow from facts in the "
    "prompt, a search may be of no use: `search-transformer compare` will tell."
)


def spread_sample(rows: Rows, count: int) -> list[Any]:
    """At most `count` rows, evenly spaced, since a file may be sorted."""
    kept = min(count, len(rows))
    return [rows[index * len(rows) // kept] for index in range(kept)]


def advice_on_stalling(model: Any, tokenizer: PreTrainedTokenizerBase, rows: Rows, task: Task | None) -> str | None:
    """None unless the model is a search that does no better on `rows` than a guess, and that guess does badly."""
    turns = all_turns(spread_sample(rows, _ROWS))
    pairs = [row for row in turns if row.get("prompt") is not None and row.get("completion") is not None]
    if not pairs or not hasattr(model, "search"):
        return None

    def scores(**options: Any) -> dict[str, Any]:
        texts = [answer.text for answer in generate_answers(model, tokenizer, pairs, **options)]
        return with_wilson_interval(sum(mark(pairs, texts, task)), len(pairs))

    if (own := scores())["accuracy"] >= _GOOD_ENOUGH:
        return None
    commonest = with_wilson_interval(commonest_count(pairs), len(pairs))
    unsearched = scores(max_nodes=0, num_beams=1 if model.config.check_answers else None)
    for name, guess in {"the commonest answer": commonest, "the model with no nodes": unsearched}.items():
        if not is_ahead(own, guess):
            return (
                f"The search has stalled at a guess: it gets {percent(own['accuracy'])}% of {len(pairs)} validation "
                f"rows right, and {name} gets {percent(guess['accuracy'])}%. {_ADVICE}"
            )
    return None
