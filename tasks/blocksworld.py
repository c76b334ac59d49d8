"""Stack blocks to reach a goal, in the wording of PlanBench (Valmeekam et al., 2023)."""

import random
import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from itertools import permutations
from typing import Any

from .base import Example, Task
from .planbench import PLANBENCH_CHECKSUMS
from .planning import Action, Goal, State, canonical_form, random_state, random_walk, reaches_goal, shortest_plan

_COLOURS = ("red", "blue", "orange", "yellow", "white", "magenta", "black", "cyan", "green", "violet", "silver", "gold")
# Small problems draw from this many colours too, so that a model knows those of a larger one than it trained on.
_COMMON_COLOURS = 7
_MAX_DRAWS = 100_000
_SHARE_OF_PRACTICE, _PRACTICE_AT_MIN_SIZE = 0.2, 0.9
_SHARE_OF_GOAL_KEPT = 0.75

_OPENING, _GOAL_OPENING = "As initial conditions I have that, ", "My goal is to have that "
_PROMPT = re.compile(rf"\s*{_OPENING}(.*)\.\s*{_GOAL_OPENING}(.*)\.\s*")
_BLOCK = re.compile(r"the (\w+) block")
_FACT = re.compile(r"the (\w+) block is (?:on top of the (\w+) block|on the table)")
_ACTIONS = {
    "pick up": "pick up the {} block",
    "unstack": "unstack the {} block from on top of the {} block",
    "put down": "put down the {} block",
    "stack": "stack the {} block on top of the {} block",
}
_ACTION_PATTERNS = {verb: re.compile(text.replace("{}", r"(\w+)")) for verb, text in _ACTIONS.items()}


class Blocksworld(Task):
    """A start and a goal give a plan, one action to a line. Any valid plan is right.

    `size` is the number of blocks, and `difficulty` the even number of actions in a shortest plan. No problem of
    PlanBench is ever drawn, under any names. That leaves none with three blocks, and few with four.
    """

    default_size = 6
    min_size = 4

    def sample(self, rng: random.Random, difficulty: int | None, size: int = default_size) -> Example:
        """With no `difficulty`, start and goal are any two arrangements, as in PlanBench."""
        lengths = range(2, 4 * size - 3, 2)
        if not self.min_size <= size <= len(_COLOURS) or difficulty not in (None, *lengths):
            raise ValueError(
                f"`blocksworld` needs a size of {self.min_size} to {len(_COLOURS)} blocks and an even difficulty of 2 "
                f"to 4 * size - 4 actions, but got difficulty {difficulty} and size {size}."
            )
        blocks = _draw_blocks(rng, size)
        for _ in range(_MAX_DRAWS):
            start, end = _draw_arrangement(rng, blocks), _draw_arrangement(rng, blocks)
            goal = {block: on for block, on in end.items() if on}
            plan = shortest_plan(start, goal)
            if plan and difficulty in (None, len(plan)) and not _is_in_planbench(start, goal):
                return _example(start, goal, plan)
        raise ValueError(
            f"`blocksworld` found no problem of {size} blocks and {difficulty} actions outside PlanBench. Choose more "
            "blocks, or a commoner length."
        )

    def difficulties(self, size: int) -> Sequence[None]:
        return [None]

    def practice(self, rng: random.Random, example: Mapping[str, Any]) -> Example | None:
        """A goal that is a few moves away, and leaves some blocks free. Two random arrangements are seldom close.

        It also replaces most problems of four blocks. So few are left that a model would learn them by heart.
        """
        size = len(set(_BLOCK.findall(example["prompt"])))
        if rng.random() >= (_PRACTICE_AT_MIN_SIZE if size == self.min_size else _SHARE_OF_PRACTICE):
            return None
        blocks = _draw_blocks(rng, max(size, self.min_size + 1))
        while True:
            start = _draw_arrangement(rng, blocks)
            end = random_walk(rng, start, rng.randint(2, 3 * size))
            goal = {block: on for block, on in end.items() if on and rng.random() < _SHARE_OF_GOAL_KEPT}
            if (plan := shortest_plan(start, goal)) and self.split_of(near := _example(start, goal, plan)) == "train":
                return near

    def score(self, example: Mapping[str, Any], answer: str) -> bool:
        start, goal = read_problem(example["prompt"])
        plan = read_plan(answer)
        return plan is not None and reaches_goal(start, goal, plan)

    def further_scores(self, example: Mapping[str, Any], answer: str) -> dict[str, bool]:
        shortest = len(shortest_plan(*read_problem(example["prompt"])))
        return {"optimal": self.score(example, answer) and len(read_plan(answer) or []) == shortest}

    def shortcut(self, example: Mapping[str, Any]) -> str:
        """Put every block on the table, then build the goal from the bottom up. Always valid, and seldom shortest."""
        start, goal = read_problem(example["prompt"])
        plan: list[Action] = []
        for block in reversed(_bottom_up(start)):
            plan += [("unstack", block, start[block]), ("put down", block, None)]
        for block in _bottom_up(goal):
            plan += [("pick up", block, None), ("stack", block, goal[block])]
        return _write_plan(plan)

    def texts(self, size: int) -> Iterable[str | Mapping[str, Any]]:
        # Chance alone would miss some pair of colours in a rare place, such as the last goal.
        for a, b, c in permutations(_COLOURS[: max(size, _COMMON_COLOURS)], 3):
            for goal in ({a: b}, {a: b, b: c}, {c: a, a: b, b: c}):
                yield _write({a: b, b: None, c: None}, goal)
            for verb, text in _ACTIONS.items():
                yield _write_plan([(verb, a, b if text.count("{}") == 2 else None)] * 2)

    def node_budget(self, size: int) -> int:
        return size - 2

    def identity(self, example: Mapping[str, Any]) -> str:
        return canonical_form(*read_problem(example["prompt"]))

    def split_of(self, example: Mapping[str, Any]) -> str:
        return "test" if _is_in_planbench(*read_problem(example["prompt"])) else super().split_of(example)


