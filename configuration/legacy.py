"""Opens the pointer models of checkpoint format 1, whose weights fit no search of today's.

They run on the code that they were saved with. That is kept beside this file, compressed and unchanged.
"""

import lzma
import sys
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from transformers import AttentionInterface, AutoModel, AutoModelForCausalLM
from transformers import AutoModelForSequenceClassification as AutoClassifier

REMOVED_SETTINGS = ("joins", "search_share")
_LEGACY_MODULE = "search_transformer_format_1"
_AUTO_CLASSES = {"Model": AutoModel, "ForCausalLM": AutoModelForCausalLM, "ForSequenceClassification": AutoClassifier}


class LegacyCheckpoint(ValueError):
    """Today's model was asked to take such a config. `from_pretrained` then turns to the code that can."""


def is_legacy(config: Any) -> bool:
    """For a config, or its values."""
    values = config if isinstance(config, Mapping) else vars(config)
    return values.get("action_space") == "pointer" and values.get("format_version") == 1


def refuse_legacy(config: Any, purpose: str = "have new weights") -> None:
    if is_legacy(config):
        raise LegacyCheckpoint(
            f"This pointer model is of checkpoint format 1. It still loads and answers, but cannot {purpose}. Train a "
            "new model on the same rows, or use the release that saved it, fd6d41e."
        )


def legacy_class(current: type) -> Any:
    """The class that took the place of `current`, or of its nearest base."""
    _import_legacy()
    module = sys.modules[_LEGACY_MODULE]
    return next(getattr(module, each.__name__) for each in current.__mro__ if hasattr(module, each.__name__))


@cache
def _import_legacy() -> TemporaryDirectory:
    """Returns the folder of its file, which must stay: the code copies itself into each checkpoint that it saves."""
    folder, packed = TemporaryDirectory(), Path(__file__).with_name("legacy_pointer.py.xz")
    path = Path(folder.name, "modeling_search_transformer.py")
    path.write_bytes(lzma.decompress(packed.read_bytes()))
    spec: Any = spec_from_file_location(_LEGACY_MODULE, path)
    module = sys.modules[_LEGACY_MODULE] = module_from_spec(spec)
    # It registers these two under the names that today's code has.
    attention, package = AttentionInterface()["search_transformer"], type(import_module("transformers"))
    served = vars(package).get("SearchTransformerForCausalLM")
    spec.loader.exec_module(module)
    AttentionInterface.register("search_transformer", attention)
    delattr(package, "SearchTransformerForCausalLM")
    if served is not None:
        package.SearchTransformerForCausalLM = served  # type: ignore[attr-defined]
    for ending, auto_class in _AUTO_CLASSES.items():
        auto_class.register(module.SearchTransformerConfig, getattr(module, f"SearchTransformer{ending}"))
    return folder
