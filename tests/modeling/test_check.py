"""A model that checks its answers, beside a reference that reads each row whole."""

import math

import pytest
import torch
import torch.nn.functional as F
from transformers import AutoModelForCausalLM

from helpers import COMMA, MARKER, QUESTION_MARK, STOP, gradients, pair_batch, prompt_batch, scrambled_pointer_model

# Each prompt, and what is left of it. If that would be nothing, a special token stays.
PROMPTS = [
    ([1, 2, STOP, 3, 4, 5, STOP], [1, 2, STOP]),
    ([3, 4], [0]),
    ([1, STOP, 2, 3, QUESTION_MARK, 4, 5, 6], [1, STOP, 4, 5, 6]),
    ([7], [0]),
    ([6, 7, COMMA, 3, 1], [6, 7, COMMA]),
]
each_mixing = pytest.mark.parametrize("mixing", [0, 3])


def checking_model(mixing=3, **settings):
    return scrambled_pointer_model(check_answers=True, output_mixing_width=mixing, num_hidden_layers=2, **settings)


def reference_log_probs(model, left, answer):
    """(1 + answer, vocab_size)."""
    return model(torch.tensor([left + answer]), prompt_length=len(left), max_nodes=0).logits[0, len(left) - 1 :]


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
