"""The two loops of reductions: vectors along the reduced elements, or across the results."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rushlight.compiler.control import loop, repeat, vectors, when
from rushlight.compiler.memory import Variable, first_lanes, stack
from rushlight.compiler.types import I64, Type
from rushlight.compiler.values import Value, constant, halves, iota, select, shuffle, smaller
from rushlight.kernels.cpu.map import Access, Stream, as_tuple, lanes_for
from rushlight.kernels.cpu.task import Task
from rushlight.kernels.reductions import MIN_AND_MAX, Reduction

_ROWS = 4
_GROUP = 8  # short rows that are folded together
ACROSS_WIDTH = 4096  # results whose states one item keeps on the stack
State = Sequence[Value]


class _Job:
    """An item is up to `block` neighbouring results, over `part` of their reduced elements.

    The reduced elements lie in runs of `run` elements with one stride.
    """

    def __init__(
        self,
        task: Task,
        reduction: Reduction,
        start: tuple[tuple[Type, float], ...],
        results: tuple[Access, ...],
        operands: tuple[Access, ...],
    ) -> None:
        self.task, self.reduction, self.start = task, reduction, start
        self.results = [Stream(task, access) for access in results]
        self.operands = [Stream(task, access) for access in operands]
        self.lanes = min(lanes_for(operands), 32)
        self.count, self.total, self.part, self.run, self.kept, self.block = task.sizes(6)
        self.result_strides = task.sizes(len(results))
        self.kept_strides, self.run_strides = task.sizes(len(operands)), task.sizes(len(operands))
        self.run_grid = task.grid(len(operands))
        self.item_grid = task.grid(len(results) + len(operands) + 2)

    def items(self) -> Iterator[Value]:
        """Enter each item, and yield its number of results."""
        for item in self.task.items():
            *offsets, first_result, self.first = self.item_grid.offsets(item)
            self.result_offsets = offsets[: len(self.results)]
            self.offsets = offsets[len(self.results) :]
            yield smaller(self.block, self.kept - first_result)

    def runs(self) -> Iterator[tuple[Value, list[Value], Value, Value]]:
        """Each run of the item's part: its position, the operands' offsets, and its bounds."""
        position, last = Variable(self.first), smaller(self.first + self.part, self.total)
        number, begin = Variable(0), Variable(0)
        with when(position.value > 0):  # spares short rows two divisions
            number.value, begin.value = position.value // self.run, position.value % self.run
        with repeat() as leave_if:
            leave_if(position.value >= last)
            origin = position.value - begin.value
            end = smaller(self.run, last - origin)
            starts = zip(self.offsets, self.run_grid.offsets(number.value), strict=True)
            yield origin, [item + run for item, run in starts], begin.value, end
            position.value, number.value, begin.value = origin + end, number.value + 1, 0

    def neutral(self) -> State:
        return [constant(type, number, self.lanes) for type, number in self.start]

    def term(self, elements: Sequence[Value], position: Value) -> State:
        values = as_tuple(self.reduction.term(*elements)) + (position,) * self.reduction.indexed
        pairs = zip(values, self.start, strict=True)
        return [value.to(type).broadcast(self.lanes) for value, (type, _) in pairs]

    def combine(self, left: State, right: State) -> State:
        return as_tuple(self.reduction.combine(*left, *right))

    def fold(self, state: State, lanes: int) -> State:
        while state[0].lanes > lanes:
            state = self.combine(*zip(*map(halves, state), strict=True))
        return state

    def write(self, state: State, at: Value, count: Value | None) -> None:
        values = as_tuple(self.reduction.finish(self.count, *state))
        places = zip(self.results, self.result_offsets, self.result_strides, values, strict=True)
        for result, offset, stride, value in places:
            result.write(offset, stride, at, value, count)

    def prefetch(self, offsets: State, result: Value, at: Value) -> None:
        for operand, offset, stride in zip(self.operands, offsets, self.kept_strides, strict=True):
            operand.prefetch(offset + result * stride + at)

    def readers(
        self, offsets: State, steps: Value, strides: State, vector_strides: State
    ) -> list[Callable[..., Value]]:
        places = zip(self.operands, offsets, strides, vector_strides, strict=True)
        return [
            operand.reader(offset + steps * stride, along, self.lanes)
            for operand, offset, stride, along in places
        ]


class _Registers:
    def __init__(self, job: _Job) -> None:
        self.job = job
        self.variables = [Variable(value) for value in job.neutral()]

    @property
    def state(self) -> State:
        return [variable.value for variable in self.variables]

    def absorb(self, term: State, count: Value | None = None) -> None:
        if count is not None:
            pairs = zip(term, self.job.neutral(), strict=True)
            term = [select(first_lanes(count, self.job.lanes), *pair) for pair in pairs]
        for variable, value in zip(self.variables, self.job.combine(self.state, term), strict=True):
            variable.value = value


def along(task: Task, channels: int, long: bool, *description: Any) -> None:
    """Each result is `channels` neighbours, whose elements alternate in the runs.

    Only `long` runs repay the time that it takes to compile a faster loop.
    """
    job = _Job(task, *description)
    lanes = job.lanes
    # Several states side by side hide the latency of a short `combine`.
    simple = len(job.start) == 1 or job.reduction.combine is MIN_AND_MAX.combine
    unroll = 4 if long and simple else 1
    for width in job.items():
        for result in loop(width):
            main = _Registers(job)
            for origin, offsets, begin, end in job.runs():
                readers = job.readers(offsets, result, job.kept_strides, job.run_strides)

                def term(at: Value, count: Value | None = None) -> State:
                    elements = [read(at, count) for read in readers]  # noqa: B023
                    return job.term(elements, origin + at + iota(I64, lanes))  # noqa: B023

                unrolled = begin
                if unroll > 1:
                    unrolled = end - ((end - begin) & (unroll * lanes - 1))
                    with when(unrolled > begin):
                        others = [_Registers(job) for _ in range(unroll - 1)]
                        for at in loop(begin, unrolled, unroll * lanes):
                            for turn, registers in enumerate([main, *others]):
                                job.prefetch(offsets, result, at + turn * lanes)
                                registers.absorb(term(at + turn * lanes))
                        for registers in others:
                            main.absorb(registers.state)
                for at, count in vectors(end, lanes, unrolled):
                    if long and unroll == 1:
                        job.prefetch(offsets, result, at)
                    main.absorb(term(at, count), count)
            job.write(job.fold(main.state, channels), result, None)


def along_short_rows(task: Task, *description: Any) -> None:
    """As `along` where each result has one short run: a group of them share their last steps."""
    job = _Job(task, *description)
    lanes = job.lanes
    group = min(_GROUP, lanes)
    waiting = [stack(type, group * group) for type, _ in job.start]

    def merge(left: State, right: State) -> State:
        """One vector with the rows of both, in half as many lanes each."""
        evens, odds = (
            [shuffle(a, range(first, 2 * group, 2), b) for a, b in zip(left, right, strict=True)]
            for first in (0, 1)
        )
        return job.combine(evens, odds)

    for width in job.items():
        for first in loop(0, width, group):
            for row in loop(group):
                main, result = _Registers(job), smaller(first + row, width - 1)
                readers = job.readers(job.offsets, result, job.kept_strides, job.run_strides)
                for at, count in vectors(job.total, lanes):
                    job.prefetch(job.offsets, result, at)
                    elements = [read(at, count) for read in readers]
                    main.absorb(job.term(elements, at + iota(I64, lanes)), count)
                for place, value in zip(waiting, job.fold(main.state, group), strict=True):
                    (place + row * group).store(value)
            level: list[State] = [
                [(place + row * group).load(group) for place in waiting] for row in range(group)
            ]
            while len(level) > 1:
                level = [*map(merge, level[::2], level[1::2])]
            job.write(level[0], first, width - first)


def across(task: Task, long: bool, *description: Any) -> None:
    job = _Job(task, *description)
    lanes = job.lanes
    states = [stack(type, ACROSS_WIDTH) for type, _ in job.start]

    def load(at: Value) -> State:
        return [(state + at).load(lanes) for state in states]

    def store(at: Value, values: State) -> None:
        for state, value in zip(states, values, strict=True):
            (state + at).store(value)

    for width in job.items():
        for at in loop(0, width, lanes):
            store(at, job.neutral())
        for origin, offsets, begin, end in job.runs():
            # Several rows a pass: fewer trips to the states, and more streams for the prefetcher.
            grouped = end - ((end - begin) & (_ROWS - 1)) if long else begin
            for first, last, rows in [(begin, grouped, _ROWS)] * long + [(grouped, end, 1)]:
                for top in loop(first, last, rows):
                    steps = [top + row for row in range(rows)]
                    lines = [
                        job.readers(offsets, each, job.run_strides, job.kept_strides)
                        for each in steps
                    ]
                    for at, count in vectors(width, lanes):
                        terms = [
                            job.term([read(at, count) for read in readers], origin + step)
                            for step, readers in zip(steps, lines, strict=True)
                        ]
                        while len(terms) > 1:  # so that the state waits for one step only
                            terms = [*map(job.combine, terms[::2], terms[1::2])]
                        store(at, job.combine(load(at), terms[0]))
        for at, count in vectors(width, lanes):
            job.write(load(at), at, count)
