"""Folds a batch norm into the layer before it, for inference."""

from __future__ import annotations

from copy import deepcopy
from typing import Any, TypeVar

from rushlight.core.tensor import Tensor
from rushlight.nn.modules.module import Module
from rushlight.nn.parameter import Parameter

__all__ = [
    "fuse_conv_bn_eval",
    "fuse_conv_bn_weights",
    "fuse_linear_bn_eval",
    "fuse_linear_bn_weights",
]

_Layer = TypeVar("_Layer", bound=Module)


def fuse_conv_bn_weights(
    conv_w: Tensor,
    conv_b: Tensor | None,
    bn_rm: Tensor,
    bn_rv: Tensor,
    bn_eps: float,
    bn_w: Tensor | None,
    bn_b: Tensor | None,
    transpose: bool = False,
) -> tuple[Parameter, Parameter]:
    """The weight and bias of one convolution that does the work of both layers."""
    scale = (bn_rv + bn_eps).rsqrt()
    if bn_w is not None:
        scale = bn_w * scale
    bias = (-bn_rm if conv_b is None else conv_b - bn_rm) * scale
    if bn_b is not None:
        bias = bias + bn_b
    shape = [1] * conv_w.ndim
    shape[1 if transpose else 0] = -1
    weight = Parameter((conv_w * scale.reshape(shape)).to(conv_w.dtype), conv_w.requires_grad)
    if conv_b is None:
        return weight, Parameter(bias.to(conv_w.dtype), requires_grad=False)
    return weight, Parameter(bias.to(conv_b.dtype), conv_b.requires_grad)


def fuse_linear_bn_weights(
    linear_w: Tensor,
    linear_b: Tensor | None,
    bn_rm: Tensor,
    bn_rv: Tensor,
    bn_eps: float,
    bn_w: Tensor,
    bn_b: Tensor,
) -> tuple[Parameter, Parameter]:
    """The weight and bias of one linear layer that does the work of both layers."""
    return fuse_conv_bn_weights(linear_w, linear_b, bn_rm, bn_rv, bn_eps, bn_w, bn_b)


def _fused(layer: Any, bn: Any, transpose: bool) -> Any:
    if layer.training or bn.training:
        raise AssertionError("layers can be fused only in eval mode")
    if bn.running_mean is None or bn.running_var is None:
        raise AssertionError("a batch norm can be fused only if it tracks running statistics")
    fused = deepcopy(layer)
    norm = bn.running_mean, bn.running_var, bn.eps, bn.weight, bn.bias
    fused.weight, fused.bias = fuse_conv_bn_weights(fused.weight, fused.bias, *norm, transpose)
    return fused


def fuse_conv_bn_eval(conv: _Layer, bn: Module, transpose: bool = False) -> _Layer:
    """A copy of `conv` that gives `bn(conv(x))`. Pass `transpose` for a transposed convolution."""
    return _fused(conv, bn, transpose)


def fuse_linear_bn_eval(linear: _Layer, bn: Module) -> _Layer:
    """A copy of `linear` that gives `bn(linear(x))`."""
    if bn.num_features not in (1, linear.out_features):
        raise AssertionError(
            f"a batch norm of {bn.num_features} features can't be fused into a layer "
            f"with {linear.out_features} outputs"
        )
    return _fused(linear, bn, False)
