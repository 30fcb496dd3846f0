"""Samples images at the positions in a grid."""

from __future__ import annotations

from rushlight.compiler.builder import target
from rushlight.compiler.control import loop
from rushlight.compiler.types import I32, Type
from rushlight.compiler.values import fma, shuffle, smaller
from rushlight.kernels.cpu.task import Task
from rushlight.kernels.grids import Sampler, combined


def sample(task: Task, type: Type, rank: int, sampler: Sampler) -> None:
    """An item is a vector of one image's positions, for all its channels."""
    result, images, grid = (task.pointer(type) for _ in range(3))
    channels, plane, points = task.sizes(3)
    dims = [task.sizes(3) for _ in range(rank)]
    lanes = target().lanes(type)
    vectors = (points + (lanes - 1)) // lanes
    for item in task.items():
        image, at = item // vectors, item % vectors * lanes
        count = smaller(points - at, lanes)
        positions = (grid + (image * points + at) * rank).load(4 * lanes, count * rank)
        found = []
        for dim, (size, span, stride) in enumerate(dims):
            coordinate = shuffle(positions, range(rank - 1 - dim, rank * lanes, rank))
            along = sampler.along(coordinate, size.to(type), span.to(type))
            found.append([(pixel.to(I32) * stride.to(I32), *rest) for pixel, *rest in along])
        taps = list(combined(found))
        for channel in loop(image * channels, (image + 1) * channels):
            source, total = images + channel * plane, taps[0][1].like(0)
            for offset, weight, inside in taps:
                total = fma(source.gather(offset, inside), weight, total)
            (result + (channel * points + at)).store(total, count)
