"""Softmax and its relatives."""

from __future__ import annotations

from typing import Any

from rushlight.core.dtypes import as_dtype
from rushlight.core.plans import Launch, planner
from rushlight.core.shapes import Dims, Shape
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, alias
from rushlight.engine.backend import Call
from rushlight.engine.dispatch.elementwise import FLOATS, to_float
from rushlight.engine.dispatch.fused import plan_copying
from rushlight.engine.dispatch.reducing import (
    fused,
    hashable,
    one_dim,
    plan_reduction,
    reduced_dims,
    reduced_shape,
    require_kind,
    spread,
)
from rushlight.engine.dispatch.registry import op
from rushlight.engine.formulas.maths import exp
from rushlight.engine.formulas.reductions import MAX
from rushlight.engine.formulas.statistics import LOG_SUM_EXP
from rushlight.engine.graph.grad_mode import mode
from rushlight.engine.graph.nodes import Needs, relabelled, rule, saved_result
from rushlight.engine.graph.recording import record
from rushlight.engine.ops.shape.copying import convert


@planner
def _plan(logarithm: bool, dim: int, *operands: Spec) -> Launch:
    name, spec = "log_softmax" if logarithm else "softmax", operands[-1]
    require_kind(name, spec.dtype, FLOATS)
    call = Call(name, [spec.fresh()], operands)
    return plan_copying("softmax.softmax", call, one_dim(name, dim, spec.ndim), logarithm)


def _backward(
    grad: Tensor, needs: Needs, result: Tensor, dim: int, logarithm: bool
) -> tuple[Tensor]:
    if not mode.enabled:
        return (_plan(logarithm, dim, grad._spec, result._spec)(grad, result),)
    if logarithm:
        return (grad - result.exp() * grad.sum(dim, True),)
    return (result * (grad - (grad * result).sum(dim, True)),)


_RULES = relabelled(_backward, "SoftmaxBackward0", "LogSoftmaxBackward0")


def _softmax(input: Tensor, dim: int, dtype: Any, logarithm: bool) -> Tensor:
    if dtype is not None:
        input = convert(input, as_dtype(dtype))
    if type(dim) is not int:
        dim = hashable(dim)
    result: Tensor = _plan(logarithm, dim, input._spec)(input)
    if input._node is not None:
        record(result, _RULES[logarithm], (input,), saved_result(result), dim, logarithm)
    return result


@op(out=True)
def softmax(input: Tensor, dim: int, dtype: Any = None) -> Tensor:
    """The exponentials of the elements, scaled to add up to 1 along `dim`."""
    return _softmax(input, dim, dtype, False)


@op(out=True)
def log_softmax(input: Tensor, dim: int, dtype: Any = None) -> Tensor:
    """The logarithm of `softmax`, accurate even where that underflows."""
    return _softmax(input, dim, dtype, True)


def _complex_logsumexp(input: Tensor, dims: Shape, keepdim: bool) -> Tensor:
    peak = logsumexp(alias(input).real, dims, True).nan_to_num(0, 0, 0)
    logs = (alias(input) - peak).exp().sum(dims, keepdim).log()
    return logs + peak.view(logs._spec.shape)


@planner
def _plan_logsumexp(spec: Spec, dim: Dims, keepdim: bool) -> tuple[Launch, Shape]:
    name, dtype = "logsumexp", to_float(spec.dtype)
    dims = reduced_dims(name, dim, spec.ndim)
    if dtype.is_complex:
        return lambda input: _complex_logsumexp(input, dims, keepdim), dims
    peaks = plan_reduction(name, MAX, [spec], dims, True, dtype, [dtype])
    operands = [spec, spec.fresh(dtype, reduced_shape(spec.shape, dims, True))]
    launch = plan_reduction(name, LOG_SUM_EXP, operands, dims, keepdim, dtype, [dtype], cost=2)
    return lambda input: launch(input, peaks(input)), dims


_share_of = fused(lambda grad, x, total: grad * exp(x - total), cost=4)


@rule("LogsumexpBackward0")
def _logsumexp_backward(
    grad: Tensor, needs: Needs, input: Tensor, result: Tensor, dims: Shape
) -> tuple[Tensor]:
    shape = input._spec.shape
    if input._spec.dtype.is_complex:
        input, result = input.conj(), result.conj()
    return (_share_of(spread(grad, shape, dims), input, spread(result, shape, dims)),)


@op(out=True)
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    """The logarithm of the sum of the exponentials, without overflow."""
    launch, dims = _plan_logsumexp(input._spec, hashable(dim), keepdim)
    result: Tensor = launch(input)
    if input._node is not None:
        record(result, _logsumexp_backward, (input,), input, saved_result(result), dims)
    return result
