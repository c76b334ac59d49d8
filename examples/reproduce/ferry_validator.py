"""Check a model's plans for `ferry` with the validator of unified-planning, which must be installed.

search-transformer generate --model_name_or_path MODEL --task ferry --num_examples 200 | python ferry_validator.py
"""

import json
import sys
from statistics import fmean

from unified_planning.engines import SequentialPlanValidator, ValidationResultStatus
from unified_planning.io import PDDLReader
from unified_planning.plans import ActionInstance, SequentialPlan

from search_transformer.tasks.ferry import read_plan, read_problem

DOMAIN = """(define (domain ferry) (:requirements :strips :typing :negative-preconditions) (:types car port)
  (:predicates (lies ?p - port) (parked ?c - car ?p - port) (aboard ?c - car) (empty))
  (:action sail :parameters (?a ?b - port)
    :precondition (and (lies ?a) (not (lies ?b))) :effect (and (lies ?b) (not (lies ?a))))
  (:action load :parameters (?c - car ?p - port)
    :precondition (and (lies ?p) (parked ?c ?p) (empty)) :effect (and (aboard ?c) (not (parked ?c ?p)) (not (empty))))
  (:action unload :parameters (?c - car ?p - port)
    :precondition (and (lies ?p) (aboard ?c)) :effect (and (parked ?c ?p) (empty) (not (aboard ?c)))))"""


def is_valid(prompt: str, answer: str) -> bool:
    (ferry, start, goal), plan = read_problem(prompt), read_plan(answer)
    ports = {ferry, *start.values(), *goal.values()}
    if plan is None or any(a not in (ports if verb == "sail" else start) or b not in ports for verb, a, b in plan):
        return False
    before, after = (" ".join(f"(parked {car} {port})" for car, port in each.items()) for each in (start, goal))
    problem = PDDLReader().parse_problem_string(
        DOMAIN,
        f"(define (problem one) (:domain ferry) (:objects {' '.join(start)} - car {' '.join(ports)} - port)"
        f"(:init (empty) (lies {ferry}) {before}) (:goal (and {after})))",
    )
    actions = [
        ActionInstance(problem.action(verb), [problem.object(n.lower()) for n in names]) for verb, *names in plan
    ]
    return SequentialPlanValidator().validate(problem, SequentialPlan(actions)).status == ValidationResultStatus.VALID


if __name__ == "__main__":
    print(f"{100 * fmean(is_valid(line['prompt'], line['completion']) for line in map(json.loads, sys.stdin)):.1f}")
