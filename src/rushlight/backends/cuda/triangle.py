"""Plans `tril` and `triu`."""

from __future__ import annotations

from rushlight.backends import Call
from rushlight.backends.cuda.launch import bind, grid
from rushlight.backends.formulas import word_of
from rushlight.backends.loops import Dim, dims_of, merged
from rushlight.core.plans import Launch
from rushlight.kernels.cuda.map import triangle


def keep(call: Call, lower: bool, diagonal: int) -> Launch:
    """From the one operand, or in place."""
    (result,) = call.results
    *batch, rows, columns = dims_of(result.shape, (result, *(call.operands or [result])))
    loops = [dim.padded(after=1) for dim in merged(batch)]
    loops += Dim(rows.size, (*rows.strides, -1)), Dim(columns.size, (*columns.strides, 1))
    edge = max(min(diagonal, columns.size), -rows.size)
    kernel = triangle, word_of(result), call.in_place, lower, len(loops)
    return bind(call, kernel, [edge, *grid(loops)], items=result.numel)
