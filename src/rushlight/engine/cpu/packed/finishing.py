"""Stores a kernel's sums, after a pointwise formula that runs while they are in registers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from rushlight.core.element_types import F32
from rushlight.engine.cpu.task import Task
from rushlight.engine.language.builder import target
from rushlight.engine.language.memory import Pointer
from rushlight.engine.language.values import Value

# An operand is the sums, a tensor that lies as they do, or one with a value for each channel.
# Any other is a Python number, and its class stands here.
SUMS, ALIKE, BY_CHANNEL = "sums", "alike", "by channel"


class Finish(NamedTuple):
    formula: Callable[..., Any]
    operands: tuple[str | type, ...]
    is_long: bool = False  # if so, a loop spares compiling it for each register


def _unchanged(sums: Value) -> tuple[Value]:
    return (sums,)


PLAIN = Finish(_unchanged, (SUMS,))


class Finisher:
    """Reads the formula's operands, which are the last of the task's."""

    def __init__(self, task: Task, result: Pointer, finish: Finish) -> None:
        self._result, self._finish = result, finish
        self._sources: list[Any] = []
        for kind in finish.operands:
            if isinstance(kind, type):
                self._sources.append(task.number(kind).to(F32))
            else:
                self._sources.append(None if kind == SUMS else task.pointer(F32))

    def prefetch(self, offset: Value) -> None:
        pairs = zip(self._finish.operands, self._sources, strict=True)
        for each in (self._result, *(source for kind, source in pairs if kind == ALIKE)):
            (each + offset).prefetch()

    def values(self, channel: Value, count: Value | None) -> Callable[[Value, Value], Value]:
        """For a vector of channels: a function that takes a position's offset, and its sums."""
        lanes, kinds = target().lanes(F32), self._finish.operands
        known = [
            (source + channel).load(lanes, count) if kind == BY_CHANNEL else source
            for kind, source in zip(kinds, self._sources, strict=True)
        ]

        def finished(position: Value, sums: Value) -> Value:
            offset, operands = position + channel, []
            for kind, source in zip(kinds, known, strict=True):
                if kind == ALIKE:
                    operands.append((source + offset).load(lanes, count))
                else:
                    operands.append(sums if kind == SUMS else source.broadcast(lanes))
            value: Value = self._finish.formula(*operands)[0]
            return value

        return finished

    def at(self, channel: Value, count: Value | None = None) -> Callable[[Value, Value], None]:
        """As `values`, but the function stores them."""
        finished, line = self.values(channel, count), self._result + channel
        return lambda position, sums: (line + position).store(finished(position, sums), count)
