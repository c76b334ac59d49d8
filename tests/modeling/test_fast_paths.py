"""Each way of saving work gives the same results, and does save it. The work is counted, and never timed."""

import math

import pytest
import torch
from transformers import DynamicCache

from helpers import gradients, gumbel_noise, pair_batch, prompt_batch, random_pairs, scrambled_model, stack_inputs
from reference import Reference
from search_transformer.blocks.direct import DirectPass
from search_transformer.evaluation.flops import count_flops
from search_transformer.evaluation.meters import peak_bytes

CLOSE = {"atol": 2e-4, "rtol": 2e-3}
GROUPED = {"block_type": "qwen3", "num_attention_heads": 4, "num_key_value_heads": 2}
YARN = {"block_type": "llama", "mlp_bias": True, "rope_parameters": {"rope_type": "yarn", "factor": 2.0}}


@pytest.fixture
def prompts():
    return [prompt for prompt, _ in random_pairs([(n, 1) for n in (5, 1, 8, 3, 7, 2, 9, 4)])]


def assert_same_trees(found, expected):
    torch.testing.assert_close(dict(found), dict(expected), **CLOSE)


def batch_sizes(model):
    sizes = []
    model.model.searcher.transition.register_forward_pre_hook(lambda _, args: sizes.append(len(args[1])))
    return sizes


@pytest.mark.parametrize(
    "settings",
    [{}, {"expansion_attention": "full"}, GROUPED, {"block_type": "bert"}, {"num_codes": 4}, YARN],
    ids=["causal", "full", "grouped", "encoder", "discrete", "yarn"],
)
@pytest.mark.parametrize("selection", ["argmax", "sample", "gumbel"])
def test_halted_rows_leave_the_search_which_equals_the_reference(prompts, settings, selection):
    selection = "hard_gumbel" if selection == "gumbel" and "num_codes" in settings else selection
    model, noise = scrambled_model(**settings), None if selection == "argmax" else gumbel_noise(8, 7)
    sizes = batch_sizes(model)

    with torch.no_grad():
        options = {"utility_threshold": 1.7, "max_nodes": 7, "node_selection": selection, "gumbel_noise": noise}
        found = model.search(**prompt_batch(prompts), **options)

        expected_sizes = [8]
        for searching in found.node_mask[:, 2:].sum(dim=0).tolist():
            expected_sizes.append(searching if 2 * searching <= expected_sizes[-1] else expected_sizes[-1])
        assert sizes == expected_sizes and len(set(sizes)) > 1
        reference = Reference(model)
        for row, prompt in enumerate(prompts):
            expected = reference.search(prompt, 1.7, 7, selection, None if noise is None else noise[row])
            size = len(expected.nodes)
            assert found.parents[row, : found.num_nodes[row] + 1].tolist() == expected.parents
            torch.testing.assert_close(found.nodes[row, :size], expected.nodes, **CLOSE)
            torch.testing.assert_close(found.expansion_probs[row, size - 2, : size - 1], expected.probs[-1], **CLOSE)


def test_rows_that_leave_in_training_keep_their_own_clipped_gradients():
    model = scrambled_model(node_gradient_clip=0.05).train()
    pairs, noise, sizes = random_pairs([(n, 1 + n % 3) for n in range(1, 9)]), gumbel_noise(8, 8), batch_sizes(model)

    def run(rows):
        options = {"utility_threshold": 1.7, "max_nodes": 8, "gumbel_noise": noise[rows], "num_items_in_batch": 17}
        return gradients(model, model(**pair_batch(pairs[rows]), **options).loss)

    together = run(slice(None))

    assert min(sizes) <= 4
    alone = [run(slice(row, row + 1)) for row in range(8)]
    torch.testing.assert_close(together, {name: sum(each[name] for each in alone) for name in together}, **CLOSE)


