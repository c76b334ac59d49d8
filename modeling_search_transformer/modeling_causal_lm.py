"""The Search Transformer with a language-modelling head and its two losses."""

from typing import Any, Self

import torch
from torch import nn
from transformers import Cache
from transformers.utils import can_return_tuple

from .answer.cache import is_filled
from .answer.reader import read_rows
from .batch import Inputs, check_lengths, find_layout, gather_tokens, kept_columns, warn_of_guessed_boundary
from .blocks.stack import through
from .checkpoint.parts import PARTS, part_modules
from .checkpoint.sharing import SharedModel
from .configuration import SearchTransformerConfig
from .generation.check import NUM_BEAMS, check_losses
from .generation.mixin import SearchGenerationMixin, eval_mode
from .modeling import SearchTransformerModel
from .objectives.losses import add_up, label_log_probs
from .outputs import SearchCausalLMOutput, SearchOutput
from .search.pointer.backbone import SUMMARY_WIDTH, summarise
from .search.runner import compile_step


class SearchTransformerForCausalLM(SharedModel, SearchGenerationMixin):
    """Searches on the prompt, then predicts the answer from the prompt and the nodes."""

    accepts_loss_kwargs = True
    # Its search is there only so that a pretrained model can be trained and scored like the rest.
    is_backbone_alone = False

    def __init__(self, config: SearchTransformerConfig) -> None:
        super().__init__(config)
        self.model = SearchTransformerModel(config)
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size, bias=config.lm_head_bias)
        self._tied_weights_keys = {"lm_head.weight": "model.embed_tokens.weight"}
        # With this flag set, loading would drop `utility_threshold` and `max_nodes` from generation_config.json.
        self.generation_config._from_model_config = False
        if config.check_answers:
            self.generation_config.num_beams = NUM_BEAMS
        self.post_init()

    def freeze(self, *parts: str) -> Self:
        """Stop training "expansion" (the ET), "transition" (the TT) or "output" (the OT, embeddings and head)."""
        searcher = self.model.searcher
        for module in [module for part in parts for module in part_modules(self, part)]:
            module.requires_grad_(False)
        if not any(weight.requires_grad for part in PARTS[:2] for weight in getattr(searcher, part).parameters()):
            # These feed ET and TT alone, so the search would change through them.
            for name in searcher.shared_inputs:
                searcher.get_submodule(name).requires_grad_(False)
        return self

    def compile_search(self, **options: Any) -> Self:
        """Run the steps of each search that needs no gradient through `torch.compile`, which takes the `options`."""
        if self.config.has_pointers:
            raise ValueError("A pointer search's steps vary in size, and cannot be compiled. Run it as it is.")
        if self.device.type == "cuda" and options.get("mode") in ("reduce-overhead", "max-autotune"):
            raise ValueError(
                f"The mode {options['mode']!r} uses CUDA graphs, in which each step would write over the nodes of the "
                "last. Leave `mode` out, or pass 'max-autotune-no-cudagraphs'."
            )
        compile_step(self.model.searcher, options)
        return self

    def add_model_tags(self, tags: list[str] | str) -> None:
        """Each of TRL's trainers announces itself here."""
        super().add_model_tags(tags)
        self.model.is_scored_by_trl = "trl" in (self.model_tags or ())

    def search(self, *args: Any, **kwargs: Any) -> SearchOutput:
        """Search on each row's prompt and return the tree. See `SearchTransformerModel.search` for the arguments."""
        return self.model.search(*args, **(kwargs if self.training else self._with_generation_defaults(kwargs)))

    @can_return_tuple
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
        logits_to_keep: int | torch.Tensor = 0,
        skip_logits: bool = False,
        num_items_in_batch: torch.Tensor | int | None = None,
        backbone_states: torch.Tensor | None = None,
        answers: torch.Tensor | None = None,
        **options: Any,
    ) -> SearchCausalLMOutput:
        """The arguments are those of `SearchTransformerModel.forward`, and these:

        Args:
            labels: (batch, length), aligned with the input, with -100 over the prompt and the padding. A row that is
                labelled from its first token is plain text, and is split into a prompt and an answer.
            logits_to_keep: Return logits for only this many of the last columns, or those in a tensor. 0 returns all.
            skip_logits: Return no logits, and `skip_edges`. The OT does not encode prompts that `prompt_dropout` hides.
            num_items_in_batch: Labelled tokens in all the batches of an optimiser step, as `Trainer` passes it.
            backbone_states: What `read_backbone` gave for these rows, to use in place of running the backbone.
            answers: All that are right, as `DataCollatorForSearch` packs them. A latent search learns the labelled one.
        """
        if self.training:
            # Emptied in place too, since a replica of DataParallel shares it with the model.
            (self.training_summary or {}).clear()
            self.training_summary = None
            if answers is None and search_output is None and not is_filled(cache) and options.get("max_nodes") is None:
                options["max_nodes"] = self.model.searcher.budget_for_one_answer()
            # The loss needs a few steps of each answer, and the logits would need them all.
            skip_logits = skip_logits or (self.config.steps_are_facts and labels is not None)
        elif (search_output is None or self.config.steps_are_facts) and not is_filled(cache):
            options = self._with_generation_defaults(options)
        if skip_logits and search_output is None and not is_filled(cache):
            options.setdefault("skip_edges", True)
        keep = kept_columns(logits_to_keep, skip_logits)
        inputs = Inputs(input_ids, attention_mask, inputs_embeds, token_type_ids)
        wanted = cache, use_cache, output_hidden_states, output_attentions
        if backbone_states is not None:
            self._check_backbone_states(backbone_states, labels, skip_logits and not any(wanted))
        output, answering, clip = self.model._run(
            inputs, options, prompt_length, search_output, *wanted, labels, keep, backbone_states
        )
        fields = {name: value for name, value in output.items() if name != "last_hidden_state"}
        logits = None if skip_logits else answering.logits(self._head, keep)
        if clip is None:
            return SearchCausalLMOutput(**fields, logits=logits)
        layout, weights = answering.layout, None
        self._check_gate_can_open(layout.length.device)
        warn_of_guessed_boundary(self, layout, keep)
        if layout.labels is not None:
            rows = answering.losses(self._head, answers)
            if self.config.check_answers and self.training:
                rows["loss"] = rows["loss"] + check_losses(self, inputs, layout)
            fields["answer_correct"] = rows.pop("answer_correct")
            losses, weights = add_up(rows, layout.labels, num_items_in_batch)
            fields |= losses
        return clip.watch_outputs(SearchCausalLMOutput(**fields, logits=logits), weights)

    def _head(self, states: torch.Tensor) -> torch.Tensor:
        """The logits, scaled as Cohere and Granite do it and capped as Gemma does."""
        logits, config = through(self.lm_head, states), self.config.text_config
        if (scale := (getattr(config, "logit_scale", None) or 1) / getattr(config, "logits_scaling", 1)) != 1:
            logits = logits * scale
        cap = getattr(config, "final_logit_softcapping", None)
        return logits if cap is None else cap * (logits / cap).tanh()

    @torch.no_grad()
    def read_backbone(
        self, input_ids: torch.Tensor, attention_mask: torch.Tensor | None = None, *, labels: torch.Tensor
    ) -> torch.Tensor:
        """All that a pointer search needs of a frozen backbone to train on these rows: (batch, length, 129).

        That is a summary of each token's state, and the log-probability of the next token's label.
        """
        self._check_corrects_backbone("read_backbone")
        inputs = Inputs(input_ids, attention_mask)
        layout: Any = find_layout(*inputs.masks(self.config), labels=labels)
        check_lengths(self.config, layout.prompt_length, layout.length)
        with eval_mode(self):
            states = read_rows(self.model, inputs.embed(self, layout.columns), layout)[1][-1]
        read = torch.cat([summarise(states), label_log_probs(states, layout.labels, self._head)[..., None]], dim=2)
        return gather_tokens(read, layout.positions)

    def _check_corrects_backbone(self, name: str) -> None:
        if not self.config.corrects_backbone:
            raise ValueError(f"`{name}` is for a pointer search on a backbone, and this model is none. Leave it out.")

    def _check_backbone_states(self, states: torch.Tensor, labels: torch.Tensor | None, is_for_loss: bool) -> None:
        self._check_corrects_backbone("backbone_states")
        if labels is None or not is_for_loss:
            raise ValueError("`backbone_states` give the loss alone. Pass `labels` and `skip_logits`, and no cache.")
        if states.shape != (*labels.shape, SUMMARY_WIDTH + 1):
            raise ValueError(f"`backbone_states` is {tuple(states.shape)}. Get it from `read_backbone` on these rows.")

    def _check_gate_can_open(self, device: torch.device) -> None:
        """peft freezes whatever it is not told of, and the backbone would then be tuned beside a dead search."""
        if not (self.training and torch.is_grad_enabled() and hasattr(self, "peft_config")) or self.is_backbone_alone:
            return
        searcher = self.model.searcher
        gates = searcher.bridge.gates(device)
        if self.config.corrects_backbone:
            gates = searcher.backbone.for_answer(torch.ones(1, SUMMARY_WIDTH, device=device))
        if gates is not None and not gates.requires_grad and not gates.any():
            raise ValueError(
                "The adapters leave the search frozen and cut off from the answer. Do not exclude it in the peft "
                "config, or build that with `search_transformer.lora_config(model)`."
            )
