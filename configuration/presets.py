"""Groups of settings that are expanded when a config is built: the presets, and the defaults of pointer actions."""

from functools import wraps
from typing import Any, TypeVar

from .checks import MAX_NODES, check_choice, check_integer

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

# The values that a pointer search leaves these at. Any other needs the latent search.
LATENT_SETTINGS: dict[str, Any] = {
    "expansion_attention": "causal",
    "last_token_shortcut": True,
    "last_node_shortcut": False,
    "child_penalty": 0.0,
    "root_utility": False,
    "gumbel_temperature": 1.0,
    "utility_target": "attention",
    "utility_cutoff": 0.5,
    "prompt_dropout": 0.0,
    "node_gate": False,
    "expansion_source": "fresh",
    "transition_source": "fresh",
    "max_children": None,
    "num_codes": 0,
    "node_gradient_clip": None,
}
POINTER_STRATEGIES = ("learned", "depth_first")
_POINTER_DEFAULTS = {
    **LATENT_SETTINGS,
    "hidden_size": 48,
    "nodes_per_step": 24,
    "max_nodes": 8192,
    "train_max_nodes": 160,
    "train_extra_nodes": 0,
    "utility_threshold": 1.0,
    "halting_epsilon": 0.15,
    "token_mixing_width": 5,
    "token_mixing_lookahead": 4,
    "train_node_selection": "gumbel",
    "utility_loss_weight": 0.005,
}


def _with_pointer_defaults(given: dict[str, Any]) -> dict[str, Any]:
    settings = {**_POINTER_DEFAULTS, **given}
    if settings.get("text_config") is not None and not isinstance(settings["text_config"], dict):
        # A config object has a width of its own.
        settings["hidden_size"] = given.get("hidden_size", settings["text_config"].hidden_size)
    settings.setdefault(
        "output_reads_prompt", bool(settings.get("output_mixing_width") or settings.get("check_answers"))
    )
    if settings.get("node_size") is not None:
        check_integer("node_size", settings["node_size"], minimum=1)
    for stack in ("expansion_config", "transition_config"):
        if isinstance(settings.get(stack), dict | None):
            own = {"hidden_size": settings.get("node_size") or settings["hidden_size"], **(settings.get(stack) or {})}
            if own.get("model_type", settings.get("block_type", "gpt_neox")) == "gpt_neox":
                # A bias says how far apart a fact's words are.
                own.setdefault("rope_parameters", {"rope_type": "default", "partial_rotary_factor": 0.0})
            settings[stack] = own
    return settings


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
        settings = expand_preset(**settings)
        is_new_pointer = settings.get("action_space") == "pointer" and "transformers_version" not in settings
        initialise(self, *args, **(_with_pointer_defaults(settings) if is_new_pointer else settings))

    config_class.__init__ = with_preset
    return config_class
