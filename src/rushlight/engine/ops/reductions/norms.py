"""Vector norms."""

from __future__ import annotations

import math
from operator import mul
from typing import Any

from rushlight.core.dtypes import as_dtype, float64, widened
from rushlight.core.plans import Launch, planner
from rushlight.core.promotion import promote_types
from rushlight.core.shapes import Dims, Shape
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, alias
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.dispatch.fused import labelled
from rushlight.engine.dispatch.reducing import (
    fused,
    hashable,
    one_dim,
    plan_reduction,
    reduced_dims,
    reduced_shape,
    spread,
)
from rushlight.engine.dispatch.registry import check_result, in_place_form, method, op
from rushlight.engine.formulas.maths import where
from rushlight.engine.formulas.statistics import NORMS, SUM_OF_POWERS
from rushlight.engine.graph.nodes import Needs, rule, saved_result
from rushlight.engine.graph.recording import is_recorded, record
from rushlight.engine.ops.shape.copying import convert


@planner
def _plan(spec: Spec, order: float, dim: Dims, keepdim: bool) -> tuple[Launch, Shape]:
    dtype, dims = spec.dtype, reduced_dims("norm", dim, spec.ndim)
    if not dtype.is_floating_point:
        raise RuntimeError(f"norm: expected a floating point or complex tensor, not {spec}")
    if (order < 0 or order == math.inf) and any(not spec.shape[each] for each in dims):
        raise RuntimeError(f"norm: there is no norm of order {order} over no elements, in {spec}")
    if order in NORMS:
        return plan_reduction("norm", NORMS[order], [spec], dims, keepdim, dtype, [dtype]), dims
    powers = plan_reduction(
        "norm", SUM_OF_POWERS, [spec, float], dims, keepdim, float64, [float64], cost=20
    )
    return lambda input: convert(powers(input, order) ** (1 / order), dtype), dims


@fused
def _euclidean_gradient(grad: Any, x: Any, norm: Any) -> Any:
    return where(norm == 0, 0, grad * (x / where(norm == 0, 1, norm)))


@rule("LinalgVectorNormBackward0")
def _backward(
    grad: Tensor, needs: Needs, input: Tensor, result: Tensor, order: float, dims: Shape
) -> tuple[Tensor | None]:
    if order == 0:
        return (None,)
    shape = input._spec.shape
    grad, norm = spread(grad, shape, dims), spread(result, shape, dims)
    if order == 2:
        return (_euclidean_gradient(grad, input, norm),)
    signed = grad * input.sign()
    if order == 1:
        return (signed,)
    if math.isinf(order):
        chosen = (input.abs() == norm) | input.isnan()
        return (signed * chosen / chosen.sum(dims, True),)
    flat = (input == 0) | (norm == 0)
    ratio = input.abs().masked_fill(flat, 1) / norm.masked_fill(flat, 1)
    return ((signed * ratio ** (order - 1)).masked_fill(flat, 0),)


def vector_norm(
    input: Tensor, ord: Any = 2, dim: Dims = None, keepdim: bool = False, dtype: Any = None
) -> Tensor:
    """The norm of order `ord` over the given dimensions, or over all."""
    if dtype is not None:
        own, dtype = input._spec.dtype, as_dtype(dtype)
        if own.kind != dtype.kind or promote_types(own, dtype) is not dtype:
            raise RuntimeError(f"norm: dtype must be {own} or a wider one of its kind, not {dtype}")
        input = convert(input, dtype)
    if input._spec.dtype.is_complex:
        input = input.abs()
    if isinstance(ord, (str, complex)):
        raise TypeError(f"norm: the order of a vector norm must be a real number, not {ord!r}")
    order = float(ord)
    launch, dims = _plan(input._spec, order, dim if dim is None else hashable(dim), keepdim)
    result: Tensor = launch(input)
    if input._node is not None:
        record(result, _backward, (input,), input, saved_result(result), order, dims)
    return result


