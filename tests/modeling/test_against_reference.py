"""Fact 4: every fast path equals the plain reference, on outputs and on gradients."""

import pytest
import torch

from helpers import gradients, gumbel_noise, pair_batch, prompt_batch, random_pairs, scrambled_model
from reference import Reference
from search_transformer.configuration.families import FAMILIES

CLOSE = {"atol": 2e-4, "rtol": 2e-3}


def assert_matches_reference(model, pairs, selection, side="right", threshold=1.6, **options):
    noise = None if selection in ("argmax", "average") else gumbel_noise(len(pairs), 5)
    batch = pair_batch(pairs, side)
    output = model(
        **batch, utility_threshold=threshold, max_nodes=5, node_selection=selection, gumbel_noise=noise, **options
    )
    found, reference = output.search_output, Reference(model)

    total, targets = 0, []
    for row, (prompt, answer) in enumerate(pairs):
        expected = reference.search(prompt, threshold, 5, selection, None if noise is None else noise[row])
        size = len(expected.nodes)
        assert found.num_nodes[row] == size - 1
        assert found.parents[row, :size].tolist() == expected.parents
        torch.testing.assert_close(found.nodes[row, :size], expected.nodes, **CLOSE)
        torch.testing.assert_close(found.utilities[row, :size], expected.utilities, **CLOSE)
        for step, probs in enumerate(expected.probs):
            torch.testing.assert_close(found.expansion_probs[row, step, : step + 1], probs, **CLOSE)
        losses = reference.losses(prompt, expected, answer)
        if output.logits is not None:
            torch.testing.assert_close(output.logits[row, batch["attention_mask"][row] == 1], losses.logits, **CLOSE)
        total = total + len(answer) * (
            losses.lm + model.config.utility_loss_weight * losses.utility + expected.code_loss
        )
        targets += losses.targets.tolist()
    total = total / sum(len(answer) for _, answer in pairs)

    torch.testing.assert_close(output.loss, total, **CLOSE)
    torch.testing.assert_close(gradients(model, output.loss), gradients(model, total), **CLOSE)
    return targets


@pytest.mark.parametrize("attention", ["full", "causal"])
@pytest.mark.parametrize("selection", ["average", "gumbel", "hard_gumbel", "argmax", "sample"])
def test_each_selection_with_each_node_attention(attention, selection):
    model = scrambled_model(expansion_attention=attention, utility_target="attention", gumbel_temperature=0.7)
    assert_matches_reference(model.train(), random_pairs(), selection, threshold=2.6)


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_of_blocks(family):
    model = scrambled_model(block_type=family, utility_target="attention")
    assert_matches_reference(model, random_pairs(), "hard_gumbel", side="left")


@pytest.mark.parametrize(
    "settings",
    [
        {
            "root_utility": True,
            "utility_target": "attention",
            "last_node_shortcut": False,
            "last_token_shortcut": False,
            "token_mixing_width": 0,
        },
        {"prompt_attention": "bidirectional", "tie_word_embeddings": True, "token_mixing_lookahead": 2},
        {"block_type": "bert", "prompt_attention": "causal", "expansion_attention": "full"},
        {
            "expansion_config": {"model_type": "bert", "hidden_size": 12, "num_hidden_layers": 1},
            "transition_config": {
                "model_type": "qwen3",
                "hidden_size": 32,
                "num_attention_heads": 4,
                "num_key_value_heads": 2,
            },
            "text_config": {"model_type": "llama", "num_key_value_heads": 1, "num_hidden_layers": 3},
            "utility_target": "attention",
        },
        {"node_size": 10},
        {"num_codes": 4, "codebook_size": 6},
        {"num_codes": 2, "expansion_attention": "full", "commitment_loss_weight": 1.0},
        {"node_gate": True, "utility_target": "attention", "text_config": {"model_type": "gpt2"}},
    ],
    ids=[
        "as_in_the_paper",
        "bidirectional_decoder",
        "causal_encoder",
        "mixed_widths",
        "narrow_nodes",
        "discrete",
        "discrete_full",
        "gated",
    ],
)
def test_other_settings(settings):
    assert_matches_reference(scrambled_model(**settings), random_pairs(), "hard_gumbel")


