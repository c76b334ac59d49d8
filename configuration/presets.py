"""Named groups of settings. A preset is expanded when a config is built, and its name is not saved."""

from functools import wraps
from typing import Any, TypeVar

from .checks import MAX_NODES, check_choice

_ConfigClass = TypeVar("_ConfigClass", bound=type[Any])

PRESETS: dict[str, dict[str, Any]] = {
    "paper": {
        "expansion_attention": "full",
        "utility_target": "attention",
        "train_utility_threshold": 2.0,
        "halting_epsilon": 0.0,
        "root_utility": True,
        "child_penalty": 0.0,
        "token_mixing_width": 0,
        "last_token_shortcut": False,
        "last_node_shortcut": False,
        "prompt_dropout": 0.0,
        "node_gradient_clip": None,
        # The paper has no node budget, so only U and `max_nodes` end a search in training.
        "train_max_nodes": MAX_NODES,
        "train_extra_nodes": 0,
    }
}


def expand_preset(preset: str | None = None, **settings: Any) -> dict[str, Any]:
    if preset is None:
        return settings
    check_choice("preset", preset, tuple(PRESETS))
    return {**PRESETS[preset], **settings}


def takes_preset(config_class: _ConfigClass) -> _ConfigClass:
    """Wraps `__init__`, since `__post_init__` cannot tell a keyword that was given from a default."""
    initialise = config_class.__init__

    @wraps(initialise)
    def with_preset(self: Any, *args: Any, **settings: Any) -> None:
        initialise(self, *args, **expand_preset(**settings))

    config_class.__init__ = with_preset
    return config_class
