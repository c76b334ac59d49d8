"""Checks and embeds what a model is called with."""

from dataclasses import dataclass
from typing import Any

import torch

from .boundary import first_row
from .configuration.stacks_config import StacksConfig


@dataclass
class Inputs:
    input_ids: torch.Tensor | None = None
    attention_mask: torch.Tensor | None = None
    inputs_embeds: torch.Tensor | None = None
    token_type_ids: torch.Tensor | None = None

    def embed(self, model: Any, continuing: bool = False) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The embeddings, (batch, length, hidden_size), then which columns are present and which are markers.

        Args:
            continuing: The call follows a filled cache, whose columns the mask may cover as well.
        """
        embeddings = self.inputs_embeds
        if self.input_ids is not None and embeddings is None:
            _check_ids(self.input_ids, model.config.vocab_size)
            embeddings = model.get_input_embeddings()(self.input_ids)
        elif embeddings is None or self.input_ids is not None:
            raise ValueError("Pass exactly one of `input_ids` and `inputs_embeds`.")
        if self.token_type_ids is not None and self.token_type_ids.any():
            raise ValueError("The stacks read one segment, so `token_type_ids` must be all 0. Join the texts instead.")

        shape = embeddings.shape[:2]
        present = torch.ones(shape, dtype=torch.bool, device=embeddings.device)
        if self.attention_mask is not None:
            present = (self.attention_mask[:, -shape[1] :] if continuing else self.attention_mask).bool()
        if present.shape != shape:
            raise ValueError(f"`attention_mask` must be {tuple(shape)} like the input, not {tuple(present.shape)}.")
        if self.input_ids is None or model.config.prompt_end_token_id is None:
            return embeddings, present, torch.zeros_like(present)
        return embeddings, present, self.input_ids == model.config.prompt_end_token_id


def check_lengths(config: StacksConfig, prompt_length: torch.Tensor, length: torch.Tensor) -> None:
    """Both are (batch,); `length` is that of prompt and answer together."""
    too_long = (prompt_length > config.max_prompt_length) | (length > config.max_sequence_length)
    if too_long.any():
        row = first_row(too_long)
        config.check_lengths(f"Row {row}", int(prompt_length[row]), int(length[row] - prompt_length[row]))


def _check_ids(input_ids: torch.Tensor, vocab_size: int) -> None:
    if input_ids.ndim != 2:
        raise ValueError(f"`input_ids` must be (batch, length), but is {tuple(input_ids.shape)}.")
    if input_ids.numel() == 0:
        raise ValueError("`input_ids` holds an empty prompt, or no row. Give each row at least one token.")
    if (outside := (input_ids < 0) | (input_ids >= vocab_size)).any():
        raise ValueError(
            f"Row {first_row(outside)} has the token id {int(input_ids[outside][0])}, but `vocab_size` is "
            f"{vocab_size}. Use the model's own tokenizer, or call `resize_token_embeddings`."
        )
