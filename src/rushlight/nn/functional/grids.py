"""Sampling images at computed positions, which run from -1 to 1 across each dimension."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from itertools import product

import rushlight
from rushlight.core.tensor import Tensor
from rushlight.ops.registry import public

_CUBIC_SLOPE = -0.75


def _corners(name: str, align_corners: bool | None) -> bool:
    if align_corners is None:
        warnings.warn(f"{name}: align_corners was not given, and defaults to False", stacklevel=4)
    return bool(align_corners)


@public
def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """For `grid_sample`: each pixel of a batch of shape `size`, moved by its matrix in `theta`."""
    corners, rank = _corners("affine_grid", align_corners), len(size) - 2
    if rank not in (2, 3):
        raise NotImplementedError(f"affine_grid: size must have 4 or 5 entries, but is {size}")
    if not theta.is_floating_point() or theta.shape[1:] != (rank, rank + 1) or min(size) <= 0:
        raise ValueError(
            f"affine_grid: expected floating point matrices of {rank} by {rank + 1} and positive "
            f"sizes, but got {theta._spec} and {size}"
        )
    axes = []
    for length in size[2:]:
        end = (1 if corners else 1 - 1 / length) if length > 1 else 0
        axes.append(rushlight.linspace(-end, end, length, dtype=theta.dtype, device=theta.device))
    places = rushlight.meshgrid(*axes, indexing="ij")[::-1]
    points = rushlight.stack([*places, rushlight.ones_like(places[0])], -1).view(1, -1, rank + 1)
    return points.expand(size[0], -1, -1).bmm(theta.mT).view(size[0], *size[2:], rank)


def _confined(places: Tensor, size: int, padding_mode: str, corners: bool) -> Tensor:
    if padding_mode == "zeros":
        return places
    if padding_mode == "reflection":
        low, span = (0, size - 1) if corners else (-0.5, size)
        distance = (places - low).abs()
        beyond = distance.fmod(span or 1)
        even = (distance / (span or 1)).floor() % 2 == 0
        places = beyond.where(even, span - beyond) + low
    inside = (places > 0) & (places < size - 1)
    return places.where(inside, places.detach().nan_to_num(0).clamp(0, size - 1))


def _taps(
    grid: Tensor, size: int, mode: str, padding_mode: str, corners: bool
) -> list[tuple[Tensor, Tensor]]:
    """The pixels that one coordinate draws on, each with its weight; outside, that is zero."""
    places = (grid + 1) * ((size - 1) / 2) if corners else (grid + 1) * (size / 2) - 0.5
    if mode != "bicubic":
        places = _confined(places, size, padding_mode, corners)
    first = places.detach().round() if mode == "nearest" else places.detach().floor()
    part = places - first
    if mode == "nearest":
        taps = [(first, part * 0 + 1)]
    elif mode == "bilinear":
        taps = [(first, 1 - part), (first + 1, part)]
    else:
        slope, sides = _CUBIC_SLOPE, (part, 1 - part)
        near = [((slope + 2) * side - (slope + 3)) * side * side + 1 for side in sides]
        far = [slope * side * (side - 1) * (side - 1) for side in sides]
        taps = [
            (_confined(first + offset, size, padding_mode, corners), weight)
            for offset, weight in enumerate((far[0], *near, far[1]), -1)
        ]
    found = []
    for pixel, weight in taps:
        inside = (pixel >= 0) & (pixel < size)
        found.append((pixel.where(inside, 0).long(), weight.where(inside, 0)))
    return found


@public
def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """The input's values at the positions in `grid`, whose last dimension holds x, y and maybe z."""
    if mode not in ("bilinear", "nearest", "bicubic"):
        raise ValueError(f"grid_sample: {mode!r} is not bilinear, nearest or bicubic")
    if padding_mode not in ("zeros", "border", "reflection"):
        raise ValueError(f"grid_sample: {padding_mode!r} is not zeros, border or reflection")
    corners, spec, rank = _corners("grid_sample", align_corners), input._spec, input.ndim - 2
    alike = grid.ndim == spec.ndim and grid.dtype is spec.dtype and spec.dtype.is_floating_point
    if not (alike and rank in (2, 3) and (len(grid), grid.shape[-1]) == (len(input), rank)):
        raise RuntimeError(f"grid_sample: the grid, {grid._spec}, does not suit the input, {spec}")
    if 0 in spec.shape[2:] or (mode == "bicubic" and rank == 3):
        raise RuntimeError(f"grid_sample: can't sample {spec} with the mode {mode!r}")
    if spec.dtype.itemsize < 4:  # too coarse to number the pixels
        return grid_sample(input.float(), grid.float(), mode, padding_mode, corners).to(spec.dtype)
    coordinates = grid.flatten(1, -2).unsqueeze(1).unbind(-1)[::-1]
    dims = []
    for dim, (coordinate, size) in enumerate(zip(coordinates, spec.shape[2:], strict=True), 3):
        stride = math.prod(spec.shape[dim:])
        taps = _taps(coordinate, size, mode, padding_mode, corners)
        dims.append([(pixel * stride, weight) for pixel, weight in taps])
    planes, total = input.flatten(2), None
    for (offset, weight), *others in product(*dims):
        for further, factor in others:
            offset, weight = offset + further, weight * factor
        values = planes.gather(2, offset.expand(-1, spec.shape[1], -1))
        total = values * weight if total is None else total.addcmul(values, weight)
    assert total is not None
    return total.view(*spec.shape[:2], *grid.shape[1:-1])
