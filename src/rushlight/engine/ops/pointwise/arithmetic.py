"""The four operations, their fused forms, and quotients and remainders."""

from __future__ import annotations

from typing import Any

from rushlight.core import dtypes
from rushlight.core.devices import META
from rushlight.core.dtypes import dtype
from rushlight.core.plans import Launch
from rushlight.core.promotion import common_dtype
from rushlight.core.spec import Spec
from rushlight.core.tensor import Number, Tensor, key_of, number_kind
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.dispatch.elementwise import (
    NUMBERS,
    PASS,
    REAL_NUMBERS,
    TO_FLOAT,
    OperandError,
)
from rushlight.engine.dispatch.fitting import Check, fitting
from rushlight.engine.dispatch.pointwise import (
    WITH_ALPHA,
    Choice,
    choice,
    elementwise,
    operator,
    operators,
    pointwise,
)
from rushlight.engine.dispatch.registry import attach, function, op
from rushlight.engine.formulas import integers, maths
from rushlight.engine.formulas.reductions import ALL
from rushlight.engine.graph.recording import snapshots
from rushlight.engine.language.values import Value


def _is_bool(operand: Spec | type) -> bool:
    return operand is bool or getattr(operand, "dtype", None) is dtypes.bool_


def _no_bools(name: str, computed: dtype, x: Any, other: Any, *factor: Any) -> Check | None:
    if _is_bool(x) or _is_bool(other):
        raise RuntimeError(
            f"{name}: can't subtract with a bool operand; use ~mask to invert a mask, "
            "or a ^ b for where two masks differ"
        )
    return _factor_fits(name, computed, x, other, *factor) if factor else None


def _no_overflow(name: str, computed: dtype, *operands: Any) -> Check | None:
    """The factor, which comes last, must fit the dtype in which the sum is worked out."""
    return fitting(name, dtypes.widened(computed), operands[-1], tensors=True)


def _factor_fits(name: str, computed: dtype, *operands: Any) -> Check | None:
    """The last operand scales the others, and may not be of a higher category than they."""
    factor = operands[-1]
    if isinstance(factor, Spec):
        if factor.ndim:
            raise OperandError(f"{name}: the factor must be a number, not {factor}")
    elif computed.category < {float: 2, complex: 3}.get(factor, 0):
        raise RuntimeError(f"{name}: a {factor.__name__} can't scale operands of dtype {computed}")
    devices = (each.device for each in operands if isinstance(each, Spec))
    if not all(backend.traits(each).narrows_factors for each in devices):
        computed = dtypes.widened(computed)
    return fitting(name, computed, factor, tensors=True)


@elementwise(gradient=(PASS, PASS))
def _add(x: Value, other: Value) -> Value:
    return x + other


@elementwise(
    name="add",
    weak=("alpha",),
    guard=_factor_fits,
    gradient=(PASS, lambda grad, alpha: grad * alpha, lambda grad, other: grad * other),
)
def _add_scaled(x: Value, other: Value, alpha: Value) -> Value:
    return maths.multiply_add(other, alpha, x)


@elementwise(accepts=NUMBERS, guard=_no_bools, gradient=(PASS, lambda grad: -grad))
def _sub(x: Value, other: Value) -> Value:
    return x - other


def _negatable(name: str, computed: dtype, x: Any, other: Any, factor: Any) -> Check | None:
    """The integer 0 has no sign, so it must come out of the formula's negation as +0.0."""
    check = _no_bools(name, computed, x, other, factor)
    if factor is not int or not computed.is_floating_point:
        return check
    return lambda launch: lambda *args: launch(*args) if args[-1] else launch(*args[:-1], -0.0)


@elementwise(
    name="sub",
    weak=("alpha",),
    guard=_negatable,
    gradient=(PASS, lambda grad, alpha: -grad * alpha, lambda grad, other: -grad * other),
)
def _sub_scaled(x: Value, other: Value, alpha: Value) -> Value:
    return maths.multiply_add(other, -alpha, x)


WITH_ALPHA.update({_add: _add_scaled, _sub: _sub_scaled})


@elementwise(
    name="rsub",
    accepts=NUMBERS,
    guard=_no_bools,
    label="RsubBackward1",
    gradient=(lambda grad: -grad, PASS),
)
def _subtracted_from(x: Value, other: Value) -> Value:
    return other - x


def _factor_first(count: int, keyword: Number, *given: Any) -> tuple[Any, ...]:
    """Reads the older order of arguments, as in `p.add_(-rate, gradient)`."""
    if len(given) != count or keyword != 1 or not isinstance(given[-1], Tensor):
        raise TypeError("too many positional arguments: pass the factor as alpha= or value=")
    return given


@choice(_add)
def add(input: Tensor, other: Any, *older: Tensor, alpha: Number = 1) -> Choice:
    """`input + alpha * other`."""
    if older:
        alpha, other = _factor_first(2, alpha, other, *older)
    is_plain = alpha == 1 and type(alpha) is int
    return (_add, input, other) if is_plain else (_add_scaled, input, other, alpha)


