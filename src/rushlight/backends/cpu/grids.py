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
    apart, plane, *steps = images.fresh().strides if images.contiguous else images.strides
    dims = [(size, sampler.span(size), step) for size, step in zip(sizes, steps, strict=True)]
    points = math.prod(grid.shape[1:-1])
    return [channels, plane, points, *(word for dim in dims for word in dim), apart]


def _parameters(images: Spec, sampler: Sampler) -> tuple[Any, ...]:
    paired = images.dtype.itemsize == 4 and sampler.mode != "nearest" and images.shape[-1] > 1
    return images.dtype.element, images.ndim - 2, sampler, paired and images.contiguous


def sample(call: Call, sampler: Sampler) -> Launch:
    """The operands are the images and a contiguous grid; a channel spans under 2**31 elements."""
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
    """Also takes the result's gradient, and gives the images', the grid's or both, as `wanted`.

    The images are contiguous.
    """
    images, grid, grad = call.operands
    return bind(
        call,
        (kernels.gradients, *_parameters(images, sampler), *wanted),
        _sizes(images, grid, sampler),
        items=images.shape[0],
        nanoseconds=grad.numel * 4 + images.numel * 0.1,
    )
