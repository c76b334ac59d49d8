"""What each baseline does between its embeddings and its head."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn

from ..batch import Layout, gather_tokens, length_mask
from ..blocks.reader import PromptReader
from ..blocks.stack import Stack, ZeroLinear, normalize
from ..objectives.gradient_clip import NodeGradientClip
from .configuration import BaselineConfig

_ACT_THRESHOLD = 0.99


@dataclass
class CoreOutput:
    """`states` is (batch, positions, hidden_size); `num_steps` and `ponder_cost` are (batch,)."""

    states: torch.Tensor
    num_steps: torch.Tensor
    ponder_cost: torch.Tensor | None = None


class CausalCore(nn.Module):
    """The plain, pause and continuous baselines: `[prompt][steps][answer]` through one causal stack.

    It reads through the same `PromptReader` as the search, so that equal CPU time buys it as much. Like nodes, the
    steps share the position of the prompt's last token.
    """

    def __init__(self, config: BaselineConfig) -> None:
        super().__init__()
        self.architecture, self.pause_on_last_token = config.architecture, config.pause_on_last_token
        self.stack = Stack(config.text_config, config.hidden_size)
        if self.architecture == "pause":
            self.pauses = nn.Embedding(config.max_nodes, config.hidden_size)

    # torch cannot trace the gradient clip or the reader's backward pass.
    @torch.compiler.disable
    def forward(
        self, inputs: torch.Tensor, layout: Layout, steps: int, needs_head: bool, clip: NodeGradientClip
    ) -> CoreOutput:
        steps = 0 if self.architecture == "plain" else steps
        head_mask = layout.head_mask
        reader = PromptReader(self.stack, inputs[:, : head_mask.shape[1]], head_mask, "causal", needs_head)
        tail = gather_tokens(inputs, layout.tail_positions)
        offsets = layout.tail_positions - layout.tail_positions[:, :1]

        latents = tail[:, :1]
        if self.architecture == "pause":
            pauses = self.pauses(torch.arange(steps, device=tail.device)).expand(len(tail), -1, -1)
            latents = torch.cat([latents, pauses + latents if self.pause_on_last_token else pauses], dim=1)
        else:
            for _ in range(steps):
                latents = normalize(reader.read(latents, "earlier"))
                clip.watch_node(latents)
        # The last step stands in for the prompt's last token, and so predicts the first answer token.
        earlier = latents.shape[1] - 1
        states = reader.read(torch.cat([latents, tail[:, 1:]], dim=1), "earlier", F.pad(offsets, (earlier, 0)))
        head = reader.prompt_states[-1] if needs_head else None
        return CoreOutput(layout.join(head, states[:, earlier:]), torch.full_like(layout.length, steps))


class UniversalCore(nn.Module):
    """A shared stack, repeated until each token's halting probabilities sum to 1 (Dehghani et al., 2019).

    The input is added again at each loop, as the search sees its prompt at each step.
    """

    def __init__(self, config: BaselineConfig) -> None:
        super().__init__()
        self.stack = Stack(config.text_config, config.hidden_size)
        self.halting = ZeroLinear(config.hidden_size, 1, initial_bias=-3.0)

    # torch cannot trace the gradient clip or the reader's backward pass.
    @torch.compiler.disable
    def forward(
        self, inputs: torch.Tensor, layout: Layout, steps: int, needs_head: bool, clip: NodeGradientClip
    ) -> CoreOutput:
        real = length_mask(layout.length, inputs.shape[1])
        states = output = torch.zeros_like(inputs)
        remainder, loops, running = real.float(), torch.zeros_like(real, dtype=torch.long), real
        ponder = torch.zeros_like(remainder)
        for loops_left in reversed(range(steps)):
            updated = normalize(self.stack.encode(states + inputs, states=True)[1][-1])
            states = torch.where(running[..., None], updated, states)
            clip.watch_node(states)
            probability = self.halting(states)[..., 0].sigmoid()
            continues = running & (remainder - probability > 1 - _ACT_THRESHOLD) & (loops_left > 0)
            weight = torch.where(continues, probability, remainder * running)
            output = output + weight[..., None].to(states.dtype) * states
            ponder = ponder + running + weight * (running & ~continues)
            remainder, loops, running = remainder - weight, loops + running, continues
            if not running.any():
                break
        prompt_loops = loops * length_mask(layout.prompt_length, inputs.shape[1])
        return CoreOutput(output, prompt_loops.amax(dim=1), ponder.sum(dim=1) / layout.length)
