"""Tensors that are empty or filled with one number.

`options` are dtype, layout, device, requires_grad, pin_memory, memory_format and out.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from operator import index
from typing import Any

from rushlight.core import dtypes
from rushlight.core.promotion import common_dtype
from rushlight.core.shapes import as_shape
from rushlight.core.spec import Spec, dense_strides
from rushlight.core.tensor import Number, Tensor, make
from rushlight.engine import backend
from rushlight.engine.backend import LayoutError
from rushlight.engine.dispatch.registry import export, method, recover
from rushlight.engine.ops.creation.creating import (
    Maker,
    Options,
    describe,
    describe_like,
    factory,
    finishing,
    modelled,
    read_number,
    read_size,
    remembering,
)
from rushlight.engine.ops.shape.copying import filler

_DTYPE_OF = {bool: dtypes.bool_, int: dtypes.int64, float: None}


def _blank(spec: Spec, options: Options) -> Maker:
    return finishing(backend.allocator(spec), options, lambda out: out)


def _constant(spec: Spec, value: bool, options: Options) -> Maker:
    fill = filler(spec, bool, options.get("out") is not None)
    return finishing(partial(fill, value), options, lambda out: fill(out, value))


def _filling(spec: Spec, cls: type, options: Options) -> Maker:
    """The number comes last among the Maker's arguments, since it may vary."""
    fill = filler(spec, cls, options.get("out") is not None)
    return finishing(fill, options, fill)


def _describe_new(name: str, model: Spec, size: tuple[Any, ...], options: Options) -> Spec:
    return describe(name, read_size(name, size, options), options, model.dtype, model.device)


@factory
def empty(*size: Any, **options: Any) -> Maker:
    """A tensor whose elements are uninitialised."""
    return _blank(describe("empty", read_size("empty", size, options), options), options)


@factory
def empty_permuted(size: Sequence[int], physical_layout: Sequence[int], **options: Any) -> Maker:
    """`empty`, with its dimensions in the given order in memory, the outermost first."""
    spec = describe("empty_permuted", as_shape("empty_permuted", (size,)), options)
    if sorted(physical_layout) != list(range(spec.ndim)):
        raise RuntimeError(
            f"empty_permuted: {physical_layout} doesn't order {spec.ndim} dimensions"
        )
    return _blank(
        spec.viewed(spec.shape, dense_strides(spec.shape, tuple(physical_layout))), options
    )


@factory
def zeros(*size: Any, **options: Any) -> Maker:
    """A tensor of zeros."""
    return _constant(describe("zeros", read_size("zeros", size, options), options), False, options)


@factory
def ones(*size: Any, **options: Any) -> Maker:
    """A tensor of ones."""
    return _constant(describe("ones", read_size("ones", size, options), options), True, options)


def _plan_full(cls: type, *size: Any, **options: Any) -> Maker:
    dtype = common_dtype([complex]) if cls is complex else _DTYPE_OF[cls]
    return _filling(describe("full", as_shape("full", (size,)), options, dtype), cls, options)


def _plan_scalar(cls: type, **options: Any) -> Maker:
    return _filling(describe("scalar_tensor", (), options), cls, options)


def _plan_full_like(cls: type, model: Spec, **options: Any) -> Maker:
    return _filling(describe_like("full_like", model, options), cls, options)


def _plan_new_full(cls: type, model: Spec, *size: Any, **options: Any) -> Maker:
    return _filling(_describe_new("new_full", model, (size,), options), cls, options)


_full, _scalar, _full_like, _new_full = (
    remembering(plan)[1] for plan in (_plan_full, _plan_scalar, _plan_full_like, _plan_new_full)
)


def full(size: Sequence[int], fill_value: Tensor | Number, **options: Any) -> Tensor:
    """A tensor filled with one number, whose kind gives the dtype."""
    if not isinstance(size, (tuple, list)):
        raise TypeError(f"full: the size must be a tuple of integers, not {type(size).__name__}")
    value = fill_value if type(fill_value) in _DTYPE_OF else read_number("full", fill_value)
    return _full((type(value), *size), options)(value)


def scalar_tensor(s: Tensor | Number, **options: Any) -> Tensor:
    """A 0-dim tensor, of the default dtype whatever the number's kind."""
    value = s if type(s) in _DTYPE_OF else read_number("scalar_tensor", s)
    return _scalar((type(value),), options)(value)


def full_like(input: Tensor, fill_value: Tensor | Number, **options: Any) -> Tensor:
    """One number throughout, with the shape, dtype, device and memory order of `input`."""
    value = fill_value if type(fill_value) in _DTYPE_OF else read_number("full_like", fill_value)
    try:
        return _full_like((type(value), input._spec), options)(value)
    except (AttributeError, LayoutError) as error:
        return recover("full_like", error, (input, value), options, "full_like")


export("full", full)
export("scalar_tensor", scalar_tensor)
export("full_like", full_like)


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
    value = fill_value if type(fill_value) in _DTYPE_OF else read_number("new_full", fill_value)
    sizes = size if isinstance(size, (tuple, list)) else (size,)
    return _new_full((type(value), input._spec, *sizes), options)(value)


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
    spec, in_place = describe("eye", shape, options), options.get("out") is not None
    diagonal = spec.viewed([min(shape)], [sum(spec.strides)])
    clear, mark = filler(spec, bool, in_place), filler(diagonal, bool, True)

    def identity(out: Tensor | None = None) -> Tensor:
        result: Tensor = clear(False) if out is None else clear(out, False)
        mark(make(diagonal, result._storage, result._offset), True)
        return result

    return finishing(identity, options, identity)
