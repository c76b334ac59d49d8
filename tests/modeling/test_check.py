"""A model that checks its answers, beside a reference that reads each row whole, and a search that rests."""

import math

import pytest
import torch
import torch.nn.functional as F
from transformers import AutoModelForCausalLM

from helpers import MARKER, gradients, pair_batch, prompt_batch, random_pairs, scrambled_pointer_model, watch_searches

# The tokens that `scrambled_pointer_model` gives a mark.
COMMA, STOP, QUESTION_MARK = 10, 11, 12
# Each prompt, and what is left of it. None stands for zeros.
PROMPTS = [
    ([1, 2, STOP, 3, 4, 5, STOP], [1, 2, STOP, None]),
    ([3, 4], [None]),
    ([1, STOP, 2, 3, QUESTION_MARK, 4, 5, 6], [1, STOP, 4, 5, None]),
    ([7], [None]),
    ([6, 7, COMMA, 8, 1], [6, 7, COMMA, None]),
]
each_mixing = pytest.mark.parametrize("mixing", [0, 3])


def checking_model(mixing=3, **settings):
    return scrambled_pointer_model(check_answers=True, output_mixing_width=mixing, num_hidden_layers=2, **settings)


def reference_log_probs(model, left, answer):
    """(1 + answer, vocab_size)."""
    table = model.get_input_embeddings().weight
    inputs = torch.stack([0 * table[0] if token is None else table[token] for token in [*left, *answer]])[None]
    (states,) = model.model.output.encode(model.model.token_mixing(inputs), states=True)[1]
    return model.lm_head(states[0, len(left) - 1 :]).log_softmax(dim=-1)


def reference_loss(model, left, answer):
    return F.nll_loss(reference_log_probs(model, left, answer)[:-1], torch.tensor(answer), reduction="sum")


@torch.no_grad()
def reference_score(model, prompt, left, answer):
    ids = torch.tensor([prompt + answer])
    own = model(ids, prompt_length=len(prompt)).logits[0, len(prompt) - 1 :].log_softmax(dim=-1)
    scores = own + (reference_log_probs(model, left, answer) - math.log(0.05)).clamp_max(0)
    return scores[range(len(answer)), answer].sum()


@each_mixing
@pytest.mark.parametrize("first", range(len(PROMPTS)))
def test_training_adds_the_loss_of_every_third_answer_without_its_question(mixing, first):
    model, rows = checking_model(mixing, train_node_selection="average").train(), PROMPTS[first:] + PROMPTS[:first]
    answers = [[4, STOP, 2], [5], [6, 1], [QUESTION_MARK, 3], [8, 8, 8, 8]]
    batch = pair_batch([(prompt, answer) for (prompt, _), answer in zip(rows, answers, strict=True)])

    found = model(**batch)
    model.config.check_answers = False
    without = model(**batch)

    added = sum(reference_loss(model, rows[row][1], answers[row]) for row in (0, 3)) / sum(map(len, answers))
    expected = without.loss + added
    torch.testing.assert_close((found.loss, found.lm_loss), (expected, without.lm_loss))
    torch.testing.assert_close(gradients(model, found.loss), gradients(model, expected), atol=1e-5, rtol=1e-3)


@each_mixing
@pytest.mark.parametrize("use_cache", [True, False])
def test_each_beam_is_scored_by_its_probability_less_what_is_implausible(mixing, use_cache):
    model, inputs = checking_model(mixing), prompt_batch([prompt for prompt, _ in PROMPTS])
    options = {"num_beams": 3, "num_return_sequences": 3, "max_new_tokens": 5, "use_cache": use_cache}

    output = model.generate(**inputs, **options, return_dict_in_generate=True, output_scores=True)

    answers = output.sequences[:, -5:].tolist()
    expected = [reference_score(model, *PROMPTS[row // 3], answer) for row, answer in enumerate(answers)]
    torch.testing.assert_close(output.sequences_scores, torch.stack(expected), atol=1e-4, rtol=1e-4)


def test_the_check_changes_a_beam_search_and_leaves_a_greedy_answer_alone():
    model, inputs = checking_model(), {**prompt_batch([prompt for prompt, _ in PROMPTS]), "max_new_tokens": 4}

    checked = [model.generate(**inputs, num_beams=count) for count in (1, 3)]
    model.config.check_answers = False
    unchecked = [model.generate(**inputs, num_beams=count) for count in (1, 3)]

    assert checked[0].equal(unchecked[0]) and not checked[1].equal(unchecked[1])


@torch.no_grad()
def test_a_saved_model_checks_with_beams_however_its_prompt_is_given(tmp_path):
    checking_model().save_pretrained(tmp_path)
    model, ids = AutoModelForCausalLM.from_pretrained(tmp_path), torch.tensor([PROMPTS[0][0]])
    expected = model.generate(ids, max_new_tokens=4, num_beams=16)[:, -4:]

    marked, embeddings = F.pad(ids, (0, 1), value=MARKER), model.get_input_embeddings()(ids)

    for inputs in ({"input_ids": ids}, {"input_ids": marked}, {"inputs_embeds": embeddings}):
        assert model.generate(**inputs, max_new_tokens=4)[:, -4:].equal(expected)
    assert model.generation_config.num_beams == 16


def test_a_prompt_that_the_check_cannot_read_whole_is_refused():
    with pytest.raises(ValueError, match="larger `max_position_embeddings`"):
        checking_model().generate(torch.ones(1, 70, dtype=torch.long), max_new_tokens=1)


@pytest.mark.parametrize(("trust", "least", "most"), [(0.0, 4, 16), (0.5, 40, 40)])
def test_a_search_rests_in_training_until_it_is_trusted(monkeypatch, trust, least, most):
    model, batch = scrambled_pointer_model(search_share=0.25).train(), pair_batch(random_pairs())
    model.model.searcher.progress.weight.data[0, 1] = trust
    searches = watch_searches(monkeypatch)

    for _ in range(40):
        model(**batch)

    assert least <= sum(bool(found.num_nodes.any()) for _, found in searches) <= most
    assert all(model.eval()(**batch).search_output.num_nodes.all() for _ in range(5))


def test_a_resting_step_teaches_the_guess_what_a_waiting_one_does():
    model, batch = scrambled_pointer_model(train_node_selection="average").train(), pair_batch(random_pairs())
    # A search that has started also trains the OT, through their joint answer.
    model.model.searcher.progress.weight.data[0, 0] = 0
    searching, unrested = gradients(model, model(**batch).loss), model(**batch, max_nodes=0)
    model.config.search_share = 0.5

    rested = model(**batch, max_nodes=0)

    resting = gradients(model, rested.loss)
    torch.testing.assert_close((rested.logits, rested.lm_loss), (unrested.logits, unrested.lm_loss))
    for name in (name for name in resting if name.startswith("model.output.")):
        torch.testing.assert_close(resting[name], searching[name], atol=1e-5, rtol=1e-3)
    assert resting["model.output.blocks.final_layer_norm.weight"].any()
    assert not resting["model.searcher.transition.action.weight"].any()
