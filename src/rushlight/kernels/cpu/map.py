"""The loop of pointwise ops and copies."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rushlight.compiler.builder import target
from rushlight.compiler.control import loop, vectors
from rushlight.compiler.memory import Pointer
from rushlight.compiler.types import BOOL, F32, Type
from rushlight.compiler.values import Value, shuffle, smaller
from rushlight.kernels.cpu.task import Task

# How an operand moves along the vectorised dimension.
CONTIGUOUS, CONSTANT, STRIDED = "contiguous", "constant", "strided"
REVERSED = "reversed"  # an operand of stride -1
STREAMED = "streamed"  # a contiguous, aligned result that is too large for the caches


class Access(NamedTuple):
    """How a kernel reaches one operand or result."""

    stored: Type | type  # `float` or `int` for a Python number
    computed: Type  # what its values are converted to, before any widening
    step: str


class Stream:
    """An operand or a result, a vector at a time."""

    def __init__(self, task: Task, access: Access) -> None:
        self.access = access
        self.source: Pointer | Value
        if isinstance(access.stored, Type):
            self.source = task.pointer(access.stored)
        else:
            self.source = self._convert(task.number(access.stored))

    def _convert(self, value: Value) -> Value:
        return value.to(self.access.computed).widen()

    def reader(self, offset: Value, stride: Value, lanes: int) -> Callable[..., Value]:
        """A function from a position and a `count` to that part of the run at `offset`."""
        source = self.source
        if isinstance(source, Value) or self.access.step == CONSTANT:
            value = source if isinstance(source, Value) else self._convert(source[offset])
            repeated = value.broadcast(lanes)
            return lambda at, count=None: repeated
        run = source + offset
        if self.access.step == CONTIGUOUS:
            return lambda at, count=None: self._convert((run + at).load(lanes, count))

        def read(at: Value, count: Value | None = None) -> Value:
            if self.access.step == REVERSED and count is None:
                backwards = (run + (1 - lanes - at)).load(lanes)
                return self._convert(shuffle(backwards, range(lanes)[::-1]))
            return self._convert((run + at * stride).load(lanes, count, stride))

        return read

    def write(self, offset: Value, stride: Value, at: Value, value: Value, count: Any) -> None:
        assert isinstance(self.source, Pointer)
        if self.access.step == STREAMED and count is None:
            (self.source + (offset + at)).stream(value)
        elif self.access.step in (CONTIGUOUS, STREAMED):
            (self.source + (offset + at)).store(value, count)
        else:
            (self.source + (offset + at * stride)).store(value, count, stride)


def lanes_for(accesses: Sequence[Access], *also: Type) -> int:
    types = [BOOL, *also]
    for access in accesses:
        types += [access.computed, access.stored if isinstance(access.stored, Type) else BOOL]
        if access.step in (STRIDED, REVERSED):  # each lane costs an instruction
            types.append(F32)
    return target().lanes(*types)


def as_tuple(values: Any) -> tuple[Value, ...]:
    return values if isinstance(values, tuple) else (values,)


def apply(
    task: Task,
    formula: Callable[..., Any],
    results: tuple[Access, ...],
    operands: tuple[Access, ...],
    interleaved: bool = False,
) -> None:
    """An item is a tile of rows and columns; vectors run along the columns.

    `interleaved` works on two registers at once, which hides the latency of a long formula.
    """
    streams = [Stream(task, access) for access in results + operands]
    lanes = lanes_for(results + operands) * (1 + interleaved)
    columns, rows, tile_columns, tile_rows = task.sizes(4)
    column_strides, row_strides = task.sizes(len(streams)), task.sizes(len(streams))
    tiles = task.grid(len(streams) + 2)
    for item in task.items():
        *corners, first_column, first_row = tiles.offsets(item)
        width = smaller(tile_columns, columns - first_column)
        for row in loop(smaller(tile_rows, rows - first_row)):
            runs = [
                (stream, corner + row * down, along)
                for stream, corner, down, along in zip(
                    streams, corners, row_strides, column_strides, strict=True
                )
            ]
            readers = [each.reader(at, step, lanes) for each, at, step in runs[len(results) :]]
            for at, count in vectors(width, lanes):
                values = as_tuple(formula(*(read(at, count) for read in readers)))
                for (stream, offset, along), value in zip(
                    runs[: len(results)], values, strict=True
                ):
                    stream.write(offset, along, at, value.broadcast(lanes), count)


def read_one(task: Task, stored: Type, number: Type) -> None:
    task.pointer(number).store(task.pointer(stored).load())
