"""Checks an answer's steps, by reading them without the question.

Trained on right answers alone, a model learns that the last step reaches the goal, and so writes `79-31=50` if it must.
A reading that cannot see the goal finds that `50` implausible, and a beam search then drops the branch.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from transformers import LogitsProcessor

from ..batch import Inputs, Layout, find_layout, gather_tokens, length_mask
from ..blocks.stack import through
from ..search.sentences import asking_sentence
from ..search.words import MARK
from .mixture import PLAUSIBLE
from .reader import continue_from_cache

# What a new model that checks its answers puts in its generation config.
NUM_BEAMS = 16


def without_question(model: Any, embeddings: torch.Tensor, ids: torch.Tensor, layout: Layout) -> tuple[Any, Layout]:
    """The `embeddings`, (batch, positions, hidden_size), and the `layout` of rows that have lost their question.

    The prompt's last position stays, since the answer is predicted from it, but holds zeros.
    """
    width = ids.shape[1]
    in_prompt, in_head = length_mask(layout.prompt_length, width), length_mask(layout.prompt_length - 1, width)
    asks = asking_sentence(through(model.searcher.reading.spellings, ids)[MARK] * in_prompt, in_prompt)
    shorter, old = layout.narrowed(length_mask(layout.length, width) & ~(asks & in_head))
    return gather_tokens(embeddings * (in_head | ~in_prompt)[..., None], old), shorter


class AnswerCheck(LogitsProcessor):
    """Lowers each token's score by as much as it falls short of plausible, and never raises one. For one `generate`.

    Args:
        model: A `SearchTransformerModel`.
        prompts: A row for each prompt, and not for each beam.
        prompt_length: (prompts,). Any tokens after these begin the answer.
    """

    def __init__(
        self, model: Any, lm_head: Callable[[torch.Tensor], torch.Tensor], prompts: Inputs, prompt_length: torch.Tensor
    ) -> None:
        self._model, self._lm_head, self._num_prompts = model, lm_head, len(prompt_length)
        self._start = 0 if prompts.input_ids is None else prompts.input_ids.shape[1]
        layout = find_layout(*prompts.masks(model.config), prompt_length=prompt_length)
        ids = model._ids_by_position(prompts, layout)
        embeddings, layout = without_question(model, prompts.embed(model, layout.columns), ids, layout)
        reader, (states,) = model._read(embeddings, layout, needs_head=False)
        self._cache = reader.fill(None, ids.shape[1])
        self._states = gather_tokens(states, layout.length[:, None] - 1)[:, 0]
        # The newest tokens of each row, for the token mixing.
        span = max(model.config.output_mixing_width, 1)
        newest = layout.length[:, None] + torch.arange(span, device=ids.device)
        self._window = gather_tokens(F.pad(embeddings, (0, 0, span, 0)), newest)
        # A processor is not told how the beams were reordered, so each finds its row by its prompt and its tokens.
        self._rows: dict[tuple[int, ...], int] = {(prompt,): prompt for prompt in range(self._num_prompts)}

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> Any:
        copies = len(input_ids) // self._num_prompts
        beams = [(row // copies, *ids) for row, ids in enumerate(input_ids[:, self._start :].tolist())]
        if beams[0] not in self._rows:
            self._extend(list(dict.fromkeys(beams)))
        log_probs = self._lm_head(self._states[[self._rows[beam] for beam in beams]]).float().log_softmax(dim=-1)
        return scores + (log_probs - math.log(PLAUSIBLE)).clamp_max(0)

    def _extend(self, beams: list[tuple[int, ...]]) -> None:
        """Each is one token longer than one that was read last."""
        model, device = self._model, self._states.device
        parents, ids = torch.tensor([[self._rows[beam[:-1]], beam[-1]] for beam in beams], device=device).unbind(dim=1)
        self._rows = {beam: row for row, beam in enumerate(beams)}
        self._cache.reorder_cache(parents)
        self._window = torch.cat([self._window[parents, 1:], through(model.embed_tokens, ids[:, None])], dim=1)
        mixed, real = through(model.token_mixing, self._window)[:, -1:], torch.ones_like(ids[:, None], dtype=torch.bool)
        limit = model.config.max_sequence_length
        (states,) = continue_from_cache(model.output, model.searcher.bridge, mixed, real, self._cache, limit, False)
        self._states = states[:, 0]
