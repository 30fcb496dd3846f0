"""Reductions that ask whether something holds."""

from __future__ import annotations

from rushlight import backends
from rushlight.core.dtypes import bool_, int64, uint8
from rushlight.core.plans import Launch, planner
from rushlight.core.promotion import promote_types
from rushlight.core.shapes import Dims
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, alias, make
from rushlight.kernels.reductions import ALL, ALL_EQUAL, ANY, SUM
from rushlight.ops.attributes import item
from rushlight.ops.copying import convert
from rushlight.ops.reducing import as_pairs, hashable, plan_reduction, plan_truth, reduced_dims
from rushlight.ops.registry import op

_COMPARED_AT_ONCE = 8192
_START_RATIO = 64


@planner
def _plan(name: str, spec: Spec, dim: Dims, keepdim: bool) -> Launch:
    if spec.dtype.is_complex:

        def through_bools(input: Tensor) -> Tensor:
            truths = convert(alias(input), bool_)
            return _plan(name, truths._spec, dim, keepdim)(truths)

        return through_bools
    if name == "count_nonzero":
        dims = reduced_dims(name, dim, spec.ndim)
        return plan_reduction(name, SUM, [spec], dims, keepdim, bool_, [int64])
    dims = () if dim == () else reduced_dims(name, dim, spec.ndim)
    result = uint8 if spec.dtype is uint8 else bool_
    return plan_reduction(
        name, ALL if name == "all" else ANY, [spec], dims, keepdim, bool_, [result]
    )


@op(name="all", out=True)
def every(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether every element is nonzero, over the given dimensions or over all."""
    return _plan("all", input._spec, hashable(dim), keepdim)(input)


@op(name="any", out=True)
def some(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether some element is nonzero, over the given dimensions or over all."""
    return _plan("any", input._spec, hashable(dim), keepdim)(input)


@op
def count_nonzero(input: Tensor, dim: Dims = None) -> Tensor:
    """How many elements are nonzero, over the given dimensions or over all."""
    return _plan("count_nonzero", input._spec, hashable(dim), False)(input)


def _start_of(spec: Spec, dim: int) -> Spec:
    size = -(-spec.shape[dim] // _START_RATIO)
    return spec.viewed((*spec.shape[:dim], size, *spec.shape[dim + 1 :]), spec.strides)


def _equal_as(a: Spec, b: Spec, scale: int = 1) -> Launch:
    """Compares the memory of two tensors under other specs, whose elements are `scale` to one."""
    launch = _plan_equal(a, b)
    return lambda x, y: launch(
        make(a, x._storage, x._offset * scale), make(b, y._storage, y._offset * scale)
    )


@planner
def _plan_equal(a: Spec, b: Spec) -> Launch:
    if a.shape != b.shape:
        return lambda input, other: False
    common = promote_types(a.dtype, b.dtype)
    backends.device_of("equal", [a, b])
    if a.dtype is b.dtype and common.is_complex:
        return _equal_as(as_pairs(a), as_pairs(b), 2)
    if common.is_complex:
        return lambda input, other: item(every(input == other))
    whole = plan_truth("equal", ALL_EQUAL, common, a, b)
    if a.numel <= _COMPARED_AT_ONCE:
        return whole
    # Tensors that differ mostly do so early, so ever longer starts of them are tried first.
    dim = next(dim for dim in a.memory_order() if a.shape[dim] > 1)
    start = _equal_as(_start_of(a, dim), _start_of(b, dim))
    return lambda input, other: start(input, other) and whole(input, other)


@op
def equal(input: Tensor, other: Tensor) -> bool:
    """Whether two tensors have the same shape and the same elements."""
    return _plan_equal(input._spec, other._spec)(input, other)


@op
def allclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `isclose` holds for every pair of elements."""
    return every(alias(input).isclose(alias(other), rtol, atol, equal_nan)).item()
