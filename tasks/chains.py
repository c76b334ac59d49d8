"""Follow a chain of edges to its end."""

import random
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any

from .base import Example, Task, check_size

NAMES = [f"v{index}" for index in range(128)]


class Chains(Task):
    """The shuffled edges of two disjoint chains, then a start: `v3 v17 , v5 v8 , v9 v3 , v2 v5 , ? v9` gives `v17`.

    `size` is the edges in each chain, and `difficulty` the hops from the start to its chain's end.
    """

    def sample(self, rng: random.Random, difficulty: int, size: int = Task.default_size) -> Example:
        check_size("chains", difficulty, size, len(NAMES) // 2 - 1)
        names = rng.sample(NAMES, 2 * (size + 1))
        chain, other = names[: size + 1], names[size + 1 :]
        edges = [f"{source} {target}" for source, target in (*pairwise(chain), *pairwise(other))]
        rng.shuffle(edges)
        prompt = " , ".join([*edges, f"? {chain[size - difficulty]}"])
        return Example(prompt=prompt, completion=chain[-1], difficulty=difficulty)

    def score(self, example: Mapping[str, Any], answer: str) -> bool:
        successors, vertex = _parse(example["prompt"])
        while vertex in successors:
            vertex = successors.pop(vertex)
        return answer.strip() == vertex

    def texts(self, size: int) -> Iterable[str]:
        return [*NAMES, ",", "?"]

    def identity(self, example: Mapping[str, Any]) -> str:
        return repr(sorted(_parse(example["prompt"])[0].items()))


def _parse(prompt: str) -> tuple[dict[str, str], str]:
    *edges, question = (part.split() for part in prompt.split(","))
    if len(question) != 2 or question[0] != "?" or any(len(edge) != 2 for edge in edges):
        raise ValueError(f"{prompt!r:.80} is not a `chains` prompt, such as 'v3 v17 , v9 v3 , ? v9'.")
    return {edge[0]: edge[1] for edge in edges}, question[1]
