"""The trainers, their arguments and the curriculum."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .arguments import SearchTrainingArguments
from .trainer import SearchTrainer

if TYPE_CHECKING:
    from .rewards import SearchDPOTrainer as SearchDPOTrainer
    from .rewards import SearchGRPOTrainer as SearchGRPOTrainer
    from .sft import SearchSFTTrainer as SearchSFTTrainer

__all__ = ["SearchTrainer", "SearchTrainingArguments"]

# These need the `trl` extra, so they are imported on use.
_OF_TRL = {"SearchDPOTrainer": ".rewards", "SearchGRPOTrainer": ".rewards", "SearchSFTTrainer": ".sft"}


def __getattr__(name: str) -> Any:
    if name not in _OF_TRL:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_OF_TRL[name], __name__), name)
