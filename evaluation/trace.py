"""One search as plain data, which saves as JSON and draws as text or as a page."""

import html
import json
import math
import os
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from importlib.resources import files
from itertools import accumulate
from pathlib import Path
from typing import Self

# Format 1 lacks `codes`, format 2 the fields of a pointer search, and format 3 its facts. Defaults stand in for them.
TRACE_VERSION = 4
# A fact counts as reached, and is drawn, once one of its words has this much weight. The page has the same value.
_REACHED = 0.1


@dataclass
class TraceNode:
    """One node. The root has index 0, no parent and no attention.

    Attributes:
        parent: The node that was expanded to make this one, or -1.
        utility: As the TT predicted it.
        true_utility: The target that training would give it, or None where it would give none.
        answer: What the OT says if the search stops at this node.
        expansion_probs: The ET's distribution over the earlier nodes, when it chose this one's parent.
        expansion_attention: The ET's attention on each prompt token, as it read the parent. Sums to 1.
        transition_attention: The TT's, as it made this node.
        codes: Of a discrete node. Empty for a continuous one, and for the root.
        position, path_log_prob, step: In a pointer search, which has no `expansion_probs` and no attention: the token
            of the node's loudest word, the logarithm of that word's weight, and the step that made it.
        premises, fact: Also in a pointer search: the nodes whose weight it passed on, and its index in the `facts`.
    """

    parent: int
    utility: float
    true_utility: float | None
    answer: str
    expansion_probs: list[float]
    expansion_attention: list[float]
    transition_attention: list[float]
    codes: list[int] = field(default_factory=list)
    position: int | None = None
    path_log_prob: float | None = None
    step: int | None = None
    premises: list[int] | None = None
    fact: int | None = None


