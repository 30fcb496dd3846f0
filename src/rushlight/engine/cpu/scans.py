"""Running sums and their kin, and argmax."""

from __future__ import annotations

import math
from typing import Any

from rushlight.core.element_types import BOOL, F64, I32, I64, U8, Type
from rushlight.core.plans import Launch
from rushlight.core.shapes import Shape
from rushlight.core.spec import dense_strides
from rushlight.engine.cpu.launch import bind
from rushlight.engine.cpu.map.kernels import CONSTANT, STRIDED, Access, Stream, as_tuple
from rushlight.engine.cpu.map.plan import MANY, operand_step
from rushlight.engine.cpu.reduce.plan import reduce
from rushlight.engine.cpu.softmax import Lines, LineSizes, Term, bind_lines, lanes_along
from rushlight.engine.cpu.task import Task
from rushlight.engine.formulas.reductions import MAX_AT, Reduction
from rushlight.engine.formulas.statistics import COMPLEX_PRODUCT
from rushlight.engine.language.control import vectors
from rushlight.engine.language.jit import host
from rushlight.engine.language.memory import Variable
from rushlight.engine.language.values import (
    Value,
    constant,
    index,
    iota,
    larger,
    select,
    shuffle,
    smaller,
    transpose,
)
from rushlight.engine.planning.loops import Dim, by_stride, grid, merged
from rushlight.engine.runtime.program import Call

_HEAVY = 10  # a scan of such a cost waits on each step, so even two rows abreast pay
_LONGEST_CACHED_ROW = 1 << 20


def scan_kernel(
    task: Task,
    across: bool,
    lanes: int,
    reduction: Reduction,
    results: tuple[Type, ...],
    stored: Type,
    channels: int,
) -> None:
    """The running state of a reduction. Its `combine` always gets the earlier elements first.

    Along a line, `channels` scans may alternate.
    """
    lines = Lines(task, across, lanes)
    outs, x = [task.pointer(type) for type in results], lines.reader(stored)
    start = reduction.start(results[0].widened)
    for _ in lines.items():
        neutral = [constant(type, number, lanes) for type, number in start]
        # Shifting in +0.0 compiles to an instruction that waits for its last result; -0.0 doesn't.
        fillers = [constant(type, number or -0.0, lanes) for type, number in start]
        carried = [Variable(value) for value in neutral]
        for at, count in lines.steps():
            terms = [
                x(at, count).to(results[0]).widen(),
                lines.position.broadcast(lanes) // channels,
            ]
            state = tuple(term.to(type) for term, (type, _) in zip(terms, start, strict=False))
            distance = lanes if across else channels
            while distance < lanes:  # each round doubles the span that a lane has absorbed
                moved = [lanes] * distance + [*range(lanes - distance)]
                earlier = [shuffle(a, moved, b) for a, b in zip(state, fillers, strict=True)]
                state = as_tuple(reduction.combine(*earlier, *state))
                distance *= 2
            before = [variable.value for variable in carried]
            after = as_tuple(reduction.combine(*before, *state))
            for out, value in zip(outs, after, strict=True):
                (out + at).store(value, count)
            if not across:  # the last lane again, so that the next step waits for no shuffle
                ends = [lanes - channels + lane % channels for lane in range(lanes)]
                last = [shuffle(value, ends) for value in state]
                after = as_tuple(reduction.combine(*before, *last))
            for variable, value in zip(carried, after, strict=True):
                variable.value = value


