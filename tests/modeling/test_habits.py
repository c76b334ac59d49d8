"""Things that people do with any causal language model."""

import json

import pytest
import torch
from transformers import DataCollatorWithFlattening, DynamicCache, Trainer, TrainingArguments

from helpers import each_action_space, lookup_rows, pair_batch, prompt_batch, random_pairs, scrambled, trained_model
from search_transformer import DataCollatorForSearch, build_tokenizer
from search_transformer_cli import main

PROMPTS = [[3, 4, 5, 3, 6], [7], [8, 9, 2]]


@each_action_space
@pytest.mark.parametrize(
    "options", [{}, {"num_beams": 2}, {"do_sample": True}, {"cache_implementation": "static"}], ids=str
)
def test_embeddings_give_the_answers_that_their_tokens_do(action_space, options):
    model, batch = scrambled(action_space), prompt_batch(PROMPTS)
    embeds = model.get_input_embeddings()(batch["input_ids"])

    torch.manual_seed(0)
    new = model.generate(inputs_embeds=embeds, attention_mask=batch["attention_mask"], max_new_tokens=4, **options)

    torch.manual_seed(0)
    assert new.equal(model.generate(**batch, max_new_tokens=4, **options)[:, 5:])


def test_a_pointer_search_takes_a_changed_embedding_for_its_nearest_token():
    model, ids = scrambled("pointer"), torch.tensor(PROMPTS[:1])
    embeds = model.get_input_embeddings()(ids) + 0.1 * torch.randn(1, 5, 16)

    output = model(inputs_embeds=embeds, logits_to_keep=1)

    assert output.search_output.num_nodes.all() and output.logits.equal(model(ids, logits_to_keep=1).logits)


@each_action_space
@pytest.mark.parametrize("options", [{}, {"num_beams": 5}, {"do_sample": True, "num_return_sequences": 8}], ids=str)
def test_only_allowed_answers_are_written(action_space, options):
    tokenizer, allowed = build_tokenizer(lookup_rows(), min_rows=1), ["n,s", "n", "where is room2"]
    model = scrambled(action_space, vocab_size=len(tokenizer), prompt_end_token_id=None, pad_token_id=0)
    inputs = tokenizer(["where is room1 ?", "room3"], padding=True, return_tensors="pt")

    written = model.generate(**inputs, allowed_answers=allowed, tokenizer=tokenizer, **options, eos_token_id=1)

    new = written[:, inputs.input_ids.shape[1] :]
    assert set(tokenizer.decode(new, skip_special_tokens=True)) <= set(allowed)
    assert (new == tokenizer.eos_token_id).any(dim=1).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"allowed_answers": "n"}, "must be a list"),
        ({"allowed_answers": []}, "must be a list"),
        ({"allowed_answers": [" "]}, "is empty"),
        ({"allowed_answers": ["Paris"]}, "cannot spell the allowed answer 'Paris'"),
        ({"allowed_answers": ["n"], "tokenizer": None}, "needs the `tokenizer`"),
        ({"allowed_answers": [[5, 99]]}, "are no answer"),
        ({"allowed_answers": ["n,s"], "max_new_tokens": 2}, "has 3 tokens"),
    ],
)
def test_allowed_answers_that_cannot_be_written_raise(options, message):
    options = {"tokenizer": build_tokenizer(lookup_rows(), min_rows=1), "eos_token_id": 1, **options}

    with pytest.raises(ValueError, match=message):
        scrambled("latent").generate(torch.tensor(PROMPTS[:1]), **options)


def test_the_command_line_takes_the_likeliest_allowed_answer(capsys):
    prompt, allowed = "v3 v17 , v5 v8 , v9 v3 , v2 v5 , ? v9", ["v8", "v5"]

    def answer(*allowed):
        model = ["--model_name_or_path", str(trained_model("chains"))]
        assert main(["generate", *model, "--prompt", prompt, "--allowed_answers", *allowed]) == 0
        return json.loads(capsys.readouterr().out)["completion"]

    assert answer(*allowed) in allowed
    assert answer(*allowed, "v17") == "v17"


@each_action_space
@pytest.mark.parametrize(
    ("habit", "message"),
    [
        ("smoothing", "`label_smoothing_factor` .* leave those out"),
        ("flattening", "Pad them, as `DataCollatorForSearch`"),
    ],
)
def test_trainer_settings_that_lose_the_prompts_end_name_the_way_out(action_space, habit, message, tmp_path):
    tokenizer = build_tokenizer(lookup_rows(), min_rows=1)
    collator = DataCollatorForSearch(tokenizer)
    rows = [dict(zip(("input_ids", "labels"), collator.encode(row, ""), strict=True)) for row in lookup_rows()]
    model = scrambled(action_space, vocab_size=len(tokenizer), prompt_end_token_id=None)
    args = TrainingArguments(tmp_path, max_steps=1, label_smoothing_factor=0.1 * (habit == "smoothing"))

    with pytest.raises((ValueError, TypeError), match=message):
        Trainer(model, args, DataCollatorWithFlattening() if habit == "flattening" else collator, rows).train()


@each_action_space
def test_a_fully_masked_row_is_named(action_space):
    batch = pair_batch(random_pairs())
    batch["labels"][2] = -100

    with pytest.raises(ValueError, match=r"Row 2 has no answer.*Give it an answer or remove it"):
        scrambled(action_space).train()(**batch)


@each_action_space
@pytest.mark.parametrize(
    "ban", [{"no_repeat_ngram_size": 3}, {"encoder_no_repeat_ngram_size": 3}, {"repetition_penalty": 1.3}], ids=min
)
def test_a_ban_on_repeats_brings_a_warning_if_the_model_copies(action_space, ban, warnings_log):
    scrambled(action_space).generate(**prompt_batch(PROMPTS), max_new_tokens=2, **ban)

    assert (f"`{min(ban)}` counts a word that is copied" in warnings_log.text) == (action_space == "pointer")


def test_the_old_name_of_the_cache_is_refused():
    model, batch = scrambled("latent"), prompt_batch(PROMPTS)

    with pytest.raises(ValueError, match="`past_key_values`, which is now called `cache`"):
        model.generate(**batch, past_key_values=DynamicCache())
    with pytest.raises(TypeError, match="past_key_values"):
        model(**batch, past_key_values=DynamicCache())
