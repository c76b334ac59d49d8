"""The search over facts beside its reference, and the five things that always hold."""

import math
import random

import pytest
import torch

import pointer_reference as reference
from helpers import (
    MARKER,
    QUESTION_MARK,
    STOP,
    gradients,
    pair_batch,
    prompt_batch,
    scrambled_pointer_model,
    toy_tokenizer,
)
from search_transformer import SearchOutput

CLOSE = {"atol": 2e-4, "rtol": 2e-3}
READS_PROMPT = {"output_mixing_width": 3, "num_hidden_layers": 2}
each_output = pytest.mark.parametrize("settings", [{}, READS_PROMPT], ids=["nodes alone", "with the prompt"])


def random_rows(seed=0):
    """Short facts and long ones, words of several tokens, and answers that copy some. One prompt has no word."""
    rng, pairs = random.Random(seed), [([STOP], [3, 20])]
    words = [[1], [2], [5], [3], [4], [6], [15], [16], [1, 7], [1, 7, 8], [3, 8]]
    for lengths in ([3, 2, 4, 3, 2], [2, 11, 18, 3], [4], [2] * 12):
        facts = [rng.choices(words, k=length) for length in lengths]
        asking = rng.randrange(len(facts) + 1)
        ends = [QUESTION_MARK if index == asking else STOP for index in range(len(facts))]
        prompt = [token for fact, end in zip(facts, ends, strict=True) for word in [*fact, [end]] for token in word]
        pairs.append((prompt, [token for word in [*facts[-1][:2], [9], [1, 7, 8], [20]] for token in word]))
    return pairs


def model_for_rows(**settings):
    model = scrambled_pointer_model(**{"max_position_embeddings": 128, "link_window": 3, **settings})
    model.read_vocabulary(toy_tokenizer(), ["al"] * 10, ["di"] * 10)
    return model


def noise_for(pairs):
    return torch.distributions.Gumbel(0.0, 1.0).sample((len(pairs), 30, 16))


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize(
    ("per_step", "threshold", "strategy"),
    [(3, math.inf, "learned"), (20, math.inf, "learned"), (2, 1.0, "learned"), (1, math.inf, "depth_first")],
)
@torch.no_grad()
def test_each_row_of_a_batch_is_searched_as_the_reference_searches_it_alone(side, per_step, threshold, strategy):
    model, prompts = model_for_rows(train_max_depth=3, pronouns="wab"), [prompt for prompt, _ in random_rows()]
    noise, options = noise_for(prompts), {"max_nodes": 30, "nodes_per_step": per_step, "utility_threshold": threshold}

    found = model.search(
        **prompt_batch(prompts, side), **options, search_strategy=strategy, node_selection="sample", gumbel_noise=noise
    )

    assert len(found.num_nodes.unique()) > 2
    for row, prompt in enumerate(prompts):
        words, nodes = reference.search(model, prompt, **options, noise=noise[row], depth_first=strategy != "learned")
        own = [each[row, found.node_mask[row]][1:].tolist() for each in (found.facts, found.steps, found.utilities)]
        assert list(zip(*own[:2], strict=True)) == [node[:2] for node in nodes]
        assert own[2] == pytest.approx([node[2] for node in nodes], abs=1e-3)
        states = found.word_states[row, found.word_places[row] >= 0]
        torch.testing.assert_close(states, torch.stack([word.state for word in words]), **CLOSE)


@pytest.mark.parametrize(
    "settings",
    [
        {"train_max_depth": 2},
        {"pronouns": "cy wab"},
        {"pronouns": "", "num_offsets": 0},
        {"searches_forward": True, "num_angles": 3},
        READS_PROMPT,
        {"block_type": "llama", "num_key_value_heads": 2, "node_size": 8, "output_reads_prompt": True},
        {"block_type": "gpt2", "num_attention_heads": 2, "link_length": 2, "attention_reach": 2},
        {"num_hidden_layers": 2, "hidden_size": 32, "num_attention_heads": 8},
    ],
    ids=str,
)
def test_training_equals_the_reference_on_the_loss_and_its_gradient(settings):
    model, pairs = model_for_rows(**settings).train(), random_rows(1)
    noise, options = noise_for(pairs), {"max_nodes": 8, "nodes_per_step": 2, "utility_threshold": math.inf}

    loss = model(**pair_batch(pairs), **options, gumbel_noise=noise).lm_loss

    expected = 0
    for (prompt, answer), own_noise in zip(pairs, noise, strict=True):
        words, _ = reference.search(model, prompt, **options, noise=own_noise)
        expected = expected - reference.answer_log_prob(model, prompt, words, answer)
    expected = expected / sum(len(answer) for _, answer in pairs)
    torch.testing.assert_close(loss, expected, **CLOSE)
    torch.testing.assert_close(gradients(model, loss), gradients(model, expected), **CLOSE)


