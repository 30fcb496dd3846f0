"""Softmax and layer norm. An item is one line of a tensor that lies as [outer, length, inner]."""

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
from rushlight.engine.cuda.thread import WARP, Held, State, Thread, as_tuple, divided
from rushlight.engine.formulas.maths import exp, log, sqrt
from rushlight.engine.language.control import loop, when
from rushlight.engine.language.values import Value, constant, fma, larger, smaller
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
        return self.thread.across_warp(running.state, combine)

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


class _Standardiser:
    """Takes the mean off in two steps, so that rounding it loses nothing."""

    def __init__(self, type: Type, mean: Value, variance: Value, eps: Value) -> None:
        self.centre, self.scale = mean.to(type), 1 / sqrt((variance + eps).to(type))
        self.rest = (mean - self.centre.to(F64)).to(type)

    def __call__(self, x: Value) -> Value:
        return (x - self.centre - self.rest) * self.scale


def normalise(thread: Thread, stored: Type, held: tuple[Held, Held], centred: bool) -> None:
    """Normalises each row, with a weight and a bias for each column."""
    type = stored.widened
    out, means, variances = (thread.pointer(each) for each in (stored, F64, F64))
    x, weight, bias = (thread.reader(each, type) for each in (stored, *held))
    eps, lines = thread.number(float), Lines(thread)
    for row in lines.items():
        origin = x(lines.origin).to(F64) if centred else constant(F64, 0)

        def deviations(at: Value, origin: Value = origin) -> tuple[Value, Value]:
            distance = x(at).to(F64) - origin
            return distance if centred else distance.like(0), distance * distance

        offset, square = lines.means(deviations)
        mean, variance = origin + offset, larger(0, square - offset * offset)
        with when(thread.lane == 0):
            means[row], variances[row] = mean, variance
        unit = _Standardiser(type, mean, variance, eps)
        for at in lines.steps():
            out[at] = fma(unit(x(at)), weight(lines.position), bias(lines.position))


def input_gradient(thread: Thread, stored: Type, held: Held, centred: bool) -> None:
    type, out = stored.widened, thread.pointer(stored)
    grad, x, weight = (thread.reader(each, type) for each in (stored, stored, held))
    means, variances, eps = thread.pointer(F64), thread.pointer(F64), thread.number(float)
    lines = Lines(thread)
    for row in lines.items():
        unit = _Standardiser(type, means[row], variances[row], eps)

        def pulls(at: Value, unit: _Standardiser = unit) -> tuple[Value, Value]:
            pull = grad(at) * weight(lines.position)
            return pull, pull * unit(x(at))

        level, along = (each.to(type) for each in lines.means(pulls))
        for at in lines.steps():
            pull = pulls(at)[0] - level if centred else pulls(at)[0]
            out[at] = (pull - unit(x(at)) * along) * unit.scale


def parameter_gradients(thread: Thread, stored: Type) -> None:
    """An item is one column of a block of rows."""
    type = stored.widened
    of_weight, of_bias = thread.pointer(type), thread.pointer(type)
    grad, x = thread.reader(stored, type), thread.reader(stored, type)
    means, variances, eps = thread.pointer(F64), thread.pointer(F64), thread.number(float)
    length, block, rows = thread.sizes(3)
    for item in thread.items():
        number, column = divided(item, length)
        sums = Running(((F64, 0), (F64, 0)), lambda a, b, c, d: (a + c, b + d))
        for row in loop(number * block, smaller((number + 1) * block, rows)):
            at, unit = row * length + column, _Standardiser(type, means[row], variances[row], eps)
            sums.absorb(grad(at) * unit(x(at)), grad(at))
        of_weight[item], of_bias[item] = sums.state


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
