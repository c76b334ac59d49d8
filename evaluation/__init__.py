"""Answers, metrics and controls."""

from .answerer import Answer
from .answers import generate_answers
from .report import evaluate_model
from .trace import SearchTrace
from .tracing import trace_search

__all__ = ["Answer", "SearchTrace", "evaluate_model", "generate_answers", "trace_search"]
