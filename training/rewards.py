"""TRL's DPO and GRPO trainers for a Search Transformer. They need the `trl` extra."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial, update_wrapper
from types import MethodType
from typing import Any

import torch
import torch.nn.functional as F
from trl import DPOConfig, DPOTrainer, GRPOConfig, GRPOTrainer, extract_prompt
from trl.trainer.utils import FusedCausalLMOutput

from ..batch import IGNORE_INDEX
from ..checkpoint.parts import is_peft, without_peft
from ..data import DataCollatorForSearch
from ..data.chats import split_turns
from ..data.columns import usual_value
from ..tasks import Task
from ..tokenization.context import CONTEXT_COLUMNS, context_columns, with_context
from .trainer_internals import DPOHooks
from .uploads import UploadingTrainer, hide_hub_token

_ELSEWHERE = ("use_vllm", "use_transformers_continuous_batching", "use_liger_kernel", "cast_lm_head_to_fp32")


def _score_tokens(
    forward: Callable[..., Any],
    temperature: float,
    model: Any,
    *args: Any,
    fused_lm_head: bool = False,
    **inputs: Any,
) -> Any:
    """Stands in for the head that TRL fits, which reads the OT's states of a row that is all prompt."""
    if not fused_lm_head:
        return forward(*args, **inputs)
    labels = inputs.pop("labels")
    is_prompt = (labels != IGNORE_INDEX).cumsum(dim=1) == 0
    # The search is the one that `generate` runs, so that a policy and its reference differ in their weights alone.
    settings = {name: getattr(model.config, name) for name in ("utility_threshold", "max_nodes")}
    settings |= {**model._with_generation_defaults({}), "node_selection": "argmax"}
    first = min(int(is_prompt.sum(dim=1).min()), labels.shape[1] - 1)
    prompt_length = (is_prompt & inputs["attention_mask"].bool()).sum(dim=1)
    output = forward(
        *args, **inputs, **settings, prompt_length=prompt_length, logits_to_keep=labels.shape[1] - first + 1
    )
    logits, labels = output.logits[:, :-1].float() / temperature, labels[:, first:]
    log_probs = logits.log_softmax(dim=-1)
    scores = {
        "log_probs": log_probs.gather(2, labels.clamp_min(0)[..., None])[..., 0],
        "entropy": -(log_probs.exp() * log_probs).sum(dim=-1),
        "log_sum_sq_probs": torch.logsumexp(2 * log_probs, dim=-1),
        "mean_logits": logits.mean(dim=-1),
        "is_top1": logits.argmax(dim=-1) == labels,
    }
    counted = labels != IGNORE_INDEX
    return FusedCausalLMOutput(**{name: F.pad(values * counted, (first - 1, 0)) for name, values in scores.items()})


def _fit_head(temperature: float, *models: Any) -> None:
    for model in (without_peft(model) for model in models if model is not None):
        model.model.is_scored_by_trl = False
        if getattr(getattr(model.forward, "__func__", None), "func", None) is not _score_tokens:
            # `generate` and `Trainer` read the signature.
            scoring = update_wrapper(partial(_score_tokens, model.forward, temperature), type(model).forward)
            model.forward = MethodType(scoring, model)


def _prepare_arguments(args: Any) -> None:
    for name in _ELSEWHERE:
        if getattr(args, name, None):
            raise ValueError(f"`{name}` would run the model without its search. Leave it out.")
    if args.ddp_find_unused_parameters is None:
        # Rewards do not reach the layers that predict utilities.
        args.ddp_find_unused_parameters = True
    hide_hub_token(args)


