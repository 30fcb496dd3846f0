"""Softmax, and the walk along one dimension of a contiguous tensor that others share with it."""

from __future__ import annotations

import math
from collections import namedtuple
from collections.abc import Callable, Iterator
from typing import Any

from rushlight.core.element_types import F64, I64, Type
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec
from rushlight.engine.cpu.launch import bind, seen_as
from rushlight.engine.cpu.map.plan import MANY, copier
from rushlight.engine.cpu.task import Task
from rushlight.engine.formulas.lanes import narrowed
from rushlight.engine.formulas.maths import exp, log
from rushlight.engine.language.control import loop, vectors
from rushlight.engine.language.jit import host
from rushlight.engine.language.memory import Pointer, Variable, first_lanes
from rushlight.engine.language.values import (
    Value,
    constant,
    fold,
    iota,
    larger,
    select,
    smaller,
)
from rushlight.engine.runtime.program import Call
from rushlight.engine.runtime.tracing import composed

Term = Callable[[Value, Value | None], Value]
_WIDE = 4  # vectors abreast, so that a step across lines uses several cache lines of each page
_TALL = 4096  # rows
LineSizes = namedtuple("LineSizes", "length inner blocks")


class Lines:
    """An item is one line with vectors along it, or else `lanes` neighbouring lines, one a lane."""

    def __init__(self, task: Task, across: bool, lanes: int) -> None:
        self.task, self.across, self.lanes = task, across, lanes
        self.sizes = task.read(LineSizes)

    def items(self) -> Iterator[Value]:
        sizes = self.sizes
        for item in self.task.items():
            if self.across:
                column = item % sizes.blocks * self.lanes
                self.origin = item // sizes.blocks * sizes.length * sizes.inner + column
                self.width = smaller(sizes.inner - column, self.lanes)
            else:
                self.origin = item * sizes.length
            yield item

    def steps(self) -> Iterator[tuple[Value, Value | None]]:
        """The offset and `count` of each vector; `position` holds where its lanes are in a line."""
        if self.across:
            for at in loop(self.sizes.length):
                self.position = at
                yield self.origin + at * self.sizes.inner, self.width
        else:
            for at, count in vectors(self.sizes.length, self.lanes):
                self.position = at + iota(I64, self.lanes)
                yield self.origin + at, count

    def reduce(
        self, term: Term, combine: Callable[[Value, Value], Value], type: Type, neutral: float
    ) -> Value:
        state = Variable(constant(type, neutral, self.lanes))
        for at, count in self.steps():
            value = term(at, count).to(type)
            if count is not None and not self.across:
                value = select(first_lanes(count, self.lanes), value, neutral)
            state.value = combine(state.value, value)
        return state.value if self.across else fold(state.value, combine)

    def sum(self, term: Term, type: Type) -> Value:
        return self.reduce(term, lambda a, b: a + b, type, 0)

    def reader(self, stored: Type) -> Term:
        """Reads the task's next tensor."""
        pointer = self.task.pointer(stored)
        return lambda at, count: (pointer + at).load(self.lanes, count).widen()


def softmax_kernel(
    task: Task, across: bool, lanes: int, stored: Type, logarithm: bool, summed: Type
) -> None:
    lines, type = Lines(task, across, lanes), stored.widened
    out, x, spare = task.pointer(stored), lines.reader(stored), None
    if stored is not type and not logarithm:  # the result is too narrow to keep the powers in
        spare = task.scratch(type, lines.sizes.length * (lanes if across else 1))

    def kept(at: Value) -> Pointer:
        if spare is None:
            return out + at
        return spare + (lines.position * lanes if across else at - lines.origin)

    for _ in lines.items():
        peak = lines.reduce(x, larger, type, type.lowest)

        def power(at: Value, count: Value | None, peak: Value = peak) -> Value:
            value = exp(x(at, count) - peak)
            if not logarithm:
                kept(at).store(value, count)
            return value

        total = lines.sum(power, summed).to(type)
        factor = log(total) if logarithm else 1 / total
        for at, count in lines.steps():
            if logarithm:
                result = x(at, count) - peak - factor
            else:
                result = kept(at).load(lanes, count) * factor
            (out + at).store(narrowed(result, stored), count)


