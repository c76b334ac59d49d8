"""Runs one search and records what it did."""

import math
from collections.abc import Iterator
from copy import copy
from typing import Any

import torch
from transformers import PreTrainedTokenizerBase

from ..batch import Inputs, length_mask
from ..blocks.reader import PromptReader
from ..checkpoint.parts import without_peft
from ..configuration.legacy import refuse_legacy
from ..facts import Role
from ..generation.mixin import eval_mode
from ..outputs import SearchOutput
from ..search.latent.targets import attention_targets, sufficiency_targets
from ..search.loop import grow, step
from ..search.settings import SearchSettings
from ..tokenization import TextCodec
from ..tokenization.codec import Prompt
from .answerer import up_to_end
from .answers import answer_prompts
from .explanations import explain_answer, fact_text, token_texts
from .prompts import answer_length, encode_prompts, unknown_in, warn_of_losses
from .trace import SearchTrace, TraceNode

_PREFIXES_PER_BATCH = 32
# A latent trace answers again after each node, and holds each step's odds for every node. This many take minutes.
_MOST_LATENT_NODES = 2048


@torch.no_grad()
def trace_search(
    model: Any,
    tokenizer: PreTrainedTokenizerBase,
    prompt: Prompt,
    completion: str | None = None,
    *,
    utility_threshold: float | None = None,
    max_nodes: int | None = None,
    max_new_tokens: int | None = None,
    nodes_per_step: int | None = None,
) -> SearchTrace:
    """Trace the likeliest search on a prompt, which is text or a list of messages.

    Args:
        completion: The right answer, for the true utilities. By default the model's own, from where it halts.
        utility_threshold: U. The search goes on past it, to `max_nodes`.
    """
    if not hasattr(model, "search"):
        raise ValueError("A baseline has no search to show. Name a Search Transformer.")
    refuse_legacy(model.config, "be traced")
    model = without_peft(model)
    config, codec = model.config, TextCodec(tokenizer)
    (prompt_ids,) = encode_prompts(model, codec, [{"prompt": prompt}], max_new_tokens or 1)
    given = {"utility_threshold": utility_threshold, "max_nodes": max_nodes, "nodes_per_step": nodes_per_step}
    options = model._with_generation_defaults(given)
    settings = SearchSettings(config, False, **{**options, "node_selection": "argmax"})
    if not config.has_pointers and settings.max_nodes > _MOST_LATENT_NODES:
        raise ValueError(
            f"`max_nodes` is {settings.max_nodes}, but a latent search is traced up to {_MOST_LATENT_NODES} nodes, "
            "since its trace grows with the square of their number. Pass fewer, or call `model.search` for the tree."
        )
    limit = settings.utility_threshold if math.isfinite(settings.utility_threshold) else None
    tokens, length = token_texts(tokenizer, prompt_ids), answer_length(model, len(prompt_ids), max_new_tokens)
    trace = SearchTrace(tokens, completion, limit, config.halting_epsilon, config.utility_target, [])
    wanted = None if completion is None else codec.encode_answer(prompt, completion, "The completion")
    with eval_mode(model):
        fill = _fill_pointer_trace if config.has_pointers else _fill_latent_trace
        answer = fill(trace, model, codec, prompt_ids, settings, length, wanted)
    cut = int(codec.end_id not in answer)
    warn_of_losses(codec.count_unknown(prompt_ids), cut, 1, unknown_in(codec, {"prompt": prompt}))
    return trace


