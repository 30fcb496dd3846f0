"""The two loops of reductions: vectors along the reduced elements, or across the results.

Widening every float32 would halve a sum's speed, so a few neighbours are first added pairwise as
they are. If that leaves anything but finite numbers, the work is done again without it.
"""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import add
from typing import Any

from rushlight.core.element_types import BOOL, F32, I8, I16, I32, I64, U8, Type
from rushlight.engine.cpu.map.kernels import Access, Stream, as_tuple, lanes_for
from rushlight.engine.cpu.task import Task
from rushlight.engine.formulas.lanes import any_lane
from rushlight.engine.formulas.reductions import SUM, Reduction
from rushlight.engine.language.control import loop, repeat, vectors, when
from rushlight.engine.language.memory import Variable, first_lanes, stack
from rushlight.engine.language.values import (
    Value,
    constant,
    halves,
    index,
    iota,
    select,
    shuffle,
    smaller,
)

_ABREAST = 4  # vectors in a step along a run
_NARROW = {F32: F32, BOOL: U8, U8: I16, I8: I16, I16: I32}
GROUP = 8  # short rows that are folded together
ACROSS_WIDTH = 4096  # results whose states one item keeps on the stack
State = Sequence[Value]
Sizes = namedtuple("Sizes", "divisor total part run kept block")


