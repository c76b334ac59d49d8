"""Which kind of search `train` gives a new model, and the training arguments of a pointer search and its baseline."""

from collections.abc import Mapping, Sequence
from typing import Any

from search_transformer import SearchTrainingArguments
from search_transformer.configuration.presets import LATENT_SETTINGS, POINTER_STRATEGIES

from .loading import is_backbone, load_config
from .models import ModelArguments
from .run_length import interrupted_run

_POINTER_STEPS, SHORT_FIRST_STEPS = 1200, 800
POINTER_RECIPE = {
    "per_device_train_batch_size": 16,
    "learning_rate": 7.5e-3,
    "adam_beta2": 0.98,
    "decay_ratio": 0.3,
    "warmup_steps": 5.0,
}
# For a pointer search's baseline, which at the search's rate learns far less, or loses what it has learned.
BASELINE_RECIPE = POINTER_RECIPE | {"learning_rate": 3e-3}
BASELINE_FLAGS = [each for name, value in BASELINE_RECIPE.items() for each in (f"--{name}", str(value))]
# A pointer search has a node budget too, but one that was chosen for a latent search would leave it a single step.
_FOR_POINTER = ("nodes_per_step", "output_reads_prompt", "output_mixing_width", "check_answers", "steps_are_facts")
_FOR_LATENT = {*LATENT_SETTINGS, "preset", "codebook_size", "commitment_loss_weight", "train_max_nodes"}


def choose_action_space(
    choice: ModelArguments,
    settings: dict[str, Any],
    args: SearchTrainingArguments,
    rows: Sequence[Mapping[str, Any]] | None,
    has_facts: bool,
) -> tuple[str | None, str | None]:
    """That of a new search, if there is one, and the reason to announce. `settings` are the model flags given."""
    name = choice.model_name_or_path
    if choice.architecture != "search" or (name is not None and not is_backbone(load_config(name))):
        return None, None
    if "action_space" in settings:
        return settings["action_space"], None
    if choice.search_from:
        # That search brings its own.
        return None, None
    if (run := interrupted_run(args)) is not None:
        # A run from before there was a choice does not name one.
        return run["settings"].get("action_space", "latent"), None
    latent_flags = settings.keys() & _FOR_LATENT
    for name, needs_latent in {
        "search_strategy": settings.get("search_strategy", "learned") not in POINTER_STRATEGIES,
        "train_node_selection": settings.get("train_node_selection") == "hard_gumbel",
        "token_mixing_width": settings.get("token_mixing_width") == 0,
        "encoder_name_or_path": choice.encoder_name_or_path and choice.model_name_or_path,
    }.items():
        latent_flags |= {name} if needs_latent else set()

    if pointer_flags := [name for name in _FOR_POINTER if settings.get(name) not in (None, 0)]:
        return "pointer", f"--{pointer_flags[0]} is given"
    if has_facts:
        return "pointer", "--facts_file is given"
    if latent_flags:
        return "latent", f"--{min(latent_flags)} is given"
    if rows and rows[0].get("text") is not None and rows[0].get("prompt") is None:
        return "latent", "the rows are plain text"
    return "pointer", "the rows have prompts and answers"


def pointer_recipe(args: SearchTrainingArguments, has_rows: bool) -> dict[str, Any]:
    """The arguments whose defaults differ. `args` are those that were parsed without them."""
    recipe = dict(POINTER_RECIPE)
    if not args.is_length_given and args.patience_steps is None:
        recipe["max_steps"] = _POINTER_STEPS
    # An epoch has each row once, and the other settings choose an order of their own.
    has_order = args.num_train_epochs > 0 or args.curriculum_column or args.train_sampling_strategy != "random"
    if has_rows and args.curriculum and not has_order:
        recipe["short_first_steps"] = SHORT_FIRST_STEPS
    return recipe
