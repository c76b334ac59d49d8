"""`generate`: search once, then decode as any causal language model does."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock
from typing import Any

import torch
from torch import nn
from transformers import GenerationConfig, GenerationMixin, LogitsProcessor, LogitsProcessorList, StaticCache
from transformers.generation import SuppressTokensLogitsProcessor
from transformers.generation.configuration_utils import GenerationMode
from transformers.utils import logging

from ..answer.cache import is_filled
from ..answer.reader import reading_once
from ..batch import Inputs, check_lengths, find_layout
from ..outputs import SearchOutput
from ..search.halting import hit_cap, warn_of_cap
from ..search.settings import SEARCH_OPTIONS, given_options
from ..torch_internals import is_sharded
from .allowed import AllowedAnswers
from .check import AnswerCheck
from .grouping import PROMPT_ARGUMENTS, can_regroup, like_lengths, rejoin
from .transformers_internals import StacksGenerationMixin
from .voting import voting_settings, winners

_MODES = (GenerationMode.GREEDY_SEARCH, GenerationMode.SAMPLE, GenerationMode.BEAM_SEARCH, GenerationMode.BEAM_SAMPLE)
_MODE_LOCK = Lock()
_HELD_IN_EVAL: Counter[nn.Module] = Counter()


class _SuppressMarker(SuppressTokensLogitsProcessor):
    """A class of its own, because `generate` would let the stock one replace the user's `suppress_tokens`."""


@contextmanager
def eval_mode(model: nn.Module) -> Iterator[None]:
    """Put `model` in eval mode. A module that was training goes back to it when the last thread has left."""
    with _MODE_LOCK:
        held = [module for module in model.modules() if module.training or module in _HELD_IN_EVAL]
        _HELD_IN_EVAL.update(held)
        for module in held:
            module.training = False
    try:
        yield
    finally:
        with _MODE_LOCK:
            _HELD_IN_EVAL.subtract(held)
            for module in (module for module in held if not _HELD_IN_EVAL[module]):
                module.training = True
                del _HELD_IN_EVAL[module]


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
        sequences share their prompt's search.

        Args:
            search_output: Nodes to answer from, in place of a search.
            num_votes: Sample this many searches for each prompt, and return the commonest of their answers.
            allowed_answers: Write one of these and nothing else. Texts, with `tokenizer`, or lists of token ids.
        """
        options = given_options({name: kwargs.pop(name, None) for name in SEARCH_OPTIONS})
        in_steps = self.config.steps_are_facts
        if (given := [*(() if in_steps else options), *["num_votes"] * bool(num_votes != 1)]) and search_output:
            raise ValueError(f"`{min(given)}` has no effect, because `search_output` is given. Pass it to `search`.")
        arguments, used = prepare_generation(self, inputs, generation_config, logits_processor, prompt_length, kwargs)
        penalties = (getattr(each, "length_penalty", None) for each in (generation_config, self.generation_config))
        # With one beam there is no other branch to turn to, and a check would only distort the answer.
        checks = self.config.check_answers and used.num_beams != 1
        if checks and all(penalty is None for penalty in penalties):
            # By default beams are ranked by their mean score, and a longer answer would water a false step down.
            arguments.setdefault("length_penalty", 0.0)
        if search_output is None or in_steps:
            options = self._with_generation_defaults(options, generation_config)
            options = voting_settings(self.config, options, num_votes)
            options.setdefault("node_selection", "sample" if used.do_sample else "argmax")
            options["skip_edges"] = True
            if num_votes > 1:
                _check_can_vote(used, kwargs)
        if search_output is not None:
            self.model._check_nodes(search_output, len(arguments["attention_mask"]))

        def answer(rows: slice | list[int]) -> Any:
            prompts = {name: arguments[name][rows] for name in PROMPT_ARGUMENTS if name in arguments}
            if num_votes > 1:
                prompts = {name: values.repeat_interleave(num_votes, dim=0) for name, values in prompts.items()}
            with eval_mode(self), reading_once():
                if search_output is None:
                    found = self.model.search(**prompts, **options)
                    if self.config.has_pointers and "max_nodes" not in options:
                        warn_of_cap(int(hit_cap(self.config, found, options).sum()), len(found.num_nodes))
                else:
                    found = search_output.of_rows(rows)
                processors = LogitsProcessorList(arguments["logits_processor"])
                if checks:
                    given = Inputs(prompts.get("input_ids"), prompts["attention_mask"], prompts.get("inputs_embeds"))
                    processors.append(AnswerCheck(self, given, prompts["prompt_length"]))
                call = {**arguments, **prompts, "logits_processor": processors}
                output = GenerationMixin.generate(self, **call, found=found, later=options if in_steps else {})
            return output if num_votes == 1 else output[winners([tuple(row) for row in output.tolist()], num_votes)]

        groups = like_lengths(arguments["attention_mask"].sum(dim=1).tolist())
        # Shards must all make the same number of calls.
        is_whole = (
            logits_processor or options.keys() & {"gumbel_noise", "hidden_facts"} or is_sharded(self.model.searcher)
        )
        if len(groups) == 1 or is_whole or not can_regroup(arguments, used):
            return answer(slice(None))
        return rejoin([answer(rows) for rows in groups], groups, used)

    def prepare_inputs_for_generation(  # type: ignore[override]
        self: Any, input_ids: Any, found: SearchOutput, later: dict[str, Any], inputs_embeds: Any = None, **kwargs: Any
    ) -> dict[str, Any]:
        """`later` are the options of the searches after the first, which a filled cache remembers."""
        # `generate` takes `inputs_embeds` only if this signature names it.
        inputs = super().prepare_inputs_for_generation(input_ids, inputs_embeds=inputs_embeds, **kwargs)
        if is_filled(inputs.get("cache")):
            return inputs
        if (copies := len(input_ids) // len(found.nodes)) > 1:
            found = SearchOutput(**{name: rows.repeat_interleave(copies, dim=0) for name, rows in found.items()})
        return {**inputs, **later, "search_output": found}

    def create_masks_for_generate(self, attention_mask: torch.Tensor | None = None, **_: Any) -> torch.Tensor | None:
        """For a static cache `generate` would build a 4D mask, which knows nothing of the nodes' slots."""
        return attention_mask

    def _with_generation_defaults(
        self: Any, options: dict[str, Any], generation_config: GenerationConfig | None = None
    ) -> dict[str, Any]:
        """Fill the options that are unset from the call's generation config, then from the model's."""
        options = dict(options)
        for source in (generation_config, self.generation_config):
            for name in SEARCH_OPTIONS:
                if options.get(name) is None:
                    options[name] = getattr(source, name, None)
        return {name: value for name, value in options.items() if value is not None or name not in SEARCH_OPTIONS}


