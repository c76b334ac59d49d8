"""The base model: search on the prompt, then the OT on prompt, nodes and answer."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import torch
from torch import nn
from transformers import Cache
from transformers.utils import can_return_tuple

from .answer.cache import is_filled, keep_evidence, keep_tokens, token_counts
from .answer.correction import summarise
from .answer.excerpt import excerpt, needs_excerpt, within
from .answer.mixture import Evidence
from .answer.reader import OutputReader, continue_from_cache
from .batch import Inputs, Layout, check_lengths, find_layout, gather_tokens, length_mask
from .blocks.stack import Stack, through
from .blocks.token_mixing import TokenMixing
from .checkpoint.parts import build_searcher
from .checkpoint.pretrained import SearchTransformerPreTrainedModel
from .configuration import SearchTransformerConfig
from .objectives.gradient_clip import NodeGradientClip
from .objectives.losses import ForwardPass
from .outputs import SearchModelOutput, SearchOutput
from .search.runner import run_search
from .search.settings import SearchSettings, given_options

_POINTER_FIELDS = ("positions", "path_log_probs", "token_ids", "steps")


def _chosen_layers(states: Iterable[torch.Tensor], wanted: bool | list[int] | None, all_layers: bool) -> Any:
    """As in transformers, a list of indices keeps those states, with None in the place of the others."""
    if not all_layers:
        return None
    layers = tuple(states)
    if not isinstance(wanted, list | tuple | set):
        return layers
    kept = {range(len(layers))[index] for index in wanted}
    return tuple(layer if index in kept else None for index, layer in enumerate(layers))


def _prompts(layout: Layout, *rows: torch.Tensor | None) -> tuple[Any, ...]:
    """The arguments of `ActionSpace.plant`, from the embeddings, and what else is known of each position.

    A shorter prompt has its answer in the last columns, which are erased.
    """
    mask = length_mask(layout.prompt_length, int(layout.prompt_length.max()))
    embeddings: Any
    embeddings, *others = (None if each is None else each[:, : mask.shape[1]] for each in rows)
    return (
        embeddings.masked_fill(~mask[..., None], 0),
        mask,
        *(None if each is None else each * mask for each in others),
    )


def _draws_noise(config: SearchTransformerConfig, options: dict[str, Any]) -> bool:
    """Whether a pointer search in training makes random draws of its own."""
    selection = options.get("node_selection", config.train_node_selection)
    return config.has_pointers and selection == "gumbel" and "gumbel_noise" not in options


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
        return clip.watch_outputs(self._search(self._prompts_in(inputs, prompt_length), options, clip)[0])

    def _prompts_in(self, inputs: Inputs, prompt_length: torch.Tensor | int | None = None) -> tuple[Any, ...]:
        """The arguments of `ActionSpace.plant`."""
        layout = find_layout(*inputs.masks(self.config), prompt_length=prompt_length)
        check_lengths(self.config, layout.prompt_length, layout.prompt_length)
        embeddings, ids = inputs.embed(self, layout.columns), self._ids_by_position(inputs, layout)
        if self.config.corrects_backbone:
            summary, correction = summarise(self._read(embeddings, layout)[1][-1]), self.searcher.correction
            embeddings = correction.for_places(summary, correction.embed(self.searcher.reading.spellings, ids))
        return _prompts(layout, embeddings, ids)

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
            search_output: Nodes to use in place of a search.
            cache: Empty, it is filled. Filled, it stands for the prompt, the nodes and the answer so far.
        """
        inputs = Inputs(input_ids, attention_mask, inputs_embeds, token_type_ids)
        if self.is_scored_by_trl and (self.config.has_pointers or not inputs.masks(self.config)[1].any(dim=1).all()):
            raise ValueError(
                "In TRL's own trainers the search would see the answer, or have no part in it. Use `SearchSFTTrainer`, "
                "`SearchDPOTrainer` or `SearchGRPOTrainer`, from `search_transformer.training`."
            )
        output, forward_pass = self._run(
            inputs, options, prompt_length, search_output, cache, use_cache, output_hidden_states, output_attentions
        )
        return output if forward_pass is None else forward_pass.clip.watch_outputs(output)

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
    ) -> tuple[SearchModelOutput, ForwardPass | None]:
        """The work of both `forward`s. `keep` picks the columns that need states.

        With `remembered`, which `read_backbone` gave, the OT is not run.
        """
        if output_attentions or self.config.output_attentions:
            raise ValueError("`output_attentions` is not supported: the OT's attention includes nodes with no column.")
        all_layers = bool(self.config.output_hidden_states if output_hidden_states is None else output_hidden_states)
        continuing = is_filled(cache)
        if continuing and self.training and torch.is_grad_enabled() and self.is_activation_checkpointing:
            raise ValueError("Gradient checkpointing would write to the cache twice. Run the whole row without one.")
        if (given := given_options(options)) and (continuing or found is not None):
            raise ValueError(f"`{min(given)}` has no effect, because the nodes are already given. Leave it out.")
        present, marker = inputs.masks(self.config, continuing)
        bridge, has_pointers, mixes = self.searcher.bridge, self.config.has_pointers, self.config.output_mixing_width

        if cache is not None and continuing:
            if labels is not None or marker.any() or len(cache.layers) != self.output.num_layers + 1 + has_pointers:
                raise ValueError(
                    "A filled cache must come from this model, and takes only more answer tokens: no labels and no "
                    "marker. Run the whole row without a cache instead."
                )
            embeddings = inputs.embed(self)
            if has_pointers:
                at = token_counts(cache)[:, -1:] + present.cumsum(dim=1) - 1
                keep_new = partial(keep_tokens, cache, real=present, positions=at)
                if mixes:
                    embeddings = through(self.token_mixing, keep_new("embeddings", embeddings), at)
            limit = self.config.max_sequence_length
            states = continue_from_cache(self.output, bridge, embeddings, present, cache, limit, all_layers)
            if has_pointers:
                keep_new("ids", inputs.token_ids(self))
                keep_new("states", states[-1])
            hidden_states = _chosen_layers(states, output_hidden_states, all_layers)
            return SearchModelOutput(states[-1][:, keep], cache, hidden_states), None

        layout = find_layout(
            present,
            marker,
            prompt_length=prompt_length,
            labels=labels,
            random_split=self.training,
            require_boundary=self.training and torch.is_grad_enabled(),
        )
        check_lengths(self.config, layout.prompt_length, layout.length)
        embeddings = (
            inputs.embed(self, layout.columns) if remembered is None else gather_tokens(remembered, layout.columns)
        )
        ids = self._ids_by_position(inputs, layout)
        caching, clip = use_cache or cache is not None, NodeGradientClip(self)
        if found is not None:
            self._check_nodes(found, len(embeddings))
        run = ForwardPass(layout, found, None, embeddings, clip, ids=ids)
        renames = self.training and labels is not None and found is None and _draws_noise(self.config, given)

        if self.config.corrects_backbone:
            layers = [embeddings]
            if remembered is None:
                run.reader, layers = self._read(embeddings, layout, all_layers=all_layers)
                run.backbone_states, summary = layers[-1], summarise(layers[-1])
            else:
                summary, run.label_log_probs = embeddings[..., :-1], embeddings[..., -1]
            own = self._search_in(
                run, self.searcher.correction.embed(self.searcher.reading.spellings, ids), options, renames, summary
            )
            run.states = self.searcher.correction.for_answer(summary, own)
        else:
            embeddings, layout = self._search_in(run, embeddings, options, renames), run.layout
            # A pointer search's nodes are weighed after the OT's blocks, and not read by them.
            nodes, needs_head = None if has_pointers else run.found, all_layers or layout.needs_head(keep)
            drops = self.training and labels is not None and not caching
            run.reader, layers = self._read(embeddings, layout, nodes, needs_head, all_layers, drops)
            run.embeddings, run.states = embeddings, layers[-1]

        if caching:
            cache = run.reader.fill(cache, present.shape[1])
        if caching and has_pointers:
            tokens = {"ids": run.ids, "states": layers[-1], **({"embeddings": embeddings} if mixes else {})}
            keep_evidence(cache, run.evidence, tokens)
        aligned = (gather_tokens(layer, layout.positions) for layer in layers)
        hidden_states = _chosen_layers(aligned, output_hidden_states, all_layers)
        last = gather_tokens(layers[-1], layout.positions[:, keep])
        return SearchModelOutput(last, cache, hidden_states, run.found), run

    def _read(
        self,
        embeddings: torch.Tensor,
        layout: Layout,
        found: SearchOutput | None = None,
        needs_head: bool = True,
        all_layers: bool = False,
        drops_prompts: bool = False,
    ) -> tuple[OutputReader, list[torch.Tensor]]:
        """Run the OT. Returns the states of its last layer, or of `all_layers`: (batch, positions, hidden_size)."""
        visible = torch.ones_like(layout.length, dtype=torch.bool)
        if drops_prompts and self.config.prompt_dropout:
            visible = torch.rand(len(visible), device=visible.device) >= self.config.prompt_dropout
            # Plain text keeps its context: there the OT is itself learning to continue the prompt.
            visible |= layout.prompt_is_labelled
        reader = OutputReader(self.output, through(self.token_mixing, embeddings), layout, self.searcher.bridge)
        heads = reader.read_head(visible, needs_head, all_layers)
        nodes = (embeddings[:, :0], visible[:, None][:, :0]) if found is None else (found.nodes, found.node_mask.bool())
        tails = reader.read_tail(*nodes, all_layers)
        return reader, [layout.join(head, tail) for head, tail in zip(heads or [None], tails, strict=True)]

    def _search_in(
        self,
        run: ForwardPass,
        embeddings: torch.Tensor,
        options: dict[str, Any],
        renames: bool = False,
        summary: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """Give `run` its nodes, unless it has some, and its evidence. Returns the `embeddings` for the OT."""
        hidden = []
        if renames:
            run.renamed = self.searcher.rename(embeddings, length_mask(run.layout.length, run.ids.shape[1]), run.ids)
            embeddings, hidden = run.renamed.embeddings, [run.renamed.is_hidden]
        read = embeddings if summary is None else self.searcher.correction.for_places(summary, embeddings)
        prompt = _prompts(run.layout, read, run.ids, *hidden)
        if run.found is None:
            run.found, memory = self._search(prompt, options, run.clip)
            run.places = memory.places if self.config.has_pointers else None
        if not self.config.has_pointers:
            return embeddings
        is_long = needs_excerpt(self.config, run.layout)
        if run.places is None:
            # Outside training, a long prompt is read only to find its sentences.
            words_suffice = is_long.any() and not self.training
            run.places = self.searcher.reading.find_words(*prompt) if words_suffice else self.searcher.read(*prompt)
        places, found = run.places, run.found
        if is_long.any():
            is_kept = excerpt(self.config, run.layout, places, found, is_long)
            run.layout, old = run.layout.narrowed(is_kept)
            embeddings, run.ids, *hidden = (gather_tokens(each, old) for each in (embeddings, run.ids, *hidden))
            places, found = (
                self.searcher.read(*_prompts(run.layout, embeddings, run.ids, *hidden)),
                within(found, is_kept),
            )
        run.evidence = Evidence.of(places, found)
        return embeddings

    def _ids_by_position(self, inputs: Inputs, layout: Layout) -> Any:
        ids = inputs.token_ids(self) if self.config.has_pointers else inputs.input_ids
        return None if ids is None else ids.gather(1, layout.columns)

    def _check_nodes(self, found: SearchOutput, batch: int) -> None:
        nodes, mask, width = found.nodes, found.node_mask, self.config.node_width
        if nodes is None or mask is None or nodes.shape != (batch, mask.shape[-1], width) or len(mask) != batch:
            raise ValueError(
                f"`search_output` must hold `nodes` of shape ({batch}, n + 1, {width}) and `node_mask` of shape "
                f"({batch}, n + 1), a row for each prompt. Get it from `model.search` on a batch of the same size."
            )
        if self.config.has_pointers and any(name not in found for name in _POINTER_FIELDS):
            raise ValueError(f"`search_output` must come from a pointer search, with {', '.join(_POINTER_FIELDS)}.")

    # When the whole model is compiled, the search is not: its length depends on the data.
    @torch.compiler.disable
    def _search(self, prompt: tuple[Any, ...], options: dict[str, Any], clip: NodeGradientClip) -> tuple[Any, Any]:
        """The `SearchOutput`, and the memory that the search began with."""
        settings = SearchSettings(self.config, self.training, **given_options(options))
        tree, memory = self.searcher.plant(*prompt)
        return run_search(self.searcher, tree, memory, settings, clip.watch_node), memory
