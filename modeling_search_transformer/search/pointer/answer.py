"""Runs the search over facts and its OT, on whole rows or from a cache."""

from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch.nn.utils.rnn import pad_sequence
from transformers import Cache

from ...answer.cache import add_answer_slots, prepare_cache
from ...answer.reader import continue_from_cache, read_rows
from ...batch import IGNORE_INDEX, Inputs, Layout, gather_tokens, prompts_alone, true_columns
from ...blocks.stack import repeat_heads, through
from ...objectives.losses import Head, label_log_probs
from ..answering import Answering, Call, Columns
from .backbone import summarise
from .context import Context
from .copying import safe_log
from .loss import price_of_answers, price_of_sets, word_shares, word_utility_loss
from .node_words import NodeWords
from .sets import Reached, member_logits, unpack_answers
from .writing import Drafts, Writing

# Tokens of which the OT is about sure count alike, and not by the noise in how sure it is.
_LEAST_SURPRISE = 0.02


class Continuing(Answering):
    """The states and the logits of some columns.

    Attributes:
        layers: A backbone's states. Without one, those of the prompt if they are needed, and else none.
        done: (batch, input length). How many of the answer's tokens each column has seen. Negative within the prompt.
        theirs: (batch, tokens so far, hidden_size). A backbone's states.
    """

    writing: Writing
    done: torch.Tensor
    theirs: torch.Tensor | None = None

    @property
    def num_layers(self) -> int:
        return len(self.layers if self.writing.has_backbone else self.writing.reading.layers)

    def states(self, keep: Columns, layer: int = -1) -> torch.Tensor:
        if self.writing.has_backbone:
            return super().states(keep, layer)
        done = self.done[:, keep]
        tail = gather_tokens(self.writing.reading.layers[layer], done.clamp_min(0))
        if not self.layers:
            return tail
        head = gather_tokens(self.layers[layer], self.positions[:, keep].clamp_max(self.layers[layer].shape[1] - 1))
        return torch.where(done[..., None] < 0, head, tail.to(head.dtype))

    def logits(self, head: Head, keep: Columns) -> torch.Tensor:
        logits, done, writing = super().logits(head, keep), self.done[:, keep], self.writing
        start = writing.matches.last_clean_cut(done.clamp_min(0).amin(dim=1))
        index, answers = (done - start).clamp_min(0), (done >= 0,)
        if self.theirs is None:
            probs = gather_tokens(writing.predict(head, start=start).probs, index)[answers]
            return logits.index_put(answers, (probs + 1e-30).log().to(logits.dtype))
        following = F.pad(writing.answer[:, start:], (0, 1)).clamp_min(0)[..., None]
        of_following = head(self.theirs[:, start:]).float().log_softmax(dim=2).gather(2, following)[..., 0]
        own = writing.predict(head, of_following, start).with_say(writing.say()[:, start:])
        probs, left = (gather_tokens(each, index)[answers] for each in (own.probs, own.left[..., None]))
        theirs = logits[answers].float()
        mixed = torch.logaddexp(safe_log(probs) + theirs.logsumexp(dim=1, keepdim=True), safe_log(left) + theirs)
        return logits.index_put(answers, mixed.to(logits.dtype))


class _OfSomeRows(Answering):
    """The `part` has the rows that are `live`, (batch,). The others get zeros."""

    def __init__(self, part: Answering, live: torch.Tensor) -> None:
        self.part, self.live = part, live

    def states(self, keep: Columns, layer: int = -1) -> torch.Tensor:
        return self._of_all_rows(self.part.states(keep, layer))

    def logits(self, head: Head, keep: Columns) -> torch.Tensor:
        return self._of_all_rows(self.part.logits(head, keep))

    def _of_all_rows(self, values: torch.Tensor) -> torch.Tensor:
        return values.new_zeros(len(self.live), *values.shape[1:]).index_put((self.live,), values)


