"""The pointer search against its reference, and the five facts."""

import math
from types import SimpleNamespace

import pointer_reference as reference
import pytest
import torch

from helpers import MARKER, gradients, pair_batch, prompt_batch, scrambled_pointer_model
from search_transformer.objectives.pointer_losses import _share_loss, settling_step
from search_transformer.search import links

CLOSE = {"atol": 2e-4, "rtol": 2e-3}


@pytest.fixture
def pairs():
    """Few words, so that they repeat. One prompt is longer than both ends of a question, and one is a single token."""
    lengths = (9, 2), (40, 3), (1, 1), (14, 4)
    return [tuple(torch.randint(1, 12, (count,)).tolist() for count in pair) for pair in lengths]


def assert_is_tree(found, row, tree):
    count = len(tree)
    assert found.num_nodes[row] == count - 1
    for field, name in {"positions": "position", "parents": "parent", "steps": "step"}.items():
        assert found[field][row].tolist() == [node[name] for node in tree] + [-1] * (found.nodes.shape[1] - count)
    for field, name in {"nodes": "node", "path_log_probs": "log_prob", "utilities": "utility"}.items():
        torch.testing.assert_close(found[field][row, :count], torch.stack([node[name] for node in tree]), **CLOSE)
        assert not found[field][row, count:].any()


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize(
    ("per_step", "threshold", "strategy"),
    [
        (3, math.inf, "learned"),
        (4, 2.5, "learned"),
        (1, 3, "learned"),
        (1, math.inf, "depth_first"),
        (64, 99, "learned"),
    ],
)
@torch.no_grad()
def test_each_row_of_a_batch_is_searched_as_the_reference_searches_it_alone(pairs, side, per_step, threshold, strategy):
    model, prompts = scrambled_pointer_model(), [prompt for prompt, _ in pairs]
    options = {"nodes_per_step": per_step, "utility_threshold": threshold, "search_strategy": strategy}
    cap = 50 if per_step == 64 else 11

    found = model.search(**prompt_batch(prompts, side), max_nodes=cap, **options)

    assert len(set(found.num_nodes.tolist())) > 1
    for row, prompt in enumerate(prompts):
        tree = reference.search(model, prompt, cap, per_step, threshold, goes_back=strategy == "learned")
        assert_is_tree(found, row, tree)
        assert found.token_ids[row, 1 : len(tree)].tolist() == [prompt[node["position"]] for node in tree[1:]]


@torch.no_grad()
def test_sentences_lists_and_questions_are_read_as_the_reference_reads_them():
    def words(count):
        return torch.randint(1, 10, (count,)).tolist()

    model, (comma, stop, asks) = scrambled_pointer_model(max_position_embeddings=128), ([10], [11], [12])
    prompts = [
        words(40),
        words(45) + stop + words(9) + comma + words(3) + stop + words(36),
        words(20) + stop + words(36) + asks + words(20) + stop,
        words(6) + asks + words(8) + comma + words(9) + comma + words(2) + asks + words(4),
        (words(12) + comma) * 5 + words(3) + stop + words(2) + comma + words(2) + asks + words(5),
    ]

    found = model.search(**prompt_batch(prompts), max_nodes=8, utility_threshold=math.inf)

    for row, prompt in enumerate(prompts):
        assert_is_tree(found, row, reference.search(model, prompt, 8, 4))


