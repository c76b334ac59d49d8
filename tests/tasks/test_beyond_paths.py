import random
import re
from statistics import fmean

import pytest

from search_transformer.tasks import get_task

LOGIC, LISTOPS, COUNTDOWN = (get_task(name) for name in ("simplelogic", "listops", "countdown"))


def proof_depth(prompt):
    """By backward chaining, where the task chains forwards. None if there is no proof."""
    rules = [(premises.split(" and "), name) for premises, name in re.findall(r"If ([^.]+) then (\S+)\.", prompt)]
    facts, (asked,) = re.findall(r"Alice is (\S+)\.", prompt), re.findall(r"Is Alice (\S+)\?", prompt)
    holds = {}

    def within(name, depth):
        if (name, depth) not in holds:
            ways = (premises for premises, conclusion in rules if conclusion == name and depth)
            holds[name, depth] = name in facts or any(all(within(each, depth - 1) for each in way) for way in ways)
        return holds[name, depth]

    return next((depth for depth in range(40) if within(asked, depth)), None)


def test_a_yes_has_a_proof_as_deep_as_its_difficulty_and_a_no_has_none():
    examples = LOGIC.held_out("train", 120)

    assert [proof_depth(each.prompt) for each in examples] == [
        each.difficulty if each.completion == "yes" else None for each in examples
    ]
    assert 40 < sum(each.completion == "yes" for each in examples) < 80


def test_a_rule_needs_all_its_premises():
    rule = "If keen and wary then sly. Alice is keen."

    assert LOGIC.score({"prompt": f"{rule} Alice is wary. Is Alice sly?", "completion": "no"}, " yes")
    assert LOGIC.score({"prompt": f"{rule} Alice is sly. Is Alice wary?"}, "no")
    assert LOGIC.score({"prompt": f"{rule} Is Alice sly?"}, "no")


def test_the_number_of_rules_does_not_give_the_answer_away():
    examples = LOGIC.held_out("train", 400, size=3)
    yes, no = (fmean(e.prompt.count("If") for e in examples if e.completion == answer) for answer in ("yes", "no"))

    assert abs(yes - no) < 1.5


@pytest.mark.parametrize(
    ("prompt", "value", "shortcut"),
    [
        ("[MAX 1 5 [MIN 9 7 8 ] ]", "7", "5"),
        ("[MED 4 1 0 9 ]", "2", "2"),
        ("[SM [SM 9 9 ] [MAX 3 4 ] ]", "2", "0"),
        ("7", "7", "7"),
    ],
)
def test_a_list_is_evaluated_from_the_inside_out(prompt, value, shortcut):
    assert [digit for digit in "0123456789" if LISTOPS.score({"prompt": prompt}, digit)] == [value]
    assert LISTOPS.shortcut({"prompt": prompt}) == shortcut


def test_a_list_is_as_deep_as_its_difficulty():
    for example in LISTOPS.held_out("train", 60):
        before = (example.prompt[:end] for end in range(len(example.prompt)))
        assert max(text.count("[") - text.count("]") for text in before) == example.difficulty


@pytest.mark.parametrize("task", [LOGIC, LISTOPS], ids=str)
def test_a_flip_changes_one_word_and_with_it_the_answer(task):
    rng = random.Random(0)
    pairs = [(example, flipped) for example in task.held_out("train", 60) if (flipped := task.flip(rng, example))]

    assert len(pairs) > 45
    for example, flipped in pairs:
        assert sum(a != b for a, b in zip(example.prompt.split(), flipped.prompt.split(), strict=True)) == 1
        assert task.score(flipped, flipped.completion) and not task.score(flipped, example.completion)


@pytest.mark.parametrize(
    ("answer", "is_right"),
    [
        ("6-2=4,4*6=24", True),
        (" 6 - 2 = 4, 6 * 4 = 24", True),
        ("6-2=4,4*6=24,24*1=24", False),
        ("6+6=12,12*2=24,", False),
        ("6+2=4,4*6=24", False),
        ("2+2=4,4*6=24", False),
        ("6*6=36,36/2=18", False),
        ("6-6=0,2/0=24", False),
        ("6*2=12,12+12=24", False),
        ("24", False),
        ("", False),
    ],
)
def test_countdown_takes_any_right_steps_that_use_each_number_once(answer, is_right):
    assert COUNTDOWN.score({"prompt": "Make 24 from 6 2 6."}, answer) is is_right


def test_countdown_leaves_no_number_over_and_divides_exactly():
    assert not COUNTDOWN.score({"prompt": "Make 12 from 6 2 1."}, "6*2=12")
    assert not COUNTDOWN.score({"prompt": "Make 12 from 25 2."}, "25/2=12")


@pytest.mark.parametrize("size", [2, 3, 4, 5])
def test_countdowns_own_answers_are_right_and_beat_its_shortcut(size):
    examples = COUNTDOWN.held_out("train", 100, size)

    assert all(COUNTDOWN.score(example, example.completion) for example in examples)
    solved = sum(COUNTDOWN.score(example, COUNTDOWN.shortcut(example)) for example in examples)
    assert solved == 100 if size == 2 else 10 < solved < 95


def test_public_test_problems_are_never_drawn_for_training():
    assert LISTOPS.split_of({"prompt": "[SM 6 5 9 0 ]"}) == LISTOPS.split_of({"prompt": "[MED  4 1 0 ] "}) == "test"
    for split in ("train", "validation"):
        targets = {int(example.prompt.split()[1]) for example in COUNTDOWN.held_out(split, 300, 3)}
        assert len(targets) > 60 and not targets & {22, 24, 25, 30, 32, 50, 65, 67, 96}


@pytest.mark.parametrize(
    ("task", "prompt"),
    [
        (LOGIC, "Alice is keen. Bob is sly. Is Alice sly?"),
        (LOGIC, "Alice is keen."),
        *((LISTOPS, prompt) for prompt in ("[MAX 1 2", "[MAX ]", "[MAX 1 ] 2", "[MAX 12 ]", "1 ]", "")),
        (COUNTDOWN, "Make 5 from two and three."),
    ],
)
def test_a_prompt_of_another_kind_is_refused(task, prompt):
    with pytest.raises(ValueError, match="such as"):
        task.score({"prompt": prompt}, "1")


MAINTAINERS = (
    "libc6-dev is part of libc6. Mary O'Neil maintains libc6. Mary O'Neil reports to Mary Ann O'Neil. "
    "Mary Ann O'Neil reports to Ann O'Neil. libz-dev is part of libz. "
)


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        ("Who looks after libc6-dev?", "Mary O'Neil"),
        ("Who has the last word on libc6-dev?", "Ann O'Neil"),
        ("Who has the last word on libz-dev?", "nobody"),
    ],
)
def test_maintainers_are_told_apart_by_their_whole_names(question, answer):
    task, row = get_task("maintainers"), {"prompt": MAINTAINERS + question}

    assert task.score(row, answer) and not task.score(row, "Mary Ann O'Neil")
    assert [task.further_scores(row, each)["invented"] for each in (answer, "Mary Ann")] == [False, True]


def test_belongings_are_counted_and_listed_as_the_story_leaves_them():
    story = "Ana took the map. Ana found the key. Dev picked up the rope. Ana lost the map. Dev gave the rope to Ana. "
    answers = {
        "What does Ana have?": "key, rope",
        "How many things does Ana have?": "two",
        "What does Dev have?": "nothing",
    }

    assert all(
        get_task("belongings").score({"prompt": story + question}, answer) for question, answer in answers.items()
    )
    assert not get_task("belongings").score({"prompt": f"{story}What does Ana have?"}, "key, map, rope")
