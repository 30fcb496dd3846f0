"""What a replay must save, so that if a step fails it can leave everything to the eager call."""

from __future__ import annotations

from collections.abc import Sequence
from traceback import walk_tb
from types import TracebackType
from typing import Any, NamedTuple

from rushlight.engine.capture.recording.places import NotRepeatable
from rushlight.engine.capture.replaying.lowering import Lowered, Memory, Number, Work, parts_in
from rushlight.engine.cuda import refusals
from rushlight.engine.planning.counters import Counter, State

_STEPS_PACKAGES = {"rushlight", "numpy", "cupy", "cupyx", "cupy_backends", "contextlib"}
_FEW_BYTES = 1 << 11
_FREE_BYTES = 1 << 18  # saving so few costs less than the Python of a few ops


class Undoing(NamedTuple):
    steps: int  # how many of the first steps can be undone
    spans: dict[Memory, range]  # what those write
    generators: list[State | Counter]  # and what they draw from


def is_interruption(kind: type[BaseException] | None, traceback: TracebackType | None) -> bool:
    """Whether an error is not a step's own, so that the eager call would not raise it again.

    A signal's handler may raise any class, but its frame is not ours or an array library's.
    """
    if kind is None:
        return False
    modules = [frame.f_globals.get("__name__", "rushlight") for frame, _ in walk_tb(traceback)]
    if refusals.__name__ in modules:  # a GPU's late error, which may be an earlier call's
        return True
    packages = {name.partition(".")[0] for name in modules}
    return not (issubclass(kind, Exception) and packages <= _STEPS_PACKAGES)


def generators_of(works: list[Work]) -> list[State | Counter]:
    operands = [each for work in works for each in work.operands]
    return [*dict.fromkeys(each for each in operands if isinstance(each, (State, Counter)))]


def _may_fail(work: Work) -> bool:
    action = work.action
    return (action.kind in ("library", "check") and not action.is_sure) or action.refuses


def _touched(work: Work) -> tuple[set[Any], set[Any]]:
    """What it reads, and what it changes: memories, numbers and generators."""
    streams = generators_of([work])

    def named(values: Sequence[Any]) -> set[Any]:
        numbers = [each for each in values if type(each) is Number]
        return {*[part.memory for part in parts_in(values)], *numbers, *streams}

    return named(work.operands), named([*work.written, *work.results])


def checks_first(works: list[Work]) -> list[Work]:
    """Moves the checks, and the steps that they need, ahead of an optimizer's writes if they can go.

    An actor's distribution is validated after the critic's update, which would have to be saved.
    """
    sizes = [sum(x.spec.nbytes for x in work.written if x.memory.is_outer) for work in works]
    first = next((at for at, size in enumerate(sizes) if size >= _FEW_BYTES), len(works))
    last = max([at for at, work in enumerate(works) if _may_fail(work)], default=-1)
    moved: list[Work] = []
    stayed: list[Work] = []
    read, changed = set[Any](), set[Any]()  # by the moved
    for at in range(last, first - 1, -1):
        reads, changes = _touched(works[at])
        if _may_fail(works[at]) or changes & read or (reads | changes) & changed:
            if sizes[at] >= _FEW_BYTES:
                return works
            read |= reads
            changed |= changes
            moved.append(works[at])
        else:
            stayed.append(works[at])
    return [*works[:first], *moved[::-1], *stayed[::-1], *works[max(last + 1, first) :]]


def undoing(lowered: Lowered) -> Undoing:
    works = lowered.works
    steps, has_written = 0, False
    for at, work in enumerate(works, 1):
        has_written = has_written or any(part.memory.is_outer for part in work.written)
        # A later host step does again what an early one did.
        if _may_fail(work) or (work.action.kind == "host" and not has_written):
            steps = at
    spans: dict[Memory, range] = {}
    for work in works[:steps]:
        for part in work.written:
            if part.memory.is_outer and (own := part.span):
                known = spans.get(part.memory, own)
                spans[part.memory] = range(min(own.start, known.start), max(own.stop, known.stop))
    if (saved := sum(map(len, spans.values()))) > _FREE_BYTES:
        results = (part for work in works for part in parts_in((*work.results, *work.written)))
        moved = sum(part.spec.nbytes for part in results if not part.memory.is_outer)
        if saved > _FREE_BYTES + 4 * moved:
            raise NotRepeatable(
                f"it writes to large tensors before {works[steps - 1].action.call.name} has checked "
                "its operands, and saving them for each call would cost more than replaying gains"
            )
    return Undoing(steps, spans, generators_of(works[:steps]))