class SearchDPOTrainer(DPOHooks, UploadingTrainer, DPOTrainer):
    """The search sees the prompt alone. Rows are encoded as by `DataCollatorForSearch`, and never cut."""

    model: Any
    ref_model: Any

    def __init__(
        self, model: Any, ref_model: Any = None, args: DPOConfig | None = None, *others: Any, **kwargs: Any
    ) -> None:
        args = DPOConfig() if args is None else args
        _prepare_arguments(args)
        needs_reference = not (is_peft(model) or kwargs.get("peft_config") or args.precompute_ref_log_probs)
        if ref_model is None and needs_reference and not isinstance(model, str):
            # TRL would load it by name, and a new or converted model has none.
            ref_model = deepcopy(model)
        super().__init__(model, ref_model, args, *others, **kwargs)
        _fit_head(1.0, self.model, self.ref_model)

    def compute_ref_log_probs(self, model: Any, inputs: Any) -> Any:
        # With `precompute_ref_log_probs`, TRL comes here before `__init__` has ended.
        _fit_head(1.0, self.model, self.ref_model)
        return super().compute_ref_log_probs(model, inputs)

    def _encode_rows(self, dataset: Any, tokenizer: Any, args: DPOConfig, dataset_name: str) -> Any:
        collator = DataCollatorForSearch(tokenizer, args.max_length)

        def encode(row: Any, index: int) -> dict[str, list[int]]:
            row, place = dict(row), f"Row {index} of the {dataset_name} data"
            row |= {} if "prompt" in row else extract_prompt(row)
            answers = {name: row.pop(name) for name in ("chosen", "rejected")}
            encoded: dict[str, list[int]] = {}
            for name, answer in answers.items():
                turn, *later = split_turns({**row, "completion": answer}, place)
                if later:
                    raise ValueError(f"{place}: `{name}` has several answers. Move all but the last into the prompt.")
                ids, labels = collator.encode(turn, place)
                start = labels.count(IGNORE_INDEX)
                encoded |= {"prompt_ids": ids[:start], f"{name}_ids": ids[start:]}
            return encoded

        return dataset.map(encode, with_indices=True)


def _as_reward(given: Any) -> Any:
    task = getattr(given, "__self__", given)
    if not isinstance(task, Task):
        return given

    def reward(prompts: list[Any], completions: list[Any], **columns: Any) -> list[float]:
        def text(value: Any) -> str:
            return value if isinstance(value, str) else value[-1]["content"]

        columns = {name: values for name, values in columns.items() if isinstance(values, list)}
        rows = [
            {**{name: values[i] for name, values in columns.items()}, "prompt": text(p)} for i, p in enumerate(prompts)
        ]
        return [float(task.score(row, text(answer).strip())) for row, answer in zip(rows, completions, strict=True)]

    reward.__name__ = str(task)
    return reward


def _with_facts(rows: Any) -> Any:
    """TRL would show a column of facts to the rewards alone."""
    if isinstance(rows, dict):
        return {name: _with_facts(each) for name, each in rows.items()}

    def with_facts(row: Any) -> dict[str, Any]:
        context = context_columns(row, row["prompt"], usual_value(row, "completion"))
        return {"prompt": with_context(row["prompt"], context, "A row")}

    has_facts = rows is not None and next(iter(rows)).keys() & set(CONTEXT_COLUMNS)
    return rows.map(with_facts) if has_facts else rows


class SearchGRPOTrainer(UploadingTrainer, GRPOTrainer):
    """The search sees the prompt alone, and is not sampled: a prompt's completions share it.

    Args:
        reward_funcs: As in TRL. A task's `score` may be one of them.
    """

    model: Any
    generation_config: Any
    train_dataset: Any
    eval_dataset: Any

    def __init__(
        self, model: Any, reward_funcs: Any = None, args: GRPOConfig | None = None, *others: Any, **kwargs: Any
    ) -> None:
        args = GRPOConfig() if args is None else args
        _prepare_arguments(args)
        needs_reference = args.beta and not (is_peft(model) or kwargs.get("peft_config") or isinstance(model, str))
        if needs_reference and not model.name_or_path:
            raise ValueError("With `beta`, TRL loads the reference by the model's name. Save the model and load it.")
        rewards = list(map(_as_reward, reward_funcs)) if isinstance(reward_funcs, list) else _as_reward(reward_funcs)
        super().__init__(model, rewards, args, *others, **kwargs)
        self.train_dataset, self.eval_dataset = map(_with_facts, (self.train_dataset, self.eval_dataset))
        _fit_head(self.temperature, self.model, self.ref_model)
        self.generation_config.node_selection = "argmax"
        # A model that checks its answers would otherwise sample by beams, which are not draws from its policy.
        self.generation_config.num_beams = self.generation_config.num_beams or 1