def read_problem(prompt: str) -> tuple[State, Goal]:
    if match := _PROMPT.fullmatch(prompt):
        start: State = {block: below or None for block, below in _FACT.findall(match[1])}
        goal = dict(_FACT.findall(match[2]))
        stated = [set(re.split(", | and ", part)) for part in match.groups()]
        # Written out again, a problem shows any fact that was not understood, or that contradicts another.
        if _is_possible(start, start) and _is_possible(goal, start) and stated == [*map(set, _facts(start, goal))]:
            return start, goal
    raise ValueError(
        f"{prompt!r:.80} is not a Blocksworld problem in PlanBench's wording: '{_OPENING}...' with every fact of an "
        f"arrangement and an empty hand, then '{_GOAL_OPENING}...' with blocks on top of blocks."
    )


def read_plan(text: str) -> list[Action] | None:
    """None if any line is not an action."""
    plan: list[Action] = []
    for line in filter(None, map(str.strip, text.splitlines())):
        verb = next((verb for verb in _ACTIONS if line.startswith(verb)), None)
        if verb is None or not (match := _ACTION_PATTERNS[verb].fullmatch(line)):
            return None
        plan.append((verb, match[1], match[2] if match.lastindex == 2 else None))
    return plan


def _draw_blocks(rng: random.Random, size: int) -> list[str]:
    return sorted(rng.sample(_COLOURS[: max(size, _COMMON_COLOURS)], size), key=_COLOURS.index)


def _draw_arrangement(rng: random.Random, blocks: Sequence[str]) -> State:
    """In the order of `blocks`, so that the order of a prompt's facts does not give the towers away."""
    state = random_state(rng, blocks)
    return {block: state[block] for block in blocks}


def _example(start: State, goal: Goal, plan: Sequence[Action]) -> Example:
    return Example(prompt=_write(start, goal), completion=_write_plan(plan), difficulty=len(plan))


def _is_in_planbench(start: State, goal: Goal) -> bool:
    return len(start) <= 5 and zlib.crc32(canonical_form(start, goal).encode()) in PLANBENCH_CHECKSUMS


def _is_possible(facts: Mapping[str, str | None], blocks: State) -> bool:
    """Known blocks, at most one on each, and no ring."""
    below = [on for on in facts.values() if on is not None]
    return {*facts, *below} <= blocks.keys() and len(set(below)) == len(below) == len(_bottom_up(facts))


def _bottom_up(facts: Mapping[str, str | None]) -> list[str]:
    """The blocks that stand on another, each after the one below it."""
    above = {on: block for block, on in facts.items() if on is not None}
    order = [block for on, block in above.items() if facts.get(on) is None]
    for block in order:
        if block in above:
            order.append(above[block])
    return order


def _facts(start: State, goal: Goal) -> tuple[list[str], list[str]]:
    def stacked(facts: Mapping[str, str | None]) -> list[str]:
        return [f"the {block} block is on top of the {on} block" for block, on in facts.items() if on]

    clear = [f"the {block} block is clear" for block in start if block not in start.values()]
    on_table = [f"the {block} block is on the table" for block, on in start.items() if on is None]
    return [*clear, "the hand is empty", *stacked(start), *on_table], stacked(goal)


def _write(start: State, goal: Goal) -> str:
    first, second = (" and ".join(filter(None, [", ".join(facts[:-1]), facts[-1]])) for facts in _facts(start, goal))
    return f"{_OPENING}{first}.\n{_GOAL_OPENING}{second}."


def _write_plan(plan: Iterable[Action]) -> str:
    return "\n".join(_ACTIONS[verb].format(block, below) for verb, block, below in plan)
