"""Plans matrix products. Each element is summed in an order that depends on the shapes alone."""

from __future__ import annotations

import math
from typing import Any

from rushlight.backends import Call
from rushlight.backends.cpu.launch import bind
from rushlight.backends.cpu.reduce import reduce
from rushlight.backends.loops import Dim, grid, merged
from rushlight.compiler import jit
from rushlight.compiler.types import BF16, BF16_PAIR, F32
from rushlight.core.dtypes import widened
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec, dense_strides
from rushlight.kernels.cpu import matmul as kernels
from rushlight.kernels.cpu.matmul import FROM_ANYWHERE, FROM_COLUMNS, FROM_ROWS, IN_PLACE
from rushlight.kernels.reductions import SUM

_SLAB = 384  # of the depth; the left operand's share of a tile stays in the L1 cache
_PACKED_BYTES = 512 << 10  # of the right operand, for the L2 cache
_IN_PLACE_BYTES = 64 << 10
_THIN = 4
_SHALLOW_SLAB = 32  # rows of a right operand that is read once: so many streams can be prefetched
_WAITING_ROWS = 384  # of a 16-bit result, which are held in single precision
_SMALL_RESULT, _SHORTEST_PART = 1 << 14, 1024  # such a product is shared out along its depth
_SMALL_PRODUCT, _MANY_MATRICES = 1024, 32
_LONG_NANOSECONDS = 50_000  # shorter products don't repay compiling a kernel of their own
_NANOSECONDS_PER_BYTE = 0.0045  # of a multiply-add's operand
_ITEM_NANOSECONDS = 4000


