"""The loops in which each element of the result is found on its own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from rushlight.compiler.builder import current
from rushlight.compiler.memory import Pointer
from rushlight.compiler.types import BOOL, U8, Type
from rushlight.compiler.values import Value, ir_type, pack, select
from rushlight.kernels.cuda.thread import Held, Thread, as_tuple, divided


class Access(NamedTuple):
    """How a kernel reaches one operand or result."""

    stored: Held
    computed: Type  # what its values are converted to, before any widening
    wide: bool = False  # whether neighbours lie side by side, aligned for a single access


def _load_wide(place: Pointer, lanes: int) -> list[Value]:
    stored = U8 if place.type is BOOL else place.type
    text = f"load {ir_type(stored.ir, lanes)}, {place.address}, align {stored.bytes * lanes}"
    vector = Value(stored, lanes, current().assign(text))
    return [vector[lane].to(place.type) for lane in range(lanes)]


def _store_wide(place: Pointer, values: tuple[Value, ...]) -> None:
    stored = U8 if place.type is BOOL else place.type
    vector = pack([value.to(place.type).to(stored) for value in values])
    current().emit(f"store {vector}, {place.address}, align {stored.bytes * len(values)}")


def apply(
    thread: Thread,
    formula: Callable[..., Any],
    results: tuple[Access, ...],
    operands: tuple[Access, ...],
    rank: int,
    lanes: int,
) -> None:
    """An item is `lanes` neighbours in one row, along which what is not `wide` stands still.

    The elements that are left over after the last item are taken one by one.
    """
    targets = [thread.pointer(stored) for stored, _, _ in results if isinstance(stored, Type)]
    sources = [
        thread.pointer(stored) if isinstance(stored, Type) else thread.number(stored)
        for stored, _, _ in operands
    ]
    total, grid = thread.size(), thread.grid(len(results) + len(operands), rank)

    def read(source: Pointer | Value, access: Access, offset: Value, count: int) -> list[Value]:
        if isinstance(source, Pointer) and access.wide and count > 1:
            values = _load_wide(source + offset, count)
            return [value.to(access.computed).widen() for value in values]
        value = source[offset] if isinstance(source, Pointer) else source
        return [value.to(access.computed).widen()] * count

    def compute(position: Value, count: int) -> None:
        offsets = grid.offsets(position)
        places = zip(sources, operands, offsets[len(results) :], strict=True)
        elements = zip(*[read(*place, count) for place in places], strict=True)
        found = zip(*[as_tuple(formula(*each)) for each in elements], strict=True)
        for target, offset, values in zip(targets, offsets[: len(results)], found, strict=True):
            if count > 1:
                _store_wide(target + offset, values)
            else:
                target[offset] = values[0]

    whole = divided(total, total.like(lanes))[0]
    for item in thread.items(whole):
        compute(item * lanes, lanes)
    if lanes > 1:
        for item in thread.items(total - whole * lanes):
            compute(whole * lanes + item, 1)


def generate(
    thread: Thread, formula: Callable[..., Value], stored: Type, kinds: tuple[type, ...]
) -> None:
    result, numbers = thread.pointer(stored), [thread.number(kind) for kind in kinds]
    for at in thread.items():
        result[at] = formula(at, *numbers)


def triangle(thread: Thread, word: Type, in_place: bool, lower: bool, rank: int) -> None:
    """The grid's third offset is an element's column less its row."""
    result = thread.pointer(word)
    source = result if in_place else thread.pointer(word)
    diagonal, grid = thread.size(), thread.grid(3, rank)
    for item in thread.items():
        written, read, above = grid.offsets(item)
        kept = above <= diagonal if lower else above >= diagonal
        result[written] = select(kept, source[read], 0)
