"""Plans the joining of tensors that have the result's dtype."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from itertools import accumulate

from rushlight.backends import Call, allocator
from rushlight.backends.cpu import native
from rushlight.backends.cpu.launch import bind
from rushlight.backends.cpu.map import NANOSECONDS_PER_RESULT_BYTE
from rushlight.backends.loops import Dim, grid
from rushlight.compiler.types import UNSIGNED
from rushlight.core import dtypes
from rushlight.core.plans import Launch
from rushlight.core.shapes import Shape
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, address_of
from rushlight.kernels.cpu import join as kernels

_TILE_BYTES, _FRAMED_BYTES = 1 << 15, 1 << 13
_INTERLEAVED_ROWS = 1024


def _words(spec: Spec) -> int:
    """How many machine words the kernel moves for one element."""
    return max(spec.dtype.itemsize // 8, 1)


def _bound(call: Call, rows: int, count: int, table: Sequence[int] | None) -> Launch:
    (result,) = call.results
    word = UNSIGNED[min(result.dtype.itemsize, 8)]
    nbytes = result.numel * result.dtype.itemsize
    columns = nbytes // word.bytes // rows
    width = min(columns, _TILE_BYTES // word.bytes)
    height = _TILE_BYTES // word.bytes // width
    return bind(
        call,
        (kernels.join, word, table is None),
        [count, rows, columns, height, width, *(table or ())],
        items=-(-rows // height) * -(-columns // width),
        nanoseconds=nbytes * NANOSECONDS_PER_RESULT_BYTE + rows * count,
    )


def pieces(call: Call, rows: int, strides: Sequence[int]) -> Launch:
    """Each operand is `rows` gapless runs, a stride apart. The result is dense and not empty."""
    (result,), count = call.results, len(strides)
    words = _words(result)
    columns = all(spec.numel == rows for spec in call.operands) and set(strides) == {1}
    if columns and words == 1 and 2 <= count <= 8 and rows >= _INTERLEAVED_ROWS:
        return bind(
            call,
            (kernels.interleave, UNSIGNED[result.dtype.itemsize], count),
            [rows, _INTERLEAVED_ROWS],
            items=-(-rows // _INTERLEAVED_ROWS),
            nanoseconds=result.nbytes * NANOSECONDS_PER_RESULT_BYTE,
        )
    starts = accumulate([spec.numel // rows * words for spec in call.operands], initial=0)
    return _bound(call, rows, count, [*starts, *[stride * words for stride in strides]])


def framed(call: Call, batch: Sequence[Dim], down: Shape, across: Shape, stride: int) -> Launch:
    """From matrices with gapless rows `stride` apart, and a 0-dim value for the margins.

    `down` and `across` have the margin before, the matrix's size, and the result's. The result is
    dense and not empty; `batch` has its strides, then the operand's.
    """
    (result,) = call.results
    word, rows, columns = UNSIGNED[result.dtype.itemsize], down[2], across[2]
    width = min(columns, _FRAMED_BYTES // word.bytes)
    height = _FRAMED_BYTES // word.bytes // width
    tiles = [dim.padded(after=2) for dim in batch]
    tiles += [
        Dim(rows, (columns, 0)).blocks(height, 1, 0),
        Dim(columns, (1, 0)).blocks(width, 0, 1),
    ]
    items = math.prod(dim.size for dim in tiles)
    sizes = [rows, columns, height, width, down[0], across[0], down[1], across[1], stride]
    return bind(
        call,
        (kernels.frame, word),
        [*sizes, *grid(tiles)],
        items=items,
        nanoseconds=result.nbytes * NANOSECONDS_PER_RESULT_BYTE
        + result.numel // columns
        + items * 10,
    )


def extended(call: Call, down: Shape, across: Shape, reflects: bool) -> Launch:
    """As `framed`, where the margins come from the edges. Both tensors are contiguous.

    A row of the operand has 64 bytes or more.
    """
    (result,), rows, columns = call.results, down[2], across[2]
    block = max(_FRAMED_BYTES // result.dtype.itemsize // columns, 1)
    blocks = -(-rows // block)
    return bind(
        call,
        (kernels.extend, UNSIGNED[result.dtype.itemsize], reflects),
        [*down, *across, block, blocks],
        items=result.numel // (rows * columns) * blocks,
        nanoseconds=result.nbytes * NANOSECONDS_PER_RESULT_BYTE + 2 * result.numel // columns,
    )


@cache
def _survey() -> Launch:
    return native.builtin(native.table((), None), kernels.survey, native.slot_of(Spec, "numel"))


def listed(call: Call, rows: int, count: int) -> Launch:
    """For any number of contiguous tensors, with a plan that doesn't depend on each one's size.

    The launch takes them as a tuple, and a list of the specs that were checked, which it uses up.
    It returns None if one is a conjugated view.
    """
    (result,) = call.results
    spec = Spec(dtypes.int64, [3 * count + 1])
    new_table, survey = allocator(spec), _survey()
    join = _bound(Call(call.name, call.results, [spec]), rows, count, None)
    sizes = result.dtype.itemsize, _words(result), rows

    def launch(tensors: tuple[Tensor, ...], specs: list[Spec]) -> Tensor | None:
        table = new_table()
        if survey(tensors, specs, address_of(table), *sizes) is not None:
            return None
        joined: Tensor = join(table)
        return joined

    return launch
