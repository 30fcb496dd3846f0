"""Accesses to several neighbouring elements at once. A GPU's widest takes 16 aligned bytes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from rushlight.core.element_types import BOOL, U8, Type
from rushlight.engine.language.builder import current
from rushlight.engine.language.memory import Pointer
from rushlight.engine.language.values import Value, ir_type, pack

WIDE_BYTES, MOST_LANES = 16, 8
MANY = 1 << 14  # elements; fewer do not repay compiling wide accesses


def lanes_for(element_bytes: int, counts: Iterable[int] = ()) -> int:
    """The most elements that fit one access, and that divide each of `counts`."""
    lanes = min(WIDE_BYTES // element_bytes, MOST_LANES)
    for count in counts:
        while lanes > 1 and count % lanes:
            lanes //= 2
    return lanes


def alignment(stored: Type | type, lanes: int) -> int:
    """What `load` and `store` ask of an address; a Python number has none."""
    return min(stored.bytes * lanes, WIDE_BYTES) if isinstance(stored, Type) else 1


def load(place: Pointer, lanes: int, aligned: bool = True) -> list[Value]:
    stored = U8 if place.type is BOOL else place.type
    size = alignment(stored, lanes)
    if (step := size // stored.bytes) == 1 or not aligned:
        return [place[lane] for lane in range(lanes)]
    values = []
    for at in range(0, lanes, step):
        text = f"load {ir_type(stored.ir, step)}, {(place + at).address}, align {size}"
        vector = Value(stored, step, current().assign(text))
        values += [vector[lane].to(place.type) for lane in range(step)]
    return values


def store(place: Pointer, values: Sequence[Value], aligned: bool = True) -> None:
    stored = U8 if place.type is BOOL else place.type
    size = alignment(stored, len(values))
    step = size // stored.bytes if aligned else 1
    for at in range(0, len(values), step):
        if step == 1:
            place[at] = values[at]
        else:
            vector = pack([value.to(place.type).to(stored) for value in values[at : at + step]])
            current().emit(f"store {vector}, {(place + at).address}, align {size}")