def softmax_backward(
    task: Task, across: bool, lanes: int, stored: Type, logarithm: bool, summed: Type
) -> None:
    lines = Lines(task, across, lanes)
    out, grad, y = task.pointer(stored), lines.reader(stored), lines.reader(stored)
    term: Term = grad if logarithm else lambda at, count: grad(at, count) * y(at, count)
    for _ in lines.items():
        total = lines.sum(term, summed).to(stored.widened)
        for at, count in lines.steps():
            g, result = grad(at, count), y(at, count)
            found = g - exp(result) * total if logarithm else result * (g - total)
            (out + at).store(narrowed(found, stored), count)


def summed_as(stored: Type, terms: int, lanes: int) -> Type:
    """Up to 64 terms to a lane are too few to drift in single precision."""
    return stored.widened if terms <= 64 * lanes else F64


def lanes_along(lanes: int, length: int) -> int:
    """Two vectors a step hide each other's latency, where the line is long enough."""
    return 2 * lanes if length >= 8 * lanes else lanes


def bind_lines(
    call: Call, spec: Spec, dim: int, lanes: int, along: int, cost: float, *kernel: Any, **more: Any
) -> Launch:
    """`lanes` fill a register, `along` are used along a line, and `cost` is ns per element."""
    shape = spec.shape or (1,)
    length, inner = shape[dim], math.prod(shape[dim + 1 :])
    if inner == 1:
        lanes = along
    elif inner >= 2 * _WIDE * lanes:
        lanes *= _WIDE
    elif lanes < inner <= 2 * lanes:  # two threads would fight over each cache line
        lanes *= 2
    blocks = -(-inner // lanes)
    items = math.prod(shape[:dim]) * blocks if spec.numel else 0
    return bind(
        call,
        (kernel[0], inner != 1, lanes, *kernel[1:]),
        LineSizes(length, inner, blocks),
        items=items,
        nanoseconds=spec.numel * cost + items * 10,
        **more,
    )


def _turned(call: Call, dim: int, plan: Callable[[Call], Launch]) -> Launch:
    """Where few lines lie side by side, most lanes would be idle: make them rows and back."""
    (result,), shape = call.results, call.results[0].shape
    lines = result.viewed((math.prod(shape[:dim]), shape[dim], math.prod(shape[dim + 1 :])))
    across = lines.flipped()
    rows = across.fresh()
    turn, turn_back = copier(call.name, rows, across), copier(call.name, lines, rows.flipped())
    launch = plan(Call(call.name, [rows], [rows] * len(call.operands)))
    return composed(call, lambda *given: seen_as(result, turn_back(launch(*map(turn, given)))))


def softmax(call: Call, dim: int, logarithm: bool) -> Launch:
    """Of one operand; or of a gradient and the forward result, the gradient of the input."""
    stored = call.results[0].dtype.element
    kernel = softmax_kernel if len(call.operands) == 1 else softmax_backward
    lanes = host().lanes(stored)
    shape = call.results[0].shape or (1,)
    inner = math.prod(shape[dim + 1 :])
    narrow = inner <= lanes // 4 + 1 and shape[dim] >= 2 * lanes and math.prod(shape) >= MANY
    # Threads would share out a few vectors of each row, and each would fetch all its cache lines.
    tall = shape[dim] >= _TALL and math.prod(shape[:dim]) == 1
    if inner > 1 and (narrow or (tall and inner < 4 * lanes and inner % lanes)):
        return _turned(call, dim, lambda rows: softmax(rows, 2, logarithm))
    along = lanes_along(lanes, shape[dim])
    summed = summed_as(stored, shape[dim] // (along if inner == 1 else 1), 1)
    recipe = kernel, stored, logarithm, summed
    return bind_lines(call, call.results[0], dim, lanes, along, 0.3, *recipe, may_overwrite=(0,))
