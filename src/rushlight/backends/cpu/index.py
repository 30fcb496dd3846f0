"""Plans reads and writes through index tensors."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import NoReturn

from rushlight.backends import Call
from rushlight.backends.cpu import threads
from rushlight.backends.cpu.launch import bind, nothing
from rushlight.backends.loops import Dim, by_stride, dims_of, grid, innermost, merged
from rushlight.compiler.types import UNSIGNED
from rushlight.compiler.values import Value, shuffle
from rushlight.core.plans import Launch
from rushlight.kernels.cpu import index as kernels
from rushlight.kernels.cpu.index import Combine, Layout
from rushlight.kernels.cpu.map import CONSTANT, CONTIGUOUS, STRIDED

Refused = Callable[..., NoReturn]
Bounds = Sequence[tuple[int, int]]  # the size and stride of each dimension that an index chooses in

_TILE_ELEMENTS = 4096
_NARROWEST_SHARE = 32  # columns; threads that split fewer would fight over cache lines
_CROSSING_COLUMNS = 32
_NARROW_ROW, _CACHED_BYTES = 3, 1 << 20
_SHORTEST_BATCH = 128  # the batched loop takes longer to compile
_BYTES_AHEAD, _MOST_ROWS_AHEAD = 2048, 32
_BYTES_PER_OWNER = 64  # shorter rows don't repay every owner reading every index
_NANOSECONDS_PER_LOOKUP, _NANOSECONDS_PER_BYTE = 0.8, 0.03


def _complex_product(a: Value, b: Value) -> Value:
    """Of vectors in which real and imaginary parts alternate."""
    lanes = range(a.lanes)
    straight = shuffle(a, [lane & ~1 for lane in lanes]) * b
    crossed = shuffle(a, [lane | 1 for lane in lanes]) * shuffle(b, [lane ^ 1 for lane in lanes])
    picks = [lane + a.lanes * (lane & 1) for lane in lanes]
    return shuffle(straight - crossed, picks, straight + crossed)


def _walk_along(columns: Dim, parts: int) -> tuple[bool, str]:
    """A Layout's `by_rows` and `step`."""
    values, table, *indices = columns.strides
    if table == parts and not any(indices):
        if values == parts:
            return True, CONTIGUOUS
        if values == 0 and parts == 1:
            return True, CONSTANT
    if not any(indices):
        return False, kernels.ONE_LOOKUP
    in_step = columns.size >= _SHORTEST_BATCH and {parts, values, *indices} == {1}
    return False, CONTIGUOUS if in_step else STRIDED


def _plan(
    call: Call,
    dims: list[Dim],
    bounds: Bounds,
    wraps: bool,
    refused: Refused,
    combine: Combine | None = None,
) -> Launch:
    """`dims` has the strides of the values, of the table, then of each index."""
    elements = math.prod(dim.size for dim in dims)
    if not elements:
        return nothing(call)
    dtype, writes = call.results[0].dtype, call.in_place
    element = dtype.element if combine else UNSIGNED[min(dtype.itemsize, 8)]
    parts, operands = dtype.itemsize // element.bytes, len(bounds) + 2
    loops = merged(Dim(size, (a * parts, b * parts, *rest)) for size, (a, b, *rest) in dims)
    columns, rows = innermost(loops, operands), innermost(loops, operands)
    by_rows, step = _walk_along(columns, parts)
    narrow = parts == 1 and columns.size <= _NARROW_ROW and call.results[0].nbytes <= _CACHED_BYTES
    if by_rows and combine and narrow:
        by_rows, step = False, kernels.ONE_LOOKUP  # a masked store would stall the next load
    indices = tuple(each.dtype.element for each in call.operands[1:])
    layout = Layout(element, parts, indices, wraps, by_rows, step)

    def is_ordered(dim: Dim) -> bool:  # two turns may write one place, so one thread takes them all
        return writes and not dim.strides[1]

    repeated = [dim for dim in loops if is_ordered(dim)]
    free = [dim.padded(after=3) for dim in loops if not is_ordered(dim)]
    width = columns.size if is_ordered(columns) else min(columns.size, _TILE_ELEMENTS)
    crosses = not writes and step == kernels.ONE_LOOKUP and abs(columns.strides[1]) >= 16
    if crosses and rows.size >= 16:
        width = min(width, _CROSSING_COLUMNS)  # the indices choose within a few cache lines
    height = max(rows.size if is_ordered(rows) else _TILE_ELEMENTS // width, 1)
    independent = math.prod(dim.size for dim in free) * -(-rows.size // height)
    owners, team = 1, threads.count()
    if writes and independent < team and not is_ordered(columns):
        if not by_rows:
            width = min(width, -(-columns.size // (team * _NARROWEST_SHARE)) * _NARROWEST_SHARE)
        elif most := min(team, width * dtype.itemsize // _BYTES_PER_OWNER):
            owners = 1 << most.bit_length() - 1
    lookups = elements * len(bounds) / (width / 2 if by_rows else 1)
    nanoseconds = lookups * _NANOSECONDS_PER_LOOKUP
    nanoseconds += elements * dtype.itemsize * _NANOSECONDS_PER_BYTE
    if elements <= _TILE_ELEMENTS:
        owners = 1
    tiles = [Dim(owners, (0,) * (operands + 2) + (1,)), *free]
    tiles += [rows.blocks(height, 0, 1, 0), columns.blocks(width, 1, 0, 0)][:: -1 if crosses else 1]
    ahead = min(_BYTES_AHEAD // (width * dtype.itemsize) + 1, _MOST_ROWS_AHEAD)
    sizes = [owners, ahead, *columns.strides, *rows.strides]
    sizes += [word for size, stride in bounds for word in (size, stride * parts)]
    sizes += [columns.size, rows.size, width, height, math.prod(dim.size for dim in repeated)]
    return bind(
        call,
        (kernels.scatter, layout, combine) if writes else (kernels.gather, layout),
        [*sizes, *grid(tiles), *grid(repeated)],
        items=math.prod(dim.size for dim in tiles),
        nanoseconds=nanoseconds,
        refused=refused,
    )


def gather(call: Call, dims: list[Dim], bounds: Bounds, wraps: bool, refused: Refused) -> Launch:
    """The result is the values; the operands are the table and the indices."""
    return _plan(call, by_stride(dims), bounds, wraps, refused)


def scatter(
    call: Call,
    dims: list[Dim],
    bounds: Bounds,
    wraps: bool,
    refused: Refused,
    combine: Combine | None,
) -> Launch:
    """The result is the table; the operands are the values and the indices.

    Each place receives its values in row-major order: as `combine(old, new)`, or else replaced.
    """
    if combine is operator.mul and call.results[0].dtype.is_complex:
        combine = _complex_product
    return _plan(call, dims, bounds, wraps, refused, combine)


def check(call: Call, low: int, high: int, refused: Refused) -> Launch:
    """Calls `refused` unless every element of the one operand lies in [low, high)."""
    (indices,) = call.operands
    loops = merged(by_stride(dim for dim in dims_of(indices.shape, [indices]) if dim.strides[0]))
    columns = innermost(loops, 1)
    tiles = [*(dim.padded(after=1) for dim in loops), columns.blocks(_TILE_ELEMENTS, 1)]
    return bind(
        call,
        (kernels.check, indices.dtype.element, columns.strides[0] not in (0, 1)),
        [low, high - low, columns.size, _TILE_ELEMENTS, columns.strides[0], *grid(tiles)],
        items=math.prod(dim.size for dim in tiles) if indices.numel else 0,
        nanoseconds=indices.numel * 0.1,
        refused=refused,
    )
