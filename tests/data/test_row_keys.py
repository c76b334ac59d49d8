"""Each key of a row or a message has its effect, or is named."""

import json
import logging

import pytest
import torch

from helpers import scrambled_model, write_jsonl
from search_transformer import DataCollatorForSearch, build_tokenizer
from search_transformer.data import read_rows
from search_transformer.data.chats import all_turns
from search_transformer.evaluation.answers import generate_answers
from search_transformer.evaluation.metrics import score_answers
from search_transformer.evaluation.prompts import encode_prompts

TEMPLATE = (
    "{{ tools | tojson if tools }}{% for m in messages %}[{{ m.role }}]"
    "{{ '(' ~ m.reasoning_content ~ ')' if m.reasoning_content }}{{ m.content }}[end]{% endfor %}"
    "{{ '[assistant]' if add_generation_prompt }}{{ limit + 1 if limit is defined and add_generation_prompt }}"
)
QUESTION, ANSWER = {"role": "user", "content": "where?"}, {"role": "assistant", "content": "north"}
TOOLS = [{"name": "map", "zoom": 2.5}]
SETTINGS = {"messages": [QUESTION, ANSWER], "tools": TOOLS, "chat_template_kwargs": {"limit": 3}}


@pytest.fixture
def collator():
    logging.Logger.warning_once.cache_clear()
    tokenizer = build_tokenizer(["where? north"], "bpe", min_rows=1)
    tokenizer.chat_template = TEMPLATE
    return DataCollatorForSearch(tokenizer)


def without_place(row):
    return {name: value for name, value in row.items() if name != "_place"}


@pytest.fixture(params=["rows", "a file", "held-out rows"])
def bring(request, tmp_path):
    def bring(row):
        rows = [row]
        for _ in range(["rows", "a file", "held-out rows"].index(request.param)):
            rows = read_rows(write_jsonl(tmp_path / "rows.jsonl", [without_place(each) for each in rows]))
        return rows

    return bring


def texts(collator, rows):
    batch = collator(rows)
    ids, is_answer = batch["input_ids"][0], batch["labels"][0] != -100
    return collator.tokenizer.decode(ids[~is_answer]), collator.codec.decode_answer(ids[is_answer].tolist())


@pytest.mark.parametrize("tools", [TOOLS, json.dumps(TOOLS)], ids=["a list", "JSON"])
def test_tools_and_settings_reach_the_template_in_training_and_in_evaluation(collator, bring, tools):
    rows = bring({**SETTINGS, "tools": tools})
    expected = '[{"name": "map", "zoom": 2.5}][user]where?[end][assistant]4'

    (asked,) = encode_prompts(scrambled_model(max_position_embeddings=128), collator.codec, list(all_turns(rows)), 1)

    assert texts(collator, rows) == (expected, "north")
    assert collator.tokenizer.decode(asked) == expected


def test_reasoning_is_learned_as_the_template_writes_it(collator, bring, warnings_log):
    rows = bring({"messages": [QUESTION, {**ANSWER, "reasoning_content": "look", "weight": 1, "name": None}]})

    assert texts(collator, rows) == ("[user]where?[end][assistant]", "(look)north")
    assert warnings_log.messages == []


@pytest.mark.parametrize("keys", [{"reasoning_content": "look"}, {}], ids=["with reasoning", "without"])
@pytest.mark.parametrize(
    ("written", "reasoning", "answer"), [("(a (b) c)north", "a (b) c", "north"), ("north (up)", "", "north (up)")]
)
def test_scores_compare_the_final_answer(collator, bring, keys, written, reasoning, answer, monkeypatch):
    rows = list(all_turns(bring({"messages": [QUESTION, {**ANSWER, **keys}]})))
    tokenizer = collator.tokenizer
    model = scrambled_model(vocab_size=len(tokenizer), prompt_end_token_id=None, max_position_embeddings=128)
    ids = torch.tensor([[*tokenizer.encode(written), tokenizer.eos_token_id]])
    monkeypatch.setattr(model, "generate", lambda input_ids, **_: torch.cat([input_ids, ids], dim=1))

    (given,) = generate_answers(model, tokenizer, rows)

    assert (given.reasoning, given.text) == (reasoning, answer)
    assert score_answers(model, tokenizer, rows)["exact_match"] == (answer == "north")