def test_a_rows_samples_do_not_depend_on_when_the_others_halt(prompts):
    model = scrambled_model(child_penalty=0.0)

    def parents(threshold):
        torch.manual_seed(3)
        with torch.no_grad():
            return model.search(**prompt_batch(prompts), utility_threshold=threshold, node_selection="sample").parents

    halted, whole = parents(1.7), parents(math.inf)

    assert (halted[:, -1] < 0).any()
    assert torch.equal(halted[halted >= 0], whole[:, : halted.shape[1]][halted >= 0])


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"use_parallel_residual": True, "attention_bias": True, "rope_parameters": {"partial_rotary_factor": 0.0}},
        YARN,
        {"block_type": "mistral"},
        {"block_type": "qwen2"},
        GROUPED,
    ],
    ids=["neox", "parallel", "llama", "mistral", "qwen2", "qwen3"],
)
def test_the_direct_pass_equals_the_stock_one(settings, monkeypatch):
    model, batch = scrambled_model(**settings), pair_batch(random_pairs())

    def run():
        output = model(**batch, output_hidden_states=True)
        return output.hidden_states, output.logits, gradients(model, output.loss)

    with monkeypatch.context() as patch:
        patch.setattr(type(model.model.output.blocks), "forward", None)
        found = run()
    monkeypatch.setattr(DirectPass, "of", lambda *_: None)
    torch.testing.assert_close(found, run(), **CLOSE)


def test_hooks_and_dropout_bring_the_stock_pass_back():
    model, calls = scrambled_model(transition_config={"hidden_dropout": 0.5}), []
    model.model.searcher.expansion.stack.blocks.layers[0].mlp.register_forward_hook(lambda *_: calls.append(1))

    def nodes():
        return model.search(torch.tensor([[1, 2]]), max_nodes=1).nodes

    assert torch.allclose(nodes(), nodes(), atol=1e-6) and len(calls) == 4
    model.train()
    assert not torch.allclose(nodes(), nodes(), atol=1e-3)


@torch.no_grad()
def test_the_last_layer_of_a_prefill_makes_only_keys_and_values():
    stack = scrambled_model(num_hidden_layers=1).model.output

    assert count_flops(lambda: stack.encode(torch.randn(1, 10, 16))) == 10 * 2 * (2 * 16 * 16)


@pytest.mark.parametrize("attention", ["causal", "full"])
def test_unchosen_candidates_keep_no_activations(attention):
    model, calls = scrambled_model(expansion_attention=attention).train(), []
    transition = model.model.searcher.transition
    transition.register_forward_hook(lambda _, args, made: calls.append((args[1].shape[1], made[0].requires_grad)))

    model(**pair_batch(random_pairs()), max_nodes=4)

    assert [count for count, kept in calls if kept] == [1] * 4
    assert [count for count, kept in calls if not kept] == ([4] if attention == "causal" else [4, 3, 2, 1])


def test_a_further_node_costs_about_as_much_as_the_first():
    model, ids = scrambled_model(), torch.ones(1, 60, dtype=torch.long)

    prefill, few, many = (
        count_flops(lambda n=n: model.search(ids, max_nodes=n, utility_threshold=math.inf)) for n in (0, 3, 30)
    )

    assert many - prefill < 12 * (few - prefill)


@pytest.mark.parametrize("target", ["attention", "sufficiency"])
@pytest.mark.parametrize("reading", ["causal", "bidirectional"])
def test_memory_grows_linearly_with_the_prompt(target, reading):
    model = scrambled_model(max_position_embeddings=2048, utility_target=target, prompt_attention=reading).train()

    def peak(length):
        batch = pair_batch(random_pairs([(length, 3)] * 2))
        return peak_bytes(lambda: model(**batch, skip_logits=True).loss.backward())

    assert 3 < peak(2000) / peak(500) < 4.2


