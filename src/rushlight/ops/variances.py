"""Variances and standard deviations."""

from __future__ import annotations

import math
import warnings
from typing import Any

from rushlight.autograd.nodes import Gradients, Needs, relabelled
from rushlight.autograd.recording import record, record_several
from rushlight.core.dtypes import float64
from rushlight.core.plans import Launch, planner
from rushlight.core.shapes import Dims, Shape
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, alias, make
from rushlight.kernels.statistics import variance
from rushlight.ops.reducing import fused, hashable, plan_reduction, reduced_dims, spread
from rushlight.ops.registry import function, op
from rushlight.ops.sums import mean


def _plan_real(
    name: str, spec: Spec, dims: Shape, keepdim: bool, correction: float, root: bool
) -> Launch:
    dtype = spec.dtype
    shape = [min(size, 1) if dim in dims else size for dim, size in enumerate(spec.shape)]
    # Sums in double precision have digits to spare for narrower dtypes, so any element will do as
    # the centre and one pass is enough.
    exact = dtype is float64 and spec.numel > 0
    centre = spec.fresh(shape=shape) if exact else spec.viewed(shape, spec.strides)
    launch = plan_reduction(
        name, variance(correction, root), [spec, centre], dims, keepdim, dtype, [dtype]
    )
    if exact:
        return lambda input: launch(input, mean(alias(input), dims, True))
    return lambda input: launch(input, make(centre, input._storage, input._offset))


@planner
def _plan(
    name: str, spec: Spec, dim: Dims, keepdim: bool, correction: float
) -> tuple[Launch, Shape, float]:
    """The launch, the reduced dimensions, and the degrees of freedom."""
    if not spec.dtype.differentiable:
        raise RuntimeError(f"{name}: expected a floating point or complex tensor, not {spec}")
    dims, root = reduced_dims(name, dim, spec.ndim), name.startswith("std")
    freedom = math.prod(spec.shape[each] for each in dims) - correction
    if not spec.dtype.is_complex:
        return _plan_real(name, spec, dims, keepdim, correction, root), dims, freedom

    def by_components(input: Tensor) -> Tensor:
        real, imaginary = (
            _plan("var", part._spec, dims, keepdim, correction)[0](part)
            for part in (alias(input).real, alias(input).imag)
        )
        return (real + imaginary).sqrt() if root else real + imaginary

    return by_components, dims, freedom


@fused
def _scaled_deviation(x: Any, centre: Any, scale: Any) -> Any:
    return (x - centre) * scale


def _backward(
    grad: Tensor, needs: Needs, input: Tensor, dims: Shape, correction: float, root: bool
) -> tuple[Tensor]:
    shape = input._spec.shape
    freedom = math.prod(shape[dim] for dim in dims) - correction
    if root:
        variances = _dispersion("var", input, dims, None, True, correction, quiet=True)
        flat = variances == 0
        grad = grad.reshape(flat._spec.shape) / variances.masked_fill(flat, 1).sqrt()
        grad = grad.masked_fill(flat, 0)
    scale = grad * ((1 if root else 2) / freedom if freedom > 0 else math.inf)
    return (_scaled_deviation(input, mean(input, dims, True), spread(scale, shape, dims)),)


def _with_mean_backward(
    grads: Gradients, needs: Needs, input: Tensor, dims: Shape, *saved: Any
) -> tuple[Tensor]:
    shape, parts = input._spec.shape, []
    if 0 in grads:
        parts += _backward(grads[0], needs, input, dims, *saved)
    if 1 in grads:
        parts.append(spread(grads[1] / math.prod(shape[dim] for dim in dims), shape, dims))
    return (sum(parts[1:], parts[0]),)


_RULES = relabelled(_backward, "VarBackward0", "StdBackward0")
_RULES_WITH_MEAN = relabelled(_with_mean_backward, "VarMeanBackward0", "StdMeanBackward0")


def _dispersion(
    name: str,
    input: Tensor,
    dim: Any,
    unbiased: bool | None,
    keepdim: bool,
    correction: float | None,
    quiet: bool = False,
) -> Any:
    if type(dim) is bool and unbiased is None:
        dim, unbiased = None, dim
    if correction is None:
        correction = 1 if unbiased is None or unbiased else 0
    elif unbiased is not None:
        raise TypeError(f"{name}: takes unbiased or correction, but not both")
    launch, dims, freedom = _plan(name, input._spec, hashable(dim), keepdim, float(correction))
    if freedom <= 0 and not quiet:
        message = f"{name}: a correction of {correction} leaves no degrees of freedom"
        warnings.warn(message, stacklevel=4)
    result = launch(input)
    if name in ("var", "std"):
        if input._node is not None:
            root = name == "std"
            record(result, _RULES[root], (input,), input, dims, correction, root)
        return result
    pair, root = (result, mean(alias(input), dims, keepdim)), name == "std_mean"
    if input._node is not None:
        record_several(pair, _RULES_WITH_MEAN[root], (input,), input, dims, correction, root)
    return pair


@op(out=True)
def var(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The variance over the given dimensions, dividing by their size less `correction` (1)."""
    return _dispersion("var", input, dim, unbiased, keepdim, correction)


@op(out=True)
def std(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The square root of `var`."""
    return _dispersion("std", input, dim, unbiased, keepdim, correction)


@function
def var_mean(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """`var` and `mean` over the same dimensions."""
    return _dispersion("var_mean", input, dim, unbiased, keepdim, correction)


@function
def std_mean(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """`std` and `mean` over the same dimensions."""
    return _dispersion("std_mean", input, dim, unbiased, keepdim, correction)
