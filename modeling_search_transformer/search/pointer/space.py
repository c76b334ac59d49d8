"""An action points at a fact. A node is that fact, read together with the nodes that share a word with it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from ...blocks.stack import through
from ...configuration import SearchTransformerConfig
from ...facts import Corpus, Lexicon, Prompt, Role, SharedFacts
from ..answering import Answering
from ..loop import ActionSpace
from ..noise import draw_noise
from ..settings import SearchSettings, draw_node_budget
from .answer import PointerAnswering
from .backbone import BackboneBridge
from .blocks import FactReader
from .encoder import TextEncoder
from .expansion import FactExpansion
from .fetching import Fetcher
from .messages import LEAST_NEWS, Messages
from .output import NodeReader
from .prompts import Facts, add_up_by
from .reading import WordReading, Words
from .stepwise import StepwiseAnswering
from .transition import Chosen, FactTransition, Readings
from .tree import FactTree
from .vocabulary import Vocabulary

# In training, each row's weight is multiplied at every step by a factor whose logarithm is drawn from this range. A
# model that has learned to bear that neither loses its weight on a long path, nor lets a leak grow.
_LOG_GAINS = -1.3, 0.4
# And each batch has up to this many steps more or fewer. Else a model may be right after that number of steps alone.
_SPARE_STEPS = 2
# Training must explore. After it, fainter news would only spread through the whole body of shared facts.
_LEAST_SHARED_NEWS = 0.01
# So each training row also hardly hears a weight below a floor, whose logarithm is drawn from this range. Else the
# price of sending would make even the weight that is needed too faint to be followed.
_LOG_FLOORS = math.log(LEAST_NEWS), math.log(5 * _LEAST_SHARED_NEWS)
# A set learns from the part that its search reached, but a `yes` that it fell short of teaches the model to guess. So
# in training, one answer from shared facts gets this many times the nodes, for news that is not faint.
_ROOM_FOR_ONE_ANSWER = 4
# Each further fetch of one step costs the whole batch as much as the first, and so takes this many times the facts.
_WIDENING = 4


@dataclass
class FactMemory:
    words: Words
    messages: Messages
    fetcher: Fetcher | None
    expansion: FactReader
    transition: FactReader
    gains: torch.Tensor | None = None
    floors: torch.Tensor | None = None
    spare_steps: int = 0


class PointerSpace(ActionSpace):
    """`docs/pointer.md` explains the method."""

    shared_inputs: tuple[str, ...] = ("reading",)
    _shared: SharedFacts | None = None
    _encoder: TextEncoder | None = None

    def __init__(self, config: SearchTransformerConfig) -> None:
        super().__init__()
        self.config, self.vocabulary, self.reading = config, Vocabulary(config.vocab_size), WordReading(config)
        self.expansion, self.transition, self.reader = FactExpansion(config), FactTransition(config), NodeReader(config)
        if config.corrects_backbone:
            self.backbone, self.shared_inputs = BackboneBridge(config), ("reading", "backbone.to_words")

    @property
    def answering(self) -> type[Answering]:  # type: ignore[override]
        return StepwiseAnswering if self.config.steps_are_facts else PointerAnswering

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

    def encoder(self) -> TextEncoder | None:
        """A new model loads it by its name when it first needs it."""
        if self._encoder is None and self.config.encoder_name is not None:
            self._encoder = TextEncoder(self.config.encoder_name)
        return self._encoder

    def use_encoder(self, encoder: TextEncoder) -> None:
        self._encoder = encoder

    def _encoded(self, facts: Facts, first: int = 0) -> torch.Tensor | None:
        """(words, node_width), from the `first` on."""
        if (encoder := self.encoder()) is None:
            return None
        layer: Any = self.reading.encoded
        return through(layer, encoder.read_facts(facts, self._shared, first).to(next(layer.parameters()).dtype))

    def use_facts(self, corpus: Corpus | None) -> None:
        if corpus is not None and self.config.steps_are_facts:
            raise ValueError("A model with `steps_are_facts` cannot search shared facts. Put the facts in its prompts.")
        self._shared = None if corpus is None else SharedFacts(corpus, self.lexicon(), self.config.fact_length)

    def shared(self) -> SharedFacts | None:
        """The shared facts, as they are read with the lexicon that is stored now."""
        if self._shared is not None and self._shared.lexicon is not self.lexicon():
            self.use_facts(self._shared.corpus)
        return self._shared

    def _shared_for_search(self) -> SharedFacts | None:
        shared, lexicon = self.shared(), self.lexicon()
        if shared is None:
            if lexicon.tables is not None:
                raise ValueError(
                    "This model was trained with shared facts, and has none, so it could only guess. Name them with "
                    "--facts_file, or call `model.load_facts`."
                )
        elif lexicon.tables is None or shared.unknown_columns:
            if self.training and torch.is_grad_enabled():
                # Here, since the stock Trainer tells a model of its training in no other way.
                for vocabulary in (each for each in self.modules() if isinstance(each, Vocabulary)):
                    vocabulary.store(lexicon.trained_on(shared.corpus, self.config.num_fact_words))
                return self.shared()
            if lexicon.tables is not None:
                raise ValueError(
                    f"The facts have columns that this model was not trained on: {shared.unknown_columns!r:.200}. Give "
                    "them the headings that training had, leave them out, or train the model further on these facts."
                )
        return shared

    def budget_for_one_answer(self) -> int | None:
        return (
            None
            if self._shared is None
            else draw_node_budget(self.config, _ROOM_FOR_ONE_ANSWER * self.config.train_max_nodes)
        )

    def read_prompt(self, ids: list[int]) -> Prompt:
        return self._prompt_reader()(ids)

    def _prompt_reader(self) -> Callable[[list[int]], Prompt]:
        shared, lexicon, cutting = self.shared(), self.lexicon(), self.config.cutting
        return (lambda ids: lexicon.read(ids, *cutting)) if shared is None else shared.read

    def resize(self, vocab_size: int) -> None:
        """A new token starts as a new word does."""
        self.vocabulary.resize(vocab_size)
        tables: list[Any] = [self.reading.words, *([self.backbone.head] if self.config.corrects_backbone else [])]
        for table in tables:
            weight = F.pad(table.weight.detach(), (0, 0, 0, vocab_size - len(table.weight)))
            table.weight = nn.Parameter(weight, table.weight.requires_grad)

    def facts_of(self, token_ids: torch.Tensor, mask: torch.Tensor) -> tuple[Facts, Fetcher | None]:
        """Of right-padded prompts, (batch, length), and what fetches the shared ones."""
        shared, rows = self._shared_for_search(), zip(token_ids.tolist(), mask.sum(dim=1).tolist(), strict=True)
        read = self._prompt_reader()
        prompts = [read(ids[:length]) for ids, length in rows]
        if shared is None and (encoder := self.encoder()) is not None:
            prompts = [encoder.with_likenesses(prompt, mask.device) for prompt in prompts]
        facts = Facts.of(prompts, self.config.link_length, mask.device)
        fetcher = None if shared is None else Fetcher(shared, facts, self.config.link_length)
        return facts if fetcher is None else fetcher.facts, fetcher

    def plant(self, prompt: Any, mask: torch.Tensor, token_ids: Any = None) -> tuple[FactTree, FactMemory]:
        """`prompt` is a summary of each token's state in a backbone, or None."""
        facts, fetcher = self.facts_of(token_ids, mask)
        words = self.reading(facts, self._encoded(facts) if prompt is None else self.backbone.for_words(prompt, facts))
        readers = (FactReader(blocks, words.states) for blocks in (self.expansion, self.transition))
        memory = FactMemory(words, Messages(facts, words, self.config), fetcher, next(readers), next(readers))
        roots = (facts.roles != Role.PLAIN).nonzero()[:, 0]
        root = self._read(facts, memory, roots, torch.zeros_like(roots))
        return FactTree(facts, token_ids, root, memory.messages, self.reader.mark), memory

    def expand(self, tree: FactTree, memory: FactMemory) -> FactMemory:
        """The newest nodes send their messages."""
        mentions, messages, nodes = self.expansion(memory.expansion, tree.facts, tree.steps[-1])
        memory.messages.post(mentions, messages)
        tree.posts.append((mentions, messages.detach()[:, : self.config.num_channels, -1].clone(), nodes))
        return memory

    def select(
        self, memory: FactMemory, tree: FactTree, settings: SearchSettings, noise: torch.Tensor | None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The facts that would hear most, and their nodes' numbers."""
        if memory.fetcher is not None:
            offers, noise = self._fetch(memory, memory.fetcher, tree, settings), draw_noise(tree, settings)
        elif settings.hidden_facts is not None:
            raise ValueError("`hidden_facts` has no effect, because there are no shared facts. Leave it out.")
        else:
            offers = memory.messages.offers(LEAST_NEWS) + (tree.is_unread if self.config.searches_forward else 0)
        facts = tree.facts
        if settings.search_strategy == "depth_first":
            memory.messages.forget_news()
        if settings.training and memory.gains is None and noise is not None and settings.gumbel_noise is None:
            memory.gains = offers.new_empty(tree.batch_size).uniform_(*_LOG_GAINS).exp()
            if memory.fetcher is not None:
                memory.floors = offers.new_empty(tree.batch_size).uniform_(*_LOG_FLOORS).exp()
            memory.spare_steps = int(torch.randint(-_SPARE_STEPS, _SPARE_STEPS + 1, ()))
        if settings.training and tree.num_steps >= settings.config.train_max_depth + memory.spare_steps:
            # Only a search that still reaches new facts needs more steps, and those cost little.
            offers = offers * tree.is_unread
        scores = (offers[facts.slots] * facts.mask * tree.searching[:, None]).log() + (0 if noise is None else noise)
        width, last = settings.nodes_per_step, torch.full_like(tree.num_nodes, settings.max_nodes)
        if memory.fetcher is not None:
            num_loud = add_up_by((offers > _LEAST_SHARED_NEWS).long(), facts.rows, tree.batch_size)
            room = _shared_room(num_loud, tree, settings)
            width, last = int(room.max()), tree.num_nodes + room
        best, slots = (each[:, :width] for each in scores.sort(dim=1, descending=True, stable=True))
        numbers = tree.num_nodes[:, None] + 1 + torch.arange(best.shape[1], device=best.device)
        is_chosen = best.isfinite() & (numbers <= last[:, None])
        return facts.slots.gather(1, slots)[is_chosen], numbers[is_chosen]

    def _fetch(self, memory: FactMemory, fetcher: Fetcher, tree: FactTree, settings: SearchSettings) -> torch.Tensor:
        """Bring in the shared facts that would hear most. Returns how much news each fact would then hear."""
        least, messages = LEAST_NEWS if settings.training else _LEAST_SHARED_NEWS, memory.messages
        room = _shared_room(fetcher.num_waiting(messages.link_news > _LEAST_SHARED_NEWS), tree, settings)
        while True:
            if has_more := fetcher.fetch(
                messages.link_news * (messages.link_news > least), tree.steps[-1], room, settings
            ):
                encoded = self._encoded(fetcher.facts, len(memory.words.states))
                memory.words = self.reading.more(fetcher.facts, memory.words, encoded)
                messages.grow(fetcher.facts, memory.words)
                tree.grow(fetcher.facts)
            offers = messages.offers(least)
            # A row whose new facts would hear nothing must not halt while others are waiting.
            room = _WIDENING * room * (add_up_by(offers, tree.facts.rows, tree.batch_size) == 0)
            if not (has_more and room.any()):
                return offers

    def transit(self, tree: FactTree, memory: FactMemory, proposals: Any, chosen: Any) -> Readings:
        return self._read(tree.facts, memory, *chosen)

    def _read(self, facts: Facts, memory: FactMemory, chosen: torch.Tensor, numbers: torch.Tensor) -> Readings:
        order = facts.sizes[chosen].argsort(stable=True)
        words, owners = facts.words_of(chosen[order])
        heard = memory.messages.hear(words)
        if memory.floors is not None:
            weights = heard[:, : self.config.num_channels, -1].sum(dim=1).square()
            heard = heard * (weights / (weights + memory.floors[facts.word_rows[words]].square()))[:, None, None]
        nodes = Chosen(chosen[order], numbers[order], words, owners)
        return self.transition(memory.transition, facts, memory.words, nodes, heard, memory.gains)

    def keeps_no_tensors(self, tree: FactTree, memory: FactMemory) -> bool:
        is_plain = type(memory.words.states) is torch.Tensor and self._encoder is None
        return is_plain and bool(memory.expansion.direct and memory.transition.direct)


def _shared_room(num_loud: torch.Tensor, tree: FactTree, settings: SearchSettings) -> torch.Tensor:
    """(batch,). How many facts each row may take in this step, of which `num_loud` would hear more than faint news."""
    width, budget = settings.shared_nodes_per_step, settings.config.train_max_nodes
    room = (settings.max_nodes - tree.num_nodes) * tree.searching
    if not settings.training:
        return room.clamp_max(width)
    widest = width * max(settings.max_nodes // budget, 1)
    return room.minimum(num_loud.clamp_max(widest).maximum((budget - tree.num_nodes).clamp(0, width)))