@each_output
@pytest.mark.parametrize("side", ["left", "right"])
def test_a_batch_has_the_loss_and_the_gradient_of_its_rows_alone(settings, side):
    model, pairs = model_for_rows(**settings).train(), random_rows()
    noise, tokens = noise_for(pairs), sum(len(answer) for _, answer in pairs)

    together = model(**pair_batch(pairs, side), gumbel_noise=noise).loss
    apart = sum(
        model(**pair_batch([pair]), gumbel_noise=noise[[row]], num_items_in_batch=tokens).loss
        for row, pair in enumerate(pairs)
    )

    torch.testing.assert_close(together, apart, **CLOSE)
    torch.testing.assert_close(gradients(model, together), gradients(model, apart), **CLOSE)


@each_output
@torch.no_grad()
def test_the_search_never_sees_the_answer_and_the_ot_never_a_later_token(settings):
    model, pairs = model_for_rows(**settings), random_rows()[1:]
    changed = [(prompt, [answer[0], *[4] * (len(answer) - 1)]) for prompt, answer in pairs]

    first, second = (model(**pair_batch(each)) for each in (pairs, changed))

    alone = model.search(**prompt_batch([prompt for prompt, _ in pairs]))
    torch.testing.assert_close(dict(first.search_output), dict(alone), rtol=0, atol=0)
    for row, (prompt, _) in enumerate(pairs):
        end = len(prompt) + 1
        torch.testing.assert_close(first.logits[row, :end], second.logits[row, :end], **CLOSE)
        assert not torch.allclose(first.logits[row, end + 1], second.logits[row, end + 1], atol=1e-2)


@torch.no_grad()
def test_a_node_sees_the_nodes_that_share_a_word_with_it_and_no_other():
    model = model_for_rows(max_depth=2, nodes_per_step=8)

    def states(word):
        """Of `al cy`, which shares no word with the fact that has `word`, and of `di wab`, which shares one."""
        ids = torch.tensor([[1, 4, QUESTION_MARK, 1, 3, STOP, 4, 16, STOP, 4, word, 16, STOP, 6, STOP]])
        found = model.search(ids, utility_threshold=math.inf)
        assert found.word_places[0, :4].tolist() == [0, 1, 2, 3]
        return found.word_states[0, :2], found.word_states[0, 2:4]

    (unlinked, linked), (unlinked_after, linked_after) = states(17), states(18)

    torch.testing.assert_close(unlinked, unlinked_after, rtol=0, atol=1e-6)
    assert not torch.allclose(linked, linked_after, atol=1e-5)


@each_output
@pytest.mark.parametrize("options", [{}, {"use_cache": False}, {"cache_implementation": "static"}], ids=str)
@pytest.mark.parametrize("marker", [[], [MARKER]], ids=["bare", "marked"])
@torch.no_grad()
def test_generate_gives_the_logits_that_training_scored(settings, options, marker):
    model, prompts = model_for_rows(**settings), [prompt for prompt, _ in random_rows()]
    inputs = prompt_batch([prompt + marker for prompt in prompts])

    output = model.generate(**inputs, max_new_tokens=6, output_logits=True, return_dict_in_generate=True, **options)

    pairs = list(zip(prompts, output.sequences[:, -6:].tolist(), strict=True))
    scored = model(**pair_batch(pairs, "left")).logits[:, -7:-1]
    torch.testing.assert_close(torch.stack(output.logits, dim=1), scored, **CLOSE)


@each_output
@torch.no_grad()
def test_the_loss_is_that_of_the_logits_and_a_row_is_correct_if_they_say_so(settings):
    # `generate` would pass over a marker, even where it is the likeliest token.
    model, prompts = model_for_rows(**settings, prompt_end_token_id=None), [prompt for prompt, _ in random_rows()]
    answers = model.generate(**prompt_batch(prompts), max_new_tokens=3)[:, -3:].tolist()
    answers[1][2] = 21 if answers[1][2] == 20 else 20
    batch = pair_batch(list(zip(prompts, answers, strict=True)))

    output = model(**batch)

    expected = torch.nn.functional.nll_loss(output.logits[:, :-1].mT, batch["labels"][:, 1:])
    torch.testing.assert_close(output.lm_loss, expected, **CLOSE)
    assert output.answer_correct.tolist() == [True, False, True, True, True]


