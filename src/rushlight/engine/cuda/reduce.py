"""Reductions. How the work is cut, and so the order of its steps, depends on shapes and strides alone."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rushlight.core.dtypes import BY_ELEMENT, dtype
from rushlight.core.element_types import Type
from rushlight.core.plans import Launch
from rushlight.core.shapes import Shape
from rushlight.core.spec import dense_strides
from rushlight.engine.cuda.launch import BUSY, bind, grid
from rushlight.engine.cuda.thread import WARP, Held, Size, State, Thread, as_tuple, divided
from rushlight.engine.formulas.reductions import Reduction, state_itself, unchanged
from rushlight.engine.language.control import when
from rushlight.engine.language.memory import Variable
from rushlight.engine.language.values import Value, constant, smaller
from rushlight.engine.planning.loops import Dim, by_stride, dims_of, merged
from rushlight.engine.planning.pointwise import stored_as
from rushlight.engine.runtime.program import Call
from rushlight.engine.runtime.tracing import joined

Start = tuple[tuple[Type, float], ...]
_SHORTEST_SHARE = 16  # elements of one thread, below which cutting a result in parts gains nothing


class Running:
    """The state of a reduction, as it takes in terms."""

    def __init__(self, start: Start, combine: Callable[..., Any]) -> None:
        self._variables = [Variable(constant(type, neutral)) for type, neutral in start]
        self._combine = combine

    @property
    def state(self) -> State:
        return [variable.value for variable in self._variables]

    @state.setter
    def state(self, values: State) -> None:
        for variable, value in zip(self._variables, values, strict=True):
            variable.value = value

    def absorb(self, *term: Value) -> None:
        state = self.state
        typed = [new.to(old.type) for new, old in zip(term, state, strict=True)]
        self.state = as_tuple(self._combine(*state, *typed))


class _Cut(NamedTuple):
    behind: Size  # the elements behind one result, for `finish`
    outputs: Size
    total: Size  # the elements that this stage reduces to one result
    part: Size


def reduce_kernel(
    thread: Thread,
    reduction: Reduction,
    start: Start,
    results: tuple[Type, ...],
    operands: tuple[tuple[Held, Type], ...],
    ranks: tuple[int, int],
) -> None:
    """An item is one result over `part` of its `total` elements. Each part has results of its own."""
    targets = [thread.pointer(type) for type in results]
    readers = [thread.reader(*each) for each in operands]
    behind, outputs, total, part = thread.named(_Cut)
    kept, reduced = thread.grid(len(operands) + 1, ranks[0]), thread.grid(len(operands), ranks[1])
    for item in thread.items():
        number, output = divided(item, outputs)
        *origins, place = kept.offsets(output)
        running = Running(start, reduction.combine)
        for at in thread.share(number * part, smaller((number + 1) * part, total)):
            places = zip(readers, origins, reduced.offsets(at), strict=True)
            term = reduction.term(*(read(origin + offset) for read, origin, offset in places))
            running.absorb(*as_tuple(term), *[at] * reduction.indexed)
        state = thread.across_team(running.state, reduction.combine)
        with when(thread.lane == 0):
            for target, value in zip(
                targets, as_tuple(reduction.finish(behind, *state)), strict=True
            ):
                target[number * outputs + place] = value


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
    behind = total if count is None else count

    def bound(call: Call, reduction: Reduction) -> Launch:
        results = tuple(each.dtype.element for each in call.results)
        pairs = zip(call.operands, computed, strict=True)
        operands = tuple((stored_as(each), to.element) for each, to in pairs)
        return bind(
            call,
            (reduce_kernel, reduction, start, results, operands, (len(kept), len(reduced))),
            [*_Cut(behind, outputs, total, part), *grid(kept), *grid(reduced)],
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
        behind,
    )
    return joined(call.operands, lambda *operands: last(*as_tuple(first(*operands))))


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
