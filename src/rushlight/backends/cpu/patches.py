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
    """From contiguous columns to contiguous images, of floats or complex numbers."""
    (images,), (columns,) = call.results, call.operands
    (height, width), type = images.shape[-2:], images.dtype.element
    parts = 1 + images.dtype.is_complex
    counts, taps = sliding.positions((height, width), kernel), []
    for dim, (size, pitch) in enumerate(((height, width), (width, 1))):
        step = sliding.stride[dim]
        for tap in range(kernel[dim]):
            pixel = tap * sliding.dilation[dim] - sliding.padding[dim]
            first, last = max(-(pixel // step), 0), min(-((pixel - size) // step), counts[dim])
            scale = parts if dim else 1
            taps += [first * scale, max(first, last) * scale, pixel * pitch * parts]
    down, along = sliding.stride
    is_long = along == 1 and counts[1] * parts >= _SHORTEST_VECTOR
    lanes, run = (host().lanes(type), 1) if is_long else (1, parts)
    sizes = [height * width, counts[0] * counts[1], counts[1], down * width]
    return bind(
        call,
        (kernels.fold, type, lanes, run),
        [*(size * parts for size in sizes), along, *kernel, *taps],
        items=images.numel // (height * width),
        nanoseconds=parts * (columns.numel * (0.15 if is_long else 0.6) + images.numel * 0.05),
    )
