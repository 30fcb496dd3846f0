"""Sampling images at computed positions, which run from -1 to 1 across each dimension."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import rushlight
from rushlight.core.dtypes import float32
from rushlight.core.plans import Launch, planner
from rushlight.core.spec import Spec
from rushlight.core.strides import like
from rushlight.core.tensor import Tensor
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.dispatch.fusing import plan_fused, through_ops
from rushlight.engine.dispatch.registry import functional
from rushlight.engine.formulas.grid_sample import Sampler, combined
from rushlight.engine.graph.grad_mode import mode
from rushlight.engine.graph.nodes import Needs, relabelled
from rushlight.engine.graph.recording import record
from rushlight.engine.ops.layers.padding import constant_pad_nd
from rushlight.engine.ops.linalg.products import plan_packing
from rushlight.engine.ops.shape.copying import convert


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
        axes.append(rushlight.linspace(-end, end, length, dtype=theta.dtype, device=theta.device))
    places = rushlight.meshgrid(*axes, indexing="ij")[::-1]
    points = rushlight.stack([*places, rushlight.ones_like(places[0])], -1).view(1, -1, rank + 1)
    return points.expand(size[0], -1, -1).bmm(theta.mT).view(size[0], *size[2:], rank)


def _differentiably(input: Tensor, grid: Tensor, sampler: Sampler) -> Tensor:
    shape, dims = input._spec.shape, []
    coordinates = grid.flatten(1, -2).unsqueeze(1).unbind(-1)[::-1]
    for dim, (coordinate, size) in enumerate(zip(coordinates, shape[2:], strict=True), 3):
        taps = sampler.along(coordinate, size, sampler.span(size), len(coordinates))
        dims.append([(at.long() * math.prod(shape[dim:]), *rest) for at, *rest in taps])
    # Taps that fall outside read a zero, which is put after each channel.
    planes, total = constant_pad_nd(input.flatten(2), (0, 1)), input.new_zeros(())
    for offset, weight, inside in combined(dims):
        offsets = offset.where(inside, math.prod(shape[2:])).expand(-1, shape[1], -1)
        total = total.addcmul(planes.gather(2, offsets), weight)
    return total.view(*shape[:2], *grid.shape[1:-1])


@planner
def _plan_gradients(images: Spec, grid: Spec, grad: Spec, sampler: Sampler, *wanted: bool) -> Any:
    results = [each.fresh() for each, want in zip((images, grid), wanted, strict=True) if want]
    call = Call("grid_sample", results, [images, grid, grad])
    return plan_fused("grid_sample.gradients", call, [], sampler, *wanted)


def _backward(grad: Tensor, needs: Needs, input: Tensor, grid: Tensor, sampler: Sampler) -> Any:
    wanted = [need is not None for need in needs]
    if mode.enabled:
        return through_ops(partial(_differentiably, sampler=sampler), grad, needs, input, grid)
    found = _plan_gradients(input._spec, grid._spec, grad._spec, sampler, *wanted)(
        input, grid, grad
    )
    return found if all(wanted) else [found if want else None for want in wanted]


_RULES = relabelled(_backward, "GridSampler2DBackward0", "GridSampler3DBackward0")


@planner
def _plan(spec: Spec, grid: Spec, mode: str, padding_mode: str, corners: bool) -> Launch:
    if mode not in ("bilinear", "nearest", "bicubic"):
        raise ValueError(f"grid_sample: {mode!r} is not bilinear, nearest or bicubic")
    if padding_mode not in ("zeros", "border", "reflection"):
        raise ValueError(f"grid_sample: {padding_mode!r} is not zeros, border or reflection")
    rank, sampler = spec.ndim - 2, Sampler(mode, padding_mode, corners)
    alike = grid.ndim == spec.ndim and grid.dtype is spec.dtype and spec.dtype.is_floating_point
    if not (alike and rank in (2, 3) and (grid.shape[0], grid.shape[-1]) == (spec.shape[0], rank)):
        raise RuntimeError(f"grid_sample: the grid, {grid}, does not suit the input, {spec}")
    if 0 in spec.shape[2:] or (mode == "bicubic" and rank == 3):
        raise RuntimeError(f"grid_sample: can't sample {spec} with the mode {mode!r}")
    backend.device_of("grid_sample", [spec, grid])
    if spec.dtype.itemsize < 4:  # too coarse to number the pixels
        wide = _plan(like(spec, float32), like(grid, float32), *sampler)
        return lambda input, grid: convert(wide(input.float(), grid.float()), spec.dtype)
    huge = max(spec.shape[2:]) >> 24 or math.prod(spec.shape[2:]) >> 31
    if huge or not backend.offers(spec.device, "grid_sample.sample"):
        return partial(_differentiably, sampler=sampler)
    packed = [each if each.contiguous else each.fresh() for each in (spec, grid)]
    if (
        4 * math.prod(grid.shape[1:-1]) < math.prod(spec.shape[2:])
        and spec.last - spec.first < 1 << 31
    ):
        packed[0] = spec  # so few pixels are read that a copy would cost more
    sampled = spec.fresh(shape=(*spec.shape[:2], *grid.shape[1:-1]))
    launch = backend.plan("grid_sample.sample", Call("grid_sample", [sampled], packed), sampler)
    first, second = map(plan_packing, packed, (spec, grid))

    def sample(input: Tensor, grid: Tensor) -> Tensor:
        result: Tensor = launch(first(input), second(grid))
        if input._node is not None or grid._node is not None:
            record(result, _RULES[rank - 2], (input, grid), input, grid, sampler)
        return result

    return sample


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
    return _plan(input._spec, grid._spec, mode, padding_mode, bool(align_corners))(input, grid)
