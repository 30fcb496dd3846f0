"""Plans the sampling of images at the positions in a grid."""

from __future__ import annotations

import math

from rushlight.backends import Call
from rushlight.backends.cpu.launch import bind
from rushlight.compiler import jit
from rushlight.core.plans import Launch
from rushlight.kernels.cpu import grids as kernels
from rushlight.kernels.grids import Sampler


def sample(call: Call, sampler: Sampler) -> Launch:
    """The operands are the images and the grid, both contiguous; a channel is under 2**31 long."""
    (result,), (images, _) = call.results, call.operands
    type, (batch, channels, *sizes) = images.dtype.element, images.shape
    points = math.prod(result.shape[2:])
    dims = [(size, sampler.span(size), math.prod(sizes[at:])) for at, size in enumerate(sizes, 1)]
    return bind(
        call,
        (kernels.sample, type, len(sizes), sampler),
        [channels, math.prod(sizes), points, *(word for dim in dims for word in dim)],
        items=batch * -(-points // jit.host().lanes(type)),
        nanoseconds=result.numel,
    )
