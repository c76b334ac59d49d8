"""Opens a saved model and its tokenizer."""

from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedConfig, PreTrainedTokenizerBase

from search_transformer import SearchTransformerConfig
from search_transformer.baselines import BaselineConfig


def load_tokenizer(name: str) -> PreTrainedTokenizerBase:
    if Path(name).is_dir() and not any(Path(name).glob("tokenizer*")):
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
    if path.exists() and not (path / "config.json").is_file():
        if (path / "adapter_config.json").is_file():
            raise FileNotFoundError(
                f"{name} holds only an adapter, not a whole model. Name the run's --output_dir, which gets the merged "
                "model when the run ends. If the run was interrupted, run `train` again to finish it."
            )
        raise FileNotFoundError(
            f"{name} holds no model: it has no config.json. If its run was interrupted, run `train` again to finish "
            "it, or name one of its checkpoint folders."
        )
    if not path.exists() and (path.is_absolute() or name.count("/") > 1 or (path.parent.name and path.parent.is_dir())):
        raise FileNotFoundError(f"There is no folder {name}. Check --model_name_or_path.")
    return AutoConfig.from_pretrained(name)


def is_backbone(config: PreTrainedConfig) -> bool:
    return not isinstance(config, SearchTransformerConfig | BaselineConfig)


def load_model(name: str | None, dtype: str | None = None, **overrides: Any) -> Any:
    config = load_config(name)
    if is_backbone(config):
        raise ValueError(f"{name} is a {config.model_type} model, not a Search Transformer. Name one saved by `train`.")
    if unusable := [setting for setting in overrides if not hasattr(config, setting)]:
        raise ValueError(f"--{unusable[0]} is not a setting of {name}. Leave it out.")
    config.update(overrides)
    try:
        return AutoModelForCausalLM.from_pretrained(str(name), config=config, dtype=dtype or "auto")
    except RuntimeError as error:
        raise OSError(f"The weights in {name} do not fit its config.json ({error}). Copy the folder again.") from error


def best_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
