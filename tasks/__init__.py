"""Problem generators and verifiers, in plain Python."""

from .base import Example, Task
from .registry import get_task, register_task

__all__ = ["Example", "Task", "get_task", "register_task"]
