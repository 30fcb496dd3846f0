"""Running sums and their kin, and argmax."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from rushlight.core.dtypes import BY_ELEMENT
from rushlight.core.element_types import Type
from rushlight.core.plans import Launch
from rushlight.engine.cuda.launch import BUSY, bind
from rushlight.engine.cuda.reduce import Running, Start, reduce
from rushlight.engine.cuda.softmax import around
from rushlight.engine.cuda.thread import Size, Thread, as_tuple, divided
from rushlight.engine.formulas.reductions import Reduction
from rushlight.engine.language.control import loop, when
from rushlight.engine.language.values import smaller
from rushlight.engine.runtime.program import Call
from rushlight.engine.runtime.tracing import joined

_PART = 64  # elements of a long line that one thread scans
locate = reduce


class _Parts(NamedTuple):
    """Tensors lie as [outer, length, inner], and each line is cut in `parts` of length `part`."""

    length: Size
    inner: Size
    part: Size
    parts: Size


def scan_kernel(
    thread: Thread,
    reduction: Reduction,
    start: Start,
    results: tuple[Type, ...],
    operands: tuple[tuple[Type, Type], ...],
    totals_only: bool,
    carries: bool,
) -> None:
    """An item is one part of a line, in tensors that lie as [outer, length, inner].

    totals_only: whether it stores just the state at its end, in [outer, parts, inner].
    carries: whether further operands of that shape hold the running state at each part's end.
    """
    targets = [thread.pointer(type) for type in results]
    readers = [thread.reader(*each) for each in operands]
    earlier = [thread.pointer(type) for type, _ in start if carries]
    length, inner, part, parts = thread.named(_Parts)
    for item in thread.items():
        rest, column = divided(item, inner)
        outer, number = divided(rest, parts)
        running = Running(start, reduction.combine)
        if carries:
            with when(number > 0):
                running.state = [each[item - inner] for each in earlier]
        for at in loop(number * part, smaller((number + 1) * part, length)):
            offset = (outer * length + at) * inner + column
            running.absorb(*(read(offset) for read in readers), *[at] * reduction.indexed)
            if not totals_only:
                for target, value in zip(targets, running.state, strict=True):
                    target[offset] = value
        if totals_only:
            for target, value in zip(targets, running.state, strict=True):
                target[item] = value


def _scan(
    call: Call, reduction: Reduction, start: Start, computed: Sequence[Type], *sizes: int
) -> Launch:
    """A long line is cut in parts. Their totals are scanned, which gives each part its start."""
    outer, length, inner = sizes
    part = length if length <= 2 * _PART or outer * inner >= BUSY else _PART
    parts = -(-length // max(part, 1))
    pairs = zip(call.operands, computed, strict=True)
    operands = tuple((each.dtype.element, to) for each, to in pairs)

    def bound(call: Call, totals_only: bool, carries: bool) -> Launch:
        results = tuple(each.dtype.element for each in call.results)
        kernel = scan_kernel, reduction, start, results, operands, totals_only, carries
        return bind(call, kernel, _Parts(length, inner, part, parts), items=outer * parts * inner)

    if parts <= 1:
        return bound(call, False, False)
    states = [call.results[0].fresh(BY_ELEMENT[type], (outer, parts, inner)) for type, _ in start]
    total = bound(call._replace(results=states), True, False)
    among_parts, types = reduction._replace(indexed=False), [type for type, _ in start]
    carry = _scan(Call(call.name, states, states), among_parts, start, types, outer, parts, inner)
    finish = bound(call._replace(operands=[*call.operands, *states]), False, True)

    def launch(*given: Any) -> Any:
        totals = as_tuple(total(*given))
        return finish(*given, *as_tuple(carry(*totals)))

    return joined(call.operands, launch)


def scan(call: Call, dim: int, reduction: Reduction, cost: float = 1) -> Launch:
    """The reduction's state after each element, which is first converted to the result's dtype."""
    type = call.results[0].dtype.element
    start = reduction.start(type.widened)
    return _scan(call, reduction, start, [type], *around(call.results[0], dim))
