"""Carry cars between ports with a ferry that holds one: the Ferry domain of classical planning."""

import random
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .base import Example, Task, check_size

_CARS = "Audi Buick Dacia Fiat Ford Honda Jeep Kia Lada Lancia Mazda Nissan Opel Saab Seat Skoda Tesla Volvo"
_PORTS = "Bari Bergen Brest Cadiz Calais Cork Dover Genoa Hull Kiel Lisbon Malaga Oslo Patras Riga Split Turku Visby"

_ACTIONS = {"sail": "Sail from {} to {}.", "load": "Load the {} at {}.", "unload": "Unload the {} at {}."}
_ACTION_PATTERNS = {verb: re.compile(re.escape(text).replace(r"\{\}", r"(\w+)")) for verb, text in _ACTIONS.items()}
_FERRY, _PARKED = re.compile(r"The empty ferry lies at (\w+)\."), re.compile(r"The (\w+) is parked in (\w+)\.")
_WANTED = re.compile(r"the (\w+) to (\w+)")

# Each car's port.
Places = dict[str, str]
# A key of `_ACTIONS`, and the two names in its sentence.
Action = tuple[str, str, str]


class Ferry(Task):
    """Where the cars are and where they must go give a plan, one sentence to an action. Any valid plan is right.

    `size` is the number of cars, and of ports. `difficulty` is the number of cars that must move.
    """

    default_size = 4
    min_size = 2

    def sample(self, rng: random.Random, difficulty: int, size: int = default_size) -> Example:
        check_size("ferry", difficulty, size, len(_CARS.split()))
        cars, ports = rng.sample(_CARS.split(), size), rng.sample(_PORTS.split(), max(size, 2))
        ferry, start = rng.choice(ports), {car: rng.choice(ports) for car in cars}
        moving = rng.sample(cars, difficulty)
        goal = {
            car: rng.choice([port for port in ports if port != start[car]]) if car in moving else start[car]
            for car in rng.sample(cars, size)
        }
        return Example(prompt=_write(ferry, start, goal), completion=_plan(ferry, start, goal), difficulty=difficulty)

    def score(self, example: Mapping[str, Any], answer: str) -> bool:
        plan = read_plan(answer)
        return plan is not None and _reaches_goal(*read_problem(example["prompt"]), plan)

    def shortcut(self, example: Mapping[str, Any]) -> str:
        """The rule that writes the training plans. Always valid."""
        return _plan(*read_problem(example["prompt"]))

    def texts(self, size: int) -> Iterable[str | Mapping[str, Any]]:
        return [*super().texts(size), f"The {_CARS} {_PORTS}"]


def read_problem(prompt: str) -> tuple[str, Places, Places]:
    """The ferry's port, the start and the goal."""
    ferry, start, goal = _FERRY.search(prompt), dict(_PARKED.findall(prompt)), dict(_WANTED.findall(prompt))
    if ferry is None or not goal or _write(ferry[1], start, goal) != prompt.strip():
        raise ValueError(f"{prompt!r:.80} is not a problem in the wording of the task `ferry`.")
    return ferry[1], start, goal


def read_plan(text: str) -> list[Action] | None:
    """None if any sentence is not an action."""
    plan = list[Action]()
    for sentence in re.split(r"(?<=\.)\s+", text.strip()):
        found = [(verb, *it.groups()) for verb, each in _ACTION_PATTERNS.items() if (it := each.fullmatch(sentence))]
        if not found:
            return None
        plan += found  # type: ignore[arg-type]
    return plan


def _reaches_goal(ferry: str, start: Places, goal: Places, plan: Sequence[Action]) -> bool:
    places, ports, held = dict(start), {ferry, *start.values(), *goal.values()}, None
    for verb, first, port in plan:
        if verb == "sail" and first == ferry and port in ports - {ferry}:
            ferry = port
        elif verb == "load" and held is None and places.pop(first, None) == port == ferry:
            held = first
        elif verb == "unload" and first == held and port == ferry:
            places[first], held = port, None
        else:
            return False
    return goal.items() <= places.items()


def _plan(ferry: str, start: Places, goal: Places) -> str:
    """Deliver a car that waits where the ferry is, or else fetch the first that waits elsewhere."""
    waiting, plan = [car for car in start if start[car] != goal.get(car, start[car])], list[Action]()
    while waiting:
        waiting.remove(car := next((each for each in waiting if start[each] == ferry), waiting[0]))
        plan += [("sail", ferry, start[car])] * (start[car] != ferry)
        plan += [("load", car, start[car]), ("sail", start[car], goal[car]), ("unload", car, ferry := goal[car])]
    return " ".join(_ACTIONS[verb].format(*names) for verb, *names in plan)


def _write(ferry: str, start: Places, goal: Places) -> str:
    parked = " ".join(f"The {car} is parked in {port}." for car, port in start.items())
    wanted = ", ".join(f"the {car} to {port}" for car, port in goal.items())
    return f"The empty ferry lies at {ferry}. {parked} How can it bring {wanted}?"
