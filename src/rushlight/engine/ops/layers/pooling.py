"""Maxima and averages over sliding or adaptive windows, for any number of dimensions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache
from sys import intern
from typing import Any

from rushlight.core import dtypes
from rushlight.core.plans import planner, untraced_planner
from rushlight.core.shapes import Shape
from rushlight.core.spec import Spec
from rushlight.core.strides import looks_channels_last
from rushlight.core.tensor import Tensor
from rushlight.engine.dispatch.reducing import require_kind
from rushlight.engine.dispatch.registry import function
from rushlight.engine.formulas.resampling import ARGMAX, MAX, MEAN
from rushlight.engine.graph.grad_mode import mode
from rushlight.engine.graph.recording import flat
from rushlight.engine.ops.creation.ranges import arange
from rushlight.engine.ops.layers.padding import constant_pad_nd
from rushlight.engine.ops.layers.resampling import (
    Resampling,
    Sizes,
    as_key,
    check_images,
    per_dim,
)
from rushlight.engine.ops.reductions.sums import mean
from rushlight.engine.planning.resampling import Taps, taps_of
from rushlight.lazy import np

# What a maximum keeps of where it was found.
_NOTHING, _CODES, _INDICES = range(3)
_BLOCK_TAPS = 1 << 14
Pool = Callable[..., Any]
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


@planner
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


@cache
def label_of(stem: str, rank: int, suffix: str = "") -> str:
    return "SqueezeBackward1" if rank == 1 else f"{stem}{rank}D{suffix}Backward0"


def _in_blocks(input: Tensor, window: Window, fill: float, pool: Pool) -> tuple[Any, int]:
    """Pool a long signal as overlapping blocks, which share a small table; also their distance.

    `pool` takes the blocks and a window without padding.
    """
    size, length, kernel, stride, padding, dilation = window
    each = max(_BLOCK_TAPS // kernel, 1)
    step, span = each * stride, (each - 1) * stride + (kernel - 1) * dilation + 1
    needed = (length - 1) // each * step + span
    blocks = constant_pad_nd(input, (padding, needed - padding - size), fill).unfold(-1, span, step)
    return pool(blocks.flatten(0, -2).unsqueeze(1), (span, each, kernel, stride, 0, dilation)), step


def _is_long(windows: list[Window]) -> bool:
    _, length, kernel, *_ = windows[0]
    return len(windows) == 1 and length > 1 and length * kernel > 16 * _BLOCK_TAPS


def _joined(blocks: Tensor, input: Tensor, length: int) -> Tensor:
    return blocks.reshape(*input._spec.shape[:-1], -1)[..., :length].contiguous()


def _long_max(input: Tensor, window: Window, keep: int) -> Any:
    def pool(blocks: Tensor, inner: Window) -> Any:
        return _plan_max(blocks._spec, 1, keep, False, *inner[2:])(blocks)

    size, length, _, _, padding, _ = window
    found, step = _in_blocks(input, window, input._spec.dtype.element.lowest, pool)
    if keep != _INDICES:
        return _joined(found, input, length)
    values, indices = found
    indices = indices.view(*input._spec.shape[:-1], -1, indices._spec.shape[-1])
    starts = arange(indices._spec.shape[-2], device=input._spec.device) * step - padding
    indices = (indices + starts.unsqueeze(1)).clamp(0, size - 1)
    return _joined(values, input, length), _joined(indices, input, length)


def _long_average(input: Tensor, window: Window, with_padding: bool, divisor: Any) -> Tensor:
    def pool(blocks: Tensor, inner: Window) -> Any:
        return _plan_average(blocks._spec, 1, False, True, 1, *inner[2:5])(blocks)

    size, length, kernel, stride, padding, _ = window
    wide = input.to(dtypes.widened(input._spec.dtype))
    sums = _joined(_in_blocks(wide, window, 0, pool)[0], input, length)
    starts = arange(length, device=input._spec.device) * stride - padding
    margin = padding if with_padding else 0
    counts = (starts + kernel).clamp(max=size + margin) - starts.clamp(min=-margin)
    rounding = None if sums.is_floating_point() else "trunc"
    return sums.div(divisor or counts, rounding_mode=rounding).to(input._spec.dtype)


def _global_max(input: Tensor, rank: int, keep: int) -> Tensor:
    planes, shape = input.flatten(-rank), (*input._spec.shape[:-rank], *[1] * rank)
    return (planes.amax(-1) if keep == _NOTHING else planes.max(-1)[0]).view(shape)


def _maxima(
    name: str, label: str, spec: Spec, keep: int, spans: Sequence[int], *layout: Any
) -> Pool:
    """`spans` bounds each dimension's taps, and `layout` is the rest of a Resampling's arguments."""
    if keep == _NOTHING:
        return Resampling(name, label, MAX, spec, *layout).run
    if math.prod(spec.shape[-len(spans) :]) >> 31:
        raise RuntimeError(f"{name}: a channel of {spec} has more than 2**31 elements")
    compact = dtypes.uint8 if math.prod(spans) < 256 else dtypes.int32
    codes = dtypes.int64 if keep == _INDICES else compact
    run = Resampling(name, label, ARGMAX, spec, *layout, codes=codes).with_codes
    return run if keep == _INDICES else lambda input: run(input)[0]


def _reduces_well(spec: Spec, rank: int, keep: int) -> bool:
    """Whether to leave a window that is the whole plane to a reduction, which runs along it."""
    return keep != _INDICES and spec.contiguous and math.prod(spec.shape[-rank:]) >= 32


@untraced_planner
def _plan_max(spec: Spec, rank: int, keep: int, ceil_mode: bool, *sizes: Any) -> Pool:
    name = intern(f"max_pool{rank}d")
    windows = _windows(name, spec, rank, ceil_mode, *sizes)
    require_kind(name, spec.dtype, "uif")
    sizes, lengths, kernels, _, paddings, dilations = zip(*windows, strict=True)
    whole = sizes == kernels and not any(paddings) and max(dilations) == 1
    if whole and _reduces_well(spec, rank, keep):
        return lambda input: _global_max(input, rank, keep)
    if _is_long(windows) and spec.numel:
        return lambda input: _long_max(input, windows[0], keep)
    return _maxima(
        name,
        label_of("MaxPool", rank, "WithIndices"),
        spec,
        keep,
        kernels,
        lengths,
        [(_sliding, window) for window in windows],
        looks_channels_last(spec, rank) and (rank > 1 or keep != _NOTHING),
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
        tracked = input._node is not None and mode.enabled and input.requires_grad
        keep = _INDICES if return_indices else _CODES if tracked else _NOTHING
        result = _plan_max(input._spec, rank, keep, ceil_mode, *sizes)(input)
        return flat(result) if tracked else result

    return max_pool


@untraced_planner
def _plan_average(
    spec: Spec, rank: int, ceil_mode: bool, with_padding: bool, divisor: Any, *sizes: Any
) -> Pool:
    name = intern(f"avg_pool{rank}d")
    windows = _windows(name, spec, rank, ceil_mode, *sizes, 1)
    if divisor == 0:
        raise RuntimeError(f"{name}: divisor_override must not be zero")
    if rank == 3 and any(window[0] < window[2] for window in windows):
        raise RuntimeError(f"{name}: the input, {spec}, is smaller than the kernel, {sizes[0]}")
    require_kind(name, spec.dtype, "i" if spec.dtype is dtypes.int64 else "f")
    if _is_long(windows) and spec.numel:
        return lambda input: _long_average(input, windows[0], with_padding, divisor)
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
        result = _plan_average(input._spec, rank, *options, *sizes)(input)
        return result if input._node is None else flat(result)

    return avg_pool


@planner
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
    name = intern(f"adaptive_avg_pool{rank}d")
    lengths = _adaptive_lengths(name, spec, rank, output_size)
    if lengths == (1,) * rank and (rank > 1 or spec.ndim <= 3):
        dims = tuple(range(-rank, 0))
        return lambda input: mean(input, dims, True)
    if spec.ndim > rank + 2:
        check_images(name, spec, rank)
    require_kind(name, spec.dtype, "f")
    recipes = [(_bins, *pair) for pair in zip(spec.shape[-rank:], lengths, strict=True)]
    channels_last = rank < 3 and looks_channels_last(spec, rank)
    label = label_of("AdaptiveAvgPool", rank)
    return Resampling(name, label, MEAN, spec, lengths, recipes, channels_last)


def adaptive_avg_pool_of(rank: int) -> Callable[..., Tensor]:
    def adaptive_avg_pool(input: Tensor, output_size: Any) -> Tensor:
        """The averages of as many even windows as `output_size` says; None keeps a size."""
        result = _plan_adaptive_average(input._spec, rank, as_key(output_size))(input)
        is_plain = input._node is None or max(result._spec.shape[-rank:]) == 1  # a mere mean
        return result if is_plain else flat(result)

    return adaptive_avg_pool


@planner
def _plan_adaptive_max(spec: Spec, rank: int, keep: int, output_size: Any) -> Pool:
    name = intern(f"adaptive_max_pool{rank}d")
    lengths = _adaptive_lengths(name, spec, rank, output_size)
    check_images(name, spec, rank)
    require_kind(name, spec.dtype, "f")
    pairs = list(zip(spec.shape[-rank:], lengths, strict=True))
    if lengths == (1,) * rank and _reduces_well(spec, rank, keep):
        return lambda input: _global_max(input, rank, keep)
    spans = [min(size // (length or 1) + 2, size) for size, length in pairs]
    recipes = [(_bins, *pair) for pair in pairs]
    channels_last = rank < 3 and looks_channels_last(spec, rank)
    label = label_of("AdaptiveMaxPool", rank)
    return _maxima(name, label, spec, keep, spans, lengths, recipes, channels_last)


def adaptive_max_pool_of(rank: int) -> Callable[..., Any]:
    def adaptive_max_pool(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
        """The maxima of as many even windows as `output_size` says; None keeps a size."""
        tracked = mode.enabled and input.requires_grad
        keep = _INDICES if return_indices else _CODES if tracked else _NOTHING
        result = _plan_adaptive_max(input._spec, rank, keep, as_key(output_size))(input)
        return flat(result) if tracked else result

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
