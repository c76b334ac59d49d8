"""Which kind of search `train` gives a new model, and the sizes and training arguments that suit a pointer search."""

import sys
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from transformers import PreTrainedTokenizerBase

from search_transformer import SearchTrainingArguments
from search_transformer.configuration.presets import LATENT_SETTINGS, POINTER_STRATEGIES

from .answer_kind import are_calculated, are_equations, some_pairs, some_turns
from .loading import is_backbone, load_config
from .models import ModelArguments
from .run_length import interrupted_run

_POINTER_STEPS = 1200
_BATCH_SIZE, _LONG_ANSWER = 32, 32
_NARROW = {"nodes_per_step": 4, "train_max_nodes": 8, "max_nodes": 8, "search_share": 0.1, "output_mixing_width": 6}
# Batches of one length teach less, so they are used only if a random one would be this many times its mean row.
_WASTEFUL_PADDING = 1.5
# A pointer search has a node budget too, but one that was chosen for a latent search would leave it a single step.
_FOR_POINTER = ("nodes_per_step", "output_mixing_width", "joins", "search_share", "check_answers")
_FOR_LATENT = {*LATENT_SETTINGS, "preset", "codebook_size", "commitment_loss_weight", "train_max_nodes"}


def choose_action_space(
    choice: ModelArguments,
    settings: dict[str, Any],
    args: SearchTrainingArguments,
    rows: Sequence[Mapping[str, Any]] | None,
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
        "encoder_name_or_path": choice.encoder_name_or_path,
    }.items():
        latent_flags |= {name} if needs_latent else set()

    if pointer_flags := [name for name in _FOR_POINTER if settings.get(name) not in (None, 0, "never")]:
        return "pointer", f"--{pointer_flags[0]} is given"
    if latent_flags:
        return "latent", f"--{min(latent_flags)} is given"
    if rows and rows[0].get("text") is not None and rows[0].get("prompt") is None:
        return "latent", "the rows are plain text"
    return "pointer", "the rows have prompts and answers"


def pointer_sizes(
    settings: dict[str, Any],
    args: SearchTrainingArguments,
    rows: Sequence[Mapping[str, Any]],
    tokenizer: PreTrainedTokenizerBase,
) -> dict[str, Any]:
    """The `settings` of a new pointer search. It may join, unless the answers are mostly the OT's work."""
    answers = [answer for _, answer in some_pairs(rows)]
    length = fmean(_length(answer, tokenizer) for answer in answers) if answers else 0
    is_calculated = are_calculated(rows)
    is_sized = settings.keys() & {"nodes_per_step", "train_max_nodes", "num_hidden_layers"}
    if is_sized or not (is_calculated or length > _LONG_ANSWER):
        return {"joins": "if_stalled", **settings}
    checks = settings.get("check_answers", is_calculated and are_equations(rows))
    if args.process_index == 0:
        kind = "are calculated" if is_calculated else f"have about {length:.0f} tokens"
        print(
            f"The answers {kind}, so the search is narrow and the Output Transformer deep"
            f"{', and their steps are checked' * checks}. --nodes_per_step 48 gives the usual sizes.",
            file=sys.stderr,
        )
    text_config = {"num_hidden_layers": 3, **settings.get("text_config", {})}
    return {**_NARROW, "check_answers": checks, **settings, "text_config": text_config}


def _length(answer: str, tokenizer: PreTrainedTokenizerBase) -> int:
    """In tokens, but a word that is spelled counts once: a rare name is copied, and needs no deep OT."""
    encoded = tokenizer(answer, add_special_tokens=False, verbose=False)
    return len(set(encoded.word_ids()) if tokenizer.is_fast else encoded.input_ids)


def _differ_in_length(rows: Sequence[Mapping[str, Any]]) -> bool:
    texts = ("prompt", "completion", "text")
    lengths = sorted(sum(len(str(turn.get(name) or "")) for name in texts) for turn in some_turns(rows))
    longest_of_a_batch = lengths[len(lengths) * _BATCH_SIZE // (_BATCH_SIZE + 1)]
    return longest_of_a_batch >= _WASTEFUL_PADDING * fmean(lengths)


def pointer_recipe(args: SearchTrainingArguments, rows: Sequence[Mapping[str, Any]] | None) -> dict[str, Any]:
    """The arguments whose defaults differ. `args` are those that were parsed without them."""
    recipe: dict[str, Any] = {"per_device_train_batch_size": _BATCH_SIZE, "adam_beta2": 0.98, "decay_ratio": 0.4}
    if rows and args.curriculum_column is None and _differ_in_length(rows):
        recipe["train_sampling_strategy"] = "group_by_length"
    if not args.is_length_given and args.patience_steps is None:
        recipe["max_steps"] = _POINTER_STEPS
    return recipe
