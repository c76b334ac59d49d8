from functools import partial

import pytest
import torch
from accelerate.utils import send_to_device
from datasets import Dataset
from transformers import default_data_collator
from trl import SFTConfig, SFTTrainer

from helpers import gradients, lookup_rows, scrambled_model
from search_transformer import DataCollatorForSearch, build_tokenizer
from search_transformer.training.sft import SearchSFTTrainer

ROWS = lookup_rows()
CHATS = [
    {"messages": [{"role": "user", "content": row["prompt"]}, {"role": "assistant", "content": row["completion"]}]}
    for row in ROWS
]


def new_trainer(folder, rows=ROWS, kind=SearchSFTTrainer, template=None, **arguments):
    tokenizer = build_tokenizer(ROWS, min_rows=1)
    tokenizer.chat_template = template or tokenizer.chat_template
    model = scrambled_model(vocab_size=len(tokenizer), prompt_end_token_id=None, train_node_selection="average")
    defaults = {"max_steps": 1, "bf16": False, "logging_steps": 1, "disable_tqdm": True, "save_strategy": "no"}
    args = SFTConfig(str(folder), **{**defaults, **arguments})
    return kind(model, args, train_dataset=Dataset.from_list(rows), processing_class=tokenizer)


@pytest.mark.parametrize("rows", [ROWS, CHATS], ids=["pairs", "chats"])
def test_a_step_of_trl_follows_both_losses_from_a_search_on_the_prompt_alone(rows, tmp_path):
    step = {"optim": "sgd", "learning_rate": 1.0, "max_grad_norm": 0, "lr_scheduler_type": "constant"}
    trainer = new_trainer(tmp_path, rows, per_device_train_batch_size=4, gradient_accumulation_steps=2, **step)
    model, searched = trainer.model.train(), []
    output = model(**send_to_device(DataCollatorForSearch(trainer.processing_class)(ROWS), model.device))
    grads = gradients(model, output.loss)
    expected = {name: weight.detach() - grads[name] for name, weight in model.named_parameters()}
    plant = model.model.searcher.plant
    model.model.searcher.plant = lambda *given: searched.extend(given[1].sum(1).tolist()) or plant(*given)

    trainer.train()

    assert searched == [len(trainer.processing_class(row["prompt"]).input_ids) for row in ROWS]
    torch.testing.assert_close(dict(model.named_parameters()), expected, atol=1e-4, rtol=1e-3)
    assert trainer.state.log_history[0]["utility_loss"] == pytest.approx(output.utility_loss.item(), rel=1e-3)
    assert grads["model.searcher.transition.utility.weight"].any()


@pytest.mark.parametrize(
    "option", [{"packing": True}, {"padding_free": True}, {"loss_type": "dft"}, {"max_length": 5}], ids=str
)
def test_options_that_would_lose_the_boundary_a_loss_or_tokens_raise(option, tmp_path):
    with pytest.raises(ValueError, match=next(iter(option))):
        new_trainer(tmp_path, **option)


@pytest.mark.parametrize("mask", ["completion_mask", "assistant_masks"])
def test_a_mask_gives_the_labels_that_trl_makes_of_it(mask, tmp_path):
    rows = [{"input_ids": [5, 6, 7, 8, 1], mask: [0, 0, 1, 0, 1]}]

    own, trls = (
        new_trainer(tmp_path, rows, kind, completion_only_loss=True).train_dataset[0]["labels"]
        for kind in (SearchSFTTrainer, SFTTrainer)
    )

    assert own == trls == [-100, -100, 7, -100, 1]


def test_a_chat_with_tools_settings_and_reasoning_gives_the_tokens_that_trl_makes_of_it(tmp_path):
    template = (
        "{{ tools[0].name if tools }} {{ style }}{% for m in messages %} {{ m.thinking ~ ' ' if m.thinking }}"
        "{{ m.content }}{{ eos_token if m.role == 'assistant' }}{% endfor %}"
    )
    turns = [{"role": "user", "content": "where ?"}, {"role": "assistant", "thinking": "room3", "content": "n"}]
    rows = [{"messages": turns, "tools": '[{"name": "room1"}]', "chat_template_kwargs": {"style": "room2"}}]

    own, trls = (new_trainer(tmp_path, rows, kind, template) for kind in (SearchSFTTrainer, SFTTrainer))

    assert own.train_dataset[0]["input_ids"] == trls.train_dataset[0]["input_ids"]
    assert own.processing_class.decode(own.train_dataset[0]["input_ids"]) == "room1 room2 where ? room3 n<|eos|>"


def test_trls_own_trainer_stops_before_the_search_sees_an_answer(tmp_path):
    trainer = new_trainer(tmp_path, kind=SFTTrainer)

    for call in (trainer.train, partial(trainer.evaluate, trainer.train_dataset)):
        with pytest.raises(ValueError, match="the search would see the answer"):
            call()


def test_evaluation_logs_its_own_losses(tmp_path):
    trainer = new_trainer(tmp_path)
    trainer.train()

    metrics = trainer.evaluate(trainer.train_dataset)

    assert metrics["eval_lm_loss"] + 0.5 * metrics["eval_utility_loss"] == pytest.approx(metrics["eval_loss"], rel=1e-4)


def test_the_hub_token_is_usable_but_never_saved(tmp_path):
    trainer = new_trainer(tmp_path, hub_token="hf_dummy_writer")

    trainer.save_model()

    assert trainer.args.hub_token == "hf_dummy_writer"
    assert torch.load(tmp_path / "training_args.bin", weights_only=False).hub_token is None


@pytest.mark.parametrize("case", ["text", "tokens", "another collator"])
def test_only_rows_that_are_known_to_be_plain_text_bring_no_warning(case, tmp_path, warnings_log):
    row = {"input_ids": [5, 6, 7, 8]} if case == "tokens" else {"text": ROWS[0]["prompt"]}
    collator = default_data_collator if case == "another collator" else None

    new_trainer(tmp_path, [row], partial(SearchSFTTrainer, data_collator=collator)).train()

    assert ("labelled from its first token" in warnings_log.text) == (case != "text")
