"""The Python side of builtins that read CPython's and NumPy's objects and find their own plans."""

from __future__ import annotations

import ctypes
import struct
from array import array
from collections.abc import Sequence
from functools import cache
from typing import Any, Self

import numpy as np

from rushlight.backends.cpu import native
from rushlight.kernels.cpu.lookup import RECENT_PLANS, Layout

_KEPT_PLANS = 4096


def _peek(owner: object, offset: int, code: str) -> Any:
    return struct.unpack(code, ctypes.string_at(id(owner) + offset, struct.calcsize(code)))[0]


def _pointed_at(owner: object, offset: int) -> tuple[int, ...]:
    return struct.unpack("3N", ctypes.string_at(_peek(owner, offset, "P"), struct.calcsize("3N")))


def _int_form(header: int, digit: int) -> str:
    probes = (5, -7, 2**30 - 1, 2**30, -(2**30))
    if [_peek(probe, digit, "I") for probe in probes] != [5, 7, 2**30 - 1, 0, 0]:
        return ""
    headers = [_peek(probe, header, "q") for probe in (0, *probes)]
    if headers == [0, 1, -1, 1, 2, -2]:
        return "signed"
    return "tagged" if [tag & ~4 for tag in headers] == [1, 8, 10, 8, 16, 18] else ""


@cache
def layout() -> Layout:
    """Raises unless every offset holds what it should in a probe."""
    word, header, marker = ctypes.sizeof(ctypes.c_void_p), object.__basicsize__, object()
    row, probe, swapped = [marker] * 3, np.empty((2, 3, 5), np.float32), np.dtype(">f4")
    data_at, dtype_at = (native.offset_of(probe, at) for at in (probe.ctypes.data, id(probe.dtype)))
    found = Layout(
        length=header,
        list_items=header + word,
        tuple_items=tuple.__basicsize__,
        float_value=native.offset_of(1.5, struct.unpack("Q", struct.pack("d", 1.5))[0]),
        int_form=_int_form(header, int.__basicsize__),
        int_digit=int.__basicsize__,
        scalar_value=native.offset_of(np.int64(123456789), 123456789),
        array_data=data_at,
        array_ndim=data_at + word,
        array_shape=data_at + 2 * word,
        array_strides=data_at + 3 * word,
        array_dtype=dtype_at,
        array_flags=dtype_at + word,
        byte_order=native.offset_of(swapped, id(np.float32)) + word + 2,
    )
    if not (
        _peek(row, found.length, "q") == _peek(tuple(row), found.length, "q") == len(row)
        and _peek(tuple(row), found.tuple_items, "P") == id(marker)
        and _pointed_at(row, found.list_items) == (id(marker),) * 3
        and _peek(np.int8(-3), found.scalar_value, "b") == -3
        and _peek(probe, found.array_ndim, "i") == probe.ndim
        and _pointed_at(probe, found.array_shape) == probe.shape
        and _pointed_at(probe, found.array_strides) == probe.strides
        and _peek(probe, found.array_flags, "i") == probe.flags.num
        and _peek(swapped, found.byte_order, "c") == b">"
    ):
        raise RuntimeError("this Python or NumPy lays out its objects in an unsupported way")
    return found


class Planner(native.Table):
    """A builtin's table, which it calls for each plan that is not among its recent ones."""

    plans: dict[bytes, native.Table]  # a key holds addresses, whose objects its plan keeps alive

    @classmethod
    def starting_with(cls, words: Sequence[int]) -> Self:
        recent = [None] * RECENT_PLANS
        table: Self = native.table([*words, id(recent)], recent, cls)
        table.plans = {}
        return table

    def __call__(self, *arguments: Any) -> native.Table:
        *context, text = arguments
        plan = self.plans.get(text)
        if plan is None:
            if len(self.plans) >= _KEPT_PLANS:
                self.plans.clear()
            plan = self.plans[text] = self.plan(array("q", text), *context)
        return plan

    def plan(self, key: Sequence[int], *context: Any) -> native.Table:
        raise NotImplementedError