def scan_rows(
    task: Task,
    lanes: int,
    spacing: int,
    reduction: Reduction,
    results: tuple[Type, ...],
    stored: Type,
) -> None:
    """As `scan_kernel`, one element after another: an item is `lanes` rows, turned so that each is a lane.

    `spacing` is the rows' length where that is so short that they are read all at once, or else 0.
    """
    outs, x = [task.pointer(type) for type in results], task.pointer(stored)
    length, height = task.sizes(2)
    start = reduction.start(results[0].widened)
    for item in task.items():
        origin, rows = item * lanes * length, smaller(height - item * lanes, lanes)
        carried = [Variable(constant(type, number, lanes)) for type, number in start]

        def advance(columns: list[Value], at: Value, carried: Any = carried) -> list[list[Value]]:
            """Each result's columns."""
            states = []
            for turn, column in enumerate(columns):
                terms = [column.to(stored).to(results[0]).widen(), (at + turn).broadcast(lanes)]
                state = [term.to(type) for term, (type, _) in zip(terms, start, strict=False)]
                states.append(
                    as_tuple(reduction.combine(*(each.value for each in carried), *state))
                )
                for variable, value in zip(carried, states[-1], strict=True):
                    variable.value = value
            return [[each[at].to(_movable(to)) for each in states] for at, to in enumerate(results)]

        if spacing:
            room = lanes * (spacing + spacing % 2)
            block = (x + origin).cast(_movable(stored)).load(room, rows * spacing)
            columns = [shuffle(block, range(at, lanes * spacing, spacing)) for at in range(spacing)]
            for out, done in zip(outs, advance(columns, index(0)), strict=True):
                (out + origin).cast(done[0].type).store(_interleaved(done), rows * spacing)
            continue
        # Spare lanes repeat the last row.
        starts = [origin + smaller(rows - 1, row) * length for row in range(lanes)]
        for at, count in vectors(length, lanes):
            tile = [(x + (row + at)).cast(_movable(stored)).load(lanes, count) for row in starts]
            for out, done in zip(outs, advance(transpose(tile), at), strict=True):
                for row, values in zip(starts, transpose(done), strict=True):
                    (out + (row + at)).cast(values.type).store(values, count)


def _movable(type: Type) -> Type:
    """Bools are quicker to move between lanes as bytes."""
    return U8 if type is BOOL else type


def _interleaved(columns: list[Value]) -> Value:
    lanes, count = columns[0].lanes, len(columns)
    first = shuffle(columns[0], range(2 * lanes), columns[1])
    second = shuffle(columns[min(2, count - 1)], range(2 * lanes), columns[-1])
    order = [column * lanes + lane for lane in range(lanes) for column in range(count)]
    return shuffle(first, order + [0] * (lanes * (count % 2)), second)


