"""Plans `tril` and `triu`."""

from __future__ import annotations

from rushlight.core.plans import Launch
from rushlight.engine.cuda.launch import bind, grid
from rushlight.engine.cuda.map import triangle
from rushlight.engine.planning.loops import Dim, dims_of, merged
from rushlight.engine.planning.pointwise import word_of
from rushlight.engine.runtime.program import Call


def keep(call: Call, lower: bool, diagonal: int) -> Launch:
    """From the one operand, or in place."""
    (result,) = call.results
    *batch, rows, columns = dims_of(result.shape, (result, *(call.operands or [result])))
    loops = [dim.padded(after=1) for dim in merged(batch)]
    loops += Dim(rows.size, (*rows.strides, -1)), Dim(columns.size, (*columns.strides, 1))
    edge = max(min(diagonal, columns.size), -rows.size)
    kernel = triangle, word_of(result), call.in_place, lower, len(loops)
    return bind(call, kernel, [edge, *grid(loops)], items=result.numel)
