"""The part of a long prompt that the OT reads: the question, and the sentences that the search went through."""

import torch
import torch.nn.functional as F

from ..batch import Layout, first_row, gather_tokens, length_mask
from ..configuration import SearchTransformerConfig
from ..outputs import SearchOutput
from ..search.places import Places
from ..search.sentences import FARTHEST


def needs_excerpt(config: SearchTransformerConfig, layout: Layout) -> torch.Tensor:
    """(batch,). Plain text is read whole, since the OT has to predict each of its tokens."""
    if config.excerpt_length(int(layout.prompt_length.max())) is None:
        return torch.zeros_like(layout.is_guessed)
    if (too_long := layout.prompt_is_labelled & (layout.length > config.max_sequence_length)).any():
        row = first_row(too_long)
        raise ValueError(
            f"Row {row} has {int(layout.length[row])} tokens, and its prompt is labelled too. The OT can predict "
            f"{config.max_sequence_length} of them. Split the text, or set the prompt's labels to -100."
        )
    is_long = [config.excerpt_length(length) is not None for length in layout.prompt_length.tolist()]
    return layout.is_guessed.new_tensor(is_long) & ~layout.prompt_is_labelled


def excerpt(
    config: SearchTransformerConfig, layout: Layout, places: Places, found: SearchOutput, is_long: torch.Tensor
) -> torch.Tensor:
    """(batch, positions). The tokens that the OT reads: all but most of the prompt of each row that `is_long`."""
    (_, width), longest = layout.columns.shape, places.tokens.ids.shape[1]
    is_cited = F.pad(_cited(places, found, config.excerpt_length(longest) or longest), (0, width - longest))
    return length_mask(layout.length, width) & (is_cited | ~length_mask(layout.prompt_length * is_long, width))


def _cited(places: Places, found: SearchOutput, size: int) -> torch.Tensor:
    """(batch, tokens). At most `size` tokens of each prompt, with its last. Likelier nodes' sentences go first."""
    tokens, last = places.tokens, places.mask.shape[1] - 1
    at = tokens.places.gather(1, found.positions.clamp(0, tokens.ids.shape[1] - 1))
    around = (at[..., None] + torch.arange(-FARTHEST, FARTHEST + 1, device=at.device)).clamp(0, last)
    sentences = gather_tokens(places.sentences, around.flatten(1)).view_as(around)
    is_cited = (sentences == places.sentences.gather(1, at)[..., None]) & _is_real(found)[..., None]
    ranks = torch.where(is_cited, found.path_log_probs.detach().float()[..., None], -torch.inf).flatten(1)
    # Above every log-probability. The prompt's end is where the OT answers from.
    asks = torch.where(places.question > 0, 1.0, -torch.inf)
    ranks = asks.scatter_reduce(1, around.flatten(1), ranks, "amax").gather(1, tokens.places)
    ranks = ranks.masked_fill(~tokens.mask, -torch.inf)
    # Of equals, the later count.
    best = ranks.argsort(dim=1, stable=True)[:, -size:]
    return torch.zeros_like(tokens.mask).scatter(1, best, ranks.gather(1, best) > -torch.inf)


def _is_real(found: SearchOutput) -> torch.Tensor:
    return found.node_mask.bool() & (found.positions >= 0)


def within(found: SearchOutput, is_kept: torch.Tensor) -> SearchOutput:
    """The nodes, with positions that count only the tokens that are kept, (batch, tokens). The others' are -1."""
    positions = torch.where(is_kept, is_kept.cumsum(dim=1) - 1, -1)
    positions = positions.gather(1, found.positions.clamp(0, is_kept.shape[1] - 1))
    return SearchOutput(**{**found, "positions": positions.masked_fill(~_is_real(found), -1)})
