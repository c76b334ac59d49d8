"""Nodes that join earlier ones: against their reference, the five facts, and the turns that they take with paths."""

import json
import math
import random

import joins_reference as reference
import pytest
import torch
from transformers import AutoModelForSequenceClassification
from transformers.dynamic_module_utils import get_class_from_dynamic_module

from helpers import gradients, pair_batch, prompt_batch, scrambled_pointer_model, tiny_config
from search_transformer import SearchTransformerForCausalLM
from search_transformer.objectives import pointer_losses
from search_transformer.search.clauses import _openers, _paired
from search_transformer.search.rounding import Numbers, find_numbers
from search_transformer.search.turns import Turns
from search_transformer.search.words import TEXT_HASH, join_tokens, text_hash

CLOSE = {"atol": 2e-3, "rtol": 5e-3}
TEXTS = {1: "7", 10: ",", 11: ".", 12: "?", 13: ".", 14: "(", 15: ")"}
PROMPTS = [
    [3, 11, 4, 11, 3, 4, 5, 11, 5, 1, 6, 11, 7, 8, 11, 6, 3, 7, 11, 2, 7, 12],
    [14, 3, 1, 14, 4, 1, 14, 1, 15, 15, 14, 1, 1, 15, 15],
    [5],
    [15, 3, 10, 3, 14, 4, 10, 1, 15, 6, 10, 6, 14, 7, 10, 12, 7],
    [8, 4, 11, 3, 11, 3, 4, 11, 4, 5, 11, 5, 6, 11],
]
CPU = torch.device("cpu")


def joining_model(joins="always", **settings):
    model = scrambled_pointer_model(**{"joins": joins, "max_nodes": 40, "train_max_nodes": 40, **settings})
    for token, text in TEXTS.items():
        model.model.searcher.reading.spellings.pieces[token, :2] = torch.tensor([text_hash(text), 1])
    return model


def expected_tree(model, prompt, *settings, **more):
    return reference.search(model, prompt, [TEXTS.get(token, "word") for token in prompt], *settings, **more)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize(
    ("cap", "per_step", "threshold", "strategy"),
    [
        (40, 8, math.inf, "learned"),
        (40, 2, 0.4, "learned"),
        (5, 3, 1, "learned"),
        (1, 3, 1, "learned"),
        (40, 1, 1, "depth_first"),
    ],
)
@torch.no_grad()
def test_each_row_of_a_batch_is_searched_as_the_reference_searches_it_alone(side, cap, per_step, threshold, strategy):
    model = joining_model()
    options = {"nodes_per_step": per_step, "utility_threshold": threshold, "search_strategy": strategy}

    found = model.search(**prompt_batch(PROMPTS, side), max_nodes=cap, **options)

    for row, prompt in enumerate(PROMPTS):
        tree = expected_tree(model, prompt, cap, per_step, threshold, is_chain=strategy == "depth_first")
        assert found.num_nodes[row] == len(tree) - 1 <= cap
        assert found.steps[row, : len(tree)].tolist() == [node["step"] for node in tree]
        premises = [[each for each in node if each >= 0] for node in found.premises[row, : len(tree)].tolist()]
        assert premises == [node["premises"] for node in tree]
        assert found.parents[row, 1 : len(tree)].tolist() == [max(each, default=0) for each in premises[1:]]
        torch.testing.assert_close(found.nodes[row, : len(tree)], torch.stack([n["node"] for n in tree]), **CLOSE)
        assert found.utilities[row].nonzero().tolist() == [[len(tree) - 1]]
        torch.testing.assert_close(found.utilities[row].sum(), tree[-1]["utility"], **CLOSE)
    assert (found.premises.shape[2] > 1) == (cap > 1 and strategy == "learned")


def test_the_gradients_are_those_of_the_reference():
    model = joining_model().double().train()
    found = model.search(**prompt_batch(PROMPTS), max_nodes=40, node_selection="average")
    trees = [expected_tree(model, prompt, 40, 4, math.inf, in_training=True) for prompt in PROMPTS]

    own = gradients(model, found.nodes[range(len(PROMPTS)), found.num_nodes].sin().sum())
    expected = gradients(model, sum(tree[-1]["node"].sin().sum() for tree in trees))

    assert own["model.searcher.joins.expansion.by_word.weight"].any()
    torch.testing.assert_close(own, expected, **CLOSE)


