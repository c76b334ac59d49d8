"""An action points at a fact. A node is that fact, read together with the nodes that share a word with it."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from ...configuration import SearchTransformerConfig
from ...facts import Lexicon, Role
from ..loop import ActionSpace
from ..settings import SearchSettings
from .answer import PointerAnswering
from .backbone import BackboneBridge
from .expansion import FactExpansion
from .messages import Messages
from .output import NodeReader
from .prompts import Facts
from .reading import WordReading, Words
from .sources import Sources
from .transition import FactTransition, Readings
from .tree import FactTree
from .vocabulary import Vocabulary

# In training, each row's weight is multiplied at every step by a factor whose logarithm is drawn from this range. A
# model that has learned to bear that neither loses its weight on a long path, nor lets a leak grow.
_LOG_GAINS = -1.3, 0.4
# And each batch has up to this many steps more or fewer. Else a model may be right after that number of steps alone.
_SPARE_STEPS = 2


@dataclass
class FactMemory:
    words: Words
    messages: Messages
    gains: torch.Tensor | None = None
    spare_steps: int = 0


class PointerSpace(ActionSpace):
    """`docs/pointer.md` explains the method."""

    answering = PointerAnswering
    shared_inputs: tuple[str, ...] = ("reading",)

    def __init__(self, config: SearchTransformerConfig) -> None:
        super().__init__()
        self.config, self.vocabulary, self.reading = config, Vocabulary(config.vocab_size), WordReading(config)
        self.expansion, self.transition, self.reader = FactExpansion(config), FactTransition(config), NodeReader(config)
        if config.corrects_backbone:
            self.backbone, self.shared_inputs = BackboneBridge(config), ("reading", "backbone.to_words")

    @property
    def is_learning(self) -> bool:
        return any(weight.requires_grad for weight in self.reader.parameters())

    def lexicon(self) -> Lexicon:
        if (lexicon := self.vocabulary()) is None:
            raise ValueError(
                "This pointer search has not read its tokenizer, so it cannot tell where words and facts end. Call "
                "`model.read_vocabulary(tokenizer)` once, before you train it."
            )
        return lexicon

    def resize(self, vocab_size: int) -> None:
        """A new token starts as a new word does."""
        self.vocabulary.resize(vocab_size)
        tables: list[Any] = [self.reading.words, *([self.backbone.head] if self.config.corrects_backbone else [])]
        for table in tables:
            weight = F.pad(table.weight.detach(), (0, 0, 0, vocab_size - len(table.weight)))
            table.weight = nn.Parameter(weight, table.weight.requires_grad)

    def facts_of(self, token_ids: torch.Tensor, mask: torch.Tensor) -> Facts:
        """Of right-padded prompts, (batch, length)."""
        lexicon, rows = self.lexicon(), zip(token_ids.tolist(), mask.sum(dim=1).tolist(), strict=True)
        prompts = [lexicon.read(ids[:length], *self.config.cutting) for ids, length in rows]
        return Facts.of(prompts, self.config.link_length, mask.device)

    def plant(self, prompt: Any, mask: torch.Tensor, token_ids: Any = None) -> tuple[FactTree, FactMemory]:
        """`prompt` is a summary of each token's state in a backbone, or None."""
        facts = self.facts_of(token_ids, mask)
        words = self.reading(facts, None if prompt is None else self.backbone.for_words(prompt, facts))
        memory = FactMemory(words, Messages(facts, words.wholes, self.config))
        roots = (facts.roles != Role.PLAIN).nonzero()[:, 0]
        root = self._read(facts, memory, roots, torch.zeros_like(roots))
        return FactTree(facts, token_ids, root, Sources(facts, words.wholes, self.config.num_channels)), memory

    def expand(self, tree: FactTree, memory: FactMemory) -> tuple[torch.Tensor, FactMemory]:
        """The newest nodes send their messages. Returns how much news each fact would hear."""
        mentions, messages, nodes = self.expansion(tree.facts, tree.steps[-1])
        memory.messages.post(mentions, messages)
        tree.sources.post(mentions, messages[:, : self.config.num_channels, -1], nodes)
        offers = memory.messages.offers()
        return offers + (tree.is_unread if self.config.searches_forward else 0), memory

    def select(
        self, proposals: Any, tree: FactTree, settings: SearchSettings, noise: torch.Tensor | None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The facts that would hear most, and their nodes' numbers."""
        (offers, memory), facts = proposals, tree.facts
        if settings.search_strategy == "depth_first":
            memory.messages.forget_news()
        if settings.training and memory.gains is None and noise is not None and settings.gumbel_noise is None:
            memory.gains = offers.new_empty(tree.batch_size).uniform_(*_LOG_GAINS).exp()
            memory.spare_steps = int(torch.randint(-_SPARE_STEPS, _SPARE_STEPS + 1, ()))
        if settings.training and tree.num_steps >= settings.config.train_max_depth + memory.spare_steps:
            # Only a search that still reaches new facts needs more steps, and those cost little.
            offers = offers * tree.is_unread
        scores = (offers[facts.slots] * facts.mask * tree.searching[:, None]).log() + (0 if noise is None else noise)
        best, slots = (each[:, : settings.nodes_per_step] for each in scores.sort(dim=1, descending=True, stable=True))
        numbers = tree.num_nodes[:, None] + 1 + torch.arange(best.shape[1], device=best.device)
        is_chosen = best.isfinite() & (numbers <= settings.max_nodes)
        return facts.slots.gather(1, slots)[is_chosen], numbers[is_chosen]

    def transit(self, tree: FactTree, memory: FactMemory, proposals: Any, chosen: Any) -> Readings:
        return self._read(tree.facts, memory, *chosen)

    def _read(self, facts: Facts, memory: FactMemory, chosen: torch.Tensor, numbers: torch.Tensor) -> Readings:
        order = facts.sizes[chosen].argsort(stable=True)
        heard = memory.messages.hear(facts.words_of(chosen[order])[0])
        return self.transition(facts, memory.words, (chosen[order], numbers[order]), heard, memory.gains)
