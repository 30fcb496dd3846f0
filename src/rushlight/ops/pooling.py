"""Maxima and averages over sliding or adaptive windows, for any number of dimensions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from rushlight.autograd.grad_mode import mode
from rushlight.backends.taps import Taps, taps_of
from rushlight.core import dtypes
from rushlight.core.plans import planner
from rushlight.core.shapes import Shape
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.kernels.taps import ARGMAX, MAX, MEAN
from rushlight.lazy import np
from rushlight.ops.registry import function
from rushlight.ops.resampling import (
    Resampling,
    Sizes,
    as_key,
    check_images,
    looks_channels_last,
    per_dim,
    unsupported,
)
from rushlight.ops.sums import mean

# What a maximum keeps of where it was found.
_NOTHING, _CODES, _INDICES = range(3)
Window = tuple[int, int, int, int, int, int]  # size, length, kernel, stride, padding, dilation


def _sliding(window: Window, with_padding: bool = True, divisor: int | None = 1) -> Taps:
    size, length, kernel, stride, padding, dilation = window
    starts = np.arange(length) * stride - padding
    margin = padding if with_padding else 0
    counts = np.minimum(starts + kernel, size + margin) - np.maximum(starts, -margin)
    inputs = starts[:, None] + np.arange(kernel) * dilation
    return taps_of(size, inputs, 1, divisor or np.maximum(counts, 1))


def _bins(size: int, length: int) -> Taps:
    edges = np.arange(length + 1) * size
    starts, stops = edges[:-1] // (length or 1), -(-edges[1:] // (length or 1))
    inputs = starts[:, None] + np.arange((stops - starts).max(initial=0))
    return taps_of(size, inputs, 1, stops - starts, inputs < stops[:, None])


def _windows(name: str, spec: Spec, rank: int, ceil_mode: bool, *sizes: Any) -> list[Window]:
    kernel, stride, padding, dilation = sizes
    given = {
        "kernel_size": kernel,
        "stride": kernel if stride in (None, ()) else stride,
        "padding": padding,
        "dilation": dilation,
    }
    listed = {what: per_dim(name, what, each, rank) for what, each in given.items()}
    check_images(name, spec, rank)
    windows = []
    for size, kernel, stride, padding, dilation in zip(
        spec.shape[-rank:], *listed.values(), strict=True
    ):
        if min(kernel, stride, dilation) <= 0 or not 0 <= padding <= kernel // 2:
            raise RuntimeError(
                f"{name}: sizes must be positive, and padding from 0 to half the kernel: {given}"
            )
        room = size + 2 * padding - dilation * (kernel - 1) - 1
        length = (room + (stride - 1 if ceil_mode else 0)) // stride + 1
        if ceil_mode and (length - 1) * stride >= size + padding:
            length -= 1  # a window may not start in the padding at the far end
        if length < 1:
            raise RuntimeError(f"{name}: the input, {spec}, is too small for {given}")
        windows.append((size, length, kernel, stride, padding, dilation))
    return windows


def label_of(stem: str, rank: int, suffix: str = "") -> str:
    return "SqueezeBackward1" if rank == 1 else f"{stem}{rank}D{suffix}Backward0"


def _how(name: str, spec: Spec, rank: int, keep: int, taps: int) -> tuple[str, Any]:
    """The combination and the dtype of the codes for a maximum over so many taps."""
    if keep == _NOTHING:
        return MAX, None
    if math.prod(spec.shape[-rank:]) >> 31:
        raise RuntimeError(f"{name}: a channel of {spec} has more than 2**31 elements")
    return (
        ARGMAX,
        dtypes.int64 if keep == _INDICES else dtypes.int32 if taps > 255 else dtypes.uint8,
    )


@planner
def _plan_max(spec: Spec, rank: int, keep: int, ceil_mode: bool, *sizes: Any) -> Resampling:
    name = f"max_pool{rank}d"
    windows = _windows(name, spec, rank, ceil_mode, *sizes)
    if spec.dtype.kind in "bc":
        raise unsupported(name, spec)
    how, codes = _how(name, spec, rank, keep, math.prod(window[2] for window in windows))
    return Resampling(
        name,
        label_of("MaxPool", rank, "WithIndices"),
        how,
        spec,
        [window[1] for window in windows],
        [(_sliding, window) for window in windows],
        looks_channels_last(spec, rank) and (rank > 1 or keep != _NOTHING),
        codes,
    )


def max_pool_of(rank: int) -> Callable[..., Any]:
    def max_pool(
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        """The maximum of each window; with `return_indices`, also its position in its channel."""
        sizes: Any = kernel_size, stride, padding, dilation
        if not type(kernel_size) is type(padding) is type(dilation) is int or (
            stride is not None and type(stride) is not int
        ):
            sizes = map(as_key, sizes)
        if return_indices:
            return _plan_max(input._spec, rank, _INDICES, ceil_mode, *sizes).with_codes(input)
        if input._node is not None and mode.enabled and input.requires_grad:
            return _plan_max(input._spec, rank, _CODES, ceil_mode, *sizes).with_codes(input)[0]
        return _plan_max(input._spec, rank, _NOTHING, ceil_mode, *sizes).run(input)

    return max_pool


@planner
def _plan_average(
    spec: Spec, rank: int, ceil_mode: bool, with_padding: bool, divisor: Any, *sizes: Any
) -> Resampling:
    name = f"avg_pool{rank}d"
    windows = _windows(name, spec, rank, ceil_mode, *sizes, 1)
    if divisor == 0:
        raise RuntimeError(f"{name}: divisor_override must not be zero")
    if rank == 3 and any(window[0] < window[2] for window in windows):
        raise RuntimeError(f"{name}: the input, {spec}, is smaller than the kernel, {sizes[0]}")
    if not (spec.dtype.is_floating_point or spec.dtype is dtypes.int64):
        raise unsupported(name, spec)
    divisors = [divisor, *[divisor and 1] * (rank - 1)]
    return Resampling(
        name,
        label_of("AvgPool", rank),
        MEAN,
        spec,
        [window[1] for window in windows],
        [(_sliding, each, with_padding, by) for each, by in zip(windows, divisors, strict=True)],
        rank < 3 and looks_channels_last(spec, rank),
    )


def avg_pool_of(rank: int) -> Callable[..., Tensor]:
    def avg_pool(
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Tensor:
        """The average of each window, or its sum over `divisor_override`."""
        options = ceil_mode, count_include_pad, as_key(divisor_override)
        sizes = as_key(kernel_size), as_key(stride), as_key(padding)
        return _plan_average(input._spec, rank, *options, *sizes)(input)

    return avg_pool


def _adaptive_lengths(name: str, spec: Spec, rank: int, output_size: Any) -> Shape:
    wanted = output_size if isinstance(output_size, tuple) else (output_size,) * rank
    if len(wanted) != rank:
        raise RuntimeError(f"{name}: output_size must be one size or {rank}, not {output_size}")
    if spec.ndim <= rank and isinstance(output_size, tuple) and rank > 1:
        raise ValueError(f"{name}: expected at least {rank + 1} dimensions, but got {spec}")
    if spec.ndim <= rank or 0 in spec.shape[-rank:]:
        check_images(name, spec, rank)
    lengths = tuple(
        size if length is None else length
        for size, length in zip(spec.shape[-rank:], wanted, strict=True)
    )
    if min(lengths) < 0:
        raise RuntimeError(f"{name}: output_size must not be negative, but is {output_size}")
    return lengths


@planner
def _plan_adaptive_average(spec: Spec, rank: int, output_size: Any) -> Callable[[Tensor], Tensor]:
    name = f"adaptive_avg_pool{rank}d"
    lengths = _adaptive_lengths(name, spec, rank, output_size)
    if set(lengths) == {1} and (rank > 1 or spec.ndim <= 3):
        dims = tuple(range(-rank, 0))
        return lambda input: mean(input, dims, True)
    if spec.ndim > rank + 2:
        check_images(name, spec, rank)
    if not spec.dtype.is_floating_point:
        raise unsupported(name, spec)
    recipes = [(_bins, *pair) for pair in zip(spec.shape[-rank:], lengths, strict=True)]
    channels_last = rank < 3 and looks_channels_last(spec, rank)
    label = label_of("AdaptiveAvgPool", rank)
    return Resampling(name, label, MEAN, spec, lengths, recipes, channels_last)


def adaptive_avg_pool_of(rank: int) -> Callable[..., Tensor]:
    def adaptive_avg_pool(input: Tensor, output_size: Any) -> Tensor:
        """The averages of as many even windows as `output_size` says; None keeps a size."""
        return _plan_adaptive_average(input._spec, rank, as_key(output_size))(input)

    return adaptive_avg_pool


@planner
def _plan_adaptive_max(spec: Spec, rank: int, keep: int, output_size: Any) -> Resampling:
    name = f"adaptive_max_pool{rank}d"
    lengths = _adaptive_lengths(name, spec, rank, output_size)
    check_images(name, spec, rank)
    if not spec.dtype.is_floating_point:
        raise unsupported(name, spec)
    pairs = list(zip(spec.shape[-rank:], lengths, strict=True))
    taps = math.prod(min(size // (length or 1) + 2, size) for size, length in pairs)
    how, codes = _how(name, spec, rank, keep, taps)
    recipes = [(_bins, *pair) for pair in pairs]
    channels_last = rank < 3 and looks_channels_last(spec, rank)
    label = label_of("AdaptiveMaxPool", rank)
    return Resampling(name, label, how, spec, lengths, recipes, channels_last, codes)


def adaptive_max_pool_of(rank: int) -> Callable[..., Any]:
    def adaptive_max_pool(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
        """The maxima of as many even windows as `output_size` says; None keeps a size."""
        keep = _INDICES if return_indices else mode.enabled and input.requires_grad
        plan = _plan_adaptive_max(input._spec, rank, keep, as_key(output_size))
        if keep == _NOTHING:
            return plan.run(input)
        return plan.with_codes(input) if return_indices else plan.with_codes(input)[0]

    return adaptive_max_pool


def with_indices(pool: Callable[..., Any]) -> Callable[..., Any]:
    def pool_with_indices(*args: Any, return_indices: bool = True, **kwargs: Any) -> Any:
        """The maximum of each window, and its position in its channel."""
        before_flag = pool.__code__.co_argcount - 1
        return pool(*args[:before_flag], **kwargs, return_indices=True)

    return pool_with_indices


for _rank in (1, 2, 3):
    function(name=f"max_pool{_rank}d")(max_pool_of(_rank))
function(name="max_pool1d_with_indices")(with_indices(max_pool_of(1)))
function(name="adaptive_max_pool1d")(with_indices(adaptive_max_pool_of(1)))
function(name="avg_pool1d")(avg_pool_of(1))
function(name="adaptive_avg_pool1d")(adaptive_avg_pool_of(1))
