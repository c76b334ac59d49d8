"""The model that `train` starts from."""

from dataclasses import dataclass, fields
from importlib.util import find_spec
from typing import Any, Literal

import torch
from transformers import PreTrainedTokenizerBase

from search_transformer import SearchTransformerConfig, SearchTransformerForCausalLM
from search_transformer.baselines import BaselineConfig, BaselineForCausalLM, match_parameters
from search_transformer.configuration.checks import check_integer, check_range
from search_transformer.configuration.values import option
from search_transformer.tokenization import prepare_tokenizer

from .loading import is_backbone, load_config, load_model
from .model_flags import STRUCTURAL

_SEARCH_FIELDS = {"preset", *(field.name for field in fields(SearchTransformerConfig))}
_BASELINE_FIELDS = {field.name for field in fields(BaselineConfig)}


@dataclass
class ModelArguments:
    model_name_or_path: str | None = option(
        "A model saved by `train`, to train further, or a pretrained causal language model, to add a search to."
    )
    architecture: Literal["search", "plain", "universal", "pause", "continuous"] = option(
        "Of a new model. With a pretrained language model, plain fine-tunes it with no search.", "search"
    )
    match_parameters: bool = option(
        "Let the size flags describe a Search Transformer, and give the baseline as many parameters as that has.", False
    )
    encoder_name_or_path: str | None = option(
        "A pretrained encoder, which reads the facts for a new pointer search. With a pretrained language model, its "
        "first layers become the ET and TT of a latent search."
    )
    search_from: str | None = option("A model trained from scratch, whose ET and TT a backbone is given.")
    dtype: Literal["float32", "bfloat16", "float16"] | None = option("To load --model_name_or_path in.")
    use_peft: bool = option("Train LoRA adapters on the pretrained parts, and the new parts in full.", False)
    lora_r: int | None = option("LoRA's rank (default: 8).")
    lora_alpha: int | None = option("LoRA's scale (default: 8).")
    lora_dropout: float | None = option("LoRA's dropout (default: 0).")
    lora_target_modules: list[str] | None = option("Names of the layers to adapt (default: all linear ones).")

    def __post_init__(self) -> None:
        if self.lora_settings() and not self.use_peft:
            raise ValueError("The --lora flags have no effect without --use_peft. Add it.")
        for name in ("lora_r", "lora_alpha"):
            if getattr(self, name) is not None:
                check_integer(name, getattr(self, name), minimum=1)
        if self.lora_dropout is not None:
            check_range("lora_dropout", self.lora_dropout, 0, 1)
        if self.use_peft and find_spec("peft") is None:
            raise ValueError("--use_peft needs peft. Install it, or the `peft` extra.")
        for name in ("use_peft", "dtype", "search_from"):
            if getattr(self, name) and self.model_name_or_path is None:
                raise ValueError(f"--{name} needs a pretrained model. Name one with --model_name_or_path.")

    def lora_settings(self) -> dict[str, Any]:
        values = {
            "r": self.lora_r,
            "lora_alpha": self.lora_alpha,
            "lora_dropout": self.lora_dropout,
            "target_modules": self.lora_target_modules,
        }
        return {name: value for name, value in values.items() if value is not None}


def baseline_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Those of a search's model flags that shape a plain Transformer too."""
    of_the_search = _SEARCH_FIELDS - _BASELINE_FIELDS | {"max_nodes", "train_max_nodes", "train_extra_nodes"}
    return {name: value for name, value in settings.items() if name not in of_the_search}


def build_model(choice: ModelArguments, tokenizer: PreTrainedTokenizerBase, settings: dict[str, Any]) -> Any:
    """`settings` are the model flags that were given."""
    if choice.model_name_or_path is None:
        return _new_model(choice, tokenizer, settings)
    if choice.architecture == "plain" and is_backbone(load_config(choice.model_name_or_path)):
        return _backbone_alone(choice, settings)
    return _with_adapters(choice, _pretrained_model(choice, choice.model_name_or_path, settings))


