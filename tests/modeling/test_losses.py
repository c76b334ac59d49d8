import pytest
import torch
import torch.nn.functional as F

from helpers import gradients, gumbel_noise, pad, pair_batch, random_pairs, scrambled_model, tiny_config
from search_transformer import SearchTransformerForCausalLM

CLOSE = {"atol": 2e-5, "rtol": 1e-3}


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"train_node_selection": "average", "expansion_attention": "full", "utility_target": "attention"},
        {"train_node_selection": "gumbel", "block_type": "llama", "root_utility": True},
        {"block_type": "bert", "transition_config": {"hidden_size": 8}},
        {"block_type": "gpt2", "tie_word_embeddings": True},
    ],
    ids=["default", "paper", "llama", "bert", "gpt2"],
)
def test_after_two_optimiser_steps_gradients_reach_every_parameter(settings):
    model = SearchTransformerForCausalLM(tiny_config(**settings))
    optimizer, batch = torch.optim.AdamW(model.parameters(), lr=1e-2), pair_batch(random_pairs())
    for _ in range(2):
        gradients(model, model(**batch).loss)
        optimizer.step()

    reached = gradients(model, model(**batch).loss)

    assert [name for name, gradient in reached.items() if not gradient.any()] == []


def test_a_causal_et_learns_its_next_action_from_nodes_that_are_expanded_again():
    model, batch = scrambled_model().train(), pair_batch(random_pairs())

    def reaches_the_change(strategy):
        gradient = gradients(model, model(**batch, search_strategy=strategy).loss)[
            "model.searcher.expansion.action.weight"
        ]
        return gradient[16:].any()

    assert reaches_the_change("learned") and not reaches_the_change("depth_first")


def test_no_weight_is_shared_between_the_stacks():
    model = SearchTransformerForCausalLM(tiny_config())
    weights = [weight.data_ptr() for _, weight in model.named_parameters(remove_duplicate=False)]

    assert len(set(weights)) == len(weights)


def test_the_loss_is_the_usual_cross_entropy_plus_the_weighted_utility_loss():
    batch = pair_batch(random_pairs())
    output = scrambled_model(utility_loss_weight=0.3)(**batch)

    torch.testing.assert_close(output.lm_loss, F.cross_entropy(output.logits[:, :-1].mT, batch["labels"][:, 1:]))
    assert output.utility_loss > 0
    torch.testing.assert_close(output.loss, output.lm_loss + 0.3 * output.utility_loss)


def test_plain_text_is_split_in_the_middle_and_every_token_is_predicted():
    model, rows = scrambled_model(), [[3, 4, 5, 6, 7, 8, 9], [5, 6]]
    inputs = {"input_ids": pad(rows), "attention_mask": pad([[1] * 7, [1] * 2])}
    labels = pad(rows, value=-100)

    output = model(**inputs, labels=labels)

    torch.testing.assert_close(output.logits, model(**inputs, prompt_length=torch.tensor([4, 1])).logits)
    torch.testing.assert_close(output.lm_loss, F.cross_entropy(output.logits[:, :-1].mT, labels[:, 1:]))
    torch.testing.assert_close(model(**inputs, labels=labels, skip_logits=True).loss, output.loss)


def test_in_training_plain_text_is_split_anywhere_and_never_hidden():
    model, ids = scrambled_model(prompt_dropout=1.0).train(), torch.tensor([[3, 4, 5, 6]])
    options = {"node_selection": "argmax"}
    by_split = torch.cat([model(ids, prompt_length=split, **options).logits for split in (1, 2, 3)])

    logits = model(ids.expand(40, -1), labels=ids.expand(40, -1), **options).logits

    distance, split = (logits[:, None] - by_split).abs().amax(dim=(2, 3)).min(dim=1)
    assert distance.max() < 1e-4
    assert set(split.tolist()) == {0, 1, 2}


def test_prompt_dropout_leaves_the_ot_only_the_nodes_and_the_last_prompt_token():
    model = scrambled_model(prompt_dropout=1.0)
    found = model.search(torch.tensor([[1, 2, 3]]))

    def loss(prompt):
        return model(**pair_batch([(prompt, [7, 8])]), search_output=found).loss

    assert not torch.allclose(loss([1, 2, 3]), loss([4, 5, 3]), atol=1e-3)
    model.train()
    torch.testing.assert_close(loss([1, 2, 3]), loss([4, 5, 3]))


@pytest.mark.parametrize("target", ["attention", "sufficiency"])
def test_accumulated_and_scaled_batches_give_the_gradients_of_one_batch(target):
    model = scrambled_model(node_gradient_clip=0.05, utility_target=target).train()
    pairs, noise = random_pairs(), gumbel_noise(4, 4)
    total = sum(len(answer) for _, answer in pairs)

    def loss(rows):
        return model(**pair_batch(pairs[rows]), max_nodes=4, gumbel_noise=noise[rows], num_items_in_batch=total).loss

    whole = gradients(model, loss(slice(None)))
    parts = gradients(model, 1024 * (loss(slice(1)) + loss(slice(1, None))))

    torch.testing.assert_close({name: gradient / 1024 for name, gradient in parts.items()}, whole, **CLOSE)
    model.config.node_gradient_clip = None
    name = "model.searcher.expansion.action.weight"
    assert gradients(model, loss(slice(None)))[name].norm() > 2 * whole[name].norm()


@pytest.mark.parametrize("autocast", [True, False])
def test_training_and_generation_run_in_bfloat16(autocast):
    model, batch = scrambled_model(node_gradient_clip=1.0), pair_batch(random_pairs())
    options = {"node_selection": "average", "utility_threshold": 9.0}
    expected = model(**batch, **options).loss
    model = model.train() if autocast else model.train().bfloat16()

    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        loss = model(**batch, **options).loss
        sampled = model(**batch).loss
        assert model.generate(torch.tensor([[3, 4]]), max_new_tokens=2).shape == (1, 4)

    assert loss.item() == pytest.approx(expected.item(), rel=0.05)
    assert all(gradient.isfinite().all() for gradient in gradients(model, loss + sampled).values())