@op
def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """The `p`-norm of the difference of two tensors."""
    return labelled(vector_norm(input - other, p), "DistBackward0")


def _shrinking(norm: Any, limit: Any) -> Any:
    return where(norm > limit, limit / (norm + 1e-7), 1)


_shrinking_step = fused(_shrinking)


@fused
def _through_shrinking(grad: Any, norm: Any, limit: Any) -> Any:
    return where(norm > limit, -grad * limit / (norm + 1e-7) / (norm + 1e-7), 0)


@rule("RenormBackward0")
def _renorm_backward(
    grad: Tensor, needs: Needs, input: Tensor, order: float, dims: Shape, limit: float
) -> tuple[Tensor]:
    is_complex = input._spec.dtype.is_complex
    sizes, along = input.abs() if is_complex else input, (grad * input.conj()).sum(dims, True)
    norms = vector_norm(sizes, order, dims, True)
    pull = _through_shrinking(along.real if is_complex else along, norms, limit)
    inward: Any = _backward(pull, needs, sizes, norms, order, dims)[0]
    return (
        grad * _shrinking_step(norms, limit) + (input.sgn() * inward if is_complex else inward),
    )


@planner
def _plan_renorm(spec: Spec, order: float, dim: int, in_place: bool) -> tuple[Launch, Shape]:
    """The launch takes the tensor, the limit and, if `in_place`, a destination of the same spec."""
    kept = one_dim("renorm", dim, spec.ndim)
    dims = tuple(each for each in range(spec.ndim) if each != kept)
    is_complex = spec.dtype.is_complex
    real = spec.fresh(spec.dtype.to_real()) if is_complex else spec
    measure, _ = _plan(real, order, dims, True)
    norms = real.fresh(shape=reduced_shape(spec.shape, dims, True))
    call = Call("renorm", [norms], [norms, float])
    shrink = backend.plan("map.elementwise", call, _shrinking, [widened(real.dtype)] * 2)
    if in_place:
        check_result("renorm_", spec, spec)
    call = Call("renorm", [spec if in_place else spec.fresh()], [spec, norms], in_place)
    scale = backend.plan("map.elementwise", call, mul, [spec.dtype] * 2)

    def launch(x: Tensor, limit: float, target: Tensor | None) -> Any:
        factors = shrink(measure(alias(x).abs().contiguous() if is_complex else x), limit)
        return scale(target, x, factors) if in_place else scale(x, factors)

    return launch, dims


def _renorm(input: Tensor, p: float, dim: int, maxnorm: float, target: Tensor | None) -> Tensor:
    spec, in_place = input._spec, target is not None
    if spec.ndim < 2 or p <= 0 or maxnorm < 0:
        raise RuntimeError(
            f"renorm: expected two or more dimensions, p > 0 and maxnorm >= 0, but got {spec}, "
            f"{p} and {maxnorm}"
        )
    order, limit = float(p), float(maxnorm)
    launch, dims = _plan_renorm(spec, order, dim if type(dim) is int else hashable(dim), in_place)
    result: Tensor = launch(input, limit, target)
    if input._node is not None and not in_place:
        record(result, _renorm_backward, (input,), input, order, dims, limit)
    return result


def _build_renorm(out: Tensor, input: Tensor, p: float, dim: int, maxnorm: float) -> Tensor | None:
    return _renorm(input, p, dim, maxnorm, out) if out._spec is input._spec else None


@op(out=_build_renorm)
def renorm(input: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """Each slice along `dim` scaled down, if need be, to a `p`-norm of `maxnorm`."""
    return _renorm(input, p, dim, maxnorm, None)


_recorded_renorm = in_place_form(renorm, "renorm_")


@method
def renorm_(input: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """`renorm` in place."""
    if is_recorded(input):
        return _recorded_renorm(input, p, dim, maxnorm)
    return _renorm(input, p, dim, maxnorm, input)
