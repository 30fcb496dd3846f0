"""Limits on the size of gradients."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable
from functools import reduce
from types import GeneratorType
from typing import Any

import rushlight
from rushlight.core import dtypes
from rushlight.core.devices import META, strided
from rushlight.core.plans import Launch, planner
from rushlight.core.promotion import promote_types
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.dispatch import foreach
from rushlight.engine.dispatch.reducing import plan_reduction
from rushlight.engine.formulas.maths import sqrt
from rushlight.engine.formulas.statistics import SUM_OF_SQUARES
from rushlight.engine.graph.grad_mode import no_grad
from rushlight.engine.interception import layers
from rushlight.engine.language.values import Value, select
from rushlight.engine.runtime import tracing

__all__ = [
    "clip_grad_norm",
    "clip_grad_norm_",
    "clip_grad_value_",
    "clip_grads_with_norm_",
    "get_total_norm",
]

Tensors = Tensor | Iterable[Tensor]


def _scaled(x: Value, factor: Value) -> Value:
    return x * factor


def _root_of_sum(*squares: float) -> tuple[float]:
    return (math.sqrt(sum(squares)),)


def _factor(max_norm: Any, norm: Any) -> tuple[Any]:
    """Of numbers, or as a formula. A NaN spreads to the gradients."""
    factor = max_norm / (norm + 1e-6)
    if isinstance(factor, Value):
        return (select(factor >= 1, 1, factor),)
    return (1.0 if factor >= 1 else factor,)


def _roots(total: Value) -> tuple[Value, Value]:
    return (sqrt(total),) * 2


def _alone(norm: float) -> tuple[float]:
    return (norm,)


@planner
def _euclidean_norm(*specs: Spec) -> Launch | None:
    """From a list of tensors to their joint norm, in float64 and as a result; if they are real.

    The first is a number, or a tensor where reading that would wait for the device.
    """
    for spec in specs:
        if not spec.dtype.is_floating_point or spec.layout is not strided or spec.device is META:
            return None
    wide = dtypes.float64
    backend.device_of("get_total_norm", specs)
    result = specs[0].fresh(reduce(promote_types, [spec.dtype for spec in specs]), ())
    if all(map(foreach.kind_of, specs)):
        total = result.fresh(wide)
        add_up = backend.plan("foreach.sum_of_squares", Call("norm", [total], specs))
        root = backend.plan(
            "map.elementwise", Call("norm", [total, result], [total]), _roots, [wide]
        )
        return lambda tensors: root(add_up(*tensors))
    sums = [
        plan_reduction(
            "norm", SUM_OF_SQUARES, [spec], tuple(range(spec.ndim)), False, spec.dtype, [wide]
        )
        for spec in specs
    ]
    read = backend.plan("map.item", Call("item", [float], [specs[0].fresh(wide, ())]))
    wrap = backend.plan("map.copy", Call("norm", [result], [float]))

    def launch(tensors: list[Tensor]) -> tuple[float, Tensor]:
        if tracing.thread.listener:
            squares = [each(tensor) for each, tensor in zip(sums, tensors, strict=True)]
            (norm,) = tracing.host(_root_of_sum, *squares)
            return norm, wrap(norm)
        total = 0.0
        for sum_of_squares, tensor in zip(sums, tensors):  # noqa: B905 - the keyword is slow
            total += read(sum_of_squares(tensor))
        return math.sqrt(total), wrap(math.sqrt(total))

    return launch


def _total_norm(tensors: list[Tensor], order: float, must_be_finite: bool) -> tuple[Any, Tensor]:
    if not tensors:
        return 0.0, rushlight.zeros(())
    if layers.state.are_up and layers.has_rank(layers.TANGENTS):
        from rushlight.engine.transforms.forward.tangents import refuse_duals

        refuse_duals("a total norm", tensors)
    launch = _euclidean_norm(*[each._spec for each in tensors]) if order == 2 else None
    if launch is not None:
        value, norm = launch(tensors)
    else:
        norm = rushlight.stack([each.detach().norm(order) for each in tensors]).norm(order)
        value = 0.0 if norm.is_meta else tracing.host(_alone, norm)[0]
    if must_be_finite and not tracing.holds(math.isfinite, value):
        raise RuntimeError(
            f"the gradients' total norm of order {order} is non-finite ({float(value)}), so they can't "
            "be clipped; pass error_if_nonfinite=False to scale them regardless"
        )
    return value, norm


@planner
def _scaler(spec: Spec) -> Launch:
    if spec.layout is not strided:
        return no_grad()(lambda target, source, factor: target.mul_(factor))
    call = Call("clip_grad_norm_", [spec], [spec, float], in_place=True)
    return backend.plan("map.elementwise", call, _scaled, [dtypes.widened(spec.dtype)] * 2)


@planner
def _plan_factor(norm: Spec) -> Launch:
    call = Call("clip_grad_norm_", [norm.fresh(dtypes.float64)], [float, norm])
    return backend.plan("map.elementwise", call, _factor, [dtypes.float64] * 2)


def _left_to_shrink(grads: list[Tensor], max_norm: float, norm: Tensor) -> list[Tensor]:
    """Scales those that can share launches on the norm's device, without waiting for it."""
    alike: dict[Any, list[Tensor]] = {}
    for grad in grads:
        is_there = grad._spec.device is norm._spec.device
        alike.setdefault(foreach.kind_of(grad._spec) if is_there else None, []).append(grad)
    left = alike.pop(None, [])
    shared = [_plan_factor(norm._spec)(max_norm, norm)] if alike else []
    for each in alike.values():
        written, keys = [[grad] for grad in each], [shared[0]._spec]
        if not foreach.updated("clip_grad_norm_", _scaled, written, (), shared, keys):
            left += each
    return left


