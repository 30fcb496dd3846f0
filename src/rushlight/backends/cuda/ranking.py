"""Plans sorting and selection. CuPy's stable sort orders the keys that a kernel makes."""

from __future__ import annotations

import math

from rushlight.backends import Call
from rushlight.backends.cuda.arrays import sorting_order
from rushlight.backends.cuda.launch import bind, grid, nothing
from rushlight.backends.loops import Dim, merged
from rushlight.core.dtypes import BY_ELEMENT, int64
from rushlight.core.plans import Launch
from rushlight.kernels import ordering
from rushlight.kernels.cuda import ranking as kernels


def ranked(
    call: Call, dim: int, descending: bool, first: int, count: int, nan_wins: bool
) -> Launch:
    """The values and indices of `count` ranks from `first` on, in a stable sort along `dim`.

    The results have equal strides, and may lack `dim`. With `nan_wins`, a row's first NaN is its
    one result.
    """
    (source,), result = call.operands, call.results[0]
    if not result.numel:
        return nothing(call)
    shape, strides, result_strides = source.shape or (1,), source.strides or (1,), [*result.strides]
    if result.ndim < len(shape):
        result_strides.insert(dim, 0)
    others = [Dim(size, (strides[at], result_strides[at])) for at, size in enumerate(shape)]
    (length, steps), stored = others.pop(dim), source.dtype.element
    rows, loops = math.prod(each.size for each in others), merged(others)
    keys = source.fresh(BY_ELEMENT[ordering.key_type(stored)], (rows, length))
    make_keys = bind(
        call._replace(results=[keys]),
        (kernels.keys, stored, len(loops)),
        [length, steps[0], -descending, *grid(loops)],
        items=keys.numel,
    )
    take = bind(
        call._replace(operands=[source, keys.fresh(int64)]),
        (kernels.take_ranks, stored, nan_wins and source.dtype.is_floating_point, len(loops)),
        [length, first, count, *steps, *grid(loops)],
        items=rows * count,
    )
    return lambda input: take(input, sorting_order(make_keys(input)))


def pick(call: Call, mode: bool) -> Launch:
    """The mode or the median without NaN, given values and indices that lie in sorted rows."""
    rows, ordered = call.results[0].numel, call.operands[0]
    kernel = ordering.pick, ordered.dtype.element, mode
    return bind(call, kernel, [ordered.numel // max(rows, 1)], items=rows)
