"""The search loop."""

import torch
import torch.nn.functional as F
from torch import nn

from .boundary import gather_tokens, length_mask
from .bridge import NodeBridge
from .configuration import SearchTransformerConfig
from .expansion import ExpansionTransformer
from .gradient_clip import NodeGradientClip
from .lockstep import largest
from .outputs import SearchOutput
from .prompt_reader import PromptReader
from .selection import TEST_NODE_SELECTIONS, apply_strategy, selection_weights
from .settings import SearchSettings
from .stack import normalize
from .token_mixing import TokenMixing
from .transition import TransitionTransformer
from .utilities import reaches_threshold


class Searcher(nn.Module):
    """Everything that a Search Transformer has beyond a causal language model."""

    def __init__(self, config: SearchTransformerConfig) -> None:
        super().__init__()
        self.config = config
        width = config.token_mixing_width
        self.token_mixing = (
            TokenMixing(config.node_width, width, config.token_mixing_lookahead) if width else nn.Identity()
        )
        self.expansion = ExpansionTransformer(config)
        self.transition = TransitionTransformer(config)
        self.prompt_projection = (
            nn.Linear(config.hidden_size, config.node_width, bias=False) if config.node_size else nn.Identity()
        )
        self.bridge = NodeBridge(config)

    def forward(
        self, prompt: torch.Tensor, mask: torch.Tensor, settings: SearchSettings, clip: NodeGradientClip | None = None
    ) -> SearchOutput:
        """Search from the embeddings of a right-padded prompt, (batch, length, hidden_size), with its `mask`."""
        config, batch = self.config, len(prompt)
        if config.node_size:
            # A pretrained table's scale is arbitrary, and fresh stacks learn best from inputs as large as a node.
            prompt = self.prompt_projection(normalize(prompt))
        prompt = self.token_mixing(prompt)
        et_reader = PromptReader(self.expansion.stack, prompt, mask, config.prompt_attention)
        tt_reader = PromptReader(self.transition.stack, prompt, mask, config.prompt_attention)

        root = prompt.new_ones(batch, 1, config.node_width)
        # Layer norm would flatten a root of zeros or of ones, and its gradient there explodes.
        root[..., 1::2] = -1
        nodes = [root]
        if config.last_token_shortcut:
            nodes = [normalize(gather_tokens(prompt, mask.sum(dim=1, keepdim=True) - 1))]
        utilities = self.transition.predict_utility(root)[..., 0] if config.root_utility else root.new_zeros(batch, 1)
        parents = [torch.full((batch,), -1, device=prompt.device)]
        probs: list[torch.Tensor] = []
        children = torch.zeros(batch, 1, device=prompt.device)
        weights = children[:, :0]
        num_nodes = torch.zeros_like(parents[0])
        searching = torch.ones_like(num_nodes, dtype=torch.bool)
        expansion, candidates = None, None

        for step in range(largest(settings.max_nodes, self, prompt.device)):
            expansion = self.expansion(et_reader, nodes, expansion, weights.detach())
            logits = expansion.logits.float() - config.child_penalty * children
            logits = apply_strategy(logits, settings.search_strategy)
            noise = None if settings.gumbel_noise is None else settings.gumbel_noise[:, step, : step + 1]
            weights = selection_weights(logits, settings.node_selection, config.gumbel_temperature, noise)
            pairs = torch.cat(nodes, dim=1) + expansion.actions
            parent = weights.argmax(dim=-1)

            if settings.node_selection in TEST_NODE_SELECTIONS or settings.search_strategy == "depth_first":
                chosen = self.transition(tt_reader, gather_tokens(pairs, parent[:, None]))
            else:
                reusable = self.expansion.is_causal and settings.node_selection == "hard_gumbel"
                candidates = self._candidates(tt_reader, pairs, candidates if reusable else None, parents[-1])
                chosen = weights[:, None].to(candidates.dtype) @ candidates

            node = chosen[..., :-1]
            if clip is not None:
                clip.watch_node(node)
            nodes.append(node)
            utilities = torch.cat([utilities, chosen[..., -1]], dim=1)
            parents.append(parent)
            probs.append(logits.softmax(dim=-1))
            children = F.pad(children + weights.detach(), (0, 1))
            num_nodes = num_nodes + (searching & (step < settings.max_nodes))
            searching = ~reaches_threshold(utilities, settings.utility_threshold, config.halting_epsilon)
            if not largest(bool(searching.any()), self, prompt.device):
                break

        return _mask_halted_rows(
            torch.cat([root, *nodes[1:]], dim=1), torch.stack(parents, dim=1), utilities, probs, num_nodes
        )

    def _candidates(
        self, reader: PromptReader, pairs: torch.Tensor, previous: torch.Tensor | None, last_parent: torch.Tensor
    ) -> torch.Tensor:
        """The TT's output for every pair, reusing `previous` if given.

        After a hard choice by a causal ET only two pairs are new: the last parent's and the newest node's.
        """
        if previous is None:
            return self.transition(reader, pairs)
        changed = torch.stack([last_parent, torch.full_like(last_parent, pairs.shape[1] - 1)], dim=1)
        fresh = self.transition(reader, gather_tokens(pairs, changed))
        return F.pad(previous, (0, 0, 0, 1)).scatter(1, changed[..., None].expand_as(fresh), fresh)


def _mask_halted_rows(
    nodes: torch.Tensor,
    parents: torch.Tensor,
    utilities: torch.Tensor,
    probs: list[torch.Tensor],
    num_nodes: torch.Tensor,
) -> SearchOutput:
    """A halted row steps on with its batch. Erase what it made after halting."""
    batch, size = parents.shape
    mask = length_mask(num_nodes + 1, size)
    expansion_probs = torch.zeros(batch, size - 1, size, device=nodes.device)
    for step, row in enumerate(probs):
        expansion_probs[:, step, : step + 1] = row
    return SearchOutput(
        nodes=nodes.masked_fill(~mask[..., None], 0),
        node_mask=mask,
        parents=parents.masked_fill(~mask, -1),
        utilities=utilities.masked_fill(~mask, 0),
        expansion_probs=expansion_probs.masked_fill(~mask[:, 1:, None], 0),
        num_nodes=num_nodes,
    )
