"""The private methods of `generate` that the models call or override. No public hook does their jobs."""

import copy
from typing import Any

import torch
from transformers import (
    DynamicCache,
    GenerationConfig,
    GenerationMixin,
    MaxLengthCriteria,
    StoppingCriteria,
    StoppingCriteriaList,
)


class _StopOnDecodedText(StoppingCriteria):
    """Stops a row whose newest token completes one of the strings."""

    def __init__(self, tokenizer: Any, stop_strings: str | list[str]) -> None:
        self.tokenizer = tokenizer
        self.stop_strings = [stop_strings] if isinstance(stop_strings, str) else stop_strings
        self.window = 2 + max(len(text.encode()) for text in self.stop_strings)

    def __call__(self, input_ids: torch.Tensor, scores: Any, **_: Any) -> Any:
        done = []
        for ids in input_ids[:, -self.window :].tolist():
            text, known = self.tokenizer.decode(ids), len(self.tokenizer.decode(ids[:-1]))
            done.append(any(stop in text[max(known - len(stop) + 1, 0) :] for stop in self.stop_strings))
        return torch.tensor(done, device=input_ids.device)


class StacksGenerationMixin(GenerationMixin):
    """For the Search Transformer and its baselines alike."""

    def _resolved_generation_config(self: Any, given: GenerationConfig | None, kwargs: dict[str, Any]) -> Any:
        """The settings that `generate` will use: the call's, then the model's, then transformers' defaults."""
        return self._prepare_generation_config(given, **kwargs)[0]

    def _get_stopping_criteria(
        self: Any, generation_config: GenerationConfig, stopping_criteria: Any, tokenizer: Any = None
    ) -> StoppingCriteriaList:
        # The stock criterion spells each token after this prefix, which a vocabulary of whole words cannot write.
        stops, prefix = generation_config.stop_strings, "abcdef"
        if stops and tokenizer is not None and prefix not in tokenizer.decode(tokenizer.encode(prefix, verbose=False)):
            generation_config = copy.copy(generation_config)
            generation_config.stop_strings = None
            stopping_criteria = StoppingCriteriaList([*(stopping_criteria or []), _StopOnDecodedText(tokenizer, stops)])
        criteria = GenerationMixin._get_stopping_criteria(self, generation_config, stopping_criteria, tokenizer)
        for criterion in criteria:
            if type(criterion) is MaxLengthCriteria:
                # It would warn of a long prompt that the search alone reads. Past its limit, the OT raises.
                criterion.max_position_embeddings = None
        return criteria

    def _prefill(
        self: Any, input_ids: Any, generation_config: GenerationConfig, model_kwargs: dict, *args: Any, **kwargs: Any
    ) -> Any:
        """Read each prompt once, however many beams or samples it has."""
        copies = max(generation_config.num_beams or 1, generation_config.num_return_sequences or 1)
        if copies == 1 or type(model_kwargs.get("cache")) is not DynamicCache:
            return GenerationMixin._prefill(self, input_ids, generation_config, model_kwargs, *args, **kwargs)
        once = {name: value[::copies] if torch.is_tensor(value) else value for name, value in model_kwargs.items()}
        outputs = GenerationMixin._prefill(self, input_ids[::copies], generation_config, once, *args, **kwargs)
        outputs.cache.batch_repeat_interleave(copies)
        outputs.logits = outputs.logits.repeat_interleave(copies, dim=0)
        if (layers := outputs.hidden_states) is not None:
            outputs.hidden_states = tuple(None if one is None else one.repeat_interleave(copies, 0) for one in layers)
        return outputs

    def prepare_inputs_for_generation(self: Any, input_ids: torch.Tensor, **kwargs: Any) -> dict[str, Any]:
        # `generate` hands this on to `forward`, which takes no unknown keywords.
        kwargs.pop("tokenizer", None)
        return GenerationMixin.prepare_inputs_for_generation(self, input_ids, **kwargs)