def _fill_pointer_trace(
    trace: SearchTrace,
    model: Any,
    codec: TextCodec,
    prompt_ids: list[int],
    settings: SearchSettings,
    length: int,
    wanted: list[int] | None,
) -> list[int]:
    """Add the nodes and the explanation, and return the answer at the halt."""
    ids, searcher, outputs = torch.tensor([prompt_ids], device=model.device), model.model.searcher, []
    tree, memory = searcher.plant(*model.model._prompts_in(Inputs(ids)))

    def watched(*arguments: Any) -> Any:
        outputs.append(tree.output())
        return step(*arguments)

    grow(searcher, tree, memory, _unhalted(settings), watched)
    found = tree.output()
    # A search stops only at the end of a step, so a step's nodes have one answer.
    outputs = [*outputs, found][: int(found.steps.max()) + 1]
    answers = [_generate(model, codec, ids, each, length)[0] for each in outputs]
    prompt = tree.facts.prompts[0]
    trace.tokens, trace.facts = model.lexicon().pieces(prompt_ids), prompt.facts[:, 2:].tolist()
    trace.questions = (prompt.facts[:, 1] == Role.QUESTION).nonzero()[0].tolist()
    # Each shared fact that became a node is one more token, on a line after the prompt.
    shared, end = dict[int, tuple[int, int]](), len(prompt.text)
    for fact in sorted(fact for fact in set(found.facts[0].tolist()) if fact >= len(prompt.facts)):
        shared[fact] = len(trace.tokens), len(trace.facts)
        trace.tokens.append(f"\n{fact_text(searcher, prompt, fact)}")
        trace.facts.append([end + 1, end := end + len(trace.tokens[-1])])
    columns = (
        found.parents,
        found.utilities,
        found.positions,
        found.path_log_probs,
        found.steps,
        found.facts,
        found.premises,
    )
    for parent, utility, position, log_prob, made, fact, premises in zip(
        *(each[0].tolist() for each in columns), strict=True
    ):
        position, fact = shared.get(fact, (position, fact))
        node = TraceNode(parent, utility, None, codec.decode_answer(answers[made]), [], [], [], [], position)
        node.path_log_prob, node.step, node.fact = round(log_prob, 4), made, fact
        node.premises = sorted(premise for premise in premises if premise >= 0)
        trace.nodes.append(node)

    halt = trace.nodes[trace.num_nodes].step or 0
    cited = explain_answer(model, prompt_ids, answers[halt], outputs[halt])
    if not model.config.steps_are_facts:
        width = settings.nodes_per_step if searcher.shared() is None else settings.shared_nodes_per_step
        options: dict[str, Any] = {name: getattr(settings, name) for name in ("utility_threshold", "max_nodes")}
        stored, options["nodes_per_step"] = {"ids": prompt_ids, "unknown_words": [], "marks": []}, width
        (checked,) = answer_prompts(model, codec, [stored], [0], explain=True, max_new_tokens=length, **options)
        # A trace holds one answer, and no set.
        cited = cited if checked.answers else cited.citing(checked.cited_facts)
    trace.path, trace.explanation = list(cited.premises), [fact_text(searcher, prompt, fact) for fact in cited.facts]
    for index, premises in cited.premises.items():
        trace.nodes[index].premises = premises
    for node, share in zip(trace.nodes[1:], cited.shares[1:], strict=False):
        node.true_utility = round(share, 4) if wanted in (None, answers[halt]) else 0.0
    return answers[halt]


