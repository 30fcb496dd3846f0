"""Plans pointwise formulas and copies."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from rushlight.backends import Call, formulas
from rushlight.backends.cpu.launch import bind
from rushlight.backends.formulas import Types
from rushlight.backends.loops import Dim, by_stride, grid, innermost, merged
from rushlight.compiler.jit import host
from rushlight.compiler.types import F64, I64
from rushlight.core.dtypes import dtype, widened
from rushlight.core.plans import Launch
from rushlight.kernels.cpu import map as kernels
from rushlight.kernels.cpu.map import CONSTANT, CONTIGUOUS, STRIDED, Access
from rushlight.kernels.reductions import unchanged

_TILE_ELEMENTS = 4096
_STREAMED_BYTES = 30 << 20  # of a result, where the call moves twice as much in all
_TRANSPOSING_COLUMNS = 64
_SHORT_ROW = 8
MANY = 2048  # elements; fewer do not repay compiling a specialised loop
_NANOSECONDS_PER_ROW = 4
_NANOSECONDS_PER_BYTE = 0.012
_CROSSING_ROWS = 512
_SHORTEST_STREAM = 512
_EFFORT = {STRIDED: 4, kernels.CROSSING: 3, **dict.fromkeys(kernels.EVERY.values(), 3)}


def step_of(stride: int, size: int) -> str:
    return CONSTANT if stride == 0 else CONTIGUOUS if stride == 1 or size == 1 else STRIDED


def operand_step(stride: int, size: int) -> str:
    """As `step_of`, with the quicker ways to read many elements that some strides allow."""
    if stride == -1:
        return kernels.REVERSED
    thinned = stride in kernels.EVERY and size >= _SHORT_ROW and host().has_masks
    return kernels.EVERY[stride] if thinned else step_of(stride, size)


class _Nest:
    """The loops of a map: tiles of rows and columns, and the loops around them."""

    def __init__(self, call: Call, dims: list[Dim], types: Types, cost: float) -> None:
        self.call, self.types, self.cost = call, types, cost
        self.elements = math.prod(dim.size for dim in dims)
        self.outer = merged(by_stride(dims))
        self.columns = innermost(self.outer, len(types))
        self.crosses = False
        for at, stride in enumerate(self.columns.strides):
            # An operand that lies the other way is read in square tiles, which stay in the cache.
            crossing = [dim for dim in self.outer if 0 < abs(dim.strides[at]) < abs(stride)]
            if crossing:
                self.outer.remove(nearest := min(crossing, key=lambda dim: abs(dim.strides[at])))
                self.outer.append(nearest)
                self.crosses = True
                break
        self.rows = innermost(self.outer, len(types))

    def accesses(self, steps: Sequence[str]) -> list[Access]:
        return [Access(*pair, step) for pair, step in zip(self.types, steps, strict=True)]

    def bind(
        self,
        kernel: tuple[Any, ...],
        steps: Sequence[str],
        height: int,
        width: int,
        more: Sequence[int] = (),
    ) -> Launch:
        rows, columns, count = self.rows, self.columns, len(self.call.results)
        tiles = [dim.padded(after=2) for dim in self.outer]
        tiles += [rows.blocks(height, 0, 1), columns.blocks(width, 1, 0)]
        sizes = [columns.size, rows.size, width, height, *columns.strides, *rows.strides]
        accesses = tuple(self.accesses(steps))
        moved = sum(each.computed.widened.bytes * _EFFORT.get(each.step, 1) for each in accesses)
        per_element = moved * _NANOSECONDS_PER_BYTE * self.cost
        per_element += _NANOSECONDS_PER_ROW / max(width, _SHORT_ROW)
        return bind(
            self.call,
            (*kernel[:2], accesses[:count], accesses[count:], *kernel[2:]),
            [*sizes, *grid(tiles), *more],
            items=math.prod(dim.size for dim in tiles),
            nanoseconds=self.elements * per_element,
            elementwise=True,
            lengths=(0, 2) if columns.size == self.call.results[0].numel else (),
        )


def _in_bundles(nest: _Nest, formula: Any) -> Launch | None:
    """Several short rows to a vector, if every operand's share of them lies close together."""
    width, count = nest.columns.size, len(nest.call.results)
    strides = [*zip(nest.rows.strides, nest.columns.strides, strict=True)]
    plain = {(width, 1): CONTIGUOUS, (0, 0): CONSTANT}
    steps = [plain.get(pair, kernels.PICKED) for pair in strides]
    if not host().has_masks or kernels.PICKED in steps[:count] or kernels.PICKED not in steps:
        return None
    lanes = kernels.lanes_for(nest.accesses(steps), host())
    picked = [pair for pair in strides if pair not in plain]
    bundle = lanes // width
    for down, along in picked:
        room = 2 * lanes - 1 - (width - 1) * abs(along)
        bundle = min(bundle, room // max(abs(down), 1) + 1)
    if bundle < 2 or any(computed.bytes > 8 for _, computed in nest.types):
        return None
    sizes = [bundle]
    for down, along in picked:
        places = [row * down + column * along for row in range(bundle) for column in range(width)]
        low = min(places)
        sizes += [low, max(places) - low + 1, *(place - low for place in places)]
        sizes += [0] * (lanes - len(places))
    height = _TILE_ELEMENTS // lanes * bundle
    return nest.bind((kernels.apply_to_bundles, formula), steps, height, width, sizes)


def _tiled(call: Call, formula: Any, dims: list[Dim], types: Types, cost: float = 1) -> Launch:
    nest, count = _Nest(call, dims, types, cost), len(call.results)
    many = nest.elements >= MANY
    short = nest.columns.size <= 2 * _SHORT_ROW <= nest.rows.size
    if many and short and (launch := _in_bundles(nest, formula)):
        return launch
    widest = _TRANSPOSING_COLUMNS if nest.crosses else _TILE_ELEMENTS
    if many and short and nest.columns.size < _SHORT_ROW // 2:
        nest.rows, nest.columns, widest = nest.columns, nest.rows, _TILE_ELEMENTS // 4
    rows, columns = nest.rows, nest.columns
    steps = [
        CONTIGUOUS
        if columns.size == 1
        else (operand_step if (at >= count if stride < 0 else many) else step_of)(
            stride, columns.size
        )
        for at, stride in enumerate(columns.strides)
    ]
    crossing = [
        at for at in range(count, len(steps)) if (steps[at], rows.strides[at]) == (STRIDED, 1)
    ]
    block = 0
    if many and crossing:
        stored = max(types[at][0].bytes for at in crossing)
        side = min(rows.size, columns.size, host().vector_bytes // stored, 16)
        block = 1 << side.bit_length() - 1 if side >= 4 and stored <= 8 else 0
    if block:
        widest = kernels.CROSSING_COLUMNS
        for at in crossing:
            steps[at] = kernels.CROSSING
    width = max(min(widest, columns.size), 1)
    height = _TILE_ELEMENTS // width
    if block:
        height = -(-max(height, min(rows.size // 8, _CROSSING_ROWS)) // block) * block
    moved = sum(getattr(each, "nbytes", 0) for each in (*call.results, *call.operands))
    large = not call.in_place and min(call.results[0].nbytes, moved // 2) >= _STREAMED_BYTES
    if large and columns.strides[0] == 1 and width >= _SHORTEST_STREAM:
        steps[0] = kernels.STREAMED
    overlaps = many and not (call.in_place or block) and width == columns.size < 256
    lanes = kernels.lanes_for(nest.accesses(steps), host())
    overlaps = overlaps and width >= lanes
    unrolled = many and STRIDED not in steps and width >= 8 * lanes and not (block or overlaps)
    kernel = (kernels.apply, formula, unrolled or (cost >= 3 and width >= 256), block, overlaps)
    return nest.bind(kernel, steps, height, width)


def elementwise(
    call: Call, formula: Callable[..., Any], computed: Sequence[dtype], cost: float = 1
) -> Launch:
    """`formula` of the operands, each converted to its dtype in `computed`.

    The results have one shape, to which the operands broadcast. `cost` is the formula's time
    relative to an addition's.
    """
    return formulas.as_kernel(_tiled, call, formula, computed, cost)


def copy(call: Call) -> Launch:
    """The one operand, a tensor or a number, broadcast and converted into the one result."""
    launch = formulas.as_plain_copy(_tiled, call)
    return launch or elementwise(call, unchanged, [widened(call.results[0].dtype)])


def item(call: Call) -> Launch:
    """The one element of a real tensor, as a Python number."""
    number = F64 if call.results[0] is float else I64
    return bind(call, (kernels.read_one, call.operands[0].dtype.element, number))