@choice(_sub, aliases="subtract")
def sub(input: Tensor, other: Any, *older: Tensor, alpha: Number = 1) -> Choice:
    """`input - alpha * other`."""
    if older:
        alpha, other = _factor_first(2, alpha, other, *older)
    is_plain = alpha == 1 and type(alpha) is int
    return (_sub, input, other) if is_plain else (_sub_scaled, input, other, alpha)


@function
def rsub(input: Tensor, other: Tensor | Number, *, alpha: Number = 1) -> Tensor:
    """`other - alpha * input`."""
    return _subtracted_from(input, other) if alpha == 1 else _sub_scaled(other, input, alpha)


@pointwise(
    aliases="multiply", gradient=(lambda grad, other: grad * other, lambda grad, x: grad * x)
)
def mul(x: Value, other: Value) -> Value:
    """The product of each pair of elements."""
    return x * other


@pointwise(
    promote=TO_FLOAT,
    label="DivBackward0",
    gradient=(lambda grad, other: grad / other, lambda grad, x, other: -grad * (x / other / other)),
)
def true_divide(x: Value, other: Value) -> Value:
    """The quotient of each pair of elements."""
    return x / other


_div = vars(true_divide)["elementwise"].variant(name="div")


@elementwise(
    name="div",
    promote=TO_FLOAT,
    label="MulBackward0",
    gradient=(lambda grad, x, other: -grad * (other / x / x), lambda grad, x: grad / x),
)
def _divided_into(x: Value, other: Value) -> Value:
    return other / x


@choice(name="div", in_place=False, homes=())
def _reflected_div(input: Tensor, other: Any) -> Choice:
    """`other / input`."""
    if input._node is not None:  # PyTorch saves only the reciprocal
        (input,) = snapshots(input)
    return _divided_into, input, other


def _all_nonzero(spec: Spec) -> Launch:
    if not backend.traits(spec.device).reduces_to_numbers:
        return lambda tensor: tensor.all().item()
    call, dims = Call("all", [bool], [spec]), tuple(range(spec.ndim))
    return backend.plan("reduce.reduce", call, ALL, spec.shape, dims, [dtypes.bool_])


def _nonzero_divisor(name: str, computed: dtype, x: Any, divisor: Any) -> Check | None:
    if computed.differentiable or getattr(divisor, "device", None) is META:
        return None
    modulus = 1 << computed.element.bits

    def guarded(launch: Launch) -> Launch:
        is_usable = _all_nonzero(divisor) if isinstance(divisor, Spec) else None

        def checked(*args: Any) -> Any:
            if not (is_usable(args[-1]) if is_usable else int(args[-1]) % modulus):
                raise RuntimeError(
                    f"{name}: ZeroDivisionError, the {computed} divisor holds a zero"
                )
            return launch(*args)

        return checked

    return guarded


_DIVIDING: dict[str, Any] = {"accepts": REAL_NUMBERS, "guard": _nonzero_divisor, "cost": 3}
_STEPS = (lambda grad: maths.zeros_like(grad),) * 2


@elementwise(name="div", label="DivBackward2", gradient=_STEPS, **_DIVIDING)
def _div_trunc(x: Value, other: Value) -> Value:
    return integers.truncated_quotient(x, other)


@pointwise(label="NotImplemented", gradient=_STEPS, **_DIVIDING)
def floor_divide(x: Value, other: Value) -> Value:
    """Each quotient rounded down."""
    return integers.floored_quotient(x, other)


_ROUNDINGS = {
    None: _div,
    "trunc": _div_trunc,
    "floor": vars(floor_divide)["elementwise"].variant(name="div", label="DivBackward2"),
}


@choice(_div, aliases="divide")
def div(input: Tensor, other: Tensor | Number, *, rounding_mode: str | None = None) -> Choice:
    """The quotient of each pair of elements, which `rounding_mode` may "trunc" or "floor"."""
    if rounding_mode not in _ROUNDINGS:
        raise RuntimeError(f"div: rounding_mode is None, 'trunc' or 'floor', not {rounding_mode!r}")
    return _ROUNDINGS[rounding_mode], input, other


@pointwise(
    label=("RemainderBackward0", "RemainderBackward1"),
    gradient=(PASS, lambda grad, x, other: -grad * maths.floor_divide(x, other)),
    **_DIVIDING,
)
def remainder(x: Value, other: Value) -> Value:
    """The remainder of each division, with the divisor's sign."""
    return integers.floored_remainder(x, other)


@pointwise(
    label=("FmodBackward0", "FmodBackward1"),
    gradient=(PASS, lambda grad, x, other: -grad * maths.trunc(x / other)),
    **_DIVIDING,
)
def fmod(x: Value, other: Value) -> Value:
    """The remainder of each division, with the dividend's sign."""
    return integers.truncated_remainder(x, other)


