"""Pooling, in one to three dimensions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from rushlight.core import dtypes
from rushlight.core.plans import planner
from rushlight.core.spec import Spec
from rushlight.core.strides import looks_channels_last
from rushlight.core.tensor import Tensor, alias, make
from rushlight.engine import backend
from rushlight.engine.dispatch.registry import functional
from rushlight.engine.graph.nodes import rule
from rushlight.engine.graph.recording import record
from rushlight.engine.ops.layers import pooling
from rushlight.engine.ops.layers.fractional_pooling import fractional_max_pool_of
from rushlight.engine.ops.layers.resampling import Sizes, as_key, check_images, laid_out, per_dim


def _lp_pool_of(rank: int) -> Callable[..., Tensor]:
    average, largest = pooling.avg_pool_of(rank), pooling.max_pool_of(rank)

    def lp_pool(
        input: Tensor,
        norm_type: float,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        ceil_mode: bool = False,
    ) -> Tensor:
        """The root of the sum of each window's powers."""
        if norm_type == 0:
            raise ZeroDivisionError(f"lp_pool{rank}d: norm_type must not be zero")
        if math.isinf(norm_type):
            sign = math.copysign(1, norm_type)
            return sign * largest(sign * input.abs(), kernel_size, stride, 0, 1, ceil_mode)
        means = average(input.pow(norm_type), kernel_size, stride, 0, ceil_mode)
        count = math.prod(per_dim(f"lp_pool{rank}d", "kernel_size", as_key(kernel_size), rank))
        # The magnitude and the sign are taken apart so that a sum of zero has a gradient of zero.
        return (means.sign() * means.abs().relu() * count).pow(1 / norm_type)

    return lp_pool


def _unpooled_sizes(name: str, sizes: Sequence[int], wanted: Any, *window: Any) -> list[int]:
    kernel, stride, padding = (per_dim(name, "a size", each, len(sizes)) for each in window)
    usual = [
        (n - 1) * s + k - 2 * p for n, k, s, p in zip(sizes, kernel, stride, padding, strict=True)
    ]
    if wanted is None:
        if min(usual) < 0:
            raise ValueError(f"{name}: the result would have the sizes {usual}")
        return usual
    if len(wanted) not in (len(sizes), len(sizes) + 2):
        raise ValueError(f"{name}: expected {len(sizes)} sizes or a whole shape, but got {wanted}")
    chosen = list(wanted[-len(sizes) :])
    if any(abs(a - b) >= step for a, b, step in zip(chosen, usual, stride, strict=True)):
        raise ValueError(f"{name}: output_size {chosen} is a stride or more away from {usual}")
    return chosen


@planner
def _plan_unpool(rank: int, spec: Spec, indices: Spec, *sizes: Any) -> tuple[Spec, Spec]:
    """The result, and the same with each channel as one row."""
    name = f"max_unpool{rank}d"
    check_images(name, spec, rank)
    if indices.shape != spec.shape or indices.dtype is not dtypes.int64:
        raise RuntimeError(
            f"{name}: expected an int64 index for each element of {spec}, but got {indices}"
        )
    leading, lengths = spec.shape[:-rank], _unpooled_sizes(name, spec.shape[-rank:], *sizes)
    result = laid_out(spec, (*leading, *lengths), rank > 1 and looks_channels_last(spec, rank))
    strides = (*result.strides[:-rank], result.strides[-1])
    return result, result.viewed((*leading, math.prod(lengths)), strides)


def _max_unpool_of(rank: int) -> Callable[..., Tensor]:
    @rule(pooling.label_of("MaxUnpool", rank))
    def backward(grad: Tensor, needs: Any, indices: Tensor) -> tuple[Tensor]:
        return (grad.flatten(-rank).gather(-1, indices.flatten(-rank)).view(indices.shape),)

    def max_unpool(
        input: Tensor,
        indices: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        output_size: Sequence[int] | None = None,
    ) -> Tensor:
        """Put each maximum back where `indices` says it was found, among zeros."""
        sizes = output_size, kernel_size, kernel_size if stride is None else stride, padding
        spec, rows = _plan_unpool(rank, input._spec, indices._spec, *map(as_key, sizes))
        result = backend.empty(spec).zero_()
        values = input if input._node is None else alias(input)
        make(rows, result._storage).scatter_(-1, indices.flatten(-rank), values.flatten(-rank))
        return result if input._node is None else record(result, backward, (input,), indices)

    return max_unpool


def _fractional_with_indices(rank: int) -> Callable[..., Any]:
    pool = fractional_max_pool_of(rank)

    def pool_with_indices(
        input: Tensor,
        kernel_size: Sizes,
        output_size: Sizes | None = None,
        output_ratio: Any = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> Any:
        """The maxima of randomly spaced windows, and their positions in their channels."""
        return pool(input, kernel_size, output_size, output_ratio, True, _random_samples)

    return pool_with_indices


def _by_rank(name: str, build: Callable[[int], Any], out: bool = False) -> list[Callable[..., Any]]:
    return [functional(build(rank), name.format(rank), out=out) for rank in (1, 2, 3)]


max_pool1d, max_pool2d, max_pool3d = _by_rank("max_pool{}d", pooling.max_pool_of)
avg_pool1d, avg_pool2d, avg_pool3d = _by_rank("avg_pool{}d", pooling.avg_pool_of, out=True)
lp_pool1d, lp_pool2d, lp_pool3d = _by_rank("lp_pool{}d", _lp_pool_of)
max_unpool1d, max_unpool2d, max_unpool3d = _by_rank("max_unpool{}d", _max_unpool_of)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = _by_rank(
    "adaptive_avg_pool{}d", pooling.adaptive_avg_pool_of
)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = _by_rank(
    "adaptive_max_pool{}d", pooling.adaptive_max_pool_of
)
max_pool1d_with_indices, max_pool2d_with_indices, max_pool3d_with_indices = _by_rank(
    "max_pool{}d_with_indices", lambda rank: pooling.with_indices(pooling.max_pool_of(rank))
)
(
    adaptive_max_pool1d_with_indices,
    adaptive_max_pool2d_with_indices,
    adaptive_max_pool3d_with_indices,
) = _by_rank(
    "adaptive_max_pool{}d_with_indices",
    lambda rank: pooling.with_indices(pooling.adaptive_max_pool_of(rank)),
)


fractional_max_pool2d, fractional_max_pool3d = (
    functional(fractional_max_pool_of(rank), f"fractional_max_pool{rank}d") for rank in (2, 3)
)
fractional_max_pool2d_with_indices, fractional_max_pool3d_with_indices = (
    functional(_fractional_with_indices(rank), f"fractional_max_pool{rank}d_with_indices")
    for rank in (2, 3)
)
