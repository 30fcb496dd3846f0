"""Applies a pointwise formula to each block of a kernel's result, while that is in the cache.

A kernel only reports the blocks that it has finished. The formula is compiled on its own, so the
kernel, which takes far longer to compile, is the very one that eager calls use.
"""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from rushlight.core.dtypes import dtype
from rushlight.core.element_types import ADDRESS, I64, U32
from rushlight.core.plans import Launch
from rushlight.engine.cpu.launch import bind, binding_of
from rushlight.engine.cpu.map.kernels import (
    CONSTANT,
    CONTIGUOUS,
    Access,
    Stream,
    as_tuple,
    lanes_for,
)
from rushlight.engine.cpu.task import Task, entry
from rushlight.engine.language import jit
from rushlight.engine.language.control import call, loop, repeat, vectors, when
from rushlight.engine.language.memory import Index, Pointer, Variable, stack
from rushlight.engine.language.values import Value, index, select, smaller
from rushlight.engine.planning.loops import Dim, by_stride, dims_of, merged
from rushlight.engine.planning.pointwise import stored_as
from rushlight.engine.runtime import runner
from rushlight.engine.runtime.program import Call, Program, Step, spread
from rushlight.engine.runtime.tracing import program_of

_Kernel = TypeVar("_Kernel", bound=Callable[..., None])
_Block = namedtuple("_Block", "start rows pitch length")  # starts the formula's frame
_Parts = namedtuple("_Parts", "kernel kernel_sizes formula kernel_words formula_words")
_CODE, _FRAME, _SIZES = -3, -2, -1  # the formula's, which lie just before the kernel's frame
_SHORTEST_LINE = 16  # of an operand that repeats; shorter ones leave vectors part empty
_INTERLEAVED_COST = 3  # from which two vectors hide each other's latency
_LONG_LINES = 8  # such a formula needs lines so many times as long, as it waits at the end of each
_MOST_COST = 7  # a longer formula is quicker in a loop of its own, which interleaves more
_NANOSECONDS_PER_ELEMENT = 0.03
_reporting: set[Any] = set()


def reporting(kernel: _Kernel) -> _Kernel:
    """Marks a kernel that gives `Finished.report` each element of its first result, once."""
    _reporting.add(kernel)
    return kernel


class Finished:
    """Make it before reading any of the task's pointers."""

    def __init__(self, task: Task) -> None:
        self._frame = task.remaining_pointers()
        self.is_wanted: Value = task.end < 0  # that is how `_with_formula` asks
        task.end = abs(task.end)

    def report(self, corner: Pointer, rows: Index, pitch: Index, length: Value) -> None:
        """Runs of adjacent elements, `pitch` apart. Call it only `when` it `is_wanted`."""
        frame = self._frame
        start = (corner.address.to(I64) - frame[0].to(I64)) // corner.type.bytes
        for at, word in enumerate(_Block(start, rows, pitch, length)):
            Pointer(I64, frame[_FRAME])[at] = index(word)
        call(frame[_CODE], I64, frame[_FRAME], frame[_SIZES], index(0), index(1))


def _with_formula(task: Task) -> None:
    """Deals the launch's arguments out to the kernel's frame and the formula's."""
    given, parts = task.remaining_pointers(), task.read(_Parts)

    def fill(frame: Pointer, count: Value) -> None:
        origins = task.table(count)
        for at in loop(count):
            frame[at] = given[origins[at]]

    kernel = stack(ADDRESS, parts.kernel_words + (1 - _CODE)) + -_CODE
    formula = stack(ADDRESS, parts.formula_words + len(_Block._fields))
    fill(kernel, parts.kernel_words)
    fill(formula + len(_Block._fields), parts.formula_words)
    kernel[parts.kernel_words] = index(0).to(ADDRESS)
    kernel[_CODE], kernel[_FRAME] = parts.formula.to(ADDRESS), formula.address
    kernel[_SIZES] = task.table(0).address
    sizes = parts.kernel_sizes.to(ADDRESS)
    status = call(parts.kernel.to(ADDRESS), I64, kernel.address, sizes, task.begin, -task.end)
    with when(status != 0):
        task.leave(status)


