"""Which pixels a position in a sampling grid draws on. It runs on kernel values and on tensors."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

from rushlight.engine.formulas import maths
from rushlight.engine.formulas.maths import floor, where

_CUBIC_SLOPE = -0.75


class Sampler(NamedTuple):
    mode: str
    padding_mode: str
    corners: bool

    def span(self, size: int) -> int:
        """The distance between the two mirrors of a dimension."""
        return max(size - self.corners, 1)

    def _reflected(self, places: Any, span: Any) -> tuple[Any, Any]:
        """The places between the mirrors, and whether each still runs forwards."""
        margin = 0 if self.corners else 0.5
        distance = abs(places + margin)
        turns = floor(distance / span)
        beyond, even = distance - turns * span, floor(turns / 2) * 2 == turns
        return where(even, beyond, span - beyond) - margin, even ^ (places + margin < 0)

    def confined(self, places: Any, size: Any, span: Any) -> Any:
        if self.padding_mode == "zeros":
            return places
        if self.padding_mode == "reflection":
            places, _ = self._reflected(places, span)
        return where(places > 0, where(places < size - 1, places, size - 1), 0)

    def _in_pixels(self, coordinate: Any, size: Any) -> tuple[Any, Any]:
        """The places, and the pixels to a unit of the coordinate."""
        scale = (size - 1) / 2 if self.corners else size / 2
        places = (coordinate + 1) * scale
        return places if self.corners else places - 0.5, scale

    def slopes(self, coordinate: Any, size: Any, span: Any) -> list[Any]:
        """The derivatives of the weights that `along` gives, for pixels that exist."""
        places, scale = self._in_pixels(coordinate, size)
        if self.mode == "nearest":
            return [maths.zeros_like(places)]
        if self.mode == "bicubic":
            slope, part = _CUBIC_SLOPE, places - floor(places)
            sides = (part, scale), (1 - part, -scale)
            near = [(3 * (slope + 2) * side - 2 * (slope + 3)) * side * by for side, by in sides]
            far = [slope * (side - 1) * (3 * side - 1) * by for side, by in sides]
            return [far[0], *near, far[1]]
        if self.padding_mode == "reflection":
            places, forwards = self._reflected(places, span)
            scale = where(forwards, scale, -scale)
        if self.padding_mode != "zeros":
            scale = where((places > 0) & (places < size - 1), scale, 0)
        return [-scale, scale]

    def along(
        self, coordinate: Any, size: Any, span: Any, rank: int
    ) -> Iterator[tuple[Any, Any, Any]]:
        """One dimension's taps: the pixel, its weight, and whether there is such a pixel."""
        places, _ = self._in_pixels(coordinate, size)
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
        # A NaN position reads nothing and gives NaN. So does an infinite one where PyTorch's does.
        strict = rank == 2 and self.padding_mode == "zeros" and self.mode != "nearest"
        known = part == part if strict else coordinate == coordinate
        absent = where(known, maths.zeros_like(part), math.nan)
        for pixel, weight in taps:
            inside = (pixel >= 0) & (pixel < size) & known
            yield where(inside, pixel, 0), where(inside, weight, absent), inside


def combined(dims: Sequence[Sequence[tuple[Any, Any, Any]]]) -> Iterator[tuple[Any, Any, Any]]:
    """Every choice of one tap from each dimension, whose pixels have been turned into offsets."""
    for (offset, weight, inside), *others in product(*dims):
        for further, factor, also in others:
            offset, weight, inside = offset + further, weight * factor, inside & also
        yield offset, weight, inside