@dataclass(repr=False)
class SearchTrace:
    """A search that ran to its cap, so that it shows where any U would halt. A notebook displays it as the page.

    Attributes:
        tokens: The prompt's, as text.
        completion: The right answer, if it was given.
        utility_threshold: U, or None for no halting.
        utility_target: The kind of the true utilities.
        path: In a pointer search, the nodes of the path or the proof that the answer at the halt rests on.
        explanation: Their facts, as text.
        facts, questions: Where each fact starts and ends in the joined `tokens`, and which of them ask.
    """

    tokens: list[str]
    completion: str | None
    utility_threshold: float | None
    halting_epsilon: float
    utility_target: str
    nodes: list[TraceNode]
    path: list[int] = field(default_factory=list)
    explanation: list[str] = field(default_factory=list)
    facts: list[list[int]] = field(default_factory=list)
    questions: list[int] = field(default_factory=list)

    @property
    def _has_pointers(self) -> bool:
        return self.nodes[0].step is not None

    @property
    def num_nodes(self) -> int:
        """How many nodes the search makes before it halts, not counting the root."""
        sums = list(accumulate(node.utility for node in self.nodes))
        needed = float("inf") if self.utility_threshold is None else self.utility_threshold - self.halting_epsilon
        halt = next((index for index in range(1, len(sums)) if sums[index] >= needed), len(sums) - 1)
        steps = [node.step for node in self.nodes]
        # A pointer search finishes its step.
        return steps.index(steps[halt]) + steps.count(steps[halt]) - 1 if self._has_pointers else halt

    def save(self, path: str | os.PathLike) -> None:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(self._to_json() + "\n", encoding="utf-8")

    @classmethod
    def load(cls, path: str | os.PathLike) -> Self:
        try:
            values = json.loads(Path(path).read_bytes())
            version = values.pop("format_version")
            if version <= TRACE_VERSION:
                trace = cls(**{**values, "nodes": [TraceNode(**node) for node in values["nodes"]]})
                if trace.nodes[0].parent != -1 or not all(0 <= n.parent <= i for i, n in enumerate(trace.nodes[1:])):
                    raise ValueError("its nodes form no tree")
                if not all(0 < each < i for i, n in enumerate(trace.nodes) for each in n.premises or ()):
                    raise ValueError("a node comes before its premise")
                if trace._has_pointers and not all(n.position in range(len(trace.tokens)) for n in trace.nodes[1:]):
                    raise ValueError("a node stands outside the prompt")
                if trace.facts and not all(n.fact in range(len(trace.facts)) for n in trace.nodes[1:]):
                    raise ValueError("a node has no fact")
                return trace
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise ValueError(f"{path} is damaged, or is not a search trace ({error!r}). Save it again.") from error
        raise ValueError(
            f"{path} has trace format {version}, and this release reads up to {TRACE_VERSION}. Upgrade "
            "search-transformer."
        )

    def to_html(self) -> str:
        """A page that needs no other file and no network."""
        name = "pointer_viewer.html" if self._has_pointers else "viewer.html"
        page = files(__package__).joinpath(name).read_text(encoding="utf-8")
        # With no `<` in the data, no text can end its element. The page only ever shows it as text.
        return page.replace("TRACE_JSON", self._to_json().replace("<", "\\u003c"))

    def _to_json(self) -> str:
        return json.dumps({"format_version": TRACE_VERSION, **asdict(self)}, allow_nan=False)

    def _repr_html_(self) -> str:
        return (
            f'<iframe srcdoc="{html.escape(self.to_html())}" sandbox="allow-scripts" title="Search tree" '
            'style="width: 100%; height: 640px; border: 0"></iframe>'
        )

    def __repr__(self) -> str:
        """The tree up to the halt. A node's last child stays in its column, so that a long chain does not drift."""
        if self.facts:
            return "\n".join(self._fact_lines())
        if self.nodes[0].premises is not None:
            return "\n".join(self._proof_lines())
        nodes = self.nodes[: self.num_nodes + 1]
        children: list[list[int]] = [[] for _ in nodes]
        for index, node in enumerate(nodes[1:], start=1):
            children[node.parent].append(index)
        lines, pending = [], [(0, "", "")]
        while pending:
            index, own_prefix, prefix = pending.pop()
            lines.append(f"{own_prefix}● {index} {self._describe(index)}")
            pending += [(child, prefix, prefix) for child in children[index][-1:]]
            pending += [(child, f"{prefix}├─", f"{prefix}│ ") for child in reversed(children[index][:-1])]
        return "\n".join(lines)

    def _fact_lines(self) -> list[str]:
        """The answer, under each fact those that it rests on, and then the dead ends."""
        text, made = "".join(self.tokens), self.nodes[1 : self.num_nodes + 1]
        inner = {premise for index in self.path for premise in self.nodes[index].premises or ()}
        tops = [index for index in self.path if index not in inner]
        proof = self._branches(tops, lambda node: text[slice(*self.facts[node.fact or 0])])
        reached = {node.fact or 0: None for node in made if (node.path_log_prob or 0) > math.log(_REACHED)}
        used = {*self.questions, *(self.nodes[index].fact for index in self.path)}
        dead = [f"○ dead end {text[slice(*self.facts[fact])]!r}" for fact in reached if fact not in used]
        return [self._outcome, *proof, *dead]

    def _proof_lines(self) -> list[str]:
        """For a trace of format 3, whose nodes are words."""
        premises = self.nodes[self.num_nodes].premises or []
        proof = self._branches(premises, lambda node: self.tokens[node.position or 0].strip())
        return [f"● {self.num_nodes} {self._outcome}", *proof]

    @property
    def _outcome(self) -> str:
        return f"answer {self.nodes[self.num_nodes].answer!r}, after {self.num_nodes} nodes"

    def _branches(self, tops: list[int], text_of: Callable[[TraceNode], str]) -> Iterator[str]:
        """Under each node its premises. Those of a node that is used again are not repeated."""

        def marked(indices: list[int], prefix: str) -> list[tuple[int, str, str]]:
            last = [(index, f"{prefix}└─", f"{prefix}  ") for index in indices[-1:]]
            return last + [(index, f"{prefix}├─", f"{prefix}│ ") for index in reversed(indices[:-1])]

        pending, seen = marked(tops, ""), set[int]()
        while pending:
            index, own_prefix, prefix = pending.pop()
            premises = self.nodes[index].premises or []
            again = ", as above" * (index in seen and bool(premises))
            yield f"{own_prefix}● {index} {text_of(self.nodes[index])!r}{again}"
            pending += [] if index in seen else marked(premises, prefix)
            seen.add(index)

    def _describe(self, index: int) -> str:
        node = self.nodes[index]
        if node.position is not None and node.path_log_prob is not None:
            word, won = self.tokens[node.position].strip(), ", on the winning path" * (index in self.path)
            found = f"{word!r} from {node.parent} (p {math.exp(node.path_log_prob):.2f}), utility {node.utility:.2f}"
            return found + won if index else f"root, answer {self.nodes[self.num_nodes].answer!r}"
        chosen = f"from {node.parent} (p {node.expansion_probs[node.parent]:.2f})" if index else "root"
        codes = f", codes {' '.join(map(str, node.codes))}" if node.codes else ""
        return f"{chosen}{codes}, utility {node.utility:.2f}, answer {node.answer!r}"