@pointwise(aliases="negative", accepts=NUMBERS, gradient=lambda grad: -grad)
def neg(x: Value) -> Value:
    """Each element with its sign changed."""
    return -x


@op(aliases="__pos__")
def positive(input: Tensor) -> Tensor:
    """The tensor itself."""
    if input._spec.dtype is dtypes.bool_:
        raise RuntimeError("positive: a bool tensor has no sign")
    return input


@pointwise(promote=TO_FLOAT, gradient=lambda grad, out: -grad * (out * out))
def reciprocal(x: Value) -> Value:
    """One over each element."""
    return 1 / x


@elementwise(
    accepts=NUMBERS,
    weak=("value",),
    guard=_no_overflow,
    gradient=(
        PASS,
        lambda grad, tensor2, value: grad * (tensor2 * value),
        lambda grad, tensor1, value: grad * (tensor1 * value),
        lambda grad, tensor1, tensor2: grad * (tensor1 * tensor2),
    ),
)
def _addcmul(x: Value, tensor1: Value, tensor2: Value, value: Value) -> Value:
    return maths.multiply_add(value * tensor1, tensor2, x)


@choice()
def addcmul(
    input: Tensor, tensor1: Tensor, tensor2: Tensor, *older: Tensor, value: Number = 1
) -> Choice:
    """`input + value * tensor1 * tensor2`."""
    if older:
        value, tensor1, tensor2 = _factor_first(3, value, tensor1, tensor2, *older)
    return _addcmul, input, tensor1, tensor2, value


def _inexact_quotient(
    name: str, computed: dtype, x: Any, top: Any, bottom: Any, value: Any
) -> Check | None:
    if not common_dtype((top, bottom)).differentiable:
        raise RuntimeError(f"{name}: can't divide the integers {top} and {bottom}; convert one")
    return _no_overflow(name, computed, value)


@elementwise(
    accepts="fc",
    weak=("value",),
    guard=_inexact_quotient,
    gradient=(
        PASS,
        lambda grad, tensor2, value: grad * (value / tensor2),
        lambda grad, tensor1, tensor2, value: -grad * (value * tensor1 / (tensor2 * tensor2)),
        lambda grad, tensor1, tensor2: grad * (tensor1 / tensor2),
    ),
)
def _addcdiv(x: Value, tensor1: Value, tensor2: Value, value: Value) -> Value:
    return x + value * tensor1 / tensor2


@choice()
def addcdiv(
    input: Tensor, tensor1: Tensor, tensor2: Tensor, *older: Tensor, value: Number = 1
) -> Choice:
    """`input + value * tensor1 / tensor2`."""
    if older:
        value, tensor1, tensor2 = _factor_first(3, value, tensor1, tensor2, *older)
    return _addcdiv, input, tensor1, tensor2, value


def _one_dtype(name: str, computed: dtype, x: Any, end: Any, weight: Any) -> Check | None:
    if not (isinstance(x, Spec) and isinstance(end, Spec)):
        raise OperandError(f"{name}: input and end must be tensors")
    if end.dtype is not x.dtype or (
        isinstance(weight, Spec) and weight.ndim and weight.dtype is not x.dtype
    ):
        raise RuntimeError(f"{name}: expected one dtype, but got {x}, {end} and {weight}")
    return fitting(name, dtypes.widened(computed), weight)


@pointwise(
    accepts="fc",
    weak=("weight",),
    guard=_one_dtype,
    exact_out=lambda x, end, weight: isinstance(weight, Spec) and weight.ndim > 0,
    label=("LerpBackward0", "LerpBackward1"),
    gradient=(
        lambda grad, weight: grad * (1 - weight),
        lambda grad, weight: grad * weight,
        lambda grad, x, end: grad * (end - x),
    ),
)
def lerp(x: Value, end: Value, weight: Value) -> Value:
    """`input + weight * (end - input)`, exact at both ends."""
    near = abs(weight) < 0.5
    step = maths.where(near, weight, weight - 1)
    return maths.multiply_add(step, end - x, maths.where(near, x, end))


@function
def result_type(tensor: Tensor | Number, other: Tensor | Number) -> dtype:
    """The dtype in which arithmetic on the two operands is done."""
    keys = [
        key if isinstance(key, Spec) else number_kind(key) for key in map(key_of, (tensor, other))
    ]
    if None in keys:
        raise TypeError("result_type: expected tensors or numbers")
    return common_dtype(keys)  # type: ignore[arg-type]


for _name, _op in (("add", _add), ("sub", _sub), ("mul", mul), ("truediv", _div)):
    operator(_name, _op)
    operator(f"i{_name}", _op, in_place=True)
operator("radd", _add)
operator("rsub", _subtracted_from)
operator("rmul", mul)
operator("rtruediv", _reflected_div)
operator("neg", neg)
operators("floordiv", floor_divide)
operators("mod", remainder)
for _name in ("div", "rdiv", "idiv"):
    attach(f"__{_name}__", getattr(Tensor, f"__{_name.replace('div', 'truediv')}__"))