@pytest.mark.parametrize("settings", [{}, {**GROUPED, "node_gate": True}], ids=["plain", "grouped_and_gated"])
@pytest.mark.parametrize("options", [{"num_beams": 3}, {"do_sample": True}], ids=["beams", "samples"])
def test_beams_and_samples_read_their_prompt_once(prompts, settings, options):
    model = scrambled_model(**settings)
    calls = stack_inputs(model.model.output)
    options = {**options, "num_return_sequences": 3, "max_new_tokens": 4, "output_logits": True}

    def run(**more):
        torch.manual_seed(1)
        return model.generate(**prompt_batch(prompts), **options, **more, return_dict_in_generate=True)

    shared = run()

    assert [rows for rows, _ in calls] == [8, 8, 24, 24, 24]
    plain = run(use_cache=False)
    assert torch.equal(shared.sequences, plain.sequences)
    torch.testing.assert_close(shared.logits, plain.logits, **CLOSE)


def test_the_cache_of_several_samples_has_each_whole(prompts):
    model, cache = scrambled_model(), DynamicCache()
    options = {"do_sample": True, "node_selection": "argmax", "num_return_sequences": 2, "max_new_tokens": 3}
    sequences = model.generate(torch.tensor(prompts[:1]), cache=cache, **options)

    cache.batch_select_indices(torch.tensor([1]))

    expected = model(sequences[1:], prompt_length=5).logits[:, -1:]
    torch.testing.assert_close(model(sequences[1:, -1:], cache=cache).logits, expected, **CLOSE)


@pytest.mark.parametrize(
    "settings",
    [{}, {"expansion_attention": "full", "num_codes": 4, "search_strategy": "best_first", "max_depth": 3}],
    ids=["causal", "full"],
)
def test_a_compiled_step_is_one_graph_however_the_tree_grows(prompts, settings):
    model, graphs = scrambled_model(num_hidden_layers=1, num_attention_heads=4, **settings), []
    options = {**prompt_batch(prompts), "utility_threshold": math.inf, "node_selection": "sample"}
    options |= {"max_nodes": 9, "gumbel_noise": gumbel_noise(8, 9)}
    torch.compiler.reset()

    with torch.no_grad():
        expected = model.search(**options)
        # With `fullgraph`, reading a tensor's value on the host would raise.
        model.compile_search(backend=lambda graph, _: graphs.append(graph) or graph.forward, fullgraph=True)
        for _ in range(2):
            assert_same_trees(model.search(**options), expected)

    assert len(graphs) == 1


@pytest.mark.slow
def test_a_compiled_search_equals_the_plain_one_as_rows_leave(prompts):
    model = scrambled_model(num_hidden_layers=1)
    options = {**prompt_batch(prompts), "utility_threshold": 1.7, "max_nodes": 9}
    torch.compiler.reset()

    with torch.no_grad():
        expected = model.search(**options)
        assert_same_trees(model.compile_search().search(**options), expected)

    assert expected.node_mask[:, -1].sum() <= 4


@pytest.mark.parametrize("settings", [{}, GROUPED, {"num_codes": 4}], ids=["neox", "qwen3", "discrete"])
def test_bf16_autocast_stays_near_float32(settings):
    model = scrambled_model(num_hidden_layers=1, search_strategy="depth_first", **settings)
    batch = {**pair_batch(random_pairs()), "max_nodes": 2, "utility_threshold": math.inf}
    expected = model(**batch).loss

    with torch.autocast("cpu", torch.bfloat16):
        with torch.no_grad():
            inferred = model(**batch).loss
        trained = model.train()(**batch, search_strategy="learned").loss

    assert inferred.item() == pytest.approx(expected.item(), rel=0.05)
    assert all(gradient.isfinite().all() for gradient in gradients(model, trained).values())


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["eager", "inductor"])
def test_the_whole_model_under_torch_compile_infers_and_learns_as_it_does_without(backend):
    model = scrambled_model(num_hidden_layers=1, node_gradient_clip=0.05)
    batch = {**pair_batch(random_pairs()), "max_nodes": 2}
    noise = gumbel_noise(4, 2)
    torch.compiler.reset()

    def run(call):
        with torch.no_grad():
            model.eval()
            logits = call(**batch).logits
        model.train()
        return logits, gradients(model, call(**batch, gumbel_noise=noise).loss)

    torch.testing.assert_close(run(torch.compile(model, backend=backend)), run(model), **CLOSE)
