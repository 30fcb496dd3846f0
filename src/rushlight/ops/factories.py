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
    Maker,
    Options,
    describe,
    describe_like,
    factory,
    finishing,
    hand_over,
    modelled,
    read_number,
    read_size,
)
from rushlight.ops.registry import FUNCTIONS, function, method

_DTYPE_OF = {bool: dtypes.bool_, int: dtypes.int64, float: None}


def _blank(spec: Spec, options: Options) -> Maker:
    out = options.get("out")
    return finishing(backends.allocator(spec) if out is None else lambda: out, options)


def _constant(spec: Spec, value: bool, options: Options) -> Maker:
    out = options.get("out")
    fill = filler(spec, bool, False) if out is None else out.fill_
    return finishing(partial(fill, value), options)


def _filled(spec: Spec, value: Number, options: Options) -> Tensor:
    if options and (out := options.get("out")) is not None:
        return hand_over(out.fill_(value), options)
    result: Tensor = filler(spec, type(value), False)(value)
    return hand_over(result, options) if options else result


def _describe_new(name: str, model: Spec, size: tuple[Any, ...], options: Options) -> Spec:
    return describe(name, read_size(name, size, options), options, model.dtype, model.device)


@factory
def empty(*size: Any, **options: Any) -> Maker:
    """A tensor whose elements are uninitialised."""
    return _blank(describe("empty", read_size("empty", size, options), options), options)


@factory
def zeros(*size: Any, **options: Any) -> Maker:
    """A tensor of zeros."""
    return _constant(describe("zeros", read_size("zeros", size, options), options), False, options)


@factory
def ones(*size: Any, **options: Any) -> Maker:
    """A tensor of ones."""
    return _constant(describe("ones", read_size("ones", size, options), options), True, options)


def full(size: Sequence[int], fill_value: Tensor | Number, **options: Any) -> Tensor:
    """A tensor filled with one number, whose kind gives the dtype."""
    if not isinstance(size, (tuple, list)):
        raise TypeError(f"full: the size must be a tuple of integers, not {type(size).__name__}")
    value: Any = fill_value if type(fill_value) in _DTYPE_OF else read_number("full", fill_value)
    dtype = common_dtype([complex]) if type(value) is complex else _DTYPE_OF[type(value)]
    spec = describe("full", read_size("full", (size,), options), options, dtype)
    return _filled(spec, value, options)


FUNCTIONS["full"] = full  # unwrapped, since it takes no tensor


@function
def scalar_tensor(s: Tensor | Number, **options: Any) -> Tensor:
    """A 0-dim tensor, of the default dtype whatever the number's kind."""
    value = read_number("scalar_tensor", s)
    return _filled(describe("scalar_tensor", (), options), value, options)


@modelled
def empty_like(input: Spec, **options: Any) -> Maker:
    """An uninitialised tensor with the shape, dtype, device and memory order of `input`."""
    return _blank(describe_like("empty_like", input, options), options)


@modelled
def zeros_like(input: Spec, **options: Any) -> Maker:
    """Zeros with the shape, dtype, device and memory order of `input`."""
    return _constant(describe_like("zeros_like", input, options), False, options)


@modelled
def ones_like(input: Spec, **options: Any) -> Maker:
    """Ones with the shape, dtype, device and memory order of `input`."""
    return _constant(describe_like("ones_like", input, options), True, options)


@function
def full_like(input: Tensor, fill_value: Tensor | Number, **options: Any) -> Tensor:
    """One number throughout, with the shape, dtype, device and memory order of `input`."""
    value = read_number("full_like", fill_value)
    return _filled(describe_like("full_like", input._spec, options), value, options)


@modelled
def new_empty(input: Spec, *size: Any, **options: Any) -> Maker:
    """An uninitialised tensor with this one's dtype and device."""
    return _blank(_describe_new("new_empty", input, size, options), options)


@modelled
def new_zeros(input: Spec, *size: Any, **options: Any) -> Maker:
    """Zeros with this tensor's dtype and device."""
    return _constant(_describe_new("new_zeros", input, size, options), False, options)


@modelled
def new_ones(input: Spec, *size: Any, **options: Any) -> Maker:
    """Ones with this tensor's dtype and device."""
    return _constant(_describe_new("new_ones", input, size, options), True, options)


@method(direct=True)
def new_full(
    input: Tensor, size: Sequence[int], fill_value: Tensor | Number, **options: Any
) -> Tensor:
    """One number throughout, with this tensor's dtype and device."""
    value = read_number("new_full", fill_value)
    return _filled(_describe_new("new_full", input._spec, (size,), options), value, options)


def _strided(name: str, dense: Spec, stride: Sequence[int], options: Options) -> Maker:
    strides = as_shape(name, (stride,))
    if len(strides) != dense.ndim or min(strides, default=0) < 0:
        raise RuntimeError(f"{name}: {list(strides)} are not strides for the shape {dense.size}")
    return _blank(dense.viewed(dense.shape, strides), options)


@factory
def empty_strided(size: Sequence[int], stride: Sequence[int], **options: Any) -> Maker:
    """An uninitialised tensor with the given strides."""
    dense = describe("empty_strided", as_shape("empty_strided", (size,)), options)
    return _strided("empty_strided", dense, stride, options)


@modelled
def new_empty_strided(
    input: Spec, size: Sequence[int], stride: Sequence[int], **options: Any
) -> Maker:
    """An uninitialised tensor with the given strides, and this one's dtype and device."""
    dense = _describe_new("new_empty_strided", input, (size,), options)
    return _strided("new_empty_strided", dense, stride, options)


@factory
def eye(n: int, m: int | None = None, **options: Any) -> Maker:
    """A matrix of `n` rows and `m` columns, with ones on its diagonal and zeros elsewhere."""
    shape = (index(n), index(n if m is None else m))
    spec = describe("eye", shape, options).fresh()
    diagonal = spec.viewed([min(shape)], [shape[1] + 1])
    clear, mark = filler(spec, bool, False), filler(diagonal, bool, True)

    def identity() -> Tensor:
        result: Tensor = clear(False)
        mark(make(diagonal, result._storage), True)
        return result

    return finishing(identity, options)
