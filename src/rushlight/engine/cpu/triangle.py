"""`tril` and `triu`, which write zeros over one triangle of each matrix, and their indices."""

from __future__ import annotations

import math
from collections import namedtuple

from rushlight.core.element_types import I64, UNSIGNED, Type
from rushlight.core.plans import Launch
from rushlight.engine.cpu.launch import bind
from rushlight.engine.cpu.map.plan import NANOSECONDS_PER_RESULT_BYTE
from rushlight.engine.cpu.task import Task
from rushlight.engine.language.builder import target
from rushlight.engine.language.control import loop, vectors
from rushlight.engine.language.memory import Variable
from rushlight.engine.language.values import Value, constant, iota, larger, select, smaller
from rushlight.engine.planning.loops import Dim, dims_of, grid, merged
from rushlight.engine.runtime.program import Call

_BLOCK_BYTES = 1 << 14
Sizes = namedtuple("Sizes", "rows columns height words edge lower result_stride source_stride")
IndexSizes = namedtuple("IndexSizes", "total columns edge lower")


def triangle(task: Task, word: Type, in_place: bool) -> None:
    """An item is some rows of one matrix. Rows have no gaps.

    Row `r` is divided at `(r + edge) * words`; `lower` says whether the left part is kept.
    """
    result = task.pointer(word)
    source = result if in_place else task.pointer(word)
    sizes = task.read(Sizes)
    gapless = (sizes.result_stride == sizes.columns) & (sizes.source_stride == sizes.columns)
    blocks = task.grid(3)
    lanes = target().vector_bytes // word.bytes
    for item in task.items():
        result_corner, source_corner, top = blocks.offsets(item)
        # Below the diagonal's end, whole rows are treated alike, and so as one.
        tall = smaller(sizes.height, sizes.rows - top)
        single = select(gapless, larger(sizes.columns // sizes.words - sizes.edge - top, 0), tall)
        for row in loop(smaller(single + 1, tall)):
            joined = select(row < single, 1, tall - row)
            length = sizes.columns * joined
            written = result + (result_corner + row * sizes.result_stride)
            read = source + (source_corner + row * sizes.source_stride)
            edge = (top + row + sizes.edge) * sizes.words
            left = smaller(larger(edge, 0), sizes.columns) * joined
            kept = sizes.lower * left + (1 - sizes.lower) * (length - left)
            if not in_place:
                for at, count in vectors(kept, lanes):
                    at += (1 - sizes.lower) * left
                    (written + at).store((read + at).load(lanes, count), count)
            for at, count in vectors(length - kept, lanes):
                (written + (at + sizes.lower * left)).store(constant(word, 0, lanes), count)


def indices(task: Task, stored: Type) -> None:
    """All the kept elements' rows, then all their columns. An item is a row, divided as above."""
    result, lanes = task.pointer(stored), target().lanes(I64)
    sizes = task.read(IndexSizes)

    def span(row: Value) -> tuple[Value, Value]:
        left = smaller(larger(row + sizes.edge, 0), sizes.columns)
        lower = sizes.lower == 1
        return select(lower, 0, left), select(lower, left, sizes.columns - left)

    done = Variable(0)
    for row in loop(task.begin):
        done.value += span(row)[1]
    for row in task.items():
        (first, length), run = span(row), result + done.value
        for at, count in vectors(length, lanes):
            (run + at).store(row.broadcast(lanes), count)
            (run + (sizes.total + at)).store(iota(I64, lanes) + (first + at), count)
        done.value += length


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
    sizes = Sizes(rows.size, columns.size * words, height, words, edge, lower, *rows.strides)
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
        IndexSizes(result.shape[1], columns, edge, lower),
        items=rows if result.numel else 0,
        nanoseconds=result.nbytes * NANOSECONDS_PER_RESULT_BYTE,
    )