def _backbone_alone(choice: ModelArguments, settings: dict[str, Any]) -> Any:
    """The backbone with the smallest search, which never gets a say. So it is trained and scored like the rest."""
    flags = [flag for flag in ("match_parameters", "encoder_name_or_path", "search_from") if getattr(choice, flag)]
    if unusable := [*flags, *sorted(settings.keys() - {"text_config"})]:
        raise ValueError(f"--{unusable[0]} does not apply to a pretrained model with no search. Leave it out.")
    smallest = {"action_space": "pointer", "nodes_per_step": 1, "train_max_nodes": 1, "max_nodes": 1}
    model = SearchTransformerForCausalLM.from_backbone(
        str(choice.model_name_or_path), dtype=choice.dtype, text_config=settings.get("text_config"), **smallest
    )
    model.is_backbone_alone = True
    searcher, model = model.model.searcher, _with_adapters(choice, model)
    searcher.requires_grad_(False)
    return model


def _with_adapters(choice: ModelArguments, model: Any) -> Any:
    if not choice.use_peft:
        return model
    from peft import get_peft_model

    from search_transformer import lora_config

    return get_peft_model(model, lora_config(model, **choice.lora_settings()))


def _pretrained_model(choice: ModelArguments, name: str, settings: dict[str, Any]) -> Any:
    converts = is_backbone(load_config(name))
    fixed = ["architecture"] * (choice.architecture != "search") + ["match_parameters"] * choice.match_parameters
    if converts:
        fixed += settings.keys() & (_BASELINE_FIELDS - _SEARCH_FIELDS)
    else:
        fixed += [flag for flag in ("encoder_name_or_path", "search_from") if getattr(choice, flag)]
        fixed += [setting for setting in settings if setting in STRUCTURAL]
    if fixed:
        raise ValueError(f"--{fixed[0]} shapes a new model, and cannot change {name}. Leave it out.")
    if not converts:
        return load_model(name, choice.dtype, **settings)
    return SearchTransformerForCausalLM.from_backbone(
        name, encoder=choice.encoder_name_or_path, search_from=choice.search_from, dtype=choice.dtype, **settings
    )


def _new_model(choice: ModelArguments, tokenizer: PreTrainedTokenizerBase, settings: dict[str, Any]) -> Any:
    searches = choice.architecture == "search"
    unusable = settings.keys() & (_BASELINE_FIELDS - _SEARCH_FIELDS if searches else _SEARCH_FIELDS - _BASELINE_FIELDS)
    if choice.encoder_name_or_path is not None:
        if not searches or settings.get("action_space") != "pointer":
            raise ValueError(
                "--encoder_name_or_path needs a pointer search, or a pretrained model in --model_name_or_path."
            )
        settings = {**settings, "encoder_name": choice.encoder_name_or_path}
    if choice.match_parameters:
        unusable = unusable | {"match_parameters"} if searches else unusable - {"action_space"}
    if unusable:
        raise ValueError(f"--{min(unusable)} does not apply to the {choice.architecture} architecture. Leave it out.")
    settings = {**prepare_tokenizer(tokenizer), **settings}
    if searches:
        model: Any = SearchTransformerForCausalLM(SearchTransformerConfig(**settings))
        if choice.encoder_name_or_path is not None:
            # Now, so that a wrong name stops no run that has begun, and loading takes none of its time.
            model.model.searcher.encoder()
        return model
    if not choice.match_parameters:
        return BaselineForCausalLM(BaselineConfig(architecture=choice.architecture, **settings))

    sizes = {name: value for name, value in settings.items() if name not in _BASELINE_FIELDS - _SEARCH_FIELDS}
    with torch.device("meta"):
        target = SearchTransformerForCausalLM(SearchTransformerConfig(**sizes))
    settings.pop("action_space", None)
    # The universal baseline gets its depth from its loops, so its extra parameters go into a wider block.
    if choice.architecture != "universal":
        settings["num_hidden_layers"] = 3 * target.config.num_hidden_layers
    return BaselineForCausalLM(match_parameters(target.num_parameters(), architecture=choice.architecture, **settings))
