import math

import pytest
import torch
from transformers import DynamicCache, GenerationConfig

from helpers import MARKER, prompt_batch, random_pairs, scrambled_model, watch_searches
from search_transformer import SearchOutput


@pytest.fixture
def model():
    return scrambled_model()


@pytest.fixture
def inputs():
    return prompt_batch([prompt for prompt, _ in random_pairs()])


def first_logits(model, inputs, **options):
    return model.generate(
        **inputs, max_new_tokens=1, output_logits=True, return_dict_in_generate=True, **options
    ).logits[0]


@pytest.fixture
def searches(monkeypatch):
    return watch_searches(monkeypatch)


@pytest.mark.parametrize(
    "options", [{}, {"num_beams": 3, "num_return_sequences": 2}, {"do_sample": True, "num_return_sequences": 3}]
)
def test_generate_searches_once_and_gives_the_same_tokens_without_a_cache(model, inputs, options, searches):
    def generate(use_cache):
        torch.manual_seed(1)
        return model.generate(**inputs, max_new_tokens=5, use_cache=use_cache, **options)

    cached = generate(True)
    assert len(searches) == 1
    assert searches[0][0].node_selection == ("sample" if options.get("do_sample") else "argmax")
    assert torch.equal(cached, generate(False))
    assert len(searches) == 2


def test_generate_answers_from_the_nodes_that_it_is_handed(model, inputs, searches):
    found = model.search(**inputs)
    swapped = SearchOutput(**{name: tensor.roll(1, dims=0) for name, tensor in found.items()})
    own = first_logits(model, inputs)
    searches.clear()

    torch.testing.assert_close(first_logits(model, inputs, search_output=found), own)
    assert ((first_logits(model, inputs, search_output=swapped) - own).abs().amax(dim=1) > 1e-2).all()
    assert searches == []


def test_knobs_come_from_the_call_then_the_generation_configs_then_the_config(model, inputs, tmp_path, searches):
    model.generation_config.utility_threshold, model.generation_config.max_nodes = math.inf, 2
    model.save_pretrained(tmp_path)
    model = type(model).from_pretrained(tmp_path)

    model.generate(**inputs, max_new_tokens=1)
    model.search(**inputs)
    model(**inputs)
    model.generate(**inputs, generation_config=GenerationConfig(max_new_tokens=1, max_nodes=3))
    model.generate(**inputs, max_new_tokens=1, max_nodes=4)
    del model.generation_config.max_nodes
    model.generate(**inputs, max_new_tokens=1)

    assert [found.num_nodes.unique().tolist() for _, found in searches] == [[2], [2], [2], [3], [4], [5]]


def test_generate_uses_the_test_time_search_in_training_mode_and_leaves_the_mode_alone(model, inputs):
    expected = first_logits(model, inputs)
    model.train().model.output.eval()

    torch.testing.assert_close(first_logits(model, inputs), expected)
    assert model.training and not model.model.output.training


def test_generate_continues_an_answer_that_has_begun(model):
    whole = model.generate(torch.tensor([[3, 4, 5]]), max_new_tokens=5)
    begun = whole[0, 3:5].tolist()

    assert torch.equal(model.generate(whole[:, :5], prompt_length=3, max_new_tokens=3), whole)
    assert torch.equal(model.generate(torch.tensor([[3, 4, 5, MARKER, *begun]]), max_new_tokens=3)[0, 4:], whole[0, 3:])


def test_the_marker_is_never_generated(model, inputs):
    model.lm_head.register_forward_hook(lambda _, args, logits: logits.index_fill(-1, torch.tensor(MARKER), 1e4))

    assert MARKER not in model.generate(**inputs, max_new_tokens=3)
    assert (model.generate(**inputs, max_new_tokens=3, suppress_tokens=list(range(1, MARKER)))[:, -3:] == 0).all()


def test_padding_is_inferred_when_there_is_no_mask(model, inputs):
    options = {"max_new_tokens": 3, "pad_token_id": 0}

    assert torch.equal(model.generate(inputs["input_ids"], **options), model.generate(**inputs, **options))


def test_forward_decodes_from_a_cache_by_hand(model):
    ids, cache = torch.tensor([[3, 4, 5, 6, 7, 8]]), DynamicCache()
    expected = model(ids, prompt_length=3, output_hidden_states=True)

    first = model(ids[:, :4], prompt_length=3, cache=cache)
    rest = model(ids[:, 4:], cache=cache, output_hidden_states=True)

    torch.testing.assert_close(torch.cat([first.logits, rest.logits], dim=1), expected.logits)
    assert len(expected.hidden_states) == 3
    torch.testing.assert_close(rest.hidden_states, tuple(states[:, 4:] for states in expected.hidden_states))


@pytest.mark.parametrize(
    "option",
    [
        {"prefill_chunk_size": 2},
        {"cache_implementation": "offloaded"},
        {"prompt_lookup_num_tokens": 2},
        {"guidance_scale": 2.0},
    ],
    ids=lambda option: next(iter(option)),
)
def test_options_that_would_give_wrong_tokens_raise(model, option):
    with pytest.raises(ValueError, match="does not support"):
        model.generate(torch.tensor([[3, 4, 5]]), max_new_tokens=2, **option)


def test_continuing_from_a_returned_cache_raises(model):
    result = model.generate(torch.tensor([[3, 4, 5]]), max_new_tokens=2, return_dict_in_generate=True)

    with pytest.raises(ValueError, match="filled cache"):
        model.generate(result.sequences, cache=result.cache, max_new_tokens=2)
