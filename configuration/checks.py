"""Checks on single settings, shared by the config and by the arguments that override it."""

import difflib
import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

from .legacy import REMOVED_SETTINGS
from .values import is_loading_argument

# The memory of a pointer search grows only in step with its nodes.
MAX_NODES, MAX_POINTER_NODES = 4096, 2**17


def check_integer(name: str, value: Any, minimum: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"`{name}` must be an integer of at least {minimum}, but is {value!r}.")


def check_node_count(name: str, value: Any, minimum: int, config: Any = None) -> None:
    check_integer(name, value, minimum)
    if value > (most := MAX_POINTER_NODES if getattr(config, "has_pointers", False) else MAX_NODES):
        raise ValueError(f"`{name}` is {value}, and the limit is {most}, which bounds a search's memory. Lower it.")


def check_positive(name: str, value: Any) -> None:
    if not (_is_number(value) and value > 0):
        raise ValueError(f"`{name}` must be a number above 0, but is {value!r}.")


def check_range(name: str, value: Any, low: float, high: float = math.inf, *, strict: bool = False) -> None:
    if not (_is_number(value) and math.isfinite(value) and (low < value < high if strict else low <= value <= high)):
        span = f"of at least {low}" if high == math.inf else f"{'strictly ' * strict}between {low} and {high}"
        raise ValueError(f"`{name}` must be a finite number {span}, but is {value!r}.")


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if value not in choices:
        raise ValueError(f"`{name}` must be one of {', '.join(map(repr, choices))}, but is {value!r}.")


def check_keywords(names: Collection[str], known: Collection[str], place: str = "") -> None:
    """transformers would keep any keyword as an attribute, and save it. No value is shown, since it may be secret."""
    for name in names:
        if name in known:
            continue
        if name in REMOVED_SETTINGS:
            way_out = "It belonged to an earlier pointer search, and `CHANGELOG.md` says what replaces it."
        elif is_loading_argument(name):
            way_out = "Loading arguments, such as `token`, go to `from_backbone` or `from_pretrained`."
        elif close := difflib.get_close_matches(name, known, n=1, cutoff=0.8):
            way_out = f"Did you mean `{close[0]}`?"
        else:
            way_out = "Nothing would read it, so leave it out."
        raise ValueError(f"There is no setting `{place}{name}`. {way_out}")


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
