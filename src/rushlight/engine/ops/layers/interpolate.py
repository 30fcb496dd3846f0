"""Interpolation to another size."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from numbers import Integral
from typing import Any

from rushlight.core import dtypes
from rushlight.core.plans import Launch, integers, planner, untraced_planner
from rushlight.core.spec import Spec
from rushlight.core.strides import looks_channels_last
from rushlight.core.tensor import Tensor
from rushlight.engine import backend
from rushlight.engine.backend import Call, device_of
from rushlight.engine.dispatch.reducing import require_kind
from rushlight.engine.dispatch.registry import FUNCTIONS, functional
from rushlight.engine.formulas.resampling import PICK, SUM
from rushlight.engine.ops.layers import pixel_shuffle as _publishes_the_shuffles  # noqa: F401
from rushlight.engine.ops.layers.pooling import adaptive_avg_pool_of
from rushlight.engine.ops.layers.resampling import Resampling, laid_out
from rushlight.engine.planning.resampling import Recipe, Taps, taps_of
from rushlight.lazy import np

_RANKS = {"linear": 1, "bilinear": 2, "bicubic": 2, "lanczos": 2, "trilinear": 3}
_VECTOR_BYTES = 32
_NEAREST = {"nearest": "Nearest", "nearest-exact": "NearestExact"}

# Positions are worked out in the tensor's own precision, `real`, as PyTorch's are. That shows in
# the weights of large images, and decides which neighbour is the nearest, after rounding to float32.


def _step(real: Any, size: int, length: int, factor: float | None, corners: bool) -> Any:
    """The distance between two outputs, in inputs."""
    if corners:
        return real(size - 1) / real(length - 1) if length > 1 else real(0)
    return real(1 / factor) if factor else real(size) / real(length)


def _nearest(exact: bool, real: Any, size: int, length: int, factor: float | None) -> Taps:
    places = (np.arange(length) + 0.5 * exact) * _step(real, size, length, factor, False)
    return taps_of(size, np.minimum(places.astype(np.float32).astype(int), size - 1)[:, None])


def _triangle(distance: Any) -> Any:
    return np.maximum(1 - distance, 0)


def _cubic(distance: Any, slope: float) -> Any:
    """Keys' kernel, whose slope at a distance of 1 is a matter of convention."""
    near = ((slope + 2) * distance - (slope + 3)) * distance**2 + 1
    far = slope * (distance - 1) * (distance - 2) ** 2
    return np.where(distance < 1, near, np.where(distance < 2, far, 0))


def _lanczos(distance: Any) -> Any:
    return np.sinc(distance) * np.sinc(distance / 3) * (distance < 3)


# For antialiasing: each mode's kernel, and how far it reaches.
_FILTERS: dict[str, tuple[Callable[[Any], Any], int]] = {
    "bilinear": (_triangle, 1),
    "bicubic": (lambda distance: _cubic(distance, -0.5), 2),
    "lanczos": (_lanczos, 3),
}


def _sampled(mode: str, real: Any, size: int, length: int, factor: Any, corners: bool) -> Taps:
    step = _step(real, size, length, factor, corners)
    cubic, shift = mode == "bicubic", 0 if corners else 0.5
    places = ((np.arange(length) + shift) * float(step) - shift).astype(real).astype(float)
    places = places if cubic else np.maximum(places, 0)
    below = np.minimum(np.floor(places), size - 1)
    offsets = np.arange(-1, 3) if cubic else np.arange(2)
    distances = abs(np.minimum(places - below, 1)[:, None] - offsets)
    inputs = np.maximum(np.minimum(below.astype(int)[:, None] + offsets, size - 1), 0)
    weights = _cubic(distances, -0.75) if cubic else _triangle(distances)
    return taps_of(size, inputs, weights)


def _filtered(mode: str, real: Any, size: int, length: int, factor: Any, corners: bool) -> Taps:
    """With the kernel widened to the distance between outputs."""
    step = _step(real, size, length, factor, corners)
    width = max(float(step), 1)
    kernel, reach = _FILTERS[mode]
    radius = width * reach
    centres = ((np.arange(length) + 0.5) * float(step)).astype(real).astype(float)[:, None]
    inputs = np.maximum(centres - radius + 0.5, 0).astype(int) + np.arange(
        2 * math.ceil(radius) + 1
    )
    valid = inputs < np.minimum((centres + radius + 0.5).astype(int), size)
    distances = abs(inputs + 0.5 - centres) / width
    weights = kernel(distances) * valid
    totals = weights.sum(1, keepdims=True)
    return taps_of(size, inputs, weights / np.where(totals, totals, 1), valid=valid)


