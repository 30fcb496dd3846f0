"""The int8 weight of a quantized layer, as `weight()` and state dicts give it."""

from __future__ import annotations

from typing import Any

import rushlight
from rushlight.core import dtypes
from rushlight.core.devices import _Constant, contiguous_format
from rushlight.core.tensor import Tensor
from rushlight.engine.ops.tensor.storages import StorageType


class qscheme(_Constant):
    """How a quantized tensor's integers map to floats."""


per_tensor_affine = qscheme("per_tensor_affine")
per_channel_affine = qscheme("per_channel_affine")
per_tensor_symmetric = qscheme("per_tensor_symmetric")
per_channel_symmetric = qscheme("per_channel_symmetric")

QInt8Storage = StorageType("QInt8Storage", (), {"dtype": dtypes.int8, "__module__": "rushlight"})

_OF_LEVELS = (
    "device dim element_size is_cpu is_cuda is_floating_point nbytes ndim nelement numel shape size"
).split()


class QuantizedTensor:
    """Integers that stand for `(level - zero_point) * scale`. It is no Tensor, and no op takes it."""

    is_quantized, requires_grad = True, False

    def __init__(
        self, levels: Tensor, scheme: qscheme, scale: Any, zero_point: Any, axis: Any = None
    ) -> None:
        if levels.dtype is not dtypes.int8:
            raise NotImplementedError(f"a quantized tensor holds int8, not {levels.dtype}")
        self._levels = levels
        self._quantizer: tuple[Any, ...]  # as files hold it
        if scheme is per_tensor_affine:
            is_sound = type(scale) is float and type(zero_point) is int and axis is None
            self._quantizer = scheme, scale, zero_point
        else:
            is_sound = scheme is per_channel_affine and _suit(levels, axis, scale, zero_point)
            self._quantizer = scheme, scale, zero_point, axis
        if not is_sound:
            raise ValueError("a quantized tensor's scheme, scale and zero point don't suit it")

    def __getattr__(self, name: str) -> Any:
        if name in _OF_LEVELS:
            return getattr(self._levels, name)
        raise AttributeError(f"rushlight's quantized tensors have no {name}; call dequantize()")

    def __reduce__(self) -> tuple[Any, ...]:
        return QuantizedTensor, (self._levels, *self._quantizer)

    def __len__(self) -> int:
        return len(self._levels)

    def detach(self) -> QuantizedTensor:
        """Nothing can write to it, so it also serves as its own copy."""
        return self

    clone = contiguous = cpu = detach
    data = property(detach)

    @property
    def dtype(self) -> dtypes.dtype:
        return rushlight.qint8

    def qscheme(self) -> qscheme:
        return self._quantizer[0]

    def int_repr(self) -> Tensor:
        """A copy of the integers, as int8."""
        return self._levels.clone(memory_format=contiguous_format)

    def dequantize(self) -> Tensor:
        """The values, as float32."""
        _, scale, zero_point, *axis = self._quantizer
        if axis:
            shape = (-1, *[1] * (self.ndim - axis[0] - 1))
            scale, zero_point = scale.float().reshape(shape), zero_point.reshape(shape)
        return (self._levels.float() - zero_point) * scale

    def _parameter(self, scheme: Any, at: int) -> Any:
        if self.qscheme() is not scheme:
            raise RuntimeError(f"the tensor's scheme is {self.qscheme()}, not {scheme}")
        return self._quantizer[at]

    def q_scale(self) -> float:
        return self._parameter(per_tensor_affine, 1)

    def q_zero_point(self) -> int:
        return self._parameter(per_tensor_affine, 2)

    def q_per_channel_scales(self) -> Tensor:
        return self._parameter(per_channel_affine, 1)

    def q_per_channel_zero_points(self) -> Tensor:
        return self._parameter(per_channel_affine, 2)

    def q_per_channel_axis(self) -> int:
        return self._parameter(per_channel_affine, 3)

    def __repr__(self) -> str:
        names = ("quantization_scheme", "scale", "zero_point", "axis")
        notes = [f"size={tuple(self.shape)}", f"dtype={self.dtype}"]
        notes += [f"{name}={value}" for name, value in zip(names, self._quantizer, strict=False)]
        text, indent = repr(self.dequantize()).removesuffix(")"), " " * len("tensor(")
        used = len(text) - text.rfind("\n") + 1
        for note in notes:
            if used + len(note) + 2 > 80:
                text, used = f"{text},\n{indent}{note}", len(indent) + len(note)
            else:
                text, used = f"{text}, {note}", used + len(note) + 2
        return f"{text})"


def dequantize(tensor: Tensor | QuantizedTensor) -> Tensor:
    """The values, as float32."""
    return tensor.dequantize() if isinstance(tensor, QuantizedTensor) else tensor.float()


def _suit(levels: Tensor, axis: Any, *per_channel: Any) -> bool:
    if type(axis) is not int or not 0 <= axis < levels.ndim:
        return False
    return all(isinstance(x, Tensor) and x.shape == (levels.size(axis),) for x in per_channel)
