"""What a replay must save, so that if a step fails it can leave everything to the eager call."""

from __future__ import annotations

from typing import NamedTuple

from rushlight.engine.capture.lowering import Lowered, Memory, Work, parts_in
from rushlight.engine.capture.places import NotRepeatable
from rushlight.engine.planning.counters import Counter, State

_FREE_BYTES = 1 << 18  # saving so few costs less than the Python of a few ops


class Undoing(NamedTuple):
    steps: int  # how many of the first steps can be undone
    spans: dict[Memory, range]  # what those write
    generators: list[State | Counter]  # and what they draw from


def generators_of(works: list[Work]) -> list[State | Counter]:
    operands = [each for work in works for each in work.operands]
    return [*dict.fromkeys(each for each in operands if isinstance(each, (State, Counter)))]


def _may_fail(work: Work) -> bool:
    return work.action.kind in ("library", "check") or work.action.refuses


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
