"""Plans reads and writes through index tensors."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NoReturn

from rushlight.core.element_types import UNSIGNED, Type
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec
from rushlight.engine.cpu import threads
from rushlight.engine.cpu.index import kernels
from rushlight.engine.cpu.index.kernels import CheckSizes, Combine, Cut, Layout, Sizes
from rushlight.engine.cpu.launch import bind, nothing
from rushlight.engine.cpu.map.plan import step_of
from rushlight.engine.language.jit import host
from rushlight.engine.language.values import Value, shuffle
from rushlight.engine.planning.loops import Dim, by_stride, dims_of, grid, innermost, merged
from rushlight.engine.runtime.program import Call
from rushlight.engine.runtime.tracing import composed

Refused = Callable[..., NoReturn]
Bounds = Sequence[tuple[int, int]]  # the size and stride of each dimension that an index chooses in

_TILE_ELEMENTS = 4096
_NARROWEST_SHARE = 32  # columns; threads that split fewer would fight over cache lines
_CROSSING_COLUMNS = 32
_CACHED_BYTES = 1 << 19
_SHORT_ROW = 16
_EXACT_CELL, _LONGEST_CELL_BYTES = 4, 128
_PREFETCHED_ROW_BYTES = 512  # shorter rows are read sooner than they could be listed
_MANY = 512  # lookups; fewer do not repay compiling the unrolled loop
_BYTES_AHEAD, _MOST_ROWS_AHEAD = 2048, 32
_BYTES_PER_OWNER = 64  # shorter rows don't repay every owner reading every index
_FEW_INDICES = 1024  # each thread can check them all, which saves a launch
_UNRAVELLING = 5  # plain lookups take as long
_NANOSECONDS_PER_LOOKUP, _NANOSECONDS_PER_BYTE = 0.6, 0.03


def _complex_product(a: Value, b: Value) -> Value:
    """Of vectors in which real and imaginary parts alternate."""
    lanes = range(a.lanes)
    straight = shuffle(a, [lane & ~1 for lane in lanes]) * b
    crossed = shuffle(a, [lane | 1 for lane in lanes]) * shuffle(b, [lane ^ 1 for lane in lanes])
    picks = [lane + a.lanes * (lane & 1) for lane in lanes]
    return shuffle(straight - crossed, picks, straight + crossed)


class _Nest:
    """The loops of a gather or a scatter: cells, tiles of them, and the loops around those.

    Each Dim has the strides of the values, of the table, then of each index.
    """

    def __init__(
        self, call: Call, indices: Sequence[Spec], dims: list[Dim], element: Type, writes: bool
    ) -> None:
        self.call, self.indices, self.element, self.writes = call, indices, element, writes
        self.operands = len(indices) + 2
        self.parts = self.cell = parts = call.results[0].dtype.itemsize // element.bytes
        self.loops = merged(
            Dim(size, (a * parts, b * parts, *rest)) for size, (a, b, *rest) in dims
        )
        self.lookups = math.prod(dim.size for dim in dims)
        self.columns = innermost(self.loops, self.operands)
        values, table, *moving = self.columns.strides
        self.fills = values == 0 and parts == 1
        whole_rows = table == parts and not any(moving) and (values == parts or self.fills)
        self.fills = self.fills and whole_rows
        row_bytes = self.columns.size * parts * element.bytes if whole_rows else 0
        self.long_cells = not writes and _LONGEST_CELL_BYTES <= row_bytes < _PREFETCHED_ROW_BYTES
        if whole_rows and (row_bytes < _LONGEST_CELL_BYTES or self.long_cells):
            self.cell, self.lookups = self.columns.size * parts, self.lookups // self.columns.size
            self.columns, whole_rows = innermost(self.loops, self.operands), False
        self.rows = innermost(self.loops, self.operands)
        self.by_rows, self.unrolls = whole_rows, self.lookups >= _MANY and not whole_rows
        self.unrolls = self.unrolls and not self.long_cells
        narrow = self.unrolls and self.columns.size < _SHORT_ROW <= self.rows.size
        # Going down rows whose pitch divides a page, each read would wait for an earlier write.
        narrow = narrow and not (writes and self.rows.strides[1] * element.bytes % 512 == 0)
        if narrow and not any(self.rows.strides[2:]) and not self.is_ordered(self.rows):
            self.rows, self.columns = self.columns, self.rows

    def is_ordered(self, dim: Dim) -> bool:
        """Whether two turns may write one place, so that one thread must take them all."""
        return self.writes and not dim.strides[1]

    def layout(self, bounds: Bounds, wraps: bool) -> Layout:
        lanes = self.cell if self.cell <= _EXACT_CELL else 1 << self.cell.bit_length() - 1
        lanes = host().vector_bytes // self.element.bytes if self.long_cells else lanes
        indices = tuple(each.dtype.element for each in self.indices)
        strides = *self.columns.strides, *(stride * self.parts for _, stride in bounds)
        steps = tuple(step_of(stride, 2) for stride in strides if self.unrolls)
        cells = self.element, self.parts, lanes, lanes < self.cell, self.long_cells
        return Layout(*cells, self.by_rows, self.fills, indices, wraps, self.call.in_place, steps)

    def tile(self) -> tuple[int, int, int, bool]:
        """Its height and width, its number of owners, and whether tiles go down before across."""
        rows, columns, ordered = self.rows, self.columns, self.is_ordered
        most = _TILE_ELEMENTS // (self.cell if self.long_cells else min(self.cell, 4))
        width = columns.size if ordered(columns) else min(columns.size, most)
        lines = not (self.by_rows or any(columns.strides[2:]))
        crosses = lines and not self.writes and abs(columns.strides[1]) >= 16 <= rows.size
        if crosses:
            width = min(width, _CROSSING_COLUMNS)  # the indices choose within a few cache lines
        elif lines and rows.size < _SHORT_ROW and not ordered(columns):
            width = min(width, most // rows.size)  # so that the rows share cached lines
        height = rows.size if ordered(rows) else max(most // width, 1)
        independent = math.prod(dim.size for dim in self.loops if not ordered(dim))
        owners, team = 1, threads.count()
        alone = independent * -(-rows.size // height) < team and not ordered(columns)
        if self.writes and alone and self.lookups > _TILE_ELEMENTS:
            if self.by_rows:
                shares = width * self.parts * self.element.bytes // _BYTES_PER_OWNER
                owners = 1 << max(min(team, shares), 1).bit_length() - 1
            else:
                width = min(width, -(-columns.size // (team * _NARROWEST_SHARE)) * _NARROWEST_SHARE)
        return height, width, owners, crosses


def _plan(
    call: Call,
    dims: list[Dim],
    bounds: Bounds,
    wraps: bool,
    refused: Refused,
    guarded: bool,
    flat: bool,
    writes: bool = False,
    combine: Combine | None = None,
    scale: Combine | None = None,
) -> Launch:
    elements = math.prod(dim.size for dim in dims)
    if not elements:
        return nothing(call)
    dtype, indices = call.results[0].dtype, call.operands[-len(bounds) :]
    element = dtype.element if combine else UNSIGNED[min(dtype.itemsize, 8)]
    nest = _Nest(call, indices, dims, element, writes)
    rows, columns, layout = nest.rows, nest.columns, nest.layout(bounds, wraps)
    height, width, owners, crosses = nest.tile()
    repeated = [dim for dim in nest.loops if nest.is_ordered(dim)]
    tiles = [Dim(owners, (0,) * (nest.operands + 2) + (1,))]
    tiles += [dim.padded(after=3) for dim in nest.loops if not nest.is_ordered(dim)]
    # Going down first keeps a large table's lines cached, but threads then share every result row.
    turn = -1 if crosses and call.operands[0].nbytes > _CACHED_BYTES else 1
    tiles += [rows.blocks(height, 0, 1, 0), columns.blocks(width, 1, 0, 0)][::turn]
    items = math.prod(dim.size for dim in tiles)
    ahead = min(_BYTES_AHEAD // (width * dtype.itemsize) + 1, _MOST_ROWS_AHEAD)
    sizes = [*Sizes(owners, ahead, nest.cell - layout.lanes), *columns.strides, *rows.strides]
    sizes += [word for size, stride in bounds for word in (size, stride * nest.parts)]
    if flat:
        table = call.results[0] if writes else call.operands[0]
        layout = layout._replace(steps=(), unravels=True)
        sizes += _carries(table)
    checks_itself = guarded and all(
        (items <= 2 or index.numel <= _FEW_INDICES) and not index.first and _is_run(index)
        for index in indices
    )
    if call.in_place:
        sizes += [(index.last + 1) * checks_itself for index in indices]
    sizes += Cut(columns.size, rows.size, width, height, math.prod(dim.size for dim in repeated))
    lookups = (
        nest.lookups * (_UNRAVELLING if flat else len(bounds)) / (width / 2 if nest.by_rows else 1)
    )
    launch = bind(
        call,
        (kernels.scatter, layout, combine, scale) if writes else (kernels.gather, layout),
        [*sizes, *grid(tiles), *grid(repeated)],
        items=items,
        nanoseconds=lookups * _NANOSECONDS_PER_LOOKUP
        + elements * dtype.itemsize * _NANOSECONDS_PER_BYTE,
        refused=refused,
    )
    return (
        _guarded(launch, call, bounds, wraps, refused) if guarded and not checks_itself else launch
    )


def _carries(table: Spec) -> list[int]:
    """The innermost stride, the number of outer dimensions, and each one's period and jump."""
    dims = merged(dims_of(table.shape, [table]))[::-1]
    sizes, period = [dims[0].strides[0], len(dims) - 1], 1
    for inner, outer in pairwise(dims):
        period *= inner.size
        sizes += period, outer.strides[0] - inner.size * inner.strides[0]
    return sizes


