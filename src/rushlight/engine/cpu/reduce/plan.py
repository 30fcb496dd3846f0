"""Plans reductions. How a sum is cut depends on sizes alone, so results don't vary with threads."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from rushlight.core.dtypes import BY_ELEMENT, dtype
from rushlight.core.element_types import BOOL, I64, U8, Type
from rushlight.core.plans import Launch
from rushlight.core.shapes import Shape
from rushlight.core.spec import Spec, dense_strides
from rushlight.engine.cpu import threads
from rushlight.engine.cpu.launch import bind
from rushlight.engine.cpu.map.kernels import CONTIGUOUS, STRIDED, Access
from rushlight.engine.cpu.map.plan import MANY, operand_step, step_of
from rushlight.engine.cpu.reduce import kernels
from rushlight.engine.formulas.reductions import ALL_EQUAL, SUM, Reduction, state_itself, unchanged
from rushlight.engine.planning.loops import (
    Dim,
    as_pairs,
    by_stride,
    dims_of,
    grid,
    innermost,
    merged,
)
from rushlight.engine.planning.pointwise import stored_as
from rushlight.engine.runtime.program import Call
from rushlight.engine.runtime.tracing import composed

_ITEM_ELEMENTS = 8192
_ENOUGH_ITEMS = 64
_SHORTEST_PART = 256  # keeps the partial results small beside the operands
_NARROWEST_BLOCK = 256
_SMALL_SHEET, _MANY_SHEETS = 64, 64
_LONGEST_SHORT_ROW = 1024
_SHORTEST_RUN = 32  # that repays the way in and out of its loop
_NARROW_ROW = 64
_BEYOND_L1 = 1 << 15  # elements
_COMPARED_AT_ONCE, _START_RATIO = 4096, 128
_ROWS = 8  # that a pass across the results takes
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
        self.outer_kept = merged(self._outermost_first(kept_loops))
        self.outer_reduced = merged(reduced if in_order else self._outermost_first(reduced))
        self.total = math.prod(dim.size for dim in reduced)
        self.kept = innermost(self.outer_kept, self.operands + 1)
        self.run = innermost(self.outer_reduced, self.operands)
        self.rows = innermost(self.outer_reduced, self.operands)

        outer = self.outer_kept
        sheets = outer and outer[-1].size >= _MANY_SHEETS
        narrow = sheets and self.kept.size <= 6 and self.kept.size <= self.total
        if narrow and self.kept.size * self.total <= _SMALL_SHEET:  # a vector takes one of each
            self.kept, outer[-1] = outer[-1], self.kept
        kept, run, self.channels, self.bundle = self.kept, self.run, 1, 1
        gapless = all(s == 1 for s in kept.strides) and all(s == kept.size for s in run.strides)
        if (
            gapless
            and kept.size == 2
            and run.size >= 16
            and math.prod(shape) >= MANY
            and not in_order
        ):
            self.channels = 2  # such as the parts of complex numbers
            self.kept = kept = Dim(1, kept.strides)
            self.run = run = Dim(2 * run.size, (1,) * self.operands)
            self.total *= 2
        elif gapless and kept.size * run.size >= _BEYOND_L1 and not (in_order or self.outer_kept):
            # Narrow rows are read as fewer, wider ones, each of which has its own partial results.
            sizes = range(_NARROW_ROW // kept.size, 0, -1)
            self.bundle = bundle = next((each for each in sizes if run.size % each == 0), 1)
            self.kept = kept = Dim(bundle * kept.size, kept.strides)
            self.run = run = Dim(run.size // bundle, (kept.size,) * self.operands)
            self.total //= bundle
        if kept.size < 8 or run.size < 8:
            self.is_across = kept.size > run.size
        else:
            self.is_across = self.reach(kept) < self.reach(run)
        self.block = _ITEM_ELEMENTS // max(self.total, 1)
        if self.is_across:
            # A power of two, so that threads get equal shares.
            blocks = 1 << (max(kept.size - 1, 0) // kernels.ACROSS_WIDTH).bit_length()
            if (
                self.total < 2 * _SHORTEST_PART and not self.outer_kept
            ):  # only columns can be shared
                shares = min(kept.size // _NARROWEST_BLOCK, math.prod(shape) // _BEYOND_L1, 8)
                blocks = max(blocks, 1 << max(shares, 1).bit_length() - 1)
            self.block = -(-kept.size // (32 * blocks)) * 32
        elif self.block > kernels.GROUP:
            self.block -= self.block % kernels.GROUP
        self.block = max(min(self.block, kept.size), 1)

    def reach(self, dim: Dim) -> int:
        """The longest step that an operand takes. Any one of them may be broadcast along it."""
        return max(map(abs, dim.strides[: self.operands]))

    def _outermost_first(self, dims: list[Dim]) -> list[Dim]:
        ordered = by_stride(dims)
        return sorted(ordered, key=self.reach, reverse=True) if self.operands > 1 else ordered

    def part(self) -> int:
        """How many of a result's elements one item takes."""
        blocks = math.prod(dim.size for dim in (*self.outer_kept, self.kept.blocks(self.block)))
        shortest = max(_ITEM_ELEMENTS // self.block, _SHORTEST_PART)
        parts = max(min(self.total // shortest, _ENOUGH_ITEMS // max(blocks, 1)), 1)
        parts = 1 << parts.bit_length() - 1
        step = _ROWS if self.is_across else 128
        return max(-(-self.total // (step * parts)) * step, 1)


def _read_as(operand: Any, computed: dtype) -> Type | type:
    """Bools are quicker to move between lanes while they are still bytes."""
    stored = stored_as(operand)
    return U8 if stored is computed.element is BOOL else stored


def _narrowed(block: int, columns: int, copies: int) -> int:
    """The width of blocks that give each thread work. Narrow ones stream worse, but sum alike."""
    team, blocks = threads.count(), -(-columns // block)
    if copies * blocks >= 4 * team or block <= _NARROW_ROW:
        return block
    unit = next(count for count in range(1, team + 1) if copies * count % team == 0)
    blocks = -(-blocks // unit) * unit
    return max(-(-columns // (32 * blocks)) * 32, _NARROW_ROW)


def _bind(
    call: Call,
    loops: _Loops,
    part: int,
    reduction: Reduction,
    start: tuple[tuple[Type, float], ...],
    computed: Sequence[dtype],
    count: int,
    cost: float,
    given: Sequence[Spec] = (),
) -> Launch:
    """`given` are the operands as the launch gets them, if the call has them as it reads them."""
    results, kept, run = len(call.results), loops.kept, loops.run
    vector = kept if loops.is_across else run
    outputs = math.prod(loops.kept_shape) * loops.bundle
    many = outputs * loops.total >= MANY
    classify = operand_step if many else step_of
    operands = tuple(
        Access(_read_as(operand, to), to.element, classify(stride, vector.size))
        for operand, to, stride in zip(call.operands, computed, vector.strides, strict=False)
    )
    step = STRIDED if kept.strides[-1] > 1 else CONTIGUOUS
    types = [I64 if each is bool else each.dtype.element for each in call.results]
    written = tuple(Access(type, type, step) for type in types)

    def results_first(dim: Dim) -> Dim:
        return Dim(dim.size, dim.strides[-1:] * results + dim.strides[:-1])

    parts = Dim(
        max(-(-loops.total // part), 1), (outputs,) * results + (0,) * loops.operands + (0, part)
    )
    items = [parts, *(results_first(dim).padded(after=2) for dim in loops.outer_kept)]
    block = loops.block
    if loops.is_across and many and threads.count() > 2:
        block = _narrowed(block, kept.size, math.prod(dim.size for dim in items))
    items.append(results_first(kept).blocks(block, 1, 0))
    sizes = [*kernels.Sizes(count, loops.total, part, run.size, kept.size, block)]
    sizes += [*results_first(kept).strides, *run.strides, loops.rows.size, *loops.rows.strides]
    sizes += grid(loops.outer_reduced)
    short = many and run.size == loops.total <= min(part, _LONGEST_SHORT_ROW) and kept.size >= 8
    loop: tuple[Any, ...] = (kernels.along, loops.channels, many and run.size >= 64)
    few = run.size < _SHORTEST_RUN or kept.size <= _NARROW_ROW
    if loops.is_across and few and run.size == loops.total and not reduction.indexed:
        loop = (kernels.down, many and run.size >= 4)
    elif loops.is_across:
        rows = _ROWS if len(start) == 1 and run.size >= _ROWS else _ROWS // 2
        loop = (kernels.across, rows if outputs * loops.total >= _ITEM_ELEMENTS else 1)
    elif short:
        loop = (kernels.along_short_rows, run.size >= 64)
    effort = 1 if loops.reach(vector) <= 1 else 4
    each = _NANOSECONDS_PER_ELEMENT * cost * effort + _NANOSECONDS_PER_RUN / max(vector.size, 1)
    return bind(
        call._replace(operands=given) if given else call,
        (*loop, reduction, start, written, operands),
        sizes,
        loops=items,
        nanoseconds=outputs * (loops.total * each + 1),
    )


def _first_dims(source: Spec, shape: Shape, dims: Shape, loops: _Loops) -> Shape:
    """Where kept dimensions lie between reduced ones, those that it pays to reduce first.

    Either choice reads memory in order: the outer ones if the runs are short, or else the runs.
    """
    kept, run = loops.kept, loops.run
    if kept.size == 1 or not kept.strides[0] == run.size * run.strides[0] != 0:
        return ()
    strides, runs = source.strides_for(shape), loops.total // run.size
    inner = tuple(dim for dim in dims if 0 < abs(strides[dim]) < abs(kept.strides[0]))
    if math.prod(shape[dim] for dim in inner) != run.size or runs == 1:
        return ()
    if runs >= _SHORTEST_RUN and run.size < 128 and run.size != 64:  # which is one whole step
        return tuple(dim for dim in dims if dim not in inner)
    return inner if run.size >= 64 and math.prod(shape) >= _BEYOND_L1 else ()


def _stages(
    call: Call,
    reduction: Reduction,
    start: tuple[tuple[Type, float], ...],
    shape: Shape,
    dims: Shape,
    computed: Sequence[dtype],
    count: int,
    cost: float,
    given: Sequence[Spec] = (),
) -> Launch:
    """One launch, or else a first that leaves partial states and a last that joins them."""
    loops = _Loops(call, shape, dims, reduction.indexed)
    part, source = loops.part(), call.operands[0]
    regroups = isinstance(source, Spec) and not reduction.indexed and math.prod(shape) >= MANY
    early = _first_dims(source, shape, dims, loops) if regroups else ()
    if not early and part >= loops.total and loops.bundle == 1:
        return _bind(call, loops, part, reduction, start, computed, count, cost, given)

    partial_shape = (-(-loops.total // part) * loops.bundle, *loops.kept_shape)
    if early:
        partial_shape = tuple(1 if dim in early else size for dim, size in enumerate(shape))
    partials = [Spec(BY_ELEMENT[type], partial_shape) for type, _ in start]
    first_call, opening = call._replace(results=partials), reduction._replace(finish=state_itself)
    if early:
        first = _stages(first_call, opening, start, shape, early, computed, 0, cost, given)
    else:
        first = _bind(first_call, loops, part, opening, start, computed, 0, cost, given)
    last_call = call._replace(operands=partials)
    last_loops = _Loops(last_call, partial_shape, dims if early else (0,), True)
    closing = reduction._replace(term=unchanged, indexed=False)
    states = [partial.dtype for partial in partials]
    last = _bind(last_call, last_loops, last_loops.total, closing, start, states, count, 1)
    whole = call._replace(operands=given) if given else call
    if len(partials) == 1:
        return composed(whole, lambda *operands: last(first(*operands)))
    return composed(whole, lambda *operands: last(*first(*operands)))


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
    start, count = reduction.start(computed[0].element.widened), math.prod(shape[d] for d in dims)
    cost *= len(start) * len(call.operands)
    return _stages(call, reduction, start, shape, dims, computed, count, cost)


def sum_of_rows(name: str, rows: Spec) -> Launch:
    call = Call(name, [rows.fresh(shape=rows.shape[1:])], [rows])
    return reduce(call, SUM, rows.shape, (0,), [rows.dtype])


def equal(call: Call, common: dtype) -> Launch:
    """Whether two operands of one shape are equal, as a Python bool. Complex ones have one dtype."""

    def compare(a: Spec, b: Spec) -> Launch:
        seen, dims = call._replace(operands=[a, b]), tuple(range(a.ndim))
        given = () if a is call.operands[0] else call.operands
        start, computed = ALL_EQUAL.start(BOOL), [common.to_real()] * 2
        whole = _stages(seen, ALL_EQUAL, start, a.shape, dims, computed, a.numel, 2, given)
        if a.numel <= _COMPARED_AT_ONCE:
            return whole
        # Tensors that differ mostly do so early, so ever longer starts of them are tried first.
        dim = next(dim for dim in a.memory_order() if a.shape[dim] > 1)
        shape = (*a.shape[:dim], -(-a.shape[dim] // _START_RATIO), *a.shape[dim + 1 :])
        first = compare(a.viewed(shape, a.strides), b.viewed(shape, b.strides))
        return lambda x, y: first(x, y) and whole(x, y)

    return compare(*(as_pairs(each) if common.is_complex else each for each in call.operands))
