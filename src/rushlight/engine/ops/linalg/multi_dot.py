"""The product of a chain of matrices."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache

from rushlight.core.plans import planner
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor


@planner
def _plan_chain(*specs: Spec) -> Callable[[Sequence[Tensor]], Tensor]:
    if (
        len(specs) < 2
        or any(spec.ndim != 2 for spec in specs[1:-1])
        or {specs[0].ndim, specs[-1].ndim} - {1, 2}
    ):
        raise RuntimeError(f"linalg.multi_dot: expected two or more matrices, but got {[*specs]}")
    sizes = [
        math.prod(specs[0].shape[:-1]),
        *(spec.shape[0] for spec in specs[1:]),
        math.prod(specs[-1].shape[1:]),
    ]

    @cache
    def cheapest(start: int, stop: int) -> tuple[int, int]:
        costs = (
            (
                cheapest(start, cut)[0]
                + cheapest(cut, stop)[0]
                + sizes[start] * sizes[cut] * sizes[stop],
                cut,
            )
            for cut in range(start + 1, stop)
        )
        return min(costs, default=(0, 0))

    def product(start: int, stop: int) -> Callable[[Sequence[Tensor]], Tensor]:
        cut = cheapest(start, stop)[1]
        if not cut:
            return (
                (lambda each: each[start])
                if specs[start].ndim == 2
                else lambda each: each[start][:]
            )
        left, right = product(start, cut), product(cut, stop)
        return lambda tensors: left(tensors) @ right(tensors)

    return product(0, len(specs))


def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    """The product of several matrices, in the order that takes the fewest multiplications."""
    return _plan_chain(*[each._spec for each in tensors])(tensors)
