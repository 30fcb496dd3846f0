"""Plans pointwise formulas and copies."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from rushlight.core.dtypes import dtype, widened
from rushlight.core.element_types import F64, I64
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.engine.cpu.launch import bind, seen_as
from rushlight.engine.cpu.map import kernels, short_rows
from rushlight.engine.cpu.map.kernels import CONSTANT, CONTIGUOUS, STRIDED, Access
from rushlight.engine.formulas.reductions import unchanged
from rushlight.engine.language.jit import host
from rushlight.engine.planning import pointwise as formulas
from rushlight.engine.planning.loops import Dim, by_stride, grid, innermost, merged
from rushlight.engine.planning.pointwise import Types
from rushlight.engine.runtime.program import Call

_TILE_ELEMENTS = 4096
_STREAMED_BYTES = 30 << 20  # of a result, where the call moves twice as much in all
_TRANSPOSING_COLUMNS = 64
_SQUARES_COLUMNS = 512
_PAGE = 4096
_SHORT_ROW, _LONG_ROW = 8, 256
MANY = 2048  # elements; fewer do not repay compiling a specialised loop
_MANY_ROWS = 64
_NANOSECONDS_PER_ROW = 4
_NANOSECONDS_PER_BYTE = 0.012
# A plain pointwise op's cost. Routines that only move data use it too, to share a tensor alike.
NANOSECONDS_PER_RESULT_BYTE = 3 * _NANOSECONDS_PER_BYTE
_CROSSING_ROWS = 512
_SHORTEST_STREAM = 512
_EFFORT = {STRIDED: 4, kernels.CROSSING: 3, **dict.fromkeys(kernels.EVERY.values(), 3)}


def step_of(stride: int, size: int) -> str:
    return CONSTANT if stride == 0 else CONTIGUOUS if stride == 1 or size == 1 else STRIDED


def operand_step(stride: int, size: int) -> str:
    """As `step_of`, with the quicker ways to read many elements that some strides allow."""
    if stride == -1:
        return kernels.REVERSED
    is_listed = stride <= max(kernels.EVERY) and stride in kernels.EVERY  # a look-up pins a symbol
    thinned = is_listed and size >= _SHORT_ROW // 2 and host().has_masks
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
        may_overwrite: bool = False,
    ) -> Launch:
        rows, columns, count = self.rows, self.columns, len(self.call.results)
        outer = [*self.outer]
        layers = innermost(outer, len(self.types))
        depth = max(_TILE_ELEMENTS // max(min(height, rows.size) * width, 1), 1)
        tiles = [dim.padded(after=3) for dim in outer]
        tiles += [layers.blocks(depth, 0, 0, 1), rows.blocks(height, 0, 1, 0)]
        tiles.append(columns.blocks(width, 1, 0, 0))
        sizes = [*kernels.Sizes(columns.size, rows.size, width, height, layers.size, depth)]
        sizes += (*columns.strides, *rows.strides, *layers.strides)
        accesses = tuple(self.accesses(steps))
        moving = [
            (each.computed.widened.bytes, each.step) for each in accesses if each.step != CONSTANT
        ]
        moved = sum([size * _EFFORT.get(step, 1) for size, step in moving])
        # All plain ops count as binary, so that they share out a tensor alike or not at all.
        # Otherwise its halves would move between the cores' caches from one op to the next.
        plain = 3 * max(moving)[0] if moving else 0
        per_element = max(moved * self.cost, plain) * _NANOSECONDS_PER_BYTE
        per_element += _NANOSECONDS_PER_ROW / max(width, _SHORT_ROW)
        return bind(
            self.call,
            (*kernel[:2], accesses[:count], accesses[count:], *kernel[2:]),
            [*sizes, *grid(tiles), *more],
            items=math.prod(dim.size for dim in tiles),
            nanoseconds=self.elements * per_element,
            elementwise=True,
            may_overwrite=tuple(range(len(self.call.operands))) if may_overwrite else (),
        )


def _in_bundles(
    call: Call, formula: Any, dims: list[Dim], types: Types, cost: float
) -> Launch | None:
    """Several short rows to a vector, if every operand's share of them lies close together."""
    if not host().has_masks or any(computed.bytes > 8 for _, computed in types):
        return None
    loops, count = merged(by_stride(dims)), len(call.results)
    lanes = kernels.lanes_for([Access(*pair, kernels.PICKED) for pair in types], host())
    if not (found := short_rows.best(loops, count, lanes)):
        return None
    nest = _Nest(call, dims, types, cost)
    *nest.outer, nest.rows = loops[: -found.depth]
    width = math.prod(dim.size for dim in loops[-found.depth :])
    nest.columns = Dim(width, (0,) * len(types))
    height = max(_TILE_ELEMENTS // (width * found.rows), 1) * found.rows
    kernel = (kernels.apply_to_bundles, formula, found.windows)
    return nest.bind(kernel, found.steps, height, width, found.sizes(nest.rows.size))


def _in_squares(nest: _Nest, formula: Any, steps: Sequence[str], stored: int) -> Launch | None:
    """`stored` is the size of the widest crossing element."""
    is_short = nest.cost <= 1 and len(steps) <= 4 and STRIDED not in steps
    if not (is_short and host().has_masks):
        return None
    # Sixteen rows that are whole pages apart overfill a set of the cache; in huge results that is hidden.
    pitch = nest.rows.strides[0] * nest.types[0][0].bytes
    if stored < 8 and not pitch % _PAGE and nest.call.results[0].nbytes < _STREAMED_BYTES:
        return None
    longest = max(nest.rows.size, nest.columns.size)
    side = min(1 << (longest - 1).bit_length(), host().vector_bytes // stored, 16)
    width = min(_crossing_width(nest, _SQUARES_COLUMNS), nest.columns.size)
    kernel = (kernels.apply_to_squares, formula, side)
    return nest.bind(kernel, steps, _crossing_height(nest, width, side), width)


def _crossing_width(nest: _Nest, usual: int) -> int:
    """A tile with few rows can be wider."""
    return max(_TILE_ELEMENTS // max(nest.rows.size, 1) // usual, 1) * usual


def _crossing_height(nest: _Nest, width: int, side: int) -> int:
    height = max(_TILE_ELEMENTS // width, min(nest.rows.size // 8, _CROSSING_ROWS))
    return -(-height // side) * side


def _is_quicker_downward(nest: _Nest) -> bool:
    """Whether short rows would leave most lanes empty, or be read by slow, partial gathers."""
    rows, columns = nest.rows, nest.columns
    pairs = zip(columns.strides, rows.strides, strict=True)
    gathers = any(abs(along) > max(kernels.EVERY) and down != 1 for along, down in pairs)
    shortest = 2 * _SHORT_ROW if gathers else _SHORT_ROW // 2
    return columns.size < shortest and rows.size >= 2 * _SHORT_ROW


def _stalls(nest: _Nest, lanes: int) -> bool:
    """Whether rows are updated in place, and each one's last vector reaches into the next.

    Loading that row would have to wait until the masked store was done.
    """
    call, rows, columns = nest.call, nest.rows, nest.columns
    if not (call.in_place and call.results[0] in call.operands and columns.strides[0] == 1):
        return False
    many_rows = nest.elements >= _MANY_ROWS * columns.size
    return many_rows and rows.size > 1 and 0 < rows.strides[0] < -(-columns.size // lanes) * lanes


def _further_vectors(width: int, lanes: int, cost: float) -> int:
    """A formula made of others is a long line of instructions, each waiting for the one before."""
    for count in (4, 2) if cost >= 4 else (2,):
        if width >= 16 * count * lanes or not width % (count * lanes):
            return count - 1
    return 0


def _tiled(call: Call, formula: Any, dims: list[Dim], types: Types, cost: float = 1) -> Launch:
    nest, count = _Nest(call, dims, types, cost), len(call.results)
    many = nest.elements >= MANY
    short = many and nest.columns.size <= 2 * _SHORT_ROW
    if short and (launch := _in_bundles(call, formula, dims, types, cost)):
        return launch
    widest = _crossing_width(nest, _TRANSPOSING_COLUMNS) if nest.crosses else _TILE_ELEMENTS
    if (short or nest.rows.size >= _MANY_ROWS) and _is_quicker_downward(nest):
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
        if launch := _in_squares(nest, formula, steps, stored):
            return launch
    width = max(min(widest, columns.size), 1)
    height = _crossing_height(nest, width, block) if block else _TILE_ELEMENTS // width
    moved = sum(getattr(each, "nbytes", 0) for each in (*call.results, *call.operands))
    large = not call.in_place and min(call.results[0].nbytes, moved // 2) >= _STREAMED_BYTES
    if large and columns.strides[0] == 1 and width >= _SHORTEST_STREAM:
        steps[0] = kernels.STREAMED
    lanes = kernels.lanes_for(nest.accesses(steps), host())
    # Two whole, narrow vectors beat a wide one under a mask, which would straddle cache lines.
    narrow = (short or STRIDED in steps) and cost <= 1 and 2 <= width < lanes
    narrow = narrow and nest.elements >= MANY // 4
    if not block and (narrow or _stalls(nest, lanes)) and width == columns.size < _LONG_ROW:
        early = min(lanes, 1 << width.bit_length() - 1)
        return nest.bind((kernels.apply, formula, False, 0, False, early), steps, height, width)
    overlaps = many and not (call.in_place or block) and lanes <= width == columns.size < _LONG_ROW
    unrolled = many and STRIDED not in steps and width >= 8 * lanes and not (block or overlaps)
    further: int = unrolled or (cost >= 3 and width >= _LONG_ROW)
    if getattr(formula, "is_composed", False) and cost >= 3 and not block:
        further, overlaps = _further_vectors(width, lanes, cost), False
    kernel = (kernels.apply, formula, further, block, overlaps)
    # Short rows may step back over what they have written, or would stall in place.
    return nest.bind(kernel, steps, height, width, may_overwrite=many and width >= _LONG_ROW)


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


def copier(name: str, result: Spec, view: Spec) -> Callable[..., Tensor]:
    """From a tensor, and perhaps a shift, to a copy of what `seen_as` shows there."""
    launch = copy(Call(name, [result], [view]))
    return lambda tensor, shift=0: launch(seen_as(view, tensor, shift))


def item(call: Call) -> Launch:
    """The one element of a real tensor, as a Python number."""
    number = F64 if call.results[0] is float else I64
    return bind(call, (kernels.read_one, call.operands[0].dtype.element, number))
