"""Pools regions of interest. A region is its image's number, then its left, top, right and bottom.

A bin's mean is separable: each axis has a short list of taps, and the bin sums their products.
"""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Callable, Iterator
from typing import NoReturn

from rushlight.core.element_types import F32, I32, I64, Type
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec
from rushlight.engine.cpu.index.kernels import outside
from rushlight.engine.cpu.launch import bind
from rushlight.engine.cpu.task import Task
from rushlight.engine.formulas.maths import ceil, floor
from rushlight.engine.formulas.regions import Binning
from rushlight.engine.language import jit
from rushlight.engine.language.control import loop, when
from rushlight.engine.language.memory import Pointer, Variable
from rushlight.engine.language.values import (
    Value,
    constant,
    fma,
    intrinsic,
    larger,
    select,
    smaller,
)
from rushlight.engine.runtime.program import Call

# `image`, `channel` and `bin` are strides in the images; `channels` is the pooled tensor's count.
Sizes = namedtuple("Sizes", "images regions channels samples image channel bin")
Extent = namedtuple("Extent", "size stride bins")
Refusal = Callable[..., NoReturn]
_FLOAT32_MAX = (2 - 2.0**-23) * 2.0**127


def _clamped(value: Value, last: Value) -> Value:
    return smaller(larger(value, 0), last)


def _pixels_of(bin: Value, ends: list[Value], bins: Value, last: Value, extra: int) -> list[Value]:
    """Where a bin of whole pixels starts and stops. `extra` is 1 if a region includes its end."""
    type = ends[0].type
    start, end = (intrinsic("round", each).to(I64) for each in ends)
    width = larger(end - start + extra, 1).to(type) / bins.to(type)
    edges = floor(bin.to(type) * width), ceil((bin + 1).to(type) * width)
    return [_clamped(edge.to(I64) + start, last) for edge in edges]


class _Axis:
    """For each bin of the current region, the offsets of the pixels it reads and their weights."""

    def __init__(self, task: Task, type: Type) -> None:
        self.size, self.stride, self.bins = task.read(Extent)
        self.starts = task.scratch(I64, self.bins + 1)
        self.offsets = task.scratch(I64, self.bins * self.size)
        self.weights = task.scratch(type, self.bins * self.size)

    def taps(self, bin: Value) -> Iterator[tuple[Value, Value]]:
        for at in loop(self.starts[bin], self.starts[bin + 1]):
            yield self.offsets[at], self.weights[at]

    def _each_bin(self) -> Iterator[Value]:
        self.starts[0] = 0
        for bin in loop(self.bins):
            self.starts[bin + 1] = self.starts[bin]
            yield bin

    def _append(self, bin: Value, offset: Value, weight: Value) -> None:
        end = self.starts[bin + 1]
        self.offsets[end], self.weights[end] = offset, weight
        self.starts[bin + 1] = end + 1

    def _merge(self, bin: Value, pixel: Value, weight: Value) -> None:
        """A pixel has one tap in a bin, which saves work and bounds the lists."""
        offset, found = pixel * self.stride, Variable(0)
        for at in loop(self.starts[bin], self.starts[bin + 1]):
            with when(self.offsets[at] == offset):
                self.weights[at] += weight
                found.value = 1
        with when(found.value == 0):
            self._append(bin, offset, weight)

    def sample(self, ends: list[Value], samples: Value, aligned: bool) -> Value:
        """Interpolate at even steps through each bin. Returns how many points a bin has."""
        type, last = ends[0].type, self.size - 1
        start, end = (each - 0.5 * aligned for each in ends)
        width = (end - start if aligned else larger(1, end - start)) / self.bins.to(type)
        points = select(samples > 0, samples, ceil(width).to(I32).to(I64))
        for bin in self._each_bin():
            for point in loop(points):
                at = start + bin.to(type) * width + (point.to(type) + 0.5) * width / points.to(type)
                with when(~((at < -1) | (at > self.size.to(type)))):
                    inside = smaller(last.to(type), larger(0, at))  # in this order, NaN stays
                    below = _clamped(inside.to(I64), last)
                    fraction = inside - below.to(type)
                    self._merge(bin, below, 1 - fraction)
                    self._merge(bin, smaller(below + 1, last), fraction)
        return points

    def cover(self, ends: list[Value], last: Value) -> None:
        """Weigh each bin's whole pixels alike."""
        for bin in self._each_bin():
            start, stop = _pixels_of(bin, ends, self.bins, last, 0)
            for pixel in loop(start, stop):
                self._append(bin, pixel * self.stride, 1 / (stop - start).to(self.weights.type))