def _in_fixed_point(build: Callable[..., Taps], *arguments: Any) -> Taps:
    """With the weights rounded to 16 bits, as image libraries have them for 8-bit pixels."""
    taps = build(*arguments)
    places = taps.outputs * taps.size + taps.inputs  # ascending, and repeated at the edges
    firsts = np.concatenate([[True], places[1:] != places[:-1]]).nonzero()[0]
    weights = np.add.reduceat(taps.marks, firsts)
    greatest = float(weights.max())
    bits = next((n for n in range(22) if greatest * 2 ** (n + 1) + 0.5 >= 1 << 15), 22)
    weights = np.trunc(weights * 2**bits + np.copysign(0.5, weights)) / 2**bits
    return taps._replace(outputs=taps.outputs[firsts], inputs=taps.inputs[firsts], marks=weights)


def _truncated(length: Any) -> int:
    """`int`, in a form that symbols can follow."""
    return math.floor(length) if length > 0 else int(length)


def _lengths(spec: Spec, size: Any, factor: Any) -> tuple[list[int], tuple[Any, ...]]:
    """The result's sizes, and each dimension's scale factor if they came from one."""
    if (size is None) == (factor is None):
        raise ValueError("interpolate: give exactly one of size and scale_factor")
    given, rank = factor if size is None else size, spec.ndim - 2
    listed = given if isinstance(given, tuple) else (given,) * rank
    if len(listed) != rank:
        raise ValueError(f"interpolate: {spec} has {rank} dimensions to resize, but got {given}")
    if size is None:
        return [_truncated(n * by) for n, by in zip(spec.shape[2:], listed, strict=True)], listed
    if not all(isinstance(length, Integral) for length in listed):
        raise TypeError(f"interpolate: size must be made of integers, but is {size}")
    return [*integers(listed)], (None,) * rank


def _check_mode(spec: Spec, mode: str, corners: bool | None, antialias: bool) -> None:
    if corners is not None and mode in ("area", *_NEAREST):
        raise ValueError(f"interpolate: align_corners has no meaning for the mode {mode!r}")
    rank = spec.ndim - 2
    if antialias and not rank == _RANKS.get(mode) == 2:
        raise ValueError(
            "interpolate: antialias is for bilinear, bicubic and lanczos resizing of 4 dimensions"
        )
    if mode == "lanczos" and rank == 2 and (corners or not antialias):
        raise ValueError("interpolate: the mode 'lanczos' needs antialias, and no align_corners")
    if not 1 <= rank <= 3 or (mode not in ("area", *_NEAREST) and _RANKS.get(mode) != rank):
        raise NotImplementedError(
            f"interpolate: can't resize {spec} with the mode {mode!r}; it takes 3 to 5 dimensions "
            "with nearest, nearest-exact or area, 3 with linear, 4 with bilinear, bicubic or "
            "lanczos, and 5 with trilinear"
        )


def _has_long_rows(spec: Spec, length: int, last: bool) -> bool:
    """Whether each row is one run of bytes, and at least a vector long before and after.

    The first pass, if there is one, can separate channels that lie side by side.
    """
    (_, depth, _, width), step = spec.shape, spec.strides[3]
    is_interleaved = step == depth and (depth == 1 or spec.strides[1] == 1)
    is_run = is_interleaved if last else step == 1 or (is_interleaved and length != width)
    return is_run and min(width, length) * (depth if last else 1) >= _VECTOR_BYTES


@untraced_planner  # crops of ever new sizes still repeat their second pass
def _pass(routine: str, call: Call, recipe: tuple[Any, ...], last: bool) -> Launch:
    return backend.plan(routine, call, (_in_fixed_point, *recipe), last)


@planner
def _pixel_calls(spec: Spec, height: int, width: int, widens: bool, last: bool) -> tuple[Call, ...]:
    """For the two routines of `resize_pixels`; none if they can't do the work."""
    if not (
        _has_long_rows(spec, width, last) and backend.offers(spec.device, "resize_pixels.down")
    ):
        return ()
    wide = laid_out(spec, (*spec.shape[:3], width), last) if widens else spec
    result = laid_out(spec, (*spec.shape[:2], height, width), last)
    return Call("interpolate", (wide,), (spec,)), Call("interpolate", (result,), (wide,))


def _in_passes(spec: Spec, lengths: list[int], recipes: list[Any], last: bool) -> Any:
    """Pixels are resized along their rows, rounded, and then resized along their columns."""
    rows, columns = recipes
    if (rows or columns) and (
        calls := _pixel_calls(spec, lengths[0], lengths[1], bool(columns), last)
    ):
        first = columns and _pass("resize_pixels.across", calls[0], columns, last)
        second = rows and _pass("resize_pixels.down", calls[1], rows, last)
        return (lambda input: second(first(input))) if first and second else first or second
    rows, columns = (recipe and (_in_fixed_point, *recipe) for recipe in recipes)
    sizes = [spec.shape[2], lengths[1]]
    across = Resampling("interpolate", "", SUM, spec, sizes, [None, columns], last)
    between = laid_out(spec, across.shapes[1], last)
    down = Resampling("interpolate", "", SUM, between, lengths, [rows, None], last)
    return lambda input: down.run(across.run(input))


