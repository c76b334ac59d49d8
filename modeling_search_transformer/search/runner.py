"""What wraps the loop from outside and changes no node: compiling, sharding, and dropping the rows that halt."""

from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F

from ..blocks.lockstep import largest
from ..outputs import SearchOutput
from ..torch_internals import is_replica, is_sharded
from .loop import ActionSpace, grow, step
from .settings import SearchSettings
from .tree import TreeBase

# Not on the module, which could then not be pickled.
_COMPILED_STEPS: WeakKeyDictionary[ActionSpace, Callable[..., Any]] = WeakKeyDictionary()
# torch would compile a graph of its own for each axis of size 0 or 1.
_FIRST_COMPILED_STEP = 2


def compile_step(space: ActionSpace, options: dict[str, Any]) -> None:
    _COMPILED_STEPS[space] = torch.compile(step, **{"dynamic": True, **options})


def run_search(
    space: ActionSpace,
    tree: TreeBase,
    memory: Any,
    settings: SearchSettings,
    watch: Callable[[torch.Tensor, torch.Tensor], None] | None = None,
) -> SearchOutput:
    """Grow what `space.plant` gave. `watch` is shown each new node, and its rows' places in the whole batch."""
    compiled = step if torch.is_grad_enabled() else _COMPILED_STEPS.get(space, step)

    def wrapped_step(*arguments: Any) -> tuple[Any, Any]:
        chosen, made = (compiled if tree.num_steps >= _FIRST_COMPILED_STEP else step)(*arguments)
        if watch is not None:
            watch(made.nodes, tree.rows)
        return chosen, made

    run = partial(grow, space, tree, settings=settings, step=wrapped_step)
    if not torch.is_grad_enabled() and compiled is step and space.keeps_no_tensors(tree, memory):
        # A small model's step is then a tenth faster. The output is joined outside, and so is of ordinary tensors.
        run = partial(torch.inference_mode()(grow), space, tree, settings=settings, step=wrapped_step)
    if is_sharded(space):
        run(memory, goes_on=partial(largest, module=space, device=tree.rows.device))
    elif not tree.pays_for_halted_rows:
        run(memory)
    else:
        while True:
            # Dropping rows copies the others' keys and values, so it waits until half have halted.
            run(memory, goes_on=lambda searching: 2 * searching > len(tree.rows))
            if not tree.halt(settings):
                break
            memory = memory[tree.drop_halted_rows()]
    return tree.output(settings.skip_edges)


def for_gathering(found: SearchOutput, space: Any, size: int) -> SearchOutput:
    """DataParallel joins its replicas' outputs, so all must have one shape: that of `size` nodes, with no words."""
    if not is_replica(space):
        return found
    extra = size - found.node_mask.shape[1]

    def pad(name: str, values: torch.Tensor) -> torch.Tensor:
        if name == "expansion_probs":
            return F.pad(values, (0, extra, 0, extra))
        if name == "premises":
            # A node has at most a premise for each of its words.
            return F.pad(values, (0, min(size, space.config.fact_length) - values.shape[2], 0, extra), value=-1)
        fill = -1 if values.dtype == torch.long else 0
        return values if values.ndim == 1 else F.pad(values, (0, 0) * (values.ndim - 2) + (0, extra), value=fill)

    return SearchOutput(**{name: pad(name, values) for name, values in found.items() if not name.startswith("word_")})
