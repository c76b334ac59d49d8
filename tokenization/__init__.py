"""Tokenizers from data, the marker token, and the text that goes in and out of the model."""

from .build import PROMPT_END_TOKEN, build_tokenizer
from .codec import TextCodec, prepare_tokenizer

__all__ = ["PROMPT_END_TOKEN", "TextCodec", "build_tokenizer", "prepare_tokenizer"]
