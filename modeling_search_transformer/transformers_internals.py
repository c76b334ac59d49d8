"""The private methods of `generate` that the model calls or overrides. No public hook does their jobs."""

import copy
from typing import Any

from transformers import GenerationConfig, GenerationMixin, StoppingCriteriaList


class GenerationHooks(GenerationMixin):
    def _resolved_generation_config(self: Any, given: GenerationConfig | None, kwargs: dict[str, Any]) -> Any:
        """The settings that `generate` will use: the call's, then the model's, then transformers' defaults."""
        return self._prepare_generation_config(given, **kwargs)[0]

    def _get_stopping_criteria(
        self: Any, generation_config: GenerationConfig, stopping_criteria: Any, tokenizer: Any = None
    ) -> StoppingCriteriaList:
        if own := self._own_stop_criteria(generation_config.stop_strings, tokenizer):
            generation_config = copy.copy(generation_config)
            generation_config.stop_strings = None
            stopping_criteria = StoppingCriteriaList([*(stopping_criteria or []), *own])
        return GenerationMixin._get_stopping_criteria(self, generation_config, stopping_criteria, tokenizer)
