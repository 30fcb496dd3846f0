"""Convolutions.

An input, a weight and an output are tied by one sum of products. Each of the three can be computed
from the other two, and those three products are each other's derivatives. A transposed convolution
is the product that gives the input.
"""

from __future__ import annotations

from collections.abc import Sequence
from sys import intern
from typing import Any

from rushlight.core import dtypes
from rushlight.core.plans import Launch, planner, untraced_planner
from rushlight.core.shapes import Shape
from rushlight.core.sliding import Sliding, frozen, per_dimension, read_sliding
from rushlight.core.spec import Spec
from rushlight.core.strides import suggested_order
from rushlight.core.tensor import Tensor, refuse_tensors
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.cuda.cudnn import settings as cudnn_settings
from rushlight.engine.dispatch.fused import after_copying
from rushlight.engine.dispatch.reducing import require_kind
from rushlight.engine.dispatch.registry import FUNCTIONS, function
from rushlight.engine.graph.grad_mode import mode
from rushlight.engine.graph.nodes import Needs, relabelled
from rushlight.engine.graph.recording import copied, is_recorded, record
from rushlight.engine.ops.layers.resampling import laid_out
from rushlight.engine.ops.reductions.sums import total
from rushlight.engine.ops.shape.copying import convert

Sizes = int | Sequence[int]

# A product is named after its result. It takes the other two in this order.
INPUT, WEIGHT, OUTPUT = range(3)
OTHERS = ((OUTPUT, WEIGHT), (INPUT, OUTPUT), (INPUT, WEIGHT))
_ROUTINES = ("conv.input_gradient", "conv.weight_gradient", "conv.forward")
_BY_CUDNN = ("cudnn.input_gradient", "cudnn.weight_gradient", "cudnn.convolve")


def _channels_last(ndim: int) -> Shape:
    return (0, *range(2, ndim), 1)


def _result(shape: Shape, *operands: Spec) -> Spec:
    """Its channels are last if those of any operand are."""
    last = _channels_last(len(shape))
    return laid_out(operands[0], shape, any(suggested_order(spec) == last for spec in operands))


def _as_computed(spec: Spec) -> Spec:
    """A backend sees float32, float64 or int64, in tensors that are contiguous or channels last."""
    dtype = dtypes.widened(spec.dtype) if spec.dtype.is_floating_point else dtypes.int64
    if spec.contiguous or (spec.ndim > 1 and spec.follows(_channels_last(spec.ndim))):
        return Spec(dtype, spec.shape, spec.strides, spec.device)
    return spec.fresh(dtype)


def _plan_bfloat16(call: Call, role: int, sliding: Sliding) -> Launch | None:
    """A backend may take dense bfloat16 tensors as they are."""
    path = "conv.bfloat16_weight_gradient" if role == WEIGHT else "conv.of_bfloat16"
    if not backend.offers(call.results[0].device, path):
        return None
    if any(_as_computed(each).strides != each.strides for each in call.operands):
        return None
    return backend.plan(path, call, sliding, *[role == INPUT] * (role != WEIGHT))


@planner
def _computed(name: str, results: tuple[Spec, ...], operands: tuple[Spec, ...]) -> Call | None:
    """What the backend is asked for, unless a tensor is empty."""
    if not all(spec.numel for spec in (results[0], *operands)):
        return None
    return Call(name, tuple(map(_as_computed, results)), tuple(map(_as_computed, operands)))


def _plan_product(
    name: str, role: int, results: tuple[Spec, ...], sliding: Sliding, *operands: Spec
) -> Launch:
    """The weight's product has a second result: the bias's gradient, or else an empty vector."""
    if not backend.traits(results[0].device).uses_cudnn:
        return _plan_own(name, role, results, sliding, *operands)
    key: Any = name, role, results, sliding, *operands
    return lambda *tensors: _plan_as_chosen(cudnn_settings.current(), *key)(*tensors)


@untraced_planner
def _plan_as_chosen(
    choices: Any, name: str, role: int, results: tuple[Spec, ...], sliding: Sliding, *operands: Spec
) -> Launch:
    call, is_empty = Call(name, results, operands), _computed(name, results, operands) is None
    launch = None if is_empty else backend.plan(_BY_CUDNN[role], call, sliding, choices)
    return launch or _plan_own(name, role, results, sliding, *operands)