def _located(task: Task, region: Pointer, scale: Value, images: Value) -> tuple[Value, list[Value]]:
    """The region's image, and its left, top, right and bottom in that image's pixels."""
    task.refuse_if((region[0] != region[0]) | outside(region[0].to(I64), images))
    return region[0].to(I64), [region[side] * scale.to(region.type) for side in range(1, 5)]


class _Means:
    """What the forward and the backward kernel share."""

    def __init__(self, task: Task, type: Type, binning: Binning) -> None:
        self.task, self.binning = task, binning
        self.regions, self.scale = task.pointer(type), task.number(float)
        self.sizes = task.read(Sizes)
        self.rows, self.columns = _Axis(task, type), _Axis(task, type)
        self.bins = self.rows.bins * self.columns.bins

    def enter(self, region: Value, is_backward: bool) -> Value:
        """Fill in the taps of a region. Returns what its sums are divided by."""
        sizes, rows, columns = self.sizes, self.rows, self.columns
        self.image, box = _located(self.task, self.regions + region * 5, self.scale, sizes.images)
        if not self.binning.sampled:
            # torchvision never reads the last row and column, but does give them gradients.
            rows.cover(box[1::2], rows.size - (not is_backward))
            columns.cover(box[::2], columns.size - (not is_backward))
            return box[0].like(1)
        points = rows.sample(box[1::2], sizes.samples, self.binning.aligned)
        points *= columns.sample(box[::2], sizes.samples, self.binning.aligned)
        return (points if self.binning.sensitive else larger(points, 1)).to(box[0].type)

    def each_bin(self, channel: Value) -> Iterator[tuple[Value, Iterator[tuple[Value, Value]]]]:
        """Each bin's number, and its taps: their offsets in the images, and their weights."""
        plane = self.image * self.sizes.image + channel * self.sizes.channel
        for row in loop(self.rows.bins):
            for column in loop(self.columns.bins):
                bin = row * self.columns.bins + column
                yield bin, self._taps(plane + bin * self.sizes.bin, row, column)

    def _taps(self, plane: Value, row: Value, column: Value) -> Iterator[tuple[Value, Value]]:
        for down, row_weight in self.rows.taps(row):
            for across, column_weight in self.columns.taps(column):
                yield plane + down + across, row_weight * column_weight


def means_kernel(task: Task, type: Type, binning: Binning, lanes: int, adjacent: bool) -> None:
    """An item is a region. A vector holds channels, which may be `adjacent` in the images."""
    pooled, images = task.pointer(type), task.pointer(type)
    work = _Means(task, type, binning)
    stride = None if adjacent else work.sizes.channel
    for region in task.items():
        divisor = work.enter(region, is_backward=False)
        for channel in loop(0, work.sizes.channels, lanes):
            out = pooled + (region * work.sizes.channels + channel) * work.bins
            for bin, taps in work.each_bin(channel):
                total = Variable(constant(type, 0, lanes))
                for offset, weight in taps:
                    total.value = fma(
                        (images + offset).load(lanes, None, stride), weight, total.value
                    )
                (out + bin).store(total.value / divisor, None, work.bins)


def spread_kernel(task: Task, type: Type, binning: Binning, lanes: int, adjacent: bool) -> None:
    """An item is a vector of channels, for all regions, since regions share pixels."""
    images, grad = task.pointer(type), task.pointer(type)
    work = _Means(task, type, binning)
    stride = None if adjacent else work.sizes.channel
    for region in loop(work.sizes.regions):
        divisor = work.enter(region, is_backward=True)
        for item in task.items():
            given = grad + (region * work.sizes.channels + item * lanes) * work.bins
            for bin, taps in work.each_bin(item * lanes):
                share = (given + bin).load(lanes, None, work.bins) / divisor
                for offset, weight in taps:
                    pixels = images + offset
                    pixels.store(fma(share, weight, pixels.load(lanes, None, stride)), None, stride)


