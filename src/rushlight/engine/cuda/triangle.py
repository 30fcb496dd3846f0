"""`tril` and `triu`."""

from __future__ import annotations

from rushlight.core.element_types import Type
from rushlight.core.plans import Launch
from rushlight.engine.cuda.launch import bind, grid
from rushlight.engine.cuda.thread import Thread
from rushlight.engine.language.values import select
from rushlight.engine.planning.loops import Dim, dims_of, merged
from rushlight.engine.planning.pointwise import word_of
from rushlight.engine.runtime.program import Call


def keep_kernel(thread: Thread, word: Type, in_place: bool, lower: bool, rank: int) -> None:
    """The grid's third offset is an element's column less its row."""
    result = thread.pointer(word)
    source = result if in_place else thread.pointer(word)
    diagonal, grid = thread.size(), thread.grid(3, rank)
    for item in thread.items():
        written, read, above = grid.offsets(item)
        kept = above <= diagonal if lower else above >= diagonal
        result[written] = select(kept, source[read], 0)


def keep(call: Call, lower: bool, diagonal: int) -> Launch:
    """From the one operand, or in place."""
    (result,) = call.results
    *batch, rows, columns = dims_of(result.shape, (result, *(call.operands or [result])))
    loops = [dim.padded(after=1) for dim in merged(batch)]
    loops += Dim(rows.size, (*rows.strides, -1)), Dim(columns.size, (*columns.strides, 1))
    edge = max(min(diagonal, columns.size), -rows.size)
    kernel = keep_kernel, word_of(result), call.in_place, lower, len(loops)
    return bind(call, kernel, [edge, *grid(loops)], items=result.numel)
