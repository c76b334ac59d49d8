"""Prompts in, generated text out, in batches."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from tqdm.auto import tqdm
from transformers import PreTrainedTokenizerBase
from transformers.utils import logging

from ..answer.reader import reading_once
from ..checkpoint.parts import without_peft
from ..configuration.checks import check_integer
from ..data.chats import prompt_of
from ..data.rows import place_of
from ..data.store import RowStore
from ..generation.grouping import like_lengths
from ..generation.mixin import eval_mode
from ..generation.voting import voting_settings, winners
from ..outputs import SearchOutput
from ..search.halting import hit_cap
from ..tokenization import TextCodec
from ..tokenization.chat_template import split_reasoning
from ..tokenization.unknown_words import list_words, unknown_words
from .explanations import can_explain, check_can_explain, explain_answer
from .sets import answer_sets

logger = logging.get_logger(f"transformers.{__name__}")

_DEFAULT_MAX_NEW_TOKENS = 64
# Beams share their prompt, so this many count as one row of a batch.
_BEAMS_AS_A_ROW = 4
# A search of shared facts may fetch thousands, and each step then costs all its rows that much. It counts as so many.
_ROWS_OF_SHARED_FACTS = 4

# Arguments for `generate`, and a (batch,) tensor for some fields of `Answer`.
_Thinking = tuple[dict[str, Any], dict[str, Any]]


@dataclass
class Answer:
    """One generated answer.

    Attributes:
        text: The final answer.
        num_nodes: Nodes that the search made.
        num_branches: How many of them did not extend the node before.
        hit_cap: The search stopped at `max_nodes`, short of U.
        finished: The answer ended with the end token, and not at `max_new_tokens`.
        unknown_tokens: In the prompt.
        unknown_words: The text of those tokens.
        explanation: If it was asked for, the facts that a pointer search's answer rests on, each after its premises.
        reasoning: What the model wrote before `text`, where its chat template has a place for reasoning.
        cited_facts, other_facts: The numbers that the search gave the facts of the `explanation`, and its other facts.
        answers: All that it takes for right, the best first, if the model has learned sets.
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
        search_settings: Arguments of `model.search`.
    """
    codec = TextCodec(tokenizer)
    yield from answer_prompts(
        model,
        codec,
        store_prompts(model, codec, rows, max_new_tokens),
        range(len(rows)),
        batch_size=batch_size,
        max_new_tokens=max_new_tokens,
        do_sample=do_sample,
        num_votes=num_votes,
        progress=progress,
        explain=explain,
        allowed_answers=allowed_answers,
        num_beams=num_beams,
        **search_settings,
    )


def store_prompts(
    model: Any, codec: TextCodec, rows: Sequence[Mapping[str, Any]], max_new_tokens: int | None
) -> RowStore:
    """Each prompt's `ids`, `unknown_words` and `marks` of reasoning. A bad row stops a call before any is answered.

    They are kept on disk, since the rows may be millions.
    """

    def encode(index: int) -> dict[str, Any]:
        (ids,) = encode_prompts(model, codec, rows, max_new_tokens or 1, [index])
        row = rows[index]
        unknown = unknown_in(codec, row) if codec.count_unknown(ids) else []
        return {"ids": ids, "unknown_words": unknown, "marks": codec.reasoning_marks(prompt_of(row, "The prompt"))}

    return RowStore(map(encode, range(len(rows))))


def answer_prompts(
    model: Any,
    codec: TextCodec,
    prompts: Sequence[Mapping[str, Any]],
    order: Sequence[int],
    *,
    batch_size: int = 128,
    max_new_tokens: int | None = None,
    do_sample: bool = False,
    num_votes: int = 1,
    progress: str | None = None,
    explain: bool = False,
    allowed_answers: Sequence[str] | None = None,
    num_beams: int | None = None,
    **search_settings: Any,
) -> Iterator[Answer]:
    """As `generate_answers`, for the stored prompts at the indices `order`."""
    check_integer("batch_size", batch_size, minimum=1)
    if explain:
        check_can_explain(model)
    settings = {name: value for name, value in search_settings.items() if value is not None}
    think = _search if hasattr(model, "search") else _step
    if hasattr(model, "search"):
        settings = voting_settings(model.config, model._with_generation_defaults(settings), num_votes)
    elif num_votes != 1:
        settings["num_votes"] = num_votes
    num_beams = (model.generation_config.num_beams or 1) if num_beams is None else num_beams
    check_integer("num_beams", num_beams, minimum=1)
    has_facts = can_explain(model) and without_peft(model).model.searcher.shared() is not None
    cost = max(num_votes, 1) * math.ceil(num_beams / _BEAMS_AS_A_ROW) * (_ROWS_OF_SHARED_FACTS if has_facts else 1)
    batch_size = max(batch_size // cost, 1)
    only = {"allowed_answers": allowed_answers, "tokenizer": codec.tokenizer, "max_new_tokens": max_new_tokens}
    has_sets = can_explain(model) and allowed_answers is None

    def answer(rows: list[int]) -> Iterator[Answer]:
        indices = [index for index in rows for _ in range(num_votes)]
        stored = [prompts[index] for index in indices]
        batch = [prompt["ids"] for prompt in stored]
        lengths = set(map(len, batch))
        length = {"max_new_tokens": min(answer_length(model, each, max_new_tokens) for each in lengths)}
        with torch.no_grad(), eval_mode(model), reading_once():
            hidden = [torch.tensor(prompt.get("hidden_facts", ()), dtype=torch.long) for prompt in stored]
            own = {"hidden_facts": pad_sequence(hidden, True, -1)} if any(map(len, hidden)) else {}
            thoughts, counts = think(model, _pad_left(batch, codec.pad_id, model.device), settings | own, do_sample)
            sequences = model.generate(
                **_pad_left(batch, codec.pad_id, model.device),
                **thoughts,
                **(length if allowed_answers is None else only),
                do_sample=do_sample,
                num_beams=num_beams,
                eos_token_id=codec.end_id,
                pad_token_id=codec.pad_id,
            )
        answers = sequences[:, max(lengths) :].tolist()
        parts = map(split_reasoning, map(codec.decode_answer, answers), (prompt["marks"] for prompt in stored))
        reasonings, texts = zip(*parts, strict=True)
        sets = answer_sets(model, batch, texts, thoughts["search_output"]) if has_sets else None
        for index in winners(texts, num_votes):
            members = None if sets is None else sets[index]
            ended = up_to_end(answers[index], codec)
            yield Answer(
                text=next(iter(members)) if members else texts[index],
                reasoning=reasonings[index],
                finished=codec.end_id in answers[index],
                unknown_tokens=codec.count_unknown(batch[index]),
                unknown_words=tuple(stored[index]["unknown_words"]),
                **(
                    _explanation(model, batch[index], ended, thoughts["search_output"], index, members)
                    if explain
                    else {}
                ),
                answers=None if members is None else tuple(members),
                **{name: values[index].item() for name, values in counts.items()},
            )

    with tqdm(total=len(order), desc=progress, disable=progress is None, unit="row", leave=False) as bar:
        for start in range(0, len(order), batch_size):
            rows, answers = order[start : start + batch_size], dict[int, Answer]()
            for group in like_lengths([len(prompts[row]["ids"]) for row in rows]):
                answers.update(zip(group, answer([rows[slot] for slot in group]), strict=True))
            yield from (answers[slot] for slot in range(len(rows)))
            bar.update(len(rows))


def _explanation(
    model: Any, prompt: list[int], answer: list[int], found: SearchOutput, row: int, members: dict[str, int] | None
) -> dict[str, Any]:
    own = SearchOutput(**{name: each[[row]] for name, each in found.items()})
    with torch.no_grad(), eval_mode(model):
        cited = explain_answer(model, prompt, answer, own, (members or {}).values())
    return {"explanation": tuple(cited.sentences), "cited_facts": tuple(cited.facts), "other_facts": cited.others}


def up_to_end(answer: list[int], codec: TextCodec) -> list[int]:
    """With the end token, and without the padding after it."""
    return answer[: answer.index(codec.end_id) + 1] if codec.end_id in answer else answer


def answer_length(model: Any, prompt_length: int, max_new_tokens: int | None) -> int:
    """`max_new_tokens`, or else the model's own, or as many as fit."""
    if max_new_tokens is not None:
        check_integer("max_new_tokens", max_new_tokens, minimum=1)
        return max_new_tokens
    own = model.generation_config.max_new_tokens or _DEFAULT_MAX_NEW_TOKENS
    return min(own, model.config.answer_room(prompt_length))


