"""Opens a saved model and its tokenizer."""

import json
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedConfig, PreTrainedTokenizerBase
from transformers.utils import find_adapter_config_file

from search_transformer import (
    SearchTransformerConfig,
    SearchTransformerForCausalLM,
    SearchTransformerForSequenceClassification,
)
from search_transformer.baselines import BaselineConfig
from search_transformer.checkpoint.adapters import holds_weights
from search_transformer.checkpoint.parts import is_quantised
from search_transformer.configuration.legacy import is_legacy, legacy_class


def _base_of(name: str) -> str | None:
    """The model that an adapter is for. None if `name` holds a whole model."""
    found = find_adapter_config_file(name)
    if found is None or holds_weights(name):
        return None
    if (Path(name) / "config.json").is_file():
        return name
    if base := json.loads(Path(found).read_bytes()).get("base_model_name_or_path"):
        return base
    raise FileNotFoundError(
        f"{name} holds only an adapter, which names no base model. Name the run's --output_dir, which gets the merged "
        "model when the run ends. If the run was interrupted, run `train` again to finish it."
    )


def load_tokenizer(name: str) -> PreTrainedTokenizerBase:
    if Path(name).is_dir() and not any(Path(name).glob("tokenizer*")):
        if (base := _base_of(name)) not in (None, name):
            return load_tokenizer(str(base))
        raise FileNotFoundError(f"{name} has no tokenizer. Save the model's own there, with `save_pretrained`.")
    try:
        return AutoTokenizer.from_pretrained(name)
    # The tokenizers library raises a bare Exception for a file that it cannot parse.
    except Exception as error:
        raise OSError(
            f"The tokenizer in {name} is missing or damaged ({error}). Check the name, or copy it again."
        ) from error


def load_config(name: str | None) -> PreTrainedConfig:
    if name is None:
        raise ValueError("Name the model with --model_name_or_path.")
    path = Path(name)
    if path.exists() and not any((path / file).is_file() for file in ("config.json", "adapter_config.json")):
        raise FileNotFoundError(
            f"{name} holds no model: it has no config.json. If its run was interrupted, run `train` again to finish "
            "it, or name one of its checkpoint folders."
        )
    if not path.exists() and (path.is_absolute() or name.count("/") > 1 or (path.parent.name and path.parent.is_dir())):
        raise FileNotFoundError(f"There is no folder {name}. Check --model_name_or_path.")
    config = AutoConfig.from_pretrained((base := _base_of(name)) or name)
    if base is not None and is_backbone(config):
        raise ValueError(f"{name} holds an adapter of a {config.model_type} model. Merge it, and name the result.")
    return config


def is_backbone(config: PreTrainedConfig) -> bool:
    return config.model_type not in (SearchTransformerConfig.model_type, BaselineConfig.model_type)


def load_model(name: str | None, dtype: str | None = None, **overrides: Any) -> Any:
    config = load_config(name)
    if is_backbone(config):
        raise ValueError(f"{name} is a {config.model_type} model, not a Search Transformer. Name one saved by `train`.")
    if unusable := [setting for setting in overrides if not hasattr(config, setting)]:
        raise ValueError(f"--{unusable[0]} is not a setting of {name}. Leave it out.")
    config.update(overrides)
    if SearchTransformerForSequenceClassification.__name__ in (config.architectures or ()):
        raise ValueError(f"{name} is a classifier, and writes no answers. Use it in a text-classification pipeline.")
    options = {"config": config, "dtype": dtype or "auto"}
    try:
        if (base := _base_of(str(name))) is None:
            return AutoModelForCausalLM.from_pretrained(str(name), **options)
        return _with_adapter(base, str(name), options)
    except RuntimeError as error:
        raise OSError(f"The weights in {name} do not fit its config.json ({error}). Copy the folder again.") from error


def _with_adapter(base: str, adapter: str, options: dict[str, Any]) -> Any:
    """Merged, so that it can be trained further. Merging would round the change to quantised weights away."""
    if find_spec("peft") is None:
        raise ValueError(f"{adapter} holds an adapter, which needs peft. Install it, or the `peft` extra.")
    from peft import PeftModel

    kind = legacy_class(SearchTransformerForCausalLM) if is_legacy(options["config"]) else SearchTransformerForCausalLM
    model = kind._base_of_adapter(base, **options)
    model = PeftModel.from_pretrained(model or AutoModelForCausalLM.from_pretrained(base, **options), adapter)
    return model.get_base_model() if is_quantised(model) else model.merge_and_unload().requires_grad_()


def best_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
