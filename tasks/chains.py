"""Follow a chain of edges to its end."""

import random
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any

from .base import Example, Task, check_size
from .graphs import NAMES, read_graph, shuffled, walk, write_graph


class Chains(Task):
    """The shuffled edges of two disjoint chains, then a start: `v3 v17 , v5 v8 , v9 v3 , v2 v5 , ? v9` gives `v17`.

    `size` is the edges in each chain, and `difficulty` the hops from the start to its chain's end.
    """

    def sample(self, rng: random.Random, difficulty: int, size: int = Task.default_size) -> Example:
        check_size("chains", difficulty, size, len(NAMES) // 2 - 1)
        names = rng.sample(NAMES, 2 * (size + 1))
        chain, other = names[: size + 1], names[size + 1 :]
        prompt = write_graph(shuffled(rng, [*pairwise(chain), *pairwise(other)]), f"? {chain[size - difficulty]}")
        return Example(prompt=prompt, completion=chain[-1], difficulty=difficulty)

    def score(self, example: Mapping[str, Any], answer: str) -> bool:
        edges, question = read_graph(example["prompt"])
        return answer.strip() == walk(edges, question[-1])[-1]

    def shortcut(self, example: Mapping[str, Any]) -> str:
        """The start's successor if that is an end, else the end that is listed first."""
        edges, question = read_graph(example["prompt"])
        successors = dict(edges)
        ends = [target for _, target in edges if target not in successors]
        return successors[question[-1]] if successors.get(question[-1]) in ends else ends[0]

    def flip(self, rng: random.Random, example: Mapping[str, Any]) -> Example:
        """Turn one edge of the start's path into the other chain, as far from the end as before."""
        edges, question = read_graph(example["prompt"])
        path = walk(edges, question[-1])
        other_end = next(target for _, target in edges if target not in dict(edges) and target != path[-1])
        other_backwards = walk((edge[::-1] for edge in edges), other_end)
        hop = rng.randrange(1, len(path))
        edges[edges.index((path[hop - 1], path[hop]))] = path[hop - 1], other_backwards[len(path) - 1 - hop]
        return Example(example, prompt=write_graph(edges, " ".join(question)), completion=other_end)

    def texts(self, size: int) -> Iterable[str]:
        return [*NAMES, ",", "?"]

    def identity(self, example: Mapping[str, Any]) -> str:
        return repr(sorted(read_graph(example["prompt"])[0]))
