"""The formulas of the activation functions, and of their gradients."""

from __future__ import annotations

import math
from typing import Any

from rushlight.core.dtypes import float32
from rushlight.engine.dispatch.elementwise import (
    FLOATS,
    REAL_NUMBERS,
    TO_FLOAT,
    Elementwise,
    Formula,
    same_dtypes,
)
from rushlight.engine.dispatch.fitting import fitting
from rushlight.engine.formulas import coefficients
from rushlight.engine.formulas.lanes import fitted
from rushlight.engine.formulas.maths import erf, exp, expm1, log1p, sigmoid, tanh, where
from rushlight.engine.formulas.tables import fading, has_tables
from rushlight.engine.language.values import Value, fma, larger, smaller

IN_PLACE: dict[Elementwise, Elementwise] = {}  # twins whose gradient reads the result instead
_NORMAL_PEAK, _TABLE_REACH = (2 * math.pi) ** -0.5, 5.8
_CUBIC, _TANH_SCALE = 0.044715, math.sqrt(8 / math.pi)


def _curve(name: str, formula: Formula, gradient: Formula, **options: Any) -> Elementwise:
    """An op of one tensor, and of numbers that leave its dtype alone."""
    numbers = formula.__code__.co_varnames[1 : formula.__code__.co_argcount]
    gradients = [gradient, *[None] * len(numbers)]
    options = {"accepts": FLOATS} | options
    return Elementwise(formula, name=name, gradient=gradients, weak=numbers, **options)


def _in_place(op: Elementwise, gradient: Formula, label: str) -> None:
    IN_PLACE[op] = op.variant(gradients=(gradient, *op.gradients[1:]), label=label)


def clamped(x: Value, low: Any, high: Any) -> Value:
    """NaN stays."""
    return smaller(high, larger(low, x))


threshold = _curve(
    "threshold",
    lambda x, limit, value: where(x <= limit, value, x),
    lambda grad, x, limit: where(x <= limit, 0, grad),
    accepts=REAL_NUMBERS,
    guard=fitting,
)
IN_PLACE[threshold] = threshold.variant(label="ThresholdBackward1")
hardtanh = _curve(
    "hardtanh",
    clamped,
    lambda grad, x, low, high: where((x <= low) | (x >= high), 0, grad),
    accepts=REAL_NUMBERS,
    # A bound that overflows to infinity clamps alike; the check would add half to a small call.
    guard=lambda name, dtype, *bounds: None if dtype is float32 else fitting(name, dtype, *bounds),
)
hardsigmoid = _curve(
    "hardsigmoid",
    lambda x: clamped(x + 3, 0, 6) / 6,
    lambda grad, x: where(abs(x) < 3, grad * (1 / 6), 0),
)
hardswish = _curve(
    "hardswish",
    lambda x: x * clamped(x + 3, 0, 6) * (1 / 6),
    lambda grad, x: where(x <= -3, 0, where(x < 3, grad * (x * (1 / 3) + 0.5), grad)),
)


def _leaky(x: Value, slope: Value) -> Value:
    return where(x > 0, x, x * slope)


def _leaky_gradient(grad: Any, x: Any, slope: Any) -> Any:
    return where(x > 0, grad, grad * slope)


leaky_relu = _curve("leaky_relu", _leaky, _leaky_gradient)
flipping_relu = leaky_relu.variant(label="LeakyReluBackward1")  # its result hides the input's sign
rrelu = leaky_relu.variant(name="rrelu", label="RreluWithNoiseBackward0", contiguous=True)
_in_place(
    leaky_relu, lambda grad, out, slope: _leaky_gradient(grad, out, slope), "LeakyReluBackward1"
)
prelu = Elementwise(
    _leaky,
    name="prelu",
    accepts=FLOATS,
    guard=same_dtypes,
    gradient=[_leaky_gradient, lambda grad, x: where(x > 0, 0, grad * x)],
    label="PreluKernelBackward0",
)

elu = _curve(
    "elu",
    lambda x, depth, scale, rate: where(x > 0, x * scale, depth * expm1(x * rate)),
    lambda grad, x, depth, scale, rate: (
        grad * where(x > 0, scale, depth * rate * exp(where(x > 0, 0, x) * rate))
    ),
    cost=3,
)
flipping_elu = elu.variant(label="EluBackward1")
celu = elu.variant(name="celu")


def _elu_gradient_by_result(grad: Any, out: Any, depth: Any, scale: Any, rate: Any) -> Any:
    return grad * where(out > 0, scale, rate * (out + depth))


_in_place(elu, _elu_gradient_by_result, "EluBackward1")
_in_place(celu, _elu_gradient_by_result, "CeluBackward1")


def _normal_tail(size: float) -> float:
    return math.erfc(size * math.sqrt(0.5)) / 2


def _gelu_slope_tail(size: float) -> float:
    return _normal_tail(size) - size * math.exp(-0.5 * size * size) * _NORMAL_PEAK


def _mirrored(x: Value, tail: Value) -> Value:
    return where(x < 0, tail, 1 - tail)


