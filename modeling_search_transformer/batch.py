"""What a model is called with: its checks, where each row's prompt ends, and its layout without the padding."""

import sys
import traceback
from dataclasses import dataclass
from typing import Any

import torch
from transformers.utils import logging

from .configuration.checks import check_integer
from .configuration.stacks_config import StacksConfig

IGNORE_INDEX = -100
_GUESSES = {
    "no boundary": "Nothing says where the prompt ends, so the whole input is searched, and only the last position's "
    "logits see the nodes. To score an answer, pass `prompt_length`, or `labels` with -100 over the prompt. For a "
    "prompt alone, pass `logits_to_keep=1`.",
    "plain text": "A row is labelled from its first token, as by `DataCollatorForLanguageModeling`, so it counts as "
    "plain text and its prompt ends at an arbitrary point. If it is a prompt with its answer, use "
    "`DataCollatorForSearch`, set the prompt's labels to -100, or pass `prompt_length`.",
}


def gather_tokens(values: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    """Pick `index` (batch, picks) along axis 1 of `values` (batch, length, ...)."""
    # Indexing with two tensors does the same, but its backward pass is several times slower on a CPU.
    flat = torch.arange(len(values), device=values.device)[:, None] * values.shape[1] + index
    return values.flatten(0, 1).index_select(0, flat.flatten()).view(*flat.shape, *values.shape[2:])


def running_shares(shares: torch.Tensor) -> torch.Tensor:
    """The `cumsum` of (batch, length) shares, with no gradient. That of floats raises on a deterministic GPU."""
    return (shares.float() * 2**40).long().cumsum(dim=1) / 2**40


def first_row(flags: torch.Tensor) -> int:
    return int(flags.nonzero()[0, 0])


def length_mask(lengths: torch.Tensor, width: int) -> torch.Tensor:
    """(batch,) -> (batch, width), true for the first `lengths` entries of each row."""
    return torch.arange(width, device=lengths.device) < lengths[:, None]


def true_columns(flags: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The columns of (batch, length) that are true, in order, and their mask. Both have at least one column."""
    counts = flags.sum(dim=1)
    width = max(int(counts.max()), 1)
    slots, columns = (
        torch.where(flags, flags.cumsum(dim=1) - 1, width),
        torch.arange(flags.shape[1], device=flags.device),
    )
    columns = slots.new_zeros(len(flags), width + 1).scatter(1, slots, columns.expand_as(slots))
    return columns[:, :width], length_mask(counts, width)


@dataclass
class Layout:
    """A batch whose real tokens have been moved to the left. A token's position is its index in that order.

    Attributes:
        columns: (batch, positions). The input column that holds each position.
        positions: (batch, input length). The position of each input column. Padding and the marker take that of the
            token before them, so their logits are the ones that predict the next real token.
        length: (batch,). Real tokens in each row.
        prompt_length: (batch,). How many of them the search sees.
        labels: (batch, positions) or None. The token that each position must predict, or -100.
        is_guessed: (batch,). Nothing says where the prompt ends, so it is the whole row, or plain text's first part.
    """

    columns: torch.Tensor
    positions: torch.Tensor
    length: torch.Tensor
    prompt_length: torch.Tensor
    labels: torch.Tensor | None
    is_guessed: torch.Tensor

    def __getitem__(self, rows: slice) -> "Layout":
        return Layout(*(None if each is None else each[rows] for each in vars(self).values()))  # type: ignore[arg-type]

    @property
    def head_mask(self) -> torch.Tensor:
        """(batch, head). The head is the prompt without its last token. It has at least one column."""
        return length_mask(self.prompt_length - 1, max(int(self.prompt_length.max()) - 1, 1))

    @property
    def tail_positions(self) -> torch.Tensor:
        """(batch, tail). The tail, which the OT reads after the nodes, is the last prompt token and the answer."""
        steps = torch.arange(int((self.length - self.prompt_length).max()) + 1, device=self.length.device)
        return torch.minimum(self.prompt_length[:, None] - 1 + steps, self.length[:, None] - 1)

    @property
    def tail_mask(self) -> torch.Tensor:
        lengths = self.length - self.prompt_length + 1
        return length_mask(lengths, int(lengths.max()))

    @property
    def tail_labels(self) -> torch.Tensor:
        """(batch, tail)."""
        labels: Any = self.labels
        return gather_tokens(labels, self.tail_positions).masked_fill(~self.tail_mask, IGNORE_INDEX)

    def with_answers(self, logits: torch.Tensor, positions: torch.Tensor, answers: torch.Tensor) -> torch.Tensor:
        """The `logits` at `positions`, with the tail's replaced by `answers`, (batch, tail, vocab_size)."""
        index = positions - self.prompt_length[:, None] + 1
        return torch.where(index[..., None] >= 0, gather_tokens(answers, index.clamp_min(0)).to(logits.dtype), logits)

    def needs_head(self, keep: slice | torch.Tensor) -> bool:
        """Whether the input columns `keep`, or the labels, reach before the tail."""
        return bool((self.positions[:, keep] < self.prompt_length[:, None] - 1).any() or self.prompt_is_labelled.any())

    def join(self, head: torch.Tensor | None, tail: torch.Tensor) -> torch.Tensor:
        """The states of all positions, (batch, positions, width). Without `head`, only the tail's are right."""
        positions = torch.arange(self.columns.shape[1], device=tail.device)
        index = (positions - self.prompt_length[:, None] + 1).clamp_max(tail.shape[1] - 1)
        if head is None:
            return gather_tokens(tail, index.clamp_min(0))
        return gather_tokens(torch.cat([head, tail], dim=1), torch.where(index < 0, positions, head.shape[1] + index))

    @property
    def prompt_is_labelled(self) -> torch.Tensor:
        """(batch,). True where tokens of the prompt are themselves predicted, as in plain text."""
        if self.labels is None:
            return torch.zeros_like(self.length, dtype=torch.bool)
        return ((self.labels != IGNORE_INDEX) & length_mask(self.prompt_length - 1, self.labels.shape[1])).any(dim=1)


def prompts_alone(layout: Layout, states: torch.Tensor | None, ids: torch.Tensor | None) -> tuple[Any, ...]:
    """`states`, (batch, positions, width), the prompts' mask and `ids`, without the answers, which no search sees."""
    mask = length_mask(layout.prompt_length, int(layout.prompt_length.max()))
    return (
        None if states is None else states[:, : mask.shape[1]].masked_fill(~mask[..., None], 0),
        mask,
        None if ids is None else ids[:, : mask.shape[1]] * mask,
    )


def find_layout(
    present: torch.Tensor,
    marker: torch.Tensor,
    *,
    prompt_length: torch.Tensor | int | None = None,
    labels: torch.Tensor | None = None,
    random_split: bool = False,
    require_boundary: bool = False,
) -> Layout:
    """Find each row's boundary from `prompt_length`, else its marker, else its labels, else take the whole row.

    Args:
        present: (batch, length). False for padding.
        marker: (batch, length). True at the token that marks the prompt's end.
        prompt_length: An int or (batch,). Counts the tokens that are not padding.
        labels: (batch, length), aligned with the input. A row labelled from its first token is plain text.
        random_split: Split plain text at a random point rather than in the middle.
        require_boundary: Raise rather than take a whole row as its prompt.
    """
    marker = marker & present
    real = present & ~marker
    length = real.sum(dim=1)
    if (length == 0).any():
        raise ValueError(f"Row {first_row(length == 0)} has an empty prompt. Give it at least one token.")
    if (marker.sum(dim=1) > 1).any():
        raise ValueError(
            f"Row {first_row(marker.sum(dim=1) > 1)} has more than one prompt-end marker. Keep the one that stands "
            "before the answer, and give each answer a row of its own."
        )
    columns = (~real).to(torch.uint8).argsort(dim=1, stable=True)[:, : int(length.max())]

    targets = None
    unmarked, is_guessed = length, ~marker.any(dim=1) & (prompt_length is None)
    if labels is not None:
        if labels.shape != present.shape:
            raise ValueError(f"`labels` is {tuple(labels.shape)}, but the input is {tuple(present.shape)}. Align them.")
        targets = labels.gather(1, columns).masked_fill(~length_mask(length, columns.shape[1]), IGNORE_INDEX)
        unmarked = _boundary_from_labels(targets, length, random_split)
        is_guessed &= targets[:, 0] != IGNORE_INDEX
        targets = torch.nn.functional.pad(targets[:, 1:], (0, 1), value=IGNORE_INDEX)

    if prompt_length is not None:
        boundary = _explicit_boundary(prompt_length, present, real)
    else:
        marked = marker.any(dim=1)
        if require_boundary and labels is None and not marked.all():
            raise ValueError(
                f"Row {first_row(~marked)} does not say where its prompt ends, so in training the search would see the "
                "answer. Pass `labels`, `prompt_length` or the marker token, or call `model.eval()` to take the whole "
                "input as the prompt. Trainer's `label_smoothing_factor` and `compute_loss_func` remove the labels, so "
                "leave those out."
            )
        boundary = torch.where(marked, (real & (marker.cumsum(dim=1) == 0)).sum(dim=1), unmarked)
    if (boundary == 0).any():
        raise ValueError(f"Row {first_row(boundary == 0)} has an empty prompt. Put at least one token before its end.")

    if targets is not None:
        answered = ((targets != IGNORE_INDEX) & ~length_mask(boundary - 1, targets.shape[1])).any(dim=1)
        if not answered.all():
            raise ValueError(
                f"Row {first_row(~answered)} has no answer: no token after its prompt has a label other than -100. "
                "Give it an answer or remove it. Plain text needs at least two tokens."
            )
    return Layout(columns, (real.cumsum(dim=1) - 1).clamp_min(0), length, boundary, targets, is_guessed)


def _boundary_from_labels(labels: torch.Tensor, length: torch.Tensor, random_split: bool) -> torch.Tensor:
    first_label = torch.minimum(((labels != IGNORE_INDEX).cumsum(dim=1) == 0).sum(dim=1), length)
    plain_text = first_label == 0
    if not plain_text.any():
        return first_label
    share = torch.rand(len(length), device=length.device) if random_split else 0.5
    return torch.where(plain_text, 1 + (share * (length - 1)).long(), first_label)


def _explicit_boundary(prompt_length: torch.Tensor | int, present: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
    counts = torch.as_tensor(prompt_length, device=present.device)
    if counts.is_floating_point() or counts.shape not in ((), (len(present),)):
        raise ValueError(f"`prompt_length` must be one integer, or one for each of the {len(present)} rows.")
    counts = counts.expand(len(present))
    if (too_long := counts > present.sum(dim=1)).any():
        row = first_row(too_long)
        raise ValueError(
            f"Row {row} has {int(present[row].sum())} tokens, but its `prompt_length` is {int(counts[row])}. "
            "Do not count padding."
        )
    return (real & (present.cumsum(dim=1) <= counts[:, None])).sum(dim=1)


@dataclass
class Inputs:
    input_ids: torch.Tensor | None = None
    attention_mask: torch.Tensor | None = None
    inputs_embeds: torch.Tensor | None = None
    token_type_ids: torch.Tensor | None = None

    def masks(self, config: StacksConfig, continuing: bool = False) -> tuple[torch.Tensor, torch.Tensor]:
        """Check the inputs, and return which columns are present and which are markers. Both are (batch, length).

        Args:
            continuing: The call follows a filled cache, whose columns the mask may cover as well.
        """
        given = [values for values in (self.input_ids, self.inputs_embeds) if values is not None]
        if len(given) != 1:
            raise ValueError("Pass exactly one of `input_ids` and `inputs_embeds`.")
        if self.input_ids is not None:
            _check_ids(self.input_ids, config.vocab_size)
        if self.token_type_ids is not None and self.token_type_ids.any():
            raise ValueError("The stacks read one segment, so `token_type_ids` must be all 0. Join the texts instead.")

        shape = given[0].shape[:2]
        present = torch.ones(shape, dtype=torch.bool, device=given[0].device)
        if self.attention_mask is not None:
            present = (self.attention_mask[:, -shape[1] :] if continuing else self.attention_mask).bool()
        if present.shape != shape:
            raise ValueError(f"`attention_mask` must be {tuple(shape)} like the input, not {tuple(present.shape)}.")
        if self.input_ids is None or config.prompt_end_token_id is None:
            return present, torch.zeros_like(present)
        return present, self.input_ids == config.prompt_end_token_id

    def embed(self, model: Any, columns: torch.Tensor | None = None) -> torch.Tensor:
        """(batch, length, hidden_size), or those of `columns`, (batch, count), alone."""
        given: Any = self.input_ids if self.inputs_embeds is None else self.inputs_embeds
        chosen = given if columns is None else gather_tokens(given, columns)
        return (model.get_input_embeddings()(chosen) if self.inputs_embeds is None else chosen).to(given.device)

    @torch.no_grad()
    def token_ids(self, model: Any) -> torch.Tensor:
        """(batch, length). An embedding counts as the token whose own is nearest."""
        if self.inputs_embeds is None:
            return self.input_ids  # type: ignore[return-value]
        given = self.inputs_embeds
        table = model.get_input_embeddings()(torch.arange(model.config.vocab_size, device=given.device))
        table = table.to(given.device, torch.float32)
        return torch.stack([torch.cdist(row.float(), table).argmin(dim=1) for row in given])


def kept_columns(logits_to_keep: int | torch.Tensor, skip_logits: bool) -> slice | torch.Tensor:
    """As in transformers, an integer counts the last columns, or is 0 for all, and a tensor lists them."""
    if skip_logits:
        return slice(0)
    if not isinstance(logits_to_keep, torch.Tensor):
        check_integer("logits_to_keep", logits_to_keep, minimum=0)
    elif logits_to_keep.ndim != 1 or logits_to_keep.is_floating_point():
        raise ValueError("A tensor as `logits_to_keep` must list the columns on one axis. Pass an int to count them.")
    return logits_to_keep if isinstance(logits_to_keep, torch.Tensor) else slice(-logits_to_keep, None)


def warn_of_guessed_boundary(model: Any, layout: Layout, keep: slice | torch.Tensor) -> None:
    """Once for each model. Nothing can tell a prompt joined to its answer from a prompt alone, or from plain text."""
    cause = "no boundary" if layout.labels is None else "plain text"
    is_scored = layout.labels is not None or layout.positions[:, keep].shape[1] > 1
    if not (is_scored and layout.is_guessed.any()):
        return
    if _is_called_by_lm_eval():
        raise ValueError(
            "lm-eval's `--model hf` does not say where a context ends, so the likelihoods would be wrong. Run `python "
            "-m search_transformer.evaluation.harness --model search_transformer` with the same flags."
        )
    if cause not in model._given_warnings:
        model._given_warnings.add(cause)
        logging.get_logger("transformers.search_transformer").warning(_GUESSES[cause])


def _is_called_by_lm_eval() -> bool:
    """It passes nothing but token ids, as anyone may for a prompt alone, so only the caller tells them apart."""
    callers = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    return "lm_eval" in sys.modules and "lm_eval.models.huggingface" in callers


def check_lengths(config: StacksConfig, prompt_length: torch.Tensor, length: torch.Tensor) -> None:
    """Both are (batch,); `length` is that of prompt and answer together."""
    is_long = (prompt_length > config.max_prompt_length) | (length > config.max_sequence_length)
    for row in is_long.nonzero()[:, 0].tolist():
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
