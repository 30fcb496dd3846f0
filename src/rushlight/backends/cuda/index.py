"""Plans reads and writes through index tensors. Each waits to hear that its indices were in range."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from rushlight.backends import Call
from rushlight.backends.cuda.arrays import sorting_order
from rushlight.backends.cuda.launch import bind, grid, nothing
from rushlight.backends.formulas import word_of
from rushlight.backends.loops import Dim, by_stride, merged
from rushlight.core.dtypes import int64
from rushlight.core.plans import Launch
from rushlight.core.tensor import Tensor
from rushlight.kernels import pairs
from rushlight.kernels.cuda import index as kernels

Refused = Callable[..., NoReturn]
Bounds = Sequence[tuple[int, int]]  # the size and stride of each dimension that an index chooses in


def _count(dims: Sequence[Dim]) -> int:
    return math.prod(dim.size for dim in dims)


def gather(call: Call, dims: list[Dim], bounds: Bounds, wraps: bool, refused: Refused) -> Launch:
    """The result is the values; the operands are the table and the indices.

    `dims` has the strides of the values, of the table, then of each index.
    """
    loops, types = merged(by_stride(dims)), tuple(each.dtype.element for each in call.operands[1:])
    return bind(
        call,
        (kernels.gather, word_of(call.results[0]), types, wraps, len(loops)),
        [*(word for bound in bounds for word in bound), *grid(loops)],
        items=_count(dims),
        refused=refused,
    )


def scatter(
    call: Call,
    dims: list[Dim],
    bounds: Bounds,
    wraps: bool,
    refused: Refused,
    combine: Any,
    guarded: bool,
) -> Launch:
    """The result is the table; the operands are the values and the indices.

    Each place receives its values in row-major order, as on a CPU. Atomic operations would be
    quicker than the sort that this takes, but their order varies from run to run. Every index
    is checked before the first write, `guarded` or not.
    """
    (table,), (values, *indices) = call.results, call.operands
    if not _count(dims):
        return nothing(call)

    def is_column(dim: Dim) -> bool:  # it moves through the table, and no index moves with it
        return bool(dim.strides[1]) and not any(dim.strides[2:])

    rows = merged(dim for dim in dims if not is_column(dim))
    columns = merged(by_stride(Dim(dim.size, dim.strides[:2]) for dim in dims if is_column(dim)))
    places, types = table.fresh(int64, [_count(rows)]), tuple(i.dtype.element for i in indices)
    locate = bind(
        Call(call.name, [places], indices),
        (kernels.destinations, types, wraps, len(rows)),
        [*(word for bound in bounds for word in bound), *grid(rows)],
        items=places.numel,
        refused=refused,
    )
    element = table.dtype.element if combine and not table.dtype.is_complex else word_of(table)
    if combine and table.dtype.is_complex:
        takes = (pairs.Reading("word", table.dtype.element),) * 2
        combine = pairs.on_words(combine, takes, (element,))
    sources = merged(Dim(size, strides[:1]) for size, strides in rows)
    write = bind(
        Call(call.name, [table], [values, places, places], in_place=True),
        (kernels.scatter, element, combine, (len(sources), len(columns))),
        [places.numel, _count(columns), *grid(sources), *grid(columns)],
        items=_count(dims),
    )

    def launch(table: Tensor, values: Tensor, *indices: Tensor) -> Any:
        places = locate(*indices)
        return write(table, values, places, sorting_order(places))

    return launch
