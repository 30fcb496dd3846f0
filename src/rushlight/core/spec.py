"""A Spec is all of a tensor but its memory: dtype, shape, strides, device and layout."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from threading import get_ident
from types import MethodType
from typing import Any
from weakref import ref

from rushlight.core import devices, dtypes
from rushlight.core.devices import CPU, strided
from rushlight.core.plans import integers, traces
from rushlight.core.shapes import Shape, Size

MAX_DIMS = 64
_LIMIT = 1 << 63
live: dict[tuple[Any, ...], ref[Spec]] = {}


class Spec:
    """Immutable and interned: equal specs are one object, so a plan is found by identity.

    `first` and `last` bound the elements that the strides reach, relative to element [0, …, 0].
    """

    __slots__ = (
        "__weakref__",
        "contiguous",
        "device",
        "dtype",
        "first",
        "last",
        "layout",
        "nbytes",
        "ndim",
        "numel",
        "shape",
        "size",
        "strides",
    )

    dtype: dtypes.dtype
    shape: Shape
    size: Size  # the shape as users see it; indexing a plain tuple is faster
    strides: Shape
    device: devices.device
    layout: devices.layout
    ndim: int
    numel: int
    contiguous: bool
    first: int
    last: int
    nbytes: int  # the length of the memory that the strides span

    def __new__(
        cls,
        dtype: dtypes.dtype,
        shape: Iterable[int],
        strides: Iterable[int] | None = None,
        device: devices.device = CPU,
        layout: devices.layout = strided,
    ) -> Spec:
        shape = tuple(shape)
        strides = dense_strides(shape) if strides is None else tuple(strides)
        key = (dtype, shape, strides, device, layout)
        if traces and (trace := traces.get(get_ident())):
            found: Spec = trace.spec(*key)
            return found
        return interned(key)

    @staticmethod
    def measured(dtype: Any, shape: Shape, strides: Shape, device: Any, layout: Any) -> Spec:
        """A new one, which the caller interns."""
        spec = object.__new__(Spec)
        spec.dtype, spec.device, spec.layout = dtype, device, layout
        spec._measure(shape, integers(strides))
        return spec

    def _measure(self, shape: Shape, strides: Shape) -> None:
        self.size = Size(shape)
        self.shape = shape = self.size.plain
        self.strides, self.ndim = strides, len(shape)
        if len(strides) != len(shape):
            raise ValueError(f"the strides {strides} don't match the shape {list(shape)}")
        first = last = 0
        numel, contiguous, dim = 1, True, len(shape)
        while dim:
            dim -= 1
            size, stride = shape[dim], strides[dim]
            if not 0 <= size < _LIMIT:
                raise RuntimeError(f"a tensor can't have the shape {list(shape)}")
            if stride != numel and size != 1:
                contiguous = False
            numel *= size
            if stride < 0:
                first += (size - 1) * stride
            else:
                last += (size - 1) * stride
        if not numel:
            first, last, contiguous = 0, -1, True
        self.numel, self.first, self.last, self.contiguous = numel, first, last, contiguous
        self.nbytes = (last - first + 1) * self.dtype.itemsize
        if self.ndim > MAX_DIMS:
            raise RuntimeError(f"a tensor has at most {MAX_DIMS} dimensions, not {self.ndim}")
        if (numel >= _LIMIT or self.nbytes >= _LIMIT) and self.layout is strided:
            raise RuntimeError(f"the size of a tensor of shape {list(shape)} overflows 64 bits")

    def __repr__(self) -> str:
        return f"{self.dtype.name}{list(self.shape)}"

    @property
    def is_dense(self) -> bool:
        """Whether the elements fill a block of memory exactly once, in some order of dimensions."""
        return self.contiguous or self.follows(self.memory_order())

    @property
    def repeats_elements(self) -> bool:
        pairs = zip(self.shape, self.strides, strict=True)
        return self.numel > 0 and any(size > 1 and not stride for size, stride in pairs)

    @property
    def overlaps(self) -> bool:
        """Whether two elements are one place in memory, as those of sliding windows may be."""
        if self.contiguous:
            return False
        dims = sorted(zip(map(abs, self.strides), self.shape, strict=True))
        reach, nested = 0, True
        for stride, size in dims:
            nested &= size == 1 or stride > reach
            reach += stride * (size - 1)
        if nested or reach + 1 < self.numel or self.repeats_elements:
            return not nested
        places = 1  # the dimensions interleave, so count: a bit for each place that is reached
        for stride, size in dims:
            done = 1
            while more := min(done, size - done):
                places |= places << more * stride
                done += more
        return places.bit_count() < self.numel

    def follows(self, order: Sequence[int]) -> bool:
        """Whether the tensor is contiguous with its dimensions in `order`, outermost first."""
        wanted = dense_strides(self.shape, order)
        return all(self.shape[dim] == 1 or self.strides[dim] == wanted[dim] for dim in order)

    def memory_order(self) -> list[int]:
        return sorted(range(self.ndim), key=lambda dim: -abs(self.strides[dim]))

    def strides_for(self, shape: Shape) -> Shape:
        """The strides that read this tensor as if it were broadcast to `shape`."""
        if shape == self.shape:
            return self.strides
        added = len(shape) - self.ndim
        own = zip(self.shape, self.strides, shape[added:], strict=True)
        return (0,) * added + tuple(stride if size == to else 0 for size, stride, to in own)

    def viewed(self, shape: Iterable[int], strides: Iterable[int] | None = None) -> Spec:
        """The same dtype and device with another shape; contiguous unless strides are given."""
        return Spec(self.dtype, shape, strides, self.device, self.layout)

    def permuted(self, order: Sequence[int]) -> Spec:
        return self.viewed([self.shape[dim] for dim in order], [self.strides[dim] for dim in order])

    def flipped(self) -> Spec:
        """With the last two dimensions swapped, if there are two."""
        return self.permuted([*range(self.ndim - 2), -1, -2]) if self.ndim > 1 else self

    def fresh(self, dtype: dtypes.dtype | None = None, shape: Iterable[int] | None = None) -> Spec:
        """The spec of a new contiguous tensor on the same device."""
        return Spec(dtype or self.dtype, self.shape if shape is None else shape, None, self.device)


def interned(key: tuple[Any, ...]) -> Spec:
    known = live.get(key)
    if known is not None and (spec := known()) is not None:
        return spec
    spec = Spec.measured(*key)
    # Entering and forgetting run no Python code, so threads can't make a spec twice.
    return live.setdefault(key, ref(spec, MethodType(live.pop, key)))() or spec


def dense_strides(shape: Shape, order: Sequence[int] | None = None) -> Shape:
    """The strides of a gapless tensor whose dimensions lie in `order`, outermost first."""
    strides = [1] * len(shape)
    step = 1
    for dim in range(len(shape) - 1, -1, -1) if order is None else order[::-1]:
        strides[dim] = step
        step *= shape[dim] or 1
    return tuple(strides)
