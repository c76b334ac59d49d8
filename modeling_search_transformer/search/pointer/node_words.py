"""The words of a search's latest nodes, whether they stand in the prompt or in the shared facts."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch
import torch.nn.functional as F

from ...facts import Role, SharedFacts
from ...outputs import SearchOutput
from .prompts import Facts, importance_of

_OTHER_SEARCH = "`search_output` must come from a pointer search of these prompts. Get it from `model.search`."


class NodeWords:
    """Tensors are (batch, words).

    Args:
        facts: Those of the prompts alone.
        columns: Which of the words in `found` to take, and which of those are real. By default all.

    Attributes:
        continues: The word before it is of the same fact.
    """

    def __init__(
        self,
        facts: Facts,
        shared: SharedFacts | None,
        found: SearchOutput,
        columns: tuple[torch.Tensor, torch.Tensor] | None = None,
    ) -> None:
        if found.word_places is None:
            raise ValueError(_OTHER_SEARCH)
        self.facts, self.shared = facts, shared
        places, nodes = found.word_places, found.word_nodes
        if columns is not None:
            places, nodes = (each.gather(1, columns[0]).masked_fill(~columns[1], -1) for each in (places, nodes))
        beyond = places - facts.word_rows.bincount()[:, None]
        if beyond.max() >= (0 if shared is None else len(shared.corpus.words)):
            raise ValueError(_OTHER_SEARCH)
        self.mask, self._is_shared = (places >= 0) & found.node_mask.bool().gather(1, nodes.clamp_min(0)), beyond >= 0
        # The padding and the shared words stand for the row's first word.
        self._own = places.clamp_min(0) * ~self._is_shared + facts.first_words[:, None]
        self._places, self._in_corpus = places, beyond[self._is_shared].cpu().numpy()
        owners = facts.word_facts[self._own]
        self.in_question = (facts.roles[owners] == Role.QUESTION) & ~self._is_shared
        self.asks = self.in_question & facts.is_telling[self._own]
        same_node = F.pad(nodes[:, 1:] == nodes[:, :-1], (1, 0))
        self.continues = torch.where(self._is_shared, same_node, self._own != facts.starts[owners])

    def _either(self, own: torch.Tensor, of_shared: Callable[[Any, np.ndarray], np.ndarray]) -> torch.Tensor:
        if self.shared is None:
            return own[self._own]
        values = torch.from_numpy(of_shared(self.shared, self._in_corpus)).to(own)
        return own[self._own].masked_scatter(self._is_shared, values)

    @cached_property
    def importance(self) -> torch.Tensor:
        return importance_of(self._either(self.facts.loudness, lambda shared, words: shared.describe(words)[1][:, 1]))

    @cached_property
    def hashes(self) -> torch.Tensor:
        own = self._own.new_tensor(np.concatenate([prompt.hashes for prompt in self.facts.prompts]))
        return self._either(own, lambda shared, words: shared.corpus.string_hashes[shared.corpus.words[words]])

    @cached_property
    def is_cell(self) -> torch.Tensor:
        num_cells = self._own.new_tensor([each.num_cells for each in self.facts.prompts])
        own = self.facts.places < num_cells[self.facts.word_rows]
        return self._either(own, lambda shared, words: shared.corpus.columns[words] > 0)

    @cached_property
    def may_join(self) -> torch.Tensor:
        """It may be of one name with the word before it. A table's cell is a whole name."""
        return self.continues & ~self.is_cell

    @cached_property
    def _spelling_numbers(self) -> np.ndarray:
        """Among the spellings of the row's prompt, or, with its bits flipped, among the corpus's strings."""
        return self._either(self.facts.spellings, lambda shared, words: ~shared.corpus.words[words]).cpu().numpy()

    def _spelled(self, row: int, numbers: np.ndarray) -> list[str]:
        own, shared = self.facts.prompts[row].spellings, cast(SharedFacts, self.shared)
        return [own[each] if each >= 0 else shared.spelling(~each) for each in numbers.tolist()]

    def spell(self, row: int, words: np.ndarray | slice) -> list[str]:
        """The spellings of some of a row's words."""
        return self._spelled(row, self._spelling_numbers[row, words])

    def spellings(self) -> list[tuple[list[str], np.ndarray]]:
        """For each row, its distinct spellings, and which of them each word has."""
        distinct = (np.unique(row, return_inverse=True) for row in self._spelling_numbers)
        return [(self._spelled(row, used), which) for row, (used, which) in enumerate(distinct)]

    def fact_text(self, row: int, word: int) -> str:
        """That of the word's fact."""
        prompt, place = self.facts.prompts[row], int(self._places[row, word])
        if self.shared is not None and place >= len(prompt.words):
            return self.shared.corpus.text(int(self.shared.corpus.facts_at(np.array(place - len(prompt.words)))))
        return prompt.text[slice(*prompt.facts[prompt.facts[:, 0].cumsum().searchsorted(place, "right"), 2:])]
