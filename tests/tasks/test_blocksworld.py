import random
import re
import zlib
from collections import Counter
from itertools import permutations

import pytest

from search_transformer.tasks import blocksworld, get_task
from search_transformer.tasks.blocksworld import read_plan, read_problem
from search_transformer.tasks.planning import canonical_form, random_state, reaches_goal, shortest_plan

TASK = get_task("blocksworld")
PROMPT = (
    "As initial conditions I have that, the red block is clear, the orange block is clear, the hand is empty, the red "
    "block is on top of the blue block, the blue block is on the table and the orange block is on the table.\n"
    "My goal is to have that the blue block is on top of the orange block."
)
PLAN = [
    "unstack the red block from on top of the blue block",
    "put down the red block",
    "pick up the blue block",
    "stack the blue block on top of the orange block",
]


def random_problem(rng, blocks):
    return random_state(rng, blocks), {block: on for block, on in random_state(rng, blocks).items() if on}


def fewest_moves(start, goal):
    """Breadth-first search over all arrangements."""
    level, seen, moves = [start], set(), 0
    while not any(goal.items() <= state.items() for state in level):
        following = {}
        for state in level:
            clear = [block for block in state if block not in state.values()]
            for block, below in [*permutations(clear, 2), *((block, None) for block in clear)]:
                if (key := tuple((moved := {**state, block: below}).values())) not in seen:
                    following[key] = moved
        seen.update(following)
        level, moves = list(following.values()), moves + 1
    return moves


@pytest.mark.parametrize("blocks", ["abc", "abcd", "abcde"])
def test_plans_are_valid_and_as_short_as_an_exhaustive_search_finds(blocks):
    rng = random.Random(0)
    for start, goal in (random_problem(rng, blocks) for _ in range(100)):
        plan = shortest_plan(start, goal)

        assert reaches_goal(start, goal, plan) and len(plan) == 2 * fewest_moves(start, goal)


def test_every_arrangement_is_about_as_likely():
    rng = random.Random(0)

    counts = Counter(frozenset(random_state(rng, "abc").items()) for _ in range(3900))

    assert len(counts) == 13 and 240 < min(counts.values()) <= max(counts.values()) < 360


@pytest.mark.parametrize(("size", "share"), [(4, 0.9), (6, 0.2)])
def test_practice_problems_are_short_and_optimal_and_belong_to_training(size, share):
    rng, (example,) = random.Random(0), TASK.held_out("train", 1, size)

    rows = [row for _ in range(400) if (row := TASK.practice(rng, example)) is not None]

    assert len(rows) / 400 == pytest.approx(share, abs=0.06)
    assert {len(read_problem(row.prompt)[0]) for row in rows} == {max(size, 5)}
    assert all(TASK.split_of(row) == "train" and TASK.further_scores(row, row.completion)["optimal"] for row in rows)
    assert sum(row.difficulty <= 6 for row in rows) > len(rows) / 2


def test_a_seed_gives_the_problems_that_the_published_results_were_made_with():
    rng = random.Random(0)

    examples = [TASK.sample(rng, None, size) for size in (4, 5, 6, 7) * 10]
    rows = [*examples, *(TASK.practice(rng, example) for example in examples)]

    assert zlib.crc32(repr(rows).encode()) == 1533818550


def test_any_valid_plan_is_right_and_only_a_shortest_one_optimal():
    example, detour = {"prompt": PROMPT}, ["pick up the orange block", "put down the orange block"]

    for plan, optimal in [(PLAN, True), (detour + PLAN, False)]:
        assert TASK.score(example, "\n".join(plan)) is True
        assert TASK.further_scores(example, "\n".join(plan)) == {"optimal": optimal}
    assert TASK.score(example, TASK.shortcut(example))


