"""Every objective gets the node gradient clip."""

from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

from helpers import VOCAB, gradients, gumbel_noise, pair_batch, random_pairs, scrambled_model
from search_transformer.baselines import BaselineConfig, BaselineForCausalLM
from search_transformer.objectives.gradient_clip import NodeGradientClip
from search_transformer.outputs import SearchCausalLMOutput

CLOSE = {"atol": 2e-5, "rtol": 1e-3}
ACTIONS = "model.searcher.expansion.action.weight"


@pytest.fixture
def model():
    return scrambled_model(node_gradient_clip=0.005).train()


@pytest.fixture
def batch():
    return {**pair_batch(random_pairs()), "max_nodes": 4, "gumbel_noise": gumbel_noise(4, 4)}


def cross_entropy(output, batch, **options):
    return F.cross_entropy(output.logits[:, :-1].mT, batch["labels"][:, 1:], **options)


def test_the_clip_caps_each_rows_own_gradient():
    clip = NodeGradientClip(SimpleNamespace(config=SimpleNamespace(node_gradient_clip=1.0), training=True))
    source = torch.ones(2, 1, 2, requires_grad=True)
    node = source * 1
    clip.watch_node(node)
    row_losses = (node * torch.tensor([[[3.0, 4.0]], [[0.3, 0.4]]])).sum(dim=(1, 2))

    clip.watch_outputs(SearchCausalLMOutput(loss=row_losses.mean()), torch.tensor([0.5, 0.5])).loss.backward()

    torch.testing.assert_close(source.grad, torch.tensor([[[0.6, 0.8]], [[0.3, 0.4]]]) / 2)


@pytest.mark.parametrize("source", ["lm_loss", "logits", "logits_without_labels", "scaled_logits"])
def test_the_answers_loss_has_one_gradient_however_it_is_computed(model, batch, source):
    model.config.utility_loss_weight = 0.0
    expected = gradients(model, model(**batch).loss)
    inputs, scale = dict(batch), 4096 if source == "scaled_logits" else 1
    if source == "logits_without_labels":
        inputs["prompt_length"] = ((inputs.pop("labels") == -100) & batch["attention_mask"].bool()).sum(dim=1)

    output = model(**inputs)
    found = gradients(model, scale * (output.lm_loss if source == "lm_loss" else cross_entropy(output, batch)))

    torch.testing.assert_close({name: gradient / scale for name, gradient in found.items()}, expected, **CLOSE)


def test_the_parts_of_the_loss_add_up_to_its_gradient(model, batch):
    output = model(**batch)

    by_parts = gradients(model, output.lm_loss + 0.5 * output.utility_loss)

    torch.testing.assert_close(by_parts, gradients(model, model(**batch).loss), **CLOSE)


def test_an_answer_that_is_pushed_down_is_clipped_as_one_that_is_pushed_up(model, batch):
    up, down = (gradients(model, sign * cross_entropy(model(**batch), batch)) for sign in (1, -1))

    torch.testing.assert_close(down[ACTIONS], -up[ACTIONS], **CLOSE)


OBJECTIVES = {
    "lm_loss": lambda model, batch: model(**batch).lm_loss,
    "utility_loss": lambda model, batch: model(**batch).utility_loss,
    "smoothed": lambda model, batch: cross_entropy(model(**batch), batch, label_smoothing=0.1),
    "hidden_states": lambda model, batch: model(**batch, output_hidden_states=True).hidden_states[-1].sin().mean(),
    "nodes": lambda model, batch: model(**batch).search_output.nodes.sin().mean(),
    "base_model": lambda model, batch: model.model(batch["input_ids"], prompt_length=2)[0].sin().mean(),
    "search": lambda model, batch: model.search(batch["input_ids"]).nodes.sin().mean(),
}


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_any_objective_is_clipped_and_its_scale_does_not_matter(model, batch, objective):
    def gradient(scale):
        torch.manual_seed(1)
        return gradients(model, scale * OBJECTIVES[objective](model, batch))[ACTIONS] / scale

    clipped = gradient(1)

    torch.testing.assert_close(gradient(1024), clipped, **CLOSE)
    model.config.node_gradient_clip = None
    # A node's own utility head is not behind the clip, so that loss keeps more of its gradient.
    assert gradient(1).norm() > (1.3 if objective == "utility_loss" else 2) * clipped.norm() > 0


def test_each_backward_pass_is_weighed_by_itself(model, batch):
    output = model(**batch)
    (1000 * output.utility_loss).backward(retain_graph=True)

    torch.testing.assert_close(gradients(model, output.lm_loss), gradients(model, model(**batch).lm_loss), **CLOSE)


def test_logits_can_be_changed_in_place(model, batch):
    output = model(**batch)
    expected = gradients(model, cross_entropy(SimpleNamespace(logits=model(**batch).logits * 1.0), batch))

    output.logits.div_(1.0)

    torch.testing.assert_close(gradients(model, cross_entropy(output, batch)), expected, **CLOSE)


def test_a_baseline_clips_a_loss_on_its_logits_too():
    config = BaselineConfig(architecture="continuous", vocab_size=VOCAB, hidden_size=16, node_gradient_clip=0.01)
    model, batch = BaselineForCausalLM(config).train(), {**pair_batch(random_pairs()), "max_nodes": 3}

    own = gradients(model, cross_entropy(model(**batch), batch))

    torch.testing.assert_close(own, gradients(model, model(**batch).loss), **CLOSE)
    config.node_gradient_clip = None
    assert not torch.allclose(own["embed_tokens.weight"], gradients(model, model(**batch).loss)["embed_tokens.weight"])
