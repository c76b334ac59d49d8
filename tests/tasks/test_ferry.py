import pytest

from search_transformer.tasks import get_task
from search_transformer.tasks.ferry import read_plan, read_problem

TASK = get_task("ferry")
PROMPT = (
    "The empty ferry lies at Oslo. The Fiat is parked in Kiel. The Saab is parked in Kiel. "
    "How can it bring the Saab to Kiel, the Fiat to Riga?"
)
PLAN = ["Sail from Oslo to Kiel.", "Load the Fiat at Kiel.", "Sail from Kiel to Riga.", "Unload the Fiat at Riga."]


@pytest.mark.parametrize(
    ("plan", "is_valid"),
    [
        (PLAN, True),
        ([*PLAN, "Sail from Riga to Oslo."], True),
        (PLAN[:3], False),
        (PLAN[1:], False),
        ([*PLAN[:2], "Load the Saab at Kiel.", *PLAN[2:]], False),
        ([*PLAN[:3], "Unload the Saab at Riga."], False),
        ([*PLAN, "Sail from Riga to Kiel.", "Load the Saab at Kiel."], False),
        ([*PLAN, "Sail from Riga to Hull."], False),
        ([*PLAN, "Done."], False),
        ([], False),
    ],
)
def test_a_plan_is_right_if_each_action_is_legal_and_every_car_ends_where_it_should(plan, is_valid):
    assert TASK.score({"prompt": PROMPT}, " ".join(plan)) is is_valid


@pytest.mark.parametrize("size", [1, 2, 4, 8, 18])
def test_as_many_cars_move_as_the_difficulty_says_and_the_plan_is_valid(size):
    for example in TASK.held_out("train", 20, size):
        _, start, goal = read_problem(example.prompt)
        loads = [action for action in read_plan(example.completion) if action[0] == "load"]

        assert len(start) == size and sum(start[car] != goal[car] for car in goal) == example.difficulty == len(loads)
        assert TASK.score(example, example.completion)


def test_a_prompt_in_another_wording_raises():
    with pytest.raises(ValueError, match="not a problem in the wording"):
        read_problem(PROMPT.replace("The Saab is parked", "The Saab stands"))
