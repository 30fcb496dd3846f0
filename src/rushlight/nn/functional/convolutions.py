"""Convolutions and sliding windows."""

from rushlight.engine.dispatch.registry import FUNCTIONS, functional, public
from rushlight.engine.interception.layers import register
from rushlight.engine.ops.layers import convolution  # noqa: F401 - it publishes the functions
from rushlight.engine.ops.layers import fold as patches

__all__ = [
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_tbc",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "fold",
    "unfold",
]

conv1d = FUNCTIONS["conv1d"]
conv2d = FUNCTIONS["conv2d"]
conv3d = FUNCTIONS["conv3d"]
conv_transpose1d = FUNCTIONS["conv_transpose1d"]
conv_transpose2d = FUNCTIONS["conv_transpose2d"]
conv_transpose3d = FUNCTIONS["conv_transpose3d"]
conv_tbc = FUNCTIONS["conv_tbc"]
fold = functional(patches.fold)
# `Tensor.unfold` is another op, with other rules.
_PATH = "nn.functional.unfold"
unfold = register(_PATH, public(patches.unfold, path=_PATH), "im2col")
