"""The gradients of convolutions, as functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rushlight.core.sliding import Sliding, frozen
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.engine.dispatch.registry import public
from rushlight.engine.ops.layers.convolution import INPUT, WEIGHT, Sizes, plan_output, product


def _checked(
    name: str, dims: int, input: Spec, weight: Spec, grad: Spec, *arguments: Any
) -> Sliding:
    output, sliding = plan_output(name, dims, input, weight, None, *frozen(*arguments))
    if grad.shape != output.shape or grad.dtype is not output.dtype:
        raise RuntimeError(f"{name}: grad_output must be {output}, not {grad}")
    if grad.dtype.is_complex:
        raise NotImplementedError(f"{name} is not defined for {grad.dtype}")
    return sliding


def _gradients(dims: int) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    names = f"conv{dims}d_input", f"conv{dims}d_weight"

    def of_input(
        input_size: Sequence[int],
        weight: Tensor,
        grad_output: Tensor,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> Tensor:
        """The gradient of a convolution with respect to its input."""
        specs = grad_output._spec.fresh(shape=input_size), weight._spec, grad_output._spec
        sliding = _checked(names[0], dims, *specs, stride, padding, dilation, groups)
        return product(INPUT, specs[0], sliding, grad_output, weight)

    def of_weight(
        input: Tensor,
        weight_size: Sequence[int],
        grad_output: Tensor,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> Tensor:
        """The gradient of a convolution with respect to its weight."""
        specs = input._spec, grad_output._spec.fresh(shape=weight_size), grad_output._spec
        sliding = _checked(names[1], dims, *specs, stride, padding, dilation, groups)
        return product(WEIGHT, specs[1], sliding, input, grad_output)

    return public(of_input, names[0]), public(of_weight, names[1])


conv1d_input, conv1d_weight = _gradients(1)
conv2d_input, conv2d_weight = _gradients(2)
conv3d_input, conv3d_weight = _gradients(3)
