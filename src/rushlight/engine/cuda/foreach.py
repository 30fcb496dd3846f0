"""One launch for many tensors, such as all that an optimizer updates.

A member is a few dense tensors that lie alike. The members are imagined end to end, each starting
at a multiple of a piece's length, and a block takes one piece. Their addresses are the kernel's
parameters, so nothing is uploaded, but one launch has room for only about 500 words.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import reduce as folded
from operator import or_
from typing import Any

from rushlight.core.dtypes import dtype, float64
from rushlight.core.element_types import F64, I64, Type
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec
from rushlight.engine.cuda import vectors
from rushlight.engine.cuda.launch import BLOCK, bind, nothing
from rushlight.engine.cuda.reduce import Running, reduce
from rushlight.engine.cuda.thread import Held, Thread, as_tuple
from rushlight.engine.formulas.reductions import SUM
from rushlight.engine.formulas.statistics import SUM_OF_SQUARES
from rushlight.engine.language.control import cases, loop, when
from rushlight.engine.language.memory import Pointer, Variable
from rushlight.engine.language.values import Value, index, smaller
from rushlight.engine.planning.pointwise import stored_as
from rushlight.engine.runtime.program import Call
from rushlight.engine.runtime.tracing import joined

_WORDS = 490  # of a kernel's parameters, for members and what they share
_SUMMED_RUNS = 16  # wide accesses of each thread, in a piece that is summed


def _lanes(types: Sequence[Type]) -> int:
    return vectors.lanes_for(max(type.bytes for type in types))


class _Members:
    """Reads each member's end from the thread's sizes."""

    def __init__(self, thread: Thread, members: Sequence[Sequence[Pointer]], runs: int) -> None:
        self._thread, self._members, self._runs = thread, members, runs
        self._ends = [index(0), *thread.sizes(len(members))]
        self._lanes = _lanes([each.type for each in members[0]])

    def _find(self, position: Value) -> list[Value]:
        """Its member's addresses, with the previous end and its own. Parameters can't be indexed."""
        rows = [
            [*(each.address for each in member), *self._ends[at : at + 2]]
            for at, member in enumerate(self._members)
        ]
        found = [*map(Variable, rows[0])]

        def search(low: int, high: int) -> None:
            if high - low == 1:
                for variable, value in zip(found, rows[low], strict=True):
                    variable.value = value
                return
            middle = (low + high) // 2
            for is_before in cases(position < self._ends[middle]):
                search(*((low, middle) if is_before else (middle, high)))

        search(0, len(rows))
        return [variable.value for variable in found]

    def share(self, item: Value) -> Iterator[tuple[list[Pointer], int]]:
        """This thread's places in a piece, and how many elements to take at each."""
        lanes, lane = self._lanes, self._thread.lane
        piece = BLOCK * lanes * self._runs
        *addresses, previous, end = self._find(item * piece)
        offset, left = item * piece - ((previous + (piece - 1)) & -piece), end - item * piece
        places = [
            Pointer(x.type, at) + offset for x, at in zip(self._members[0], addresses, strict=True)
        ]
        misses = [x.address.to(I64) & (vectors.alignment(x.type, lanes) - 1) for x in places]
        whole = smaller(left, piece) & -lanes
        for aligned in cases(folded(or_, misses) == 0):
            self.aligned = aligned
            for at in loop(lane * lanes, whole, BLOCK * lanes):
                yield [place + at for place in places], lanes
        with when(whole + lane < smaller(left, piece)):
            yield [place + (whole + lane) for place in places], 1

    def load(self, place: Pointer, count: int) -> list[Value]:
        return vectors.load(place, count, self.aligned)


