"""Plans `tril` and `triu`, and their indices."""

from __future__ import annotations

import math

from rushlight.backends import Call
from rushlight.backends.cpu.launch import bind
from rushlight.backends.cpu.map import NANOSECONDS_PER_RESULT_BYTE
from rushlight.backends.loops import Dim, dims_of, grid, merged
from rushlight.compiler.types import UNSIGNED
from rushlight.core.plans import Launch
from rushlight.kernels.cpu.triangle import indices, triangle

_BLOCK_BYTES = 1 << 14


def keep(call: Call, lower: bool, diagonal: int) -> Launch:
    """From the one operand, or in place. The last dimensions have stride 1 or size 1."""
    (result,) = call.results
    source = result if call.in_place else call.operands[0]
    itemsize = result.dtype.itemsize
    words = max(itemsize // 8, 1)
    *batch, rows, columns = (
        Dim(size, (a * words, b * words))
        for size, (a, b) in dims_of(result.shape, (result, source))
    )
    height = max(_BLOCK_BYTES // (columns.size * itemsize or 1), 1)
    blocks = [*(dim.padded(after=1) for dim in merged(batch)), rows.blocks(height, 1)]
    edge = max(min(diagonal + lower, columns.size), -rows.size)
    sizes = [rows.size, columns.size * words, height, words, edge, lower, *rows.strides]
    return bind(
        call,
        (triangle, UNSIGNED[itemsize // words], call.in_place),
        [*sizes, *grid(blocks)],
        items=math.prod(dim.size for dim in blocks) if result.numel else 0,
        nanoseconds=result.numel
        * (itemsize * NANOSECONDS_PER_RESULT_BYTE + 2 / (columns.size or 1)),
    )


def listed(call: Call, rows: int, columns: int, edge: int, lower: bool) -> Launch:
    """The result has a column for each element left of `row + edge`, if `lower`, or else right."""
    (result,) = call.results
    return bind(
        call,
        (indices, result.dtype.element),
        [result.shape[1], columns, edge, lower],
        items=rows if result.numel else 0,
        nanoseconds=result.nbytes * NANOSECONDS_PER_RESULT_BYTE,
    )