@pytest.mark.parametrize("tokens_per_pass", [256, 4])
@pytest.mark.parametrize(("shortcut", "gate"), [(True, False), (False, False), (True, True)])
def test_sufficiency_targets(monkeypatch, tokens_per_pass, shortcut, gate):
    monkeypatch.setattr("search_transformer.answer.reader._PREFIX_TOKENS_PER_PASS", tokens_per_pass)
    model = scrambled_model(last_node_shortcut=shortcut, node_gate=gate, utility_threshold=2.6)
    # The model's own answers are right with all nodes and, for some rows, wrong with fewer.
    prompts = [prompt for prompt, _ in random_pairs([(n, 1) for n in (2, 3, 4, 5, 6, 7)])]
    pairs = [(prompt, Reference(model).generate(prompt, 2 + row % 2)) for row, prompt in enumerate(prompts)]

    targets = assert_matches_reference(model, pairs, "argmax", threshold=2.6)

    assert set(targets) == {0.0, 1.0}


def test_skipping_the_logits_changes_no_loss_or_gradient():
    assert_matches_reference(scrambled_model().train(), random_pairs(), "hard_gumbel", skip_logits=True)


@pytest.mark.parametrize("dropout", [0.5, 1.0])
def test_not_encoding_hidden_prompts_equals_masking_them(dropout):
    model = scrambled_model(prompt_dropout=dropout, utility_target="attention").train()
    batch = pair_batch(random_pairs([(4, 2), (7, 1), (2, 2), (5, 3), (6, 1), (3, 1)]))

    def run(skip):
        torch.manual_seed(1)
        loss = model(**batch, skip_logits=skip).loss
        return loss, gradients(model, loss)

    torch.testing.assert_close(run(True), run(False), **CLOSE)


@pytest.mark.parametrize("family", ["gpt_neox", "bert", "gpt2", "qwen3"])
@pytest.mark.parametrize("side", ["left", "right"])
def test_cached_generation(family, side):
    model = scrambled_model(block_type=family)
    prompts = [prompt for prompt, _ in random_pairs()]

    generated = model.generate(**prompt_batch(prompts, side), max_new_tokens=4)[:, -4:]

    reference = Reference(model)
    assert generated.tolist() == [reference.generate(prompt, 4) for prompt in prompts]


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_cached_generation_through_gates(cache):
    model = scrambled_model(node_gate=True, node_size=10)
    prompts = [prompt for prompt, _ in random_pairs()]
    options = {"cache_implementation": cache, "return_dict_in_generate": True, "output_logits": True}

    output = model.generate(**prompt_batch(prompts), max_new_tokens=4, **options)

    reference = Reference(model)
    for row, prompt in enumerate(prompts):
        nodes = reference.search(prompt, model.config.utility_threshold, 5).nodes
        expected = reference.output(prompt, nodes, output.sequences[row, -4:-1].tolist())[0][-4:]
        torch.testing.assert_close(torch.stack(output.logits, dim=1)[row], expected, **CLOSE)


@pytest.mark.parametrize("attention", ["full", "causal"])
@pytest.mark.parametrize("family", ["gpt_neox", "gpt2", "bert", "qwen3"])
def test_gradient_checkpointing(family, attention):
    model = scrambled_model(block_type=family, expansion_attention=attention, node_gate=family == "gpt2").train()
    model.activation_checkpointing_enable()
    calls = []
    for module in model.model.output.modules():
        module.register_forward_pre_hook(lambda *_: calls.append(torch._C._current_graph_task_id() >= 0))

    assert_matches_reference(model, random_pairs(), "hard_gumbel", skip_logits=True)

    assert any(calls), "no layer was run again in the backward pass"
