import pytest
from datasets import Dataset

from helpers import lookup_rows, scrambled_model
from search_transformer import DataCollatorForSearch, SearchTrainer, SearchTrainingArguments, build_tokenizer

CHATML = (
    "{% for m in messages %}[{{ m.role }}]{{ m.content }}{{ eos_token }}{% endfor %}"
    "{{ '[assistant]' if add_generation_prompt }}"
)


def chat(*turns):
    return [dict(zip(("role", "content"), turn.split(": "), strict=True)) for turn in turns]


TWO_ANSWERS = chat("system: be brief", "user: one ?", "assistant: yes", "user: two ?", "assistant: no")


@pytest.mark.parametrize("template", [None, CHATML], ids=["plain", "with roles"])
def test_each_assistant_turn_is_a_row_whose_prompt_is_what_the_template_gives_at_inference(template):
    tokenizer = build_tokenizer([{"messages": TWO_ANSWERS}, "[system][user][assistant]"], "bpe", min_rows=1)
    tokenizer.chat_template = template or tokenizer.chat_template

    batch = DataCollatorForSearch(tokenizer)([{"messages": TWO_ANSWERS}])

    for ids, labels, turn in zip(batch["input_ids"], batch["labels"], (2, 4), strict=True):
        prompt = tokenizer.apply_chat_template(TWO_ANSWERS[:turn], add_generation_prompt=True).input_ids
        assert ids[: (labels != -100).int().argmax()].tolist() == prompt
        assert tokenizer.decode(labels[labels != -100]) == TWO_ANSWERS[turn]["content"] + tokenizer.eos_token


def test_a_conversational_pair_learns_only_its_completion():
    collator = DataCollatorForSearch(build_tokenizer([{"messages": TWO_ANSWERS}], min_rows=1))

    batch = collator([{"prompt": TWO_ANSWERS[:4], "completion": TWO_ANSWERS[4:]}])

    assert batch["labels"].tolist() == collator([{"messages": TWO_ANSWERS}])["labels"][1:].tolist()


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        (chat("user: one ?"), "end with the assistant's"),
        (chat("assistant: yes"), "open with a system or user message"),
        ([{"speaker": "human", "text": "one"}], "needs a `role` and a `content`"),
        ([*chat("user: one ?"), {"role": "assistant", "content": "yes", "tool_calls": [{}]}], "tool calls"),
        ("one", "must be a list of messages"),
    ],
)
def test_a_chat_that_cannot_be_learned_whole_raises_with_its_row(messages, cause):
    collator = DataCollatorForSearch(build_tokenizer([{"messages": TWO_ANSWERS}], min_rows=1))

    with pytest.raises(ValueError, match=f"Row 1: .*{cause}"):
        collator([{"messages": TWO_ANSWERS}, {"messages": messages}])


@pytest.mark.parametrize("stream", [False, True])
def test_a_data_set_of_chats_is_learned_and_scored(stream, tmp_path):
    chats = [{"messages": chat(f"user: {row['prompt']}", f"assistant: {row['completion']}")} for row in lookup_rows()]
    rows, tokenizer = Dataset.from_list(chats[:2]), build_tokenizer(chats, min_rows=1)
    rows = rows.to_iterable_dataset() if stream else rows
    model = scrambled_model(vocab_size=len(tokenizer), prompt_end_token_id=None, train_max_nodes=1, max_nodes=1)
    args = SearchTrainingArguments(str(tmp_path), max_steps=25, warmup_steps=0, learning_rate=2e-2, disable_tqdm=True)
    trainer = SearchTrainer(model, args, None, rows, rows, tokenizer)

    trainer.train()

    assert trainer.evaluate()["eval_exact_match"] == 1
    assert "apply_chat_template" in (tmp_path / "README.md").read_text(encoding="utf-8")