def test_only_a_whole_word_under_100_is_a_number():
    texts, joins_left = ["0", "99", "100", "x", "7", "5", "7", "7"], [0, 0, 0, 0, 1, 0, 1, 0]
    spelled = torch.zeros(10, 1, len(texts), dtype=torch.long)
    spelled[TEXT_HASH], spelled[4], spelled[5] = torch.tensor([*map(text_hash, texts)]), torch.tensor(joins_left), 1

    tokens = join_tokens(spelled[0], torch.ones(1, len(texts), dtype=torch.bool), spelled)

    assert find_numbers(tokens, spelled).tolist() == [[0, 99, -1, -1, -1, -1, -1, 7]]


@torch.no_grad()
def test_a_node_near_a_number_is_read_as_that_number_and_an_unknown_one_as_nothing():
    numbers = Numbers(64)
    numbers.vectors.weight.copy_(torch.nn.functional.rms_norm(numbers.vectors.weight, [64]))
    exact = numbers.embed(torch.arange(10), torch.zeros(10, 64))
    nodes = exact + 0.3 * torch.randn_like(exact)

    torch.testing.assert_close(numbers.round(nodes, torch.ones(10)), exact, atol=0.05, rtol=0)
    assert not numbers.round(0 * nodes, torch.zeros(10)).any()


@pytest.mark.parametrize(
    ("prompt", "answer", "is_taught"),
    [
        ([14, 1, 1, 15], [1], True),
        ([14, 1, 1, 15], [3], False),
        ([14, 1, 15, 14, 1, 15], [1], False),
        ([1], [1], False),
    ],
)
def test_a_number_in_the_answer_is_taught_to_the_one_node_that_the_question_joins(
    prompt, answer, is_taught, monkeypatch
):
    model, batch = joining_model().train(), pair_batch([(prompt, answer)])

    def loss():
        torch.manual_seed(0)
        return model(**batch).loss.item()

    with_numbers = loss()
    monkeypatch.setattr(pointer_losses, "_NUMBER_WEIGHT", 0)

    assert (with_numbers > loss()) == is_taught


def test_brackets_are_paired_as_a_stack_pairs_them():
    rng = random.Random(0)
    rows = [rng.choices("()a", k=14) for _ in range(200)]
    opens, closes = _paired(*(torch.tensor([[each == mark for each in row] for row in rows]) for mark in "()"))

    for row, openers, is_paired in zip(rows, _openers(opens, closes).tolist(), (opens | closes).tolist(), strict=True):
        inside, pairs = reference.read_brackets(row)
        assert openers == [-1 if each is None else each for each in inside]
        assert is_paired == [each is not None for each in pairs]


def test_the_search_sees_the_prompt_and_never_the_answer():
    model = joining_model()
    first, second = (model(**pair_batch([(p, answer) for p in PROMPTS])) for answer in ([3, 15], [7, 14, 4]))

    torch.testing.assert_close(dict(first.search_output), dict(second.search_output))


@torch.no_grad()
def test_only_the_node_that_is_made_of_the_question_reaches_the_answer():
    model, batch = joining_model(), prompt_batch(PROMPTS[:1])
    found = model.search(**batch)
    before = model(**batch, search_output=found).logits

    found.nodes[:, :-1] = 0
    torch.testing.assert_close(model(**batch, search_output=found).logits, before)
    found.nodes[:, -1] = 0
    assert not torch.allclose(model(**batch, search_output=found).logits, before)


def test_a_saved_model_generates_the_same_with_and_without_a_cache(tmp_path):
    model, batch = joining_model("if_stalled"), prompt_batch(PROMPTS)
    model.model.searcher.turns.state.weight.data = torch.tensor([[9.5, 1.0, 1.9, 3.0]])
    model.save_pretrained(tmp_path)
    loaded = SearchTransformerForCausalLM.from_pretrained(tmp_path)
    options = {"max_new_tokens": 4, "num_beams": 2, "output_logits": True, "return_dict_in_generate": True}

    assert loaded.search(**batch).premises is not None
    cached, plain = loaded.generate(**batch, **options), model.generate(**batch, **options, use_cache=False)
    torch.testing.assert_close(cached.logits, plain.logits, atol=1e-3, rtol=1e-3)


