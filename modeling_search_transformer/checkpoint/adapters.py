"""Makes a plain peft config train the search, and a converted model's adapter load by itself.

peft has no hook for either. It asks a model for `peft_config` before it adds its layers, and sets that afterwards, so
the model calls this module from there. peft is not imported at the top, since a checkpoint's code must load without it.
"""

import json
import os
import tempfile
from contextlib import suppress
from copy import deepcopy
from functools import partial
from importlib import import_module
from pathlib import Path
from sys import modules
from typing import Any

from transformers import AutoTokenizer
from transformers.utils import logging

from ..configuration import SearchTransformerConfig
from .parts import adapted_modules, layers_to_train_in_full, token_rows

ORIGIN_NAME = "backbone.json"
# The projections that peft adapts by default, in the families of blocks that it knows.
_DEFAULT_TARGETS = ["q_proj", "v_proj", "qkv_proj", "query_key_value", "c_attn", "query", "value"]


def holds_weights(name: Any) -> bool:
    """Whether it is a folder with a whole model."""
    return name is not None and any(any(Path(name).glob(files)) for files in ("model*.safetensors", "pytorch_model*"))


def offer_default_targets() -> None:
    if (peft := modules.get("peft")) is not None:
        peft.LoraModel.target_module_mapping.setdefault(SearchTransformerConfig.model_type, _DEFAULT_TARGETS)


def complete_adapters(model: Any, configs: dict[str, Any]) -> None:
    """For a `model` whose adapters peft has just added."""
    for name, config in configs.items():
        if _leaves_search_out(model, config):
            _train_search_in_full(model, name, config)
        # The config may have served another model before.
        vars(config).pop("save_pretrained", None)
        if model.origin is not None:
            base = model.config, getattr(model, "generation_config", None), model.origin
            config.save_pretrained = partial(_save_with_origin, config, *base)


def _is_adapter_layer(module: Any) -> bool:
    return isinstance(module, import_module("peft.tuners.tuners_utils").BaseTunerLayer)


def _leaves_search_out(model: Any, config: Any) -> bool:
    """A saved adapter stays as it is, and so does a config that says what to do with the search."""
    chosen = getattr(config, "modules_to_save", None), getattr(config, "exclude_modules", None)
    # peft sets this on a config that it read from a file, and on no other.
    if hasattr(config, "_peft_version_missing") or not hasattr(config, "modules_to_save") or "searcher" in str(chosen):
        return False
    # A latent search lies in its blocks, so once it has been trained, an adapter on those is enough.
    is_adapted = any(map(_is_adapter_layer, model.model.searcher.modules()))
    return not is_adapted or model.config.has_pointers or bool(model.config.backbone_name and not model.name_or_path)


def _train_search_in_full(model: Any, adapter_name: str, config: Any) -> None:
    adapted, wrapper = adapted_modules(model), import_module("peft.utils").ModulesToSaveWrapper
    for name, module in list(model.model.searcher.named_modules()):
        if module not in adapted and (_is_adapter_layer(module) or isinstance(module, wrapper)):
            own = module.original_module if isinstance(module, wrapper) else module.get_base_layer()
            model.model.searcher.set_submodule(name, own)
    # A config for the additions alone, since peft has already done the rest.
    added = deepcopy(config)
    added.modules_to_save = layers_to_train_in_full(model)
    added.modules_to_tie = added.trainable_token_indices = None
    in_full = list(config.modules_to_save or ())
    if model.added_token_ids and getattr(config, "trainable_token_indices", ()) is None:
        config.trainable_token_indices = token_rows(model, model.added_token_ids, in_full) or None
        added.trainable_token_indices = config.trainable_token_indices
    config.modules_to_save = [*added.modules_to_save, *in_full]
    import_module("peft.utils.other").set_additional_trainable_modules(
        model, added, model.config.to_dict(), adapter_name
    )


def _save_with_origin(
    adapter: Any, config: Any, generation_config: Any, origin: dict[str, Any], folder: str, **options: Any
) -> None:
    """No saved model is the adapter's base, so its own folder becomes that, and says how to convert the backbone."""
    saved, path = deepcopy(adapter), Path(folder).resolve()
    if holds_weights(path):
        # That model's config and tokenizer must stay.
        type(saved).save_pretrained(saved, folder, **options)
        return
    if not saved.base_model_name_or_path or os.path.isfile(os.path.join(saved.base_model_name_or_path, ORIGIN_NAME)):
        saved.base_model_name_or_path = str(path)
        if path.parent == Path(tempfile.gettempdir()).resolve() and path.name.startswith(tempfile.gettempprefix()):
            logging.get_logger("transformers.search_transformer").warning(
                "The adapter names its own folder as its base model, and this folder is temporary. Before you push it "
                "to the Hub, set `model.active_peft_config.base_model_name_or_path` to its name there."
            )
    type(saved).save_pretrained(saved, folder, **options)
    for each in filter(None, (config, generation_config)):
        each.save_pretrained(folder)
    (path / ORIGIN_NAME).write_text(json.dumps(origin, indent=2), encoding="utf-8")
    if not any(path.glob("tokenizer*")):
        # A pipeline looks for it here. A backbone may have none.
        with suppress(OSError, ValueError):
            tokenizer = AutoTokenizer.from_pretrained(origin["backbone"], local_files_only=True, **origin["version"])
            tokenizer.save_pretrained(folder)
