"""Tasks by name."""

from .arithmetic import Arithmetic
from .base import Task
from .belongings import Belongings
from .blocksworld import Blocksworld
from .chains import Chains
from .countdown import Countdown
from .ferry import Ferry
from .listops import ListOps
from .maintainers import Maintainers
from .prosqa import ProsQA
from .reachability import Reachability
from .reasoning_gym import PREFIX, ReasoningGymTask
from .rumours import Rumours
from .simplelogic import SimpleLogic
from .traits import Traits

_TASKS: dict[str, Task] = {
    "chains": Chains(),
    "reachability": Reachability(),
    "arithmetic": Arithmetic(),
    "prosqa": ProsQA(),
    "rumours": Rumours(),
    "traits": Traits(),
    "maintainers": Maintainers(),
    "belongings": Belongings(),
    "blocksworld": Blocksworld(),
    "ferry": Ferry(),
    "simplelogic": SimpleLogic(),
    "listops": ListOps(),
    "countdown": Countdown(),
}


def get_task(name: str) -> Task:
    if name not in _TASKS and str(name).startswith(PREFIX):
        return ReasoningGymTask(name.removeprefix(PREFIX))
    if name not in _TASKS:
        raise ValueError(f"There is no task {name!r}. Choose one of: {', '.join(_TASKS)}, or {PREFIX}NAME.")
    return _TASKS[name]


def register_task(name: str, task: Task) -> None:
    """Make `task` known to `get_task`."""
    if not isinstance(task, Task):
        raise TypeError(f"A task must be an instance of a subclass of `Task`, but got {task!r}.")
    if name in _TASKS:
        raise ValueError(f"There is already a task {name!r}. Choose another name.")
    _TASKS[name] = task
