"""Which pixels a position in a sampling grid draws on. It runs on kernel values and on tensors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

from rushlight.kernels import maths
from rushlight.kernels.maths import floor, where

_CUBIC_SLOPE = -0.75


class Sampler(NamedTuple):
    mode: str
    padding_mode: str
    corners: bool

    def span(self, size: int) -> int:
        """The distance between the two mirrors of a dimension."""
        return max(size - self.corners, 1)

    def confined(self, places: Any, size: Any, span: Any) -> Any:
        if self.padding_mode == "zeros":
            return places
        if self.padding_mode == "reflection":
            margin = 0 if self.corners else 0.5
            distance = abs(places + margin)
            turns = floor(distance / span)
            beyond = distance - turns * span
            places = where(floor(turns / 2) * 2 == turns, beyond, span - beyond) - margin
        return where(places > 0, where(places < size - 1, places, size - 1), 0)

    def along(self, coordinate: Any, size: Any, span: Any) -> Iterator[tuple[Any, Any, Any]]:
        """One dimension's taps: the pixel, its weight, and whether there is such a pixel."""
        if self.corners:
            places = (coordinate + 1) * ((size - 1) / 2)
        else:
            places = (coordinate + 1) * (size / 2) - 0.5
        if self.mode != "bicubic":
            places = self.confined(places, size, span)
        first = maths.round(places) if self.mode == "nearest" else floor(places)
        part = places - first
        if self.mode == "nearest":
            taps = [(first, part * 0 + 1)]
        elif self.mode == "bilinear":
            taps = [(first, 1 - part), (first + 1, part)]
        else:
            slope, sides = _CUBIC_SLOPE, (part, 1 - part)
            near = [((slope + 2) * side - (slope + 3)) * side * side + 1 for side in sides]
            far = [slope * side * (side - 1) * (side - 1) for side in sides]
            weights = enumerate((far[0], *near, far[1]), -1)
            taps = [(self.confined(first + at, size, span), weight) for at, weight in weights]
        for pixel, weight in taps:
            inside = (pixel >= 0) & (pixel < size)
            yield where(inside, pixel, 0), where(inside, weight, 0), inside


def combined(dims: Sequence[Sequence[tuple[Any, Any, Any]]]) -> Iterator[tuple[Any, Any, Any]]:
    """Every choice of one tap from each dimension, whose pixels have been turned into offsets."""
    for (offset, weight, inside), *others in product(*dims):
        for further, factor, also in others:
            offset, weight, inside = offset + further, weight * factor, inside & also
        yield offset, weight, inside
