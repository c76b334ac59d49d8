"""The Search Transformer (Núñez-Molina et al., 2025) as a Hugging Face Transformers model.

Importing this package registers the model with the Auto classes of transformers.
"""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

from .configuration import SearchTransformerConfig
from .configuration.checks import check_choice
from .generation.pipeline import register_pipeline
from .modeling import SearchTransformerModel
from .modeling_causal_lm import SearchTransformerForCausalLM
from .modeling_classification import SearchTransformerForSequenceClassification
from .outputs import SearchOutput
from .search.strategies import SearchState, register_strategy
from .tokenization import build_tokenizer
from .tokenization.unknown_words import TokenizersBackend

if TYPE_CHECKING:
    from .data import DataCollatorForSearch
    from .training import SearchTrainer, SearchTrainingArguments
    from .training.lora import lora_config

__all__ = [
    "DataCollatorForSearch",
    "SearchOutput",
    "SearchState",
    "SearchTrainer",
    "SearchTrainingArguments",
    "SearchTransformerConfig",
    "SearchTransformerForCausalLM",
    "SearchTransformerForSequenceClassification",
    "SearchTransformerModel",
    "build_tokenizer",
    "lora_config",
    "register_strategy",
    "shipped_model",
]

AutoConfig.register(SearchTransformerConfig.model_type, SearchTransformerConfig)
AutoModel.register(SearchTransformerConfig, SearchTransformerModel)
AutoModelForCausalLM.register(SearchTransformerConfig, SearchTransformerForCausalLM)
AutoModelForSequenceClassification.register(SearchTransformerConfig, SearchTransformerForSequenceClassification)
AutoTokenizer.register(SearchTransformerConfig, TokenizersBackend)
register_pipeline()


def shipped_model(name: str) -> str:
    """The folder of one of the small trained models that come with the package, for `from_pretrained`."""
    folder = Path(__file__).with_name("shipped")
    check_choice("name", name, sorted(path.parent.name for path in folder.glob("*/config.json")))
    return str(folder / name)


# Loading a model for inference should not pay for importing Trainer.
_LAZY = {
    "DataCollatorForSearch": ".data",
    "SearchTrainer": ".training",
    "SearchTrainingArguments": ".training",
    "lora_config": ".training.lora",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY[name], __name__), name)