def encode_prompts(
    model: Any, codec: TextCodec, rows: Sequence[Mapping[str, Any]], room: int, indices: Iterable[int] | None = None
) -> list[list[int]]:
    """The prompt of each row, or of those at `indices`, checked to leave `room` for an answer."""
    prompts = []
    for index in range(len(rows)) if indices is None else indices:
        row = rows[index]
        place = place_of(row, index)
        prompts.append(codec.encode_prompt(prompt_of(row, place), place))
        model.config.check_lengths(place, len(prompts[-1]), room)
    return prompts


def unknown_in(codec: TextCodec, row: Mapping[str, Any]) -> list[str]:
    """The words of a row's prompt that the tokenizer does not know."""
    prompt = prompt_of(row, "The prompt")
    texts = prompt if isinstance(prompt, str) else [message["content"] for message in prompt]
    return list(unknown_words(codec.tokenizer, texts))


def _search(model: Any, inputs: dict[str, Any], settings: dict[str, Any], do_sample: bool) -> _Thinking:
    settings = {"node_selection": "sample" if do_sample else "argmax", **settings}
    found = model.search(**inputs, **settings)
    previous = torch.arange(found.parents.shape[1], device=model.device) - 1
    return {"search_output": found}, {
        "num_nodes": found.num_nodes,
        "num_branches": ((found.parents != previous) & found.node_mask).sum(dim=1),
        "hit_cap": hit_cap(model.config, found, settings),
    }


