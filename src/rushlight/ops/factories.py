"""Tensors that are empty or filled with one number.

`options` are dtype, layout, device, requires_grad, pin_memory, memory_format and out.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from operator import index
from typing import Any

from rushlight import backends
from rushlight.core import dtypes
from rushlight.core.promotion import common_dtype
from rushlight.core.shapes import as_shape
from rushlight.core.spec import Spec
from rushlight.core.tensor import Number, Tensor, make
from rushlight.ops.copying import filler
from rushlight.ops.creating import (
    Options,
    describe,
    describe_like,
    factory,
    hand_over,
    publish_quick,
    read_number,
    read_size,
)
from rushlight.ops.registry import function, method

_DTYPE_OF = {bool: dtypes.bool_, int: dtypes.int64, float: None}


def _blank(spec: Spec, options: Options) -> Tensor:
    if not options:
        return backends.allocator(spec)()  # type: ignore[no-any-return]
    out = options.get("out")
    return hand_over(backends.allocator(spec)() if out is None else out, options)


def _filled(spec: Spec, value: Number, options: Options) -> Tensor:
    if options and (out := options.get("out")) is not None:
        return hand_over(out.fill_(value), options)
    result: Tensor = filler(spec, type(value), False)(value)
    return hand_over(result, options) if options else result


def _describe_new(name: str, input: Tensor, size: tuple[Any, ...], options: Options) -> Spec:
    spec = input._spec
    return describe(name, read_size(name, size, options), options, spec.dtype, spec.device)


def empty(*size: Any, **options: Any) -> Tensor:
    """A tensor whose elements are uninitialised."""
    return _blank(describe("empty", read_size("empty", size, options), options), options)


def zeros(*size: Any, **options: Any) -> Tensor:
    """A tensor of zeros."""
    return _filled(describe("zeros", read_size("zeros", size, options), options), False, options)


def ones(*size: Any, **options: Any) -> Tensor:
    """A tensor of ones."""
    return _filled(describe("ones", read_size("ones", size, options), options), True, options)


publish_quick(empty, backends.allocator)
publish_quick(zeros, lambda spec: partial(filler(spec, bool, False), False))
publish_quick(ones, lambda spec: partial(filler(spec, bool, False), True))


@factory
def full(size: Sequence[int], fill_value: Tensor | Number, **options: Any) -> Tensor:
    """A tensor filled with one number, whose kind gives the dtype."""
    if not isinstance(size, (tuple, list)):
        raise TypeError(f"full: the size must be a tuple of integers, not {type(size).__name__}")
    value: Any = fill_value if type(fill_value) in _DTYPE_OF else read_number("full", fill_value)
    dtype = common_dtype([complex]) if type(value) is complex else _DTYPE_OF[type(value)]
    spec = describe("full", read_size("full", (size,), options), options, dtype)
    return _filled(spec, value, options)


@factory
def scalar_tensor(s: Tensor | Number, **options: Any) -> Tensor:
    """A 0-dim tensor, of the default dtype whatever the number's kind."""
    value = read_number("scalar_tensor", s)
    return _filled(describe("scalar_tensor", (), options), value, options)


@function
def empty_like(input: Tensor, **options: Any) -> Tensor:
    """An uninitialised tensor with the shape, dtype, device and memory order of `input`."""
    return _blank(describe_like("empty_like", input, options), options)


@function
def zeros_like(input: Tensor, **options: Any) -> Tensor:
    """Zeros with the shape, dtype, device and memory order of `input`."""
    return _filled(describe_like("zeros_like", input, options), False, options)


@function
def ones_like(input: Tensor, **options: Any) -> Tensor:
    """Ones with the shape, dtype, device and memory order of `input`."""
    return _filled(describe_like("ones_like", input, options), True, options)


@function
def full_like(input: Tensor, fill_value: Tensor | Number, **options: Any) -> Tensor:
    """One number throughout, with the shape, dtype, device and memory order of `input`."""
    value = read_number("full_like", fill_value)
    return _filled(describe_like("full_like", input, options), value, options)


@method(direct=True)
def new_empty(input: Tensor, *size: Any, **options: Any) -> Tensor:
    """An uninitialised tensor with this one's dtype and device."""
    return _blank(_describe_new("new_empty", input, size, options), options)


@method(direct=True)
def new_zeros(input: Tensor, *size: Any, **options: Any) -> Tensor:
    """Zeros with this tensor's dtype and device."""
    return _filled(_describe_new("new_zeros", input, size, options), False, options)


@method(direct=True)
def new_ones(input: Tensor, *size: Any, **options: Any) -> Tensor:
    """Ones with this tensor's dtype and device."""
    return _filled(_describe_new("new_ones", input, size, options), True, options)


@method(direct=True)
def new_full(
    input: Tensor, size: Sequence[int], fill_value: Tensor | Number, **options: Any
) -> Tensor:
    """One number throughout, with this tensor's dtype and device."""
    value = read_number("new_full", fill_value)
    return _filled(_describe_new("new_full", input, (size,), options), value, options)


def _strided(name: str, dense: Spec, stride: Sequence[int], options: Options) -> Tensor:
    strides = as_shape(name, (stride,))
    if len(strides) != dense.ndim or min(strides, default=0) < 0:
        raise RuntimeError(f"{name}: {list(strides)} are not strides for the shape {dense.size}")
    return _blank(dense.viewed(dense.shape, strides), options)


@factory
def empty_strided(size: Sequence[int], stride: Sequence[int], **options: Any) -> Tensor:
    """An uninitialised tensor with the given strides."""
    dense = describe("empty_strided", as_shape("empty_strided", (size,)), options)
    return _strided("empty_strided", dense, stride, options)


@method(direct=True)
def new_empty_strided(
    input: Tensor, size: Sequence[int], stride: Sequence[int], **options: Any
) -> Tensor:
    """An uninitialised tensor with the given strides, and this one's dtype and device."""
    dense = _describe_new("new_empty_strided", input, (size,), options)
    return _strided("new_empty_strided", dense, stride, options)


@factory
def eye(n: int, m: int | None = None, **options: Any) -> Tensor:
    """A matrix of `n` rows and `m` columns, with ones on its diagonal and zeros elsewhere."""
    shape = (index(n), index(n if m is None else m))
    spec = describe("eye", shape, options).fresh()
    result = filler(spec, bool, False)(False)
    diagonal = spec.viewed([min(shape)], [shape[1] + 1])
    filler(diagonal, bool, True)(make(diagonal, result._storage), True)
    return hand_over(result, options)
