"""PyTorch's lower-level forms of layers: they take modes as numbers, or return what they measured."""

from __future__ import annotations

from collections.abc import Sequence

from rushlight.core import dtypes
from rushlight.core.tensor import Tensor
from rushlight.engine.dispatch.registry import FUNCTIONS, function
from rushlight.engine.ops.layers import grid_sample, normalization


def _statistics(
    values: Tensor, dims: Sequence[int], eps: float, weight: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The means and the reciprocal deviations, with their dimensions kept."""
    wide = values.to(dtypes.widened(values.dtype))
    mean = wide.mean(dims, True)
    scale = ((wide - mean).square().mean(dims, True) + eps).rsqrt()
    dtype = values.dtype if weight is None else weight.dtype
    return mean.to(dtype), scale.to(dtype)


@function
def native_layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """`layer_norm`, with the means and the reciprocal deviations."""
    result = normalization.layer_norm(input, normalized_shape, weight, bias, eps)
    mean, scale = _statistics(input.detach(), tuple(range(-len(normalized_shape), 0)), eps, weight)
    return result, mean if input.numel() else mean.zero_(), scale


@function
def native_group_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    N: int,
    C: int,
    HxW: int,
    group: int,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """`group_norm` of the input seen as [N, C, HxW], with the means and the reciprocal deviations."""
    result = normalization.group_norm(input.reshape(N, C, HxW), group, weight, bias, eps)
    mean, scale = _statistics(input.reshape(N, group, C // group * HxW), (2,), eps, weight)
    return result.view(input.shape), mean.squeeze(2), scale.squeeze(2)


@function(out=True)
def native_batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """`batch_norm`, with the batch's means and reciprocal deviations; empty ones in evaluation."""
    result = normalization._tracked(
        "batch_norm", input, running_mean, running_var, weight, bias, training, momentum, eps
    )
    if not training:
        return result, input.new_empty(0), input.new_empty(0)
    mean, scale = _statistics(input.detach(), (0, *range(2, input.ndim)), eps, weight)
    return result, mean.flatten(), scale.flatten()


@function
def native_dropout(input: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    """`dropout`, with the mask of the elements that were kept. None counts as training."""
    mask = FUNCTIONS["ones_like"](input, dtype=dtypes.bool_)
    if train is not None and not train:
        return input.clone(), mask
    mask.bernoulli_(1 - p)
    return input * mask * (0 if p == 1 else 1 / (1 - p)), mask


def _publish_sampler(name: str, ranks: tuple[int, ...]) -> None:
    @function(name=name)
    def sampler(
        input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
    ) -> Tensor:
        """`nn.functional.grid_sample`, with its modes as numbers."""
        if input.ndim - 2 not in ranks:
            raise RuntimeError(f"{name}: {input._spec} has the wrong number of dimensions")
        if interpolation_mode not in range(3) or padding_mode not in range(3):
            raise RuntimeError(
                f"{name}: modes are 0, 1 or 2, not {interpolation_mode, padding_mode}"
            )
        mode = ("bilinear", "nearest", "bicubic")[interpolation_mode]
        padding = ("zeros", "border", "reflection")[padding_mode]
        return grid_sample.grid_sample(input, grid, mode, padding, align_corners)


_publish_sampler("grid_sampler", (2, 3))
_publish_sampler("grid_sampler_2d", (2,))
_publish_sampler("grid_sampler_3d", (3,))


@function
def affine_grid_generator(theta: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
    """See `nn.functional.affine_grid`."""
    return grid_sample.affine_grid(theta, size, align_corners)
