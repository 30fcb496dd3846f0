"""Reductions. How the work is cut, and so the order of its steps, depends on shapes and strides alone."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rushlight.core.dtypes import BY_ELEMENT, dtype
from rushlight.core.element_types import Type
from rushlight.core.plans import Launch
from rushlight.core.shapes import Shape
from rushlight.core.spec import Spec, dense_strides
from rushlight.engine.cuda import vectors
from rushlight.engine.cuda.launch import BLOCK, BUSY, Wide, bind, grid
from rushlight.engine.cuda.thread import WARP, Held, Size, State, Thread, as_tuple, divided
from rushlight.engine.formulas.reductions import Reduction, state_itself, unchanged
from rushlight.engine.language.control import loop, when
from rushlight.engine.language.memory import Pointer, Variable
from rushlight.engine.language.values import Value, constant, index, select, smaller
from rushlight.engine.planning.loops import Dim, by_stride, dims_of, merged
from rushlight.engine.planning.pointwise import stored_as
from rushlight.engine.runtime.program import Call
from rushlight.engine.runtime.tracing import joined

Start = tuple[tuple[Type, float], ...]
_SHORTEST_SHARE = 64  # elements of one thread, below which a second launch gains nothing
_IN_FLIGHT = 16  # elements that a thread asks for at once, which is what keeps the memory busy
_WAVES = 4  # of blocks; with a single one, a few blocks that didn't fit would run alone at the end
_SECTOR_BYTES = 32  # the least that memory delivers
_BEYOND_CACHE = 1 << 21  # elements, from which a reduction waits on memory and not on its launches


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
    strips: Size  # the items that cover one part of every output
    total: Size  # the elements that this stage reduces to one result
    part: Size


class _Layout(NamedTuple):
    """A team is `columns` threads that have neighbouring outputs, times those that share one."""

    team: int = 1
    columns: int = 1
    side_by_side: int = 1  # the outputs of one thread
    in_a_row: int = 1  # the elements of one output that a thread takes at once
    batch: int = 1  # how many such accesses it starts before it waits for the first
    aligned: bool = False

    @property
    def step(self) -> int:
        """The elements of one output that the team takes at once."""
        return self.team // self.columns * self.in_a_row


class _Operand(NamedTuple):
    held: Held
    computed: Type
    steady: bool  # whether it is the same for all of an output's elements
    wide: bool  # whether the lanes of one access lie side by side; otherwise they are the same


def reduce_kernel(
    thread: Thread,
    layout: _Layout,
    reduction: Reduction,
    start: Start,
    results: tuple[Type, ...],
    operands: tuple[_Operand, ...],
    ranks: tuple[int, int],
) -> None:
    """An item is a strip of outputs over `part` of their `total` elements. Each part has its own results."""
    targets = [thread.pointer(type) for type in results]
    sources = [thread.source(each.held) for each in operands]
    cut = thread.named(_Cut)
    kept, reduced = thread.grid(len(operands) + 1, ranks[0]), thread.grid(len(operands), ranks[1])
    row, column = divided(thread.lane, index(layout.columns))
    lanes = layout.side_by_side * layout.in_a_row

    def read(at: int, offset: Value, count: int) -> list[Value]:
        source = sources[at]
        if isinstance(source, Pointer):
            values = vectors.load(source + offset, count, layout.aligned)
        else:
            values = [source]
        return [value.to(operands[at].computed).widen() for value in values]

    def absorb(states: list[Running], origins: State, steady: Any, positions: State) -> None:
        def elements(at: int, offset: Value) -> list[Value]:
            values = steady[at] or read(at, origins[at] + offset, lanes if operands[at].wide else 1)
            return values * (lanes // len(values))

        offsets = [reduced.offsets(position) for position in positions]
        loaded = [[elements(*pair) for pair in enumerate(each)] for each in offsets]
        for position, runs in zip(positions, loaded, strict=True):
            for lane, values in enumerate(zip(*runs, strict=True)):
                place = [position + lane % layout.in_a_row] * reduction.indexed
                states[lane % len(states)].absorb(*as_tuple(reduction.term(*values)), *place)

    for item in thread.items():
        number, strip = divided(item, cut.strips)
        first = (strip * layout.columns + column) * layout.side_by_side
        exists = first < cut.outputs  # if not, the thread still takes part in `across_team`
        places = [kept.offsets(select(exists, first, 0) + at) for at in range(layout.side_by_side)]
        steady = [
            each.steady and [read(at, place[at], 1)[0] for place in places]
            for at, each in enumerate(operands)
        ]
        states = [Running(start, reduction.combine) for _ in places]
        position = Variable(number * cut.part + row * layout.in_a_row)
        stop = select(exists, smaller((number + 1) * cut.part, cut.total), 0)
        for batch in dict.fromkeys((layout.batch, 1)):
            for at in loop(position.value, stop - (batch - 1) * layout.step, batch * layout.step):
                absorb(states, places[0], steady, [at + n * layout.step for n in range(batch)])
                position.value = at + batch * layout.step
        for running, place in zip(states, places, strict=True):
            state = thread.across_team(running.state, reduction.combine, apart=layout.columns)
            with when(exists & (row == 0)):
                values = as_tuple(reduction.finish(cut.behind, *state))
                for target, value in zip(targets, values, strict=True):
                    target[number * cut.outputs + place[-1]] = value


class Stage:
    """One launch of a reduction. It cuts each output's elements in `parts`, unless it `is_last`.

    walk: a loop for each dimension, with a stride for each operand; `dims` of them are reduced.
    """

    def __init__(
        self,
        operands: Sequence[Any],
        walk: Sequence[Dim],
        dims: Shape,
        in_order: bool = False,
        is_last: bool = False,
    ) -> None:
        kept = [dim for at, dim in enumerate(walk) if at not in dims]
        shape, reduced = tuple(dim.size for dim in kept), [walk[dim] for dim in sorted(dims)]
        steps = zip(kept, dense_strides(shape), strict=True)
        self._kept = merged(by_stride(Dim(size, (*strides, n)) for (size, strides), n in steps))
        self._reduced = merged(reduced if in_order else by_stride(reduced))
        self.outputs, self.total = math.prod(shape), math.prod(dim.size for dim in reduced)
        self._operands = operands
        self._moving = [
            at for at in range(len(operands)) if any(dim.strides[at] for dim in self._reduced)
        ]
        self._layout = layout = self._choose(is_last)
        self._strips = -(-self.outputs // (layout.columns * layout.side_by_side))
        threads, sharing = max(self._strips * layout.team, 1), layout.team // layout.columns
        shares = self.total * layout.side_by_side // (sharing * _SHORTEST_SHARE)
        parts = 1 if is_last or threads >= 2 * BUSY else min(_WAVES * BUSY // threads, shares)
        self._part = max(-(-self.total // (max(parts, 1) * layout.step)) * layout.step, 1)
        self.parts = max(-(-self.total // self._part), 1) if self.outputs else 1

    def _lanes(self, inner: Dim, element_bytes: int) -> int:
        """How many elements along `inner` one access can take, in tensors that start aligned."""
        if any(inner.strides[at] not in (0, 1) for at in self._moving):
            return 1
        wide = [at for at in self._moving if inner.strides[at]]
        others = [dim for dim in (*self._kept, *self._reduced) if dim is not inner]
        steps = [dim.strides[at] for dim in others for at in wide]
        return vectors.lanes_for(element_bytes, [inner.size, *steps])

    def _choose(self, is_last: bool) -> _Layout:
        """Neighbouring threads read neighbouring elements, and there are enough threads."""
        outputs, total, elements = self.outputs, self.total, self.outputs * self.total
        if total < WARP // 2 or not outputs:
            return _Layout()
        size = max([self._operands[at].dtype.itemsize for at in self._moving], default=8)
        columns = side_by_side = in_a_row = 1
        if outputs == 1 or abs(self._reduced[-1].strides[0]) <= abs(self._kept[-1].strides[0]):
            if elements >= vectors.MANY and total >= 4 * WARP:
                in_a_row = self._lanes(self._reduced[-1], size)
        else:
            most = min(_SECTOR_BYTES // size, WARP)  # narrow strips may spare a second launch
            if elements >= _BEYOND_CACHE:
                side_by_side, most = self._lanes(self._kept[-1], size), WARP
            while columns < most and columns * side_by_side < self._kept[-1].size:
                columns *= 2
        lanes = side_by_side * in_a_row
        team = WARP
        if (
            total * columns >= 4 * BLOCK * in_a_row
            and outputs * WARP < BUSY * columns * side_by_side
        ):
            team = BLOCK
        batch = min(_IN_FLIGHT // lanes, 8) if elements >= vectors.MANY or is_last else 1
        return _Layout(team, columns, side_by_side, in_a_row, batch)

    def bind(
        self,
        call: Call,
        reduction: Reduction,
        start: Start,
        computed: Sequence[dtype],
        behind: int | None = None,
    ) -> Launch:
        """`behind` is the number of elements behind a result, if an earlier stage took them."""
        layout, kept, reduced = self._layout, self._kept, self._reduced
        lanes, inner = (
            layout.side_by_side * layout.in_a_row,
            reduced if layout.in_a_row > 1 else kept,
        )
        wide = [at for at in self._moving if lanes > 1 and inner[-1].strides[at]]
        operands = tuple(
            _Operand(held, to.element, at not in self._moving and self.total > 1, at in wide)
            for at, (held, to) in enumerate(
                zip(map(stored_as, self._operands), computed, strict=True)
            )
        )
        results = tuple(each.dtype.element for each in call.results)
        recipe = reduction, start, results, operands, (len(kept), len(reduced))
        behind, items = self.total if behind is None else behind, self.parts * self._strips
        cut = _Cut(behind, self.outputs, self._strips, self.total, self._part)
        alignments = [vectors.alignment(each.held, lanes) if each.wide else 1 for each in operands]
        quick = reduce_kernel, layout._replace(aligned=True), *recipe
        return bind(
            call,
            (reduce_kernel, layout, *recipe),
            [*cut, *grid(kept), *grid(reduced)],
            items=items,
            team=layout.team,
            wide=Wide(quick, items, [1] * len(results) + alignments) if wide else None,
        )

    def partial(
        self, call: Call, reduction: Reduction, start: Start, computed: Sequence[dtype]
    ) -> tuple[Launch, list[Spec]]:
        """A launch that gives the states of each part as [parts, outputs], and their specs."""
        shape = self.parts, self.outputs
        states = [call.results[0].fresh(BY_ELEMENT[type], shape) for type, _ in start]
        unfinished = reduction._replace(finish=state_itself)
        return self.bind(call._replace(results=states), unfinished, start, computed), states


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
    stage = Stage(call.operands, dims_of(shape, call.operands), dims, reduction.indexed)
    if stage.parts == 1:
        return stage.bind(call, reduction, start, computed)
    first, states = stage.partial(call, reduction, start, computed)
    last = Stage(states, dims_of(states[0].shape, states), (0,), is_last=True).bind(
        call._replace(operands=states),
        reduction._replace(term=unchanged, indexed=False),
        start,
        [each.dtype for each in states],
        stage.total,
    )
    return joined(call.operands, lambda *operands: last(*as_tuple(first(*operands))))
