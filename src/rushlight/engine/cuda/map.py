"""Pointwise formulas and copies: each element of the result is found on its own."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rushlight.core import dtypes
from rushlight.core.dtypes import dtype
from rushlight.core.element_types import Type
from rushlight.core.plans import Launch
from rushlight.core.tensor import Tensor, address_of
from rushlight.engine.cuda import transfers, vectors
from rushlight.engine.cuda.launch import Wide, bind, grid
from rushlight.engine.cuda.thread import Held, Thread, as_tuple, divided
from rushlight.engine.formulas.reductions import unchanged
from rushlight.engine.language.memory import Pointer
from rushlight.engine.language.values import Value
from rushlight.engine.planning import pointwise as formulas
from rushlight.engine.planning.conjugated import resolving
from rushlight.engine.planning.loops import Dim, by_stride, merged
from rushlight.engine.runtime.program import Call
from rushlight.engine.runtime.tracing import library


class Access(NamedTuple):
    """How a kernel reaches one operand or result."""

    stored: Held
    computed: Type  # what its values are converted to, before any widening
    wide: bool = False  # whether neighbours lie side by side, aligned for a single access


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
    sources = [thread.source(stored) for stored, _, _ in operands]
    total, grid = thread.size(), thread.grid(len(results) + len(operands), rank)

    def read(source: Pointer | Value, access: Access, offset: Value, count: int) -> list[Value]:
        if isinstance(source, Pointer) and access.wide and count > 1:
            values = vectors.load(source + offset, count)
            return [value.to(access.computed).widen() for value in values]
        value = source[offset] if isinstance(source, Pointer) else source
        return [value.to(access.computed).widen()] * count

    def compute(position: Value, count: int) -> None:
        offsets = grid.offsets(position)
        places = zip(sources, operands, offsets[len(results) :], strict=True)
        elements = zip(*[read(*place, count) for place in places], strict=True)
        found = zip(*[as_tuple(formula(*each)) for each in elements], strict=True)
        for target, offset, values in zip(targets, offsets[: len(results)], found, strict=True):
            vectors.store(target + offset, values)

    whole = divided(total, total.like(lanes))[0]
    for item in thread.items(whole):
        compute(item * lanes, lanes)
    if lanes > 1:
        for item in thread.items(total - whole * lanes):
            compute(whole * lanes + item, 1)


def _lanes(loops: list[Dim], types: formulas.Types, results: int) -> int:
    """How many neighbours one access can take, if the tensors start at aligned addresses."""
    *outer, row = loops
    if {*row.strides} - {0, 1} or 0 in row.strides[:results]:
        return 1
    moving = [at for at, stride in enumerate(row.strides) if stride]
    # What is broadcast stays in the cache, so it may as well take several accesses.
    streamed = [at for at in moving if at < results or all(dim.strides[at] for dim in outer)]
    steps = [dim.strides[at] for dim in outer for at in moving]
    widest = max(types[at][0].bytes for at in streamed)
    return vectors.lanes_for(widest, [row.size, *steps] if outer else ())


def mapped(
    call: Call, formula: Any, dims: list[Dim], types: formulas.Types, cost: float = 1
) -> Launch:
    """`formula` over the loops `dims`, which have a stride for each result and then each operand."""
    loops, count = merged(by_stride(dims)), len(call.results)
    total = math.prod(dim.size for dim in dims)

    def kernel(lanes: int, moving: Sequence[int]) -> tuple[Any, ...]:
        accesses = tuple(
            Access(*pair, bool(each)) for pair, each in zip(types, moving, strict=True)
        )
        return apply, formula, accesses[:count], accesses[count:], len(loops), lanes

    wide = None
    if total >= vectors.MANY and (lanes := _lanes(loops, types, count)) > 1:
        moving = loops[-1].strides
        alignments = [
            vectors.alignment(stored, lanes) if stride else 1
            for (stored, _), stride in zip(types, moving, strict=True)
        ]
        wide = Wide(kernel(lanes, moving), -(-total // lanes), alignments)
    narrow = kernel(1, [0] * len(types))
    return bind(call, narrow, [total, *grid(loops)], items=total, elementwise=True, wide=wide)


def elementwise(
    call: Call, formula: Callable[..., Any], computed: Sequence[dtype], cost: float = 1
) -> Launch:
    """`formula` of the operands, each converted to its dtype in `computed`."""
    return formulas.as_kernel(mapped, call, formula, computed, cost)


def copy(call: Call) -> Launch:
    """The one operand, a tensor or a number, broadcast and converted into the one result."""
    launch = formulas.as_plain_copy(mapped, call)
    return launch or elementwise(call, unchanged, [call.results[0].dtype])


def item(call: Call) -> Launch:
    """The one element of a real tensor, as a Python number. It waits for the GPU."""
    (number,), (source,) = call.results, call.operands
    stored = dtypes.to_numpy(source.dtype)

    def launch(tensor: Tensor) -> Any:
        value = np.empty(1, stored)
        end = value.ctypes.data
        transfers.read(source.device, end, address_of(tensor), value.nbytes)
        if source.dtype is dtypes.bfloat16:  # the upper half of a float32
            value = (value.astype(np.uint32) << 16).view(np.float32)
        return number(value.item())

    return library(call, resolving(launch, 0), is_sure=True)
