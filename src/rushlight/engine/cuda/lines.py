"""The frame of a kernel that walks each line of an [outer, length, inner] tensor an element at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from operator import add
from typing import Any

from rushlight.core.element_types import F64, Type
from rushlight.core.plans import Launch
from rushlight.engine.cuda.launch import BLOCK, BUSY, bind
from rushlight.engine.cuda.reduce import Running
from rushlight.engine.cuda.thread import WARP, State, Thread, as_tuple, divided
from rushlight.engine.language.values import Value
from rushlight.engine.runtime.program import Call


class Lines:
    def __init__(self, thread: Thread) -> None:
        self.thread = thread
        self.length, self.inner = thread.sizes(2)

    def items(self) -> Iterator[Value]:
        for item in self.thread.items():
            outer, column = divided(item, self.inner)
            self.origin = outer * self.length * self.inner + column
            yield item

    def steps(self) -> Iterator[Value]:
        """The offsets of this thread's share of the line; `position` is the place in it."""
        for self.position in self.thread.share(0, self.length):  # noqa: B020
            yield self.origin + self.position * self.inner

    def fold(self, term: Callable[[Value], Any], combine: Any, *start: tuple[Type, float]) -> State:
        running = Running(start, combine)
        for at in self.steps():
            running.absorb(*as_tuple(term(at)))
        return self.thread.across_team(running.state, combine)

    def sum(self, term: Callable[[Value], Value]) -> Value:
        return self.fold(term, add, (F64, 0))[0]

    def means(self, terms: Callable[[Value], tuple[Value, Value]]) -> list[Value]:
        totals = self.fold(terms, lambda a, b, c, d: (a + c, b + d), (F64, 0), (F64, 0))
        return [total / self.length.to(F64) for total in totals]


def by_lines(
    call: Call, kernel: tuple[Any, ...], outer: int, length: int, inner: int, refused: Any = None
) -> Launch:
    """A warp takes a line, unless neighbouring lines are adjacent or it would be mostly idle."""
    team = WARP if inner < WARP <= 2 * length else 1
    items = outer * inner if length else 0
    if team == WARP and length >= 8 * BLOCK and items * WARP < BUSY:  # too few warps to fill a GPU
        team = BLOCK
    return bind(call, kernel, [length, inner], items=items, team=team, refused=refused)
