"""The baselines as a causal language model that takes the same batches as a Search Transformer."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn
from transformers import GenerationConfig, GenerationMixin, LogitsProcessorList
from transformers.utils import ModelOutput, can_return_tuple

from ..batch import IGNORE_INDEX, Inputs, Layout, check_lengths, find_layout, gather_tokens, kept_columns
from ..blocks.token_mixing import TokenMixing
from ..checkpoint.pretrained import StacksPreTrainedModel
from ..configuration.checks import check_node_count
from ..generation.mixin import eval_mode, prepare_generation
from ..generation.transformers_internals import StacksGenerationMixin
from ..objectives.gradient_clip import NodeGradientClip
from ..objectives.losses import add_up, all_correct, answer_loss
from ..search.settings import draw_node_budget
from .configuration import BaselineConfig
from .cores import CausalCore, UniversalCore
from .devices import WordDevices
from .words import Spellings


@dataclass
class BaselineOutput(ModelOutput):
    """As `SearchCausalLMOutput`. `num_steps`, (batch,), counts the loops, pause tokens or thoughts."""

    loss: torch.Tensor | None = None
    logits: torch.Tensor | None = None
    num_steps: torch.Tensor | None = None
    lm_loss: torch.Tensor | None = None
    answer_correct: torch.Tensor | None = None


def _tail_loss(log_probs: torch.Tensor, layout: Layout) -> tuple[torch.Tensor, torch.Tensor]:
    """As `answer_loss`, from (batch, tail, vocab_size)."""
    labels = layout.tail_labels
    counted = labels != IGNORE_INDEX
    losses = F.nll_loss(log_probs.mT, labels, reduction="none")
    return losses.sum(dim=1) / counted.sum(dim=1), all_correct(log_probs[counted], labels)


class BaselineForCausalLM(StacksPreTrainedModel, StacksGenerationMixin):
    """Keeps no cache: `generate` runs the whole row again for each token."""

    config: BaselineConfig
    config_class = BaselineConfig
    accepts_loss_kwargs = True
    # Checkpoint format 1 holds these, and no baseline ever read them.
    _keys_to_ignore_on_load_unexpected = {r"spellings\.(pieces|forms)"}  # noqa: RUF012

    def __init__(self, config: BaselineConfig) -> None:
        super().__init__(config)
        width = config.token_mixing_width
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.token_mixing = TokenMixing(config.hidden_size, width) if width else nn.Identity()
        self.core = UniversalCore(config) if config.architecture == "universal" else CausalCore(config)
        self.devices = None if config.word_devices == "none" else WordDevices(config)
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size, bias=False)
        self._tied_weights_keys = {"lm_head.weight": "embed_tokens.weight"}
        self.generation_config.use_cache = False
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        module.reset_parameters() if isinstance(module, Spellings) else super()._init_weights(module)

    def read_vocabulary(self, tokenizer: Any) -> None:
        """Show the `word_devices` which tokens spell one word, so that they can match `Emily` with ` emily`."""
        if self.devices is None:
            raise ValueError("This model matches no words, so it has no use for `read_vocabulary`. Leave it out.")
        self.devices.reading.spellings.read(tokenizer)

    def resize_token_embeddings(self, *args: Any, **kwargs: Any) -> Any:
        embeddings = super().resize_token_embeddings(*args, **kwargs)
        if self.devices is not None:
            self.devices.reading.spellings.resize(embeddings.num_embeddings)
        return embeddings

    @can_return_tuple
    def forward(
        self,
        input_ids: torch.Tensor | None = None,
        attention_mask: torch.Tensor | None = None,
        *,
        labels: torch.Tensor | None = None,
        prompt_length: torch.Tensor | int | None = None,
        max_nodes: int | None = None,
        use_cache: bool | None = None,
        logits_to_keep: int | torch.Tensor = 0,
        skip_logits: bool = False,
        num_items_in_batch: torch.Tensor | int | None = None,
        answers: torch.Tensor | None = None,
    ) -> BaselineOutput:
        """The arguments are those of `SearchTransformerForCausalLM`. `max_nodes` is the number of steps.

        Of a row's `answers`, the labelled one is learned.
        """
        if use_cache:
            raise ValueError("The baselines keep no cache. Leave `use_cache` off.")
        given = Inputs(input_ids, attention_mask)
        present, marker = given.masks(self.config)
        layout = find_layout(present, marker, prompt_length=prompt_length, labels=labels, random_split=self.training)
        check_lengths(self.config, layout.prompt_length, layout.length)
        keep, clip = kept_columns(logits_to_keep, skip_logits), NodeGradientClip(self)

        embeddings, kept = given.embed(self, layout.columns), layout.positions[:, keep]
        inputs, places = self.token_mixing(embeddings), None
        if self.devices is not None and input_ids is not None:
            places, added = self.devices.read(embeddings, input_ids.gather(1, layout.columns), layout)
            inputs = inputs + added
        core = self.core(inputs, layout, self._num_steps(max_nodes), layout.needs_head(keep), clip)
        logits = None if skip_logits else self.lm_head(gather_tokens(core.states, kept))
        if self.devices is not None and places is not None:
            written, guess = self.devices.answer(core.states, embeddings, places, layout, self.lm_head)
            logits = None if logits is None else layout.with_answers(logits, kept, written)
        if layout.labels is None:
            return clip.watch_outputs(BaselineOutput(logits=logits, num_steps=core.num_steps))

        if places is None:
            lm, correct = answer_loss(core.states, layout, self.lm_head)
            total = lm
        else:
            lm, correct = _tail_loss(written, layout)
            total = lm if guess is None else lm + _tail_loss(guess, layout)[0]
        total = total + (0 if core.ponder_cost is None else self.config.ponder_loss_weight * core.ponder_cost)
        losses, weights = add_up({"loss": total, "lm_loss": lm}, layout.labels, num_items_in_batch)
        output = BaselineOutput(**losses, logits=logits, num_steps=core.num_steps, answer_correct=correct)
        return clip.watch_outputs(output, weights)

    @torch.no_grad()
    def generate(
        self,
        inputs: torch.Tensor | None = None,
        generation_config: GenerationConfig | None = None,
        logits_processor: LogitsProcessorList | None = None,
        *,
        prompt_length: torch.Tensor | int | None = None,
        **kwargs: Any,
    ) -> Any:
        arguments, _ = prepare_generation(self, inputs, generation_config, logits_processor, prompt_length, kwargs)
        with eval_mode(self):
            return GenerationMixin.generate(self, **arguments)

    def _num_steps(self, max_nodes: int | None) -> int:
        config = self.config
        if max_nodes is None:
            least = config.train_max_nodes
            return draw_node_budget(config, least) if self.training else min(least, config.max_nodes)
        check_node_count("max_nodes", max_nodes, minimum=1 if config.architecture == "universal" else 0)
        if config.architecture == "plain":
            raise ValueError("The plain baseline takes no steps, so `max_nodes` has no effect. Leave it out.")
        if config.architecture == "pause" and max_nodes > config.max_nodes:
            raise ValueError(f"This model has {config.max_nodes} pause tokens, so `max_nodes` cannot be {max_nodes}.")
        return int(max_nodes)
