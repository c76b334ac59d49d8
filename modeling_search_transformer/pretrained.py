"""Initialising and loading weights."""

import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from torch import nn
from transformers import PreTrainedModel
from transformers import initialization as init
from transformers.utils import GENERATION_CONFIG_NAME

from .configuration import SearchTransformerConfig
from .configuration.stacks_config import StacksConfig


class StacksPreTrainedModel(PreTrainedModel):
    base_model_prefix = "model"
    _supports_sdpa = True

    def __init__(self, config: StacksConfig) -> None:
        # `from_pretrained` sets its overrides on a config that has already been checked.
        config.validate()
        super().__init__(config)

    def _init_weights(self, module: nn.Module) -> None:
        """Only this package's own layers come here: the stock blocks initialise themselves."""
        if isinstance(module, nn.Embedding):
            # As large as a node, so that neither drowns the other where they are added or attended to together.
            init.normal_(module.weight, std=1.0)
        elif isinstance(module, nn.Linear):
            module.reset_parameters()

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        """As in transformers, except that a checkpoint which lacks weights is refused rather than filled at random."""
        wants_info = kwargs.pop("output_loading_info", False)
        way_out = "Copy or download it again, or load an earlier checkpoint of the run."
        # transformers would fall back on the defaults without a word, and so lose the saved U.
        generation_file = Path(
            str(pretrained_model_name_or_path), kwargs.get("subfolder") or "", GENERATION_CONFIG_NAME
        )
        if generation_file.is_file():
            try:
                json.loads(generation_file.read_bytes())
            except ValueError as error:
                raise OSError(f"{generation_file} is damaged ({error}). {way_out}") from error
        try:
            loaded: Any = super().from_pretrained(
                pretrained_model_name_or_path, *args, output_loading_info=True, **kwargs
            )
        except SafetensorError as error:
            raise OSError(f"The weights in {pretrained_model_name_or_path} are damaged ({error}). {way_out}") from error
        model, info = loaded

        # A base model's checkpoint has no head, and a causal LM's has one that the base model does not use.
        head = {"lm_head.weight"}
        from_base_model = model.config.architectures == ["SearchTransformerModel"]
        problems = {
            "lacks": set(info["missing_keys"]) - (head if from_base_model else set()),
            "has no place for": set(info["unexpected_keys"]) - head,
            "has non-finite values in": {
                name for name, weight in model.named_parameters() if not (weight.is_meta or weight.isfinite().all())
            },
        }
        for problem, names in problems.items():
            if names:
                raise OSError(
                    f"The checkpoint in {pretrained_model_name_or_path} is damaged, or does not fit its config: it "
                    f"{problem} {len(names)} weight(s), such as {min(names)}. {way_out}"
                )
        return (model, info) if wants_info else model


class SearchTransformerPreTrainedModel(StacksPreTrainedModel):
    config: SearchTransformerConfig
    config_class = SearchTransformerConfig
