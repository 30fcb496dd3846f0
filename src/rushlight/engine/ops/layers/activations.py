"""Activation functions."""

from __future__ import annotations

import math
import warnings
from operator import index
from typing import Any

from rushlight.core import dtypes
from rushlight.core.plans import Launch, planner
from rushlight.core.shapes import wrap_dim
from rushlight.core.spec import Spec
from rushlight.core.strides import like
from rushlight.core.tensor import Tensor, alias, make
from rushlight.engine import backend
from rushlight.engine.backend import Call, LayoutError
from rushlight.engine.dispatch.elementwise import Elementwise
from rushlight.engine.dispatch.reducing import require_kind
from rushlight.engine.dispatch.registry import FUNCTIONS, deliver, functional, sparse_form
from rushlight.engine.graph.grad_mode import mode
from rushlight.engine.graph.nodes import Needs, rule
from rushlight.engine.graph.recording import pinned, record, snapshots
from rushlight.engine.interception.layers import DECLINED
from rushlight.engine.interception.overrides import overridden
from rushlight.engine.ops.layers import activation_formulas as curves
from rushlight.engine.ops.pointwise import activations
from rushlight.engine.ops.reductions import softmax as softmaxes

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_plan_relu = vars(activations.relu)["elementwise"].plan


def _apply(op: Elementwise, input: Tensor, inplace: bool, *numbers: Any) -> Tensor:
    spec = input._spec
    if not (inplace or numbers):
        result: Tensor = op.plan(spec)(input)
        if input._node is not None:
            result._node = op.derivative.unary_node(result, input)
        return result
    if not inplace and input._node is None and len(numbers) == 1 and type(numbers[0]) is float:
        return op.plan(spec, float)(input, numbers[0])
    for number in numbers:
        if type(number) is not float and isinstance(number, Tensor):  # it may change once saved
            numbers = tuple(each.item() if isinstance(each, Tensor) else each for each in numbers)
    if inplace:
        return curves.IN_PLACE.get(op, op).run((input,) + numbers, input, True)
    return op.run((input,) + numbers)


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """Each element, or zero where it is negative."""
    if type(input) is Tensor and input._node is None and not inplace:
        try:
            return _plan_relu(input._spec)(input)
        except LayoutError:
            pass
    if not isinstance(input, Tensor):
        result = overridden("nn.functional.relu", (input, inplace), {})
        if result is not DECLINED:
            return result
    return relu_(input) if inplace else activations.relu(input)


functional(relu, direct=True)


@functional
def relu_(input: Tensor) -> Tensor:
    """`relu` in place."""
    return FUNCTIONS["relu_"](input)


@functional
def sigmoid(input: Tensor) -> Tensor:
    """The logistic function of each element."""
    return activations.sigmoid(input)


@functional
def tanh(input: Tensor) -> Tensor:
    """The hyperbolic tangent of each element."""
    return activations.tanh(input)


@functional
def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """Each element above `threshold`, and `value` in place of the others."""
    return _apply(curves.threshold, input, inplace, threshold, value)


@functional
def threshold_(input: Tensor, threshold: float, value: float) -> Tensor:
    """`threshold` in place."""
    return _apply(curves.threshold, input, True, threshold, value)


