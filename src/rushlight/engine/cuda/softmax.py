"""Softmax, and the frame of any kernel whose item is one line of a tensor: [outer, length, inner]."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from operator import add
from typing import Any

from rushlight.core.element_types import F64, Type
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec
from rushlight.engine.cuda.launch import bind
from rushlight.engine.cuda.reduce import Running
from rushlight.engine.cuda.thread import WARP, State, Thread, as_tuple, divided
from rushlight.engine.formulas.maths import exp, log
from rushlight.engine.language.values import Value, larger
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


def softmax_kernel(thread: Thread, stored: Type, logarithm: bool) -> None:
    type, out, x = stored.widened, thread.pointer(stored), thread.reader(stored, stored)
    lines = Lines(thread)
    for _ in lines.items():
        (peak,) = lines.fold(x, larger, (type, type.lowest))
        total = lines.sum(lambda at: exp(x(at) - peak)).to(type)  # noqa: B023
        factor = log(total) if logarithm else 1 / total
        for at in lines.steps():
            out[at] = x(at) - peak - factor if logarithm else exp(x(at) - peak) * factor


def softmax_backward(thread: Thread, stored: Type, logarithm: bool) -> None:
    out = thread.pointer(stored)
    grad, y = thread.reader(stored, stored), thread.reader(stored, stored)
    lines = Lines(thread)
    for _ in lines.items():
        total = lines.sum(grad if logarithm else lambda at: grad(at) * y(at)).to(stored.widened)
        for at in lines.steps():
            out[at] = grad(at) - exp(y(at)) * total if logarithm else y(at) * (grad(at) - total)


def around(spec: Spec, dim: int) -> tuple[int, int, int]:
    shape = spec.shape or (1,)
    return math.prod(shape[:dim]), shape[dim], math.prod(shape[dim + 1 :])


def by_lines(
    call: Call, kernel: tuple[Any, ...], outer: int, length: int, inner: int, refused: Any = None
) -> Launch:
    """A warp takes a line, unless neighbouring lines are adjacent or it would be mostly idle."""
    team = WARP if inner < WARP <= 2 * length else 1
    items = outer * inner if length else 0
    return bind(call, kernel, [length, inner], items=items, team=team, refused=refused)


def softmax(call: Call, dim: int, logarithm: bool) -> Launch:
    """Of one operand; or of a gradient and the forward result, the gradient of the input."""
    (result,) = call.results
    kernel = softmax_kernel if len(call.operands) == 1 else softmax_backward
    return by_lines(call, (kernel, result.dtype.element, logarithm), *around(result, dim))
