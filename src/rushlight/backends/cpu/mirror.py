"""Plans copies out of a flipped view."""

from __future__ import annotations

import math

from rushlight.backends import Call
from rushlight.backends.cpu import map as maps
from rushlight.backends.cpu.launch import bind
from rushlight.backends.cpu.map import NANOSECONDS_PER_RESULT_BYTE
from rushlight.backends.loops import by_stride, dims_of, grid, innermost, merged
from rushlight.compiler.types import UNSIGNED
from rushlight.core.plans import Launch
from rushlight.kernels.cpu.mirror import mirror

_LARGEST_GROUP = 4
_FEWEST_GROUPS = 32
_GROUPS_PER_ITEM = 2048


def copy(call: Call) -> Launch:
    """As `map.copy` into a new tensor, which is slow where the rows are only a few elements long."""
    (result,), (source,) = call.results, call.operands
    loops = merged(by_stride(dims_of(result.shape, (result, source))))
    group, row = innermost(loops, 2), innermost(loops, 2)
    step = group.strides[1]
    opposed = abs(step) == 1 and row.strides == (group.size, -step * group.size)
    small = group.size <= _LARGEST_GROUP and result.dtype.itemsize in UNSIGNED
    if not (opposed and small and result.numel and row.size >= _FEWEST_GROUPS):
        return maps.copy(call)
    parts = [*(dim.padded(after=1) for dim in loops), row.blocks(_GROUPS_PER_ITEM, 1)]
    return bind(
        call,
        (mirror, UNSIGNED[result.dtype.itemsize], group.size, step < 0),
        [row.size, _GROUPS_PER_ITEM, *grid(parts)],
        items=math.prod(dim.size for dim in parts),
        nanoseconds=result.nbytes * NANOSECONDS_PER_RESULT_BYTE,
    )
