"""`generate`: search once, then decode as any causal language model does."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from transformers import (
    DynamicCache,
    GenerationConfig,
    GenerationMixin,
    LogitsProcessorList,
    StoppingCriteria,
    StoppingCriteriaList,
    SuppressTokensLogitsProcessor,
)
from transformers.generation.configuration_utils import GenerationMode

from ..batch import Inputs, check_lengths, find_layout
from ..outputs import SearchOutput
from .cache import is_filled, share_among_rows, stop_sharing
from .voting import voting_settings, winners

_KNOBS = ("utility_threshold", "max_nodes", "node_selection", "search_strategy")
_MODES = (GenerationMode.GREEDY_SEARCH, GenerationMode.SAMPLE, GenerationMode.BEAM_SEARCH, GenerationMode.BEAM_SAMPLE)


class _SuppressMarker(SuppressTokensLogitsProcessor):
    """A class of its own, because `generate` would let the stock one replace the user's `suppress_tokens`."""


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


@contextmanager
def eval_mode(model: nn.Module) -> Iterator[None]:
    """Put `model` in eval mode, and afterwards give each of its modules the mode that it had."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        yield
    finally:
        for module, training in modes:
            module.training = training


class StacksGenerationMixin(GenerationMixin):
    """Stop strings, for the Search Transformer and its baselines alike."""

    def _get_stopping_criteria(
        self: Any, generation_config: GenerationConfig, stopping_criteria: Any, tokenizer: Any = None
    ) -> StoppingCriteriaList:
        # The stock criterion spells each token after this prefix, which a vocabulary of whole words cannot write.
        stops = generation_config.stop_strings
        if stops and tokenizer is not None and "abcdef" not in tokenizer.decode(tokenizer.encode("abcdef")):
            generation_config = copy.copy(generation_config)
            generation_config.stop_strings = None
            stopping_criteria = StoppingCriteriaList([*(stopping_criteria or []), _StopOnDecodedText(tokenizer, stops)])
        return GenerationMixin._get_stopping_criteria(self, generation_config, stopping_criteria, tokenizer)

    def prepare_inputs_for_generation(self: Any, input_ids: torch.Tensor, **kwargs: Any) -> dict[str, Any]:
        # `generate` hands this on to `forward`, which takes no unknown keywords.
        kwargs.pop("tokenizer", None)
        return GenerationMixin.prepare_inputs_for_generation(self, input_ids, **kwargs)


class SearchGenerationMixin(StacksGenerationMixin):
    @torch.no_grad()
    def generate(
        self: Any,
        inputs: torch.Tensor | None = None,
        generation_config: GenerationConfig | None = None,
        logits_processor: LogitsProcessorList | None = None,
        *,
        search_output: SearchOutput | None = None,
        prompt_length: torch.Tensor | int | None = None,
        num_votes: int = 1,
        **kwargs: Any,
    ) -> Any:
        """Answer each prompt. Takes the usual arguments of `generate`, and those of `search`.

        The search always uses the test-time settings. It samples its nodes if `do_sample` is set. Beams and returned
        sequences share their prompt's search, and its keys and values.

        Args:
            search_output: Nodes to answer from, in place of a search.
            num_votes: Sample this many searches for each prompt, and return the commonest of their answers.
        """
        knobs = {name: value for name in (*_KNOBS, "gumbel_noise") if (value := kwargs.pop(name, None)) is not None}
        if (given := [*knobs, *["num_votes"] * (num_votes != 1)]) and search_output is not None:
            raise ValueError(f"`{min(given)}` has no effect, because `search_output` is given. Pass it to `search`.")
        arguments = prepare_generation(self, inputs, generation_config, logits_processor, prompt_length, kwargs)
        prompts = {name: arguments[name] for name in ("input_ids", "attention_mask", "prompt_length")}
        with eval_mode(self):
            if search_output is None:
                knobs = voting_settings(
                    self.config, self._with_generation_defaults(knobs, generation_config), num_votes
                )
                resolved = self._prepare_generation_config(generation_config, **kwargs)[0]
                knobs.setdefault("node_selection", "sample" if resolved.do_sample else "argmax")
                if num_votes > 1:
                    _check_can_vote(resolved, kwargs)
                    prompts = {name: rows.repeat_interleave(num_votes, dim=0) for name, rows in prompts.items()}
                search_output = self.model.search(**prompts, **knobs)
            self.model._check_nodes(search_output, len(prompts["input_ids"]))
            # As batch-first tensors, which `generate` repeats for beams and samples.
            nodes = {"nodes": search_output.nodes, "node_mask": search_output.node_mask}
            output = GenerationMixin.generate(self, **{**arguments, **prompts}, **nodes)
        for cache in (getattr(output, "cache", None), kwargs.get("cache"), kwargs.get("past_key_values")):
            stop_sharing(cache)
        return output if num_votes == 1 else output[winners([tuple(row) for row in output.tolist()], num_votes)]

    def _prefill(
        self: Any, input_ids: Any, generation_config: GenerationConfig, model_kwargs: dict, *args: Any, **kwargs: Any
    ) -> Any:
        """Read each prompt once, however many beams or samples it has."""
        copies = max(generation_config.num_beams or 1, generation_config.num_return_sequences or 1)
        if copies == 1 or type(model_kwargs.get("cache")) is not DynamicCache:
            return GenerationMixin._prefill(self, input_ids, generation_config, model_kwargs, *args, **kwargs)
        once = {name: value[::copies] if torch.is_tensor(value) else value for name, value in model_kwargs.items()}
        outputs = GenerationMixin._prefill(self, input_ids[::copies], generation_config, once, *args, **kwargs)
        share_among_rows(outputs.cache, copies)
        outputs.logits = outputs.logits.repeat_interleave(copies, dim=0)
        if outputs.hidden_states is not None:
            outputs.hidden_states = tuple(
                None if states is None else states.repeat_interleave(copies, dim=0) for states in outputs.hidden_states
            )
        return outputs

    def prepare_inputs_for_generation(  # type: ignore[override]
        self: Any, input_ids: torch.Tensor, nodes: torch.Tensor, node_mask: torch.Tensor, **kwargs: Any
    ) -> dict[str, Any]:
        inputs = StacksGenerationMixin.prepare_inputs_for_generation(self, input_ids, **kwargs)
        return {**inputs, "search_output": SearchOutput(nodes=nodes, node_mask=node_mask)}

    def create_masks_for_generate(self, attention_mask: torch.Tensor | None = None, **_: Any) -> torch.Tensor | None:
        """For a static cache `generate` would build a 4D mask, which knows nothing of the nodes' slots."""
        return attention_mask

    def _valid_auto_compile_criteria(self, model_kwargs: dict[str, Any], generation_config: GenerationConfig) -> bool:
        # A decoding step reads the cache's length on the host, so it would be compiled anew for each token.
        return False

    def _with_generation_defaults(
        self: Any, knobs: dict[str, Any], generation_config: GenerationConfig | None = None
    ) -> dict[str, Any]:
        """Fill the knobs that are unset from the call's generation config, then from the model's."""
        knobs = {name: value for name, value in knobs.items() if value is not None}
        for source in (generation_config, self.generation_config):
            for name in _KNOBS:
                if (value := getattr(source, name, None)) is not None:
                    knobs.setdefault(name, value)
        return knobs