def apply_to_block(
    task: Task,
    formula: Callable[..., Any],
    results: tuple[Access, ...],
    operands: tuple[Access, ...],
    alike: tuple[bool, ...],
    interleaved: bool,
) -> None:
    """The result is sheets of lines. Operands that aren't `alike` it have strides of their own."""
    block = _Block(*(task.number(int) for _ in _Block._fields))
    written, read = ([Stream(task, each) for each in group] for group in (results, operands))
    lanes, one = lanes_for(results + operands) * (1 + interleaved), index(1)
    height, width = (each.to(U32) for each in task.sizes(2))  # narrow divisions are quicker
    strides = [None if is_alike else task.sizes(3) for is_alike in alike]

    def pieces(start: Value, length: Value) -> Iterator[tuple[Value, Value, list[Value]]]:
        """Each part of a run that keeps to one line: its start, its length, the operands' starts."""
        if all(alike):
            yield start, length, [start] * len(alike)
            return
        position = Variable(start)
        with repeat() as leave_if:
            first = position.value
            line, column = first.to(U32) // width, first.to(U32) % width
            place = [each.to(I64) for each in (line // height, line % height, column)]
            size = smaller((width - column).to(I64), start + length - first)
            yield first, size, [first if own is None else _dot(own, place) for own in strides]
            position.value = first + size
            leave_if(position.value >= start + length)

    is_one_run = block.pitch == block.length
    length = select(is_one_run, block.rows, 1) * block.length
    for row in loop(select(is_one_run, 1, block.rows)):
        for start, size, offsets in pieces(block.start + row * block.pitch, length):
            readers = [
                each.reader(index(0) if _is_still(each, same) else offset, one, lanes)
                for each, offset, same in zip(read, offsets, alike, strict=True)
            ]
            for at, count in vectors(size, lanes):
                values = as_tuple(formula(*(reader(at, count) for reader in readers)))
                for stream, value in zip(written, values, strict=True):
                    stream.write(start, one, at, value.broadcast(lanes), count)


def _is_still(stream: Stream, is_alike: bool) -> bool:
    return is_alike and stream.access.step == CONSTANT


def _dot(strides: Sequence[Value], place: Sequence[Value]) -> Value:
    return strides[0] * place[0] + strides[1] * place[1] + strides[2] * place[2]


def _formula_kernel(
    pointwise: Call, formula: Callable[..., Any], computed: Sequence[dtype], cost: float
) -> tuple[tuple[Any, ...], list[int]] | None:
    """`apply_to_block` and its sizes, if the operands lie so that it can read them."""
    first, count = pointwise.results[0], len(pointwise.results)
    everything = (*pointwise.results, *pointwise.operands)
    dims = merged(by_stride(dims_of(first.shape, everything)))
    if not 0 < len(dims) <= 3 or first.numel >= 1 << 32 or cost > _MOST_COST:
        return None
    if dims[-1].size < _SHORTEST_LINE * (_LONG_LINES if cost >= _INTERLEAVED_COST else 1):
        return None
    dims = [Dim(1, (0,) * len(everything))] * (3 - len(dims)) + dims
    strides = [*zip(*(dim.strides for dim in dims), strict=True)]
    if len({*strides[:count]}) > 1 or any(each[-1] not in (0, 1) for each in strides):
        return None
    stored = [each.dtype.element for each in pointwise.results]
    results = tuple(Access(each, each, CONTIGUOUS) for each in stored)
    operands = tuple(
        Access(stored_as(operand), to.element, CONTIGUOUS if own[-1] else CONSTANT)
        for operand, to, own in zip(pointwise.operands, computed, strides[count:], strict=True)
    )
    alike = tuple(own == strides[0] or not any(own) for own in strides[count:])
    sizes = [dims[1].size, dims[2].size]
    for own, is_alike in zip(strides[count:], alike, strict=True):
        sizes += () if is_alike else own
    return (apply_to_block, formula, results, operands, alike, cost >= _INTERLEAVED_COST), sizes


def _reporting_step(program: Program) -> Step | None:
    """The last step, if it makes all of the program's results and reports on the first."""
    last = program.steps[-1]
    action = last.action
    reports = action.kind == "kernel" and any(part in _reporting for part in action.recipe[:2])
    return last if reports and last.results == program.outputs else None


def is_possible(
    first: Launch, pointwise: Call, formula: Any, computed: Sequence[dtype], cost: float
) -> bool:
    """Whether `attached` can do this. It compiles nothing."""
    is_readable = _formula_kernel(pointwise, formula, computed, cost) is not None
    return is_readable and _reporting_step(program_of(first)) is not None


def attached(
    whole: Call,
    first: Launch,
    pointwise: Call,
    origins: Sequence[int],
    formula: Callable[..., Any],
    computed: Sequence[dtype],
    cost: float,
) -> Launch:
    """The launch `first` and then `map.elementwise`, as one call that is `whole` and in place.

    The results of `whole` start with those of `first`, and so do its operands. `origins` has the
    place among all its arguments of each result and operand of `pointwise`. Those results lie as
    the first's first does, if perhaps in another shape, and share no memory with what it reads.
    """
    program = program_of(first)
    last, found = _reporting_step(program), _formula_kernel(pointwise, formula, computed, cost)
    assert last is not None
    assert found is not None
    (kernel, sizes), inner = found, binding_of(last.action.run)
    written, made = len(whole.results), len(last.action.call.results)
    # The kernel's own operands follow the launch's, as earlier steps may have made them.
    own = last.action.call.operands
    arguments = len(whole.arguments)
    in_kernel = [*range(made), *range(arguments, arguments + len(own))]
    code = jit.address_of(entry, *kernel)
    parts = _Parts(inner.code, inner.sizes, code, len(in_kernel), len(origins))
    launch = bind(
        whole._replace(operands=[*whole.operands, *own]),
        (_with_formula,),
        [*parts, *in_kernel, *origins, *sizes],
        items=inner.items,
        nanoseconds=inner.nanoseconds + whole.results[0].numel * cost * _NANOSECONDS_PER_ELEMENT,
        kept=last.action.run,
    )

    def moved(place: int) -> int:
        return place + (written if place < len(program.inputs) else arguments)

    def moved_all(places: Any) -> Any:
        return moved(places) if isinstance(places, int) else tuple(map(moved, spread(places)))

    steps = [
        Step(action, moved_all(operands), moved_all(results))
        for action, operands, results in program.steps[:-1]
    ]
    action = program_of(launch).steps[0].action
    steps.append(Step(action, (*range(arguments), *moved_all(last.operands)), ()))
    constants = {moved(place): value for place, value in program.constants.items()}
    return runner.bind(Program(whole.arguments, constants, steps, 0))
