"""Plans the sampling of images at the positions in a grid."""

from __future__ import annotations

import math
from typing import Any

from rushlight.backends import Call
from rushlight.backends.cpu.launch import bind
from rushlight.compiler import jit
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec
from rushlight.kernels.cpu import grids as kernels
from rushlight.kernels.grids import Sampler


def _sizes(images: Spec, grid: Spec, sampler: Sampler) -> list[int]:
    _, channels, *sizes = images.shape
    dims = [(size, sampler.span(size), math.prod(sizes[at:])) for at, size in enumerate(sizes, 1)]
    points = math.prod(grid.shape[1:-1])
    return [channels, math.prod(sizes), points, *(word for dim in dims for word in dim)]


def _parameters(images: Spec, sampler: Sampler) -> tuple[Any, ...]:
    paired = images.dtype.itemsize == 4 and sampler.mode != "nearest" and images.shape[-1] > 1
    return images.dtype.element, images.ndim - 2, sampler, paired


def sample(call: Call, sampler: Sampler) -> Launch:
    """The operands are the images and the grid, both contiguous; a channel is under 2**31 long."""
    images, grid = call.operands
    type, points = images.dtype.element, math.prod(grid.shape[1:-1])
    return bind(
        call,
        (kernels.sample, *_parameters(images, sampler)),
        _sizes(images, grid, sampler),
        items=images.shape[0] * -(-points // jit.host().lanes(type)),
        nanoseconds=call.results[0].numel,
    )


def gradients(call: Call, sampler: Sampler, *wanted: bool) -> Launch:
    """Also takes the result's gradient, and gives the images', the grid's or both, as `wanted`."""
    images, grid, grad = call.operands
    return bind(
        call,
        (kernels.gradients, *_parameters(images, sampler), *wanted),
        _sizes(images, grid, sampler),
        items=images.shape[0],
        nanoseconds=grad.numel * 4 + images.numel * 0.1,
    )
