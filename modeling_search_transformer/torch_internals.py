"""All that the model takes from torch's private names. Each has no public counterpart, and a test of its own."""

from torch import nn


def has_hooks(module: nn.Module) -> bool:
    return bool(
        module._forward_hooks or module._forward_pre_hooks or module._backward_hooks or module._backward_pre_hooks
    )


def is_sharded(module: nn.Module) -> bool:
    """By FSDP, on its own or as part of a module around it."""
    return getattr(module, "_is_fsdp_managed_module", False)


def is_replica(module: nn.Module) -> bool:
    """Made by `DataParallel` for one device's share of a batch."""
    return getattr(module, "_is_replica", False)
