import math
from collections import Counter

import pytest
import torch

from helpers import prompt_batch, random_pairs, scrambled_model, stack_inputs, tiny_config
from search_transformer import SearchTransformerConfig, SearchTransformerForCausalLM


@pytest.fixture
def prompts():
    return prompt_batch([prompt for prompt, _ in random_pairs([(n, 1) for n in range(1, 13)])])


def test_the_tree_has_its_documented_shapes_and_padding(prompts):
    found = scrambled_model().search(**prompts, utility_threshold=2.0, max_nodes=12)

    n, padding = int(found.num_nodes.max()), ~found.node_mask
    assert padding.any()
    assert found.nodes.shape == (12, n + 1, 16)
    assert found.node_mask.shape == found.parents.shape == found.utilities.shape == (12, n + 1)
    assert found.expansion_probs.shape == (12, n, n + 1)
    assert torch.equal(found.node_mask.sum(dim=1), found.num_nodes + 1)
    assert not found.nodes[padding].any() and not found.utilities[padding].any()
    assert (found.parents[padding] == -1).all() and (found.parents[:, 0] == -1).all()
    assert (found.parents < torch.arange(n + 1)).all()
    torch.testing.assert_close(found.expansion_probs.sum(dim=2), found.node_mask[:, 1:].float())
    assert not found.expansion_probs.triu(1).any()
    assert (found.nodes[:, 0] == found.nodes[0, 0]).all()


@pytest.mark.parametrize("threshold", [0.05, 1.0, 2.5])
def test_each_row_halts_at_the_first_node_that_reaches_u(prompts, threshold):
    model = scrambled_model()
    running = model.search(**prompts, utility_threshold=math.inf, max_nodes=9).utilities[:, 1:].cumsum(dim=1)

    found = model.search(**prompts, utility_threshold=threshold, max_nodes=9)

    assert running.shape[1] == 9
    assert torch.equal(found.num_nodes, ((running < threshold - 0.1).sum(dim=1) + 1).clamp_max(9))


def test_an_untrained_model_does_not_halt_at_once():
    model = SearchTransformerForCausalLM(tiny_config()).eval()

    assert model.search(torch.tensor([[1, 2]]), utility_threshold=1.0, max_nodes=8).num_nodes == 8


def test_sampled_parents_follow_the_expansion_probabilities():
    found = scrambled_model().search(
        torch.tensor([[3, 4, 5]]).expand(3000, -1), max_nodes=2, utility_threshold=math.inf, node_selection="sample"
    )

    share = found.expansion_probs[0, 1, 1].item()
    assert 0.1 < share < 0.9
    assert found.parents[:, 2].float().mean().item() == pytest.approx(share, abs=0.03)


def test_fixed_strategies_override_the_choice(prompts):
    model = scrambled_model(child_penalty=0.0)

    def parents(strategy):
        return model.search(**prompts, utility_threshold=math.inf, search_strategy=strategy).parents

    chain = torch.arange(-1, 5).expand(12, -1)
    assert not torch.equal(parents("learned"), chain)
    assert torch.equal(parents("depth_first"), chain)
    assert not torch.equal(parents("random"), parents("random"))


@pytest.mark.parametrize("attention", ["full", "causal"])
def test_expanding_a_node_twice_makes_different_children(attention):
    noise = torch.zeros(1, 2, 2)
    noise[..., 0] = 1e4
    found = scrambled_model(expansion_attention=attention).search(
        torch.tensor([[3, 4]]), max_nodes=2, utility_threshold=math.inf, node_selection="sample", gumbel_noise=noise
    )

    assert found.parents.tolist() == [[-1, 0, 0]]
    assert (found.nodes[0, 1] - found.nodes[0, 2]).norm() > 0.05


@pytest.mark.parametrize("attention", ["full", "causal"])
def test_each_stack_encodes_the_prompt_once_and_a_causal_et_runs_each_node_once(attention):
    model = scrambled_model(expansion_attention=attention)
    searcher = model.model.searcher
    stacks = {
        "expansion": searcher.expansion.stack,
        "transition": searcher.transition.stack,
        "output": model.model.output,
    }
    calls = {name: stack_inputs(stack) for name, stack in stacks.items()}

    model.generate(torch.randint(1, 20, (2, 30)), max_new_tokens=3, max_nodes=4, utility_threshold=math.inf)

    assert {name: [length for _, length in shapes] for name, shapes in calls.items()} == {
        "expansion": [30, 1, 2, 3, 4] if attention == "full" else [30, 1, 1, 1, 1],
        "transition": [30, 1, 1, 1, 1],
        "output": [29, 6, 1, 1],
    }


def test_training_varies_the_number_of_nodes_and_ignores_the_test_time_threshold():
    model = scrambled_model(train_max_nodes=2, train_extra_nodes=2, utility_threshold=0.01).train()

    counts = Counter(int(model.search(torch.tensor([[1, 2]])).num_nodes) for _ in range(30))

    assert set(counts) == {2, 3, 4}


def test_training_halts_at_its_own_threshold():
    model = scrambled_model(train_max_nodes=5, train_utility_threshold=0.01).train()

    assert model.search(torch.tensor([[1, 2]])).num_nodes == 1


def test_the_default_limits_allow_1024_prompt_tokens_and_256_nodes():
    config = SearchTransformerConfig(vocab_size=10, hidden_size=8, num_attention_heads=1, num_hidden_layers=1)
    model = SearchTransformerForCausalLM(config).eval()
    prompt = torch.ones(1, 1024, dtype=torch.long)

    with torch.no_grad():
        found = model.search(prompt, max_nodes=256, utility_threshold=math.inf)

    assert found.num_nodes == 256
    assert model.generate(prompt, search_output=found, max_new_tokens=2).shape == (1, 1026)
