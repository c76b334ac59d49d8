"""The config and its validation."""

from .configuration_search_transformer import SearchTransformerConfig

__all__ = ["SearchTransformerConfig"]
