"""Plans matrix products. Each element is summed in an order that depends on the shapes alone."""

from __future__ import annotations

import math

from rushlight.backends import Call
from rushlight.backends.cpu.launch import bind
from rushlight.backends.loops import Dim, grid, merged
from rushlight.compiler import jit
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec, dense_strides
from rushlight.kernels.cpu import matmul as kernels

_SLAB = 384  # of the depth; the left operand's share of a tile stays in the L1 cache
_PACKED_BYTES = 512 << 10  # of the right operand, for the L2 cache
_IN_PLACE_BYTES = 64 << 10
_THIN = 4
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


def product(call: Call, left: Spec, right: Spec, bias: Spec | None = None) -> Launch:
    """`left @ right + bias`, for real dtypes that need no widening.

    The three specs say how to read the operands: as stacks of matrices with the same leading
    sizes. The depth is not zero, and a bias's columns are adjacent. The result is contiguous.
    """
    *batch, height, depth = left.shape
    shape = (*batch, height, right.shape[-1])
    result_strides, bias_strides = dense_strides(shape), bias.strides if bias else (0,) * len(shape)
    table = [*zip(result_strides, left.strides, right.strides, bias_strides, strict=True)]
    rows = Dim(height, (table[-2][0], table[-2][1], 0, table[-2][3]))
    columns = Dim(shape[-1], (1, 0, right.strides[-1], bias_strides[-1]))
    left_step, right_step = (1, 1) if depth == 1 else (left.strides[-1], right.strides[-2])
    stacks = merged([*map(Dim, batch, table), rows])  # rows that share a right operand join up
    if stacks and (height > 1 or not stacks[-1].strides[2]):
        rows = stacks.pop()

    type, itemsize = left.dtype.element, left.dtype.itemsize
    elements = math.prod(shape)
    nanoseconds = (
        (elements + 4 * right.numel // max(depth, 1)) * depth * itemsize * _NANOSECONDS_PER_BYTE
    )
    threads = min(int(nanoseconds // _ITEM_NANOSECONDS), 8 if nanoseconds < 2e7 else 64)
    wanted = -(-threads // max(math.prod(dim.size for dim in stacks), 1))
    extra: tuple[int, ...] = ()
    if left_step == right_step == 1 and depth > 1 and min(rows.size, columns.size) <= _THIN:
        kernel: tuple[object, ...] = (kernels.dots, type, rows.size > columns.size)
        tile = kernels.Tile(kernels.DOTS, 1, kernels.DOTS)
        block = _blocks(rows.size, columns.size, max(columns.size, 1), wanted, tile)
    else:
        tile = kernels.tile_for(jit.host(), type, rows.size, columns.size)
        slab = _evenly(depth, _SLAB, 16)
        widest = max(_PACKED_BYTES // (slab * itemsize), tile.columns)
        block = _blocks(rows.size, columns.size, widest, wanted, tile)
        if columns.strides[2] == 1 or columns.size == 1:
            small = depth * abs(right_step) * itemsize <= _IN_PLACE_BYTES
            how = kernels.IN_PLACE if small or rows.size <= tile.rows else kernels.FROM_ROWS
        else:
            how = kernels.FROM_COLUMNS if right_step == 1 else kernels.FROM_ANYWHERE
        far_apart = slab * abs(left_step) * itemsize > 2 * _IN_PLACE_BYTES
        packs_left = rows.strides[1] == 1 and far_apart and block[1] > tile.columns
        kernel = (kernels.tiled, type, tile, how, packs_left)
        extra = (slab, 1 if how == kernels.IN_PLACE else block[1] // tile.columns)

    items = [dim.padded(after=2) for dim in stacks]
    items += [columns.blocks(block[1], 1, 0), rows.blocks(block[0], 0, 1)]
    strides = [rows.strides[0], 1, rows.strides[1], left_step, right_step, columns.strides[2]]
    strides += [rows.strides[3], columns.strides[3]]
    return bind(
        call,
        kernel,
        [*strides, rows.size, columns.size, depth, *block, *grid(items), *extra],
        items=math.prod(dim.size for dim in items),
        nanoseconds=nanoseconds,
    )