def _distinct_loops(index: Spec) -> list[Dim]:
    return merged(by_stride(dim for dim in dims_of(index.shape, [index]) if dim.strides[0]))


def _is_run(index: Spec) -> bool:
    """Whether the index shows every element between its first and its last."""
    return index.contiguous or all(dim.strides == (1,) for dim in _distinct_loops(index))


def _guarded(launch: Launch, call: Call, bounds: Bounds, wraps: bool, refused: Refused) -> Launch:
    """`launch`, after a pass over each index that sees whether it is in range."""

    def guard(at: int, size: int) -> Launch:
        index = call.arguments[at]
        loops, low = _distinct_loops(index), -size if wraps else 0
        columns = innermost(loops, 1)
        tiles = [*(dim.padded(after=1) for dim in loops), columns.blocks(_TILE_ELEMENTS, 1)]
        return bind(
            Call(call.name, [], call.arguments),  # all of which `refused` needs
            (kernels.check, index.dtype.element, columns.strides[0] not in (0, 1)),
            CheckSizes(at, low, size - low, columns.size, _TILE_ELEMENTS, columns.strides[0]),
            loops=tiles,
            nanoseconds=columns.size * math.prod(dim.size for dim in loops) * 0.1,
            refused=refused,
        )

    first = len(call.arguments) - len(bounds)
    guards = [guard(at, size) for at, (size, _) in enumerate(bounds, first)]

    def run(*arguments: Any) -> Any:
        for check in guards:
            check(*arguments)
        return launch(*arguments)

    return composed(call, run)


