"""The paper's actions, which are free vectors: its Expansion Transformer (ET) and Transition Transformer (TT)."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from ...batch import gather_tokens
from ...blocks.reader import PromptReader
from ...blocks.stack import Stack, ZeroLinear, normalize, through
from ...blocks.token_mixing import TokenMixing
from ...configuration import SearchTransformerConfig
from ..loop import ActionSpace
from ..settings import SearchSettings
from ..tree import ByRow
from .answer import LatentAnswering
from .quantizer import NodeQuantizer
from .selection import Proposals, select
from .straight_through import StraightThrough
from .tree import Choice, Nodes, Tree


@dataclass
class ExpansionCache(ByRow):
    """The prompt as the ET read it. A causal ET adds each node's state, own score and current action."""

    reader: PromptReader
    states: Any = None
    scores: Any = None
    actions: Any = None


@dataclass
class LatentMemory(ByRow):
    expansion: ExpansionCache
    transition: PromptReader
    straight_through: StraightThrough


class ExpansionTransformer(nn.Module):
    def __init__(self, config: SearchTransformerConfig) -> None:
        super().__init__()
        self.is_causal = config.expansion_attention == "causal"
        self.stack = Stack(config.expansion_config, config.node_width, config.expansion_source == "encoder")
        self.score = ZeroLinear(self.stack.width, 1)
        # A causal state yields two vectors: its own action, and the change to its parent's.
        self.action = ZeroLinear(self.stack.width, config.node_width * (2 if self.is_causal else 1))
        if self.is_causal:
            self.rescore = ZeroLinear(self.stack.width, self.stack.width)

    def forward(self, tree: Tree, cache: ExpansionCache) -> Proposals:
        """Node and action selection (a1): each node sees the prompt and the other nodes."""
        if self.is_causal:
            return self._read_newest(tree, cache)
        states = cache.reader.read(tree.nodes, "all")
        return Proposals(through(self.score, states)[..., 0], through(self.action, states))

    def _read_newest(self, tree: Tree, cache: ExpansionCache) -> Proposals:
        """A causal state never changes, so by itself a node would keep its score and make the same child twice.

        Only the newest state has seen the whole tree: it rescores every node, and moves its own parent's action on.
        """
        newest = cache.reader.read(tree.nodes[:, -1:], "earlier")
        action, change = through(self.action, newest).chunk(2, dim=-1)
        if cache.actions is not None:
            cache.actions = cache.actions + change * tree.weights[..., None].to(change.dtype)
        query, cache.states = through(self.rescore, newest), _appended(cache.states, newest)
        rescored = (query @ cache.states.mT)[:, 0]
        cache.scores = _appended(cache.scores, through(self.score, newest)[..., 0])
        cache.actions = _appended(cache.actions, action)
        logits = torch.add(cache.scores, rescored, alpha=self.stack.width**-0.5)
        return Proposals(logits, cache.actions, actions_persist=True)


def _appended(earlier: torch.Tensor | None, new: torch.Tensor) -> torch.Tensor:
    return new if earlier is None else torch.cat([earlier, new], dim=1)


class TransitionTransformer(nn.Module):
    def __init__(self, config: SearchTransformerConfig) -> None:
        super().__init__()
        self.stack = Stack(config.transition_config, config.node_width, config.transition_source == "encoder")
        same_width = self.stack.width == config.node_width
        self.to_node = nn.Identity() if same_width else nn.Linear(self.stack.width, config.node_width, bias=False)
        # A low first guess keeps an untrained model from halting at once.
        self.utility = ZeroLinear(config.node_width, 1, initial_bias=-3.0)
        self.quantizer = NodeQuantizer(config) if config.num_codes else None

    def forward(
        self, reader: PromptReader, nodes: torch.Tensor, actions: torch.Tensor
    ) -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
        """Each pair's candidate with its utility after it, (rows, count, node_width + 1), and any codes."""
        candidates, extras = self.next_nodes(reader, nodes, actions), {}
        if self.quantizer is not None:
            quantized = (values.to(candidates.device) for values in self.quantizer(candidates))
            candidates, extras["codes"], extras["code_losses"] = quantized
        return torch.cat([candidates, self.predict_utility(candidates)], dim=-1), extras

    def next_nodes(self, reader: PromptReader, nodes: torch.Tensor, actions: torch.Tensor) -> torch.Tensor:
        """Node transition (a2): a pair sees the prompt and no other pair. All are (rows, count, node_width)."""
        return normalize(through(self.to_node, reader.read(nodes + actions, peers="none")))

    def predict_utility(self, nodes: torch.Tensor) -> torch.Tensor:
        """(rows, count, node_width) -> (rows, count, 1), between 0 and 1."""
        return through(self.utility, nodes).sigmoid()


