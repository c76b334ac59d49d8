"""The kinds of action, by the names that a config gives them."""

from ..configuration import SearchTransformerConfig
from .latent import LatentSpace
from .loop import ActionSpace

_ACTION_SPACES: dict[str, type[ActionSpace]] = {"latent": LatentSpace}


def register_action_space(name: str, space: type[ActionSpace]) -> None:
    """Make `name` an `action_space`. A checkpoint saves only the name, so register it before you load the model."""
    if not (isinstance(space, type) and issubclass(space, ActionSpace)):
        raise TypeError(f"An action space must be a subclass of `LatentSpace`, but got {space!r}.")
    if name in _ACTION_SPACES:
        raise ValueError(f"There is already an action space {name!r}. Choose another name.")
    _ACTION_SPACES[name] = space


def build_action_space(config: SearchTransformerConfig) -> ActionSpace:
    if (name := config.action_space) not in _ACTION_SPACES:
        raise ValueError(
            f"`action_space` must be one of {', '.join(map(repr, _ACTION_SPACES))}, but is {name!r}. For one of your "
            "own, call `register_action_space` first."
        )
    return _ACTION_SPACES[name](config)
