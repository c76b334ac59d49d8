"""Keeps processes in step when weights are sharded.

Under FSDP each call of a block is a collective operation, so a process that made fewer calls would hang the rest.
"""

import torch
import torch.distributed as dist
from torch import nn

from ..torch_internals import is_sharded


def largest(value: int, module: nn.Module, device: torch.device) -> int:
    """The largest `value` of any process if `module` is sharded, else this process's own."""
    if not is_sharded(module):
        return value
    shared = torch.tensor(int(value), device=device)
    dist.all_reduce(shared, op=dist.ReduceOp.MAX)
    return int(shared)
