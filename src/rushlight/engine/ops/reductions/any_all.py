"""Reductions that ask whether something holds."""

from __future__ import annotations

from rushlight.core.dtypes import bool_, float64, int64, uint8, uint64
from rushlight.core.plans import Launch, planner
from rushlight.core.promotion import promote_types
from rushlight.core.shapes import Dims
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, alias
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.dispatch.reducing import hashable, plan_reduction, reduced_dims, require_kind
from rushlight.engine.dispatch.registry import op
from rushlight.engine.formulas.reductions import ALL, ANY, SUM, XOR
from rushlight.engine.ops.shape.copying import convert
from rushlight.engine.ops.tensor.attributes import item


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


@planner
def _plan_hash(spec: Spec, dim: Dims, keepdim: bool) -> Launch:
    dims = reduced_dims("hash_tensor", dim, spec.ndim)
    if spec.ndim and any(spec.shape[each] == 0 for each in dims):
        raise (IndexError if dim else RuntimeError)(f"hash_tensor: nothing to hash in {spec}")
    return plan_reduction("hash_tensor", XOR, [spec], dims, keepdim, int64, [int64])


@op(out=True)
def hash_tensor(input: Tensor, dim: Dims = None, *, keepdim: bool = False, mode: int = 0) -> Tensor:
    """The exclusive or of the elements' bits, each widened to 64, over the dimensions or over all."""
    require_kind("hash_tensor", input._spec.dtype, "biuf")
    if mode != 0:
        raise RuntimeError(f"hash_tensor: the only mode is 0, not {mode}")
    bits = convert(alias(input), float64 if input.is_floating_point() else int64).view(int64)
    return _plan_hash(bits._spec, hashable(dim), keepdim)(bits).view(uint64)


@planner
def _plan_equal(a: Spec, b: Spec) -> Launch:
    if a.shape != b.shape:
        return lambda input, other: False
    common, device = promote_types(a.dtype, b.dtype), backend.device_of("equal", [a, b])
    if backend.offers(device, "reduce.equal") and (a.dtype is b.dtype or not common.is_complex):
        return backend.plan("reduce.equal", Call("equal", [bool], [a, b]), common)
    return lambda input, other: item(every(input == other))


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
