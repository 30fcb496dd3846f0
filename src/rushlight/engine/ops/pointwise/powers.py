"""Powers and roots."""

from __future__ import annotations

from typing import Any

from rushlight.core import dtypes
from rushlight.core.tensor import Number, Tensor, number_kind
from rushlight.engine.dispatch.elementwise import TO_FLOAT, Elementwise, Formula, Promotion
from rushlight.engine.dispatch.fitting import Check, fitting
from rushlight.engine.dispatch.pointwise import Choice, choice, operators, pointwise
from rushlight.engine.formulas import integers, maths
from rushlight.engine.formulas.maths import where
from rushlight.engine.graph.recording import snapshots
from rushlight.engine.language.values import Value


@pointwise(promote=TO_FLOAT, gradient=lambda grad, out: grad / (2 * out), cost=2)
def sqrt(x: Value) -> Value:
    """The square root of each element."""
    return maths.sqrt(x)


@pointwise(promote=TO_FLOAT, gradient=lambda grad, out: -0.5 * grad * (out * out * out), cost=2)
def rsqrt(x: Value) -> Value:
    """One over the square root of each element."""
    return 1 / maths.sqrt(x)


@pointwise(
    promote=Promotion(lambda given: dtypes.int64 if given is dtypes.bool_ else given, lambda x: x),
    label="PowBackward0",
    gradient=lambda grad, x: grad * (2 * x),
)
def square(x: Value) -> Value:
    """The square of each element."""
    return x * x


def _power(x: Value, exponent: Value) -> Value:
    if not isinstance(x, Value) or x.type.kind == "f":
        return maths.pow(x, exponent)
    return x | ~exponent if x.type.kind == "b" else integers.integer_power(x, exponent)


def _base_gradient(grad: Value, x: Value, exponent: Value) -> Value:
    return where(exponent == 0, 0, grad * (exponent * maths.pow(x, exponent - 1)))


def _exponent_gradient(grad: Value, x: Value, exponent: Value, out: Value) -> Value:
    return grad * where((x == 0) & (maths.real(exponent) >= 0), 0, out * maths.log(x))


def _exponent_fits(name: str, computed: dtypes.dtype, x: Any, exponent: Any) -> Check | None:
    """Wider floats take any exponent, as in PyTorch."""
    is_narrow = not computed.differentiable or dtypes.widened(computed) is not computed
    return fitting(name, computed, exponent) if is_narrow else None


_POWER: dict[str, Any] = {"gradient": (_base_gradient, _exponent_gradient), "cost": 10}
_of_tensors = Elementwise(_power, name="pow", label="PowBackward1", **_POWER)
_to_number = _of_tensors.variant(label="PowBackward0", guard=_exponent_fits)
_of_number = _of_tensors.variant(label="PowBackward2")


def _fixed(formula: Formula, gradient: Formula) -> Elementwise:
    """The exponent stays an operand, since it takes part in promotion."""
    return Elementwise(formula, name="pow", gradient=(gradient, None))


_BY_EXPONENT: dict[Any, Elementwise] = {
    0: _fixed(lambda x, _: maths.ones_like(x), lambda grad: maths.zeros_like(grad)),
    1: _fixed(lambda x, _: x, lambda grad: grad),
    2: _fixed(lambda x, _: x * x, lambda grad, x: grad * (2 * x)),
    3: _fixed(lambda x, _: x * x * x, lambda grad, x: grad * (3 * (x * x))),
    4: _fixed(lambda x, _: (x * x) * (x * x), lambda grad, x: grad * (4 * (x * x * x))),
    0.5: _fixed(lambda x, _: maths.sqrt(x), lambda grad, x: grad * (0.5 / maths.sqrt(x))),
    -0.5: _fixed(lambda x, _: 1 / maths.sqrt(x), lambda grad, x: grad * (-0.5 / x / maths.sqrt(x))),
    -1: _fixed(lambda x, _: 1 / x, lambda grad, x: -grad / (x * x)),
    -2: _fixed(lambda x, _: 1 / (x * x), lambda grad, x: grad * (-2 / (x * x * x))),
}


@choice(name="pow")
def _pow(input: Tensor | Number, exponent: Tensor | Number) -> Choice:
    """Each element raised to the exponent."""
    if type(exponent) is float or (type(exponent) is int and exponent >= 0):
        return _BY_EXPONENT.get(exponent, _to_number), input, exponent
    if isinstance(exponent, Tensor):
        return _of_tensors if isinstance(input, Tensor) else _of_number, input, exponent
    if not number_kind(type(exponent)):
        return _to_number, input, exponent
    if number_kind(type(exponent)) is int and exponent < 0 and not input._spec.dtype.differentiable:  # type: ignore[operator, union-attr]
        raise RuntimeError(f"pow: integers can't be raised to the negative power {exponent}")
    return _BY_EXPONENT.get(exponent, _to_number), input, exponent


operators("pow", _pow)

_in_double = _of_tensors.variant(
    name="float_power",
    promote=Promotion(
        lambda given: dtypes.complex128 if given.is_complex else dtypes.float64, lambda x: x
    ),
)


@choice()
def float_power(input: Tensor | Number, exponent: Tensor | Number) -> Choice:
    """Each element raised to the exponent, in double precision."""
    return _in_double, *snapshots(input, exponent)
