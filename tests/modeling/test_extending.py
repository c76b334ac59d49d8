"""Action spaces and transitions of a user's own. `docs/latent.md` has the examples, which `test_docs.py` runs."""

import math
from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForCausalLM

from helpers import gradients, gumbel_noise, pair_batch, prompt_batch, random_pairs, scrambled_model, tiny_config
from search_transformer.configuration.configuration_search_transformer import USER_ACTION_SPACES
from search_transformer.search import LatentSpace, TransitionTransformer, register_action_space
from search_transformer.search.latent.tree import Nodes

CLOSE = {"atol": 2e-4, "rtol": 2e-3}


@pytest.fixture(autouse=True)
def _forget_the_spaces():
    yield
    USER_ACTION_SPACES.clear()


class Negated(TransitionTransformer):
    def next_nodes(self, reader, nodes, actions):
        return -super().next_nodes(reader, nodes, actions)


class Drifting(LatentSpace):
    """Every node's action changes at every step."""

    def __init__(self, config):
        super().__init__(config)
        self.transition, self.drift = Negated(config), torch.nn.Embedding(1, config.node_width)

    def expand(self, tree, memory):
        proposals = super().expand(tree, memory)
        return replace(proposals, actions=proposals.actions + tree.size * self.drift.weight, actions_persist=False)


class PlainDrifting(Drifting):
    """Makes every candidate at every step, and leaves the straight-through gradient to autograd."""

    def transit(self, tree, memory, proposals, chosen):
        candidates, _ = self.transition(memory.transition, tree.nodes, proposals.actions)
        made = chosen.weights[:, None] @ candidates
        return Nodes(made[..., :-1], made[..., -1])


def test_a_users_space_learns_its_choices_as_the_plain_method_does_also_as_rows_halt():
    register_action_space("fast", Drifting)
    register_action_space("plain", PlainDrifting)
    fast, plain = (scrambled_model(action_space=name).train() for name in ("fast", "plain"))
    plain.load_state_dict(fast.state_dict())
    batch = {**pair_batch(random_pairs([(n, 2) for n in range(1, 9)])), "gumbel_noise": gumbel_noise(8, 8)}

    outputs = [model(**batch, max_nodes=8, utility_threshold=1.7) for model in (fast, plain)]

    assert outputs[0].search_output.node_mask[:, -1].sum() <= 4
    torch.testing.assert_close(gradients(fast, outputs[0].loss), gradients(plain, outputs[1].loss), **CLOSE)


def test_a_users_transition_makes_the_nodes():
    register_action_space("drifting", Drifting)
    own, stock = scrambled_model(action_space="drifting"), scrambled_model()
    stock.load_state_dict(own.state_dict(), strict=False)
    own.model.searcher.drift.weight.detach().zero_()

    nodes = [model.search(torch.tensor([[3, 4, 5]]), max_nodes=1).nodes[:, 1] for model in (own, stock)]

    torch.testing.assert_close(nodes[0], -nodes[1])


def test_a_users_space_is_saved_by_name_and_must_be_registered_to_load(tmp_path):
    register_action_space("drifting", Drifting)
    model, prompts = scrambled_model(action_space="drifting"), prompt_batch([[3, 4, 5], [6, 7]])
    model.save_pretrained(tmp_path)

    loaded = AutoModelForCausalLM.from_pretrained(tmp_path)

    nodes = [each.search(**prompts, utility_threshold=math.inf).nodes for each in (loaded, model)]
    torch.testing.assert_close(*nodes)
    USER_ACTION_SPACES.clear()
    with pytest.raises(ValueError, match="call `register_action_space` first"):
        AutoModelForCausalLM.from_pretrained(tmp_path)


def test_a_faulty_registration_or_name_is_refused():
    with pytest.raises(ValueError, match="already an action space 'latent'"):
        register_action_space("latent", Drifting)
    with pytest.raises(TypeError, match="subclass of `LatentSpace`"):
        register_action_space("other", torch.nn.Linear)
    with pytest.raises(ValueError, match="`action_space` must be one of 'latent'"):
        tiny_config(action_space="other")
