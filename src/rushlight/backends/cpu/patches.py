"""Plans `fold`."""

from __future__ import annotations

from rushlight.backends import Call
from rushlight.backends.cpu.launch import bind
from rushlight.compiler.jit import host
from rushlight.core.plans import Launch
from rushlight.core.shapes import Shape
from rushlight.core.sliding import Sliding
from rushlight.kernels.cpu import patches as kernels

_SHORTEST_VECTOR = 6  # windows in a row


def fold(call: Call, kernel: Shape, sliding: Sliding) -> Launch:
    """From contiguous columns to contiguous images, of real floats."""
    (images,), (columns,) = call.results, call.operands
    (height, width), type = images.shape[-2:], images.dtype.element
    counts, taps = sliding.positions((height, width), kernel), []
    for dim, (size, pitch) in enumerate(((height, width), (width, 1))):
        step = sliding.stride[dim]
        for tap in range(kernel[dim]):
            pixel = tap * sliding.dilation[dim] - sliding.padding[dim]
            first, last = max(-(pixel // step), 0), min(-((pixel - size) // step), counts[dim])
            taps += [first, max(first, last), pixel * pitch]
    down, along = sliding.stride
    lanes = host().lanes(type) if along == 1 and counts[1] >= _SHORTEST_VECTOR else 1
    return bind(
        call,
        (kernels.fold, type, lanes),
        [height * width, counts[0] * counts[1], counts[1], down * width, along, *kernel, *taps],
        items=images.numel // (height * width),
        nanoseconds=columns.numel * (0.6 if lanes == 1 else 0.15) + images.numel * 0.05,
    )