class LatentSpace(ActionSpace):
    """The paper's ET and TT. `docs/latent.md` shows how to change either in a subclass."""

    answering = LatentAnswering
    shared_inputs = ("prompt_projection", "token_mixing")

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

    def plant(self, prompt: torch.Tensor, mask: torch.Tensor, token_ids: Any = None) -> tuple[Tree, LatentMemory]:
        config = self.config
        if config.node_size:
            # A pretrained table's scale is arbitrary, and fresh stacks learn best from inputs as large as a node.
            prompt = through(self.prompt_projection, normalize(prompt))
        prompt = through(self.token_mixing, prompt)
        stacks = self.expansion.stack, self.transition.stack
        et_reader, tt_reader = (PromptReader(stack, prompt, mask, config.prompt_attention) for stack in stacks)
        root = self._root(prompt)
        start = root.nodes
        if config.last_token_shortcut:
            start = normalize(gather_tokens(prompt, mask.sum(dim=1, keepdim=True) - 1))
        return Tree(root, start), LatentMemory(ExpansionCache(et_reader), tt_reader, StraightThrough())

    def _root(self, prompt: torch.Tensor) -> Nodes:
        """The constant n₁. Layer norm would flatten a root of zeros or of ones, and its gradient there explodes."""
        config, node = self.config, prompt.new_ones(len(prompt), 1, self.config.node_width)
        node[..., 1::2] = -1
        zeros = torch.zeros_like(node[..., 0])
        utility = self.transition.predict_utility(node)[..., 0].to(node.dtype) if config.root_utility else zeros
        codes = (zeros.long() - 1)[..., None].expand(-1, -1, config.num_codes)
        return Nodes(node, utility, {"codes": codes, "code_losses": zeros.float()} if config.num_codes else {})

    def expand(self, tree: Tree, memory: LatentMemory) -> Proposals:
        return self.expansion(tree, memory.expansion)

    def select(self, proposals: Proposals, tree: Tree, settings: SearchSettings, noise: torch.Tensor | None) -> Choice:
        return select(proposals, tree, settings, noise)

    def transit(self, tree: Tree, memory: LatentMemory, proposals: Proposals, chosen: Choice) -> Nodes:
        """Next node generation (a3): the candidates' weighted average, or the chosen one alone."""
        if chosen.is_soft:
            candidates, extras = self.transition(memory.transition, tree.nodes, proposals.actions)
            made = chosen.weights[:, None].to(candidates.dtype) @ candidates
        else:
            pair = (gather_tokens(values, chosen.parents) for values in (tree.nodes, proposals.actions))
            made, extras = self.transition(memory.transition, *pair)
        if chosen.learns:
            made = memory.straight_through.attach(made, tree.nodes, proposals, chosen)
        if made.requires_grad and not chosen.weights.requires_grad:
            # DDP waits for a gradient of every weight, also where a strategy passes over the ET's logits.
            made = made + 0 * proposals.logits[:, :1, None].to(made.dtype)
        return Nodes(made[..., :-1], made[..., -1], extras)

    def keeps_no_tensors(self, tree: Tree, memory: LatentMemory) -> bool:
        # A subclass of tensor that wraps its data cannot give views in inference mode.
        is_plain = type(self) is LatentSpace and type(tree.nodes) is torch.Tensor
        return is_plain and memory.expansion.reader.is_direct and memory.transition.is_direct

    def finish(self, memory: LatentMemory) -> None:
        memory.straight_through.finish(lambda *pair: self.transition(memory.transition, *pair)[0])