def gather(
    call: Call, dims: list[Dim], bounds: Bounds, wraps: bool, refused: Refused, flat: bool = False
) -> Launch:
    """The result is the values; the operands are the table and the indices."""
    return _plan(call, by_stride(dims), bounds, wraps, refused, call.in_place, flat)


gather_into = gather  # in place, where an index out of range leaves the result as it was


def scatter(
    call: Call,
    dims: list[Dim],
    bounds: Bounds,
    wraps: bool,
    refused: Refused,
    combine: Combine | None,
    guarded: bool,
    flat: bool = False,
) -> Launch:
    """The result is the table; the operands are the values and the indices.

    Each place receives its values in row-major order: as `combine(old, new)`, or else replaced.
    If `guarded`, an index out of range leaves the table as it was.
    """
    product = _complex_product if call.results[0].dtype.is_complex else operator.mul
    combine = product if combine is operator.mul else combine
    scale = product if len(call.operands) > 1 + len(bounds) else None

    def reach(dim: Dim) -> int:
        jumps = [jump for step, (_, jump) in zip(dim.strides[2:], bounds, strict=True) if step]
        return sum(map(abs, (*dim.strides, *jumps)))

    # Near loops go inside, but those that may meet a place again keep their order.
    dims = [dim for dim in dims if dim.size != 1]
    ordered = iter([dim for dim in dims if not dim.strides[1]])
    dims = [dim if dim.strides[1] else next(ordered) for dim in sorted(dims, key=reach)[::-1]]
    return _plan(call, dims, bounds, wraps, refused, guarded, flat, True, combine, scale)


scaled_scatter = scatter  # with a 0-dim factor for the values before the indices

# One index counts the elements in row-major order, in a table that is not contiguous.
take, put = partial(gather, flat=True), partial(scatter, flat=True)
