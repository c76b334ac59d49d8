"""`preset="paper"` against the reference, which is given the paper's settings as this file states them."""

import copy
import json

import pytest
import torch
from transformers import AutoModelForCausalLM

from backbones import perturb_trainable, tiny_backbone
from helpers import gradients, gumbel_noise, pair_batch, prompt_batch, random_pairs, tiny_config
from reference import Reference
from search_transformer import SearchTransformerForCausalLM

CLOSE = {"atol": 2e-4, "rtol": 2e-3}
MAX_NODES = 9
AS_WRITTEN = {
    "expansion_attention": "full",
    "utility_target": "attention",
    "halting_epsilon": 0,
    "root_utility": True,
    "child_penalty": 0,
    "token_mixing_width": 0,
    "last_token_shortcut": False,
    "last_node_shortcut": False,
}


def paper_model(kind="from scratch"):
    if kind == "from scratch":
        model = SearchTransformerForCausalLM(tiny_config(preset="paper", max_nodes=MAX_NODES))
    else:
        sizes = {"hidden_size": 16, "num_attention_heads": 2, "max_nodes": MAX_NODES, "prompt_end_token_id": 23}
        model = SearchTransformerForCausalLM.from_backbone(tiny_backbone(), preset="paper", **sizes)
    perturb_trainable(model)
    # Utilities near 0.3, so that rows reach U = 2 at different steps, and after the default budget of 3 or 4 nodes.
    model.get_parameter("model.searcher.transition.utility.bias").data.fill_(-0.8)
    return model


def reference_for(model):
    reference = Reference(model)
    reference.config = copy.deepcopy(model.config)
    reference.config.update(AS_WRITTEN)
    return reference


@pytest.mark.parametrize("kind", ["from scratch", "converted"])
@pytest.mark.parametrize("selection", ["hard_gumbel", "argmax", "sample"], ids=["training", "test", "test_sampled"])
def test_outputs_and_gradients_are_the_papers(kind, selection):
    model, pairs = paper_model(kind).train(selection == "hard_gumbel"), random_pairs()
    batch, reference = pair_batch(pairs), reference_for(model)
    noise = gumbel_noise(len(pairs), MAX_NODES)
    options = {} if selection == "argmax" else {"gumbel_noise": noise}

    output = model(**batch, **options, node_selection="sample" if selection == "sample" else None)

    found, total = output.search_output, 0
    for row, (prompt, answer) in enumerate(pairs):
        expected = reference.search(prompt, 2, MAX_NODES, selection, noise[row])
        size, losses = len(expected.nodes), reference.losses(prompt, expected, answer)
        assert found.num_nodes[row] == size - 1
        assert found.parents[row, :size].tolist() == expected.parents
        torch.testing.assert_close(found.nodes[row, :size], expected.nodes, **CLOSE)
        torch.testing.assert_close(found.utilities[row, :size], expected.utilities, **CLOSE)
        torch.testing.assert_close(output.logits[row, : len(prompt + answer)], losses.logits, **CLOSE)
        total = total + len(answer) * (losses.lm + 0.5 * losses.utility)
    total = total / sum(len(answer) for _, answer in pairs)
    assert any(4 < count < MAX_NODES for count in found.num_nodes), "no row outran the default budget and stopped at U"
    torch.testing.assert_close(output.loss, total, **CLOSE)
    torch.testing.assert_close(gradients(model, output.loss), gradients(model, total), **CLOSE)


def test_generated_answers_are_the_papers():
    model, prompts = paper_model().eval(), [prompt for prompt, _ in random_pairs()]

    generated = model.generate(**prompt_batch(prompts), max_new_tokens=3)[:, -3:]

    assert generated.tolist() == [reference_for(model).generate(prompt, 3) for prompt in prompts]


def test_in_training_a_search_that_stays_below_u_runs_to_max_nodes():
    model = SearchTransformerForCausalLM(tiny_config(preset="paper", max_nodes=MAX_NODES)).train()

    assert (model(**pair_batch(random_pairs())).search_output.num_nodes == MAX_NODES).all()


def test_keywords_win_and_only_the_settings_are_saved(tmp_path):
    config = tiny_config(preset="paper", child_penalty=5.0, train_max_nodes=3)

    config.save_pretrained(tmp_path)

    saved = json.loads((tmp_path / "config.json").read_text())
    assert "preset" not in saved
    assert (saved["child_penalty"], saved["train_max_nodes"], saved["expansion_attention"]) == (5, 3, "full")


def test_a_trained_search_cannot_be_given_a_preset(tmp_path):
    SearchTransformerForCausalLM(tiny_config()).save_pretrained(tmp_path)

    with pytest.raises(ValueError, match="`preset` shapes a new model"):
        AutoModelForCausalLM.from_pretrained(tmp_path, preset="paper")
    with pytest.raises(ValueError, match="`preset` shapes a new search"):
        SearchTransformerForCausalLM.from_backbone(tiny_backbone(), search_from=tmp_path, preset="paper")
