"""Padding layers. Amounts come in pairs, the last dimension's first."""

from __future__ import annotations

from typing import Any

from rushlight.core.tensor import Tensor
from rushlight.nn import functional as F
from rushlight.nn.modules.module import Module
from rushlight.nn.modules.utils import _ntuple


class _PadNd(Module):
    _mode: str
    _rank: int

    def __init__(self, padding: Any) -> None:
        super().__init__()
        self.padding = _ntuple(2 * self._rank)(padding)

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, self._mode)

    def extra_repr(self) -> str:
        return str(self.padding)


class _ReflectionPadNd(_PadNd):
    _mode = "reflect"


class ReflectionPad1d(_ReflectionPadNd):
    """Pads in 1-D with a mirror image."""

    _rank = 1


class ReflectionPad2d(_ReflectionPadNd):
    """Pads in 2-D with a mirror image."""

    _rank = 2


class ReflectionPad3d(_ReflectionPadNd):
    """Pads in 3-D with a mirror image."""

    _rank = 3


class _ReplicationPadNd(_PadNd):
    _mode = "replicate"


class ReplicationPad1d(_ReplicationPadNd):
    """Pads in 1-D by repeating the edges."""

    _rank = 1


class ReplicationPad2d(_ReplicationPadNd):
    """Pads in 2-D by repeating the edges."""

    _rank = 2


class ReplicationPad3d(_ReplicationPadNd):
    """Pads in 3-D by repeating the edges."""

    _rank = 3


class _CircularPadNd(_PadNd):
    _mode = "circular"

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim - self._rank not in (1, 2):
            raise ValueError(
                f"{type(self).__name__}: {input._spec} is not {self._rank}-D channels or a batch of them"
            )
        return super().forward(input)


class CircularPad1d(_CircularPadNd):
    """Pads in 1-D by wrapping around."""

    _rank = 1


class CircularPad2d(_CircularPadNd):
    """Pads in 2-D by wrapping around."""

    _rank = 2


class CircularPad3d(_CircularPadNd):
    """Pads in 3-D by wrapping around."""

    _rank = 3


class _ConstantPadNd(_PadNd):
    def __init__(self, padding: Any, value: float) -> None:
        super().__init__(padding)
        self.value = value

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, "constant", self.value)

    def extra_repr(self) -> str:
        return f"padding={self.padding}, value={self.value}"


class _ZeroPadNd(_ConstantPadNd):
    extra_repr = _PadNd.extra_repr

    def __init__(self, padding: Any) -> None:
        super().__init__(padding, 0.0)


class ConstantPad1d(_ConstantPadNd):
    """Pads in 1-D with a number."""

    _rank = 1


class ConstantPad2d(_ConstantPadNd):
    """Pads in 2-D with a number."""

    _rank = 2


class ConstantPad3d(_ConstantPadNd):
    """Pads in 3-D with a number."""

    _rank = 3


class ZeroPad1d(_ZeroPadNd, ConstantPad1d):
    """Pads in 1-D with zeros."""


class ZeroPad2d(_ZeroPadNd, ConstantPad2d):
    """Pads in 2-D with zeros."""


class ZeroPad3d(_ZeroPadNd, ConstantPad3d):
    """Pads in 3-D with zeros."""
