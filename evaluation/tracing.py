"""Runs one search and records what it did."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from transformers import PreTrainedTokenizerBase

from ..answer.generation import eval_mode
from ..batch import Inputs, length_mask
from ..blocks.reader import PromptReader
from ..checkpoint.parts import without_peft
from ..objectives.targets import attention_targets, sufficiency_targets
from ..outputs import SearchOutput
from ..search.loop import grow
from ..search.settings import SearchSettings
from ..tokenization import TextCodec
from ..tokenization.codec import Prompt
from .answers import answer_length, encode_prompts, unknown_in, warn_of_losses
from .trace import SearchTrace, TraceNode

_PREFIXES_PER_BATCH = 32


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
) -> SearchTrace:
    """Trace the likeliest search on a prompt, which is text or a list of messages.

    Args:
        completion: The right answer, for the true utilities. By default the model's own, from where it halts.
        utility_threshold: U. The search goes on past it, to `max_nodes`.
    """
    if not hasattr(model, "search"):
        raise ValueError("A baseline has no search to show. Name a Search Transformer.")
    model = without_peft(model)
    config, codec = model.config, TextCodec(tokenizer)
    (prompt_ids,) = encode_prompts(model, codec, [{"prompt": prompt}], max_new_tokens or 1)
    options = model._with_generation_defaults({"utility_threshold": utility_threshold, "max_nodes": max_nodes})
    threshold = SearchSettings(config, False, **options).utility_threshold
    settings = SearchSettings(config, False, **{**options, "utility_threshold": math.inf, "node_selection": "argmax"})
    ids, searcher = torch.tensor([prompt_ids], device=model.device), model.model.searcher

    with eval_mode(model):
        embeddings, present, _ = Inputs(ids).embed(model)
        tree, memory = searcher.plant(embeddings, present)
        expanding, transiting = _watch(memory.expansion.reader), _watch(memory.transition)
        grow(searcher, tree, memory, settings)
        found = tree.output()
        answers = list(_answers(model, codec, ids, found, answer_length(model, len(prompt_ids), max_new_tokens)))

    nodes = []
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
    limit = threshold if math.isfinite(threshold) else None
    trace = SearchTrace(
        _token_texts(tokenizer, prompt_ids), completion, limit, config.halting_epsilon, config.utility_target, nodes
    )

    halt = trace.num_nodes
    cut = int(codec.end_id not in answers[halt])
    warn_of_losses(codec.count_unknown(prompt_ids), cut, 1, unknown_in(codec, {"prompt": prompt}))
    wanted = answers[halt] if completion is None else codec.encode_answer(prompt, completion, "The completion")
    counted = found.node_mask.clone()
    counted[:, 0] = config.root_utility
    if config.utility_target == "attention":
        halted = _prefixes(found, [halt])
        with eval_mode(model):
            attention = _node_attention(model, ids, wanted, halted)
        targets, counted = attention_targets(attention, counted & halted.node_mask, config.utility_cutoff)
    else:
        targets = sufficiency_targets(counted.new_tensor([[answer == wanted for answer in answers]]), counted)
    for node, target, has_target in zip(nodes, _rounded(targets[0]), counted[0].tolist(), strict=True):
        node.true_utility = target if has_target else None
    return trace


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
    return SearchOutput(nodes=found.nodes.expand(len(counts), -1, -1), node_mask=mask)


def _answers(model: Any, codec: TextCodec, ids: torch.Tensor, found: SearchOutput, length: int) -> Iterator[list[int]]:
    """The answer's tokens after each node in turn, up to and with the end token."""
    for counts in torch.arange(found.nodes.shape[1]).split(_PREFIXES_PER_BATCH):
        rows = ids.expand(len(counts), -1)
        sequences = model.generate(
            rows,
            attention_mask=torch.ones_like(rows),
            search_output=_prefixes(found, counts.tolist()),
            max_new_tokens=length,
            do_sample=False,
            eos_token_id=codec.end_id,
            pad_token_id=codec.pad_id,
        )
        for answer in sequences[:, ids.shape[1] :].tolist():
            yield answer[: answer.index(codec.end_id) + 1] if codec.end_id in answer else answer


def _node_attention(model: Any, ids: torch.Tensor, answer: list[int], found: SearchOutput) -> torch.Tensor:
    row = torch.cat([ids, ids.new_tensor([answer])], dim=1)
    _, forward_pass = model.model._run(Inputs(row), {}, ids.shape[1], found, None, None, False, None, keep=slice(0))
    return forward_pass.reader.node_attention(length_mask(ids.new_tensor([len(answer)]), len(answer) + 1))


def _token_texts(tokenizer: PreTrainedTokenizerBase, ids: list[int]) -> list[str]:
    """Pieces that join into the decoded prompt. A character of several tokens goes to the last of them."""
    texts, start = [], 0
    for index in range(len(ids)):
        # Decoded after the token before it, a word keeps its space.
        context = max(start - 1, 0)
        before, after = (str(tokenizer.decode(ids[context:end])) for end in (start, index + 1))
        unfinished = after.endswith("\ufffd") and index - start < 3 and index < len(ids) - 1
        texts.append("" if unfinished else after[len(before) :])
        start = start if unfinished else index + 1
    return texts


def _rounded(values: torch.Tensor) -> list[float]:
    return [round(value, 4) for value in values.tolist()]
