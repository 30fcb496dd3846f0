"""Convolution layers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import rushlight
from rushlight.core.shapes import Shape
from rushlight.core.tensor import Tensor
from rushlight.engine.ops.layers.convolution import Sizes
from rushlight.nn import functional as F
from rushlight.nn import init
from rushlight.nn.modules.module import Module
from rushlight.nn.modules.utils import _ntuple, _reverse_repeat_tuple
from rushlight.nn.parameter import Parameter

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


class _ConvNd(Module):
    """The parameters and settings that all convolution layers share."""

    weight: Parameter
    bias: Parameter | None
    _reversed_padding_repeated_twice: Sequence[int]  # the padding as `F.pad` takes it

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Shape,
        stride: Shape,
        padding: Shape | str,
        dilation: Shape,
        transposed: bool,
        output_padding: Shape,
        groups: int,
        bias: bool,
        padding_mode: str,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        name = type(self).__name__
        if groups <= 0 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{name}: groups={groups} must be positive and divide both "
                f"in_channels={in_channels} and out_channels={out_channels}"
            )
        if isinstance(padding, str) and padding not in ("same", "valid"):
            raise ValueError(f"{name}: padding must be numbers, 'same' or 'valid', not {padding!r}")
        if padding == "same" and any(step != 1 for step in stride):
            raise ValueError(f"{name}: padding='same' needs a stride of 1, not {stride}")
        modes = _PADDING_MODES[:1] if transposed else _PADDING_MODES
        if padding_mode not in modes:
            raise ValueError(f"{name}: padding_mode must be one of {modes}, not {padding_mode!r}")
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding
        self.dilation, self.transposed, self.output_padding = dilation, transposed, output_padding
        self.groups, self.padding_mode = groups, padding_mode
        if isinstance(padding, str):
            pairs = zip(reversed(dilation), reversed(kernel_size), strict=False)
            totals = [gap * (size - 1) if padding == "same" else 0 for gap, size in pairs]
            ends = [end for total in totals for end in (total // 2, total - total // 2)]
            self._reversed_padding_repeated_twice = ends
        else:
            self._reversed_padding_repeated_twice = _reverse_repeat_tuple(padding, 2)

        first, second = (in_channels, out_channels) if transposed else (out_channels, in_channels)
        where = {"device": device, "dtype": dtype}
        self.weight = Parameter(rushlight.empty((first, second // groups, *kernel_size), **where))
        if bias:
            self.bias = Parameter(rushlight.empty(out_channels, **where))
        else:
            self.register_parameter("bias", None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight and then the bias uniformly from ±1/√(the size of one filter)."""
        init.kaiming_uniform_(self.weight, a=math.sqrt(5))
        fan_in = math.prod(self.weight.shape[1:])
        if self.bias is not None and fan_in:
            bound = 1 / math.sqrt(fan_in)
            init.uniform_(self.bias, -bound, bound)

    def extra_repr(self) -> str:
        usual = {
            "padding": (0,) * len(self.padding),
            "dilation": (1,) * len(self.dilation),
            "output_padding": (0,) * len(self.output_padding),
            "groups": 1,
        }
        unusual = [name for name, value in usual.items() if getattr(self, name) != value]
        parts = [f"{name}={getattr(self, name)}" for name in ("kernel_size", "stride", *unusual)]
        if self.bias is None:
            parts.append("bias=False")
        if self.padding_mode != "zeros":
            parts.append(f"padding_mode={self.padding_mode}")
        return f"{self.in_channels}, {self.out_channels}, {', '.join(parts)}"


class _Conv(_ConvNd):
    _dims: int
    _function: Callable[..., Tensor]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        each = _ntuple(self._dims)
        pads = padding if isinstance(padding, str) else each(padding)
        window = each(kernel_size), each(stride), pads, each(dilation)
        rest = False, each(0), groups, bias, padding_mode, device, dtype
        super().__init__(*(in_channels, out_channels, *window, *rest))

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding: Any = self.padding
        if self.padding_mode != "zeros":
            input = F.pad(input, self._reversed_padding_repeated_twice, mode=self.padding_mode)
            padding = 0
        return self._function(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class Conv1d(_Conv):
    """Filters that slide over a sequence."""

    _dims, _function = 1, staticmethod(F.conv1d)


class Conv2d(_Conv):
    """Filters that slide over an image."""

    _dims, _function = 2, staticmethod(F.conv2d)


class Conv3d(_Conv):
    """Filters that slide over a volume."""

    _dims, _function = 3, staticmethod(F.conv3d)


class _ConvTransposeNd(_ConvNd):
    def _output_padding(
        self,
        input: Tensor,
        output_size: Sequence[int] | None,
        stride: Sequence[int],
        padding: Any,
        kernel_size: Sequence[int],
        num_spatial_dims: int,
        dilation: Sequence[int] | None = None,
    ) -> Sequence[int]:
        """The output padding that gives `output_size`, which may include the leading sizes."""
        if output_size is None:
            return self.output_padding
        name, dims = type(self).__name__, num_spatial_dims
        if len(output_size) not in (dims, input.ndim):
            raise ValueError(
                f"{name}: output_size must hold {dims} or {input.ndim} sizes, not {output_size}"
            )
        extra = []
        for dim in range(-dims, 0):
            span = (dilation[dim] if dilation else 1) * (kernel_size[dim] - 1) + 1
            least = (input.shape[dim] - 1) * stride[dim] - 2 * padding[dim] + span
            if not least <= output_size[dim] < least + stride[dim]:
                raise ValueError(
                    f"{name}: an input of {list(input.shape)} can't give {list(output_size)}; "
                    f"dimension {dim} ranges from {least} to {least + stride[dim] - 1}"
                )
            extra.append(output_size[dim] - least)
        return tuple(extra)


_ConvTransposeMixin = _ConvTransposeNd  # its former name, which libraries still import


class _ConvTranspose(_ConvTransposeNd):
    _dims: int
    _function: Callable[..., Tensor]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        each = _ntuple(self._dims)
        window = each(kernel_size), each(stride), each(padding), each(dilation)
        rest = True, each(output_padding), groups, bias, padding_mode, device, dtype
        super().__init__(*(in_channels, out_channels, *window, *rest))

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        stride, padding, dilation = self.stride, self.padding, self.dilation
        extra = self._output_padding(
            input, output_size, stride, padding, self.kernel_size, self._dims, dilation
        )
        return self._function(
            input, self.weight, self.bias, stride, padding, extra, self.groups, dilation
        )


class ConvTranspose1d(_ConvTranspose):
    """Spreads each element of a sequence over a window: the adjoint of `Conv1d`."""

    _dims, _function = 1, staticmethod(F.conv_transpose1d)


class ConvTranspose2d(_ConvTranspose):
    """Spreads each element of an image over a window: the adjoint of `Conv2d`."""

    _dims, _function = 2, staticmethod(F.conv_transpose2d)


class ConvTranspose3d(_ConvTranspose):
    """Spreads each element of a volume over a window: the adjoint of `Conv3d`."""

    _dims, _function = 3, staticmethod(F.conv_transpose3d)
