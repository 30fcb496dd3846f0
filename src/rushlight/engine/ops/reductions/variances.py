"""Variances and standard deviations."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from typing import Any

from rushlight.core.dtypes import float64
from rushlight.core.plans import Launch, planner
from rushlight.core.shapes import Dims, Shape
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, alias, make
from rushlight.engine.dispatch.reducing import fused, hashable, plan_reduction, reduced_dims, spread
from rushlight.engine.dispatch.registry import function, op
from rushlight.engine.formulas.maths import where
from rushlight.engine.formulas.statistics import variance
from rushlight.engine.graph.nodes import Gradients, Needs, relabelled, saved_result
from rushlight.engine.graph.recording import record, record_several
from rushlight.engine.ops.reductions.sums import mean, plan_sum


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
        average = plan_sum("mean", spec, dims, True, None)[0]
        return lambda input: launch(input, average(input))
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
    grad: Tensor, needs: Needs, input: Tensor, dims: Shape, freedom: float, root: Tensor | None
) -> tuple[Tensor]:
    """`root` is the result, if that is a standard deviation."""
    if root is not None:
        grad = _through_root(grad, root)
    scale = spread(grad * (2 / freedom if freedom > 0 else math.inf), input._spec.shape, dims)
    return (_scaled_deviation(input, mean(input, dims, True), scale),)


@fused
def _through_root(grad: Any, root: Any) -> Any:
    return where(root == 0, 0, grad / where(root == 0, 1, root) / 2)


def _with_mean_backward(
    grads: Gradients, needs: Needs, input: Tensor, dims: Shape, *saved: Any
) -> tuple[Tensor]:
    shape = input._spec.shape
    parts: list[Tensor] = []
    if 0 in grads:
        parts += _backward(grads[0], needs, input, dims, *saved)
    if 1 in grads:
        parts.append(spread(grads[1] / math.prod(shape[dim] for dim in dims), shape, dims))
    return (sum(parts[1:], parts[0]),)


_RULES = relabelled(_backward, "VarBackward0", "StdBackward0")
_RULES_WITH_MEAN = relabelled(_with_mean_backward, "VarMeanBackward0", "StdMeanBackward0")


def _dispersion(name: str, doc: str) -> Callable[..., Any]:
    is_root = name.startswith("std")

    def measure(
        input: Tensor,
        dim: Dims = None,
        unbiased: bool | None = None,
        keepdim: bool = False,
        *,
        correction: float | None = None,
    ) -> Any:
        if type(dim) is bool and unbiased is None:
            dim, unbiased = None, dim
        if correction is None:
            correction = 1 if unbiased is None or unbiased else 0
        elif unbiased is not None:
            raise TypeError(f"{name}: takes unbiased or correction, but not both")
        launch, dims, freedom = _plan(name, input._spec, hashable(dim), keepdim, float(correction))
        if freedom <= 0:
            message = f"{name}: a correction of {correction} leaves no degrees of freedom"
            warnings.warn(message, stacklevel=3)
        result = launch(input)
        root = saved_result(result) if is_root and input._node is not None else None
        if name in ("var", "std"):
            if input._node is not None:
                record(result, _RULES[is_root], (input,), input, dims, freedom, root)
            return result
        pair = result, plan_sum("mean", input._spec, dims, keepdim, None)[0](input)
        if input._node is not None:
            record_several(pair, _RULES_WITH_MEAN[is_root], (input,), input, dims, freedom, root)
        return pair

    measure.__name__, measure.__doc__ = name, doc
    measure.__annotations__["return"] = "tuple[Tensor, Tensor]" if "_" in name else "Tensor"
    return measure


op(out=True)(
    _dispersion(
        "var",
        "The variance over the given dimensions, dividing by their size less `correction` (1).",
    )
)
op(out=True)(_dispersion("std", "The square root of `var`."))
function(_dispersion("var_mean", "`var` and `mean` over the same dimensions."))
function(_dispersion("std_mean", "`std` and `mean` over the same dimensions."))
