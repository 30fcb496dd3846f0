"""Plans reductions. How the work is cut depends on sizes alone, so results don't vary with threads."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from rushlight.backends import Call
from rushlight.backends.cpu.launch import bind
from rushlight.backends.cpu.map import MANY, operand_step, step_of
from rushlight.backends.formulas import stored_as
from rushlight.backends.loops import Dim, by_stride, dims_of, grid, innermost, merged
from rushlight.compiler.types import Type
from rushlight.core.dtypes import BY_ELEMENT, dtype
from rushlight.core.plans import Launch
from rushlight.core.shapes import Shape
from rushlight.core.spec import Spec, dense_strides
from rushlight.kernels.cpu import reduce as kernels
from rushlight.kernels.cpu.map import CONTIGUOUS, STRIDED, Access
from rushlight.kernels.reductions import Reduction, state_itself, unchanged

_ITEM_ELEMENTS = 8192
_ENOUGH_ITEMS = 64
_SHORTEST_PART = 256  # keeps the partial results small beside the operands
_LONGEST_SHORT_ROW = 256
_NANOSECONDS_PER_ELEMENT, _NANOSECONDS_PER_RUN = 0.07, 5


class _Loops:
    """The loops of one reduction, with the operands' strides first and then the results'."""

    def __init__(self, call: Call, shape: Shape, dims: Shape, in_order: bool) -> None:
        self.operands = len(call.operands)
        walk = dims_of(shape, call.operands)
        self.kept_dims = [dim for dim in range(len(shape)) if dim not in dims]
        self.kept_shape = tuple(shape[dim] for dim in self.kept_dims)
        steps = dense_strides(self.kept_shape)
        kept_loops = [
            Dim(shape[dim], walk[dim].strides + (step,))
            for dim, step in zip(self.kept_dims, steps, strict=True)
        ]
        reduced = [walk[dim] for dim in sorted(dims)]
        self.outer_kept = merged(by_stride(kept_loops))
        self.outer_reduced = merged(reduced if in_order else by_stride(reduced))
        self.total = math.prod(dim.size for dim in reduced)
        self.kept = innermost(self.outer_kept, self.operands + 1)
        self.run = innermost(self.outer_reduced, self.operands)

        kept, run, self.channels = self.kept, self.run, 1
        gapless = {*kept.strides} == {1} and {*run.strides} == {kept.size}
        if gapless and kept.size == 2 and self.total >= MANY and not in_order:
            self.channels = 2  # such as the parts of complex numbers
            self.kept = kept = Dim(1, kept.strides)
            self.run = run = Dim(2 * run.size, (1,) * self.operands)
            self.total *= 2
        if min(kept.size, run.size) < 8:
            self.is_across = kept.size > run.size
        else:
            self.is_across = abs(kept.strides[0]) < abs(run.strides[0])
        self.block = (
            kernels.ACROSS_WIDTH if self.is_across else _ITEM_ELEMENTS // max(self.total, 1)
        )
        self.block = max(min(self.block, kept.size), 1)

    def part(self) -> int:
        """How many of a result's elements one item takes."""
        blocks = math.prod(dim.size for dim in (*self.outer_kept, self.kept.blocks(self.block)))
        shortest = max(_ITEM_ELEMENTS // self.block, _SHORTEST_PART)
        parts = max(min(self.total // shortest, _ENOUGH_ITEMS // max(blocks, 1)), 1)
        return max(-(-self.total // (64 * parts)) * 64, 1)


def _bind(
    call: Call,
    loops: _Loops,
    part: int,
    reduction: Reduction,
    start: tuple[tuple[Type, float], ...],
    computed: Sequence[dtype],
    count: int,
    cost: float,
) -> Launch:
    results, kept, run = len(call.results), loops.kept, loops.run
    vector = kept if loops.is_across else run
    outputs = math.prod(loops.kept_shape)
    many = outputs * loops.total >= MANY
    classify = operand_step if many else step_of
    operands = tuple(
        Access(stored_as(operand), to.element, classify(stride, vector.size))
        for operand, to, stride in zip(call.operands, computed, vector.strides, strict=False)
    )
    step = STRIDED if kept.strides[-1] > 1 else CONTIGUOUS
    written = tuple(Access(each.dtype.element, each.dtype.element, step) for each in call.results)

    def results_first(dim: Dim) -> Dim:
        return Dim(dim.size, dim.strides[-1:] * results + dim.strides[:-1])

    parts = Dim(
        max(-(-loops.total // part), 1), (outputs,) * results + (0,) * loops.operands + (0, part)
    )
    items = [parts, *(results_first(dim).padded(after=2) for dim in loops.outer_kept)]
    items.append(results_first(kept).blocks(loops.block, 1, 0))
    sizes = [count, loops.total, part, run.size, kept.size, loops.block]
    sizes += [*results_first(kept).strides, *run.strides, *grid(loops.outer_reduced), *grid(items)]
    short = many and run.size == loops.total <= min(part, _LONGEST_SHORT_ROW) and kept.size >= 8
    loop: tuple[Any, ...] = (kernels.along, loops.channels, many and run.size >= 64)
    if loops.is_across:
        loop = (kernels.across, outputs * loops.total >= _ITEM_ELEMENTS)
    elif short:
        loop = (kernels.along_short_rows,)
    effort = 1 if vector.strides[0] in (0, 1) else 4
    each = _NANOSECONDS_PER_ELEMENT * cost * effort + _NANOSECONDS_PER_RUN / max(vector.size, 1)
    return bind(
        call,
        (*loop, reduction, start, written, operands),
        sizes,
        items=math.prod(dim.size for dim in items),
        lengths=range(4) if outputs == 1 and count == loops.total == run.size else (),
        nanoseconds=outputs * (loops.total * each + 1),
    )


def reduce(
    call: Call,
    reduction: Reduction,
    shape: Shape,
    dims: Shape,
    computed: Sequence[dtype],
    cost: float = 1,
) -> Launch:
    """Reduce `dims` of real operands that broadcast to `shape`, into contiguous results.

    `computed` and `cost` are as for `map.elementwise`.
    """
    loops = _Loops(call, shape, dims, reduction.indexed)
    start, part = reduction.start(computed[0].element.widened), loops.part()
    cost *= len(start) * len(call.operands)
    count = loops.total // loops.channels
    if part >= loops.total:
        return _bind(call, loops, part, reduction, start, computed, count, cost)

    partial_shape = (-(-loops.total // part), *loops.kept_shape)
    partials = [Spec(BY_ELEMENT[type], partial_shape) for type, _ in start]
    opening = reduction._replace(finish=state_itself)
    first = _bind(
        Call(call.name, partials, call.operands), loops, part, opening, start, computed, 0, cost
    )
    last_call = Call(call.name, call.results, partials)
    last_loops = _Loops(last_call, partial_shape, (0,), True)
    closing = reduction._replace(term=unchanged, indexed=False)
    states = [partial.dtype for partial in partials]
    last = _bind(last_call, last_loops, last_loops.total, closing, start, states, count, 1)
    if len(partials) == 1:
        return lambda *operands: last(first(*operands))
    return lambda *operands: last(*first(*operands))
