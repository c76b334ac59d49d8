"""Running means of what the search does in training, for the logs."""

from collections.abc import Callable
from typing import Any

import torch

from ..batch import IGNORE_INDEX
from ..outputs import SearchOutput
from ..search.halting import hit_cap


def selection_entropy(found: SearchOutput) -> torch.Tensor:
    """(batch,). Mean entropy of the ET's choice over a row's steps, in nats."""
    return torch.special.entr(found.expansion_probs).sum(dim=(1, 2)) / found.num_nodes.clamp_min(1)


def summed_over_tokens(
    loss: torch.Tensor, labels: torch.Tensor, num_items: torch.Tensor | int | None
) -> tuple[torch.Tensor, torch.Tensor]:
    """A batch's loss without the weight that the batch has in its step, and the number of its labelled tokens."""
    tokens = (labels[:, 1:] != IGNORE_INDEX).sum()
    # DataParallel gives a loss for each replica, and Trainer repeats `num_items` for each.
    divisor = tokens / loss.numel() if num_items is None else torch.as_tensor(num_items).flatten()[0]
    return loss.sum() * divisor, tokens


class Statistics:
    def __init__(self) -> None:
        self._sums: dict[str, torch.Tensor] = {}
        self._code_counts: torch.Tensor | None = None

    @torch.no_grad()
    def add(self, outputs: Any, labels: torch.Tensor, num_items: torch.Tensor | int | None, config: Any) -> None:
        for name in ("lm_loss", "utility_loss", "code_loss"):
            if name in outputs:
                self._add(name, *summed_over_tokens(outputs[name], labels, num_items))
        rows = {"answer_accuracy": outputs.answer_correct}
        if (found := outputs.get("search_output")) is not None:
            rows["num_nodes"] = found.num_nodes
            # Training runs to its budget, so a hit is a search that would have gone on at the test-time U.
            threshold = config.train_utility_threshold or config.utility_threshold
            options = {"utility_threshold": threshold, "max_nodes": config.train_max_nodes}
            rows["cap_hit_rate"] = hit_cap(config, found, options)
            if found.expansion_probs is not None:
                rows["selection_entropy"] = selection_entropy(found)
            if found.codes is not None:
                codes = found.codes[found.parents >= 0].T
                if self._code_counts is None:
                    self._code_counts = codes.new_zeros(config.num_codes, config.codebook_size)
                self._code_counts.scatter_add_(1, codes, torch.ones_like(codes))
        for name, values in rows.items():
            self._add(name, values.sum(), labels.new_tensor(len(values)))

    def pop(self, sum_over_processes: Callable[[torch.Tensor], torch.Tensor]) -> dict[str, float]:
        sums, self._sums = self._sums, {}
        totals = {name: sum_over_processes(pair) for name, pair in sums.items()}
        logs = {name: float(total / count) for name, (total, count) in totals.items()}
        if self._code_counts is not None:
            counts, self._code_counts = sum_over_processes(self._code_counts).float(), None
            entropy = torch.special.entr(counts / counts.sum(dim=1, keepdim=True).clamp_min(1)).sum(dim=1)
            logs.update(
                codebook_use=float((counts > 0).float().mean()), codebook_perplexity=float(entropy.exp().mean())
            )
        return logs

    def _add(self, name: str, total: torch.Tensor, count: torch.Tensor) -> None:
        self._sums[name] = self._sums.get(name, 0) + torch.stack([total.float().sum(), count.float()])