def _step(model: Any, inputs: dict[str, Any], settings: dict[str, Any], do_sample: bool) -> _Thinking:
    """A baseline's steps stand in for nodes."""
    if unusable := settings.keys() - {"max_nodes"}:
        raise ValueError(f"A baseline has no search, so `{min(unusable)}` has no effect. Leave it out.")
    if model.config.architecture == "universal":
        # It halts by itself, so only a run can count its steps.
        return settings, {"num_nodes": model(**inputs, **settings, skip_logits=True).num_steps}
    steps = model._num_steps(settings.get("max_nodes"))
    count = 0 if model.config.architecture == "plain" else steps
    return settings, {"num_nodes": torch.full((len(inputs["input_ids"]),), count)}


def warn_of_losses(unknown: int, cut: int, total: int, words: Iterable[str] = ()) -> None:
    """Of `unknown` prompt tokens, which stand for `words`, and of `cut` answers out of `total`."""
    if unknown:
        named = f": {listed}" if (listed := list_words(words)) else ""
        logger.warning(f"The prompts have {unknown} token(s) that are unknown to the model's tokenizer{named}.")
    if cut:
        logger.warning(f"{cut} of {total} answers were cut at `max_new_tokens`. Raise it to see them whole.")


def _pad_left(prompts: Sequence[list[int]], pad_id: int, device: torch.device) -> dict[str, torch.Tensor]:
    width = max(map(len, prompts))
    return {
        "input_ids": torch.tensor([[pad_id] * (width - len(ids)) + ids for ids in prompts], device=device),
        "attention_mask": torch.tensor([[0] * (width - len(ids)) + [1] * len(ids) for ids in prompts], device=device),
    }
