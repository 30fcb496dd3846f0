"""Plans pointwise formulas and copies."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from rushlight.backends import Call, empty, formulas, plan
from rushlight.backends.cuda import transfers
from rushlight.backends.cuda.launch import Wide, bind, grid
from rushlight.backends.loops import Dim, by_stride, merged
from rushlight.compiler.types import Type
from rushlight.core.dtypes import dtype
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec
from rushlight.kernels.cuda.map import Access, apply
from rushlight.kernels.reductions import unchanged

_WIDE_BYTES, _MOST_LANES = 16, 8
_MANY = 1 << 14  # elements; fewer do not repay compiling wide accesses


def _lanes(loops: list[Dim], types: formulas.Types, results: int) -> int:
    """How many neighbours one access can take, if the tensors start at aligned addresses."""
    widest = max(stored.bytes for stored, _ in types if isinstance(stored, Type))
    lanes, (*outer, row) = min(_WIDE_BYTES // widest, _MOST_LANES), loops
    if {*row.strides} - {0, 1} or 0 in row.strides[:results] or (outer and row.size % lanes):
        return 1
    moving = [at for at, stride in enumerate(row.strides) if stride]
    return 1 if any(dim.strides[at] % lanes for dim in outer for at in moving) else lanes


def _mapped(
    call: Call, formula: Any, dims: list[Dim], types: formulas.Types, cost: float
) -> Launch:
    loops, count = merged(by_stride(dims)), len(call.results)
    total = math.prod(dim.size for dim in dims)

    def kernel(lanes: int, moving: Sequence[int]) -> tuple[Any, ...]:
        accesses = tuple(
            Access(*pair, bool(each)) for pair, each in zip(types, moving, strict=True)
        )
        return apply, formula, accesses[:count], accesses[count:], len(loops), lanes

    wide = None
    if total >= _MANY and (lanes := _lanes(loops, types, count)) > 1:
        moving = loops[-1].strides
        alignments = [
            stored.bytes * lanes if stride else 1
            for (stored, _), stride in zip(types, moving, strict=True)
        ]
        wide = Wide(kernel(lanes, moving), -(-total // lanes), alignments)
    narrow = kernel(1, [0] * len(types))
    return bind(call, narrow, [total, *grid(loops)], items=total, elementwise=True, wide=wide)


def elementwise(
    call: Call, formula: Callable[..., Any], computed: Sequence[dtype], cost: float = 1
) -> Launch:
    """`formula` of the operands, each converted to its dtype in `computed`."""
    return formulas.as_kernel(_mapped, call, formula, computed, cost)


def copy(call: Call) -> Launch:
    """The one operand, a tensor or a number, broadcast and converted into the one result."""
    launch = formulas.as_plain_copy(_mapped, call)
    return launch or elementwise(call, unchanged, [call.results[0].dtype])


def item(call: Call) -> Launch:
    """The one element of a real tensor, as a Python number. It waits for the GPU."""
    (source,) = call.operands
    on_host = Spec(source.dtype, source.shape)
    fetch, read = (
        transfers.copy(on_host, source),
        plan("map.item", call._replace(operands=[on_host])),
    )
    return lambda tensor: read(fetch(empty(on_host), tensor))
