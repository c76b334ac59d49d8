"""What the model returns."""

from dataclasses import dataclass

import torch
from transformers import Cache
from transformers.utils import ModelOutput


@dataclass
class SearchOutput(ModelOutput):
    """The search tree of each row. Below, n is the batch's largest `num_nodes`; index 0 is the root; padding is 0.

    Attributes:
        nodes: (batch, n + 1, node_width), in order of creation.
        node_mask: (batch, n + 1). False after a row has halted.
        parents: (batch, n + 1). The node that was expanded; -1 for the root and for padding. Under a soft selection,
            the node with the largest weight. In a pointer search, the one whose weight the node passed on most.
        utilities: (batch, n + 1). Predicted by the TT.
        expansion_probs: (batch, n, n + 1). The ET's distribution over the nodes, a row for each step. None in a pointer
            search, which has the fields from `positions` on.
        num_nodes: (batch,). Does not count the root.
        codes: (batch, n + 1, num_codes), if the nodes are discrete. -1 for the root and for padding.
        code_losses: (batch, n + 1), if the nodes are discrete. Each one's codebook and commitment loss.
        positions: (batch, n + 1). Where each node's loudest word starts, in tokens without padding. Wording counts
            little. -1 for a shared fact, and as in the next two for the root and for padding.
        token_ids: (batch, n + 1). The token there.
        facts: (batch, n + 1). Numbers each row's facts, and after them the shared ones. A node replaces the earlier
            nodes of its fact.
        path_log_probs: (batch, n + 1). The logarithm of that word's weight, up to 1. 0 for the root.
        steps: (batch, n + 1). The step that made the node; 0 for the root and -1 for padding.
        premises: (batch, n + 1, most). Each one's parent and the nodes that it joins to it, the latest first, then -1.
        word_states: (batch, words, node_width). The words of the latest node of each fact, which the OT reads.
        word_log_weights: (batch, words, channels).
        word_utilities: (batch, words). The TT's chance that the answer rests on the word, and is right.
        word_marks: (batch, words, 2). What `member_logits` starts from. All 0 unless the model has learned sets.
        word_places, word_nodes: (batch, words). Each one's number, counted as in `facts`, and its node. -1 pads.
        word_sources: (batch, words). The first node in which it had about as much weight as it has.
        word_flows: (batch, flows, 5). Each is a node, one of its words and a channel, and then a node and a word from
            which that word has weight in that channel. -1 for padding.
    """

    # ModelOutput needs a default for every field. Those that a kind of search always fills are typed as present.
    nodes: torch.Tensor = None  # type: ignore[assignment]
    node_mask: torch.Tensor = None  # type: ignore[assignment]
    parents: torch.Tensor = None  # type: ignore[assignment]
    utilities: torch.Tensor = None  # type: ignore[assignment]
    expansion_probs: torch.Tensor = None  # type: ignore[assignment]
    num_nodes: torch.Tensor = None  # type: ignore[assignment]
    codes: torch.Tensor | None = None
    code_losses: torch.Tensor | None = None
    positions: torch.Tensor = None  # type: ignore[assignment]
    path_log_probs: torch.Tensor = None  # type: ignore[assignment]
    token_ids: torch.Tensor = None  # type: ignore[assignment]
    steps: torch.Tensor = None  # type: ignore[assignment]
    premises: torch.Tensor = None  # type: ignore[assignment]
    facts: torch.Tensor = None  # type: ignore[assignment]
    word_states: torch.Tensor = None  # type: ignore[assignment]
    word_log_weights: torch.Tensor = None  # type: ignore[assignment]
    word_utilities: torch.Tensor = None  # type: ignore[assignment]
    word_marks: torch.Tensor = None  # type: ignore[assignment]
    word_places: torch.Tensor = None  # type: ignore[assignment]
    word_nodes: torch.Tensor = None  # type: ignore[assignment]
    word_sources: torch.Tensor = None  # type: ignore[assignment]
    word_flows: torch.Tensor = None  # type: ignore[assignment]

    def of_rows(self, rows: torch.Tensor | list[int] | slice) -> "SearchOutput":
        return SearchOutput(**{name: values[rows] for name, values in self.items()})


@dataclass
class SearchModelOutput(ModelOutput):
    """The OT's states, aligned with the input: the nodes take no column.

    Attributes:
        last_hidden_state: (batch, length, hidden_size).
        cache: The OT's keys and values, nodes included, when `use_cache` is set.
        hidden_states: One (batch, length, hidden_size) for the embeddings and for each OT layer, on request.
        search_output: The tree. None when the call continued from a cache.
    """

    last_hidden_state: torch.Tensor | None = None
    cache: Cache | None = None
    hidden_states: tuple[torch.Tensor, ...] | None = None
    search_output: SearchOutput | None = None


@dataclass
class SearchCausalLMOutput(ModelOutput):
    """As `SearchModelOutput`, with logits and, given labels, the losses.

    Attributes:
        loss: `lm_loss + config.utility_loss_weight * utility_loss`, plus `code_loss` if the nodes are discrete.
        logits: (batch, length, vocab_size).
        lm_loss: Cross-entropy for each labelled token.
        utility_loss: The error of the predicted utilities. Rows weigh as they do in `lm_loss`.
        answer_correct: (batch,). True where every answer token is the likeliest one, under teacher forcing.
        code_loss: The mean of the nodes' `code_losses`. Rows weigh as they do in `lm_loss`.
    """

    loss: torch.Tensor | None = None
    logits: torch.Tensor | None = None
    cache: Cache | None = None
    hidden_states: tuple[torch.Tensor, ...] | None = None
    search_output: SearchOutput | None = None
    lm_loss: torch.Tensor | None = None
    utility_loss: torch.Tensor | None = None
    answer_correct: torch.Tensor | None = None
    code_loss: torch.Tensor | None = None
