"""Plain, looped and other models to compare with. Importing this registers them with the Auto classes."""

from transformers import AutoConfig, AutoModelForCausalLM

from .configuration import ARCHITECTURES, BaselineConfig
from .modeling import BaselineForCausalLM
from .sizing import match_parameters

__all__ = ["ARCHITECTURES", "BaselineConfig", "BaselineForCausalLM", "match_parameters"]

AutoConfig.register(BaselineConfig.model_type, BaselineConfig)
AutoModelForCausalLM.register(BaselineConfig, BaselineForCausalLM)