class PointerAnswering(Continuing):
    """
    Attributes:
        tree: The `FactTree`, unless the nodes were given.
        words, context: Those of all the latest nodes, and what the OT is given of them.
    """

    tree: Any

    def __init__(self, model: Any, call: Call) -> None:
        super().__init__([], call.layout.positions)
        layout, searcher, tail = call.layout, model.searcher, call.layout.tail_positions
        self.model, self.layout, self.done = model, layout, layout.positions - layout.prompt_length[:, None] + 1
        ids, summary, self._remembered = _ids(model, call.inputs, layout), None, None
        if call.remembered is not None:
            remembered = gather_tokens(call.remembered, layout.columns)
            summary, self._remembered = remembered[..., :-1], remembered[..., -1]
        elif model.config.corrects_backbone:
            embeddings = call.inputs.embed(model, layout.columns)
            self.reader, self.layers = read_rows(model, embeddings, layout, all_layers=call.all_layers)
            summary, self.theirs = summarise(self.layers[-1]), gather_tokens(self.layers[-1], tail)

        prompts = prompts_alone(layout, summary, ids)
        self.found, self.tree = call.search(prompts) if call.found is None else (call.found, None)
        facts = searcher.facts_of(prompts[2], prompts[1])[0] if self.tree is None else self.tree.own_facts
        self.words = NodeWords(facts, searcher.shared(), self.found)
        self.context = Context.of(searcher, self.words, self.found, layout)
        if summary is None:
            self._read_prompts(self.context, ids, call)
        self._answer = ids.gather(1, tail).masked_fill(~layout.tail_mask, -1)[:, 1:]
        self._summary, self.all_layers = None if summary is None else gather_tokens(summary, tail), call.all_layers

    @cached_property
    def writing(self) -> Writing:  # type: ignore[override]
        """Not needed where the loss is for another of a row's answers."""
        return Writing(self.model, self.context, self._answer, self._summary, self.all_layers)

    def _read_prompts(self, context: Context, ids: torch.Tensor, call: Call) -> None:
        """An OT that does not read the prompt takes each of its tokens alone, and only if their states are needed."""
        model, layout = self.model, self.layout
        needs_head = call.all_layers or layout.needs_head(call.keep)
        if not (needs_head or model.config.output_reads_prompt):
            return
        if model.config.output_reads_prompt:
            head = through(model.token_mixing, through(model.embed_tokens, ids[:, : layout.head_mask.shape[1]]))
            keys_values, layers = model.output.encode(head, states=needs_head, all_layers=call.all_layers)
            context.add_prompts(keys_values, ids, layout, model.config.output_mixing_width)
        else:
            layers = read_alone(model, ids[:, : layout.head_mask.shape[1]], call.all_layers)
        self.layers = list(layers)

    @classmethod
    def start(cls, model: Any, call: Call) -> Answering:
        return cls(model, call)

    @staticmethod
    def prompts(model: Any, inputs: Inputs, layout: Layout) -> tuple[Any, ...]:
        summary = None
        if model.config.corrects_backbone:
            summary = summarise(read_rows(model, inputs.embed(model, layout.columns), layout)[1][-1])
        return prompts_alone(layout, summary, _ids(model, inputs, layout))

    def fill(self, cache: Any) -> Cache:
        if self.theirs is None:
            cache = prepare_cache(cache, 0, 0, keeps_answer=True)
        else:
            cache = self.reader.fill(cache, self.positions.shape[1], keeps_answer=True)
        # Beams share it, and each finds its own by the row that the cache keeps for it.
        cache._drafts, rows = Drafts(self.context), torch.arange(len(self.done), device=self.done.device)
        add_answer_slots(cache, F.pad(self._answer, (1, 0)), self.layout.tail_mask, self.theirs, rows)
        return cache

    @classmethod
    def resume(cls, model: Any, inputs: Inputs, real: torch.Tensor, cache: Any, all_layers: bool) -> Answering:
        layers = []
        if model.config.corrects_backbone:
            layers = list(continue_from_cache(model, inputs.embed(model), real, cache, all_layers))
        ids, is_real, states, rows = add_answer_slots(cache, inputs.token_ids(model), real, *layers[-1:])
        live = are_live(model.config, ids, is_real) | bool(layers or all_layers)
        ids, is_real, real, rows = ids[live], is_real[live], real[live], rows[live]
        (slots, mask), context = true_columns(is_real), cache._drafts.context(rows)
        result = Continuing(layers, torch.arange(real.shape[1], device=real.device).expand_as(real))
        result.done = is_real.cumsum(dim=1)[:, -real.shape[1] :] - 1
        for length, done in set(zip(context.prompt_length.tolist(), result.done[:, -1].tolist(), strict=True)):
            model.config.check_lengths("The answer is too long", length, done)
        result.theirs = gather_tokens(states, slots).to(layers[-1].dtype) if layers else None
        answer = ids.gather(1, slots).masked_fill(~mask, -1)[:, 1:]
        summary = None if result.theirs is None else summarise(result.theirs)
        past = None if all_layers else cache._drafts.past(answer)
        result.writing = Writing(model, context, answer, summary, all_layers, past)
        cache._drafts.keep(result.writing)
        return result if live.all() else _OfSomeRows(result, live)

    def losses(self, head: Head, answers: torch.Tensor | None = None) -> dict[str, torch.Tensor]:
        known, head_mask, labels = self._known_log_probs(head), self.layout.head_mask, self.layout.tail_labels
        total = known[:, : head_mask.shape[1]].nan_to_num(neginf=0).mul(head_mask).sum(dim=1)
        if answers is None:
            log_probs, is_likeliest, shares = self._of_labels(head, known, self.writing, labels)
            chances = log_probs.exp()
            prices = price_of_answers(chances)
        else:
            spell, logits = self.model.lexicon().spell, member_logits(self.found)
            # A row with one answer is a set of one, or `yes` would come with a set of stray names.
            rows = zip(unpack_answers(answers), labels.tolist(), strict=True)
            sets = [own or [spell([each for each in row if each != IGNORE_INDEX][:-1])[0].strip()] for own, row in rows]
            reached, is_set = Reached.of(sets, self.words), answers[:, 0] >= 0
            drawn = self._with_drawn(labels, sets, reached.draw(logits, self.model.training))
            log_probs, is_likeliest, shares = self._of_labels(head, known, *drawn)
            total = total - reached.losses(logits, self.words)
            # Any of a set may have been drawn, and only one can be the likeliest.
            is_likeliest = torch.where(is_set, reached.has_surest(logits, self.words), is_likeliest)
            # A set is whole only when nothing new is heard, so no node is reason to halt.
            chances = log_probs.exp() * ~is_set
            prices = torch.where(is_set, price_of_sets(reached, logits), price_of_answers(chances))
        count = (self.layout.labels != IGNORE_INDEX).sum(dim=1).clamp_min(1)  # type: ignore[union-attr]
        losses = self._with_utility(-(total + log_probs) / count, chances, is_likeliest, shares)
        if self.tree is not None and self.words.shared is not None:
            losses["loss"] = losses["loss"] + prices * self.tree.messages.costs() / count
        return losses

    def _with_drawn(
        self, labels: torch.Tensor, sets: list[list[str]], drawn: dict[int, str]
    ) -> tuple[Writing, torch.Tensor]:
        """The `labels` spell each row's first answer. The `drawn` ones replace them, unless a backbone read them."""
        if self._summary is not None or (labels[:, 0] == IGNORE_INDEX).any():
            return self.writing, labels
        forms, rows = self.model.lexicon().forms, [row[row != IGNORE_INDEX] for row in labels]
        for row, answer in drawn.items():
            # With or without a space before it. A chat template may write more than the answer.
            if (tokens := rows[row][:-1].tolist()) in (first := forms(sets[row][0])[:2]):
                rows[row] = torch.cat([labels.new_tensor(forms(answer)[first.index(tokens)] or tokens), rows[row][-1:]])
        labels = pad_sequence(rows, batch_first=True, padding_value=IGNORE_INDEX)
        return Writing(self.model, self.context, labels[:, :-1].clamp_min(-1), None, False), labels

    def shares(self, head: Head) -> torch.Tensor:
        """(batch, words). What `word_shares` gives for the labelled answers."""
        return self._of_labels(head, self._known_log_probs(head), self.writing, self.layout.tail_labels)[2]

    def _of_labels(
        self, head: Head, known: torch.Tensor, writing: Writing, labels: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Each answer's log-probability and whether it is the likeliest, both (batch,), and its `shares`."""
        theirs = known.gather(1, self.layout.tail_positions) if writing.has_backbone else None
        own, counted = writing.predict(head, theirs), labels != IGNORE_INDEX
        # A search that is learning must have its say, or it would never earn one.
        if writing.has_backbone and not (self.model.training and self.model.searcher.is_learning):
            own = own.with_say(writing.say())
        log_probs, is_likeliest = own.of_labels(labels.clamp_min(0), theirs)
        # The end token says nothing of the answer, unless it is the only one.
        is_told = counted & (counted.cumsum(dim=1) < counted.sum(dim=1, keepdim=True).clamp_min(2))
        shares = word_shares(writing, own, (_LEAST_SURPRISE - log_probs.detach()) * is_told)
        return (log_probs * counted).sum(dim=1), (is_likeliest | ~counted).all(dim=1), self._of_all_words(shares)

    def _of_all_words(self, shares: torch.Tensor) -> torch.Tensor:
        return shares.new_zeros(self.words.mask.shape).scatter_add(1, self.context.columns, shares)

    def _known_log_probs(self, head: Head) -> torch.Tensor:
        """(batch, positions). Of all labels in a backbone. Without one, of those in the prompt, as in plain text."""
        labels: Any = self.layout.labels
        if self._remembered is not None:
            return self._remembered
        if self._summary is None:
            labels = labels[:, : self.layout.head_mask.shape[1]].masked_fill(~self.layout.head_mask, IGNORE_INDEX)
        return label_log_probs(self.layers[-1], labels, head) if self.layers else torch.zeros_like(labels).float()

    def classify(self, head: Head) -> tuple[torch.Tensor, dict[str, torch.Tensor] | None]:
        reading = self.writing.reading
        log_probs = head(reading.layers[-1][:, :1]).float().log_softmax(dim=2)
        if self.layout.labels is None:
            return log_probs, None
        labels = self.layout.tail_labels[:, :1]
        chosen, correct = log_probs[:, 0].gather(1, labels)[:, 0], (log_probs.argmax(dim=2) == labels)[:, 0]
        return log_probs, self._with_utility(
            -chosen, chosen.exp(), correct, self._of_all_words(reading.attention[:, 0])
        )

    def _with_utility(
        self, lm: torch.Tensor, chances: torch.Tensor, correct: torch.Tensor, shares: torch.Tensor
    ) -> dict[str, Any]:
        utility = torch.zeros_like(lm) if self.tree is None else word_utility_loss(self.tree, shares, chances.detach())
        loss = lm + self.model.config.utility_loss_weight * utility
        return {"loss": loss, "lm_loss": lm, "utility_loss": utility, "answer_correct": correct}


def are_live(config: Any, ids: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
    """`generate` pads the rows that have ended. Reading that on would make each of them cost as much as the longest."""
    if config.pad_token_id is None or config.eos_token_id is None:
        return torch.ones_like(real[:, 0])
    is_end = torch.isin(ids, ids.new_tensor(config.eos_token_id)) & real
    is_padded = is_end[:, 1:-1].any(dim=1) & (ids[:, -1] == config.pad_token_id)
    return ~is_padded | is_padded.all()


def _ids(model: Any, inputs: Inputs, layout: Layout) -> torch.Tensor:
    return inputs.token_ids(model).gather(1, layout.columns)


def read_alone(model: Any, ids: torch.Tensor, all_layers: bool) -> tuple[torch.Tensor, ...]:
    """The OT's states of tokens that see no other, each (batch, length, hidden_size)."""
    return model.output.run(through(model.embed_tokens, ids), ids.new_zeros(1, 1), _attend_to_itself, all_layers)


def _attend_to_itself(layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *_: float) -> Any:
    return repeat_heads(value, query)
