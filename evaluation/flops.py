"""Counts the arithmetic that an answer costs."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from ..generation.mixin import eval_mode

_SAMPLE_SIZE = 24


def count_flops(job: Callable[[], Any], skip_masked: bool = False) -> int:
    """In the matrix products of `job`. `skip_masked` leaves out the half of causal attention that need not be done."""

    def attention(products: int, query: torch.Size, key: torch.Size, is_causal: bool) -> int:
        return 2 * products * query.numel() * key[2] // (2 if skip_masked and is_causal else 1)

    def forward(query: Any, key: Any, value: Any, dropout: Any = 0, is_causal: bool = False, **_: Any) -> int:
        return attention(2, query, key, is_causal)

    def backward(grad: Any, query: Any, key: Any, *others: Any, **_: Any) -> int:
        return attention(4, query, key, others[4])

    # torch has no formula for its CPU attention kernel, and would count it as free.
    formulas = {
        torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: forward,
        torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward: backward,
    }
    with FlopCounterMode(display=False, custom_mapping=formulas) as counter:
        job()
    return counter.get_total_flops()


class FlopMeter:
    """FLOPs in matrix products for one prompt alone, up to the first token of its answer."""

    def __init__(self, model: Any, prompts: Sequence[list[int]]) -> None:
        self._model = model
        self._prompts = prompts
        self._known: dict[tuple[int, int], int] = {}

    def mean(self, num_nodes: Sequence[int], **settings: Any) -> float:
        """The prompts' searches under `settings` made `num_nodes`. Some are counted, from the cheap to the dear."""
        ranked = sorted(zip(num_nodes, self._prompts, strict=True), key=lambda each: (each[0], len(each[1])))
        counts, kept = [], min(_SAMPLE_SIZE, len(ranked))
        for nodes, prompt in (ranked[(2 * part + 1) * len(ranked) // (2 * kept)] for part in range(kept)):
            # Counting is slow, and little but these two numbers changes the result.
            if (len(prompt), nodes) not in self._known:
                self._known[len(prompt), nodes] = self._count(prompt, nodes, settings)
            counts.append(self._known[len(prompt), nodes])
        return fmean(counts)

    def _count(self, prompt: list[int], nodes: int, settings: dict[str, Any]) -> int:
        if hasattr(self._model, "search"):
            settings = {"max_nodes": nodes, "utility_threshold": torch.inf}
        ids = torch.tensor([prompt], device=self._model.device)
        with torch.no_grad(), eval_mode(self._model):
            return count_flops(lambda: self._model(ids, logits_to_keep=1, **settings))
