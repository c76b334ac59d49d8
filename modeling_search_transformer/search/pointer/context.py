"""What the OT is given of one search: the words of the latest nodes, and the prompt if it reads that."""

from dataclasses import dataclass
from typing import Any

import torch

from ...batch import Layout, gather_tokens, true_columns
from ...blocks.stack import KeysValues
from ...outputs import SearchOutput
from ..tree import ByRow
from .backbone import say_of_search
from .copying import Forms
from .node_words import NodeWords


@dataclass
class Context(ByRow):
    """The first attributes are (batch, words, ...).

    Attributes:
        columns: Where each stands among the words of the `SearchOutput`.
        importance, continues, asks: As in `NodeWords`.
        keys_values: (batch, words, layers, 2, heads, head_dim).
        prompt_length: (batch,).
        say: (batch,). From 0 to 1, how far the search answers in a backbone's place.
        last_tokens: (batch, count). What the OT reads before the answer, with -1 for nothing.
        prompt_keys_values, prompt_mask: Those of the prompt's other tokens, if the OT reads them.
    """

    columns: torch.Tensor
    states: torch.Tensor
    log_weights: torch.Tensor
    mask: torch.Tensor
    importance: torch.Tensor
    continues: torch.Tensor
    asks: torch.Tensor
    forms: Forms
    keys_values: torch.Tensor
    prompt_length: torch.Tensor
    say: torch.Tensor
    last_tokens: torch.Tensor
    prompt_keys_values: torch.Tensor | None = None
    prompt_mask: torch.Tensor | None = None

    @classmethod
    def of(cls, searcher: Any, words: NodeWords, found: SearchOutput, layout: Layout) -> "Context":
        config, facts = searcher.config, words.facts
        columns = torch.arange(words.mask.shape[1], device=words.mask.device).expand_as(words.mask)
        if words.shared is not None and int(found.num_nodes.max()) > config.train_max_nodes:
            columns, is_real = _of_loudest_nodes(found, words, config.train_max_nodes)
            words = NodeWords(facts, words.shared, found, (columns, is_real))
        # An OT that saw the other nodes would do their work for short problems, and they would never learn it.
        mask = words.mask & words.in_question if config.searches_forward else words.mask
        states, say = gather_tokens(found.word_states, columns), facts.loudness.new_ones(len(columns))
        if config.corrects_backbone:
            say = say_of_search(facts, searcher.reading.has_seen(facts.tokens))
        # An answer from shared facts is never in its prompt, and an OT that reads the prompt does not lean to copying.
        lexicon = searcher.lexicon()
        labels = set(lexicon.labels if lexicon.tables is None and not config.output_reads_prompt else ())
        return cls(
            columns,
            states,
            gather_tokens(found.word_log_weights, columns),
            mask,
            words.importance,
            words.continues,
            asks=mask & words.asks,
            forms=Forms.of(lexicon, words, mask, labels),
            keys_values=searcher.reader.project(states),
            prompt_length=layout.prompt_length,
            say=say,
            last_tokens=torch.full_like(columns[:, :1], -1),
        )

    @property
    def weights(self) -> torch.Tensor:
        """(batch, words). Of all channels together, with no gradient."""
        return self.log_weights.detach().exp().sum(dim=2) * self.mask

    def add_prompts(self, keys_values: KeysValues, ids: torch.Tensor, layout: Layout, mixing_width: int) -> None:
        """`keys_values` are the OT's for the prompts without their last tokens. `ids` is (batch, positions)."""
        joined = torch.stack([torch.stack(pair) for pair in keys_values.values()]).permute(2, 4, 0, 1, 3, 5)
        self.prompt_keys_values = joined.repeat_interleave(self.keys_values.shape[4] // joined.shape[4], dim=4)
        last = self.prompt_length[:, None] + torch.arange(-max(mixing_width, 1), 0, device=ids.device)
        self.prompt_mask, self.last_tokens = (
            layout.head_mask,
            ids.gather(1, last.clamp_min(0)).masked_fill(last < 0, -1),
        )


def _of_loudest_nodes(found: SearchOutput, words: NodeWords, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The words of the root and of so many nodes. A search of shared facts may make far more than the OT learned on."""
    weights, nodes = found.word_log_weights.detach().exp().sum(dim=2) * words.mask, found.word_nodes.clamp_min(0)
    by_node = weights.new_zeros(found.node_mask.shape).scatter_reduce(1, nodes, weights * words.importance, "amax")
    loudest = by_node[:, 1:].argsort(dim=1, descending=True, stable=True)[:, :count] + 1
    is_kept = torch.zeros_like(found.node_mask, dtype=torch.bool).scatter(1, loudest, True)
    return true_columns((is_kept.gather(1, nodes) | (nodes == 0)) & words.mask)
