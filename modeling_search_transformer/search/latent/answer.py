"""The OT on the prompt, the nodes and the answer, and the paper's two losses."""

from typing import Any

import torch
from transformers import Cache

from ...answer.reader import continue_from_cache, read_rows
from ...batch import IGNORE_INDEX, Inputs, Layout, gather_tokens, prompts_alone
from ...objectives.losses import Head, all_correct, answer_loss
from ..answering import Answering, Call
from .targets import attention_targets, sufficiency_targets, utility_loss


class LatentAnswering(Answering):
    def __init__(self, model: Any, call: Call) -> None:
        self.config, self.layout = model.config, call.layout
        embeddings = call.inputs.embed(model, call.layout.columns)
        self.found = (
            call.search(_prompts(embeddings, call.inputs, call.layout))[0] if call.found is None else call.found
        )
        visible = torch.ones_like(call.layout.length, dtype=torch.bool)
        if model.training and call.layout.labels is not None and not call.is_cached and self.config.prompt_dropout:
            visible = torch.rand(len(visible), device=visible.device) >= self.config.prompt_dropout
            # Plain text keeps its context: there the OT is itself learning to continue the prompt.
            visible |= call.layout.prompt_is_labelled
        needs_head = call.all_layers or call.layout.needs_head(call.keep)
        self.reader, layers = read_rows(
            model, embeddings, call.layout, self.found, visible, needs_head, call.all_layers
        )
        super().__init__(layers, call.layout.positions)

    @classmethod
    def start(cls, model: Any, call: Call) -> Answering:
        return cls(model, call)

    @classmethod
    def resume(cls, model: Any, inputs: Inputs, real: torch.Tensor, cache: Cache, all_layers: bool) -> Answering:
        layers = continue_from_cache(model, inputs.embed(model), real, cache, all_layers)
        return Answering(list(layers), torch.arange(real.shape[1], device=real.device).expand_as(real))

    @staticmethod
    def prompts(model: Any, inputs: Inputs, layout: Layout) -> tuple[Any, ...]:
        return _prompts(inputs.embed(model, layout.columns), inputs, layout)

    def fill(self, cache: Cache | None) -> Cache:
        return self.reader.fill(cache, self.positions.shape[1])

    def losses(self, head: Head, answers: torch.Tensor | None = None) -> dict[str, torch.Tensor]:
        lm, correct = answer_loss(self.layers[-1], self.layout, head)
        utility = torch.zeros_like(lm) if self.found.utilities is None else self._utility_loss(head)
        losses = {"loss": lm + self.config.utility_loss_weight * utility, "lm_loss": lm, "utility_loss": utility}
        if self.found.code_losses is not None:
            losses["code_loss"] = self.found.code_losses.sum(dim=1) / self.found.num_nodes.clamp_min(1)
            losses["loss"] = losses["loss"] + losses["code_loss"]
        return {**losses, "answer_correct": correct}

    def classify(self, head: Head) -> tuple[torch.Tensor, dict[str, torch.Tensor] | None]:
        logits = head(gather_tokens(self.layers[-1], self.layout.tail_positions[:, :1]))
        return logits, None if self.layout.labels is None else self.losses(head)

    def _utility_loss(self, head: Head) -> torch.Tensor:
        """The squared error of the predicted utilities, against targets that the OT gives in hindsight."""
        config, reader, tail_labels = self.config, self.reader, self.layout.tail_labels
        mask = self.found.node_mask.clone()
        mask[:, 0] = config.root_utility
        answering = tail_labels != IGNORE_INDEX
        with torch.no_grad():
            if config.utility_target == "attention":
                # Nodes after the cut get no target. A zero would teach that they are worthless, and U = 2 never be met.
                targets, mask = attention_targets(reader.node_attention(answering), mask, config.utility_cutoff)
            else:
                correct = [all_correct(head(states[answering]), tail_labels) for states in reader.prefix_states()]
                targets = sufficiency_targets(torch.stack(correct, dim=1), mask)
        return utility_loss(self.found.utilities, targets, mask)


def _prompts(embeddings: torch.Tensor, inputs: Inputs, layout: Layout) -> tuple[Any, ...]:
    ids = None if inputs.input_ids is None else inputs.input_ids.gather(1, layout.columns)
    return prompts_alone(layout, embeddings, ids)
