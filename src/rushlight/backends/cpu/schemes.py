"""Derives Winograd's maps for any window.

Along an axis, a strided or transposed filter falls into pieces that slide one step at a time. Each
piece is multiplied as a polynomial, by its values at a few points (Toom and Cook's method).
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cache

from rushlight.backends.cpu.blocks import Axis, evenly
from rushlight.kernels.cpu.winograd import Scheme

_MOST_POINTS = 6  # more lose too many digits in float32
_MOST_RESULTS = 4

# By their number, infinity included. Small fractions lose fewer digits than ±1 and ±2.
_POINTS = {3: (0, 1), 4: (0, 1, -1), 5: (0, 1, -1, 0.5), 6: (0, 0.625, -0.625, 1.5, -1.5)}
_Weights = Sequence[float]


def _with_roots(roots: Sequence[float]) -> list[float]:
    """A polynomial's coefficients, the constant first."""
    terms = [1.0]
    for root in roots:
        terms = [a - root * b for a, b in zip([0, *terms], [*terms, 0], strict=True)]
    return terms


def _products(results: int, taps: int) -> Iterator[tuple[_Weights, _Weights, _Weights]]:
    """Each product's weights on the source, the taps and the results, less trailing zeros."""
    if 1 in (results, taps):
        for at in range(results * taps):
            yield [0] * at + [1], [0] * (at % taps) + [1], [0] * (at % results) + [1]
        return
    points = _POINTS[results + taps - 1]
    for point in points:
        others = [each for each in points if each != point]
        scale = math.prod(point - each for each in others)
        powers = [point**power for power in range(_MOST_POINTS)]
        yield _with_roots(others), [each / scale for each in powers[:taps]], powers[:results]
    yield _with_roots(points), [0] * (taps - 1) + [1], [0] * (results - 1) + [1]


def _pieces(axis: Axis) -> Iterator[tuple[int, int, list[int]]]:
    """Each one's phase, its first position in the source, and its taps."""
    for phase, taps in enumerate(axis.phases):
        left = {at: tap for tap, at in taps}
        while left:
            first = min(left)
            run: list[int] = []
            while (at := first + len(run) * axis.step) in left:
                run.append(left.pop(at))
            length = len(run) if len(run) < _MOST_POINTS else evenly(len(run), 4)
            for start in range(0, len(run), length):
                yield phase, first + start * axis.step, run[start : start + length]


def _spread(weights: _Weights, places: Sequence[int], size: int) -> tuple[float, ...]:
    found = dict(zip(places, weights, strict=False))
    return tuple(float(found.get(at, 0)) for at in range(size))


@cache
def in_tiles(axis: Axis) -> tuple[Axis, Scheme]:
    """The axis with a tile for its period, and the maps for a tile."""
    pieces = list(_pieces(axis))
    longest = max((len(taps) for *_, taps in pieces), default=1)
    periods = 1 if longest == 1 else min(_MOST_POINTS + 1 - longest, _MOST_RESULTS, axis.periods)
    tiled = axis._replace(
        period=axis.period * periods, step=axis.step * periods, reach=axis.source_extent(periods)
    )
    rows = [
        (
            _spread(source, range(first, tiled.reach, axis.step), tiled.reach),
            _spread(filters, taps, axis.kernel),
            _spread(result, range(phase, tiled.period, axis.period), tiled.period),
        )
        for phase, first, taps in pieces
        for source, filters, result in _products(periods, len(taps))
    ]
    return tiled, Scheme(*(tuple(row[at] for row in rows) for at in range(3)))
