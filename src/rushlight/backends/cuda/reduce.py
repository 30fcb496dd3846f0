"""Plans reductions. How the work is cut depends on shapes and strides alone."""

from __future__ import annotations

import math
from collections.abc import Sequence

from rushlight.backends import Call
from rushlight.backends.cuda.launch import BUSY, bind, grid
from rushlight.backends.formulas import stored_as
from rushlight.backends.loops import Dim, by_stride, dims_of, merged
from rushlight.core.dtypes import BY_ELEMENT, dtype
from rushlight.core.plans import Launch
from rushlight.core.shapes import Shape
from rushlight.core.spec import dense_strides
from rushlight.kernels.cuda import reduce as kernels
from rushlight.kernels.cuda.reduce import Start
from rushlight.kernels.cuda.thread import WARP
from rushlight.kernels.reductions import Reduction, state_itself, unchanged

_SHORTEST_SHARE = 16  # elements of one thread, below which cutting a result in parts gains nothing


def _stages(
    call: Call,
    reduction: Reduction,
    start: Start,
    shape: Shape,
    dims: Shape,
    computed: Sequence[dtype],
    count: int | None = None,
) -> Launch:
    """`count` is given for a second stage: the number of elements behind its operands."""
    walk = dims_of(shape, call.operands)
    kept = [dim for at, dim in enumerate(walk) if at not in dims]
    kept_shape = tuple(dim.size for dim in kept)
    steps = zip(kept, dense_strides(kept_shape), strict=True)
    kept = merged(by_stride(Dim(size, (*strides, step)) for (size, strides), step in steps))
    reduced = [walk[dim] for dim in sorted(dims)]
    reduced = merged(reduced if reduction.indexed else by_stride(reduced))
    outputs, total = math.prod(kept_shape), math.prod(shape[dim] for dim in dims)

    # Neighbouring threads should read neighbouring elements.
    along = total >= WARP // 2 and (
        outputs < WARP
        or count is not None
        or abs(reduced[-1].strides[0]) <= abs(kept[-1].strides[0])
    )
    team = WARP if along else 1
    parts = min(BUSY // max(outputs * team, 1), total // (team * _SHORTEST_SHARE))
    part = max(-(-total // (max(parts, 1) * team)) * team, 1)
    parts = max(-(-total // part), 1)

    def bound(call: Call, reduction: Reduction) -> Launch:
        results = tuple(each.dtype.element for each in call.results)
        pairs = zip(call.operands, computed, strict=True)
        operands = tuple((stored_as(each), to.element) for each, to in pairs)
        return bind(
            call,
            (kernels.reduce, reduction, start, results, operands, (len(kept), len(reduced))),
            [total if count is None else count, outputs, total, part, *grid(kept), *grid(reduced)],
            items=parts * outputs,
            team=team,
        )

    if parts == 1 or not outputs:
        return bound(call, reduction)
    partials = [call.results[0].fresh(BY_ELEMENT[type], (parts, outputs)) for type, _ in start]
    first = bound(call._replace(results=partials), reduction._replace(finish=state_itself))
    last = _stages(
        call._replace(operands=partials),
        reduction._replace(term=unchanged, indexed=False),
        start,
        (parts, outputs),
        (0,),
        [each.dtype for each in partials],
        total if count is None else count,
    )
    if len(partials) == 1:
        return lambda *operands: last(first(*operands))
    return lambda *operands: last(*first(*operands))


def reduce(
    call: Call,
    reduction: Reduction,
    shape: Shape,
    dims: Shape,
    computed: Sequence[dtype],
    cost: float = 1,
) -> Launch:
    """Reduce `dims` of real operands that broadcast to `shape`, into contiguous results."""
    start = reduction.start(computed[0].element.widened)
    return _stages(call, reduction, start, shape, dims, computed)
