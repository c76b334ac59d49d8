"""Only `make test-all` installs unified-planning and reasoning-gym, so each test imports them itself."""

import json
import random
import re
from collections import Counter

import pytest

from helpers import EXAMPLES
from search_transformer.tasks import ReasoningGymTask, get_task
from search_transformer.tasks.blocksworld import read_problem
from search_transformer_cli import main

pytestmark = pytest.mark.slow
SENTENCES = {
    "pick": "pick up the {} block",
    "put": "put down the {} block",
    "stack": "stack the {} block on top of the {} block",
    "unstack": "unstack the {} block from on top of the {} block",
}


def planning_problem(start, goal):
    """The four-operator Blocksworld."""
    from unified_planning.shortcuts import Fluent, InstantaneousAction, Object, Problem, UserType

    kind, problem = UserType("block"), Problem("blocksworld")
    clear, table, holding = (Fluent(name, x=kind) for name in ("clear", "table", "holding"))
    on, empty = Fluent("on", x=kind, y=kind), Fluent("empty")
    for fluent in (clear, table, holding, on, empty):
        problem.add_fluent(fluent, default_initial_value=False)
    for name, sentence in SENTENCES.items():
        action = InstantaneousAction(name, **dict.fromkeys("xy"[: sentence.count("{}")], kind))
        x, y = action.parameters[0], action.parameters[-1]
        placed = [clear(x), empty(), on(x, y) if "stack" in name else table(x)]
        held = [holding(x), *([clear(y)] if "stack" in name else [])]
        before, after = (placed, held) if name in ("pick", "unstack") else (held, placed)
        for fact in before:
            action.add_precondition(fact)
            action.add_effect(fact, False)
        for fact in after:
            action.add_effect(fact, True)
        problem.add_action(action)

    blocks = {name: problem.add_object(Object(name, kind)) for name in start}
    problem.set_initial_value(empty, True)
    for name, below in start.items():
        problem.set_initial_value(table(blocks[name]) if below is None else on(blocks[name], blocks[below]), True)
        problem.set_initial_value(clear(blocks[name]), name not in start.values())
    for name, below in goal.items():
        problem.add_goal(on(blocks[name], blocks[below]))
    return problem


def corruptions(rng, plan, blocks):
    def random_action():
        verb = rng.choice(list(SENTENCES))
        return verb, *rng.sample(blocks, SENTENCES[verb].count("{}"))

    at = rng.randrange(len(plan) - 1)
    yield plan
    yield plan[:at] + plan[at + 1 :]
    yield plan[:-2]
    yield [*plan[:at], plan[at + 1], plan[at], *plan[at + 2 :]]
    yield [*plan[:at], random_action(), *plan[at + 1 :]]
    yield [*plan[:at], (*plan[at][:-1], rng.choice(blocks)), *plan[at + 1 :]]
    yield [*plan, random_action()]
    block = rng.choice(blocks)
    yield [*plan[:at], ("pick", block), ("put", block), *plan[at:]]


def test_the_blocksworld_verifier_agrees_with_unified_planning():
    from unified_planning.engines import SequentialPlanValidator, ValidationResultStatus
    from unified_planning.plans import ActionInstance, SequentialPlan

    task, rng, verdicts = get_task("blocksworld"), random.Random(0), Counter()
    for example in task.held_out("train", 25, size=5):
        start, goal = read_problem(example.prompt)
        problem = planning_problem(start, goal)
        for text in (example.completion, task.shortcut(example)):
            lines = [line.split() for line in text.splitlines()]
            right = [(words[0], *(word for word in words if word in start)) for words in lines]
            for plan in corruptions(rng, right, list(start)):
                actions = [ActionInstance(problem.action(v), tuple(map(problem.object, names))) for v, *names in plan]
                status = SequentialPlanValidator().validate(problem, SequentialPlan(actions)).status

                valid = task.score(example, "\n".join(SENTENCES[verb].format(*names) for verb, *names in plan))

                assert valid == (status == ValidationResultStatus.VALID), (example.prompt, plan)
                verdicts[valid, plan is right] += 1
    assert verdicts[True, True] == 50 and verdicts[True, False] > 10 and verdicts[False, False] > 200


def test_the_ferry_verifier_agrees_with_unified_planning(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    from reproduce.ferry_validator import is_valid

    task, rng, verdicts = get_task("ferry"), random.Random(0), Counter()
    for example in task.held_out("train", 30):
        plan = [f"{each}." for each in example.completion[:-1].split(". ")]
        at, names = rng.randrange(len(plan)), re.findall(r"(?:The|in) ([A-Z]\w+)", example.prompt)
        renamed = re.sub(r"(?<= )[A-Z]\w+", lambda name: rng.choice([name[0], *names[:3]]), plan[at])  # noqa: B023
        for changed in ([plan[at]], [], [renamed], [rng.choice(plan), plan[at]], [plan[at], rng.choice(plan)]):
            text = " ".join([*plan[:at], *changed, *plan[at + 1 :]])

            assert task.score(example, text) == is_valid(example.prompt, text), (example.prompt, text)
            verdicts[task.score(example, text)] += 1
    assert verdicts[True] >= 30 and verdicts[False] > 80


@pytest.mark.parametrize("name", ["chain_sum", "leg_counting", "countdown", "family_relationships"])
def test_a_reasoning_gym_data_set_is_a_task(name):
    task = get_task(f"reasoning_gym/{name}")

    examples = task.held_out("validation", 3)

    assert examples == task.held_out("validation", 3)
    for example in json.loads(json.dumps(examples)):
        assert task.score(example, example["completion"]) is True
        assert task.score(example, "no idea") is False


def test_its_levels_are_difficulties_and_bad_settings_are_named():
    task = ReasoningGymTask("chain_sum", [{"min_terms": n, "max_terms": n} for n in (2, 5)])

    easy, hard = task.held_out("train", 2)

    assert len(hard.prompt.split()) - len(easy.prompt.split()) == 6
    for name, levels in [("no_such_set", [{}]), ("chain_sum", [{"colour": 1}])]:
        with pytest.raises(ValueError, match=f"cannot make '{name}'"):
            ReasoningGymTask(name, levels)


def test_the_commands_train_and_score_it(tmp_path, capsys):
    task = ["--task", "reasoning_gym/chain_sum"]

    assert main(["train", *task, "--tokenizer_kind", "char", "--max_steps", "2", "--output_dir", str(tmp_path)]) == 0
    capsys.readouterr()
    assert main(["evaluate", *task, "--model_name_or_path", str(tmp_path), "--num_examples", "4"]) == 0

    assert json.loads(capsys.readouterr().out)["num_examples"] == 4
