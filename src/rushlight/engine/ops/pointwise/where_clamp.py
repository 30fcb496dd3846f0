"""Ops that choose each element from among their operands: by a mask, or by order."""

from __future__ import annotations

import math
from typing import Any

from rushlight.core import dtypes
from rushlight.core.dtypes import dtype
from rushlight.core.limits import finfo
from rushlight.core.plans import planner
from rushlight.core.spec import Spec
from rushlight.core.tensor import Number, Tensor
from rushlight.engine.dispatch.elementwise import INTEGRAL, REALS
from rushlight.engine.dispatch.fitting import Check, fitting
from rushlight.engine.dispatch.pointwise import Choice, choice, elementwise, pointwise
from rushlight.engine.dispatch.registry import export, method
from rushlight.engine.formulas import maths
from rushlight.engine.formulas.complex_numbers import Pair
from rushlight.engine.formulas.maths import where as pick
from rushlight.engine.interception.layers import DECLINED
from rushlight.engine.interception.overrides import overridden
from rushlight.engine.language.values import Value, larger, smaller


def _numbers_fit(name: str, computed: dtype, *operands: Any) -> Check | None:
    if complex in operands and not computed.is_complex:
        raise RuntimeError(f"{name}: a complex number can't be converted to {computed}")
    return fitting(name, computed, *operands)


def _are_numbers(x: Any, *bounds: Any) -> bool:
    return not any(isinstance(each, Spec) for each in bounds)


def _choices_fit(name: str, computed: dtype, *operands: Any) -> Check | None:
    """A 16-bit float may overflow to infinity here, as in an assignment."""
    return None if dtypes.widened(computed) is not computed else fitting(name, computed, *operands)


@elementwise(
    masks=("condition",),
    guard=_choices_fit,
    gradient=(
        None,
        lambda grad, condition: pick(condition, grad, 0),
        lambda grad, condition: pick(condition, 0, grad),
    ),
)
def _where(condition: Value, x: Value, other: Value) -> Value:
    return pick(condition, x, other)


@choice(name="where", in_place=False, homes=())
def _select(condition: Tensor, input: Tensor | Number, other: Tensor | Number) -> Choice:
    if condition._spec.dtype is dtypes.uint8:
        condition = condition.bool()
    return _where, condition, input, other


def where(
    condition: Tensor,
    input: Tensor | Number | None = None,
    other: Tensor | Number | None = None,
    *,
    out: Tensor | None = None,
) -> Any:
    """`input` where the condition holds, else `other`. Given neither, the indices where it holds."""
    if out is None and input is None and other is None and isinstance(condition, Tensor):
        return condition.nonzero(as_tuple=True)
    try:
        return _where.run((condition, input, other), out)
    except (TypeError, RuntimeError):
        result = overridden("where", (condition, input, other), {} if out is None else {"out": out})
    return _select(condition, input, other, out=out) if result is DECLINED else result


export("where", where)


@method(name="where")
def _where_method(input: Tensor, condition: Tensor, other: Tensor | Number) -> Tensor:
    """The tensor's elements where the condition holds, else `other`'s."""
    return where(condition, input, other)


def _one_value(name: str, computed: dtype, x: Any, mask: Any, value: Any) -> Check | None:
    if isinstance(value, Spec) and value.ndim:
        raise RuntimeError(f"{name}: the value must be a number or a 0-dim tensor, not {value}")
    return fitting(name, computed, value, tensors=True)


@pointwise(
    masks=("mask",),
    weak=("value",),
    guard=_one_value,
    contiguous=True,
    label=("MaskedFillBackward0", "MaskedFillBackward1"),
    gradient=(lambda grad, mask: pick(mask, 0, grad), None, lambda grad, mask: pick(mask, grad, 0)),
)
def masked_fill(x: Value, mask: Value, value: Value) -> Value:
    """The tensor with `value` wherever the mask holds."""
    return pick(mask, value, x)


def _share(grad: Value, loses: Value, ties: Value) -> Value:
    return pick(loses, 0, pick(ties, grad / 2, grad))


@pointwise(
    accepts=REALS,
    in_place=False,
    gradient=(
        lambda grad, x, other: _share(grad, x < other, x == other),
        lambda grad, x, other: _share(grad, x > other, x == other),
    ),
)
def maximum(x: Value, other: Value) -> Value:
    """The larger of each pair of elements, or NaN if either is."""
    return maths.maximum(x, other)


