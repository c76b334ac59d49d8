"""One search as plain data, which saves as JSON and draws as text or as a page."""

import html
import json
import os
from dataclasses import asdict, dataclass, field
from importlib.resources import files
from itertools import accumulate
from pathlib import Path
from typing import Any, Self

# Format 2 adds `codes`. A trace that has none is still written as format 1.
TRACE_VERSION = 2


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
    """

    parent: int
    utility: float
    true_utility: float | None
    answer: str
    expansion_probs: list[float]
    expansion_attention: list[float]
    transition_attention: list[float]
    codes: list[int] = field(default_factory=list)


@dataclass(repr=False)
class SearchTrace:
    """A search that ran to its cap, so that it shows where any U would halt. A notebook displays it as the page.

    Attributes:
        tokens: The prompt's, as text.
        completion: The right answer, if it was given.
        utility_threshold: U, or None for no halting.
        utility_target: The kind of the true utilities.
    """

    tokens: list[str]
    completion: str | None
    utility_threshold: float | None
    halting_epsilon: float
    utility_target: str
    nodes: list[TraceNode]

    @property
    def num_nodes(self) -> int:
        """How many nodes the search makes before it halts, not counting the root."""
        sums = list(accumulate(node.utility for node in self.nodes))
        needed = float("inf") if self.utility_threshold is None else self.utility_threshold - self.halting_epsilon
        return next((index for index in range(1, len(sums)) if sums[index] >= needed), len(sums) - 1)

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
                return trace
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise ValueError(f"{path} is damaged, or is not a search trace ({error!r}). Save it again.") from error
        raise ValueError(
            f"{path} has trace format {version}, and this release reads up to {TRACE_VERSION}. Upgrade "
            "search-transformer."
        )

    def to_html(self) -> str:
        """A page that needs no other file and no network."""
        page = files(__package__).joinpath("viewer.html").read_text(encoding="utf-8")
        # With no `<` in the data, no text can end its element. The page only ever shows it as text.
        return page.replace("TRACE_JSON", self._to_json().replace("<", "\\u003c"))

    def _to_json(self) -> str:
        values: dict[str, Any] = {"format_version": TRACE_VERSION, **asdict(self)}
        if not any(node.codes for node in self.nodes):
            values["format_version"] = 1
            for node in values["nodes"]:
                del node["codes"]
        return json.dumps(values, allow_nan=False)

    def _repr_html_(self) -> str:
        return (
            f'<iframe srcdoc="{html.escape(self.to_html())}" sandbox="allow-scripts" title="Search tree" '
            'style="width: 100%; height: 640px; border: 0"></iframe>'
        )

    def __repr__(self) -> str:
        """The tree up to the halt. A node's last child stays in its column, so that a long chain does not drift."""
        nodes = self.nodes[: self.num_nodes + 1]
        children: list[list[int]] = [[] for _ in nodes]
        for index, node in enumerate(nodes[1:], start=1):
            children[node.parent].append(index)
        lines, pending = [], [(0, "", "")]
        while pending:
            index, own_prefix, prefix = pending.pop()
            node = nodes[index]
            chosen = f"from {node.parent} (p {node.expansion_probs[node.parent]:.2f})" if index else "root"
            codes = f", codes {' '.join(map(str, node.codes))}" if node.codes else ""
            lines.append(f"{own_prefix}● {index} {chosen}{codes}, utility {node.utility:.2f}, answer {node.answer!r}")
            pending += [(child, prefix, prefix) for child in children[index][-1:]]
            pending += [(child, f"{prefix}├─", f"{prefix}│ ") for child in reversed(children[index][:-1])]
        return "\n".join(lines)
