"""How nodes reach the OT."""

import torch
from torch import nn

from ..blocks.stack import ZeroEmbedding, ZeroLinear, through
from ..configuration import SearchTransformerConfig


class NodeBridge(nn.Module):
    """Has no weights unless the nodes have a width of their own or `node_gate` is set.

    With the gate, every way from a node to a token starts at zero, so a pretrained OT begins as it was.
    """

    def __init__(self, config: SearchTransformerConfig) -> None:
        super().__init__()
        sizes = config.node_width, config.hidden_size
        self.last_node_shortcut = config.last_node_shortcut
        self.num_layers = config.num_hidden_layers
        # A pointer search's nodes reach the answer through `NodeReader` instead.
        projects = (config.node_gate or config.node_size) and not config.has_pointers
        self.to_input = nn.Linear(*sizes, bias=False) if projects else nn.Identity()
        self.to_shortcut = ZeroLinear(*sizes) if config.node_gate and config.last_node_shortcut else None
        # A table and not a bare parameter, which peft's `modules_to_save` and offloading would pass over.
        self.gate = ZeroEmbedding(self.num_layers, config.num_attention_heads) if config.node_gate else None

    def project(self, nodes: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | None]:
        """The nodes as OT inputs, and what each adds to the prompt's last token if it is the last node.

        Both are (batch, nodes, hidden_size). The second is None without `last_node_shortcut`.
        """
        inputs = through(self.to_input, nodes)
        if not self.last_node_shortcut:
            return inputs, None
        return inputs, inputs if self.to_shortcut is None else through(self.to_shortcut, nodes)

    def gates(self, device: torch.device) -> torch.Tensor | None:
        """(layers, heads). At 0 a head's tokens attend as if there were no nodes, and at 1 as in the paper."""
        return None if self.gate is None else through(self.gate, torch.arange(self.num_layers, device=device))
