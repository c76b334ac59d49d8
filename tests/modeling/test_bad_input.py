import math

import pytest
import torch

from helpers import MARKER, scrambled_model

IDS = torch.tensor([[3, 4, 5], [6, 7, 8]])


@pytest.fixture(scope="module")
def model():
    return scrambled_model()


@pytest.mark.parametrize("method", ["forward", "search", "generate"])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"input_ids": IDS[:, :0]}, "empty prompt"),
        ({"attention_mask": torch.tensor([[1, 1, 1], [0, 0, 0]])}, "Row 1 has an empty prompt"),
        ({"input_ids": torch.tensor([[MARKER, 3]])}, "Row 0 has an empty prompt"),
        ({"prompt_length": 0}, "empty prompt"),
        ({"prompt_length": 4}, "has 3 tokens, but its `prompt_length` is 4"),
        ({"input_ids": torch.tensor([[3, MARKER, 4, MARKER]])}, "more than one prompt-end marker"),
        ({"input_ids": torch.ones(1, 64, dtype=torch.long)}, "Row 0: the prompt has 64 tokens.*no room"),
        ({"input_ids": torch.tensor([[3, 99]])}, "token id 99"),
        ({"attention_mask": torch.ones(2, 2)}, "`attention_mask` must be"),
        ({"token_type_ids": torch.ones_like(IDS)}, "must be all 0"),
        ({"utility_threshold": 0}, "`utility_threshold` must be a number above 0"),
        ({"utility_threshold": -1.0}, "`utility_threshold`"),
        ({"utility_threshold": math.nan}, "`utility_threshold`"),
        ({"max_nodes": -1}, "`max_nodes` must be an integer"),
        ({"max_nodes": 2.5}, "`max_nodes` must be an integer"),
        ({"node_selection": "best"}, "`node_selection` must be one of"),
        ({"gumbel_noise": torch.zeros(2, 5, 5)}, "uses no `gumbel_noise`"),
    ],
)
def test_every_entry_point_names_the_cause(model, method, arguments, message):
    with pytest.raises(ValueError, match=message):
        getattr(model, method)(**{"input_ids": IDS, **arguments})


def test_a_row_with_no_answer(model):
    with pytest.raises(ValueError, match="Row 1 has no answer"):
        model(IDS, labels=torch.tensor([[-100, 4, 5], [-100, -100, -100]]))


def test_an_answer_that_would_not_fit_is_refused_before_the_search(model):
    prompt = torch.ones(1, 60, dtype=torch.long)

    assert model.generate(prompt, max_new_tokens=4).shape == (1, 64)
    with pytest.raises(ValueError, match=r"60 tokens and the answer needs 5.*no room"):
        model.generate(prompt, max_new_tokens=5)


def test_training_with_no_boundary():
    with pytest.raises(ValueError, match="would see the answer"):
        scrambled_model().train()(IDS)


@pytest.mark.parametrize("method", ["forward", "generate"])
def test_nodes_that_do_not_fit_and_knobs_that_would_be_ignored(model, method):
    with pytest.raises(ValueError, match="a row for each prompt"):
        getattr(model, method)(IDS, search_output=model.search(IDS[:1]))
    with pytest.raises(ValueError, match="`max_nodes` has no effect"):
        getattr(model, method)(IDS, search_output=model.search(IDS), max_nodes=2)


def test_replacing_the_attention_of_a_stack():
    model = scrambled_model()
    model.model.output.blocks.set_attn_implementation("sdpa")

    with pytest.raises(ValueError, match="would drop the masks"):
        model(IDS)
