"""The frame of every CPU kernel.

A kernel is a function `kernel(task, *parameters)`. It reads its results, then its operands, then
its sizes from the task, each in the order in which they were bound, and works on `task.items()`.
Items may run in any order and on any thread, so no two may write the same memory.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

from rushlight.core.element_types import ADDRESS, F64, I64, Type
from rushlight.engine.language.control import call, define, finish, loop, when
from rushlight.engine.language.memory import Index, Pointer, Variable
from rushlight.engine.language.values import Value, index

REFUSED, OUT_OF_MEMORY = 1, 2
_Sizes = TypeVar("_Sizes", bound=NamedTuple)


class Grid:
    """Nested dimensions of a rank that is known only at run time; see `planning.loops.grid`."""

    def __init__(self, table: Pointer, operands: int) -> None:
        self._rank = table[0]
        self._dims = table + 1
        self._operands = operands
        self.end = self._dims + self._rank * (operands + 1)

    def offsets(self, position: Value) -> list[Value]:
        """Each operand's offset at a position in row-major order."""
        totals = [Variable(0) for _ in range(self._operands)]
        rest = Variable(position)
        for level in loop(self._rank):
            dim = self._dims + level * (self._operands + 1)
            step = rest.value % dim[0]
            rest.value //= dim[0]
            for operand, total in enumerate(totals, 1):
                total.value += step * dim[operand]
        return [total.value for total in totals]


class Task:
    def __init__(self) -> None:
        frame, sizes, self.begin, self.end = define(I64, ADDRESS, ADDRESS, I64, I64)
        self._frame = Pointer(I64, frame)
        self._sizes = Pointer(I64, sizes)
        self._scratch: list[Value] = []

    def _next(self, type: Type) -> Value:
        value = self._frame.cast(type).load()
        self._frame += 1
        return value

    def pointer(self, type: Type) -> Pointer:
        """The next tensor's element [0, …, 0]. One past the last operand reads as null."""
        return Pointer(type, self._next(ADDRESS))

    def remaining_pointers(self) -> Pointer:
        """The addresses of the tensors not yet read, to be indexed at run time."""
        return self._frame.cast(ADDRESS)

    def number(self, kind: type) -> Value:
        """The next Python number: a float as f64, an int or a bool as i64."""
        return self._next(F64 if kind is float else I64)

    def size(self) -> Value:
        return self.sizes(1)[0]

    def sizes(self, count: int) -> list[Value]:
        table = self.table(count)
        return [table[at] for at in range(count)]

    def read(self, record: type[_Sizes]) -> _Sizes:
        """The next sizes, as the named tuple in which the planner gave them."""
        return record._make(self.sizes(len(record._fields)))

    def table(self, count: Index) -> Pointer:
        """The next `count` sizes, to be indexed at run time."""
        start = self._sizes
        self._sizes += count
        return start

    def grid(self, operands: int) -> Grid:
        grid = Grid(self._sizes, operands)
        self._sizes = grid.end
        return grid

    def items(self) -> Iterator[Value]:
        return loop(self.begin, self.end)

    def scratch(self, type: Type, count: Index) -> Pointer:
        """Aligned, uninitialised space for this thread. Ask for it outside any loop or branch."""
        block = call("malloc", ADDRESS, index(count) * type.bytes + 64)
        with when(block == 0):
            self.leave(OUT_OF_MEMORY)
        self._scratch.append(block)
        return Pointer(type, ((block.to(I64) + 63) & -64).to(ADDRESS))

    def refuse_if(self, condition: Value) -> None:
        """Stop, and have the launch call its `refused` handler, which raises the error."""
        with when(condition):
            self.leave(REFUSED)

    def leave(self, status: Index = 0) -> None:
        for block in self._scratch:
            call("free", None, block)
        finish(index(status))


def entry(kernel: Callable[..., None], *parameters: Any) -> None:
    task = Task()
    kernel(task, *parameters)
    task.leave()
