"""Reductions and scans. The order of their steps depends on shapes and strides alone."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight.compiler.control import loop, when
from rushlight.compiler.memory import Variable
from rushlight.compiler.types import Type
from rushlight.compiler.values import Value, constant, smaller
from rushlight.kernels.cuda.thread import Held, State, Thread, as_tuple, divided
from rushlight.kernels.reductions import Reduction

Start = tuple[tuple[Type, float], ...]


class Running:
    """The state of a reduction, as it takes in terms."""

    def __init__(self, start: Start, combine: Callable[..., Any]) -> None:
        self._variables = [Variable(constant(type, neutral)) for type, neutral in start]
        self._combine = combine

    @property
    def state(self) -> State:
        return [variable.value for variable in self._variables]

    @state.setter
    def state(self, values: State) -> None:
        for variable, value in zip(self._variables, values, strict=True):
            variable.value = value

    def absorb(self, *term: Value) -> None:
        state = self.state
        typed = [new.to(old.type) for new, old in zip(term, state, strict=True)]
        self.state = as_tuple(self._combine(*state, *typed))


def reduce(
    thread: Thread,
    reduction: Reduction,
    start: Start,
    results: tuple[Type, ...],
    operands: tuple[tuple[Held, Type], ...],
    ranks: tuple[int, int],
) -> None:
    """An item is one result over `part` of its `total` elements. Each part has results of its own."""
    targets = [thread.pointer(type) for type in results]
    readers = [thread.reader(*each) for each in operands]
    count, outputs, total, part = thread.sizes(4)
    kept, reduced = thread.grid(len(operands) + 1, ranks[0]), thread.grid(len(operands), ranks[1])
    for item in thread.items():
        number, output = divided(item, outputs)
        *origins, place = kept.offsets(output)
        running = Running(start, reduction.combine)
        for at in thread.share(number * part, smaller((number + 1) * part, total)):
            places = zip(readers, origins, reduced.offsets(at), strict=True)
            term = reduction.term(*(read(origin + offset) for read, origin, offset in places))
            running.absorb(*as_tuple(term), *[at] * reduction.indexed)
        state = thread.across_warp(running.state, reduction.combine)
        with when(thread.lane == 0):
            for target, value in zip(
                targets, as_tuple(reduction.finish(count, *state)), strict=True
            ):
                target[number * outputs + place] = value


def scan(
    thread: Thread,
    reduction: Reduction,
    start: Start,
    results: tuple[Type, ...],
    operands: tuple[tuple[Type, Type], ...],
    totals_only: bool,
    carries: bool,
) -> None:
    """An item is one part of a line, in tensors that lie as [outer, length, inner].

    totals_only: whether it stores just the state at its end, in [outer, parts, inner].
    carries: whether further operands of that shape hold the running state at each part's end.
    """
    targets = [thread.pointer(type) for type in results]
    readers = [thread.reader(*each) for each in operands]
    earlier = [thread.pointer(type) for type, _ in start if carries]
    length, inner, part, parts = thread.sizes(4)
    for item in thread.items():
        rest, column = divided(item, inner)
        outer, number = divided(rest, parts)
        running = Running(start, reduction.combine)
        if carries:
            with when(number > 0):
                running.state = [each[item - inner] for each in earlier]
        for at in loop(number * part, smaller((number + 1) * part, length)):
            offset = (outer * length + at) * inner + column
            running.absorb(*(read(offset) for read in readers), *[at] * reduction.indexed)
            if not totals_only:
                for target, value in zip(targets, running.state, strict=True):
                    target[offset] = value
        if totals_only:
            for target, value in zip(targets, running.state, strict=True):
                target[item] = value
