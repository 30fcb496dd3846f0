"""Plans LU factors and triangular systems, of float32 or float64."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NoReturn

from rushlight.backends import Call
from rushlight.backends.cpu.launch import bind, nothing
from rushlight.backends.loops import Dim, dims_of, grid, merged
from rushlight.compiler.jit import host
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec
from rushlight.kernels.cpu import elimination as kernels

_LONG_VECTOR = 48


def _stacks(*specs: Spec) -> list[Dim]:
    """The loops over the matrices of the first, to which the others broadcast."""
    leading = [each.viewed(each.shape[:-2], each.strides[:-2]) for each in specs]
    return merged(dims_of(leading[0].shape, leading))


def solve(call: Call, upper: bool, unit: bool, left: bool) -> Launch:
    """From triangles and right-hand sides to solutions: contiguous if `left`, else transposed."""
    result, a, b = *call.results, *call.operands
    if not left:
        result, a, b, upper = *map(Spec.flipped, (result, a, b)), not upper
    if not result.numel:
        return nothing(call)
    (size, columns), type = result.shape[-2:], result.dtype.element
    tile, sizes = kernels.tile_for(host(), type, columns), []
    for spec, turned in ((result, 1), (a, 2), (b, 1)):
        # An upper triangle is a lower one with the equations and the unknowns in reverse.
        steps = spec.strides[-2:]
        back = steps[: turned * upper]
        sizes += [sum(back) * (size - 1), *(-step for step in back), *steps[len(back) :]]
    across = Dim(columns, (1, 0, b.strides[-1])).blocks(tile.columns, 1)
    items = [*(dim.padded(after=1) for dim in _stacks(result, a, b)), across]
    count = math.prod(dim.size for dim in items)
    kernel: tuple[Any, ...] = (kernels.solve, type, tile)
    if columns == 1 and size >= _LONG_VECTOR and 1 in a.strides[-2:]:
        kernel = (kernels.solve_vector, type, a.strides[-1] == 1)
    return bind(
        call,
        kernel,
        [*sizes, size, columns, not unit, *grid(items)],
        items=count,
        nanoseconds=count * size * (12 + size * 0.1 * tile.vectors),
    )


def factor(call: Call) -> Launch:
    """From matrices to their packed factors, their pivots and a status each, all contiguous."""
    (a,) = call.operands
    rows, columns = a.shape[-2:]
    # Room for a tile to overhang, in an odd number of blocks so that a column spreads over the cache.
    pitch = 16 * (-(-columns // 16) + (columns > 16) | 1)
    return bind(
        call,
        (kernels.factor, a.dtype.element),
        [rows, columns, pitch, *a.strides[-2:], *grid(_stacks(a))],
        items=call.results[2].numel,
        nanoseconds=a.numel * (2 + min(rows, columns) * 0.01),
    )


def order(call: Call, inverse: bool, refused: Callable[..., NoReturn]) -> Launch:
    """From contiguous pivots to the permutation that they make, or to its inverse."""
    (result,), (pivots,) = call.results, call.operands
    return bind(
        call,
        (kernels.order, inverse),
        [result.shape[-1], pivots.shape[-1]],
        items=math.prod(result.shape[:-1]),
        nanoseconds=result.numel,
        refused=refused,
    )
