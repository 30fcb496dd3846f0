"""The two loops of reductions: vectors along the reduced elements, or across the results."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rushlight.compiler.control import loop, repeat, vectors, when
from rushlight.compiler.memory import Variable, first_lanes, stack
from rushlight.compiler.types import I64, Type
from rushlight.compiler.values import Value, constant, halves, iota, select, smaller
from rushlight.kernels.cpu.map import Access, Stream, as_tuple, lanes_for
from rushlight.kernels.cpu.task import Task
from rushlight.kernels.reductions import Reduction

_ROWS = 4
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
        with repeat() as leave_if:
            leave_if(position.value >= last)
            number, begin = Variable(0), Variable(0)
            with when(position.value > 0):  # spares short rows two divisions
                number.value, begin.value = position.value // self.run, position.value % self.run
            origin = position.value - begin.value
            end = smaller(self.run, last - origin)
            starts = zip(self.offsets, self.run_grid.offsets(number.value), strict=True)
            yield origin, [item + run for item, run in starts], begin.value, end
            position.value = origin + end

    def neutral(self) -> State:
        return [constant(type, number, self.lanes) for type, number in self.start]

    def term(self, elements: Sequence[Value], position: Value) -> State:
        values = as_tuple(self.reduction.term(*elements)) + (position,) * self.reduction.indexed
        pairs = zip(values, self.start, strict=True)
        return [value.to(type).broadcast(self.lanes) for value, (type, _) in pairs]

    def combine(self, left: State, right: State) -> State:
        return as_tuple(self.reduction.combine(*left, *right))

    def write(self, state: State, at: Value, count: Value | None) -> None:
        values = as_tuple(self.reduction.finish(self.count, *state))
        places = zip(self.results, self.result_offsets, self.result_strides, values, strict=True)
        for result, offset, stride, value in places:
            result.write(offset, stride, at, value, count)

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

    def absorb(self, term: State) -> None:
        for variable, value in zip(self.variables, self.job.combine(self.state, term), strict=True):
            variable.value = value


def along(task: Task, *description: Any) -> None:
    job = _Job(task, *description)
    lanes = job.lanes
    unroll = 4 if len(job.start) == 1 else 1  # hides the latency of a short `combine`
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
                                registers.absorb(term(at + turn * lanes))
                        for registers in others:
                            main.absorb(registers.state)
                for at, count in vectors(end, lanes, unrolled):
                    values = term(at, count)
                    if count is not None:
                        pairs = zip(values, job.neutral(), strict=True)
                        values = [select(first_lanes(count, lanes), *pair) for pair in pairs]
                    main.absorb(values)
            state = main.state
            while state[0].lanes > 1:
                state = job.combine(*zip(*map(halves, state), strict=True))
            job.write(state, result, None)


def across(task: Task, *description: Any) -> None:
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
            grouped = end - ((end - begin) & (_ROWS - 1))
            for first, last, rows in ((begin, grouped, _ROWS), (grouped, end, 1)):
                for top in loop(first, last, rows):
                    steps = [top + row for row in range(rows)]
                    lines = [
                        job.readers(offsets, each, job.run_strides, job.kept_strides)
                        for each in steps
                    ]
                    for at, count in vectors(width, lanes):
                        state = load(at)
                        for step, readers in zip(steps, lines, strict=True):
                            elements = [read(at, count) for read in readers]
                            state = job.combine(state, job.term(elements, origin + step))
                        store(at, state)
        for at, count in vectors(width, lanes):
            job.write(load(at), at, count)
