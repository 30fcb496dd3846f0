"""Pooling, padding and resizing, from tables of each dimension's taps that lie on the device."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rushlight.core.element_types import F64, I32, I64, Type
from rushlight.core.plans import Launch, charge
from rushlight.engine.cuda import transfers
from rushlight.engine.cuda.launch import bind, nothing
from rushlight.engine.cuda.thread import Size, Thread, digits
from rushlight.engine.formulas.resampling import (
    ARGMAX,
    CODED,
    FETCH,
    MEAN,
    ROUTE,
    Total,
    computed_as,
)
from rushlight.engine.language.control import loop
from rushlight.engine.language.values import Value, constant, index
from rushlight.engine.planning.resampling import Dimension, taps_and_codes
from rushlight.engine.runtime.program import Call
from rushlight.engine.runtime.tracing import joined


class _Tables(NamedTuple):
    """One dimension of the result, and where its tables start."""

    length: Size
    starts: Size  # among the integers: each output's first tap
    offsets: Size  # among the integers: each tap's offset
    marks: Size  # among the reals: each tap's mark
    divisors: Size  # among the reals: each output's divisor


def resample_kernel(thread: Thread, how: str, stored: Type, coded: Any, rank: int) -> None:
    """An item is an element of the result, which lies as [planes, *dims, channels]."""
    computed = computed_as(how, stored)
    marked, result = I32 if how in CODED else computed, thread.pointer(stored)
    codes = thread.pointer(coded) if how == ARGMAX else None
    integers, reals, source = (thread.pointer(type) for type in (I64, F64, stored))
    codes = thread.pointer(coded) if how in (FETCH, ROUTE) else codes
    plane_size, channels = thread.sizes(2)
    tables = [thread.named(_Tables) for _ in range(rank)]

    def taps(outputs: Sequence[Value], dim: int = 0) -> Iterator[tuple[Value, Value]]:
        if dim == rank:
            yield index(0), constant(marked, how not in CODED)
            return
        table = tables[dim]
        starts = integers + table.starts + outputs[dim]
        for entry in loop(starts[0], starts[1]):
            offset, own = integers[table.offsets + entry], reals[table.marks + entry].to(marked)
            for further, mark in taps(outputs, dim + 1):
                yield offset + further, own + mark if how in CODED else own * mark

    for item in thread.items():
        plane, *outputs, channel = digits(item, [*(table.length for table in tables), channels])
        total, divisor = Total(how, stored, computed, 1), constant(marked, 1)
        if codes and how == FETCH:
            total.code.value = codes[item].to(I32)
        for offset, mark in taps(outputs):
            at = plane * plane_size + offset + channel
            code = codes[at].to(I32) if codes and how == ROUTE else None
            total.take(source[at].to(computed), mark, None, code)
        for table, output in zip(tables, outputs, strict=True) if how == MEAN else ():
            divisor *= reals[table.divisors + output].to(marked)
        result[item] = total.result(divisor)
        if codes and how == ARGMAX:
            codes[item] = total.code.value


def resample(
    call: Call, how: str, planes: int, dimensions: Sequence[Dimension], channels: int
) -> Launch:
    """Every tensor is dense, and lies in memory as [planes, *dims, channels].

    ARGMAX has codes as a second result; FETCH and ROUTE have them as a second operand.
    """
    result = call.results[0]
    if not result.numel:
        return nothing(call)
    dims, _ = taps_and_codes(dimensions)
    integers: list[Any] = []
    reals: list[Any] = []

    def placed(tables: list[Any], array: Any) -> int:
        tables.append(array)
        return sum(map(len, tables[:-1]))

    stride, sizes = channels, list[int]()
    for taps in reversed(dims):
        order = np.lexsort((-taps.inputs, taps.outputs))
        starts = taps.outputs[order].searchsorted(np.arange(taps.length + 1))
        sizes[:0] = _Tables(
            taps.length,
            starts=placed(integers, starts),
            offsets=placed(integers, taps.inputs[order] * stride),
            marks=placed(reals, taps.marks[order]),
            divisors=placed(reals, taps.divisors),
        )
        stride *= taps.size
    tables = [
        transfers.from_host(np.concatenate(arrays).astype(type), result.device)
        for arrays, type in ((integers, np.int64), (reals, np.float64))
    ]
    charge(sum(table.nbytes for table in tables))
    codes = (call.results if how == ARGMAX else call.operands)[-1].dtype.element
    launch = bind(
        call._replace(operands=[*(each._spec for each in tables), *call.operands]),
        (resample_kernel, how, result.dtype.element, codes if how in CODED else None, len(dims)),
        [stride, channels, *sizes],
        items=result.numel,
    )
    return joined(call.operands, partial(launch, *tables))