def test_the_saved_code_and_a_classifier_join_too(tmp_path):
    model, batch = joining_model(), prompt_batch(PROMPTS)
    model.save_pretrained(tmp_path)
    saved = json.loads((tmp_path / "config.json").read_text())["auto_map"]["AutoModelForCausalLM"]

    remote = get_class_from_dynamic_module(saved, str(tmp_path)).from_pretrained(tmp_path)
    classifier = AutoModelForSequenceClassification.from_pretrained(tmp_path, num_labels=2).train()
    classifier(**batch, labels=torch.tensor([0, 1, 0, 1, 0])).loss.backward()

    torch.testing.assert_close(dict(remote.search(**batch)), dict(model.search(**batch)))
    assert all(weight.grad.isfinite().all() for weight in classifier.model.searcher.joins.transition.parameters())


@pytest.mark.parametrize("how", ["autocast", "bfloat16", "float16", "checkpointing"])
def test_training_gives_finite_gradients(how):
    model = joining_model().train()
    if how.endswith("float16"):
        model.to(getattr(torch, how))
    elif how == "checkpointing":
        model.activation_checkpointing_enable()

    with torch.autocast("cpu", enabled=how == "autocast"):
        loss = model(**pair_batch([(prompt, [3, 4]) for prompt in PROMPTS])).loss
    found = gradients(model, loss)

    assert found["model.searcher.joins.expansion.by_word.weight"].any()
    assert all(each.isfinite().all() for each in found.values())


def test_max_depth_bounds_a_proof():
    assert joining_model(max_depth=2).search(**prompt_batch(PROMPTS), utility_threshold=9).steps.max() == 2


def turns_at(clock, of_paths, of_joins, recent_gain=0.0):
    turns = Turns()
    turns.state.weight.data = torch.tensor([[clock, 2.0 * of_paths, 2.0 * of_joins, (of_paths - recent_gain) / 0.15]])
    return turns


@pytest.mark.parametrize(
    ("state", "in_training", "in_eval", "ticks"),
    [
        ((1, 0.5, 0), False, False, True),
        ((1, 0.5, 0, 0.2), False, False, True),
        ((3.8, 0.5, 0), False, False, True),
        ((3.8, 0.5, 0, 0.2), False, False, False),
        ((18.8, 0.55, 0.5, 0.2), False, False, False),
        ((4.5, 0.9, 0), False, False, False),
        ((4.5, 0.5, 0.2), True, False, True),
        ((6, 0.5, 0.9), True, True, False),
        ((12, 0.5, 0.55), False, True, True),
        ((12, 0.5, 0.7), True, True, False),
        ((20, 0.5, 0.5), True, False, True),
        ((20, 0.7, 0.5), False, False, False),
    ],
)
def test_paths_and_joins_take_turns_until_one_has_learned(state, in_training, in_eval, ticks):
    turns = turns_at(*state)

    loss = turns.loss(torch.tensor([True, True])).sum()
    clock, *accuracies, slow = torch.autograd.grad(loss, turns.state.weight)[0][0].tolist()

    assert (turns.is_joining(CPU), loss.item(), clock < 0) == (in_training, 0, ticks)
    assert [each < 0 for each in accuracies] == [not in_training, in_training]
    assert (slow < -1e-6) == (len(state) == 4)
    assert turns.eval().is_joining(CPU) == in_eval


@pytest.mark.parametrize("clock", [1.0, 5.0])
def test_a_turn_of_one_leaves_the_weights_of_the_other_alone(clock):
    model = joining_model("if_stalled").train()
    model.model.searcher.turns = turns_at(clock, 0.5, 0.5)

    model(**pair_batch([(prompt, [3, 4]) for prompt in PROMPTS])).loss.backward()

    moved = {name for name, weight in model.model.searcher.named_parameters() if weight.grad is not None}
    assert any(name.startswith("joins.") and "shares" not in name for name in moved) == (clock == 5)
    assert any(name.startswith(("transition.", "reading.", "mixture.write")) for name in moved) == (clock == 1)


def test_a_frozen_search_keeps_its_joins_and_its_turn():
    searcher = joining_model("if_stalled").freeze("expansion", "transition").model.searcher

    trained = [name for name, weight in searcher.named_parameters() if weight.requires_grad]
    assert all("mixture" in name for name in trained if name.startswith(("joins.", "turns.")))


@pytest.mark.parametrize("settings", [{}, {"action_space": "pointer", "backbone_name": "gpt2"}])
def test_only_a_pointer_search_with_no_backbone_joins(settings):
    with pytest.raises(ValueError, match="Leave `joins` out"):
        tiny_config(joins="always", **settings)
