"""Blocksworld without its wording: running a plan, finding a shortest one, and a form that ignores names."""

import random
from collections.abc import Iterable, Mapping, Sequence
from math import comb, factorial
from typing import Any

# What each block stands on. None is the table. A goal names only blocks that must stand on another.
State = dict[str, str | None]
Goal = dict[str, str]
# "pick up", "unstack", "put down" or "stack", the block, and the block below it or None.
Action = tuple[str, str, str | None]
_Move = tuple[str, str | None]


def random_state(rng: random.Random, blocks: Sequence[str]) -> State:
    """Every arrangement is equally likely."""
    count = len(blocks)
    sizes = range(1, count + 1)
    towers = rng.choices(sizes, [comb(count - 1, size - 1) / factorial(size) for size in sizes])[0]
    order = rng.sample(blocks, count)
    bases = {0, *rng.sample(range(1, count), towers - 1)}
    return {block: None if index in bases else order[index - 1] for index, block in enumerate(order)}


def random_walk(rng: random.Random, start: State, moves: int) -> State:
    """The arrangement after some moves, each of a random clear block to a random place."""
    state = dict(start)
    for _ in range(moves):
        clear = [block for block in state if block not in state.values()]
        block = rng.choice(clear)
        state[block] = rng.choice([None, *(other for other in clear if other != block)])
    return state


def reaches_goal(start: State, goal: Goal, plan: Iterable[Action]) -> bool:
    """Whether every action is legal in its turn, and the goal holds after the last."""
    state, held = dict(start), None
    for verb, block, below in plan:
        if verb in ("pick up", "unstack"):
            if held is not None or block not in state or state.pop(block) != below or block in state.values():
                return False
            held = block
        else:
            if held != block or (below is not None and (below not in state or below in state.values())):
                return False
            state[block], held = below, None
    return all(state.get(block) == below for block, below in goal.items())


def shortest_plan(start: State, goal: Goal) -> list[Action]:
    """Ties go to the block that comes first in `start`."""
    state = dict(start)
    plan: list[Action] = []
    for block, below in _moves(start, goal, _misplaced(start, goal)):
        plan.append(("pick up" if state[block] is None else "unstack", block, state[block]))
        plan.append(("put down" if below is None else "stack", block, below))
        state[block] = below
    return plan


def _misplaced(state: State, goal: Goal) -> set[str]:
    """The blocks that every plan must move."""
    wanted = set(goal.values())
    moving = {block for block, on in state.items() if goal.get(block) != on and (block in goal or on in wanted)}
    while above := {block for block, on in state.items() if on in moving} - moving:
        moving |= above
    return moving


def _moves(state: State, goal: Goal, misplaced: set[str]) -> list[_Move]:
    """A move to a block's final place never hurts. Failing one, some shortest plan moves a block to the table."""
    covered = set(state.values())
    free = [block for block in state if block in misplaced and block not in covered]
    for block in free:
        below = goal.get(block)
        if below is None or (below not in covered and below not in misplaced):
            return [(block, below), *_moves({**state, block: below}, goal, misplaced - {block})]
    raised = [block for block in free if state[block] is not None]
    options = [[(block, None), *_moves({**state, block: None}, goal, misplaced)] for block in raised]
    return min(options, key=len, default=[])


def canonical_form(start: State, goal: Goal) -> str:
    """Equal for two problems exactly when renaming the blocks turns one into the other."""
    # A block has at most one neighbour of each of these four kinds, so a walk from it numbers its whole group.
    links: list[Mapping[Any, str | None]] = [
        start,
        goal,
        *({on: block for block, on in facts.items()} for facts in (start, goal)),
    ]
    groups, seen = [], set()

    def walk(first: str) -> tuple[list[int], list[str]]:
        order, numbers = [first], []
        for block in order:
            for link in links:
                if (neighbour := link.get(block)) is not None and neighbour not in order:
                    order.append(neighbour)
                numbers.append(-1 if neighbour is None else order.index(neighbour))
        return numbers, order

    bases = [block for block, on in start.items() if on is None]
    for base in bases:
        if base not in seen:
            numbers, group = walk(base)
            seen.update(group)
            groups.append(min([numbers, *(walk(other)[0] for other in group[1:] if other in bases)]))
    return repr(sorted(groups))
