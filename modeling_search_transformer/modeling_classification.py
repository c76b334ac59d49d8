"""The Search Transformer as a classifier: the class is an answer of one token, from a vocabulary of labels."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn
from transformers.utils import can_return_tuple

from .batch import IGNORE_INDEX, Inputs, first_row
from .blocks.stack import through
from .checkpoint.sharing import AdaptableModel
from .configuration import SearchTransformerConfig
from .modeling import SearchTransformerModel
from .objectives.losses import add_up
from .outputs import SearchCausalLMOutput, SearchOutput


class SearchTransformerForSequenceClassification(AdaptableModel):
    """Searches on the whole text, then gives it one of `config.num_labels` classes."""

    accepts_loss_kwargs = False

    def __init__(self, config: SearchTransformerConfig) -> None:
        count = config.num_labels or 0
        if count < 2 or config.problem_type not in (None, "single_label_classification"):
            raise ValueError(
                "The search learns from answers that are right or wrong, so each text needs one class of two or more. "
                "Set `num_labels`, and leave `problem_type` out. For a number, use a class for each range."
            )
        super().__init__(config)
        self.model = SearchTransformerModel(config)
        self.score = nn.Linear(config.answer_width, count, bias=False)
        self.post_init()

    def search(self, *args: Any, **kwargs: Any) -> SearchOutput:
        """As `SearchTransformerModel.search`."""
        return self.model.search(*args, **kwargs)

    @can_return_tuple
    def forward(
        self,
        input_ids: torch.Tensor | None = None,
        attention_mask: torch.Tensor | None = None,
        *,
        labels: torch.Tensor | None = None,
        inputs_embeds: torch.Tensor | None = None,
        token_type_ids: torch.Tensor | None = None,
        search_output: SearchOutput | None = None,
        use_cache: bool | None = None,
        output_hidden_states: bool | list[int] | None = None,
        output_attentions: bool | None = None,
        **options: Any,
    ) -> SearchCausalLMOutput:
        """The arguments are those of `SearchTransformerModel.forward`. `labels` is (batch,).

        Returns:
            `logits` of (batch, num_labels). `lm_loss` is the cross-entropy of the classes.
        """
        if use_cache:
            raise ValueError("A classifier writes no tokens, so it keeps no cache. Leave `use_cache` off.")
        inputs = Inputs(input_ids, attention_mask, inputs_embeds, token_type_ids)
        present, _ = inputs.masks(self.config)
        tokens = None
        if labels is not None:
            inputs, tokens = self._with_answer(inputs, present, labels)
        wanted = None, False, output_hidden_states, output_attentions
        lengths = present.sum(dim=1)
        output, answering, clip = self.model._run(inputs, options, lengths, search_output, *wanted, tokens, slice(0))
        logits, rows = answering.classify(partial(through, self.score))

        fields: dict[str, Any] = {"search_output": output.search_output, "hidden_states": output.hidden_states}
        if labels is not None and output.hidden_states is not None:
            fields["hidden_states"] = tuple(None if each is None else each[:, :-1] for each in output.hidden_states)
        weights = None
        if rows is not None:
            fields["answer_correct"] = rows.pop("answer_correct")
            losses, weights = add_up(rows, answering.layout.labels, None)
            fields |= losses
        watched = clip.watch_outputs(SearchCausalLMOutput(**fields, logits=logits), weights)
        return replace(watched, logits=watched.logits[:, 0])

    def _with_answer(self, inputs: Inputs, present: torch.Tensor, labels: torch.Tensor) -> tuple[Inputs, torch.Tensor]:
        """One more column, whose label is the class. Its token is never read."""
        count: Any = self.config.num_labels
        if labels.is_floating_point() or labels.numel() != len(present):
            raise ValueError(f"`labels` must hold a whole number for each row, but is {labels.dtype} {labels.shape}.")
        if (outside := (labels.flatten() < 0) | (labels.flatten() >= count)).any():
            raise ValueError(
                f"Row {first_row(outside)} has the label {int(labels.flatten()[outside][0])}, but the classes are 0 to "
                f"{count - 1}. Mend it, or raise `num_labels`."
            )
        ids, embeds = inputs.input_ids, inputs.inputs_embeds
        ids = None if ids is None else F.pad(ids, (0, 1), value=int(self.config.prompt_end_token_id == 0))
        embeds = None if embeds is None else F.pad(embeds, (0, 0, 0, 1))
        tokens = F.pad(labels.long().view(-1, 1), (present.shape[1], 0), value=IGNORE_INDEX)
        return Inputs(ids, F.pad(present, (0, 1), value=True), embeds), tokens