def prepare_generation(
    model: Any,
    inputs: torch.Tensor | None,
    generation_config: GenerationConfig | None,
    logits_processor: LogitsProcessorList | None,
    prompt_length: torch.Tensor | int | None,
    kwargs: dict[str, Any],
) -> tuple[dict[str, Any], GenerationConfig]:
    """Check a call of `generate`. Return its arguments, with each prompt's end fixed, and the settings it will use."""
    kwargs = dict(kwargs)
    input_ids = kwargs.pop("input_ids", None) if inputs is None else inputs
    embeds, allowed = kwargs.pop("inputs_embeds", None), kwargs.pop("allowed_answers", None)
    if input_ids is None and embeds is None:
        raise ValueError("`generate` needs a prompt as `input_ids`: it cannot search from an empty prompt.")
    resolved = model._resolved_generation_config(generation_config, kwargs)
    _check_supported(resolved, kwargs)
    if getattr(model.config, "has_pointers", False):
        _warn_of_bans_on_copying(resolved)
    if resolved.cache_implementation == "static" and resolved.use_cache is False:
        raise ValueError("`cache_implementation` has no effect, because `use_cache` is off. Leave it out.")
    if resolved.cache_implementation == "static" or isinstance(kwargs.get("cache"), StaticCache):
        # A decoding step reads the cache's length on the host, so it would be compiled anew for each token.
        kwargs["disable_compile"] = True

    mask, pad_id, end_ids = kwargs.pop("attention_mask", None), resolved.pad_token_id, resolved.eos_token_id
    if (
        mask is None
        and input_ids is not None
        and pad_id is not None
        and (end_ids is None or pad_id not in torch.as_tensor(end_ids))
    ):
        mask = input_ids != pad_id
    present, marker = Inputs(input_ids, mask, embeds, kwargs.pop("token_type_ids", None)).masks(model.config)
    layout = find_layout(present, marker, prompt_length=prompt_length)
    # The model's own `max_new_tokens` is generous, and no reason to refuse a prompt whose answer may well fit.
    asked_for = kwargs.get("max_new_tokens") or getattr(generation_config, "max_new_tokens", None)
    added: list[LogitsProcessor] = []
    if allowed is not None:
        start = 0 if input_ids is None else input_ids.shape[1]
        only = AllowedAnswers(allowed, kwargs.get("tokenizer"), end_ids, start, model.config.vocab_size)
        asked_for = kwargs["max_new_tokens"] = only.tokens_needed(asked_for)
        added.append(only)
    check_lengths(model.config, layout.prompt_length, layout.length + (asked_for or 1))
    lengths = (
        kwargs.get("max_length"),
        getattr(generation_config, "max_length", None),
        model.generation_config.max_length,
    )
    if present.shape[1] >= model.config.max_sequence_length and not (resolved.max_new_tokens or any(lengths)):
        # With no length given, `generate` would end at the OT's limit, which a long prompt has already passed.
        kwargs["max_new_tokens"] = resolved.max_length

    if (marker_id := model.config.prompt_end_token_id) is not None:
        added.append(_SuppressMarker([marker_id], device=str(present.device)))
    logits_processor = LogitsProcessorList([*(logits_processor or []), *added])
    return {
        **kwargs,
        **({"input_ids": input_ids} if embeds is None else {"inputs_embeds": embeds}),
        "attention_mask": (present & ~marker).long(),
        "prompt_length": layout.prompt_length,
        "generation_config": generation_config,
        "logits_processor": logits_processor,
    }, resolved


def _warn_of_bans_on_copying(config: GenerationConfig) -> None:
    """These count the prompt's tokens as repeats, and a pointer search copies its answers from the prompt."""
    bans = [name for name in ("no_repeat_ngram_size", "encoder_no_repeat_ngram_size") if getattr(config, name)]
    for name in bans + ["repetition_penalty"] * ((config.repetition_penalty or 1) > 1):
        logging.get_logger("transformers.search_transformer").warning(
            f"`{name}` counts a word that is copied from the prompt as a repeat, so names in the answer may be cut "
            "short or replaced. Leave it out."
        )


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
        "continuing from a filled cache": is_filled(kwargs.get("cache")),
        "`past_key_values`, which is now called `cache`": kwargs.get("past_key_values") is not None,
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
