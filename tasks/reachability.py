"""Say which of two vertices can be reached, in a graph that forks at every step."""

import random
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any

from .base import Example, Task, check_size
from .graphs import NAMES, Edge, distances, read_graph, shuffled, walk, write_graph

_EDGES_PER_SIZE, _MAX_SIZE = 4, 100


class Reachability(Task):
    """Shuffled edges, two candidates and a start: `... , v4 or v7 ? v9` gives the one that `v9` reaches.

    The graph is two copies of one shape under different names, and the candidates are the same vertex in each, so
    nothing near them tells them apart. The way from the start has a dead end branching off at every step, and one
    leading in, so a single path fails forwards and backwards alike. `difficulty` is the way's length, and each copy has
    4 * `size` edges.
    """

    default_size = 4

    def sample(self, rng: random.Random, difficulty: int, size: int = default_size) -> Example:
        check_size("reachability", difficulty, size, _MAX_SIZE)
        shape = _shape(rng, difficulty, _EDGES_PER_SIZE * size)
        names = rng.sample(_names(size), 2 * (len(shape) + 1))
        own, other = names[::2], names[1::2]
        edges = [(copy[source], copy[target]) for copy in (own, other) for source, target in shape]
        first, second = rng.sample([own[difficulty], other[difficulty]], 2)
        prompt = write_graph(shuffled(rng, edges), f"{first} or {second} ? {own[0]}")
        return Example(prompt=prompt, completion=own[difficulty], difficulty=difficulty)

    def score(self, example: Mapping[str, Any], answer: str) -> bool:
        edges, candidates, start = _read(example)
        return answer.strip() in candidates and answer.strip() in distances(edges, start)

    def shortcut(self, example: Mapping[str, Any]) -> str:
        """Follow one path forwards from the start and one backwards from each candidate; guess if they do not meet."""
        edges, candidates, start = _read(example)
        forwards = set(walk(edges, start))
        met = [vertex for vertex in candidates if forwards.intersection(walk((edge[::-1] for edge in edges), vertex))]
        return (met or candidates)[0]

    def flip(self, rng: random.Random, example: Mapping[str, Any]) -> Example:
        """Turn the last edge of the way towards the other candidate."""
        edges, (first, second), start = _read(example)
        reached = distances(edges, start)
        old, new = (first, second) if first in reached else (second, first)
        edges = [(source, new if target == old and source in reached else target) for source, target in edges]
        return Example(example, prompt=write_graph(edges, f"{first} or {second} ? {start}"), completion=new)

    def texts(self, size: int) -> Iterable[str]:
        return [*_names(size), ",", "or", "?"]

    def node_budget(self, size: int) -> int:
        return 2 * size + 1

    def identity(self, example: Mapping[str, Any]) -> str:
        return repr(sorted(_read(example)[0]))


def _names(size: int) -> list[str]:
    """Past size 15 the usual ones are too few."""
    return [f"v{index}" for index in range(max(len(NAMES), 2 * _EDGES_PER_SIZE * size + 2))]


def _shape(rng: random.Random, length: int, num_edges: int) -> list[tuple[int, int]]:
    """A tree whose vertices 0 to `length` are the way."""
    edges = list(pairwise(range(length + 1)))
    branches = [(vertex, True) for vertex in range(length)] + [(vertex + 1, False) for vertex in range(length)]
    # Each required branch is drawn first. After that, dead ends grow from their own vertices, or out of the target.
    growing = [(length, True)]
    while len(edges) < num_edges:
        vertex, outwards = branches.pop() if branches else rng.choice(growing)
        new = len(edges) + 1
        edges.append((vertex, new) if outwards else (new, vertex))
        growing.append((new, outwards))
    return edges


def _read(example: Mapping[str, Any]) -> tuple[list[Edge], list[str], str]:
    edges, question = read_graph(example["prompt"])
    if len(question) != 5:
        raise ValueError(f"{example['prompt']!r:.80} does not end in a question such as 'v4 or v7 ? v9'.")
    return edges, [question[0], question[2]], question[4]
