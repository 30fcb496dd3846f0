"""Sampling images at computed positions, which run from -1 to 1 across each dimension."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from typing import Any

from rushlight.core.plans import Launch, planner
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.dispatch.fused import Fused, method_planner, plan_copying, plan_fused
from rushlight.engine.dispatch.registry import FUNCTIONS, functional
from rushlight.engine.formulas.grid_sample import Sampler, combined
from rushlight.engine.graph.nodes import Needs
from rushlight.engine.ops.creation.ranges import linspace
from rushlight.engine.ops.layers.padding import constant_pad_nd
from rushlight.engine.ops.shape.copying import convert
from rushlight.engine.ops.shape.joining import stack


def _corners(name: str, align_corners: bool | None) -> bool:
    if align_corners is None:
        warnings.warn(f"{name}: align_corners was not given, and defaults to False", stacklevel=4)
    return bool(align_corners)


@functional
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
        axes.append(linspace(-end, end, length, dtype=theta.dtype, device=theta.device))
    places = FUNCTIONS["meshgrid"](*axes, indexing="ij")[::-1]
    points = stack([*places, places[0].new_ones(size[2:])], -1).view(1, -1, rank + 1)
    return points.expand(size[0], -1, -1).bmm(theta.mT).view(size[0], *size[2:], rank)


@planner
class _Sampling(Fused):
    inputs = slice(2)

    def __init__(self, spec: Spec, grid: Spec, mode: str, padding_mode: str, corners: bool) -> None:
        if mode not in ("bilinear", "nearest", "bicubic"):
            raise ValueError(f"grid_sample: {mode!r} is not bilinear, nearest or bicubic")
        if padding_mode not in ("zeros", "border", "reflection"):
            raise ValueError(f"grid_sample: {padding_mode!r} is not zeros, border or reflection")
        rank, sampler = spec.ndim - 2, Sampler(mode, padding_mode, corners)
        alike = grid.ndim == spec.ndim and grid.dtype is spec.dtype and spec.dtype.is_floating_point
        if not (
            alike and rank in (2, 3) and (grid.shape[0], grid.shape[-1]) == (spec.shape[0], rank)
        ):
            raise RuntimeError(f"grid_sample: the grid, {grid}, does not suit the input, {spec}")
        if 0 in spec.shape[2:] or (mode == "bicubic" and rank == 3):
            raise RuntimeError(f"grid_sample: can't sample {spec} with the mode {mode!r}")
        backend.device_of("grid_sample", [spec, grid])
        self.label, self.sampler = f"GridSampler{rank}DBackward0", sampler
        pixels, points = math.prod(spec.shape[2:]), grid.shape[1:-1]
        if spec.dtype.itemsize < 4 or max(spec.shape[2:]) >> 24 or pixels >> 31:
            return
        # Where few pixels are read, a contiguous copy would cost more than it saves.
        reads_few = 4 * math.prod(points) < pixels and spec.last - spec.first < 1 << 31
        call = Call("grid_sample", [spec.fresh(shape=spec.shape[:2] + points)], [spec, grid])
        self.launch = plan_fused("grid_sample.sample", call, sampler, layouts=[spec] * reads_few)

    def composed(self, input: Tensor, grid: Tensor) -> Tensor:
        shape, dims = input._spec.shape, []
        coordinates = grid.flatten(1, -2).unsqueeze(1).unbind(-1)[::-1]
        for dim, (coordinate, size) in enumerate(zip(coordinates, shape[2:], strict=True), 3):
            taps = self.sampler.along(coordinate, size, self.sampler.span(size), len(coordinates))
            dims.append([(at.long() * math.prod(shape[dim:]), *rest) for at, *rest in taps])
        # Taps that fall outside read a zero, which is put after each channel.
        planes, total = constant_pad_nd(input.flatten(2), (0, 1)), input.new_zeros(())
        for offset, weight, inside in combined(dims):
            offsets = offset.where(inside, math.prod(shape[2:])).expand(-1, shape[1], -1)
            total = total.addcmul(planes.gather(2, offsets), weight)
        return total.view(*shape[:2], *grid.shape[1:-1])

    @method_planner
    def _plan_backward(self, images: Spec, grid: Spec, grad: Spec, *wanted: bool) -> Launch:
        results = [each.fresh() for each, want in zip((images, grid), wanted, strict=True) if want]
        call = Call("grid_sample", results, [images, grid, grad])
        return plan_copying("grid_sample.gradients", call, self.sampler, *wanted)

    def gradients(self, grad: Tensor, needs: Needs, input: Tensor, grid: Tensor) -> Any:
        wanted = [need is not None for need in needs]
        found = self._plan_backward(input._spec, grid._spec, grad._spec, *wanted)(input, grid, grad)
        return found if all(wanted) else [found if want else None for want in wanted]


@functional
def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """The input's values at the positions in `grid`, whose last dimension holds x, y and maybe z."""
    if align_corners is None:
        _corners("grid_sample", None)
    options = mode, padding_mode, bool(align_corners)
    layer = _Sampling(input._spec, grid._spec, *options)
    if (dtype := input._spec.dtype).itemsize < 4:  # too coarse to number the pixels
        input, grid = input.float(), grid.float()
        return convert(_Sampling(input._spec, grid._spec, *options).apply(input, grid), dtype)
    return layer.apply(input, grid)
