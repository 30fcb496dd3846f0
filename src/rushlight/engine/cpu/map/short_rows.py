"""Chooses how many short rows make a bundle, and where each vector finds its operands."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from rushlight.engine.cpu.map.kernels import CONSTANT, CONTIGUOUS, PICKED, Windows
from rushlight.engine.planning.loops import Dim

Places = tuple[int, ...]  # an operand's offset for each element of a bundle

_LONGEST_ROW = 256
_FEWEST_ROWS = 16
_MOST_WINDOWS = 4
_FULL_ENOUGH = 0.85  # of the lanes
# In the time of one load:
_PER_VECTOR, _PER_PLAIN_ROW, _PER_STRIDED_ELEMENT = 2, 6, 0.5


def _places(dims: Sequence[Dim], operand: int) -> Places:
    places = [0]
    for size, strides in dims:
        places = [place + step * strides[operand] for place in places for step in range(size)]
    return tuple(places)


def _windows(places: Places, span: int) -> list[tuple[int, int]]:
    """The start and length of the fewest windows that cover the places."""
    found: list[tuple[int, int]] = []
    for place in sorted({*places}):
        start = found.pop()[0] if found and place < found[-1][0] + span else place
        found.append((start, place - start + 1))
    return found


def _shape(places: Places, lanes: int) -> Windows:
    shares = [places[at : at + lanes] for at in range(0, len(places), lanes)]
    short, long = (max(len(_windows(each, n * lanes)) for each in shares) for n in (1, 2))
    return Windows(long, 2) if long < short else Windows(short, 1)


def _entry(places: Places, shape: Windows, lanes: int) -> list[int]:
    """What the kernel's `_Picker` reads."""
    span = shape.vectors * lanes
    windows = _windows(places, span)
    moved = {
        start + at: number * span + at
        for number, (start, length) in enumerate(windows)
        for at in range(length)
    }
    windows += [(windows[0][0], 0)] * (shape.number - len(windows))
    words = [word for window in windows for word in window]
    return [*words, *map(moved.__getitem__, places), *[0] * (lanes - len(places))]


class Bundle(NamedTuple):
    depth: int  # how many of the innermost loops make a row
    rows: int
    lanes: int
    steps: tuple[str, ...]
    places: tuple[Places, ...]  # of each picked operand
    windows: tuple[Windows, ...]

    @property
    def cost(self) -> float:
        """For each element."""
        elements, loads = len(self.places[0]), sum(map(math.prod, self.windows))
        return -(-elements // self.lanes) * (_PER_VECTOR + loads) / elements

    def sizes(self, rows: int) -> list[int]:
        """What the kernel reads, where there are so many rows in all."""
        return [self.rows, *_table(self, self.rows), *_table(self, rows % self.rows)]


@lru_cache(256)
def _table(bundle: Bundle, rows: int) -> list[int]:
    elements, lanes = len(bundle.places[0]) // bundle.rows * rows, bundle.lanes
    words = [elements]
    for at in range(0, elements, lanes):
        for places, shape in zip(bundle.places, bundle.windows, strict=True):
            words += _entry(places[at : min(at + lanes, elements)], shape, lanes)
    return words


@lru_cache(256)
def _bundle(row: tuple[Dim, ...], down: tuple[int, ...], results: int, lanes: int) -> Bundle | None:
    width = math.prod(dim.size for dim in row)
    fills = [rows * width / (-(-rows * width // lanes) * lanes) for rows in range(1, lanes + 1)]
    first = next(rows for rows, fill in enumerate(fills, 1) if fill >= _FULL_ENOUGH)
    rows = max(first, lanes // width)
    dims, plain = (Dim(rows, down), *row), tuple(range(rows * width))
    everything = [_places(dims, operand) for operand in range(len(down))]
    steps = tuple(
        CONTIGUOUS if places == plain else PICKED if any(places) else CONSTANT
        for places in everything
    )
    if {*steps[:results]} != {CONTIGUOUS} or PICKED not in steps:
        return None
    picked = tuple(each for each, step in zip(everything, steps, strict=True) if step == PICKED)
    windows = tuple(_shape(places, lanes) for places in picked)
    if max(each.number for each in windows) > _MOST_WINDOWS:
        return None
    return Bundle(len(row), rows, lanes, steps, picked, windows)


def best(loops: Sequence[Dim], results: int, lanes: int) -> Bundle | None:
    """None where it is as quick to take one row at a time."""
    found = []
    for depth in range(1, len(loops)):
        row, rows = tuple(loops[-depth:]), loops[-depth - 1]
        if math.prod(dim.size for dim in row) <= _LONGEST_ROW and rows.size >= _FEWEST_ROWS:
            found.append(_bundle(row, rows.strides, results, lanes))
    size, strides = loops[-1]
    limit = _PER_PLAIN_ROW / size + _PER_STRIDED_ELEMENT * sum(
        each not in (0, 1) for each in strides
    )
    quicker = [each for each in found if each and each.cost < limit]
    return min(quicker, key=lambda each: each.cost, default=None)