def complex_products_kernel(task: Task, across: bool, lanes: int, part: Type) -> None:
    """Running products. Offsets count complex elements, each of which is two of `part`."""
    lines, out, x = Lines(task, across, lanes), task.pointer(part), task.pointer(part)
    for _ in lines.items():
        carried = [Variable(constant(F64, number, lanes)) for number in (1, 0)]
        for at, count in lines.steps():
            parts = None if count is None else 2 * count
            both = (x + 2 * at).load(2 * lanes, parts).to(F64)
            factor = [shuffle(both, range(first, 2 * lanes, 2)) for first in (0, 1)]
            real, imaginary = COMPLEX_PRODUCT.combine(*(each.value for each in carried), *factor)
            carried[0].value, carried[1].value = real, imaginary
            order = [lane // 2 + lane % 2 * lanes for lane in range(2 * lanes)]
            (out + 2 * at).store(shuffle(real, order, imaginary), parts)


def locate_kernel(
    task: Task, lanes: int, access: Access, nested: bool, largest: bool, with_values: bool
) -> None:
    """Finds each row's extreme, then its place: two plain passes beat one that tracks indices.

    Rows are one stride apart unless `nested`, which costs each a division.
    """
    lines, type = Lines(task, False, lanes), access.computed.widened
    values = task.pointer(access.computed) if with_values else None
    indices, source = task.pointer(I64), Stream(task, access)
    (stride, down), rows = task.sizes(2), task.grid(2)
    better, worst = (larger, type.lowest) if largest else (smaller, type.highest)
    lines.origin = index(0)
    for item in task.items():
        start, row = rows.offsets(item) if nested else (item * down, item)
        x = source.reader(start, stride, lanes)
        peak = lines.reduce(x, lambda kept, new: better(new, kept), type, worst)

        def place(at: Value, count: Value | None, x: Term = x, peak: Value = peak) -> Value:
            value, position = x(at, count), at.to(I32) + iota(I32, lanes)
            found = select(value == peak, position, I32.highest)
            return select(value != value, position | I32.lowest, found)  # so NaN comes first

        first = (lines.reduce(place, smaller, I32, I32.highest) & I32.highest).to(I64)
        first = smaller(first, lines.sizes.length - 1)  # another thread may have changed the row
        indices[row] = first
        if values:
            values[row] = source.raw.cast(access.computed)[start + first * stride]


def scan(call: Call, dim: int, reduction: Reduction, cost: float = 1) -> Launch:
    """The reduction's state after each element, which is first converted to the result's dtype."""
    results = tuple(each.dtype.element for each in call.results)
    spec, stored, lanes = call.results[0], call.operands[0].dtype.element, host().lanes(F64)
    shape = spec.shape or (1,)
    length, inner = shape[dim], math.prod(shape[dim + 1 :])
    # float64 has no spare digits: only one by one do its running sums never step backwards.
    in_order, many, rows = results == (F64,), spec.numel >= MANY, spec.numel // max(length, 1)
    light = results == (I64,) and length > lanes
    fills = many and not light and rows >= (lanes // 2 if in_order else 2 * lanes)
    if inner == 1 and spec.numel and (fills or (in_order and cost >= _HEAVY and rows > 1)):
        spacing = length if 2 <= length <= 4 and host().has_masks else 0
        kernel = scan_rows, lanes, spacing, reduction, results, stored
        nanoseconds = spec.numel * 0.2 * cost
        return bind(call, kernel, [length, rows], items=-(-rows // lanes), nanoseconds=nanoseconds)
    scanning = scan_kernel, reduction, results, stored
    if inner == 2 < lanes <= length and not in_order:  # such as the parts of complex numbers
        pairs = spec.fresh(shape=[*shape[:dim], 2 * length])
        return bind_lines(call, pairs, dim, lanes, lanes, 0.3 * cost, *scanning, 2)
    along = 1 if in_order or length < lanes else lanes
    return bind_lines(call, spec, dim, lanes, along, 0.3 * cost, *scanning, 1)


def complex_products(call: Call, dim: int) -> Launch:
    (spec,) = call.results
    part = spec.dtype.to_real().element
    return bind_lines(call, spec, dim, host().lanes(F64) // 2, 1, 1, complex_products_kernel, part)


def locate(call: Call, reduction: Reduction, shape: Shape, dims: Shape, *options: Any) -> Launch:
    """As `reduce`, for the reductions that find the first extreme; quicker along dense rows."""
    (spec,) = call.operands
    line = merged(Dim(shape[dim], (spec.strides[dim],)) for dim in dims) or [Dim(1, (1,))]
    length, (stride,) = line[0]
    step = operand_step(stride, length)
    few = length <= 6 and spec.numel >= MANY
    if len(line) > 1 or step in (STRIDED, CONSTANT) or few or length > _LONGEST_CACHED_ROW:
        return reduce(call, reduction, shape, dims, *options)
    kept = [dim for dim in range(len(shape)) if dim not in dims]
    places = dense_strides(tuple(shape[dim] for dim in kept))
    loops = [Dim(shape[dim], (spec.strides[dim], at)) for dim, at in zip(kept, places, strict=True)]
    loops = merged(by_stride(loops))
    if loops and 0 < abs(loops[-1].strides[0]) < abs(stride) and length * abs(stride) > MANY:
        return reduce(call, reduction, shape, dims, *options)  # each row would be read apart
    stored, rows = spec.dtype.element, call.results[0].numel
    lanes = 4 if length <= 4 else lanes_along(host().lanes(stored, I32), length * (stride == 1))
    kernel = (locate_kernel, lanes, Access(stored, stored, step), len(loops) > 1)
    return bind(
        call,
        (*kernel, reduction.combine is MAX_AT.combine, len(call.results) == 2),
        [*LineSizes(length, 1, 1), stride, loops[0].strides[0] if loops else 0, *grid(loops)],
        items=rows,
        nanoseconds=rows * (length * abs(stride) * 0.1 + 5),
    )
