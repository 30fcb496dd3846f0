"""How a window slides over images, and the addresses of the pixels under it."""

from __future__ import annotations

from collections import namedtuple

from rushlight.core.element_types import ADDRESS, F32, I64, U64
from rushlight.engine.language.control import loop
from rushlight.engine.language.memory import Pointer
from rushlight.engine.language.values import Value, constant, select

# Along one dimension: the input's size and stride, the output's size, and how the window slides.
Axis = namedtuple("Axis", "size pitch length taps stride padding dilation")
ENTRIES = 8  # of a table of addresses, that are written at once


def is_within(position: Value, size: Value) -> Value:
    return position.to(U64) < size.to(U64)


def addresses(line: Pointer, pitch: Value, positions: Value, size: Value, zeros: Pointer) -> Value:
    """Of some pixels of a line, as integers. Those in the padding have the address of the zeros."""
    own = line.address.to(I64) + positions * (pitch * F32.bytes)
    return select(is_within(positions, size), own, zeros.address.to(I64))


def pixel_at(entry: Pointer) -> Pointer:
    return Pointer(F32, entry.cast(ADDRESS).load())


def clear(zeros: Pointer, count: Value, lanes: int) -> None:
    for at in loop(0, count, lanes):
        (zeros + at).store(constant(F32, 0, lanes))