def prepare_generation(
    model: Any,
    inputs: torch.Tensor | None,
    generation_config: GenerationConfig | None,
    logits_processor: LogitsProcessorList | None,
    prompt_length: torch.Tensor | int | None,
    kwargs: dict[str, Any],
) -> dict[str, Any]:
    """Check a call of `generate`, and return its arguments with each prompt's end fixed, however long the row grows."""
    kwargs = dict(kwargs)
    input_ids = kwargs.pop("input_ids", None) if inputs is None else inputs
    if input_ids is None or kwargs.get("inputs_embeds") is not None:
        raise ValueError("`generate` needs a prompt as `input_ids`: it cannot search from an empty prompt.")
    resolved, _ = model._prepare_generation_config(generation_config, **kwargs)
    _check_supported(resolved, kwargs)
    if resolved.cache_implementation == "static" and resolved.use_cache is False:
        raise ValueError("`cache_implementation` has no effect, because `use_cache` is off. Leave it out.")

    mask = kwargs.pop("attention_mask", None)
    if mask is None:
        model._prepare_special_tokens(resolved, False, device=input_ids.device, batch_size=len(input_ids))
        mask = model._prepare_attention_mask_for_generation(input_ids, resolved, {})
    _, present, marker = Inputs(input_ids, mask, token_type_ids=kwargs.pop("token_type_ids", None)).embed(model)
    layout = find_layout(present, marker, prompt_length=prompt_length)
    # The model's own `max_new_tokens` is generous, and no reason to refuse a prompt whose answer may well fit.
    asked_for = kwargs.get("max_new_tokens") or getattr(generation_config, "max_new_tokens", None)
    check_lengths(model.config, layout.prompt_length, layout.length + (asked_for or 1))

    if (marker_id := model.config.prompt_end_token_id) is not None:
        no_marker = _SuppressMarker([marker_id], device=str(input_ids.device))
        logits_processor = LogitsProcessorList([*(logits_processor or []), no_marker])
    return {
        **kwargs,
        "input_ids": input_ids,
        "attention_mask": (present & ~marker).long(),
        "prompt_length": layout.prompt_length,
        "generation_config": generation_config,
        "logits_processor": logits_processor,
    }


def _check_can_vote(config: GenerationConfig, kwargs: dict[str, Any]) -> None:
    used = {
        "num_return_sequences": (config.num_return_sequences or 1) > 1,
        "return_dict_in_generate": config.return_dict_in_generate,
        # These would be shown the votes, and not the caller's rows.
        **{name: kwargs.get(name) is not None for name in ("streamer", "prefix_allowed_tokens_fn", "cache")},
    }
    for option, is_used in used.items():
        if is_used:
            raise ValueError(f"`num_votes` returns one finished answer for each prompt, so leave `{option}` out.")


def _check_supported(config: GenerationConfig, kwargs: dict[str, Any]) -> None:
    """These options split, rewrite or replay the prompt, so the nodes would no longer belong to it."""
    mode = config.get_generation_mode(kwargs.get("assistant_model"))
    used = {
        f"the {mode.value} mode": mode not in _MODES,
        "`prefill_chunk_size`": config.prefill_chunk_size is not None,
        "`cache_implementation`": config.cache_implementation not in (None, "dynamic", "static"),
        "`compile_config`": config.compile_config is not None,
        "continuing from a filled cache": is_filled(kwargs.get("cache") or kwargs.get("past_key_values")),
        "`guidance_scale`": config.guidance_scale not in (None, 1),
        "`token_healing`": config.token_healing,
        "`custom_generate`": kwargs.get("custom_generate") is not None,
    }
    for option, is_used in used.items():
        if is_used:
            raise ValueError(
                f"The Search Transformer does not support {option}. Use greedy decoding, sampling or beam search, "
                "with a dynamic or a static cache."
            )