@each_output
def test_beams_with_a_cache_equal_those_without(settings):
    model, inputs = model_for_rows(**settings), prompt_batch([prompt for prompt, _ in random_rows()])
    options = {"num_beams": 3, "num_return_sequences": 2, "max_new_tokens": 5}

    assert model.generate(**inputs, **options).equal(model.generate(**inputs, **options, use_cache=False))


@each_output
@torch.no_grad()
def test_a_cropped_cache_goes_on_in_the_middle_of_a_word_and_skips_padding(settings):
    model, prompt = model_for_rows(**settings), [1, 7, 8, 3, STOP, 3, 1, 7, 8, QUESTION_MARK]
    cache = model(torch.tensor([[*prompt, 1, 4]]), prompt_length=len(prompt), use_cache=True).cache
    cache.crop(-1)

    logits = model(torch.tensor([[7, 0, 8]]), torch.tensor([[1, 0, 1]]), cache=cache).logits

    whole = model(torch.tensor([[*prompt, 1, 7, 8]]), prompt_length=len(prompt)).logits
    torch.testing.assert_close(logits[0, [0, 2]], whole[0, -2:], **CLOSE)
    assert logits[0, 0].argmax() == 8


@each_output
@torch.no_grad()
def test_a_row_that_is_padded_after_its_end_is_not_read_and_changes_no_other(settings):
    model, prompts = model_for_rows(**settings, eos_token_id=20, pad_token_id=0), [row for row, _ in random_rows()[:3]]
    answers, rows_read = [[20, 0, 0, 0], [0, 1, 7, 8], [4, 20, 0, 0]], []
    cache = model(**prompt_batch(prompts), use_cache=True).cache
    scored = model(**pair_batch(list(zip(prompts, answers, strict=True)), "left")).logits[:, -4:]
    model.model.searcher.reader.inputs.register_forward_pre_hook(lambda _, args: rows_read.append(len(args[0])))

    logits = torch.cat([model(column[:, None], cache=cache).logits for column in torch.tensor(answers).T], dim=1)

    is_live = torch.tensor([[1, 0, 0, 0], [1, 1, 1, 1], [1, 1, 0, 0]], dtype=torch.bool)
    torch.testing.assert_close(logits[is_live], scored[is_live], **CLOSE)
    assert rows_read == [3, 2, 1, 1]


@torch.no_grad()
def test_the_ot_reads_the_nodes_that_it_is_given():
    model, inputs = model_for_rows(), prompt_batch([prompt for prompt, _ in random_rows()[1:]])
    found = model.search(**inputs)
    moved = SearchOutput(**{**found, "word_states": found.word_states + (found.word_nodes > 0)[..., None]})
    hidden = SearchOutput(**{**found, "node_mask": found.node_mask & (found.steps < 2)})

    own, given, *others = (model.model(**inputs, search_output=each)[0][:, -1] for each in (None, found, moved, hidden))

    torch.testing.assert_close(own, given)
    assert all((own - other).abs().max() > 0.01 for other in others)


@torch.no_grad()
def test_the_tree_is_in_order_and_each_node_stands_on_a_word_of_its_fact():
    model, prompts = model_for_rows(max_depth=3), [prompt for prompt, _ in random_rows()]

    found = model.search(**prompt_batch(prompts), utility_threshold=math.inf, max_nodes=99)

    assert found.steps.max() == 3 and (found.premises > 0).any()
    for row, node in (found.steps > 0).nonzero().tolist():
        sources = [found.parents[row, node], *found.premises[row, node][found.premises[row, node] >= 0]]
        assert all(found.steps[row, source] < found.steps[row, node] for source in sources)
        position, lexicon = int(found.positions[row, node]), model.lexicon()
        start, end = lexicon.read(prompts[row], model.config.fact_length).facts[found.facts[row, node], 2:]
        assert start < len("".join(lexicon.pieces(prompts[row][: position + 1]))) <= end
        assert found.token_ids[row, node] == prompts[row][position]


def test_the_utilities_learn_from_their_own_loss_which_teaches_nothing_else():
    model = model_for_rows().train()

    slopes = gradients(model, model(**pair_batch(random_rows())).utility_loss)

    assert {name.split(".")[3] for name, slope in slopes.items() if slope.any()} == {"utility"}


@pytest.mark.parametrize(("max_nodes", "is_capped"), [(2, True), (500, False)])
def test_generate_says_when_the_cap_and_not_the_search_has_ended_it(max_nodes, is_capped, warnings_log):
    model = model_for_rows(max_nodes=max_nodes, utility_threshold=100.0)

    model.generate(torch.tensor([random_rows()[1][0]]), max_new_tokens=1)

    assert ("1 of 1 searches were stopped by `max_nodes`" in warnings_log.text) == is_capped