@pytest.mark.parametrize(
    ("block_type", "mixing", "has_table"),
    [("gpt_neox", 0, True), ("llama", 3, True), ("gpt2", 0, True), ("gpt_neox", 0, False)],
)
def test_training_equals_the_reference_on_trees_logits_and_gradients(pairs, block_type, mixing, has_table, monkeypatch):
    monkeypatch.setattr(links, "_MOST_CELLS", links._MOST_CELLS * has_table)
    model = scrambled_pointer_model(block_type=block_type, output_mixing_width=mixing).train()
    noise = torch.distributions.Gumbel(0.0, 1.0).sample((len(pairs), 3, 40))

    output = model(**pair_batch(pairs), gumbel_noise=noise, max_nodes=11)

    total = 0
    for row, (prompt, answer) in enumerate(pairs):
        tree = reference.search(model, prompt, 11, 4, noise=noise[row])
        assert_is_tree(output.search_output, row, tree)
        expected = reference.answer_log_probs(model, prompt, answer, tree)
        torch.testing.assert_close(output.logits[row, len(prompt) - 1 :][: len(answer)], expected, **CLOSE)
        total = total - expected[range(len(answer)), answer].sum()
    total = total / sum(len(answer) for _, answer in pairs)
    torch.testing.assert_close(output.lm_loss, total, **CLOSE)
    expected = gradients(model, total)
    assert all(expected[name].any() for name in expected if ".links." in name or name.endswith("policy.weight"))
    torch.testing.assert_close(gradients(model, output.lm_loss), expected, **CLOSE)


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_batch_has_the_loss_and_the_gradient_of_its_rows_alone(pairs, side):
    model = scrambled_pointer_model(train_node_selection="average").train()
    tokens = sum(len(answer) for _, answer in pairs)

    together = model(**pair_batch(pairs, side)).loss
    apart = sum(model(**pair_batch([pair]), num_items_in_batch=tokens).loss for pair in pairs)

    torch.testing.assert_close(together, apart, **CLOSE)
    torch.testing.assert_close(gradients(model, together), gradients(model, apart), **CLOSE)


@torch.no_grad()
def test_the_search_and_the_first_answer_token_never_see_the_answer(pairs):
    model = scrambled_pointer_model(output_mixing_width=3)
    others = [(prompt, [prompt[0]] * len(answer)) for prompt, answer in pairs]

    first, second = (model(**pair_batch(rows)) for rows in (pairs, others))

    torch.testing.assert_close(dict(first.search_output), dict(second.search_output), atol=0, rtol=0)
    for row, (prompt, _) in enumerate(pairs):
        torch.testing.assert_close(first.logits[row, : len(prompt)], second.logits[row, : len(prompt)])


@torch.no_grad()
def test_a_pair_sees_no_other_pair():
    model, ids = scrambled_pointer_model(), torch.randint(1, 12, (1, 9))
    searcher = model.model.searcher
    _, memory = searcher.plant(model.model.embed_tokens(ids), ids > 0, ids)
    nodes, actions = torch.randn(2, 1, 3, model.config.node_width)

    together = searcher.transition.next_nodes(memory.transition, nodes, actions)

    alone = searcher.transition.next_nodes(memory.transition, nodes[:, 1:2], actions[:, 1:2])
    torch.testing.assert_close(together[:, 1:2], alone)


@pytest.mark.parametrize("options", [{}, {"use_cache": False}, {"cache_implementation": "static"}], ids=str)
@pytest.mark.parametrize(("marker", "mixing"), [([], 0), ([], 1), ([MARKER], 0), ([MARKER], 3)], ids=str)
@torch.no_grad()
def test_generate_gives_the_logits_that_training_scored(pairs, options, marker, mixing):
    model, prompts = scrambled_pointer_model(output_mixing_width=mixing), [prompt for prompt, _ in pairs]
    inputs = prompt_batch([prompt + marker for prompt in prompts])

    output = model.generate(**inputs, max_new_tokens=4, output_logits=True, return_dict_in_generate=True, **options)

    for row, prompt in enumerate(prompts):
        scored = model(**pair_batch([(prompt, output.sequences[row, -4:].tolist())])).logits[0, -5:-1]
        torch.testing.assert_close(torch.stack(output.logits, dim=1)[row], scored, **CLOSE)


@pytest.mark.parametrize("mixing", [0, 3])
def test_beams_with_a_cache_equal_those_without(pairs, mixing):
    model, inputs = scrambled_pointer_model(output_mixing_width=mixing), prompt_batch([prompt for prompt, _ in pairs])
    options = {"max_new_tokens": 4, "num_beams": 3, "num_return_sequences": 2}

    assert model.generate(**inputs, **options).equal(model.generate(**inputs, **options, use_cache=False))


@pytest.mark.parametrize("mixing", [0, 3])
@torch.no_grad()
def test_a_cropped_cache_goes_on_with_other_tokens_and_skips_their_padding(mixing):
    model, (ids, other) = scrambled_pointer_model(output_mixing_width=mixing), torch.randint(1, 12, (2, 2, 12))
    cache = model(ids, prompt_length=8, use_cache=True).cache
    real = torch.tensor([[1, 1, 1], [1, 0, 1]]).bool()

    cache.crop(-3)
    logits = model(other[:, :3], torch.cat([ids[:, :9] > 0, real], dim=1), cache=cache).logits

    for row, kept in enumerate(real):
        whole = model(torch.cat([ids[row, :9], other[row, :3][kept]])[None], prompt_length=8)
        torch.testing.assert_close(logits[row, kept], whole.logits[0, 9:], **CLOSE)


