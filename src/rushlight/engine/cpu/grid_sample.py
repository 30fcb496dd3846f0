"""Samples images at the positions in a grid."""

from __future__ import annotations

import math
from collections import namedtuple
from collections.abc import Iterator
from typing import Any

from rushlight.core.element_types import BOOL, I32, I64, Type
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec
from rushlight.engine.cpu.launch import bind
from rushlight.engine.cpu.task import Task
from rushlight.engine.formulas.grid_sample import Sampler, combined
from rushlight.engine.language import jit
from rushlight.engine.language.builder import target
from rushlight.engine.language.control import loop
from rushlight.engine.language.memory import Pointer, Variable, stack
from rushlight.engine.language.values import Value, constant, fma, index, select, shuffle, smaller
from rushlight.engine.runtime.program import Call

Axis = tuple[Value, Value, Value]  # coordinates, and their dimension's size and span
Sizes = namedtuple("Sizes", "channels plane points apart")
Extent = namedtuple("Extent", "size span stride")


def _axes(grid: Pointer, count: Value, dims: list[Extent]) -> list[Axis]:
    type, rank, lanes = grid.type, len(dims), target().lanes(grid.type)
    positions = grid.load(4 * lanes, count * rank)
    return [
        (shuffle(positions, range(rank - dim, rank * lanes, rank)), size.to(type), span.to(type))
        for dim, (size, span, _) in enumerate(dims, 1)
    ]


def _taps(sampler: Sampler, axes: list[Axis], dims: list[Extent]) -> list[list[Any]]:
    return [
        [
            (pixel.to(I32) * stride.to(I32), *rest)
            for pixel, *rest in sampler.along(*axis, len(dims))
        ]
        for axis, (_, _, stride) in zip(axes, dims, strict=True)
    ]


def _pixels(image: Pointer, plane: Value, taps: list[Any], paired: bool) -> Iterator[Value]:
    """What each tap reads. If `paired`, neighbours in a row come in one word, which halves the
    work of gathering."""
    if not paired:
        yield from (image.gather(offset, inside) for offset, _, inside in taps)
        return
    last = (plane - 2).to(I32)
    for pair in zip(taps[::2], taps[1::2], strict=True):
        start = smaller(
            *(select(inside, smaller(offset, last), last) for offset, _, inside in pair)
        )
        pixels = image.gather(start, constant(BOOL, 1, start.lanes), I64).bits_as(image.type)
        first, second = (shuffle(pixels, range(at, pixels.lanes, 2)) for at in (0, 1))
        for offset, _, inside in pair:
            yield select(inside, select(offset == start, first, second), 0)


def sample_kernel(task: Task, type: Type, rank: int, sampler: Sampler, paired: bool) -> None:
    """An item is a vector of one image's positions, for all its channels."""
    result, images, grid = (task.pointer(type) for _ in range(3))
    sizes, lanes = task.read(Sizes), target().lanes(type)
    dims = [task.read(Extent) for _ in range(rank)]
    vectors = (sizes.points + (lanes - 1)) // lanes
    for item in task.items():
        image, at = item // vectors, item % vectors * lanes
        count = smaller(sizes.points - at, lanes)
        axes = _axes(grid + (image * sizes.points + at) * rank, count, dims)
        taps = list(combined(_taps(sampler, axes, dims)))
        for channel in loop(sizes.channels):
            source = images + (image * sizes.apart + channel * sizes.plane)
            total, read = taps[0][1].like(0), _pixels(source, sizes.plane, taps, paired)
            for pixels, (_, weight, _) in zip(read, taps, strict=True):
                total = fma(pixels, weight, total)
            (result + ((image * sizes.channels + channel) * sizes.points + at)).store(total, count)


def gradients_kernel(
    task: Task, type: Type, rank: int, sampler: Sampler, paired: bool, *wanted: bool
) -> None:
    """An item is an image. `wanted` tells whether the images' and the grid's are results."""
    of_images, of_grid = (task.pointer(type) if each else None for each in wanted)
    images, grid, grad = (task.pointer(type) for _ in range(3))
    sizes = task.read(Sizes)
    dims, lanes = [task.read(Extent) for _ in range(rank)], target().lanes(type)
    for image in task.items():
        first, last = image * sizes.channels, (image + 1) * sizes.channels
        if of_images:
            for at in loop(first * sizes.plane, last * sizes.plane):
                of_images[at] = 0
        for at in loop(0, sizes.points, lanes):
            count, position = smaller(sizes.points - at, lanes), (image * sizes.points + at) * rank
            axes = _axes(grid + position, count, dims)
            found = _taps(sampler, axes, dims)
            taps = list(combined(found))
            pulls = [Variable(weight.like(0)) for _, weight, _ in taps]
            for channel in loop(first, last):
                given = (grad + (channel * sizes.points + at)).load(lanes, count)
                if of_images:
                    _spread(of_images + channel * sizes.plane, taps, given, count)
                if of_grid:
                    read = _pixels(images + channel * sizes.plane, sizes.plane, taps, paired)
                    for pull, pixels in zip(pulls, read, strict=True):
                        pull.value = fma(pixels, given, pull.value)
            for dim in range(rank if of_grid else 0):
                slopes = zip(found[dim], sampler.slopes(*axes[dim]), strict=True)
                tilted = [(offset, slope, inside) for (offset, _, inside), slope in slopes]
                terms = zip(pulls, combined([*found[:dim], tilted, *found[dim + 1 :]]), strict=True)
                total = pulls[0].value.like(0)
                for pull, (_, slope, inside) in terms:
                    total += select(inside, pull.value * slope, 0)
                if of_grid:
                    (of_grid + (position + (rank - 1 - dim))).store(total, count, index(rank))


def _spread(plane: Pointer, taps: list[Any], given: Value, count: Value) -> None:
    """Adds to the taps' pixels a lane at a time, since lanes may share one."""
    lanes = given.lanes
    offsets, shares = (stack(type, len(taps) * lanes) for type in (I32, plane.type))
    for tap, (offset, weight, inside) in enumerate(taps):
        (offsets + tap * lanes).store(offset)
        (shares + tap * lanes).store(select(inside, given * weight, 0))
    for lane in loop(count):
        for tap in range(len(taps)):
            plane[offsets[lane + tap * lanes]] += shares[lane + tap * lanes]


def _sizes(images: Spec, grid: Spec, sampler: Sampler) -> list[int]:
    _, channels, *sizes = images.shape
    apart, plane, *steps = images.fresh().strides if images.contiguous else images.strides
    dims = [Extent(size, sampler.span(size), step) for size, step in zip(sizes, steps, strict=True)]
    points = math.prod(grid.shape[1:-1])
    return [*Sizes(channels, plane, points, apart), *(word for dim in dims for word in dim)]


def _parameters(images: Spec, sampler: Sampler) -> tuple[Any, ...]:
    paired = images.dtype.itemsize == 4 and sampler.mode != "nearest" and images.shape[-1] > 1
    return images.dtype.element, images.ndim - 2, sampler, paired and images.contiguous


def sample(call: Call, sampler: Sampler) -> Launch:
    """The operands are the images and a contiguous grid; a channel spans under 2**31 elements."""
    images, grid = call.operands
    type, points = images.dtype.element, math.prod(grid.shape[1:-1])
    return bind(
        call,
        (sample_kernel, *_parameters(images, sampler)),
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
        (gradients_kernel, *_parameters(images, sampler), *wanted),
        _sizes(images, grid, sampler),
        items=images.shape[0],
        nanoseconds=grad.numel * 4 + images.numel * 0.1,
    )