@pytest.mark.parametrize(
    "plan",
    [
        [],
        PLAN[:3],
        PLAN[2:],
        [PLAN[0], *PLAN[2:]],
        ["pick up the red block", *PLAN[1:]],
        [*PLAN, "pick up the green block"],
        [*PLAN, "done"],
        [*PLAN, "pick up the red block", "stack the red block on top of the red block"],
        [*PLAN, "pick up the red block", "stack the red block on top of the orange block"],
        [*PLAN, "unstack the blue block from on top of the orange block"],
    ],
)
def test_illegal_and_unfinished_plans_are_wrong(plan):
    assert TASK.score({"prompt": PROMPT}, "\n".join(plan)) is False


@pytest.mark.parametrize(
    "change",
    [
        ("the hand is empty", "the hand is holding the green block"),
        ("the red block is clear", "the blue block is clear"),
        ("the blue block is on the table", "the blue block is on top of the red block"),
        ("on top of the orange block.", "on top of the green block."),
        ("on top of the orange block.", "on the table."),
        ("My goal", "Your goal"),
    ],
)
def test_a_problem_that_is_not_understood_is_refused(change):
    with pytest.raises(ValueError, match="not a Blocksworld problem"):
        TASK.score({"prompt": PROMPT.replace(*change)}, "")


def test_two_problems_have_one_form_exactly_when_a_renaming_joins_them():
    def by_trying_all_names(start, goal):
        renamings = (dict(zip("abcd", names, strict=True)) for names in permutations("abcd"))
        return min(
            repr([sorted((new[block], new.get(on, "")) for block, on in facts.items()) for facts in (start, goal)])
            for new in renamings
        )

    rng = random.Random(0)
    pairs = {(canonical_form(*p), by_trying_all_names(*p)) for p in (random_problem(rng, "abcd") for _ in range(800))}

    assert len(pairs) == len(dict(pairs)) == len({tried for _, tried in pairs}) > 200


def test_a_listed_problem_is_never_drawn_under_any_names_or_order(monkeypatch):
    listed = TASK.held_out("train", 300, size=5)
    checksums = {zlib.crc32(TASK.identity(example).encode()) for example in listed}
    assert any(TASK.identity(new) == TASK.identity(old) for new in TASK.held_out("train", 40, 5, 1) for old in listed)

    monkeypatch.setattr(blocksworld, "PLANBENCH_CHECKSUMS", checksums)

    assert not {TASK.identity(new) for new in TASK.held_out("train", 300, 5, 1)} & set(map(TASK.identity, listed))
    opening, facts, goal = re.fullmatch(r"(.*?, )(.*)(\.\n.*)", listed[0].prompt).groups()
    reordered = opening + ", ".join(reversed(re.split(", | and ", facts))) + goal
    assert TASK.split_of({"prompt": re.sub(r"the (\w+) block", r"the \1ish block", reordered)}) == "test"


def test_the_list_holds_every_problem_of_three_blocks_and_most_of_four():
    rng = random.Random(0)

    def share(blocks):
        problems = [p for p in (random_problem(rng, blocks) for _ in range(500)) if shortest_plan(*p)]
        return sum(blocksworld._is_in_planbench(*problem) for problem in problems) / len(problems)

    assert share("abc") == 1 > share("abcd") > 0.8


@pytest.mark.parametrize(("difficulty", "size", "lengths"), [(2, 5, [2]), (14, 6, [14]), (None, 7, range(2, 25))])
def test_a_sample_has_its_blocks_and_its_plan_length(difficulty, size, lengths):
    example = TASK.sample(random.Random(0), difficulty, size)

    assert len(read_problem(example.prompt)[0]) == size
    assert len(read_plan(example.completion)) == example.difficulty in lengths
    assert TASK.score(example, example.completion)


@pytest.mark.parametrize(("difficulty", "size"), [(3, 5), (18, 5), (2, 3), (2, 13)])
def test_impossible_sizes_are_refused(difficulty, size):
    with pytest.raises(ValueError, match="4 to 12 blocks"):
        TASK.sample(random.Random(0), difficulty, size)
