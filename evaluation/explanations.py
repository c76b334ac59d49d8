"""The path or the proof that the answer of a pointer search rests on."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import torch
from transformers import PreTrainedTokenizerBase

from ..batch import IGNORE_INDEX, Inputs
from ..checkpoint.parts import without_peft
from ..configuration.legacy import is_legacy, refuse_legacy
from ..facts import Prompt, Role
from ..outputs import SearchOutput
from ..search.pointer.edges import LOUDER

# The answer rests on the words that have at least this share of the largest share in it.
_USED = 0.2

# A node, one of its words and a channel.
_Weight = tuple[int, int, int]


@dataclass
class Explanation:
    """
    Attributes:
        premises: The nodes that the answer rests on, in order, and the earlier ones that each rests on.
        facts: The numbers of their facts. A fact has one node, and a question none.
        others: Those that it might have cited, the loudest first: the prompt's, and the shared ones that were read.
        nodes: The node of each of these facts. The root stands for one that was not read.
        shares: Each node's share in the answer.
    """

    premises: dict[int, list[int]]
    facts: list[int]
    others: list[int]
    nodes: dict[int, int]
    shares: list[float]

    def citing(self, facts: Collection[int]) -> "Explanation":
        """With these facts in place of its own."""
        cited, kept = sorted(facts, key=self.nodes.__getitem__), {self.nodes[fact] for fact in facts} - {0}
        premises = {node: [each for each in self.premises.get(node, ()) if each in kept] for node in sorted(kept)}
        others = [fact for fact in (*self.facts, *self.others) if fact not in facts]
        return replace(self, premises=premises, facts=cited, others=others)


def can_explain(model: Any) -> bool:
    return getattr(model.config, "has_pointers", False) and not is_legacy(model.config)


def check_can_explain(model: Any) -> None:
    refuse_legacy(model.config, "explain its answers")
    if not can_explain(model):
        raise ValueError("Only a pointer search can be explained, since its nodes are facts. Leave `explain` out.")


def explain_answer(
    model: Any, prompt: list[int], answer: list[int], found: SearchOutput, members: Iterable[int] = ()
) -> Explanation:
    """For one row. It goes back from the words that the OT used, through the nodes whose weight reached them.

    Args:
        members: The words at which the answers of a set are mentioned. They take the place of those that the OT used.
    """
    model = without_peft(model)
    answering = read_answer(model, prompt, answer, found)
    if model.config.steps_are_facts:
        # The nodes are those of the first step.
        answering = answering.parts[0][1]
    return explain_row(answering, answering.shares(model._head), 0, members)


def read_answer(model: Any, prompt: list[int], answer: list[int], found: SearchOutput | None, **options: Any) -> Any:
    """The `Answering` of one row, with the `answer` as its labels."""
    ids, labels = (
        torch.tensor([start + answer], device=model.device) for start in (prompt, [IGNORE_INDEX] * len(prompt))
    )
    return model.model._run(Inputs(ids), options, len(prompt), found, None, None, False, None, labels, slice(0))[1]


def explain_row(answering: Any, all_shares: torch.Tensor, row: int, members: Iterable[int] = ()) -> Explanation:
    """Of a `PointerAnswering`, with what its `shares` gave."""
    words, found, shares = answering.words, answering.found.of_rows([row]), all_shares[row]
    read, uses = words.facts.prompts[row], shares * words.importance[row] * answering.context.say[row]
    is_used, hashes = (uses >= _USED * uses.max()) & (uses > 0), words.hashes[row].tolist()
    # Of a word's mentions, one is enough.
    order = shares.argsort()
    used = list(members) or {hashes[word]: word for word in order[is_used[order]].tolist()}.values()
    # Weight may meet in it from both ends of a path, each in a channel of its own.
    weights = found.word_log_weights[0].exp()
    ends = [
        (int(found.word_nodes[0, word]), int(found.word_places[0, word]), channel)
        for word in used
        for channel in (LOUDER * weights[word] >= weights[word].max()).nonzero()[:, 0].tolist()
    ]
    facts = found.facts[0, found.node_mask[0]].tolist()
    questions = set((read.facts[:, 1] == Role.QUESTION).nonzero()[0])
    proof = _proof(ends, found.word_flows[0].tolist(), facts, questions)

    cited = [facts[node] for node in proof]
    by_node = shares.new_zeros(len(facts)).index_add(0, found.word_sources[0].clamp_min(0), shares)
    loudest = dict[int, int]()
    for node in found.path_log_probs[0, : len(facts)].argsort(descending=True, stable=True).tolist():
        loudest.setdefault(facts[node], node)
    nodes = (
        loudest
        | {fact: 0 for fact in range(len(read.facts)) if fact not in loudest}
        | dict(zip(cited, proof, strict=True))
    )
    left_out = {-1, *questions, *cited}
    return Explanation(proof, cited, [fact for fact in nodes if fact not in left_out], nodes, by_node.tolist())


def fact_text(searcher: Any, prompt: Prompt, fact: int) -> str:
    """By its number in `SearchOutput.facts`. A shared one comes with its file and line."""
    if fact < len(prompt.facts):
        return prompt.text[slice(*prompt.facts[fact, 2:])]
    corpus, number = searcher.shared().corpus, fact - len(prompt.facts)
    return f"{corpus.text(number)} [{corpus.place(number)}]"


def _proof(ends: list[_Weight], flows: list[list[int]], facts: list[int], questions: set[int]) -> dict[int, list[int]]:
    """`Explanation.premises`, for the weights in `ends`. `facts` has each node's fact."""
    sources = defaultdict(list)
    for node, word, channel, source, giver in flows:
        if node > 0 and facts[source] not in questions:
            sources[node, word, channel].append((source, giver, channel))

    def reached(stand_in: Callable[[_Weight], _Weight]) -> set[_Weight]:
        seen, pending = set(), list(ends)
        while pending:
            if (weight := stand_in(pending.pop())) not in seen:
                seen.add(weight)
                pending += sources[weight]
        return seen

    # A fact's later nodes may have their weight back from the facts that rest on it. So its first stands for them.
    first: dict[tuple[int, int], _Weight] = {}
    for weight in sorted(reached(lambda weight: weight)):
        first.setdefault((facts[weight[0]], weight[2]), weight)
    weights = sorted(reached(lambda weight: first[facts[weight[0]], weight[2]]))
    nodes = {facts[node]: node for node, _, _ in weights if node > 0 and facts[node] not in questions}
    proof: dict[int, set[int]] = {node: set() for node in sorted(nodes.values())}
    for weight in (weight for weight in weights if facts[weight[0]] in nodes):
        node = nodes[facts[weight[0]]]
        proof[node] |= {nodes[facts[source]] for source, _, _ in sources[weight] if nodes[facts[source]] < node}
    return {node: sorted(premises) for node, premises in proof.items()}


def token_texts(tokenizer: PreTrainedTokenizerBase, ids: list[int]) -> list[str]:
    """Pieces that join into the decoded prompt. A character of several tokens goes to the last of them."""
    texts, start, decode = [], 0, cache(lambda some: str(tokenizer.decode(list(some))))
    for index in range(len(ids)):
        # Decoded after the token before it, a word keeps its space.
        context = max(start - 1, 0)
        before, after = (decode(tuple(ids[context:end])) for end in (start, index + 1))
        unfinished = after.endswith("\ufffd") and index - start < 3 and index < len(ids) - 1
        texts.append("" if unfinished else after[len(before) :])
        start = start if unfinished else index + 1
    return texts
