"""The base model: search on the prompt, then the OT on prompt, nodes and answer."""

from functools import partial
from typing import Any

import torch
from torch import nn
from transformers import Cache
from transformers.utils import can_return_tuple

from .answer.cache import is_filled
from .batch import Inputs, check_lengths, find_layout
from .blocks.stack import Stack
from .blocks.token_mixing import TokenMixing
from .checkpoint.parts import build_searcher
from .checkpoint.pretrained import SearchTransformerPreTrainedModel
from .configuration import SearchTransformerConfig
from .objectives.gradient_clip import NodeGradientClip
from .outputs import SearchModelOutput, SearchOutput
from .search.answering import Answering, Call
from .search.runner import for_gathering, run_search
from .search.settings import SearchSettings, given_options


def _chosen_layers(answering: Answering, wanted: bool | list[int] | None) -> tuple[Any, ...]:
    """As in transformers, a list of indices keeps those states, with None in the place of the others."""
    layers = range(answering.num_layers)
    kept = {layers[index] for index in wanted} if isinstance(wanted, list | tuple | set) else layers
    return tuple(answering.states(slice(None), layer) if layer in kept else None for layer in layers)


class SearchTransformerModel(SearchTransformerPreTrainedModel):
    """The Search Transformer without a language-modelling head."""

    # TRL's trainers score answers from this model's states, and pass nothing that says where the prompt ends.
    is_scored_by_trl = False

    def __init__(self, config: SearchTransformerConfig) -> None:
        super().__init__(config)
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.searcher = build_searcher(config)
        self.output = Stack(config.text_config, config.hidden_size)
        width = config.output_mixing_width
        self.token_mixing = TokenMixing(config.hidden_size, width) if width else nn.Identity()
        self.post_init()

    def search(
        self,
        input_ids: torch.Tensor | None = None,
        attention_mask: torch.Tensor | None = None,
        *,
        inputs_embeds: torch.Tensor | None = None,
        token_type_ids: torch.Tensor | None = None,
        prompt_length: torch.Tensor | int | None = None,
        **options: Any,
    ) -> SearchOutput:
        """Search on each row's prompt and return the tree.

        Args:
            input_ids, attention_mask: (batch, length), padded on either side.
            prompt_length: An int or (batch,), not counting padding. Without it the prompt ends at the marker token, or
                with the row.
            options: Those of `SearchSettings`, such as `utility_threshold` and `max_nodes`.
        """
        inputs, clip = Inputs(input_ids, attention_mask, inputs_embeds, token_type_ids), NodeGradientClip(self)
        settings = SearchSettings(self.config, self.training, **given_options(options))
        return clip.watch_outputs(self._search(self._prompts_in(inputs, prompt_length), settings, clip)[0])

    def _prompts_in(self, inputs: Inputs, prompt_length: torch.Tensor | int | None = None) -> tuple[Any, ...]:
        """The arguments of `ActionSpace.plant`."""
        layout = find_layout(*inputs.masks(self.config), prompt_length=prompt_length)
        check_lengths(self.config, layout.prompt_length, layout.prompt_length)
        return self.searcher.answering.prompts(self, inputs, layout)

    @can_return_tuple
    def forward(
        self,
        input_ids: torch.Tensor | None = None,
        attention_mask: torch.Tensor | None = None,
        *,
        inputs_embeds: torch.Tensor | None = None,
        token_type_ids: torch.Tensor | None = None,
        prompt_length: torch.Tensor | int | None = None,
        search_output: SearchOutput | None = None,
        cache: Cache | None = None,
        use_cache: bool | None = None,
        output_hidden_states: bool | list[int] | None = None,
        output_attentions: bool | None = None,
        **options: Any,
    ) -> SearchModelOutput:
        """Search, then run the OT. The arguments are those of `search`, and these:

        Args:
            search_output: Nodes to use in place of a search. With `steps_are_facts`, of the first step's.
            cache: Empty, it is filled. Filled, it stands for the prompt, the nodes and the answer so far.
        """
        inputs = Inputs(input_ids, attention_mask, inputs_embeds, token_type_ids)
        if self.is_scored_by_trl and (self.config.has_pointers or not inputs.masks(self.config)[1].any(dim=1).all()):
            raise ValueError(
                "In TRL's own trainers the search would see the answer, or have no part in it. Use `SearchSFTTrainer`, "
                "`SearchDPOTrainer` or `SearchGRPOTrainer`, from `search_transformer.training`."
            )
        output, _, clip = self._run(
            inputs, options, prompt_length, search_output, cache, use_cache, output_hidden_states, output_attentions
        )
        return output if clip is None else clip.watch_outputs(output)

    def _run(
        self,
        inputs: Inputs,
        options: dict[str, Any],
        prompt_length: torch.Tensor | int | None,
        found: SearchOutput | None,
        cache: Cache | None,
        use_cache: bool | None,
        output_hidden_states: bool | list[int] | None,
        output_attentions: bool | None,
        labels: torch.Tensor | None = None,
        keep: slice | torch.Tensor = slice(None),
        remembered: torch.Tensor | None = None,
    ) -> tuple[SearchModelOutput, Any, Any]:
        """The work of both `forward`s. `keep` picks the columns that need states.

        With `remembered`, which `read_backbone` gave, the backbone is not run.

        Returns:
            The output, its `Answering`, and its `NodeGradientClip` unless the call went on from a cache.
        """
        if output_attentions or self.config.output_attentions:
            raise ValueError("`output_attentions` is not supported: the OT's attention includes nodes with no column.")
        all_layers = bool(self.config.output_hidden_states if output_hidden_states is None else output_hidden_states)
        continuing = is_filled(cache)
        if continuing and self.training and torch.is_grad_enabled() and self.is_activation_checkpointing:
            raise ValueError("Gradient checkpointing would write to the cache twice. Run the whole row without one.")
        searches = found is None or self.config.steps_are_facts
        if (given := given_options(options)) and (continuing or not searches):
            raise ValueError(f"`{min(given)}` has no effect, because the nodes are already given. Leave it out.")
        present, marker = inputs.masks(self.config, continuing)
        kind, clip, nodes = self.searcher.answering, None, found
        if cache is not None and continuing:
            if labels is not None or marker.any() or getattr(cache, "_made_by", None) != self._cache_kind:
                raise ValueError(
                    "A filled cache must come from this model, and takes only more answer tokens: no labels and no "
                    "marker. Run the whole row without a cache instead."
                )
            answering, nodes = kind.resume(self, inputs, present, cache, all_layers), None
        else:
            boundary = {"random_split": self.training, "require_boundary": self.training and torch.is_grad_enabled()}
            layout = find_layout(present, marker, prompt_length=prompt_length, labels=labels, **boundary)
            check_lengths(self.config, layout.prompt_length, layout.length)
            settings = SearchSettings(self.config, self.training, **given) if searches else None
            if found is not None:
                self._check_nodes(found, len(present))
            is_cached, clip = bool(use_cache) or cache is not None, NodeGradientClip(self)
            search = partial(self._search, settings=settings, clip=clip)
            answering = kind.start(self, Call(inputs, layout, found, search, keep, all_layers, is_cached, remembered))
            if settings is not None and found is None:
                nodes = for_gathering(answering.found, self.searcher, int(settings.largest_budget) + 1)
            if is_cached:
                cache = answering.fill(cache)
                cache._made_by = self._cache_kind
        hidden_states = _chosen_layers(answering, output_hidden_states) if all_layers else None
        last = None if isinstance(keep, slice) and keep == slice(0) else answering.states(keep)
        return SearchModelOutput(last, cache, hidden_states, nodes), answering, clip

    @property
    def _cache_kind(self) -> tuple[str, int]:
        return self.config.action_space, self.output.num_layers

    def _check_nodes(self, found: SearchOutput, batch: int) -> None:
        nodes, mask, width = found.nodes, found.node_mask, self.config.node_width
        if nodes is None or mask is None or nodes.shape != (batch, mask.shape[-1], width) or len(mask) != batch:
            raise ValueError(
                f"`search_output` must hold `nodes` of shape ({batch}, n + 1, {width}) and `node_mask` of shape "
                f"({batch}, n + 1), a row for each prompt. Get it from `model.search` on a batch of the same size."
            )

    # When the whole model is compiled, the search is not: its length depends on the data.
    @torch.compiler.disable
    def _search(self, prompt: tuple[Any, ...], settings: Any, clip: NodeGradientClip) -> tuple[SearchOutput, Any]:
        """Also the tree."""
        tree, memory = self.searcher.plant(*prompt)
        watch = None if clip.max_norm is None else clip.watch_node
        return run_search(self.searcher, tree, memory, settings, watch), tree