@torch.no_grad()
def test_the_answer_follows_the_nodes_that_are_given():
    model, (ids, other) = scrambled_pointer_model(), torch.randint(1, 12, (2, 1, 9))

    own, given, swapped, none = (
        model(ids, logits_to_keep=1, **options).logits
        for options in (
            {},
            {"search_output": model.search(ids)},
            {"search_output": model.search(other)},
            {"max_nodes": 0},
        )
    )

    torch.testing.assert_close(own, given)
    assert (own - swapped).abs().max() > 0.01
    torch.testing.assert_close(none.logsumexp(dim=-1), torch.zeros(1, 1), atol=1e-4, rtol=0)
    assert (own - none).abs().max() > 0.01


@torch.no_grad()
def test_a_place_gets_a_fifth_node_only_from_a_likelier_path_so_the_search_ends():
    found = scrambled_pointer_model().search(torch.randint(1, 12, (6, 30)), max_nodes=4096, utility_threshold=math.inf)

    assert 30 < found.num_nodes.max() < 6 * 30
    for positions, log_probs in zip(found.positions, found.path_log_probs, strict=True):
        for visits in (log_probs[positions == place] for place in range(30)):
            assert (visits[4:] > visits.cummax(dim=0).values[3:-1]).all()


@torch.no_grad()
def test_training_gives_overtime_to_a_trusted_search_on_a_likely_path_that_has_no_answer():
    model, ids = (
        scrambled_pointer_model(train_node_selection="average", nodes_per_step=6).train(),
        torch.tensor([[3, 4] * 3]),
    )
    searcher = model.model.searcher

    def steps(trust=1.0, utility=-20.0, stop=-50.0, **options):
        searcher.progress.weight[0, 1], searcher.transition.utility.bias[0] = trust, utility
        searcher.expansion.policy.bias[-3] = stop
        return model.search(ids, **options).steps[0].bincount()[1:].tolist()

    assert steps() == [6] * 2 + [4] * 12
    assert steps(utility=-3.5) == [6] * 2  # twelve utilities of about 0.03 are a fair chance, though far from U
    assert steps(trust=0.0) == steps(utility=20.0) == steps(stop=80.0) == steps(max_nodes=12) == [6] * 2


@pytest.mark.parametrize(
    ("shares", "best"),
    [
        ([[1.0, 0.0, 0.0]], 0.999),
        ([[0.5, 0.5, 0.0]], 0.5),
        ([[1.0, 0.0, 0.0], [0.0, 0.0, 0.0]], 1 / 6),
        ([[0.2, 0.0, 0.8]], 0.999),
        ([[0.05, 0.0, 0.95]], 0.01),
    ],
    ids=["sure", "shared", "a gamble", "found again later", "hardly found"],
)
def test_the_best_utility_of_the_first_of_three_nodes_in_two_steps(shares, best):
    def loss(utility):
        steps = torch.tensor([[1, 1, 2]])
        found = SimpleNamespace(utilities=torch.tensor([[utility, 0.5, 0.5]]), node_mask=steps > 0, steps=steps)
        return _share_loss(found, torch.tensor(shares)).sum()

    assert min(torch.linspace(0.001, 0.999, 201), key=loss) == pytest.approx(best, abs=0.005)


@pytest.mark.parametrize(("so_far", "step"), [([7, 7, 7], 1), ([2, 7, 7], 2), ([7, 2, 7], 3), ([2, 2, 2], 4)])
def test_the_answer_settles_once_no_later_step_changes_a_token_that_counts(so_far, step):
    tokens = torch.tensor([[[7, 1], *([token, 5] for token in so_far)]])
    growing = SimpleNamespace(searched=torch.nn.functional.one_hot(tokens))

    assert settling_step(growing, torch.tensor([[True, False]])) == step


