"""Each key of a row or a message has its effect, or is named."""

import json
import logging

import pytest

from helpers import scrambled_model, write_jsonl
from search_transformer import DataCollatorForSearch, build_tokenizer
from search_transformer.data import read_rows
from search_transformer.data.chats import all_turns
from search_transformer.evaluation.answers import encode_prompts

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
    tokenizer = build_tokenizer(["where? north"], "bpe")
    tokenizer.chat_template = TEMPLATE
    return DataCollatorForSearch(tokenizer)


@pytest.fixture(params=["rows", "a file", "held-out rows"])
def bring(request, tmp_path):
    def bring(row):
        rows = [row]
        for _ in range(["rows", "a file", "held-out rows"].index(request.param)):
            rows = read_rows(write_jsonl(tmp_path / "rows.jsonl", rows))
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
    rows = bring({"messages": [QUESTION, {**ANSWER, "reasoning_content": "look", "weight": 0, "name": None}]})

    assert texts(collator, rows) == ("[user]where?[end][assistant]", "(look)north")
    assert "'reasoning_content' is learned" in warnings_log.text
    assert "'weight' is not learned" in warnings_log.text
    assert "'name'" not in warnings_log.text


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
        ({"messages": [QUESTION, ANSWER], "system": "Be brief."}, "system"),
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
