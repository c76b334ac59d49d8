import re
from statistics import fmean

import pytest

from search_transformer import build_tokenizer
from search_transformer.tasks import get_task

TASK = get_task("traits")
FACTS = (
    "Ala is kind. She has always been shy. Coro, who runs the bakery, is kind. "
    "Being shy and kind makes a person wise. A person is calm whenever they are wise."
)


@pytest.fixture(scope="module")
def examples():
    return TASK.held_out("validation", 800)


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        ("Is Ala calm?", "yes"),
        ("Is Coro calm?", "no"),
        ("Is it wrong to call Ala calm?", "no"),
        ("Coro is not shy. Is that right?", "yes"),
    ],
)
def test_the_verifier_follows_pronouns_rules_and_denials(question, answer):
    assert [each for each in ("yes", "no") if TASK.score({"prompt": f"{FACTS} {question}"}, each)] == [answer]


def test_half_of_the_questions_are_denied_and_that_says_nothing_of_the_answer(examples):
    denied = [example for example in examples if re.search(r"\bnot\b|n't|wrong", example.prompt)]

    assert all(TASK.score(example, example.completion) for example in examples)
    assert 0.45 < len(denied) / len(examples) < 0.55
    assert 0.43 < fmean(example.completion == "yes" for example in denied) < 0.57


def test_many_answers_rest_on_a_sentence_that_has_only_a_pronoun(examples):
    def without_those(prompt):
        return ". ".join(each for each in prompt.split(". ") if not re.search(r"(?i)\bs?he\b", each))

    assert fmean(TASK.score({"prompt": without_those(each.prompt)}, each.completion) for each in examples) < 0.8


def test_the_shortcut_only_guesses_where_a_rule_is_needed(examples):
    right = [TASK.score(example, TASK.shortcut(example)) for example in examples if example.difficulty > 1]

    assert 0.43 < fmean(right) < 0.57


def test_its_texts_hold_every_word(examples):
    tokenizer = build_tokenizer(TASK.texts(4), min_rows=1)

    assert not any(tokenizer.unk_token_id in tokenizer(example.prompt).input_ids for example in examples[:200])
