"""Rows in, answers out."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from typing import Any

from tqdm.auto import tqdm
from transformers import PreTrainedTokenizerBase

from ..tokenization import TextCodec
from .answerer import Answer, Answerer
from .confidence import check_confidence
from .explanations import check_can_explain
from .prompts import store_prompts
from .stepwise import StepwiseAnswerer


def generate_answers(
    model: Any,
    tokenizer: PreTrainedTokenizerBase,
    rows: Sequence[Mapping[str, Any]],
    *,
    batch_size: int = 128,
    max_new_tokens: int | None = None,
    do_sample: bool = False,
    num_votes: int = 1,
    progress: str | None = None,
    explain: bool = False,
    allowed_answers: Sequence[str] | None = None,
    num_beams: int | None = None,
    min_confidence: float = 0.0,
    **search_settings: Any,
) -> Iterator[Answer]:
    """Answer the `prompt` of each row, after any `context`, in order.

    Args:
        max_new_tokens: By default the model's own, or as many as fit.
        num_votes: Sample this many searches a row. The commonest answer wins, with the counts of its first search.
        progress: The title of a progress bar. None shows none.
        explain: Give each answer of a pointer search its explanation.
        allowed_answers: Each answer is one of these.
        num_beams: Of a beam search over the answer. By default the model's own.
        min_confidence: An answer with less is withheld.
        search_settings: Arguments of `model.search`.
    """
    check_confidence(min_confidence)
    codec = TextCodec(tokenizer)
    prompts = store_prompts(model, codec, rows, max_new_tokens)
    options: Any = {"batch_size": batch_size, "max_new_tokens": max_new_tokens, "do_sample": do_sample}
    options |= {"num_votes": num_votes, "allowed_answers": allowed_answers, "num_beams": num_beams, **search_settings}
    answers = answer_prompts(model, codec, prompts, range(len(rows)), progress, explain, **options)
    yield from (answer.unless_below(min_confidence) for answer in answers)


def answer_prompts(
    model: Any,
    codec: TextCodec,
    prompts: Sequence[Mapping[str, Any]],
    order: Sequence[int],
    progress: str | None = None,
    explain: bool = False,
    **options: Any,
) -> Iterator[Answer]:
    """As `generate_answers`, for the stored prompts at the indices `order`."""
    if explain:
        check_can_explain(model)
    kind = StepwiseAnswerer if getattr(model.config, "steps_are_facts", False) else Answerer
    own = {each.name: options.pop(each.name) for each in fields(Answerer) if each.name in options}
    answerer = kind(model, codec, options, **own)
    with tqdm(total=len(order), desc=progress, disable=progress is None, unit="row", leave=False) as bar:
        for start in range(0, len(order), answerer.batch_size):
            stored = [prompts[row] for row in order[start : start + answerer.batch_size]]
            drafts = answerer.drafts(stored, explain)
            yield from answerer.explained(stored, drafts) if explain else (draft.answer for draft in drafts)
            bar.update(len(stored))
