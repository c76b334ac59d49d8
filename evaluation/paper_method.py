"""The paper's search done plainly in a batch, for the benchmark to compare with."""

from typing import Any

import torch
import torch.nn.functional as F

from ..blocks.stack import Stack, dot_product_attention, normalize
from ..outputs import SearchOutput
from ..search.latent.selection import selection_weights


def plain_search(
    model: Any, input_ids: torch.Tensor, max_nodes: int, gumbel_noise: torch.Tensor | None = None
) -> SearchOutput:
    """At every step the stock ET and TT run the whole prompt and all nodes, and the TT makes every candidate.

    Args:
        model: Has decoder blocks, `expansion_attention="full"`, and otherwise the default settings.
        input_ids: (batch, length), with no padding.
        gumbel_noise: (batch, max_nodes, max_nodes), for a straight-through choice. None takes the likeliest node.
    """
    config, searcher = model.config, model.model.searcher
    expansion, transition = searcher.expansion, searcher.transition
    prompt = searcher.token_mixing(model.get_input_embeddings()(input_ids))
    nodes = normalize(prompt[:, -1:])
    utilities, children = torch.zeros(2, len(prompt), 1, device=prompt.device)
    for step in range(max_nodes):
        among = torch.ones(step + 1, step + 1, dtype=torch.bool, device=prompt.device)
        states = _read(expansion.stack, prompt, nodes, among)
        made = normalize(_read(transition.stack, prompt, nodes + expansion.action(states), among.tril().triu()))
        logits = expansion.score(states)[..., 0].float() - config.child_penalty * children
        noise = None if gumbel_noise is None else gumbel_noise[:, step, : step + 1]
        weights = selection_weights(logits, "argmax" if noise is None else "hard_gumbel", 1.0, noise)[:, None]
        nodes = torch.cat([nodes, weights @ made], dim=1)
        utilities = torch.cat([utilities, (weights @ transition.predict_utility(made))[..., 0]], dim=1)
        children = F.pad(children + weights[:, 0].detach(), (0, 1))
    root = nodes.new_tensor([1.0, -1.0]).repeat(len(nodes), 1, config.node_width // 2)
    mask = torch.ones_like(utilities, dtype=torch.bool)
    return SearchOutput(nodes=torch.cat([root, nodes[:, 1:]], dim=1), node_mask=mask, utilities=utilities)


def _read(stack: Stack, prompt: torch.Tensor, nodes: torch.Tensor, among_nodes: torch.Tensor) -> torch.Tensor:
    length, total = prompt.shape[1], prompt.shape[1] + nodes.shape[1]
    sees = among_nodes.new_ones(total, total).tril()
    sees[length:, length:] = among_nodes

    def attend(
        layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float, dropout: float
    ) -> torch.Tensor:
        return dot_product_attention(query, key, value, sees, scale, dropout)

    positions = torch.arange(total, device=prompt.device).clamp_max(length)[None]
    return stack.run(torch.cat([prompt, nodes], dim=1), positions, attend, direct=None)[-1][:, length:]