def _plan_own(
    name: str, role: int, results: tuple[Spec, ...], sliding: Sliding, *operands: Spec
) -> Launch:
    def packed(tensors: list[Tensor]) -> Any:
        return tensors if role == WEIGHT else tensors[0]

    if (call := _computed(name, results, operands)) is None:
        return lambda *_: packed([backend.empty(spec).zero_() for spec in results])
    dtype = results[0].dtype
    may_pair = dtype is dtypes.bfloat16
    if may_pair and (own := _plan_bfloat16(Call(name, results, operands), role, sliding)):
        return own
    launch = backend.plan(_ROUTINES[role], call, sliding)
    if call.operands != operands:
        launch = after_copying(launch, operands, call.operands)
    if call.results[0].dtype is dtype:
        return launch

    def converting(*tensors: Tensor) -> Any:
        found = launch(*tensors) if role == WEIGHT else [launch(*tensors)]
        return packed([convert(each, dtype) for each in found])

    return converting


@planner
def _gradient_specs(role: int, like: Spec, b: Spec, biased: bool) -> tuple[Spec, ...]:
    if role == WEIGHT:  # laid out as the parameter is, which saves a copy
        return _result(like.shape, like), like.fresh(shape=[like.shape[0] * biased])
    return (_result(like.shape, like, b),)


@planner
def _plan_gradient(
    role: int, like: Spec, sliding: Sliding, a: Spec, b: Spec, biased: bool
) -> Launch:
    results = _gradient_specs(role, like, b, biased)
    return _plan_product("convolution", role, results, sliding, a, b)


def product(role: int, like: Spec, sliding: Sliding, a: Tensor, b: Tensor) -> Tensor:
    """The tensor in `role`, from the two others, with its history."""
    found = _plan_gradient(role, like, sliding, a._spec, b._spec, False)(a, b)
    out: Tensor = found[0] if role == WEIGHT else found
    if a._node is not None or b._node is not None:
        record(out, _SECOND_ORDER, (a, b, None), role, sliding, a, b)
    return out


def _backward(
    grad: Tensor, needs: Needs, role: int, sliding: Sliding, a: Tensor, b: Tensor
) -> list[Tensor | None]:
    gradients: list[Tensor | None] = [None, None, None]
    if role == OUTPUT and needs[1] and needs[2] and not mode.enabled:
        gradients[1:] = _plan_gradient(WEIGHT, b._spec, sliding, a._spec, grad._spec, True)(a, grad)
        needs = (needs[0], None, None)
    for at, (own, other) in enumerate(((a, b), (b, a))):
        if needs[at]:
            wanted = OTHERS[role][at]
            pair = (grad, other) if OTHERS[wanted][0] == role else (other, grad)
            gradients[at] = product(wanted, own._spec, sliding, *pair)
    if needs[2]:
        gradients[2] = total(grad, (0, *range(2, grad._spec.ndim)))
    return gradients


_FIRST_ORDER, _SECOND_ORDER = relabelled(
    _backward, "ConvolutionBackward0", "ConvolutionBackwardBackward0"
)


def _check_operands(
    name: str, dims: int, input: Spec, weight: Spec, bias: Spec | None, groups: int, swapped: bool
) -> int:
    """Returns the number of output channels. `swapped`: the weight lists input channels first."""
    operands = [input, weight, *([bias] if bias else [])]
    backend.device_of(name, operands)

    def both() -> str:
        return f"input {list(input.shape)} and weight {list(weight.shape)}"

    if input.ndim != dims + 2 or weight.ndim != dims + 2:
        raise RuntimeError(
            f"{name}: expected a {dims + 1}-D or {dims + 2}-D input and a {dims + 2}-D weight, "
            f"but got {both()}"
        )
    if any(each.dtype is not input.dtype for each in operands):
        raise RuntimeError(f"{name}: the operands must have the same dtype, but are {operands}")
    require_kind(name, input.dtype, "uifc")
    if not weight.shape[0] or weight.shape[0] % groups:
        raise RuntimeError(
            f"{name}: the weight's first size must be a positive multiple of groups={groups}; "
            f"got {both()}"
        )
    channels = weight.shape[0], weight.shape[1] * groups
    made, taken = reversed(channels) if swapped else channels
    if input.shape[1] != taken:
        raise RuntimeError(
            f"{name}: with groups={groups}, the weight {list(weight.shape)} expects {taken} "
            f"channels, but the input {list(input.shape)} has {input.shape[1]}"
        )
    if bias and bias.shape != (made,):
        raise RuntimeError(
            f"{name}: the weight {list(weight.shape)} needs a bias of shape {[made]}, "
            f"not {list(bias.shape)}"
        )
    if not made or 0 in weight.shape[2:] or (0 in input.shape[2:] and 0 not in input.shape[:2]):
        raise RuntimeError(f"{name}: only the batch and the channels may be empty; got {both()}")
    return made if taken else 0


