"""Sliding windows as columns, and back."""

from __future__ import annotations

from rushlight.core.tensor import Tensor
from rushlight.engine.ops.layers.convolution import Sizes
from rushlight.nn import functional as F
from rushlight.nn.modules.module import Module


class _Windows(Module):
    def __init__(
        self, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
    ) -> None:
        super().__init__()
        self.kernel_size, self.dilation = kernel_size, dilation
        self.padding, self.stride = padding, stride

    def extra_repr(self) -> str:
        names = ("kernel_size", "dilation", "padding", "stride")
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)


class Unfold(_Windows):
    """Each sliding window of an image as a column."""

    def forward(self, input: Tensor) -> Tensor:
        return F.unfold(input, self.kernel_size, self.dilation, self.padding, self.stride)


class Fold(_Windows):
    """The image in which each column is added to its sliding window."""

    def __init__(
        self,
        output_size: Sizes,
        kernel_size: Sizes,
        dilation: Sizes = 1,
        padding: Sizes = 0,
        stride: Sizes = 1,
    ) -> None:
        super().__init__(kernel_size, dilation, padding, stride)
        self.output_size = output_size

    def forward(self, input: Tensor) -> Tensor:
        arguments = self.kernel_size, self.dilation, self.padding, self.stride
        return F.fold(input, self.output_size, *arguments)

    def extra_repr(self) -> str:
        return f"output_size={self.output_size}, {super().extra_repr()}"
