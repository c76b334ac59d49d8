"""TRL's `SFTTrainer` for a Search Transformer. Needs the `trl` extra."""

from collections import defaultdict
from statistics import fmean
from typing import Any

from torch import nn
from transformers import Trainer
from trl import SFTConfig, SFTTrainer

from ..configuration.legacy import is_legacy
from ..data import DataCollatorForSearch
from ..data.answer_sets import ANSWERS
from ..data.chats import split_turns
from .plain_text import allow_plain_text, is_text
from .prompts import prompts_and_answers
from .statistics import summed_over_tokens
from .trainer_internals import SFTHooks
from .uploads import UploadingTrainer, hide_hub_token

_UNUSABLE = {
    "packing": "a packed row has no single prompt",
    "eval_packing": "a packed row has no single prompt",
    "padding_free": "a flattened batch has no single prompt",
    "label_smoothing_factor": "it hides the labels from the model's utility loss",
    "use_liger_kernel": "its loss would replace the model's own",
    "assistant_only_loss": "only the assistant's turns are learned in any case",
}


class SearchSFTTrainer(SFTHooks, UploadingTrainer, SFTTrainer):
    """Trains on the model's own two losses. TRL's loss calls the base model, which then knows no prompt's end.

    Rows are encoded as `DataCollatorForSearch` does it: a chat gives one row for each assistant turn, and a row over
    `max_length` raises.
    """

    model: Any

    def __init__(
        self, model: Any, args: SFTConfig | None = None, data_collator: Any = None, *others: Any, **kwargs: Any
    ) -> None:
        for name, reason in _UNUSABLE.items():
            if getattr(args, name, None):
                raise ValueError(f"`{name}` cannot be used with a Search Transformer: {reason}. Leave it out.")
        if getattr(args, "loss_type", "nll") != "nll" or kwargs.get("compute_loss_func") is not None:
            raise ValueError("The model computes its own losses. Leave out `loss_type` and `compute_loss_func`.")
        if getattr(args, "completion_only_loss", None) is False:
            raise ValueError("Labels on the prompt would move its end. Leave out `completion_only_loss`.")
        self._has_text = False
        # Each batch's since the last log, in training (True) and in evaluation.
        self._losses: dict[bool, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        super().__init__(model, args, data_collator, *others, **kwargs)
        if self._has_text and data_collator is None:
            allow_plain_text(self.model)
        if getattr(self.model.config, "has_pointers", False) and not is_legacy(self.model.config):
            self.model.read_vocabulary(
                self.processing_class, *prompts_and_answers(self.train_dataset, self.processing_class)
            )
        hide_hub_token(self.args)
        self.model_accepts_loss_kwargs = True

    def _encode_rows(
        self, dataset: Any, tokenizer: Any, args: SFTConfig, formatting_func: Any, dataset_name: str
    ) -> Any:
        collator = DataCollatorForSearch(tokenizer, args.max_length)

        def encode(columns: dict[str, list[Any]], indices: list[int]) -> dict[str, list[list[int]]]:
            encoded = []
            for index, values in zip(indices, zip(*columns.values(), strict=True), strict=True):
                row, place = dict(zip(columns, values, strict=True)), f"Row {index} of the {dataset_name} data"
                if formatting_func is not None:
                    row = {"text": formatting_func(row)}
                elif args.dataset_text_field in row:
                    row["text"] = row.pop(args.dataset_text_field)
                if row.get(ANSWERS) is not None:
                    raise ValueError(f"{place}: TRL has no place for `answers`. Use `SearchTrainer` or `Trainer`.")
                encoded += [collator.encode(turn, place) for turn in split_turns(row, place)]
            return {"input_ids": [ids for ids, _ in encoded], "labels": [labels for _, labels in encoded]}

        first = next(iter(dataset))
        self._has_text |= is_text(first)
        return dataset.map(encode, batched=True, with_indices=True, remove_columns=list(first))

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        inputs = {**inputs, "skip_logits": not return_outputs}
        loss, outputs = Trainer.compute_loss(self, model, inputs, True, num_items_in_batch)
        for name in ("lm_loss", "utility_loss"):
            total, tokens = summed_over_tokens(outputs[name].detach(), inputs["labels"], num_items_in_batch)
            self._losses[model.training][name].append(float(total / tokens))
        return (loss, outputs) if return_outputs else loss

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        prefix = "" if self.model.training else "eval_"
        logs.update(
            {prefix + name: fmean(values) for name, values in self._losses.pop(self.model.training, {}).items()}
        )
        super().log(logs, start_time)
