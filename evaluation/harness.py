"""The model for lm-evaluation-harness. Needs the `lm-eval` extra.

python -m search_transformer.evaluation.harness --model search_transformer --model_args pretrained=NAME --tasks TASK
"""

from typing import Any

import torch
from lm_eval.api.registry import register_model
from lm_eval.models.huggingface import HFLM
from tqdm.auto import tqdm
from transformers.utils import logging

from ..batch import length_mask

logger = logging.get_logger(f"transformers.{__name__}")


@register_model("search_transformer")
class SearchTransformerLM(HFLM):
    """`HFLM`, except that the search sees each context and never its continuation.

    Args:
        utility_threshold, max_nodes: For every request. By default the model's own.
    """

    def __init__(
        self, *args: Any, utility_threshold: float | None = None, max_nodes: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        if self.batch_size == "auto":
            raise ValueError("`batch_size` cannot be found automatically for a Search Transformer. Give a number.")
        self.knobs = {"utility_threshold": utility_threshold, "max_nodes": max_nodes}

    @property
    def max_length(self) -> int:
        return self._max_length or self.model.config.max_sequence_length

    @torch.no_grad()
    def _loglikelihood_tokens(
        self, requests: list[Any], disable_tqdm: bool = False, override_bs: int | None = None
    ) -> list[tuple[float, bool]]:
        results, size = [], override_bs or int(self.batch_size)
        for start in tqdm(range(0, len(requests), size), desc="Likelihoods", disable=disable_tqdm or self.rank != 0):
            batch = [(texts, self._fit(context, rest), rest) for texts, context, rest in requests[start : start + size]]
            rows = [torch.tensor(context + continuation[:-1]) for _, context, continuation in batch]
            ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True).to(self.device)
            mask = length_mask(ids.new_tensor([len(row) for row in rows]), ids.shape[1])
            prompt_length = ids.new_tensor([len(context) for _, context, _ in batch])
            precision = self.mixed_precision_dtype
            with torch.autocast(self.device.type, precision, enabled=precision is not None):
                logits = self.model(ids, mask, prompt_length=prompt_length, **self.knobs).logits
            for (texts, context, continuation), row in zip(batch, logits, strict=True):
                scores = row[len(context) - 1 :][: len(continuation)].float().log_softmax(dim=-1)
                wanted = ids.new_tensor(continuation)
                results.append((float(scores.gather(1, wanted[:, None]).sum()), scores.argmax(dim=-1).equal(wanted)))
                if texts is not None:
                    self.cache_hook.add_partial("loglikelihood", texts, results[-1])
        return results

    def _fit(self, context: list[int], continuation: list[int]) -> list[int]:
        """As in `HFLM`, a request over `max_length` loses the start of its context."""
        room = min(self.max_length + 1 - len(continuation), self.model.config.max_prompt_length)
        if room < 1:
            raise ValueError(
                f"A continuation has {len(continuation)} tokens, but `max_length` is {self.max_length}. Raise it."
            )
        if len(context) > room:
            logger.warning(f"A context of {len(context)} tokens is cut to its last {room}, to fit `max_length`.")
        return context[-room:]

    def _model_generate(self, context: torch.Tensor, max_length: int, stop: list[str], **kwargs: Any) -> torch.Tensor:
        # The model's saved `max_new_tokens` would otherwise win over the task's length.
        options = {"max_new_tokens": max_length - context.shape[1], **self.knobs, **kwargs}
        return super()._model_generate(context, None, stop, **options)


if __name__ == "__main__":
    from lm_eval.__main__ import cli_evaluate

    cli_evaluate()
