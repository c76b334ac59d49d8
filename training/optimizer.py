"""Muon for the blocks' matrices and AdamW for the rest, as the one optimiser that Trainer expects, and its schedule."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.distributed.tensor import DTensor, distribute_tensor
from torch.optim.lr_scheduler import LambdaLR

from ..blocks.stack import ZeroLinear
from ..search.pointer.blocks import Gate
from ..search.pointer.space import PointerSpace
from .arguments import SearchTrainingArguments

_FINAL_LR_RATIO = 0.02
_MUON_MODULES = {"blocks", "action", "token_mixing", "reading", "features"}
# Beside a backbone these are wide, and one AdamW step at the rate of the small heads would swamp what they carry.
_PROJECTIONS = {"prompt_projection", "input_projection", "to_node", "to_input", "to_shortcut", "rescore"}
# In a pointer search: the shares of their usual rates that its matrices and its gates get.
_POINTER_MATRIX_SHARE, _GATE_SHARE = 0.4, 0.1


def orthogonalize(matrices: torch.Tensor) -> torch.Tensor:
    """Push the singular values of (count, rows, columns) towards 1, by five Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT).mT
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp_min(1e-7)
    for _ in range(5):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=3.4445)
    return matrices


class MuonWithAdamW(torch.optim.AdamW):
    """AdamW, except that groups with a `muon_momentum` take the step of `torch.optim.Muon`, scaled to match AdamW's.

    torch's own Muon works one matrix at a time in bfloat16, which is slow on a CPU that has to emulate it.
    """

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        groups = self.param_groups
        self.param_groups = [group for group in groups if "muon_momentum" not in group]
        try:
            loss = super().step(closure)
        finally:
            self.param_groups = groups
        for group in groups:
            if "muon_momentum" in group:
                self._muon_step(group)
        return loss

    def _muon_step(self, group: dict[str, Any]) -> None:
        momentum, rate = group["muon_momentum"], group["lr"]
        alike = defaultdict(list)
        for weight in group["params"]:
            if weight.grad is not None:
                state = self.state[weight]
                if not state:
                    # AdamW expects a step count in every state that it loads.
                    state.update(step=torch.zeros(()), momentum_buffer=torch.zeros_like(weight))
                state["momentum_buffer"].lerp_(weight.grad, 1 - momentum)
                update = weight.grad.lerp(state["momentum_buffer"], momentum)
                # FSDP gives each process some rows of a matrix, which can be orthogonalised only as a whole.
                whole = update.full_tensor() if isinstance(update, DTensor) else update
                alike[weight.shape, weight.device].append((weight, whole))
        for (shape, _), pairs in alike.items():
            updates = orthogonalize(torch.stack([update for _, update in pairs]).float())
            for (weight, _), update in zip(pairs, updates, strict=True):
                if isinstance(weight, DTensor):
                    update = distribute_tensor(update, weight.device_mesh, weight.placements, src_data_rank=None)
                weight.mul_(1 - rate * group["weight_decay"]).add_(update, alpha=-rate * 0.2 * max(shape) ** 0.5)


def build_optimizer(model: nn.Module, args: SearchTrainingArguments, projections: bool = False) -> MuonWithAdamW:
    """With `projections`, Muon trains those between the stacks too."""
    for_muon = _MUON_MODULES | _PROJECTIONS if projections else _MUON_MODULES
    matrices = {
        weight
        for name, module in model.named_modules()
        if for_muon.intersection(name.split(".")) and not isinstance(module, nn.Embedding)
        for weight in module.parameters(recurse=False)
        if weight.ndim == 2
    }
    pointers = [module for module in model.modules() if isinstance(module, PointerSpace)]
    layers = [layer for space in pointers for layer in space.modules() if isinstance(layer, nn.Linear)]
    gates = {weight for layer in layers if isinstance(layer, Gate) for weight in layer.parameters()}
    # Those that start at zero are heads.
    inner = {layer.weight for layer in layers if not isinstance(layer, ZeroLinear)}
    trainable = [weight for weight in model.parameters() if weight.requires_grad]
    muon = {"muon_momentum": args.muon_momentum, "weight_decay": args.weight_decay}
    adamw = {"lr": args.learning_rate * args.adamw_lr_ratio, "weight_decay": 0.0}
    kinds = [(matrices - inner - gates, muon), (set(trainable) - matrices - inner - gates, adamw)]
    if pointers:
        kinds.append((inner, {**muon, "lr": args.learning_rate * _POINTER_MATRIX_SHARE}))
        kinds.append((gates, {**adamw, "lr": adamw["lr"] * _GATE_SHARE}))
    groups = [{"params": [weight for weight in trainable if weight in kind], **options} for kind, options in kinds]
    betas = args.adam_beta1, args.adam_beta2
    return MuonWithAdamW(groups, lr=args.learning_rate, betas=betas, eps=args.adam_epsilon, foreach=True)


def regroup_pretrained(optimizer: torch.optim.Optimizer, weights: set[nn.Parameter], rate: float) -> None:
    """Move `weights` into groups with a `rate` of their own, and with no Muon, which would wreck what they know."""
    for group in list(optimizer.param_groups):
        if moved := [weight for weight in group["params"] if weight in weights]:
            group["params"] = [weight for weight in group["params"] if weight not in weights]
            optimizer.add_param_group({"params": moved, "lr": rate, "weight_decay": group["weight_decay"]})
    optimizer.param_groups[:] = [group for group in optimizer.param_groups if group["params"]]


def build_schedule(
    optimizer: torch.optim.Optimizer,
    args: SearchTrainingArguments,
    num_steps: int,
    time_used: Callable[[], float],
    decayed: Callable[[], float] = lambda: 0.0,
) -> LambdaLR:
    """Warm up, hold, then fall linearly as the steps or the CPU time run out, or as validation says.

    `time_used` gives the share of the time that is spent, and `decayed` that of the fall which validation has begun.
    """
    warmup = max(args.get_warmup_steps(num_steps), 1)

    def factor(step: int) -> float:
        left = max(1 - max(step / num_steps, time_used()), 0)
        falling = min(left / args.decay_ratio, 1 - decayed()) + _FINAL_LR_RATIO if args.decay_ratio else 1
        return min(1, (step + 1) / warmup, falling)

    return LambdaLR(optimizer, factor)
