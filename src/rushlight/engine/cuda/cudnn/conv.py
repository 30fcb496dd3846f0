"""The three products of a convolution. They take the calls that `cuda/conv.py` does, and 16-bit ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rushlight.core import dtypes
from rushlight.core.devices import device
from rushlight.core.plans import Launch
from rushlight.core.sliding import Sliding
from rushlight.core.spec import Spec, dense_strides
from rushlight.core.strides import suggested_order
from rushlight.core.tensor import Tensor
from rushlight.engine.cuda.conv import arranger, bias_gradient, finisher
from rushlight.engine.cuda.cudnn.graphs import Work, capability_of, plan_graph
from rushlight.engine.cuda.cudnn.library import frontend
from rushlight.engine.cuda.cudnn.settings import Choices
from rushlight.engine.runtime.program import Call
from rushlight.engine.runtime.tracing import joined

_DTYPES = dtypes.float16, dtypes.bfloat16, dtypes.float32
# With these an output's error would follow values outside its window, or operands would be rounded.
_NEVER = "FFT", "WINOGRAD", "DOWN_CONVERT_INPUTS"
_OPERANDS = {
    "conv_fprop": ("image", "weight"),
    "conv_dgrad": ("loss", "filter"),
    "conv_wgrad": ("image", "loss"),
}


def _describe(graph: Any, inputs: Sequence[Any], operation: str, sliding: Sliding) -> list[Any]:
    """cuDNN finds the groups from the channels. It has no 1-D convolution, so that gets one row."""
    row = len(sliding.stride) == 1
    output = getattr(graph, operation)(
        **dict(zip(_OPERANDS[operation], inputs, strict=True)),
        padding=[*[0] * row, *sliding.padding],
        stride=[*[1] * row, *sliding.stride],
        dilation=[*[1] * row, *sliding.dilation],
    )
    return [output]


def _faulty(where: device, operation: str) -> tuple[str, ...]:
    """Engines that cuDNN offers, but that PyTorch's maintainers have found to go wrong."""
    capability = capability_of(where)
    if capability == 120:
        return "eng58", "eng63"  # with cuBLAS before 13.6.1 they reach out of bounds
    if (capability, frontend().backend_version() // 100, operation) == (86, 9_23, "conv_fprop"):
        return ("eng5",)  # its results vary, though its notes don't say so
    return ()


def _dense(spec: Spec, channels_last: bool) -> Spec:
    order = (0, *range(2, spec.ndim), 1) if channels_last else None
    return spec.viewed(spec.shape, dense_strides(spec.shape, order))


def _described(spec: Spec, channels_last: bool) -> Spec:
    shape = spec.shape if spec.ndim > 3 else (*spec.shape[:2], 1, spec.shape[2])
    return _dense(spec.viewed(shape), channels_last)


def _product(
    call: Call, operation: str, roles: Sequence[Spec], sliding: Sliding, choices: Choices
) -> Launch | None:
    """The call's first result. `roles` has the specs of the input, the weight and the output."""
    result, (a, b, *bias) = call.results[0], call.operands
    image, weight, output = roles
    # Only equal padding at both ends is asked of cuDNN.
    is_even = sliding.positions(image.shape[2:], weight.shape[2:]) == output.shape[2:]
    if not (choices.convolves and is_even and result.dtype in _DTYPES and frontend()):
        return None
    # Its engines want all three to lie alike.
    last = any(suggested_order(each) == (0, *range(2, each.ndim), 1) for each in roles)
    is_exact = result.dtype is dtypes.float32 and not choices.allows_tf32
    barred = _NEVER + ("TENSOR_CORE",) * is_exact + ("NONDETERMINISTIC",) * choices.deterministic
    told = [_described(each, last) for each in (result, a, b)]
    work = Work(_describe, (operation, sliding), barred, _faulty(result.device, operation))
    multiply = plan_graph(Call(call.name, told[:1], told[1:]), work)
    if multiply is None:
        return None
    arrange_a, arrange_b = (arranger(call.name, _dense(each, last), each) for each in (a, b))
    finish = finisher(call.name, result, _dense(result, last), *bias)

    def launch(a: Tensor, b: Tensor, *bias: Tensor) -> Any:
        return finish(*multiply(arrange_a(a), arrange_b(b)), *bias)

    return joined(call.operands, launch)


def forward(call: Call, sliding: Sliding, choices: Choices) -> Launch | None:
    (output,), (image, weight, *_) = call.results, call.operands
    return _product(call, "conv_fprop", (image, weight, output), sliding, choices)


def input_gradient(call: Call, sliding: Sliding, choices: Choices) -> Launch | None:
    (image,), (output, weight, *_) = call.results, call.operands
    return _product(call, "conv_dgrad", (image, weight, output), sliding, choices)


def weight_gradient(call: Call, sliding: Sliding, choices: Choices) -> Launch | None:
    (weight, bias), (image, output) = call.results, call.operands
    of_weight = _product(call, "conv_wgrad", (image, weight, output), sliding, choices)
    if of_weight is None:
        return None
    of_bias = bias_gradient(call.name, bias, output)
    return joined(call.operands, lambda image, output: (of_weight(image, output), of_bias(output)))
