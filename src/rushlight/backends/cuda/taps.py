"""Plans pooling, padding and resizing: puts each dimension's taps on the device."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from rushlight.backends import Call
from rushlight.backends.arrays import from_array
from rushlight.backends.cuda import transfers
from rushlight.backends.cuda.launch import bind, nothing
from rushlight.backends.taps import Taps
from rushlight.core.plans import Launch, charge
from rushlight.kernels.cuda import windows as kernels
from rushlight.kernels.taps import ARGMAX, CODED


def resample(call: Call, how: str, planes: int, dims: Sequence[Taps], channels: int) -> Launch:
    """Every tensor is dense, and lies in memory as [planes, *dims, channels].

    ARGMAX has codes as a second result; FETCH and ROUTE have them as a second operand.
    """
    result = call.results[0]
    if not result.numel:
        return nothing(call)
    integers: list[Any] = []
    reals: list[Any] = []

    def placed(tables: list[Any], array: Any) -> int:
        tables.append(array)
        return sum(map(len, tables[:-1]))

    stride, offsets = channels, list[int]()
    for taps in reversed(dims):
        order = np.lexsort((-taps.inputs, taps.outputs))
        starts = taps.outputs[order].searchsorted(np.arange(taps.length + 1))
        own = [placed(integers, starts), placed(integers, taps.inputs[order] * stride)]
        offsets[:0] = *own, placed(reals, taps.marks[order]), placed(reals, taps.divisors)
        stride *= taps.size
    tables = [
        transfers.uploaded(from_array(np.concatenate(arrays).astype(type)), result.device)
        for arrays, type in ((integers, np.int64), (reals, np.float64))
    ]
    charge(sum(table.nbytes for table in tables))
    codes = (call.results if how == ARGMAX else call.operands)[-1].dtype.element
    launch = bind(
        call._replace(operands=[*(each._spec for each in tables), *call.operands]),
        (kernels.resample, how, result.dtype.element, codes if how in CODED else None, len(dims)),
        [stride, channels, *(taps.length for taps in dims), *offsets],
        items=result.numel,
    )
    return partial(launch, *tables)
