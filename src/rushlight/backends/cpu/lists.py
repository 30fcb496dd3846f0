"""Plans for the native reader of nested lists."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from rushlight.backends import allocator
from rushlight.backends.cpu import native
from rushlight.backends.cpu.lookup import Planner, layout
from rushlight.compiler import jit, types
from rushlight.core import dtypes
from rushlight.core.devices import CPU, strided
from rushlight.core.plans import Launch
from rushlight.core.promotion import joint_dtype, scalar_dtype
from rushlight.core.shapes import Shape
from rushlight.core.spec import MAX_DIMS, Spec
from rushlight.kernels.cpu import lists
from rushlight.kernels.cpu.lists import Source

_CLASSES = (id(list), id(tuple), id(np.ndarray), id(True))
_THREADED_COPY = 1 << 14  # elements from which a lone array is better left to a kernel
_PYTHON_NUMBERS = {bool: types.BOOL, int: types.I64, float: types.F64}


@cache
def _numpy_markers() -> dict[type, tuple[str, dtypes.dtype]]:
    known = {}
    for code in "?bBhHiIlLqQefd":
        theirs = np.dtype(code)
        known[theirs.type] = ("scalar", dtypes.from_numpy(theirs))
        known[type(theirs)] = ("array", dtypes.from_numpy(theirs))
    return known


def _describe(marker: Any, array_shape: Shape) -> tuple[Source, dtypes.dtype, Shape] | None:
    """How to read a kind of leaf, the dtype that it asks for, and its shape."""
    if isinstance(marker, Spec):
        usual = marker.device is CPU and marker.layout is strided and marker.contiguous
        if not usual or marker.dtype.is_complex:
            return None
        shape = () if marker.numel == 1 else marker.shape
        return Source("tensor", marker.dtype.element), marker.dtype, shape
    if type(marker) not in (type, type(np.dtype)):  # another metaclass may hash as it likes
        return None
    if marker in _PYTHON_NUMBERS:
        return Source(marker.__name__, _PYTHON_NUMBERS[marker]), scalar_dtype(marker), ()
    if marker in _numpy_markers():
        form, dtype = _numpy_markers()[marker]
        return Source(form, dtype.element), dtype, array_shape if form == "array" else ()
    return None


class _Plan(native.Table):
    markers: tuple[Any, ...]


class _Reader(Planner):
    dtype: dtypes.dtype | None

    def plan(self, key: Sequence[int], *context: Any) -> _Plan:
        narrower, marker = context
        markers = (*(narrower.markers if narrower else ()), marker)
        split = lists.SHAPE + key[lists.LEVELS]
        body, kept = self._body(markers, tuple(key[lists.SHAPE : split]), tuple(key[split:]))
        body += [0] * (lists.KEY - lists.FILL - len(body))
        plan: _Plan = native.table([*_CLASSES, *body, *key], (narrower, kept), _Plan)
        plan.markers = markers
        return plan

    def _body(self, markers: tuple[Any, ...], outer: Shape, arrays: Shape) -> tuple[list[int], Any]:
        """A plan's words from FILL on and the object that they need; no words mean declining."""
        if 0 in outer:
            return _filling(Spec(dtypes.as_dtype(self.dtype), outer), 1, [])
        leaves = [leaf for marker in markers if (leaf := _describe(marker, arrays))]
        if not len(leaves) == len(markers) == len(set(markers)) <= lists.MAX_SOURCES:
            return [], None
        sources, wanted, shapes = zip(*leaves, strict=True)
        dtype, inner = self.dtype or joint_dtype(wanted), math.prod(shapes[0])
        if len(set(shapes)) > 1 or not inner or len(outer + shapes[0]) > MAX_DIMS:
            return [], None
        alone = not outer and (sources[0].form == "tensor" or inner >= _THREADED_COPY)
        if alone or dtype.is_complex:
            return [], None
        # In a fixed order, so that data which differs only in its order shares one kernel.
        marked = sorted(zip(sources, markers, strict=True), key=lambda pair: repr(pair[0]))
        return _filling(Spec(dtype, outer + shapes[0]), inner, marked)


def _filling(spec: Spec, inner: int, marked: list[tuple[Source, Any]]) -> tuple[list[int], Any]:
    sources, allocate = tuple(source for source, _ in marked), allocator(spec)
    code = jit.address_of(lists.fill, native.slots(), layout(), spec.dtype.element, sources)
    return [code, id(allocate), inner, *(id(marker) for _, marker in marked)], allocate


def reader(dtype: dtypes.dtype | None) -> Launch:
    """A function from data to a new tensor, or to None where it takes the general reader."""
    table = _Reader.starting_with(_CLASSES)
    table.dtype = dtype
    return native.builtin(table, lists.read, layout())