def plan_output(
    name: str, dims: int, input: Spec, weight: Spec, bias: Spec | None, *arguments: Any
) -> tuple[Spec, Sliding]:
    """Check a convolution, given its stride, padding, dilation and groups."""
    stride, padding, dilation, groups = arguments
    named = isinstance(padding, str)
    sliding = read_sliding(name, dims, stride, 0 if named else padding, dilation, groups)
    channels = _check_operands(name, dims, input, weight, bias, sliding.groups, False)
    sizes, kernel = input.shape[2:], weight.shape[2:]
    if named and padding not in ("same", "valid"):
        raise RuntimeError(f"{name}: padding must be numbers, 'same' or 'valid', not {padding!r}")
    if padding == "same":
        if max(sliding.stride) > 1:
            raise RuntimeError(f"{name}: padding='same' needs a stride of 1, not {stride}")
        sliding = sliding._replace(padding=tuple((n - 1) // 2 for n in sliding.spans(kernel)))
    elif min(sizes := sliding.positions(sizes, kernel)) < 1:
        raise RuntimeError(
            f"{name}: the kernel of the weight {list(weight.shape)}, with dilation {dilation}, "
            f"is larger than the input {list(input.shape)} with padding {padding!r}"
        )
    return _result((input.shape[0], channels, *sizes), input, weight), sliding


def _plan_input(
    name: str, dims: int, input: Spec, weight: Spec, bias: Spec | None, *arguments: Any
) -> tuple[Spec, Sliding]:
    *usual, output_padding = arguments
    sliding = read_sliding(name, dims, *usual)
    extra = per_dimension(name, "output_padding", output_padding, dims, 0)
    channels = _check_operands(name, dims, input, weight, bias, sliding.groups, True)
    spans, sizes = sliding.spans(weight.shape[2:]), []
    for dim, size in enumerate(input.shape[2:]):
        step = sliding.stride[dim]
        if extra[dim] >= max(step, sliding.dilation[dim]):
            raise RuntimeError(
                f"{name}: output_padding {extra} must be smaller than the stride, "
                f"{sliding.stride}, or the dilation, {sliding.dilation}"
            )
        sizes.append((size - 1) * step + spans[dim] - 2 * sliding.padding[dim] + extra[dim])
    if min(sizes) < 0:
        raise RuntimeError(
            f"{name}: with padding {sliding.padding}, the input {list(input.shape)} and the "
            f"weight {list(weight.shape)} give an output of negative size {sizes}"
        )
    return _result((input.shape[0], channels, *sizes), input, weight), sliding


def _indirectly(
    dims: int, input: Tensor, weight: Tensor, bias: Tensor | None, *arguments: Any
) -> Tensor:
    """An unbatched input gets a batch, and complex operands are taken apart."""
    if input._spec.ndim == dims + 1:
        return convolve(dims, input.unsqueeze(0), weight, bias, *arguments).squeeze(0)

    def part(x: Tensor, w: Tensor, b: Tensor | None = None) -> Tensor:
        return convolve(dims, x, w, b, *arguments)

    biases = (None, None) if bias is None else (bias.real, bias.imag)
    real = part(input.real, weight.real, biases[0]) - part(input.imag, weight.imag)
    imag = part(input.real, weight.imag, biases[1]) + part(input.imag, weight.real)
    result: Tensor = FUNCTIONS["complex"](real, imag)
    return result


@planner
def checked(
    dims: int, input: Spec, weight: Spec, bias: Spec | None, *arguments: Any
) -> tuple[Spec, Sliding]:
    """The result for a batch of images. It takes the arguments of `_plan`."""
    if len(arguments) == 5:
        return _plan_input(f"conv_transpose{dims}d", dims, input, weight, bias, *arguments)
    return plan_output(f"conv{dims}d", dims, input, weight, bias, *arguments)


@planner
def _plan(
    dims: int, input: Spec, weight: Spec, bias: Spec | None, *arguments: Any
) -> tuple[Launch | None, Sliding]:
    """The arguments are stride, padding, dilation, groups and, if transposed, output_padding."""
    refuse_tensors(*arguments)
    transposed, unbatched = len(arguments) == 5, input.ndim == dims + 1
    name = intern(f"conv{'_transpose' * transposed}{dims}d")  # templates compare its address
    if unbatched:
        input = input.viewed((1, *input.shape))
    result, sliding = checked(dims, input, weight, bias, *arguments)
    if unbatched or input.dtype.is_complex:
        return None, sliding
    operands = [input, weight, *([bias] if bias else [])]
    return _plan_product(
        name, INPUT if transposed else OUTPUT, (result,), sliding, *operands
    ), sliding


def convolve(
    dims: int, input: Tensor, weight: Tensor, bias: Tensor | None, *arguments: Any
) -> Tensor:
    added = None if bias is None else bias._spec
    try:
        launch, sliding = _plan(dims, input._spec, weight._spec, added, *arguments)
    except TypeError:
        launch, sliding = _plan(dims, input._spec, weight._spec, added, *frozen(*arguments))
    if launch is None:
        return _indirectly(dims, input, weight, bias, *arguments)
    result: Tensor = launch(input, weight) if bias is None else launch(input, weight, bias)
    if mode.enabled:
        role = INPUT if len(arguments) == 5 else OUTPUT
        saved = input
        if type(arguments[1]) is str and arguments[1] == "same" and is_recorded(input, weight):
            # Where the padding is uneven, PyTorch saves a padded copy.
            is_even = all(span % 2 for span in sliding.spans(weight._spec.shape[2:]))
            saved = input if is_even else copied(input)
        record(result, _FIRST_ORDER, (input, weight, bias), role, sliding, saved, weight)
    return result


@function
def convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
) -> Tensor:
    """Any of the convolutions, told apart by the weight's dimensions and by `transposed`."""
    if not 3 <= weight._spec.ndim <= 5:
        raise RuntimeError(
            f"convolution: expected a weight of 3 to 5 dimensions, not {weight._spec}"
        )
    arguments = stride, padding, dilation, groups, *[output_padding] * bool(transposed)
    return convolve(weight._spec.ndim - 2, input, weight, bias, *arguments)


def _declare(dims: int) -> None:
    def conv(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> Tensor:
        """Slide each of the weight's filters over the input, summing the products."""
        return convolve(dims, input, weight, bias, stride, padding, dilation, groups)

    def conv_transpose(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        dilation: Sizes = 1,
    ) -> Tensor:
        """The gradient of a convolution with respect to its input, as a layer of its own."""
        arguments = stride, padding, dilation, groups, output_padding
        return convolve(dims, input, weight, bias, *arguments)

    for each in (conv, conv_transpose):
        each.__name__ = each.__qualname__ = f"{each.__name__}{dims}d"
        function(each)


for _dims in (1, 2, 3):
    _declare(_dims)


@function
def conv_tbc(input: Tensor, weight: Tensor, bias: Tensor, pad: int = 0) -> Tensor:
    """`conv1d` of (time, batch, channels), with a weight of (width, channels in, channels out)."""
    if input.ndim != 3 or weight.ndim != 3:
        raise RuntimeError(f"conv_tbc: expected 3 dimensions in {input._spec} and {weight._spec}")
    result = FUNCTIONS["conv1d"](input.permute(1, 2, 0), weight.permute(2, 1, 0), bias, 1, pad)
    return result.permute(2, 0, 1).contiguous()
