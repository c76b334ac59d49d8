"""The search of the paper's Figure 1: steps a1 to a3, repeated until every row has halted."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from ..configuration.configuration_search_transformer import ACTION_SPACES, USER_ACTION_SPACES
from .answering import Answering
from .noise import draw_noise
from .settings import SearchSettings
from .tree import TreeBase


class ActionSpace(nn.Module, ABC):
    """The weights of an ET and its TT. What they remember of one search is its `memory`, which `plant` makes.

    Attributes:
        answering: How the OT answers from this kind of node, and what the model learns from that.
        shared_inputs: The names of the layers that feed ET and TT alone.
    """

    answering: type[Answering]
    shared_inputs: tuple[str, ...]

    @abstractmethod
    def plant(self, prompt: Any, mask: torch.Tensor, token_ids: Any = None) -> tuple[TreeBase, Any]:
        """Read right-padded prompts, as `answering.prompts` gives them, and return the roots and the memory."""

    @abstractmethod
    def expand(self, tree: Any, memory: Any) -> Any:
        """Propose actions for the nodes, and how likely each is to be taken."""

    @abstractmethod
    def select(self, proposals: Any, tree: Any, settings: SearchSettings, noise: torch.Tensor | None) -> Any:
        """Choose among the proposals."""

    @abstractmethod
    def transit(self, tree: Any, memory: Any, proposals: Any, chosen: Any) -> Any:
        """Make the nodes that the chosen actions lead to, and predict their utilities."""

    def budget_for_one_answer(self) -> int | None:
        """The `max_nodes` of a training batch with no sets, if it is not the config's."""
        return None

    def resize(self, vocab_size: int) -> None:
        """Called when the model's embeddings have been resized."""

    def keeps_no_tensors(self, tree: Any, memory: Any) -> bool:
        """No layer can keep a tensor from this search for a later call, as an adapter or an offloading hook may."""
        return False

    def finish(self, memory: Any) -> None:
        """Called when these rows have taken their last step together."""


def step(
    space: ActionSpace, tree: TreeBase, memory: Any, settings: SearchSettings, noise: torch.Tensor | None
) -> tuple[Any, Any]:
    proposals = space.expand(tree, memory)  # a1: the ET's probabilities and actions
    chosen = space.select(proposals, tree, settings, noise)
    return chosen, space.transit(tree, memory, proposals, chosen)  # a2, a3: the TT's node and its utility


def grow(
    space: ActionSpace,
    tree: TreeBase,
    memory: Any,
    settings: SearchSettings,
    step: Callable[..., tuple[Any, Any]] = step,
    goes_on: Callable[[int], Any] = bool,
) -> None:
    """Add nodes while any row is searching. `runner.py` passes its own `step` and `goes_on`."""
    while goes_on(tree.halt(settings)):
        tree.add(*step(space, tree, memory, settings, draw_noise(tree, settings)))
    space.finish(memory)


def register_action_space(name: str, space: type[ActionSpace]) -> None:
    """Make `name` an `action_space`. A checkpoint saves only the name, so register it before you load the model."""
    if not (isinstance(space, type) and issubclass(space, ActionSpace)):
        raise TypeError(f"An action space must be a subclass of `LatentSpace`, but got {space!r}.")
    if name in (*ACTION_SPACES, *USER_ACTION_SPACES):
        raise ValueError(f"There is already an action space {name!r}. Choose another name.")
    USER_ACTION_SPACES[name] = space
