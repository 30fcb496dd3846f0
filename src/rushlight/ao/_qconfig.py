"""The ways to quantize a layer's weight."""

from __future__ import annotations

from typing import Any, NamedTuple

import rushlight
from rushlight._quantized_tensor import (
    QuantizedTensor,
    per_channel_affine,
    per_channel_symmetric,
    per_tensor_affine,
    per_tensor_symmetric,
)
from rushlight.core.tensor import Tensor


class DynamicQConfig(NamedTuple):
    dtype: Any
    qscheme: Any


default_dynamic_qconfig = DynamicQConfig(rushlight.qint8, per_tensor_symmetric)
per_channel_dynamic_qconfig = DynamicQConfig(rushlight.qint8, per_channel_symmetric)
float16_dynamic_qconfig = DynamicQConfig(rushlight.float16, None)


def check_dtype(dtype: Any) -> None:
    if dtype is not rushlight.qint8:
        raise NotImplementedError(f"rushlight quantizes weights to torch.qint8, not dtype={dtype}")


def quantized(weight: Tensor, qconfig: Any) -> QuantizedTensor:
    """The nearest levels, where the largest magnitude, of the matrix or of each row, is 127.5."""
    if not isinstance(qconfig, DynamicQConfig):
        raise NotImplementedError(
            "a qconfig must be default_dynamic_qconfig or per_channel_dynamic_qconfig, "
            f"not {qconfig!r}"
        )
    check_dtype(qconfig.dtype)
    if weight.device.type != "cpu":
        raise NotImplementedError(f"only weights on the CPU can be quantized, not {weight.device}")
    values, is_per_channel = weight.detach().float(), qconfig.qscheme is per_channel_symmetric
    largest = values.abs().amax(1 if is_per_channel else (0, 1), keepdim=True)
    if not largest.isfinite().all():
        raise ValueError("a weight that holds inf or NaN can't be quantized")
    scale = (largest / 127.5).clamp_min(rushlight.finfo(values.dtype).eps)
    levels = (values * scale.reciprocal()).round_().clamp_(-128, 127).to(rushlight.int8)
    if not is_per_channel:
        return QuantizedTensor(levels, per_tensor_affine, scale.item(), 0)
    scales = scale.flatten().double()
    zero_points = scales.new_zeros(len(scales), dtype=rushlight.int64)
    return QuantizedTensor(levels, per_channel_affine, scales, zero_points, 0)