def _ends(specs: Sequence[Spec], piece: int) -> tuple[list[int], int]:
    """Where each member ends, and the number of pieces."""
    ends, pieces = [], 0
    for spec in specs:
        ends.append(pieces * piece + spec.numel)
        pieces += -(-spec.numel // piece)
    return ends, pieces


def _batches(count: int, most: int) -> list[range]:
    """As few as possible, and of one length, so that they share a kernel."""
    length = -(-count // -(-count // most))
    return [range(at, min(at + length, count)) for at in range(0, count, length)]


def update(
    thread: Thread,
    formula: Callable[..., Any],
    computed: Type,
    count: int,
    written: tuple[Type, ...],
    read: tuple[Type, ...],
    shared: tuple[Held, ...],
) -> None:
    targets, sources = (
        [[*map(thread.pointer, types)] for _ in range(count)] for types in (written, read)
    )
    numbers = [thread.reader(held, computed)(index(0)) for held in shared]
    members = _Members(thread, [a + b for a, b in zip(targets, sources, strict=True)], 1)
    for item in thread.items():
        for places, lanes in members.share(item):
            runs = [[x.to(computed) for x in members.load(place, lanes)] for place in places]
            found = [as_tuple(formula(*each, *numbers)) for each in zip(*runs, strict=True)]
            for place, values in zip(places[: len(written)], zip(*found, strict=True), strict=True):
                vectors.store(place, values, members.aligned)


def elementwise(
    call: Call, formula: Callable[..., Any], computed: dtype, count: int, reads: int
) -> Launch:
    """Updates `count` members in place. No two results may overlap, and none may be empty.

    The results come member after member. So do the operands, `reads` of each, and after them come
    numbers or 0-dim tensors that all share. The formula takes its values in that order.
    """
    writes, shared = len(call.results) // count, call.operands[count * reads :]
    written = tuple(each.dtype.element for each in call.results[:writes])
    read = tuple(each.dtype.element for each in call.operands[:reads])
    held, piece = tuple(map(stored_as, shared)), BLOCK * _lanes(written + read)

    def split(arguments: Sequence[Any], batch: range) -> tuple[Sequence[Any], list[Any]]:
        operands = arguments[count * writes :]
        own = operands[batch.start * reads : batch.stop * reads]
        return arguments[batch.start * writes : batch.stop * writes], [
            *own,
            *operands[count * reads :],
        ]

    launches = {}
    for batch in _batches(count, (_WORDS - len(shared)) // (writes + reads + 1)):
        results, operands = split(call.arguments, batch)
        ends, pieces = _ends(results[::writes], piece)
        kernel = update, formula, computed.element, len(batch), written, read, held
        own = Call(call.name, results, operands, in_place=True)
        launches[batch] = bind(own, kernel, ends, items=pieces, team=BLOCK)

    def launch(*arguments: Any) -> Any:
        for batch, each in launches.items():
            results, operands = split(arguments, batch)
            each(*results, *operands)
        return arguments[0]

    return joined(call.arguments, launch)


def squares(thread: Thread, stored: Type, count: int) -> None:
    """Each piece's sum goes to a vector, from a given position on."""
    out, tensors = thread.pointer(F64), [[thread.pointer(stored)] for _ in range(count)]
    first, members = thread.size(), _Members(thread, tensors, _SUMMED_RUNS)
    for item in thread.items():
        running = Running(SUM.start(F64), SUM.combine)
        for (place,), lanes in members.share(item):
            for value in members.load(place, lanes):
                running.absorb(SUM_OF_SQUARES.term(value))
        (total,) = thread.across_team(running.state, SUM.combine)
        with when(thread.lane == 0):
            out[first + item] = total


def sum_of_squares(call: Call) -> Launch:
    """Of all the elements of the operands, which are dense and not empty, as a 0-dim float64."""
    batches, total = [], 0
    for kind in dict.fromkeys(spec.dtype for spec in call.operands):
        alike = [at for at, spec in enumerate(call.operands) if spec.dtype is kind]
        for batch in _batches(len(alike), _WORDS // 2):
            places = alike[batch.start : batch.stop]
            specs = [call.operands[at] for at in places]
            ends, pieces = _ends(specs, BLOCK * _lanes([kind.element]) * _SUMMED_RUNS)
            batches.append((places, specs, [total, *ends], pieces))
            total += pieces
    sums = call.results[0].fresh(float64, (total,))
    launches = [
        bind(
            Call(call.name, [sums], specs, in_place=True),
            (squares, specs[0].dtype.element, len(specs)),
            sizes,
            items=pieces,
            team=BLOCK,
        )
        for _, specs, sizes, pieces in batches
    ]
    allocate = nothing(Call(call.name, [sums]))
    add_up = reduce(call._replace(operands=[sums]), SUM, sums.shape, (0,), [float64])

    def launch(*tensors: Any) -> Any:
        found = allocate()
        for each, (places, *_) in zip(launches, batches, strict=True):
            each(found, *[tensors[at] for at in places])
        return add_up(found)

    return joined(call.operands, launch)
