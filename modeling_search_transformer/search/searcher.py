"""The search loop."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from ..answer.bridge import NodeBridge
from ..batch import gather_tokens
from ..blocks.lockstep import is_sharded, largest
from ..blocks.node_reader import NodeReader, Reader
from ..blocks.prompt_reader import PromptReader
from ..blocks.slots import KeptRows, Room
from ..blocks.stack import Stack, normalize
from ..blocks.token_mixing import TokenMixing
from ..configuration import SearchTransformerConfig
from ..objectives.gradient_clip import NodeGradientClip
from ..objectives.utilities import reaches_threshold
from ..outputs import SearchOutput
from .expansion import ExpansionTransformer
from .selection import SOFT_NODE_SELECTIONS, LateCandidates, draw_gumbel, selection_weights
from .settings import SearchSettings
from .strategies import choice_logits
from .transition import Transition, TransitionTransformer
from .tree import Record, Step, Trees


class Searcher(nn.Module):
    """Everything that a Search Transformer has beyond a causal language model."""

    # Arguments of `torch.compile` for the steps that need no gradient, or None to run them as they are.
    compile_options: dict[str, Any] | None = None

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
        return self.grow(*self.prefill(prompt, mask, settings), settings, clip)

    def prefill(self, prompt: torch.Tensor, mask: torch.Tensor, settings: SearchSettings) -> tuple[Trees, Record]:
        """Let ET and TT read the prompt, and plant the roots."""
        config, batch = self.config, len(prompt)
        room = Room()
        if not torch.is_grad_enabled():
            room = Room(largest(settings.max_nodes, self, prompt.device) + 1, self.compile_options is not None)
        if config.node_size:
            # A pretrained table's scale is arbitrary, and fresh stacks learn best from inputs as large as a node.
            prompt = self.prompt_projection(normalize(prompt))
        prompt = self.token_mixing(prompt)

        def reader(stack: Stack, slots: int | None, node_by_node: bool) -> Reader:
            if slots and node_by_node and not room.fixed:
                return NodeReader(stack, prompt, mask, config.prompt_attention, slots)
            return PromptReader(stack, prompt, mask, config.prompt_attention, room=room)

        et_reader = reader(self.expansion.stack, room.capacity, self.expansion.is_causal)
        is_hard = settings.node_selection not in SOFT_NODE_SELECTIONS
        tt_reader = reader(self.transition.stack, room.capacity and 1, is_hard)

        root = start = prompt.new_ones(batch, 1, config.node_width)
        # Layer norm would flatten a root of zeros or of ones, and its gradient there explodes.
        root[..., 1::2] = -1
        if config.last_token_shortcut:
            start = normalize(gather_tokens(prompt, mask.sum(dim=1, keepdim=True) - 1))
        utility = self.transition.predict_utility(root)[..., 0] if config.root_utility else root.new_zeros(batch, 1)
        return Trees(et_reader, tt_reader, start, utility.to(root.dtype), room), Record(root, utility)

    def grow(
        self, trees: Trees, record: Record, settings: SearchSettings, clip: NodeGradientClip | None = None
    ) -> SearchOutput:
        """Add nodes until every row has halted."""
        batch, device = len(trees.rows), trees.rows.device
        max_steps = largest(settings.max_nodes, self, device)
        learns = torch.is_grad_enabled()
        compiles = self.compile_options is not None and not learns
        later_step = torch.compile(self._step, **self.compile_options or {}) if compiles else self._step
        late = whole_tt_reader = None
        if learns and settings.learns_choice and self.expansion.is_causal and max_steps:
            late, whole_tt_reader = LateCandidates(batch, max_steps, trees.newest), trees.tt_reader
        searching = torch.ones(batch, dtype=torch.bool, device=device)

        for index in range(max_steps):
            noise = _noise(settings, index, batch, trees)
            searching = searching & (index < settings.max_nodes)
            if late is not None:
                late.searching = searching
            # The first step allocates the slots, so it has another shape.
            step = (later_step if index else self._step)(trees, settings, noise, clip, late)
            record.add(step, trees.rows, searching)
            if math.isinf(settings.utility_threshold) and not is_sharded(self):
                continue
            searching = ~reaches_threshold(
                trees.utilities.value, settings.utility_threshold, self.config.halting_epsilon
            )
            left = int(searching.sum())
            if not largest(left, self, device):
                break
            # Autograd keeps each copy of the prompt's keys, and a compiled step is compiled for each shape. There, rows
            # leave only once half have halted.
            in_place = not (learns or compiles)
            if 0 < left <= (len(searching) - 1 if in_place else len(searching) // 2) and index + 1 < max_steps:
                trees.keep(KeptRows(searching, in_place))
                searching = searching.new_ones(left)

        found = record.output(self.config.num_codes)
        if late is not None:
            with torch.no_grad():
                unmade = self.transition(whole_tt_reader, late.last_pairs[:, : found.parents.shape[1] - 1]).candidates
                made = torch.cat([found.nodes, found.utilities[..., None]], dim=-1)
                late.fill(made[:, 1:], found.parents[:, 1:], unmade)
        return found

    def _step(
        self,
        trees: Trees,
        settings: SearchSettings,
        noise: torch.Tensor | None,
        clip: NodeGradientClip | None,
        late: LateCandidates | None,
    ) -> Step:
        """Add a node to each tree. Nothing here waits for the device."""
        config, unfilled = self.config, trees.nodes.unfilled()
        scores, actions = self.expansion(trees, unfilled)
        state = trees.state(torch.add(scores.float(), trees.expansions.value, alpha=-config.child_penalty))
        logits = choice_logits(state, settings.search_strategy, settings.max_depth, settings.max_children, unfilled)
        weights = selection_weights(logits, settings.node_selection, config.gumbel_temperature, noise)
        parent = weights.argmax(dim=-1, keepdim=True)

        if settings.node_selection in SOFT_NODE_SELECTIONS:
            candidates = self.transition(trees.tt_reader, trees.nodes.value + actions).candidates
            result = Transition(weights[:, None].to(candidates.dtype) @ candidates)
        else:
            index = parent[..., None].expand(-1, -1, actions.shape[-1])
            result = self.transition(trees.tt_reader, _pick(trees.nodes.value, index) + _pick(actions, index))
        made = result.candidates
        if torch.is_grad_enabled():
            if settings.learns_choice:
                made = self._straight_through(trees, actions, made, weights, late)
            if settings.search_strategy != "learned":
                # DDP waits for a gradient of every weight.
                made = made + 0 * scores[:, :1, None].to(made.dtype)

        node = made[..., :-1]
        if clip is not None:
            clip.watch_node(node, trees.rows)
            # The clip must act on all that reads the node, the OT too.
            made = torch.cat([node, made[..., -1:]], dim=-1)
        trees.grow(node, made[..., -1], parent, weights)
        return Step(made, parent, logits.softmax(dim=-1), result.codes, result.code_losses)

    def _straight_through(
        self,
        trees: Trees,
        actions: torch.Tensor,
        made: torch.Tensor,
        weights: torch.Tensor,
        late: LateCandidates | None,
    ) -> torch.Tensor:
        """Give `made` the gradient of `weights @ candidates`. The unchosen get none, and keep no activations."""
        with torch.no_grad():
            pairs = trees.nodes.value + actions
            if late is not None:
                late.note(pairs, trees.rows)
            else:
                candidates = self.transition(trees.tt_reader, pairs).candidates
        if late is not None:
            return late.attach(made, weights, trees.rows)
        return made + (weights - weights.detach())[:, None].to(candidates.dtype) @ candidates


def _pick(values: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    """`gather` along the nodes. Its own backward pass would keep all of `values` for each step."""
    return gather_tokens(values, index[..., 0]) if values.requires_grad else values.gather(1, index)


def _noise(settings: SearchSettings, step: int, batch: int, trees: Trees) -> torch.Tensor | None:
    """Drawn for the whole batch, so that a row's draws do not depend on when the others halt."""
    if not settings.draws_noise:
        return None
    given = settings.gumbel_noise
    noise = draw_gumbel(batch, step + 1, trees.rows.device) if given is None else given[:, step, : step + 1]
    return F.pad(noise.expand(batch, -1)[trees.rows], (0, trees.nodes.value.shape[1] - step - 1))
