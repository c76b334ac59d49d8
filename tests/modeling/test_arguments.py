"""What `forward` and `generate` are called with means what it does in transformers, or is explained."""

import numpy as np
import pytest
import torch
from transformers import DataCollatorForLanguageModeling

from helpers import MARKER, VOCAB, lookup_rows, pair_batch, prompt_batch, random_pairs, scrambled_model
from search_transformer import DataCollatorForSearch, build_tokenizer
from search_transformer.baselines import BaselineConfig, BaselineForCausalLM

IDS = torch.tensor([[3, 4, 5, 6, 7], [8, 9, 10, 11, 12]])


def baseline():
    return BaselineForCausalLM(BaselineConfig(architecture="continuous", vocab_size=VOCAB, hidden_size=16)).eval()


def test_numpy_numbers_are_numbers():
    model = scrambled_model()
    plain = {"max_nodes": 4, "utility_threshold": 2.5, "prompt_length": 3}
    of_numpy = {"max_nodes": np.int64(4), "utility_threshold": np.float32(2.5), "prompt_length": np.int32(3)}

    torch.testing.assert_close(
        model(IDS, logits_to_keep=np.int64(2), **of_numpy).logits, model(IDS, logits_to_keep=2, **plain).logits
    )
    assert model.search(IDS, **of_numpy).parents.equal(model.search(IDS, **plain).parents)
    assert model.generate(IDS, max_new_tokens=2, num_votes=np.int64(3), **of_numpy).shape == (2, 7)
    assert baseline()(IDS, max_nodes=np.int64(2)).num_steps.tolist() == [2, 2]


@pytest.mark.parametrize("build", [scrambled_model, baseline])
@pytest.mark.parametrize("columns", [[0], [1], [3, 1], [-1], [0, 2, 4]])
def test_a_tensor_as_logits_to_keep_lists_the_columns(build, columns):
    model = build()

    kept = model(IDS, prompt_length=3, logits_to_keep=torch.tensor(columns)).logits

    torch.testing.assert_close(kept, model(IDS, prompt_length=3).logits[:, columns], atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(("keep", "columns"), [(1, [4]), (torch.tensor([0]), [3])])
def test_logits_to_keep_holds_after_a_filled_cache(keep, columns):
    model = scrambled_model()
    cache = model(IDS[:, :3], use_cache=True, logits_to_keep=1).cache

    kept = model(IDS[:, 3:], cache=cache, logits_to_keep=keep).logits

    torch.testing.assert_close(kept, model(IDS, prompt_length=3).logits[:, columns], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("keep", [-1, 1.5, torch.tensor(2), torch.tensor([[1]]), torch.tensor([1.0])])
def test_a_logits_to_keep_with_no_meaning_raises(keep):
    with pytest.raises(ValueError, match="logits_to_keep"):
        scrambled_model()(IDS, logits_to_keep=keep)


@pytest.mark.parametrize("value", [3, None])
def test_an_unknown_keyword_raises(value):
    model = scrambled_model()

    for call in (model, model.model, model.search, lambda ids, **more: model.train()(ids, prompt_length=2, **more)):
        with pytest.raises(TypeError, match="max_node'"):
            call(IDS, max_node=value)


def test_beams_in_float16_do_not_overflow_where_single_rows_do_not():
    model = scrambled_model(block_type="llama", num_hidden_layers=1, hidden_size=64, num_attention_heads=1)
    attention = model.model.output.blocks.layers[0].self_attn
    with torch.no_grad():
        # A token's product with its own key is then about 150,000, and an eighth of that once scaled.
        attention.q_proj.weight.copy_(48 * torch.eye(64))
        attention.k_proj.weight.copy_(48 * torch.eye(64))
    options = {"num_beams": 2, "max_new_tokens": 3, "return_dict_in_generate": True, "output_logits": True}

    beams = model.half().generate(IDS, **options)

    torch.testing.assert_close(beams.logits, model.generate(IDS, use_cache=False, **options).logits, atol=0.05, rtol=0)


def warnings_of(log, *calls):
    for call in calls:
        call()
    return [record.message for record in log.records if "prompt_length" in record.message]


def test_scoring_a_prompt_joined_to_its_answer_warns_once_with_the_way_out(warnings_log):
    model = scrambled_model()

    (message,) = warnings_of(warnings_log, lambda: model(IDS), lambda: model(IDS, logits_to_keep=3))

    assert "whole input is searched" in message and "logits_to_keep=1" in message


def test_a_collator_that_labels_the_prompt_warns_once_with_the_way_out(warnings_log):
    tokenizer = build_tokenizer(lookup_rows(), min_rows=1)
    model = scrambled_model(vocab_size=len(tokenizer), prompt_end_token_id=None).train()
    pairs = DataCollatorForSearch(tokenizer)(lookup_rows())
    texts = [tokenizer(f"{row['prompt']} {row['completion']}") for row in lookup_rows()]
    joined = DataCollatorForLanguageModeling(tokenizer, mlm=False)(texts)

    assert warnings_of(warnings_log, lambda: model(**pairs)) == []
    (message,) = warnings_of(warnings_log, lambda: model(**joined), lambda: model(**joined))
    assert "DataCollatorForSearch" in message


def test_nothing_warns_where_the_prompts_end_is_known_or_only_the_next_token_is_scored(warnings_log):
    model, marked = scrambled_model(), torch.tensor([[3, 4, MARKER, 5]])

    assert not warnings_of(
        warnings_log,
        lambda: model(IDS, prompt_length=2),
        lambda: model(IDS, labels=IDS, prompt_length=2),
        lambda: model(IDS, logits_to_keep=1),
        lambda: model(marked),
        lambda: model(marked, labels=marked),
        lambda: model(**pair_batch(random_pairs())),
        lambda: model.search(IDS),
        lambda: model.generate(**prompt_batch([[3, 4], [5]]), max_new_tokens=2),
        lambda: model.generate(IDS, max_new_tokens=2, use_cache=False),
    )
