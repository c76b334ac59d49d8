"""What the model needs of a kind of search once it has its nodes: states, logits and losses."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from transformers import Cache

from ..batch import Inputs, Layout, gather_tokens
from ..objectives.losses import Head
from ..outputs import SearchOutput

Columns = slice | torch.Tensor


@dataclass
class Call:
    """One call of a `SearchTransformerModel` on whole rows.

    Attributes:
        found: The nodes that the caller gave, if any.
        search: Runs the search on what `Answering.prompts` gives, and returns its `SearchOutput` and its tree.
        keep: The input columns whose states are needed.
        all_layers: The states of each layer are needed, in all columns.
        remembered: What `read_backbone` gave, to use in place of running the backbone.
    """

    inputs: Inputs
    layout: Layout
    found: SearchOutput | None
    search: Callable[[tuple[Any, ...]], tuple[SearchOutput, Any]]
    keep: Columns
    all_layers: bool
    is_cached: bool
    remembered: torch.Tensor | None


class Answering:
    """One pass of the Output Transformer (OT). Each kind of search has a subclass.

    This class alone is a pass that went on from a cache, and so has no nodes and no losses.

    Attributes:
        layers: The states of the last layer, or of each: (batch, positions, hidden_size).
        positions: (batch, input length). That of each input column.
    """

    found: Any = None
    layout: Layout

    def __init__(self, layers: list[torch.Tensor], positions: torch.Tensor) -> None:
        self.layers, self.positions = layers, positions

    @property
    def num_layers(self) -> int:
        return len(self.layers)

    def states(self, keep: Columns, layer: int = -1) -> torch.Tensor:
        """(batch, kept columns, hidden_size)."""
        return gather_tokens(self.layers[layer], self.positions[:, keep])

    def logits(self, head: Head, keep: Columns) -> torch.Tensor:
        """(batch, kept columns, vocab_size)."""
        return head(self.states(keep))

    @classmethod
    def start(cls, model: Any, call: Call) -> "Answering":
        """Search, unless the call has nodes, and run the OT."""
        raise NotImplementedError

    @classmethod
    def resume(cls, model: Any, inputs: Inputs, real: torch.Tensor, cache: Cache, all_layers: bool) -> "Answering":
        """Run more answer tokens, of which `real`, (batch, length), are not padding."""
        raise NotImplementedError

    @staticmethod
    def prompts(model: Any, inputs: Inputs, layout: Layout) -> tuple[Any, ...]:
        """The arguments of `ActionSpace.plant`."""
        raise NotImplementedError

    def fill(self, cache: Cache | None) -> Cache:
        """Put what `resume` needs into an empty `cache`, or a new one."""
        raise NotImplementedError

    def losses(self, head: Head, answers: torch.Tensor | None = None) -> dict[str, torch.Tensor]:
        """Each loss by its name in the output, and `answer_correct`. All are (batch,). `answers` are `forward`'s."""
        raise NotImplementedError

    def classify(self, head: Head) -> tuple[torch.Tensor, dict[str, torch.Tensor] | None]:
        """The logits of an answer of one token, (batch, 1, classes), and its `losses` if there are labels."""
        raise NotImplementedError