@planner
def _checked(
    spec: Spec, size: Any, factor: Any, mode: str, corners: Any, recompute: Any, antialias: bool
) -> tuple[list[int], list[Recipe], bool]:
    """The result's sizes, each dimension's recipe, and whether the channels lie last."""
    device_of("interpolate", [spec])
    lengths, factors = _lengths(spec, size, factor)
    _check_mode(spec, mode, corners, antialias)
    if recompute and size is not None:
        raise ValueError("interpolate: recompute_scale_factor needs a scale_factor, not a size")
    rank = len(lengths)
    if mode == "area":
        return lengths, [], False
    if min(*lengths, *spec.shape[1:]) <= 0:
        raise RuntimeError(f"interpolate: can't resize {spec} to {lengths}; sizes must be positive")
    pixels = spec.dtype is dtypes.uint8 and (rank == 2 or mode in _NEAREST)
    require_kind(f"interpolate(mode={mode!r})", spec.dtype, "u" if pixels else "f")
    real = np.float64 if spec.dtype is dtypes.float64 or (pixels and mode in _RANKS) else np.float32
    last = rank > 1 and looks_channels_last(spec, rank)
    # For these inputs PyTorch finds the nearest in float32, and with "nearest" it disregards a
    # factor that leaves a size as it is, or doubles it.
    by_pixels = (last and spec.shape[1] > 3) or (rank == 2 and sum(lengths) <= 128)
    by_sizes = by_pixels and mode == "nearest"
    real = np.float32 if by_pixels and mode in _NEAREST else real
    recipes: list[Any] = []
    for old, new, by in zip(spec.shape[2:], lengths, factors, strict=True):
        by = None if recompute or (by_sizes and new in (old, 2 * old)) else by
        if mode in _NEAREST:
            recipes.append((_nearest, mode != "nearest", real, old, new, by))
        elif old == new and (mode != "bicubic" or antialias or pixels):
            recipes.append(None)
        else:
            build = _filtered if antialias else _sampled
            recipes.append((build, mode, real, old, new, by, corners))
    return lengths, recipes, last


@untraced_planner
def _plan(
    spec: Spec, size: Any, factor: Any, mode: str, corners: Any, recompute: Any, antialias: bool
) -> Callable[[Tensor], Tensor]:
    lengths, recipes, last = _checked(spec, size, factor, mode, corners, recompute, antialias)
    rank = len(lengths)
    if mode == "area":
        pool = adaptive_avg_pool_of(rank)
        return lambda input: pool(input, lengths)
    if spec.dtype is dtypes.uint8 and mode in _RANKS:
        return _in_passes(spec, lengths, recipes, last)
    label = f"Upsample{_NEAREST.get(mode, mode.title())}{rank}D{'Aa' * antialias}Backward0"
    how = PICK if mode in _NEAREST else SUM
    return Resampling("interpolate", label, how, spec, lengths, recipes, last)


def _as_key(given: Any) -> Any:
    if isinstance(given, (tuple, list)):
        return tuple([each.item() if isinstance(each, Tensor) else each for each in given])
    return _as_key(given.tolist()) if hasattr(given, "tolist") else given


@functional
def interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize the dimensions after the batch and the channels, to `size` or by `scale_factor`."""
    options = mode, align_corners, recompute_scale_factor, antialias
    return _plan(input._spec, _as_key(size), _as_key(scale_factor), *options)(input)


def _superseded(name: str, *arguments: Any) -> Tensor:
    warnings.warn(f"nn.functional.{name} is deprecated; use interpolate", stacklevel=3)
    return interpolate(*arguments)


@functional
def upsample(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """The former name of `interpolate`."""
    return _superseded("upsample", input, size, scale_factor, mode, align_corners)


@functional
def upsample_nearest(input: Tensor, size: Any = None, scale_factor: Any = None) -> Tensor:
    """The former name of `interpolate` with its default mode."""
    return _superseded("upsample_nearest", input, size, scale_factor)


@functional
def upsample_bilinear(input: Tensor, size: Any = None, scale_factor: Any = None) -> Tensor:
    """The former name of bilinear `interpolate` with aligned corners."""
    return _superseded("upsample_bilinear", input, size, scale_factor, "bilinear", True)


pixel_shuffle = FUNCTIONS["pixel_shuffle"]
pixel_unshuffle = FUNCTIONS["pixel_unshuffle"]
channel_shuffle = FUNCTIONS["channel_shuffle"]
native_channel_shuffle = FUNCTIONS["native_channel_shuffle"]
