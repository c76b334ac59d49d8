"""Sizes a baseline to a given number of parameters."""

from typing import Any

import torch

from .configuration import BaselineConfig
from .modeling import BaselineForCausalLM


def match_parameters(num_parameters: int, **settings: Any) -> BaselineConfig:
    """`BaselineConfig(**settings)` with the MLP width that brings it nearest to `num_parameters`."""

    def count(width: int) -> int:
        with torch.device("meta"):
            return BaselineForCausalLM(BaselineConfig(**{**settings, "intermediate_size": width})).num_parameters()

    smallest = count(1)
    per_unit = count(2) - smallest
    if per_unit == 0:
        raise ValueError("The MLP width is fixed in `text_config`, so it cannot be fitted. Leave it out there.")
    if smallest > num_parameters:
        raise ValueError(
            f"With no MLP this baseline has {smallest} parameters, more than {num_parameters}. Give it fewer layers."
        )
    return BaselineConfig(**{**settings, "intermediate_size": 1 + round((num_parameters - smallest) / per_unit)})