class _Job:
    """An item is up to `block` neighbouring results, over `part` of their reduced elements.

    The reduced elements lie in runs of `run` elements with one stride; so do `rows` of the runs.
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
        self.sizes = task.read(Sizes)
        self.result_strides = task.sizes(len(results))
        self.kept_strides, self.run_strides = task.sizes(len(operands)), task.sizes(len(operands))
        self.rows, *self.row_strides = task.sizes(1 + len(operands))
        self.run_grid = task.grid(len(operands))
        self.item_grid = task.grid(len(results) + len(operands) + 2)

    def items(self) -> Iterator[Value]:
        """Enter each item, and yield its number of results."""
        for item in self.task.items():
            *offsets, first_result, self.first = self.item_grid.offsets(item)
            self.result_offsets = offsets[: len(self.results)]
            self.offsets = offsets[len(self.results) :]
            yield smaller(self.sizes.block, self.sizes.kept - first_result)

    def runs(self) -> Iterator[tuple[Value, list[Value], Value, Value]]:
        """Each run of the item's part: its position, the operands' offsets, and its bounds."""
        position = Variable(self.first)
        last = smaller(self.first + self.sizes.part, self.sizes.total)
        sheet, row, begin = Variable(0), Variable(0), Variable(0)
        with when(position.value > 0):  # spares short rows the divisions
            number, begin.value = position.value // self.sizes.run, position.value % self.sizes.run
            sheet.value, row.value = number // self.rows, number % self.rows
        with repeat() as leave_if:
            leave_if(position.value >= last)
            corners = [*map(add, self.offsets, self.run_grid.offsets(sheet.value))]
            with repeat() as next_sheet_if:
                origin = position.value - begin.value
                end = smaller(self.sizes.run, last - origin)
                starts = zip(corners, self.row_strides, strict=True)
                yield origin, [at + row.value * step for at, step in starts], begin.value, end
                position.value, row.value, begin.value = origin + end, row.value + 1, 0
                next_sheet_if((row.value == self.rows) | (position.value >= last))
            sheet.value, row.value = sheet.value + 1, 0

    def neutral(self) -> State:
        return [constant(type, number, self.lanes) for type, number in self.start]

    def term(self, elements: Sequence[Value], position: Value) -> State:
        values = as_tuple(self.reduction.term(*elements)) + (position,) * self.reduction.indexed
        return [value.broadcast(self.lanes) for value in values]

    def widened(self, term: State) -> State:
        return [value.to(type) for value, (type, _) in zip(term, self.start, strict=True)]

    def narrow_type(self, term: State) -> Type | None:
        """In which a few terms may be added before they are widened."""
        return _NARROW.get(term[0].type) if self.reduction.combine is SUM.combine else None

    def joined(self, terms: list[State]) -> State:
        """The state of a power of two of terms."""
        narrow = self.narrow_type(terms[0])
        terms = [[term[0].to(narrow)] if narrow else self.widened(term) for term in terms]
        while len(terms) > 1:
            terms = [*map(self.combine, terms[::2], terms[1::2])]
        return self.widened(terms[0])

    def combine(self, left: State, right: State) -> State:
        return as_tuple(self.reduction.combine(*left, *right))

    def fold(self, state: State, lanes: int) -> State:
        while state[0].lanes > lanes:
            state = self.combine(*zip(*map(halves, state), strict=True))
        return state

    def write(self, state: State, at: Value, count: Value | None) -> None:
        values = as_tuple(self.reduction.finish(self.sizes.divisor, *state))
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
        term = self.job.widened(term)
        if count is not None:
            pairs = zip(term, self.job.neutral(), strict=True)
            term = [select(first_lanes(count, self.job.lanes), *pair) for pair in pairs]
        for variable, value in zip(self.variables, self.job.combine(self.state, term), strict=True):
            variable.value = value


def _not_finite(total: Value) -> Value:
    return any_lane(~(abs(total) < total.type.highest))


def _absorb_abreast(
    main: _Registers, term: Callable[[Value], State], begin: Value, end: Value, step: int
) -> Value:
    """Several terms a turn hide the latency of a short `combine`. Returns where it stopped."""
    job, rest = main.job, Variable(begin)
    if len(job.start) > 2 or job.reduction.indexed:
        return begin
    whole = end - ((end - begin) & (_ABREAST * step - 1))
    with when(whole > begin):
        abreast = [_Registers(job) for _ in range(_ABREAST)]
        for at in loop(begin, whole, _ABREAST * step):
            terms = [term(at + turn * step) for turn in range(_ABREAST)]
            if narrow := job.narrow_type(terms[0]):
                terms = [job.joined(terms)]
            for registers, each in zip(abreast, terms, strict=False):
                registers.absorb(each)
        total = job.joined([registers.state for registers in abreast[: len(terms)]])
        with when(~_not_finite(total[0]) if narrow is F32 else constant(BOOL, True)):
            main.absorb(total)
            rest.value = whole
    return rest.value


def _absorb_run(
    main: _Registers, long: bool, result: Value, origin: Value, offsets: State, *bounds: Value
) -> None:
    job, (begin, end) = main.job, bounds
    readers = job.readers(offsets, result, job.kept_strides, job.run_strides)

    def term(at: Value, count: Value | None = None) -> State:
        if long and count is None:
            job.prefetch(offsets, result, at)
        return job.term([read(at, count) for read in readers], origin + at + iota(I64, job.lanes))

    rest = _absorb_abreast(main, term, begin, end, job.lanes) if long else begin
    for at, count in vectors(end, job.lanes, rest):
        main.absorb(term(at, count), count)


def along(task: Task, channels: int, long: bool, *description: Any) -> None:
    """Each result is `channels` neighbours, whose elements alternate in the runs.

    Only `long` runs repay the time that it takes to compile a faster loop.
    """
    job = _Job(task, *description)
    for width in job.items():
        for result in loop(width):
            main = _Registers(job)
            for run in job.runs():
                _absorb_run(main, long, result, *run)
            job.write(job.fold(main.state, channels), result, None)


def along_short_rows(task: Task, long: bool, *description: Any) -> None:
    """As `along` where each result has one short run: a group of them share their last steps."""
    job = _Job(task, *description)
    lanes = job.lanes
    group = min(GROUP, lanes)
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
                _absorb_run(main, long, result, index(0), job.offsets, index(0), job.sizes.total)
                for place, value in zip(waiting, job.fold(main.state, group), strict=True):
                    (place + row * group).store(value)
            level: list[State] = [
                [(place + row * group).load(group) for place in waiting] for row in range(group)
            ]
            while len(level) > 1:
                level = [*map(merge, level[::2], level[1::2])]
            job.write(level[0], first, width - first)


def down(task: Task, long: bool, *description: Any) -> None:
    """As `across`, for one run of few or narrow rows: a vector of states stays in registers."""
    job = _Job(task, *description)

    def term(at: Value, count: Value | None, step: Value) -> State:
        readers = job.readers(job.offsets, step, job.run_strides, job.kept_strides)
        return job.term([read(at, count) for read in readers], step)

    for width in job.items():
        end = smaller(job.first + job.sizes.part, job.sizes.total)
        for at, count in vectors(width, job.lanes):
            main, row = _Registers(job), partial(term, at, count)
            for step in loop(
                _absorb_abreast(main, row, job.first, end, 1) if long else job.first, end
            ):
                main.absorb(row(step))
            job.write(main.state, at, count)


def across(task: Task, rows: int, *description: Any) -> None:
    """Several `rows` a pass mean fewer trips to the states, and more streams for the prefetcher."""
    job = _Job(task, *description)
    lanes = job.lanes
    states = [stack(type, ACROSS_WIDTH) for type, _ in job.start]
    # Only the vectors that overflowed are summed again, so none depends on an item's width.
    unfinished = stack(BOOL, ACROSS_WIDTH // lanes)

    def load(at: Value) -> State:
        return [(state + at).load(lanes) for state in states]

    def store(at: Value, values: State) -> None:
        for state, value in zip(states, values, strict=True):
            (state + at).store(value)

    def absorb(origin: Value, offsets: State, steps: State, width: Value) -> bool:
        """Returns whether the rows may have overflowed together."""
        lines = [job.readers(offsets, each, job.run_strides, job.kept_strides) for each in steps]
        for at, count in vectors(width, lanes):
            with when(unfinished[at // lanes] if len(steps) < rows else constant(BOOL, True)):
                terms = [
                    job.term([read(at, count) for read in readers], origin + step)
                    for step, readers in zip(steps, lines, strict=True)
                ]
                store(at, job.combine(load(at), job.joined(terms)))
        return job.narrow_type(terms[0]) is F32

    for width in job.items():
        singly, narrow = Variable(constant(BOOL, rows == 1)), False
        for at in loop(0, width, lanes):
            store(at, job.neutral())
            unfinished[at // lanes] = True
        with repeat() as leave_if:
            for origin, offsets, begin, end in job.runs():
                grouped = select(singly.value, begin, end - ((end - begin) & (rows - 1)))
                for top in loop(begin, grouped, rows) if rows > 1 else ():
                    narrow = absorb(origin, offsets, [top + row for row in range(rows)], width)
                for step in loop(grouped, end):
                    absorb(origin, offsets, [step], width)
            leave_if(singly.value)
            again = Variable(constant(BOOL, False))
            for at in loop(0, width, lanes) if narrow else ():
                unfinished[at // lanes] = overflowed = _not_finite(load(at)[0])
                with when(overflowed):
                    store(at, job.neutral())
                    again.value = True
            leave_if(~again.value)
            singly.value = True
        for at, count in vectors(width, lanes):
            job.write(load(at), at, count)
