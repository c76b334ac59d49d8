"""The model that `train` starts from."""

from dataclasses import dataclass, fields
from typing import Any, Literal

import torch
from transformers import PreTrainedTokenizerBase

from search_transformer import SearchTransformerConfig, SearchTransformerForCausalLM
from search_transformer.baselines import BaselineConfig, BaselineForCausalLM, match_parameters
from search_transformer.tokenization import prepare_tokenizer

from .loading import load_model
from .model_flags import STRUCTURAL
from .parsing import option

_SEARCH_FIELDS, _BASELINE_FIELDS = (
    {field.name for field in fields(c)} for c in (SearchTransformerConfig, BaselineConfig)
)


@dataclass
class ModelArguments:
    model_name_or_path: str | None = option("A model saved by `train`, to train further in place of a new one.")
    architecture: Literal["search", "plain", "universal", "pause", "continuous"] = option("Of a new model.", "search")
    match_parameters: bool = option(
        "Let the size flags describe a Search Transformer, and give the baseline as many parameters as that has.", False
    )


def build_model(choice: ModelArguments, tokenizer: PreTrainedTokenizerBase, settings: dict[str, Any]) -> Any:
    """`settings` are the model flags that were given."""
    if choice.model_name_or_path is not None:
        fixed = [name for name in settings if name in STRUCTURAL]
        fixed += ["architecture"] * (choice.architecture != "search") + ["match_parameters"] * choice.match_parameters
        if fixed:
            raise ValueError(
                f"--{fixed[0]} shapes a new model, and cannot change {choice.model_name_or_path}. Leave it out."
            )
        return load_model(choice.model_name_or_path, **settings)

    searches = choice.architecture == "search"
    unusable = settings.keys() & (_BASELINE_FIELDS - _SEARCH_FIELDS if searches else _SEARCH_FIELDS - _BASELINE_FIELDS)
    if searches and choice.match_parameters:
        unusable.add("match_parameters")
    if unusable:
        raise ValueError(f"--{min(unusable)} does not apply to the {choice.architecture} architecture. Leave it out.")
    settings = {**prepare_tokenizer(tokenizer), **settings}
    if searches:
        return SearchTransformerForCausalLM(SearchTransformerConfig(**settings))
    if not choice.match_parameters:
        return BaselineForCausalLM(BaselineConfig(architecture=choice.architecture, **settings))

    with torch.device("meta"):
        target = SearchTransformerForCausalLM(SearchTransformerConfig(**settings))
    # The universal baseline gets its depth from its loops, so its extra parameters go into a wider block.
    if choice.architecture != "universal":
        settings["num_hidden_layers"] = 3 * target.config.num_hidden_layers
    return BaselineForCausalLM(match_parameters(target.num_parameters(), architecture=choice.architecture, **settings))