def _fill_latent_trace(
    trace: SearchTrace,
    model: Any,
    codec: TextCodec,
    prompt_ids: list[int],
    settings: SearchSettings,
    length: int,
    wanted: list[int] | None,
) -> list[int]:
    """Add the nodes, and return the answer at the halt."""
    config, nodes = model.config, trace.nodes
    ids, searcher = torch.tensor([prompt_ids], device=model.device), model.model.searcher
    tree, memory = searcher.plant(*model.model._prompts_in(Inputs(ids)))
    expanding, transiting = _watch(memory.expansion.reader), _watch(memory.transition)
    grow(searcher, tree, memory, _unhalted(settings))
    found = tree.output()
    answers = list(_answers(model, codec, ids, found, length, list(range(tree.size))))

    for index, parent in enumerate(found.parents[0].tolist()):
        node = TraceNode(
            parent, found.utilities[0, index].item(), None, codec.decode_answer(answers[index]), [], [], []
        )
        if index:
            # A causal ET reads each node once, when it is the newest. A full one reads them all at each step.
            reading = expanding[parent][0] if searcher.expansion.is_causal else expanding[index - 1][parent]
            node.expansion_probs = _rounded(found.expansion_probs[0, index - 1, :index])
            node.expansion_attention, node.transition_attention = (
                _rounded(total / total.sum()) for total in (reading, transiting[index - 1][0])
            )
            node.codes = [] if found.codes is None else found.codes[0, index].tolist()
        nodes.append(node)

    halt = trace.num_nodes
    wanted = answers[halt] if wanted is None else wanted
    counted = found.node_mask.clone()
    counted[:, 0] = config.root_utility
    if config.utility_target == "attention":
        halted = _prefixes(found, [halt])
        attention = _node_attention(model, ids, wanted, halted)
        targets, counted = attention_targets(attention, counted & halted.node_mask, config.utility_cutoff)
    else:
        targets = sufficiency_targets(counted.new_tensor([[answer == wanted for answer in answers]]), counted)
    for node, target, has_target in zip(nodes, _rounded(targets[0]), counted[0].tolist(), strict=True):
        node.true_utility = target if has_target else None
    return answers[halt]


def _unhalted(settings: SearchSettings) -> SearchSettings:
    settings = copy(settings)
    settings.utility_threshold = math.inf
    return settings


def _watch(reader: PromptReader) -> list[torch.Tensor]:
    """Will hold, for each `read`, the attention within the prompt, summed over layers and heads: (nodes, tokens)."""
    calls: list[torch.Tensor] = []

    def observe(layer: int, scores: torch.Tensor) -> None:
        attention = scores[0].float().softmax(dim=-1).sum(dim=0)
        calls.append(calls.pop() + attention if layer else attention)

    reader.observer = observe
    return calls


def _prefixes(found: SearchOutput, counts: list[int]) -> SearchOutput:
    """A row for each of `counts`, in which the one search has stopped after that many nodes."""
    mask = length_mask(found.parents.new_tensor(counts) + 1, found.nodes.shape[1])
    fields = {name: values.expand(len(counts), *values.shape[1:]) for name, values in found.items()}
    return SearchOutput(**{**fields, "node_mask": mask})


def _answers(
    model: Any, codec: TextCodec, ids: torch.Tensor, found: SearchOutput, length: int, last_nodes: list[int]
) -> Iterator[list[int]]:
    """The answer's tokens after each of `last_nodes` in turn, up to and with the end token."""
    for counts in torch.tensor(last_nodes).split(_PREFIXES_PER_BATCH):
        yield from _generate(model, codec, ids, _prefixes(found, counts.tolist()), length)


def _generate(model: Any, codec: TextCodec, ids: torch.Tensor, found: SearchOutput, length: int) -> list[list[int]]:
    """For each row of `found`, on the one prompt."""
    rows = ids.expand(len(found.nodes), -1)
    sequences = model.generate(
        rows,
        attention_mask=torch.ones_like(rows),
        search_output=found,
        max_new_tokens=length,
        do_sample=False,
        eos_token_id=codec.end_id,
        pad_token_id=codec.pad_id,
    )
    return [up_to_end(answer, codec) for answer in sequences[:, ids.shape[1] :].tolist()]


def _node_attention(model: Any, ids: torch.Tensor, answer: list[int], found: SearchOutput) -> torch.Tensor:
    row = torch.cat([ids, ids.new_tensor([answer])], dim=1)
    answering = model.model._run(Inputs(row), {}, ids.shape[1], found, None, None, False, None, keep=slice(0))[1]
    return answering.reader.node_attention(length_mask(ids.new_tensor([len(answer)]), len(answer) + 1))


def _rounded(values: torch.Tensor) -> list[float]:
    return [round(value, 4) for value in values.tolist()]