@torch.no_grad()
def test_the_utilities_are_taught_to_reach_one_and_not_before_the_answer_settles(monkeypatch):
    model, prompts = scrambled_pointer_model(train_max_nodes=24), torch.randint(1, 12, (24, 20))
    options, seen = {"max_nodes": 24, "utility_threshold": math.inf}, []
    found = model.search(prompts, **options)
    # With the search in the lead, the logits show its own answer.
    model.model.searcher.mixture.lead.bias += 100
    answers = torch.stack(
        [model(prompts, **options | {"max_nodes": 4 * steps}).logits[:, -1].argmax(dim=-1) for steps in range(1, 7)]
    )
    monkeypatch.setattr(
        "search_transformer.objectives.pointer_losses._share_loss",
        lambda _, targets: seen.append(targets) or targets.sum(dim=1),
    )

    model(**pair_batch(list(zip(prompts.tolist(), answers[-1, :, None].tolist(), strict=True))), **options)

    last_wrong = ((answers != answers[-1]) * torch.arange(1, 7)[:, None]).amax(dim=0)
    assert last_wrong.any()
    assert torch.equal(seen[0] > 0, found.steps > last_wrong[:, None])
    torch.testing.assert_close(seen[0].sum(dim=1), torch.ones(24))


@torch.no_grad()
def test_a_path_far_less_likely_than_a_possible_answer_is_followed_only_under_a_high_threshold():
    model, ids = scrambled_pointer_model(), torch.randint(1, 12, (1, 30))
    best = model.search(ids).path_log_probs[0, 1]
    model.model.searcher.transition.predict_utility = lambda _, log_probs: 0.2 * (log_probs == best)

    def least_likely(threshold):
        return model.search(ids, max_nodes=4096, utility_threshold=threshold).path_log_probs.min()

    assert least_likely(math.inf) < best - math.log(100) <= least_likely(1)


def test_a_weight_follows_the_trust_and_leaves_the_loss_as_it_is(pairs):
    model, batch = scrambled_pointer_model(train_node_selection="average").train(), pair_batch(pairs)
    progress, slopes, losses = model.model.searcher.progress.weight, [], []
    for value in (0.0, 1.0):
        progress.data[0, 1] = value
        losses.append(model(**batch, max_nodes=12).loss)
        slopes.append(gradients(model, losses[-1])["model.searcher.progress.weight"][0, 1])

    assert slopes[0] < 0 < slopes[1] and losses[0] == losses[1]


def test_a_search_that_waits_makes_one_node_and_gives_the_guess_the_gradient_that_a_whole_tree_would(pairs):
    model = scrambled_pointer_model(train_node_selection="average").train()
    searcher = model.model.searcher
    searcher.progress.weight.data.zero_()
    # These two learn how often the search is right, which depends on its nodes.
    searcher.mixture.forecast.requires_grad_(False)
    searcher.progress.requires_grad_(False)
    searcher.mixture.forecast.weight.data.zero_()

    short, whole = (model(**pair_batch(pairs), skip_logits=skips) for skips in (True, False))

    assert (short.search_output.num_nodes.max(), whole.search_output.num_nodes.max()) == (1, 12)
    torch.testing.assert_close(gradients(model, short.loss), gradients(model, whole.loss), **CLOSE)
    model.zero_grad()
    model(**pair_batch(pairs), skip_logits=True).loss.backward()
    assert all(weight.grad is not None for weight in searcher.expansion.parameters())


def test_each_word_learns_its_usual_number_of_mentions():
    model = scrambled_pointer_model().train()
    batch, salience = pair_batch([([3, 3, 3, 4], [5]), ([3, 6], [5])]), model.model.searcher.expansion.salience
    optimizer = torch.optim.SGD(salience.parameters(), lr=300)

    for _ in range(12):
        optimizer.zero_grad()
        model(**batch).loss.backward()
        optimizer.step()

    usual = 4 * salience.usual_mentions.weight[3:7, 0].detach()
    torch.testing.assert_close(usual, torch.tensor([2, 0.5, 0, 0.5]), atol=0.01, rtol=0)


@torch.no_grad()
def test_no_node_lies_deeper_than_max_depth():
    ids, depths = torch.randint(1, 12, (1, 30)), {}
    for limit in (2, None):
        found = scrambled_pointer_model(max_depth=limit).search(
            ids, search_strategy="depth_first", utility_threshold=math.inf
        )
        depths[limit] = [0]
        for parent in found.parents[0, 1:]:
            depths[limit].append(depths[limit][parent] + 1)

    assert max(depths[2]) == 2 < max(depths[None])