@functional
def hardtanh(
    input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    """Each element, clamped to a range."""
    if min_val > max_val:
        raise ValueError(f"hardtanh: min_val {min_val} is greater than max_val {max_val}")
    if min_val < 0 and isinstance(input, Tensor) and input._spec.dtype.kind == "u":
        raise RuntimeError(f"hardtanh: the bound {min_val} is outside {input._spec.dtype}")
    return _apply(curves.hardtanh, input, inplace, min_val, max_val)


@functional
def hardtanh_(input: Tensor, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    """`hardtanh` in place."""
    return hardtanh(input, min_val, max_val, True)


@functional
def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """Each element, clamped to between 0 and 6."""
    return _apply(curves.hardtanh, input, inplace, 0, 6)


@functional
def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """A straight ramp from 0 at -3 to 1 at 3."""
    return _apply(curves.hardsigmoid, input, inplace)


@functional
def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * hardsigmoid(input)`."""
    return _apply(curves.hardswish, input, inplace)


@functional
def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """Each element, times `negative_slope` where it is negative."""
    flips = inplace and negative_slope < 0
    return _apply(
        curves.flipping_relu if flips else curves.leaky_relu, input, inplace, negative_slope
    )


@functional
def leaky_relu_(input: Tensor, negative_slope: float = 0.01) -> Tensor:
    """`leaky_relu` in place."""
    return leaky_relu(input, negative_slope, True)


@planner
def _plan_prelu(spec: Spec, slopes: Spec) -> tuple[Launch, Spec]:
    """The launch, and the slopes as they broadcast against the input."""
    backend.device_of("prelu", [spec, slopes])
    channels = spec.shape[1] if spec.ndim > 1 else 1
    if slopes.ndim > 1 or slopes.numel not in (1, channels):
        raise RuntimeError(
            f"prelu: {spec} takes 1 or {channels} slopes, but the weight is {slopes}"
        )
    if slopes.ndim and not spec.ndim:
        slopes = slopes.viewed(())
    elif spec.ndim > 2 and slopes.numel != 1:
        ones = [1] * (spec.ndim - 2)
        slopes = slopes.viewed((channels, *ones), (*slopes.strides, *ones))
    return curves.prelu.plan(spec, slopes), slopes


@functional
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu` with one learnt slope, or one for each channel."""
    launch, slopes = _plan_prelu(input._spec, weight._spec)
    if input._node is not None or weight._node is not None:
        seen = pinned(weight) if slopes is weight._spec else weight.view(slopes.shape)
        return curves.prelu.run((input, seen))
    return launch(input, make(slopes, weight._storage, weight._offset))


def _rrelu(
    input: Tensor, lower: float, upper: float, training: bool, inplace: bool, generator: Any
) -> Tensor:
    if lower > upper:
        raise RuntimeError(f"rrelu: the lower bound {lower} is above the upper bound {upper}")
    if not training:
        return _apply(curves.rrelu, input, inplace, (lower + upper) / 2)
    require_kind("rrelu", input.dtype, "f")
    leaks = alias(input) <= 0  # only these elements take a draw, in double precision
    draws = input.new_empty(int(leaks.sum()), dtype=dtypes.float64)
    draws.uniform_(lower, upper, generator=generator)
    slopes = input.new_ones(input.shape).masked_scatter_(leaks, draws.to(input.dtype))
    if inplace:
        return curves.rrelu.in_place(input, slopes)
    return curves.rrelu(*snapshots(input), slopes)


@functional
def rrelu(
    input: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    inplace: bool = False,
) -> Tensor:
    """`leaky_relu` with random slopes while training, and their mean otherwise."""
    return _rrelu(input, lower, upper, training, inplace, None)


@functional
def rrelu_(
    input: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    generator: Any = None,
) -> Tensor:
    """`rrelu` in place."""
    return _rrelu(input, lower, upper, training, True, generator)


@functional
def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """Each positive element, and `alpha * (exp(x) - 1)` of the others."""
    flips = inplace and alpha < 0
    return _apply(curves.flipping_elu if flips else curves.elu, input, inplace, alpha, 1.0, 1.0)


@functional
def elu_(input: Tensor, alpha: float = 1.0) -> Tensor:
    """`elu` in place."""
    return elu(input, alpha, True)


@functional
def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """`elu`, scaled so that it keeps a mean of 0 and a variance of 1."""
    return _apply(curves.elu, input, inplace, _SELU_ALPHA * _SELU_SCALE, _SELU_SCALE, 1.0)


@functional
def selu_(input: Tensor) -> Tensor:
    """`selu` in place."""
    return selu(input, True)


@functional
def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """Each positive element, and `alpha * (exp(x / alpha) - 1)` of the others."""
    if alpha == 0:
        raise RuntimeError("celu: alpha can't be 0")
    return _apply(curves.celu, input, inplace, alpha, 1.0, 1 / alpha)


@functional
def celu_(input: Tensor, alpha: float = 1.0) -> Tensor:
    """`celu` in place."""
    return celu(input, alpha, True)


@functional
def gelu(input: Tensor, *, approximate: str = "none", out: Tensor | None = None) -> Tensor:
    """Each element times the normal distribution function of it, or a fit to that by `tanh`."""
    if out is not None:
        return deliver("gelu", gelu(input, approximate=approximate), out)
    if approximate == "none":
        return _apply(curves.gelu, input, False)
    if approximate != "tanh":
        raise RuntimeError(f"gelu: approximate must be 'none' or 'tanh', not {approximate!r}")
    return _apply(curves.tanh_gelu, input, False)


@functional
def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * sigmoid(input)`."""
    return _apply(curves.silu, input, inplace)


@functional
def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * tanh(softplus(input))`."""
    return _apply(curves.mish, input, inplace)


def _halves(whole: Tensor, half: Spec, step: int) -> tuple[Tensor, Tensor]:
    storage, offset = whole._storage, whole._offset
    return make(half, storage, offset), make(half, storage, offset + step)


def _half_of(spec: Spec, dim: int) -> tuple[Spec, int]:
    """A half's spec, and the distance to the second half."""
    shape = [*spec.shape]
    shape[dim] //= 2
    return spec.viewed(shape, spec.strides), shape[dim] * spec.strides[dim]


@planner
def _plan_glu(spec: Spec, dim: int) -> tuple[Launch, Spec, int]:
    backend.device_of("glu", [spec])
    if not spec.ndim or spec.shape[wrap_dim("glu", dim, spec.ndim)] % 2:
        raise RuntimeError(f"glu: {spec} can't be halved along dimension {dim}")
    half, step = _half_of(spec, dim)
    return curves.glu.plan(half, half), half, step


@planner
def _plan_glu_backward(grad: Spec, input: Spec, dim: int) -> Launch:
    whole = like(input)
    sources, targets = _half_of(input, dim), _half_of(whole, dim)
    call = Call("glu backward", [targets[0]] * 2, [grad, sources[0], sources[0]], in_place=True)
    launch = backend.plan("map.elementwise", call, curves.glu_gradients, [input.dtype] * 3, 3)

    def gradient(grad: Tensor, input: Tensor) -> Tensor:
        result = backend.empty(whole)
        launch(*_halves(result, *targets), grad, *_halves(input, *sources))
        return result

    return gradient


@rule("GluBackward0")
def _glu_backward(grad: Tensor, needs: Needs, input: Tensor, dim: int) -> tuple[Tensor]:
    if mode.enabled:
        return (FUNCTIONS["cat"](curves.glu_gradients(grad, *input.tensor_split(2, dim)), dim),)
    return (_plan_glu_backward(grad._spec, input._spec, dim)(grad, input),)


@functional
def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half along `dim`, times the sigmoid of the second."""
    dim = index(dim)
    launch, half, step = _plan_glu(input._spec, dim)
    result: Tensor = launch(*_halves(input, half, step))
    return result if input._node is None else record(result, _glu_backward, (input,), input, dim)


@functional
def softplus(
    input: Tensor, beta: float = 1.0, threshold: float = 20.0, *, out: Tensor | None = None
) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`, or `x` itself where `beta * x` exceeds `threshold`."""
    result = _apply(curves.softplus, input, False, beta, threshold)
    return result if out is None else deliver("softplus", result, out)


@functional
def logsigmoid(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The logarithm of `sigmoid`, accurate where that underflows."""
    result = _apply(curves.logsigmoid, input, False)
    return result if out is None else deliver("logsigmoid", result, out)


@functional
def softsign(input: Tensor) -> Tensor:
    """`x / (1 + |x|)`."""
    if isinstance(input, Tensor) and input._spec.dtype.is_complex:
        return input / (input.abs() + 1)
    return _apply(curves.softsign, input, False)


@functional
def tanhshrink(input: Tensor) -> Tensor:
    """`x - tanh(x)`."""
    return _apply(curves.tanhshrink, snapshots(input)[0], False)


def _shrink(op: Elementwise, input: Tensor, lambd: float, out: Tensor | None) -> Tensor:
    if out is None or not isinstance(input, Tensor):  # `_apply` refuses what is no tensor
        return _apply(op, input, False, lambd)
    return op.run((input, float(lambd)), out)


@functional
def softshrink(input: Tensor, lambd: float = 0.5, *, out: Tensor | None = None) -> Tensor:
    """Each element moved `lambd` towards zero, and no further."""
    if not 0 <= lambd < math.inf:
        raise RuntimeError(f"softshrink: lambd must be finite and not negative, but is {lambd}")
    return _shrink(curves.softshrink, input, lambd, out)


@functional
def hardshrink(input: Tensor, lambd: float = 0.5, *, out: Tensor | None = None) -> Tensor:
    """Each element, or zero where it is within `lambd` of zero."""
    return _shrink(curves.hardshrink, input, lambd, out)


def implicit_dim(name: str, ndim: int, stacklevel: int) -> int:
    """The dimension of a softmax that names none."""
    dim = 0 if ndim in (0, 1, 3) else 1
    advice = f"Implicit dimension choice for {name} is deprecated; pass dim={dim}"
    warnings.warn(advice, stacklevel=stacklevel + 1)
    return dim


def _softmax(name: str, input: Tensor, dim: int | None, stacklevel: int, dtype: Any) -> Tensor:
    if dim is None:
        dim = implicit_dim(name, input.dim(), stacklevel)
    try:
        return softmaxes._softmax(input, dim, dtype, name == "log_softmax")
    except LayoutError:  # the sparse form takes no stack level
        return sparse_form(name.replace("min", "max"))(input, dim, dtype)


@functional
def softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None
) -> Tensor:
    """The exponentials of the elements, scaled to add up to 1 along `dim`."""
    return _softmax("softmax", input, dim, _stacklevel, dtype)


@functional
def log_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None
) -> Tensor:
    """The logarithm of `softmax`, accurate even where that underflows."""
    return _softmax("log_softmax", input, dim, _stacklevel, dtype)


@functional
def softmin(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None
) -> Tensor:
    """`softmax` of the negated elements."""
    return _softmax("softmin", -input, dim, _stacklevel, dtype)


@functional
def gumbel_softmax(
    logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1
) -> Tensor:
    """A differentiable sample of a category. If `hard`, one-hot with the soft one's gradient."""
    if eps != 1e-10:
        warnings.warn("gumbel_softmax: eps is deprecated and has no effect", stacklevel=2)
    waits = logits.new_empty(logits.shape).exponential_()
    soft = softmax((logits - waits.log()) / tau, dim)
    if not hard:
        return soft
    plain = soft.detach()
    return plain.new_zeros(plain.shape).scatter_(dim, plain.argmax(dim, True), 1.0) - plain + soft
