"""Answers, metrics and controls."""

from .answers import Answer, generate_answers
from .report import evaluate_model

__all__ = ["Answer", "evaluate_model", "generate_answers"]