def _normal_share(x: Any) -> Any:
    """The normal distribution function. Its error is absolute, which is far quicker than `erf`."""
    if not isinstance(x, Value):
        return 0.5 + 0.5 * erf(x * math.sqrt(0.5))
    if has_tables(x):
        return _mirrored(x, fading(abs(x), _normal_tail, _TABLE_REACH))
    tail = exp(fitted(abs(x), coefficients.NORMAL_TAIL))
    return _mirrored(x, where(abs(x) > (6 if x.type.bits == 32 else 8.5), 0, tail))


def _gelu_gradient(grad: Any, x: Any) -> Any:
    if isinstance(x, Value) and has_tables(x):
        return grad * _mirrored(x, fading(abs(x), _gelu_slope_tail, _TABLE_REACH))
    return grad * (_normal_share(x) + x * exp(-0.5 * x * x) * _NORMAL_PEAK)


gelu = _curve("gelu", lambda x: x * _normal_share(x), _gelu_gradient, cost=3)


def _tanh_gelu_argument(x: Any) -> Any:
    """Twice the argument of `tanh`, because `(1 + tanh(u)) / 2` is `sigmoid(2 u)`."""
    return x * (_TANH_SCALE + _TANH_SCALE * _CUBIC * x * x)


def _gated_gradient(grad: Any, x: Any, argument: Any, slope: Any) -> Any:
    """Of `x * sigmoid(argument)`."""
    gate = sigmoid(argument)
    return grad * gate * (1 + x * (1 - gate) * slope)


tanh_gelu = _curve(
    "gelu",
    lambda x: x / (1 + exp(-_tanh_gelu_argument(x))),
    lambda grad, x: _gated_gradient(
        grad, x, _tanh_gelu_argument(x), _TANH_SCALE + 3 * _TANH_SCALE * _CUBIC * x * x
    ),
    cost=4,
)
silu = _curve(
    "silu",
    lambda x: x / (1 + exp(-x)),
    lambda grad, x: _gated_gradient(grad, x, x, 1),
    accepts="fc",
    cost=3,
)
glu = Elementwise(lambda x, gate: x / (1 + exp(-gate)), name="glu", accepts=FLOATS, cost=3)


def glu_gradients(grad: Any, x: Any, gate: Any) -> tuple[Any, Any]:
    opening = sigmoid(gate)
    return grad * opening, grad * opening * x * (1 - opening)


def _mish_parts(x: Any) -> tuple[Any, Any, Any]:
    """e = exp(x), n = e (e + 2) and 1 / (n + 2), so that tanh(softplus(x)) is n / (n + 2)."""
    power = exp(where(x > 21, 21, x))
    top = power * (power + 2)
    return power, top, 1 / (top + 2)


def _mish(x: Value) -> Value:
    _, top, inverse = _mish_parts(x)
    return x * where(x > 21, 1, top * inverse)


def _mish_gradient(grad: Any, x: Any) -> Any:
    power, top, inverse = _mish_parts(x)
    return grad * where(x > 21, 1, (top + 4 * x * power * (power + 1) * inverse) * inverse)


mish = _curve("mish", _mish, _mish_gradient, cost=4)


def soft_excess(x: Any) -> Any:
    """How far `log(1 + exp(x))` lies above `max(x, 0)`."""
    if not isinstance(x, Value):
        return log1p(exp(where(x > 0, -x, x)))  # the derivative of `abs` at zero would be wrong
    small = exp(-abs(x))
    return fma(small * small, fitted(small, coefficients.LOG1P), small)


def _softplus(x: Value, beta: Value, limit: Value) -> Value:
    scaled = x * beta
    return where(scaled > limit, x, (larger(0, scaled) + soft_excess(scaled)) * (1 / beta))


softplus = _curve(
    "softplus",
    _softplus,
    lambda grad, x, beta, limit: where(x * beta > limit, grad, grad * sigmoid(x * beta)),
    cost=6,
)
logsigmoid = _curve(
    "logsigmoid",
    lambda x: smaller(0, x) - soft_excess(x),
    lambda grad, x: grad * sigmoid(-x),
    label="LogSigmoidBackward0",
    contiguous=True,
    cost=6,
)
softsign = _curve(
    "softsign",
    lambda x: x / (1 + abs(x)),
    lambda grad, x: grad / ((1 + abs(x)) * (1 + abs(x))),
    promote=TO_FLOAT,
    label="DivBackward0",
)
tanhshrink = _curve(
    "tanhshrink",
    lambda x: x - tanh(x),
    lambda grad, x: grad * tanh(x) * tanh(x),
    promote=TO_FLOAT,
    accepts="fc",
    label="SubBackward0",
    cost=3,
)


def _shrink_gradient(grad: Any, x: Any, size: Any) -> Any:
    return where(abs(x) <= size, 0, grad)


softshrink = _curve("softshrink", lambda x, size: x - clamped(x, -size, size), _shrink_gradient)
hardshrink = _curve("hardshrink", lambda x, size: where(abs(x) <= size, 0, x), _shrink_gradient)
