"""The noise with which a search samples its choices."""

import torch

from .settings import SearchSettings
from .tree import TreeBase


def draw_gumbel(batch: int, count: int, device: torch.device) -> torch.Tensor:
    return -torch.empty(batch, count, device=device).exponential_().clamp_min(1e-20).log()


def draw_noise(tree: TreeBase, settings: SearchSettings) -> torch.Tensor | None:
    """(rows, choices). Drawn for the whole batch, so that a row's draws do not depend on when the others halt."""
    if not settings.draws_noise:
        return None
    given, step, count = settings.gumbel_noise, tree.num_steps, tree.num_choices
    if given is not None and (given.ndim != 3 or given.shape[1] <= step or given.shape[2] < count):
        raise ValueError(
            f"`gumbel_noise` is {tuple(given.shape)}, but must be at least (batch, {step + 1}, {count}): a row for "
            "each step and a column for each choice."
        )
    noise = draw_gumbel(tree.batch_size, count, tree.rows.device) if given is None else given[:, step, :count]
    return noise.expand(tree.batch_size, -1)[tree.rows]
