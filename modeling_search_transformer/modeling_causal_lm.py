"""The Search Transformer with a language-modelling head and its two losses."""

from typing import Any, Self

import torch
from torch import nn
from transformers import Cache
from transformers.utils import can_return_tuple
from transformers.utils.deprecation import deprecate_kwarg

from .answer.cache import is_filled
from .answer.generation import SearchGenerationMixin
from .batch import IGNORE_INDEX, Inputs, gather_tokens
from .checkpoint.parts import part_modules
from .checkpoint.sharing import SharedModel
from .configuration import SearchTransformerConfig
from .modeling import ForwardPass, SearchTransformerModel
from .objectives.losses import all_correct, answer_positions, row_cross_entropy, row_utility_loss, row_weights
from .outputs import SearchCausalLMOutput, SearchOutput


class SearchTransformerForCausalLM(SharedModel, SearchGenerationMixin):
    """Searches on the prompt, then predicts the answer from the prompt and the nodes."""

    accepts_loss_kwargs = True

    def __init__(self, config: SearchTransformerConfig) -> None:
        super().__init__(config)
        self.model = SearchTransformerModel(config)
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size, bias=False)
        self._tied_weights_keys = {"lm_head.weight": "model.embed_tokens.weight"}
        # With this flag set, loading would drop `utility_threshold` and `max_nodes` from generation_config.json.
        self.generation_config._from_model_config = False
        self.post_init()

    def freeze(self, *parts: str) -> Self:
        """Stop training "expansion" (the ET), "transition" (the TT) or "output" (the OT, embeddings and head)."""
        searcher = self.model.searcher
        for module in [module for part in parts for module in part_modules(self, part)]:
            module.requires_grad_(False)
        if not any(
            weight.requires_grad for weight in [*searcher.expansion.parameters(), *searcher.transition.parameters()]
        ):
            # These feed ET and TT alone, so the search would change through them.
            searcher.prompt_projection.requires_grad_(False)
            searcher.token_mixing.requires_grad_(False)
        return self

    def compile_search(self, **options: Any) -> Self:
        """Run the steps of each search that needs no gradient through `torch.compile`, which takes the `options`."""
        self.model.searcher.compile_options = options
        return self

    def search(self, *args: Any, **kwargs: Any) -> SearchOutput:
        """Search on each row's prompt and return the tree. See `SearchTransformerModel.search` for the arguments."""
        return self.model.search(*args, **(kwargs if self.training else self._with_generation_defaults(kwargs)))

    @can_return_tuple
    @deprecate_kwarg("past_key_values", "5.40.0", new_name="cache")
    def forward(
        self,
        input_ids: torch.Tensor | None = None,
        attention_mask: torch.Tensor | None = None,
        *,
        labels: torch.Tensor | None = None,
        inputs_embeds: torch.Tensor | None = None,
        token_type_ids: torch.Tensor | None = None,
        prompt_length: torch.Tensor | int | None = None,
        search_output: SearchOutput | None = None,
        cache: Cache | None = None,
        use_cache: bool | None = None,
        output_hidden_states: bool | list[int] | None = None,
        output_attentions: bool | None = None,
        utility_threshold: float | None = None,
        max_nodes: int | None = None,
        node_selection: str | None = None,
        search_strategy: str | None = None,
        gumbel_noise: torch.Tensor | None = None,
        logits_to_keep: int = 0,
        skip_logits: bool = False,
        num_items_in_batch: torch.Tensor | int | None = None,
    ) -> SearchCausalLMOutput:
        """The arguments are those of `SearchTransformerModel.forward`, and these:

        Args:
            labels: (batch, length), aligned with the input, with -100 over the prompt and the padding. A row that is
                labelled from its first token is plain text, and is split into a prompt and an answer.
            logits_to_keep: Return logits for only this many of the last columns. 0 returns all.
            skip_logits: Return no logits. The OT then does not encode prompts that `prompt_dropout` hides.
            num_items_in_batch: Labelled tokens in all the batches of an optimiser step, as `Trainer` passes it.
        """
        knobs = {
            "utility_threshold": utility_threshold,
            "max_nodes": max_nodes,
            "node_selection": node_selection,
            "search_strategy": search_strategy,
            "gumbel_noise": gumbel_noise,
        }
        if self.training:
            self.training_summary = None
            self._check_gate_can_open()
        elif search_output is None and not is_filled(cache):
            knobs = self._with_generation_defaults(knobs)
        output, forward_pass = self.model._run(
            Inputs(input_ids, attention_mask, inputs_embeds, token_type_ids),
            knobs,
            prompt_length,
            search_output,
            cache,
            use_cache,
            output_hidden_states,
            output_attentions,
            labels=labels,
            keep=0 if skip_logits else logits_to_keep or None,
        )
        return SearchCausalLMOutput(
            logits=None if skip_logits else self.lm_head(output.last_hidden_state),
            cache=output.cache,
            hidden_states=output.hidden_states,
            search_output=output.search_output,
            **({} if forward_pass is None else self._losses(forward_pass, num_items_in_batch)),
        )

    def _check_gate_can_open(self) -> None:
        """peft freezes whatever it is not told of, and the backbone would then be tuned beside a dead search."""
        gate = self.model.searcher.bridge.gate
        if (
            gate is None
            or not hasattr(self, "peft_config")
            or any(weight.requires_grad for weight in gate.parameters())
        ):
            return
        if torch.is_grad_enabled() and not self.model.searcher.bridge.gates(self.device).any():
            raise ValueError(
                "The adapters leave the search frozen and cut off from the answer. Build the peft config with "
                "`search_transformer.lora_config(model)`, which trains the new parts in full."
            )

    def _losses(self, forward_pass: ForwardPass, num_items: torch.Tensor | int | None) -> dict[str, Any]:
        layout, found = forward_pass.layout, forward_pass.found
        if (labels := layout.labels) is None:
            return {}
        logits = self.lm_head(forward_pass.states[labels != IGNORE_INDEX])
        lm_losses, counts = row_cross_entropy(logits, labels)
        utility_losses = torch.zeros_like(lm_losses)
        if found.utilities is not None:
            tail_labels = gather_tokens(labels, layout.tail_positions).masked_fill(~layout.tail_mask, IGNORE_INDEX)
            utility_losses = row_utility_loss(self.config, found, forward_pass.reader, tail_labels, self.lm_head)

        row_losses = lm_losses + self.config.utility_loss_weight * utility_losses
        weights, code_loss = row_weights(counts, num_items), None
        if found.code_losses is not None:
            code_losses = found.code_losses.sum(dim=1) / found.num_nodes.clamp_min(1)
            row_losses, code_loss = row_losses + code_losses, (code_losses * weights).sum()
        if forward_pass.clip is not None:
            forward_pass.clip.watch_losses(row_losses)
        return {
            "loss": (row_losses * weights).sum(),
            "lm_loss": (lm_losses * weights).sum(),
            "utility_loss": (utility_losses * weights).sum(),
            "answer_correct": all_correct(logits, labels, answer_positions(layout)),
            "code_loss": code_loss,
        }