@pointwise(
    accepts=REALS,
    in_place=False,
    gradient=(
        lambda grad, x, other: _share(grad, x > other, x == other),
        lambda grad, x, other: _share(grad, x < other, x == other),
    ),
)
def minimum(x: Value, other: Value) -> Value:
    """The smaller of each pair of elements, or NaN if either is."""
    return maths.minimum(x, other)


@pointwise(
    accepts=REALS,
    in_place=False,
    gradient=(
        lambda grad, x, other: pick((x >= other) | (other != other), grad, 0),
        lambda grad, x, other: pick((x >= other) | (other != other), 0, grad),
    ),
)
def fmax(x: Value, other: Value) -> Value:
    """The larger of each pair of elements, ignoring a NaN."""
    return pick((x >= other) | (other != other), x, other)


@pointwise(
    accepts=REALS,
    in_place=False,
    gradient=(
        lambda grad, x, other: pick((x <= other) | (other != other), grad, 0),
        lambda grad, x, other: pick((x <= other) | (other != other), 0, grad),
    ),
)
def fmin(x: Value, other: Value) -> Value:
    """The smaller of each pair of elements, ignoring a NaN."""
    return pick((x <= other) | (other != other), x, other)


@pointwise(
    accepts=REALS,
    guard=_numbers_fit,
    exact_out=_are_numbers,
    label=("ClampMinBackward0", "ClampMinBackward1"),
    gradient=(
        lambda grad, x, min: pick(x >= min, grad, 0),
        lambda grad, x, min: pick(x < min, grad, 0),
    ),
)
def clamp_min(x: Value, min: Value) -> Value:
    """Each element, raised to at least `min`."""
    return maths.maximum(min, x)


@pointwise(
    accepts=REALS,
    guard=_numbers_fit,
    exact_out=_are_numbers,
    label=("ClampMaxBackward0", "ClampMaxBackward1"),
    gradient=(
        lambda grad, x, max: pick(x <= max, grad, 0),
        lambda grad, x, max: pick(x > max, grad, 0),
    ),
)
def clamp_max(x: Value, max: Value) -> Value:
    """Each element, lowered to at most `max`."""
    return maths.minimum(max, x)


@elementwise(
    accepts=REALS,
    guard=_numbers_fit,
    exact_out=_are_numbers,
    label=("ClampBackward1", "ClampBackward0"),
    gradient=(
        lambda grad, x, min, max: pick((x >= min) & (x <= max), grad, 0),
        lambda grad, x, min, max: pick((x < min) & (min < max), grad, 0),
        lambda grad, x, min, max: pick((x > max) | (max < min), grad, 0),
    ),
)
def _clamp(x: Value, min: Value, max: Value) -> Value:
    bounded = smaller(max, larger(min, x))
    if x.type.kind != "f":
        return bounded
    return pick((min != min) | (max != max), math.nan, bounded)


_clamp_below, _clamp_above = (
    vars(each)["elementwise"].variant(name="clamp", label=("ClampBackward1", "ClampBackward0"))
    for each in (clamp_min, clamp_max)
)


@choice(aliases="clip")
def clamp(
    input: Tensor, min: Tensor | Number | None = None, max: Tensor | Number | None = None
) -> Choice:
    """Each element, brought within the bounds. Where they cross, `max` wins."""
    if max is None:
        if min is None:
            raise RuntimeError("clamp: at least one of min and max must be given")
        return _clamp_below, input, min
    return (_clamp_above, input, max) if min is None else (_clamp, input, min, max)


@elementwise(
    weak=("nan", "posinf", "neginf"),
    keeps=INTEGRAL,
    gradient=(lambda grad, x: pick(maths.isfinite(x), grad, 0), None, None, None),
)
def _nan_to_num(x: Value, nan: Value, posinf: Value, neginf: Value) -> Value:
    def replaced(part: Value, nan: Value, posinf: Value, neginf: Value) -> Value:
        return pick(
            maths.isinf(part), pick(part > 0, posinf, neginf), pick(part != part, nan, part)
        )

    if isinstance(x, Value):
        return replaced(x, nan, posinf, neginf)
    parts = (replaced(part, nan.real, posinf.real, neginf.real) for part in (x.real, x.imag))
    return Pair(*parts)


@planner
def _largest(dtype: dtype) -> float:
    return finfo(dtype).max if dtype.differentiable else 0.0


@choice()
def nan_to_num(
    input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Choice:
    """The tensor with NaN and the infinities replaced, by default with 0 and the dtype's limits."""
    largest = _largest(input._spec.dtype)
    high, low = largest if posinf is None else posinf, -largest if neginf is None else neginf
    return _nan_to_num, input, nan or 0.0, high, low
