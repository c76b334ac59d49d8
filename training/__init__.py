"""The trainer, its arguments and its curriculum."""

from .arguments import SearchTrainingArguments
from .trainer import SearchTrainer

__all__ = ["SearchTrainer", "SearchTrainingArguments"]