def _shrink(grads: list[Tensor], max_norm: float, norm: float | Tensor) -> None:
    is_recorded = tracing.thread.listener
    if type(norm) is float and not is_recorded:  # the usual case, without the cost of `host`
        (factor,) = _factor(float(max_norm), norm)
    else:
        if isinstance(norm, Tensor) and not norm._spec.ndim and foreach.kind_of(norm._spec):
            grads = _left_to_shrink(grads, float(max_norm), norm)
        if not grads:
            return
        (factor,) = tracing.host(_factor, float(max_norm), norm)
    if factor != 1 or is_recorded:  # a replay may meet larger gradients
        for grad in grads:
            _scaler(grad._spec)(grad, grad, factor)


def _listed(tensors: Tensors) -> list[Tensor]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _grads(parameters: list[Tensor]) -> list[Tensor]:
    return [each._grad for each in parameters if each._grad is not None]


def get_total_norm(
    tensors: Tensors,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """The norm of the tensors' norms."""
    return _total_norm(_listed(tensors), float(norm_type), error_if_nonfinite)[1]


def clip_grads_with_norm_(
    parameters: Tensors, max_norm: float, total_norm: Tensor, foreach: bool | None = None
) -> None:
    """Scale the gradients down by `max_norm / total_norm`, if that is less than one."""
    _shrink(_grads(_listed(parameters)), max_norm, total_norm)


def clip_grad_norm_(
    parameters: Tensors,
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale the gradients down to a joint norm of at most `max_norm`; returns the norm they had."""
    listed = _listed(parameters)
    if not listed and isinstance(parameters, GeneratorType):
        warnings.warn("clip_grad_norm_: the generator of parameters is used up", stacklevel=2)
    grads = _grads(listed)
    value, norm = _total_norm(grads, float(norm_type), error_if_nonfinite)
    _shrink(grads, max_norm, value)
    return norm


clip_grad_norm = clip_grad_norm_  # its older name


def clip_grad_value_(parameters: Tensors, clip_value: float, foreach: bool | None = None) -> None:
    """Clamp each element of the gradients to ±`clip_value`."""
    limit = float(clip_value)
    with no_grad():
        for grad in _grads(_listed(parameters)):
            grad.clamp_(-limit, limit)
