"""Work on the entries of sparse tensors. Operands are contiguous unless a routine says not."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from rushlight.backends import Call
from rushlight.backends.cpu import threads
from rushlight.backends.cpu.launch import bind
from rushlight.compiler import jit
from rushlight.core.plans import Launch
from rushlight.core.shapes import Shape
from rushlight.core.spec import Spec
from rushlight.kernels.cpu import sparse

_BAND_BYTES = 1 << 16  # a band is zeroed, and should still be in the cache when it is added to


def _refuse(*arguments: Any) -> NoReturn:
    raise RuntimeError(
        "sparse matrix product: an index is out of range, or out of order in a coalesced tensor"
    )


def _row_layout(matrix: Spec) -> tuple[Any, ...]:
    element, width = matrix.dtype.element, matrix.shape[1]
    lanes = min(jit.host().lanes(element), 1 << (width - 1).bit_length())
    return element, lanes, sparse.lines_of(width * element.bytes)


def product(call: Call, ordered: bool) -> Launch:
    """From rows, columns, values and a dense matrix. `ordered` says that the rows never fall."""
    (result,), (rows, _, _, dense) = call.results, call.operands
    height, width = result.shape
    nanoseconds = rows.numel * (3 + width / 8) + result.numel / 16

    def banded(band: int) -> Launch:
        return bind(
            call,
            (sparse.product, *_row_layout(dense), ordered),
            (rows.numel, height, *dense.shape, band),
            items=-(-height // band),
            nanoseconds=nanoseconds,
            refused=_refuse,
        )

    if ordered:
        band = min(_BAND_BYTES // (width * result.dtype.itemsize), height * 2048 // rows.numel)
        return banded(max(band, 1))
    # Every band reads all the rows' indices, so there are only as many as there are threads.
    launches: dict[int, Launch] = {}

    def launch(*operands: Any) -> Any:
        bands = threads.count() if nanoseconds > 30_000 else 1
        if bands not in launches:
            launches[bands] = banded(-(-height // bands))
        return launches[bands](*operands)

    return launch


def sampled_product(call: Call) -> Launch:
    """From rows, columns and two matrices of one width."""
    rows, _, left, right = call.operands
    return bind(
        call,
        (sparse.sampled_product, *_row_layout(left)),
        (rows.numel, left.shape[0], *right.shape),
        items=rows.numel,
        nanoseconds=rows.numel * (3 + left.shape[1] / 8),
        refused=_refuse,
    )


def positions(call: Call, shape: Shape, refused: Callable[..., NoReturn]) -> Launch:
    """From indices, of any strides, into a shape."""
    (coords,), count = call.operands, call.results[0].numel
    kernel, sizes = (sparse.positions, len(shape)), (*coords.strides, *shape)
    return bind(call, kernel, sizes, items=count, nanoseconds=count, refused=refused)


def merge(call: Call) -> Launch:
    """From two lists of indices, whose rows are contiguous, and perhaps their entries."""
    left, right, *entries = call.operands
    kernel = sparse.merge, left.shape[0], entries[0].dtype.element if entries else None
    sizes = left.shape[1], right.shape[1], left.strides[0], right.strides[0]
    return bind(call, kernel, sizes, nanoseconds=call.results[0].numel)


def runs(call: Call) -> Launch:
    """From sorted keys and the entries that they belong to."""
    count = call.operands[0].numel
    return bind(call, (sparse.runs,), (count,), nanoseconds=count)