def maxima_kernel(task: Task, type: Type) -> None:
    """An item is a region. An empty bin gives zero, at the position -1."""
    pooled, positions, images, regions = map(task.pointer, (type, I32, type, type))
    scale, sizes = task.number(float), task.read(Sizes)
    rows, columns = task.read(Extent), task.read(Extent)
    spans = task.scratch(I64, 2 * columns.bins)
    for region in task.items():
        image, box = _located(task, regions + region * 5, scale, sizes.images)
        for column in loop(columns.bins):
            edges = _pixels_of(column, box[::2], columns.bins, columns.size, 1)
            spans[2 * column], spans[2 * column + 1] = edges
        for channel in loop(sizes.channels):
            plane = images + (image * sizes.image + channel * sizes.channel)
            for row in loop(rows.bins):
                top, bottom = _pixels_of(row, box[1::2], rows.bins, rows.size, 1)
                first = ((region * sizes.channels + channel) * rows.bins + row) * columns.bins
                for column in loop(columns.bins):
                    left, right = spans[2 * column], spans[2 * column + 1]
                    lowest = constant(F32, -_FLOAT32_MAX).to(type)
                    best = Variable(select((top < bottom) & (left < right), lowest, 0))
                    position = Variable(-1)
                    for y in loop(top, bottom):
                        for x in loop(left, right):
                            pixel = plane[y * rows.stride + x * columns.stride]
                            wins = pixel > best.value
                            best.value = select(wins, pixel, best.value)
                            position.value = select(wins, y * columns.size + x, position.value)
                    pooled[first + column], positions[first + column] = best.value, position.value


def _sizes(images: Spec, pooled: Spec, sensitive: bool, samples: int) -> list[int]:
    regions, channels, *bins = pooled.shape
    image, channel, *strides = images.strides
    steps = (channel * bins[0] * bins[1], channel) if sensitive else (channel, 0)
    words = [*Sizes(images.shape[0], regions, channels, samples, image, *steps)]
    for extent in zip(images.shape[2:], strides, bins, strict=True):
        words += Extent(*extent)
    return words


def _vectors(images: Spec, pooled: Spec, binning: Binning) -> tuple[int, bool]:
    """How many channels a step takes, which divides their number, and whether they are adjacent."""
    adjacent = images.strides[1] == 1 and not binning.sensitive
    # Planes that lie far apart compete for the same few lines of the cache.
    most = 4 * jit.host().lanes(images.dtype.element) if adjacent else 4
    channels = pooled.shape[1]
    return min(channels & -channels, most), adjacent


def means(call: Call, binning: Binning, samples: int, refused: Refusal) -> Launch:
    """From images with any strides, contiguous regions and their scale to the bins' means."""
    pooled, images = call.results[0], call.operands[0]
    return bind(
        call,
        (means_kernel, images.dtype.element, binning, *_vectors(images, pooled, binning)),
        _sizes(images, pooled, binning.sensitive, samples),
        items=pooled.shape[0],
        nanoseconds=pooled.numel * 4,
        refused=refused,
    )


def spread(call: Call, binning: Binning, samples: int, refused: Refusal) -> Launch:
    """Adds the gradient of `means` to the images', from the contiguous gradient of its result."""
    images, grad = call.results[0], call.operands[0]
    lanes, adjacent = _vectors(images, grad, binning)
    return bind(
        call,
        (spread_kernel, images.dtype.element, binning, lanes, adjacent),
        _sizes(images, grad, binning.sensitive, samples),
        items=grad.shape[1] // lanes,
        nanoseconds=grad.numel * 6,
        refused=refused,
    )


def maxima(call: Call, refused: Refusal) -> Launch:
    """As `means`, but gives each bin's greatest pixel and its position in the plane."""
    pooled, images = call.results[0], call.operands[0]
    return bind(
        call,
        (maxima_kernel, images.dtype.element),
        _sizes(images, pooled, False, 0),
        items=pooled.shape[0],
        nanoseconds=pooled.numel * 12,
        refused=refused,
    )
