"""Tells when a model has learned nothing, or its rows by heart, and says what is likely to help."""

from typing import Any

from transformers import PreTrainedTokenizerBase

from ..tasks import Task
from .answers import generate_answers
from .metrics import Rows, commonest_count, is_ahead, mark, pairs_among, with_wilson_interval
from .tables import percent

_ROWS, _GOOD_ENOUGH = 256, 0.9
# A model has learned its rows by heart if it gets this much more of them right than of others.
_BY_HEART = 0.2
_ON_STALLING = (
    "What helps most is more easy rows, whose answers are one or two steps away. If the run was short, train for "
    "longer, since accuracy often stays at a guess and then jumps. If the answers do not follow from facts in the "
    "prompt, a search may be of no use: `search-transformer compare` will tell."
)


def spread_sample(rows: Rows, count: int) -> list[Any]:
    """At most `count` rows, evenly spaced, since a file may be sorted."""
    kept = min(count, len(rows))
    return [rows[index * len(rows) // kept] for index in range(kept)]


def advice_on(
    model: Any, tokenizer: PreTrainedTokenizerBase, validation: Rows, train: Rows | None, task: Task | None
) -> str | None:
    """None unless the model does badly on the `validation` rows, and one of the two is the cause."""

    def scores(rows: Rows, **options: Any) -> dict[str, Any]:
        texts = [answer.text for answer in generate_answers(model, tokenizer, rows, **options)]
        return with_wilson_interval(sum(mark(rows, texts, task)), len(rows))

    pairs = pairs_among(spread_sample(validation, _ROWS))
    if not pairs or (own := scores(pairs))["accuracy"] >= _GOOD_ENOUGH:
        return None
    gets = f"it gets {percent(own['accuracy'])}% of {len(pairs)} validation rows right"
    if seen := pairs_among(spread_sample(train or [], _ROWS)):
        known = scores(seen)
        if known["accuracy"] >= own["accuracy"] + _BY_HEART and is_ahead(known, own):
            return (
                f"The model has learned its rows by heart: {gets}, and {percent(known['accuracy'])}% of {len(seen)} "
                "that it was trained on. Longer training will not help. Give it more rows, with more varied names, and "
                "check that the facts in each row settle its answer."
            )
    if not hasattr(model, "search"):
        return None
    commonest = with_wilson_interval(commonest_count(pairs), len(pairs))
    unsearched = scores(pairs, max_nodes=0, num_beams=1 if model.config.check_answers else None)
    for name, guess in {"the commonest answer": commonest, "the model with no nodes": unsearched}.items():
        if not is_ahead(own, guess):
            theirs = f"{name} gets {percent(guess['accuracy'])}%"
            return f"The search has stalled at a guess: {gets}, and {theirs}. {_ON_STALLING}"
    return None
