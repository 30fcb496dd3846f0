"""Rounding floats as quantisation would, for training a model that will be quantised."""

from __future__ import annotations

from typing import Any

from rushlight.core import dtypes
from rushlight.core.shapes import wrap_dim
from rushlight.core.tensor import Tensor, alias
from rushlight.engine.dispatch.reducing import require_kind
from rushlight.engine.dispatch.registry import function
from rushlight.engine.graph.nodes import Needs, relabelled
from rushlight.engine.graph.recording import record


def _straight_through(grad: Tensor, needs: Needs, in_range: Tensor) -> tuple[Tensor]:
    return (grad * in_range,)


_PER_TENSOR, _PER_CHANNEL = relabelled(
    _straight_through,
    "FakeQuantizePerTensorAffineCachemaskBackward0",
    "FakeQuantizePerChannelAffineCachemaskBackward0",
)


def _rounded(
    name: str, rule: Any, input: Tensor, scale: Tensor, zero: Tensor, low: int, high: int
) -> Tensor:
    require_kind(name, input.dtype, "f")
    if low > high or ((zero < low) | (zero > high)).any():
        raise RuntimeError(
            f"{name}: zero_point must be from quant_min, {low}, to quant_max, {high}"
        )
    steps = alias(input).to(dtypes.widened(input.dtype)) * scale.reciprocal()
    levels = (steps + zero).round() if zero.is_floating_point() else steps.round() + zero
    result = ((levels.clamp(low, high) - zero).float() * scale).to(input.dtype)
    return record(result, rule, (input,), (low <= levels) & (levels <= high))


@function
def fake_quantize_per_tensor_affine(
    input: Tensor, scale: Any, zero_point: Any, quant_min: int, quant_max: int
) -> Tensor:
    """The nearest `(level - zero_point) * scale`. The gradient passes where a level is in range."""
    step = input.new_full((), float(scale), dtype=dtypes.float32)
    zero = input.new_full((), int(zero_point), dtype=dtypes.int64)
    name = "fake_quantize_per_tensor_affine"
    return _rounded(name, _PER_TENSOR, input, step, zero, quant_min, quant_max)


@function
def fake_quantize_per_channel_affine(
    input: Tensor, scale: Tensor, zero_point: Tensor, axis: int, quant_min: int, quant_max: int
) -> Tensor:
    """`fake_quantize_per_tensor_affine`, with a scale and a zero point for each place on `axis`."""
    name = "fake_quantize_per_channel_affine"
    dim = wrap_dim(name, axis, input.ndim)
    if not scale.shape == zero_point.shape == (input.size(dim),):
        raise RuntimeError(
            f"{name}: {scale._spec} and {zero_point._spec} don't suit axis {axis} of {input._spec}"
        )
    shape = (input.size(dim), *[1] * (input.ndim - dim - 1))
    step, zero = alias(scale).view(shape), alias(zero_point).view(shape)
    return _rounded(name, _PER_CHANNEL, input, step, zero, quant_min, quant_max)