@pytest.mark.parametrize(
    "mark", [{"weight": 0}, {"weight": 0.0}, {"train": False}, {"training": False}, {"loss": False}, {"masked": True}]
)
def test_a_turn_that_is_marked_as_not_to_be_learned_is_only_context(collator, bring, mark, warnings_log):
    rows = bring({"messages": [QUESTION, {**ANSWER, "content": "south", **mark}, QUESTION, ANSWER]})

    assert len(collator(rows)["labels"]) == 1
    assert texts(collator, rows) == ("[user]where?[end][assistant]south[end][user]where?[end][assistant]", "north")
    assert warnings_log.messages == []


@pytest.mark.parametrize(
    ("message", "row", "cause"),
    [
        ({"weight": 0.5}, {}, "message 2 has a `weight` of '?0.5"),
        ({"weight": 0}, {}, "every assistant turn is marked"),
        ({"function_call": {"name": "map"}}, {}, "has tool calls, under `function_call`"),
        ({"role": "function_call"}, {}, "has tool calls, under `function_call`"),
        ({"refusal": "No."}, {}, "has a refusal"),
        ({"train_detail": [{"begin_offset": 0}]}, {}, "A turn is learned whole"),
        ({}, {"label": False}, "marks this chat as a bad example"),
        ({}, {"weight": 0}, "`weight` must be 1"),
    ],
)
def test_a_chat_that_would_be_learned_otherwise_than_it_says_is_refused(collator, bring, message, row, cause):
    with pytest.raises(ValueError, match=cause):
        collator(bring({"messages": [QUESTION, {**ANSWER, **message}], **row}))


def test_a_system_column_opens_the_chat(collator, bring, warnings_log):
    rows = bring({"messages": [QUESTION, ANSWER], "system": "hm"})

    assert texts(collator, rows) == ("[system]hm[end][user]where?[end][assistant]", "north")
    assert warnings_log.messages == []


def test_sharegpt_is_a_chat(collator, bring):
    turns = [("system", "hm"), ("human", "where?"), ("gpt", "north")]

    rows = bring({"conversations": [{"from": role, "value": text} for role, text in turns]})

    assert texts(collator, rows) == ("[system]hm[end][user]where?[end][assistant]", "north")


@pytest.mark.parametrize(
    ("row", "key"),
    [
        ({"messages": [{**QUESTION, "name": "Ann"}, ANSWER]}, "'name'"),
        ({**SETTINGS, "chat_template_kwargs": {"brief": True}}, "'brief'"),
        ({**SETTINGS, "messages": [QUESTION, {**ANSWER, "reasoning_content": "a"}]}, "'reasoning_content' is not"),
        ({"messages": [{**QUESTION, "weight": 1}, ANSWER]}, "'weight'"),
        ({"prompt": "a", "completion": "b", "system": "Be brief."}, "system"),
        ({"prompt": "a", "completion": "b", "tools": TOOLS}, "tools"),
        ({"prompt": "a", "completion": "b", "completion_mask": [1]}, "completion_mask"),
        ({"prompt": [QUESTION], "completion": [ANSWER], "messages": [QUESTION]}, "messages"),
    ],
)
def test_a_key_with_no_effect_is_named_once(collator, bring, row, key, warnings_log):
    collator(bring(row) * 2)

    assert sum(key in message for message in warnings_log.messages) == 1


def test_keys_that_have_their_effect_bring_no_notice(collator, warnings_log):
    collator([{**SETTINGS, "difficulty": 2, "text": None}, {"input_ids": [5, 6], "completion_mask": [0, 1]}])

    assert warnings_log.messages == []


def test_both_masks_apply_unless_there_are_labels(collator, warnings_log):
    row = {"input_ids": [5, 6, 7], "completion_mask": [0, 1, 1], "assistant_masks": [1, 0, 1]}

    batch = collator([{**row, "labels": None}, {**row, "labels": [-100, 6, 7]}])

    assert batch["labels"].tolist() == [[-100, -100, 7], [-100, 6, 7]]
    assert "completion_mask, assistant_masks" in warnings_log.text


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"input_ids": [5, 6], "completion_mask": [1]}, "`completion_mask` differ in length"),
        ({"input_ids": [5, 6], "assistant_masks": [0, 0]}, "`assistant_masks` leaves no token"),
        ({"input_ids": [5, 6], "seq_lengths": [1, 1]}, "a packed row"),
        ({**SETTINGS, "tools": "map"}, "'tools' must hold JSON"),
        ({**SETTINGS, "chat_template_kwargs": {"tokenize": True}}, "the chat template refuses"),
    ],
)
def test_a_key_that_cannot_work_raises(collator, row, cause):
    with pytest.raises(ValueError, match=f"Row 0: .*{cause}"):
        collator([row])
