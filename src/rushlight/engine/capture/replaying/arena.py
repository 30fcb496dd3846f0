"""Packs a replay's temporaries into one block of memory."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Hashable, Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

_ALIGNMENT = 64
_WORTH_MOVING = 1 << 16  # bytes


class Life(NamedTuple):
    """Bytes that are needed from one step to another, both included."""

    key: Hashable
    nbytes: int
    first: int
    last: int


class _Gaps:
    """The free ranges below the arena's end, in order."""

    def __init__(self) -> None:
        self.gaps: list[tuple[int, int]] = []  # start and size
        self.end = 0

    def take(self, size: int) -> int:
        fitting = [(gap[1], at) for at, gap in enumerate(self.gaps) if gap[1] >= size]
        if fitting:
            room, at = min(fitting)
            start = self.gaps[at][0]
            self.gaps[at : at + 1] = [(start + size, room - size)] if room > size else []
            return start
        is_last_free = self.gaps and sum(self.gaps[-1]) == self.end
        start = self.gaps.pop()[0] if is_last_free else self.end
        self.end = start + size
        return start

    def give(self, start: int, size: int) -> None:
        gaps, at = self.gaps, bisect_left(self.gaps, (start, 0))
        if at < len(gaps) and gaps[at][0] == start + size:
            size += gaps.pop(at)[1]
        if at and sum(gaps[at - 1]) == start:
            gaps[at - 1] = gaps[at - 1][0], gaps[at - 1][1] + size
        else:
            gaps.insert(at, (start, size))


def packed(lives: Iterable[Life]) -> tuple[dict[Hashable, int], int]:
    """The offset of each, and the arena's size. Each takes the smallest gap that it fits in."""
    moments: list[tuple[int, bool, int, Hashable]] = []
    for life in lives:
        size = max(-(-life.nbytes // _ALIGNMENT), 1) * _ALIGNMENT
        moments += (life.first, False, -size, life.key), (life.last, True, -size, life.key)
    gaps, offsets = _Gaps(), dict[Hashable, int]()
    for _, ends, negated, key in sorted(moments, key=lambda moment: moment[:3]):
        if ends:
            gaps.give(offsets[key], -negated)
        else:
            offsets[key] = gaps.take(-negated)
    return offsets, gaps.end


def lent(lives: Sequence[Life], results: Iterable[Life]) -> dict[Hashable, tuple[Hashable, int]]:
    """Temporaries that can use a result's memory before it does: that result, and the offset there.

    Only those that are alive at the fullest moment are worth moving. In a training step these are
    the activations, and the results are the gradients.
    """
    changes = [(x.first, x.nbytes) for x in lives] + [(x.last + 0.5, -x.nbytes) for x in lives]
    if not changes:
        return {}
    moments, sizes = zip(*sorted(changes), strict=True)
    totals = [*accumulate(sizes)]
    fullest = moments[totals.index(max(totals))]
    waiting = [x for x in lives if x.first <= fullest <= x.last and x.nbytes >= _WORTH_MOVING]
    waiting.sort(key=lambda life: -life.nbytes)
    found: dict[Hashable, tuple[Hashable, int]] = {}
    for result in sorted(results, key=lambda life: life.first):
        used = 0
        for life in waiting if result.nbytes >= _WORTH_MOVING else ():
            fits = used + life.nbytes <= result.nbytes and life.last < result.first
            if fits and life.key not in found:
                found[life.key] = result.key, used
                used += -(-life.nbytes // _ALIGNMENT) * _ALIGNMENT
    return found
