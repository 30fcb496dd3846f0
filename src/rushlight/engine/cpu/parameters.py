"""A kernel's optional operand, such as a weight, for which one number may stand in."""

from __future__ import annotations

from collections.abc import Callable

from rushlight.core.element_types import Type
from rushlight.engine.cpu.task import Task
from rushlight.engine.language.values import Value

Held = Type | type  # how a parameter is stored; `float` if one number stands in for it


def parameter(task: Task, held: Held, type: Type) -> Callable[..., Value]:
    """Reads the task's next operand at a position, with the arguments of `Pointer.load`."""
    if isinstance(held, Type):
        pointer = task.pointer(held)
        return lambda at, *how: (pointer + at).load(*how).to(type)
    number = task.number(float).to(type)
    return lambda at, lanes=1, count=None: number.broadcast(lanes)
