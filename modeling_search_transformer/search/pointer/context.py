"""What the OT is given of one search: the words of the latest nodes, and the prompt if it reads that."""

from dataclasses import dataclass
from typing import Any

import torch

from ...batch import Layout
from ...blocks.stack import KeysValues
from ...facts import Role
from ...outputs import SearchOutput
from ..tree import ByRow
from .backbone import say_of_search
from .copying import Forms
from .prompts import Facts


@dataclass
class Context(ByRow):
    """The first attributes are (batch, words, ...).

    Attributes:
        importance: As in `Facts`.
        continues: The word before it is of the same fact.
        keys_values: (batch, words, layers, 2, heads, head_dim).
        prompt_length: (batch,).
        say: (batch,). From 0 to 1, how far the search answers in a backbone's place.
        last_tokens: (batch, count). What the OT reads before the answer, with -1 for nothing.
        prompt_keys_values, prompt_mask: Those of the prompt's other tokens, if the OT reads them.
    """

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
    def of(cls, searcher: Any, facts: Facts, found: SearchOutput, layout: Layout) -> "Context":
        if found.word_places is None or (found.word_places.amax(dim=1) >= facts.word_rows.bincount()).any():
            raise ValueError(
                "`search_output` must come from a pointer search of these prompts. Get it from `model.search`."
            )
        mask = (found.word_places >= 0) & found.node_mask.bool().gather(1, found.word_nodes.clamp_min(0))
        words = found.word_places.clamp_min(0) + facts.first_words[:, None]
        owners, say = facts.word_facts[words], facts.loudness.new_ones(len(words))
        in_question = facts.roles[owners] == Role.QUESTION
        # An OT that saw the other nodes would do their work for short problems, and they would never learn it.
        mask = mask & in_question if searcher.config.searches_forward else mask
        if searcher.config.corrects_backbone:
            say = say_of_search(facts, searcher.reading.has_seen(facts.tokens))
        return cls(
            found.word_states,
            found.word_log_weights,
            mask,
            facts.importance[words],
            continues=words != facts.starts[owners],
            asks=mask & in_question & facts.is_telling[words],
            forms=Forms.of(searcher.lexicon(), facts, words, mask),
            keys_values=searcher.reader.project(found.word_states),
            prompt_length=layout.prompt_length,
            say=say,
            last_tokens=torch.full_like(words[:, :1], -1),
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
