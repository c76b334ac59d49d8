"""What always holds, whatever the weights. The fourth fact has `test_against_reference.py` to itself."""

import math
from types import SimpleNamespace

import pytest
import torch

from helpers import MARKER, gumbel_noise, pair_batch, prompt_batch, random_pairs, scrambled_model
from search_transformer.blocks.reader import PromptReader

CLOSE = {"atol": 1e-4, "rtol": 1e-4}
each_kind = pytest.mark.parametrize(
    "settings",
    [{}, {"block_type": "bert", "expansion_attention": "full", "token_mixing_lookahead": 2}],
    ids=["decoder", "encoder"],
)


@each_kind
def test_the_search_sees_the_prompt_and_never_the_answer(settings):
    model = scrambled_model(**settings)
    batch = pair_batch(random_pairs())
    embeddings = model.get_input_embeddings()(batch.pop("input_ids")).detach().requires_grad_()

    found = model(inputs_embeds=embeddings, **batch, node_selection="average").search_output
    (gradient,) = torch.autograd.grad(found.nodes.sin().sum() + found.utilities.sum(), embeddings)

    in_prompt = (batch["labels"] == -100) & (batch["attention_mask"] == 1)
    assert torch.equal(gradient.abs().sum(dim=-1) > 0, in_prompt)


@each_kind
def test_the_output_transformer_is_causal(settings):
    model = scrambled_model(**settings)
    first, second = (model(torch.tensor([[3, 4, 5, 6, last, 7]]), prompt_length=3).logits[0] for last in (8, 9))

    torch.testing.assert_close(first[:4], second[:4], rtol=0, atol=1e-6)
    assert not torch.allclose(first[4], second[4])


def reader_of(stack):
    return PromptReader(stack, torch.randn(1, 6, 16), torch.ones(1, 6, dtype=torch.bool), "auto")


@each_kind
def test_a_pair_sees_no_other_node_in_the_transition_transformer(settings):
    transition = scrambled_model(**settings).model.searcher.transition
    reader, (nodes, actions) = reader_of(transition.stack), torch.randn(2, 1, 4, 16)

    alone = [transition(reader, nodes[:, [index]], actions[:, [index]])[0] for index in range(4)]

    torch.testing.assert_close(transition(reader, nodes, actions)[0], torch.cat(alone, dim=1), **CLOSE)


@pytest.mark.parametrize("family", ["gpt_neox", "bert"])
def test_nodes_have_no_order_in_a_full_expansion_transformer_but_see_each_other(family):
    expansion = scrambled_model(block_type=family, expansion_attention="full").model.searcher.expansion
    reader, nodes, order = reader_of(expansion.stack), list(torch.randn(4, 1, 1, 16)), [2, 0, 3, 1]

    def actions(nodes):
        return expansion(SimpleNamespace(nodes=torch.cat(nodes, dim=1)), SimpleNamespace(reader=reader)).actions

    torch.testing.assert_close(actions([nodes[i] for i in order]), actions(nodes)[:, order], **CLOSE)
    assert not torch.allclose(actions(nodes[:3])[:, 0], actions(nodes)[:, 0], atol=1e-3)


@each_kind
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("selection", ["hard_gumbel", "gumbel", "sample"])
def test_a_row_does_not_depend_on_its_batch_its_padding_or_when_its_neighbours_halt(settings, side, selection):
    model = scrambled_model(**settings)
    pairs = random_pairs([(5, 2), (1, 3), (8, 1), (3, 4), (2, 2), (6, 1)])
    noise = gumbel_noise(len(pairs), 8)
    options = {"max_nodes": 8, "node_selection": selection}
    batch = pair_batch(pairs, side)
    # A threshold that half of the rows reach by their third node.
    totals = model(**batch, **options, gumbel_noise=noise, utility_threshold=math.inf).search_output.utilities[:, :4]
    options["utility_threshold"] = totals.sum(dim=1).quantile(0.5).item() + model.config.halting_epsilon

    together = model(**batch, **options, gumbel_noise=noise)

    assert len(together.search_output.num_nodes.unique()) > 1
    for row, pair in enumerate(pairs):
        alone = model(**pair_batch([pair]), **options, gumbel_noise=noise[row : row + 1])
        torch.testing.assert_close(together.logits[row, batch["attention_mask"][row] == 1], alone.logits[0], **CLOSE)
        nodes = together.search_output.nodes[row, together.search_output.node_mask[row]]
        torch.testing.assert_close(nodes, alone.search_output.nodes[0], **CLOSE)


@each_kind
def test_the_answer_gets_the_same_logits_however_the_end_of_the_prompt_is_marked(settings):
    model = scrambled_model(**settings)
    prompt, answer = [3, 4, 5, 6], [7, 8, 9]
    plain, marked = torch.tensor([prompt + answer]), torch.tensor([[*prompt, MARKER, *answer]])
    expected = model(**pair_batch([(prompt, answer)]))

    for output in (
        model(plain, prompt_length=4),
        model(plain, prompt_length=torch.tensor([4]), labels=plain),
        model(marked),
        model(marked, labels=marked),
        model(marked, prompt_length=4),
        model(marked, prompt_length=5),
    ):
        torch.testing.assert_close(output.logits[:, -4:], expected.logits[:, -4:], **CLOSE)
    torch.testing.assert_close(model(marked, labels=torch.tensor([[-100] * 4 + [MARKER, *answer]])).loss, expected.loss)


@each_kind
@pytest.mark.parametrize("ending", [[], [MARKER]], ids=["bare", "marked"])
def test_generate_gives_the_model_what_it_was_trained_on(settings, ending):
    model = scrambled_model(**settings)
    prompts = [prompt for prompt, _ in random_pairs()]
    inputs = prompt_batch([prompt + ending for prompt in prompts])

    result = model.generate(**inputs, max_new_tokens=3, output_logits=True, return_dict_in_generate=True)

    pairs = list(zip(prompts, result.sequences[:, -3:].tolist(), strict=True))
    trained_on = model(**pair_batch(pairs, "left")).logits[:, -4:-1]
    torch.testing.assert_close(torch.stack(result.logits, dim=1), trained_on, **CLOSE)