def _evenly(size: int, most: int, unit: int) -> int:
    """The length of the fewest equal pieces no longer than `most`, in whole units."""
    pieces = max(-(-size // most), 1)
    return max(-(-size // (pieces * unit)), 1) * unit


def _blocks(
    rows: int, columns: int, widest: int, wanted: int, tile: kernels.Tile
) -> tuple[int, int]:
    """Halve a block until there are enough. Columns go first, as that packs nothing twice."""
    height, width = max(rows, 1), _evenly(columns, widest, tile.columns)
    while -(-rows // height) * -(-columns // width) < wanted:
        if width > tile.columns and 2 * width >= height:
            width = _evenly(width, -(-width // 2), tile.columns)
        elif height > 4 * tile.rows:
            height = _evenly(height, -(-height // 2), tile.rows)
        else:
            break
    return height, width


class _Loops:
    """The loops of a product, with the strides of the result, both operands and the bias."""

    def __init__(self, left: Spec, right: Spec, bias: Spec | None) -> None:
        *batch, height, depth = left.shape
        shape = (*batch, height, right.shape[-1])
        bias_strides = bias.strides if bias else (0,) * len(shape)
        table = [*zip(dense_strides(shape), left.strides, right.strides, bias_strides, strict=True)]
        rows = Dim(height, (table[-2][0], table[-2][1], 0, table[-2][3]))
        self.stacks = merged([*map(Dim, batch, table), rows])  # rows with one right operand join up
        joins = self.stacks and (height > 1 or not self.stacks[-1].strides[2])
        self.rows = self.stacks.pop() if joins else rows
        self.columns = Dim(shape[-1], (1, 0, right.strides[-1], bias_strides[-1]))
        steps = (1, 1) if depth == 1 else (left.strides[-1], right.strides[-2])
        self.depth = Dim(depth, (0, *steps, 0))
        self.type, self.elements = left.dtype.element, math.prod(shape)
        self.matrices = math.prod(dim.size for dim in self.stacks)
        terms = self.elements * depth + 4 * (right.numel + left.numel)
        self.nanoseconds = terms * self.type.widened.bytes * _NANOSECONDS_PER_BYTE

    def sizes(self) -> list[int]:
        """Each matrix's two strides, then the product's three sizes."""
        down, along, deep = self.rows.strides, self.columns.strides, self.depth.strides
        strides = [down[0], 1, down[1], deep[1], deep[2], along[2], down[3], along[3]]
        return [*strides, self.rows.size, self.columns.size, self.depth.size]


def _small(call: Call, loops: _Loops) -> Launch:
    *outer, stack = loops.stacks
    width, run = loops.columns.size, 128
    lanes = 1 << (width - 1).bit_length()
    items = [*(dim.padded(after=1) for dim in outer), stack.blocks(run, 1)]
    return bind(
        call,
        (kernels.small, loops.type, lanes, width > 1 and loops.columns.strides[2] != 1),
        [*loops.sizes(), stack.size, run, *stack.strides, *grid(items)],
        items=math.prod(dim.size for dim in items),
        nanoseconds=loops.matrices * (10 + loops.rows.size * loops.depth.size),
    )


def _tiling(loops: _Loops, depth: int, wanted: int) -> tuple[Any, tuple[int, int], tuple[int, int]]:
    """The last parameters of `tiled`, its block of rows and columns, and its last sizes."""
    rows, columns, type = loops.rows, loops.columns, loops.type
    _, left_step, right_step, _ = loops.depth.strides
    tile = kernels.tile_for(jit.host(), type, rows.size, columns.size)
    converts, read_once = type.kind == "h", rows.size <= tile.rows
    if columns.strides[2] == 1 or columns.size == 1:
        cached = depth * abs(right_step) * type.bytes <= _IN_PLACE_BYTES
        how = IN_PLACE if read_once or (cached and not converts) else FROM_ROWS
    else:
        how = FROM_COLUMNS if right_step == 1 else FROM_ANYWHERE
    pairs = type is BF16 and how != IN_PLACE and jit.host().multiplies_pairs
    packed, itemsize = (BF16_PAIR, 2) if pairs else (type.widened, type.widened.bytes)
    streams = how == IN_PLACE and depth * columns.size * type.bytes > 4 * _PACKED_BYTES
    streams = streams and columns.size > 4 * tile.columns
    slab = _evenly(depth, _SHALLOW_SLAB if streams else _SLAB * (1 + pairs), 16)
    widest = max(_PACKED_BYTES // (slab * itemsize), tile.columns)
    height, width = _blocks(rows.size, columns.size, widest, wanted, tile)
    if converts and depth > slab:
        height = _evenly(height, _WAITING_ROWS, tile.rows)
    far_apart = slab * abs(left_step) * itemsize > 2 * _IN_PLACE_BYTES
    if converts:
        across = FROM_COLUMNS if rows.strides[1] == 1 else FROM_ANYWHERE
        left_how = FROM_ROWS if left_step == 1 else across
    else:
        packs = rows.strides[1] == 1 and far_apart and width > tile.columns
        left_how = FROM_COLUMNS if packs else IN_PLACE
    spare = -columns.size % tile.columns // tile.lanes
    wasteful = 12 * spare * tile.lanes > columns.size and loops.nanoseconds > _LONG_NANOSECONDS
    edge = tile.vectors - spare if wasteful else 0
    panels = 1 if how == IN_PLACE else width // tile.columns
    return (packed, tile, edge, how, left_how), (height, width), (slab, panels)


def _in_blocks(call: Call, loops: _Loops, part: int, items_wanted: int) -> Launch:
    """The result has a further first dimension if `part` is less than the depth."""
    rows, columns, depth = loops.rows, loops.columns, loops.depth
    parts = depth.blocks(part, 0, 0, 1)
    parts = Dim(parts.size, (loops.elements, *parts.strides[1:]))
    wanted = -(-items_wanted // max(loops.matrices * parts.size, 1))
    types = loops.type, call.results[0].dtype.element
    thin, long = sorted((rows.size, columns.size))
    shallow = depth.size == 1 or (depth.size < 16 and thin > 1 and long > 64)
    extra: tuple[int, ...] = ()
    if depth.strides[1:3] == (1, 1) and thin <= _THIN and not shallow:
        kernel: tuple[Any, ...] = (kernels.dots, *types, rows.size > columns.size)
        tile = kernels.Tile(kernels.DOTS, 1, kernels.DOTS)
        block = _blocks(rows.size, columns.size, max(columns.size, 1), wanted, tile)
    else:
        parameters, block, extra = _tiling(loops, part, wanted)
        kernel = (kernels.tiled, *types, *parameters)
    items = [parts, *(dim.padded(after=3) for dim in loops.stacks)]
    items += [columns.blocks(block[1], 0, 1, 0), rows.blocks(block[0], 1, 0, 0)]
    return bind(
        call,
        kernel,
        [*loops.sizes(), *block, part, *grid(items), *extra],
        items=math.prod(dim.size for dim in items),
        nanoseconds=loops.nanoseconds,
    )


def product(call: Call, left: Spec, right: Spec, bias: Spec | None = None) -> Launch:
    """`left @ right + bias`, for real dtypes.

    The three specs say how to read the operands: as stacks of matrices with the same leading
    sizes. The depth is not zero, and a bias's columns are adjacent. The result is contiguous.
    """
    if right.shape[-1] == 1 and left.shape[-2] > 16 and left.strides[-2] == 1 and not bias:
        # The transposed product runs its vectors down the left operand's columns.
        order = [*range(left.ndim - 2), left.ndim - 1, left.ndim - 2]
        swapped = call._replace(operands=call.operands[::-1])
        launch = product(swapped, right.permuted(order), left.permuted(order))
        return lambda a, b: launch(b, a)
    loops = _Loops(left, right, bias)
    rows, columns, depth = loops.rows.size, loops.columns.size, loops.depth.size
    narrow = 0 < columns <= jit.host().lanes(loops.type, F32) and depth <= 16
    if narrow and loops.matrices >= _MANY_MATRICES and rows * columns * depth <= _SMALL_PRODUCT:
        return _small(call, loops)
    wanted = int(loops.nanoseconds // _ITEM_NANOSECONDS)
    wanted = min(wanted, 8 if loops.nanoseconds < 2e7 else 64)
    parts = min(wanted // max(loops.matrices, 1), depth // _SHORTEST_PART)
    if parts < 4 or not 0 < loops.elements <= _SMALL_RESULT:
        return _in_blocks(call, loops, depth, wanted)
    part = _evenly(depth, -(-depth // (parts & -2)), 16)
    sums = Spec(widened(left.dtype), (-(-depth // part), loops.elements))
    first = _in_blocks(call._replace(results=[sums]), loops, part, parts & -2)
    last = reduce(call._replace(operands=[sums]), SUM, sums.shape, (0,), [sums.dtype])
    return lambda *operands: last(first(*operands))
