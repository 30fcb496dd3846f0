"""Cuts a convolution into blocks, and writes the tables by which its kernels walk one."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

from rushlight.core.shapes import Shape
from rushlight.core.sliding import Sliding
from rushlight.core.spec import Spec, dense_strides
from rushlight.engine.cpu.conv.offsets import of_grid
from rushlight.engine.cpu.conv.staging import AXES, BoxSizes, Edge, FilterSizes
from rushlight.engine.planning.loops import Dim, grid

_MOST_SPACE = 1 << 29  # elements; only a dilation far larger than the image comes near


def pieces(size: int, length: int) -> int:
    return -(-size // length)


def rounded(size: int, unit: int) -> int:
    return pieces(size, unit) * unit


def evenly(size: int, most: int, unit: int = 1) -> int:
    """The length of the fewest equal pieces of about `most` or less, in whole units."""
    return rounded(pieces(size, pieces(size, max(most // unit, 1) * unit)), unit)


def table(words: Iterable[int]) -> list[int]:
    """What `read_table` reads."""
    listed = list(words)
    return [len(listed), *listed]


def offsets(counts: Sequence[int], pitches: Sequence[int]) -> list[int]:
    """Of each point of a grid, in row-major order."""
    found = [0]
    for count, pitch in zip(counts, pitches, strict=True):
        found = [start + at * pitch for start in found for at in range(count)]
    return found


class Axis(NamedTuple):
    """How the result depends on the source along one dimension.

    The pattern repeats every `period` results, `step` further on in the source. It covers `reach`
    source positions from `shift`. Each result of a period is a phase, and has its own list of
    taps, each with its position in that reach.
    """

    source: int
    result: int
    kernel: int = 1
    period: int = 1
    step: int = 1
    shift: int = 0
    reach: int = 1
    phases: Sequence[Sequence[tuple[int, int]]] = (((0, 0),),)

    @staticmethod
    def pointwise(size: int) -> Axis:
        return Axis(size, size)

    @property
    def periods(self) -> int:
        return pieces(self.result, self.period)

    @property
    def is_pointwise(self) -> bool:
        return self == Axis.pointwise(self.source)

    @property
    def is_padded(self) -> bool:
        return self.shift != 0 or self.source_extent(self.periods) > self.source

    def source_extent(self, periods: int) -> int:
        return (periods - 1) * self.step + self.reach


def _axis(source: int, result: int, kernel: int, *window: int, transposed: bool) -> Axis:
    stride, padding, dilation = window
    period = min(stride, result) if transposed else 1
    phases: list[list[tuple[int, int]]] = [[] for _ in range(period)]
    for tap in range(kernel):
        at = tap * dilation - padding
        if not transposed:
            phases[0].append((tap, at))
        elif at % stride < period:
            phases[at % stride].append((tap, -(at // stride)))
    reached = [at for taps in phases for _, at in taps] or [0]
    shift, step = min(reached), 1 if transposed else stride
    shifted = tuple(tuple((tap, at - shift) for tap, at in taps) for taps in phases)
    return Axis(source, result, kernel, period, step, shift, max(reached) - shift + 1, shifted)


class Image(NamedTuple):
    """The layout of a dense tensor of images."""

    channels: int
    planar: bool

    @staticmethod
    def of(spec: Spec) -> Image:
        return Image(spec.shape[1], spec.contiguous and math.prod(spec.shape[2:]) > 1)


class Problem(NamedTuple):
    """A convolution, or its transpose, from a source to a result over four axes."""

    axes: Sequence[Axis]
    source: Image
    result: Image
    weight: Spec
    transposed: bool
    depthwise: bool
    groups: int
    channels: int  # of the source, in a group
    columns: int  # the result's channels, in a group

    @staticmethod
    def of(source: Spec, weight: Spec, result: Spec, sliding: Sliding, transposed: bool) -> Problem:
        dims = zip(source.shape[2:], result.shape[2:], weight.shape[2:], *sliding[:3], strict=True)
        axes = [_axis(*dim, transposed=transposed) for dim in dims]
        if all(axis.is_pointwise for axis in axes):
            axes = [Axis.pointwise(math.prod(source.shape[2:]))]
        axes = [
            Axis.pointwise(source.shape[0]),
            *[Axis.pointwise(1)] * (AXES - 1 - len(axes)),
            *axes,
        ]
        groups, taken, made = sliding.groups, source.shape[1], result.shape[1]
        depthwise = groups == taken == made > 1
        counts = (1, 1, made) if depthwise else (groups, taken // groups, made // groups)
        images = Image.of(source), Image.of(result)
        return Problem(axes, *images, weight, transposed, depthwise, *counts)

    def by_groups(self) -> Problem:
        """With a group for each channel, where depthwise channels were the columns of one."""
        if not self.depthwise:
            return self
        return self._replace(depthwise=False, groups=self.columns, columns=1)

    def as_planes(self) -> Problem:
        """By groups, on planar copies of the images."""
        source, result = (image._replace(planar=True) for image in (self.source, self.result))
        return self.by_groups()._replace(source=source, result=result)

    @property
    def taps(self) -> int:
        return math.prod(axis.kernel for axis in self.axes)

    @property
    def pixels(self) -> int:
        return math.prod(axis.periods for axis in self.axes)

    @property
    def phases(self) -> int:
        return math.prod(axis.period for axis in self.axes)

    def blocks(self, most: int) -> Iterator[Shape]:
        """Shapes of at most so many pixels, smallest first. Only their outermost axis is cut."""
        inner: Shape = ()
        for axis in reversed(self.axes):
            room, before = min(most // math.prod(inner), axis.periods), 0
            for length in sorted({room, *(room * part // 24 for part in range(1, 24))} - {0}):
                length = evenly(axis.periods, length)
                if length != before:
                    yield (*[1] * (AXES - 1 - len(inner)), length, *inner)
                before = length
            if room < axis.periods:
                return
            inner = (axis.periods, *inner)

    def block_counts(self, block: Shape) -> list[int]:
        return [pieces(axis.periods, n) for axis, n in zip(self.axes, block, strict=True)]

    def block_count(self, block: Shape) -> int:
        return math.prod(self.block_counts(block))

    def source_extents(self, block: Shape) -> list[int]:
        return [axis.source_extent(n) for axis, n in zip(self.axes, block, strict=True)]

    def walk(self, block: Shape) -> list[int]:
        """The sizes from which a kernel finds a block by its number."""
        units = [tuple(int(at == own) for at in range(AXES)) for own in range(AXES)]
        dims = list(map(Dim, self.block_counts(block), units))
        return [*(axis.periods for axis in self.axes), *block, *grid(dims)]

    def source_box(self, block: Shape, channels: int, turned: bool, lanes: int) -> Box:
        extents = self.source_extents(block)
        edges = [
            (axis.source, axis.step * length, axis.shift, extent)
            for axis, length, extent in zip(self.axes, block, extents, strict=True)
        ]
        size, step, shift, extent = edges[-1]
        whole_rows = block[-1] == self.axes[-1].periods
        if whole_rows and size - shift < extent + lanes:
            edges[-1] = size, step, shift, max(extent, size - shift)  # whole rows make longer runs
        return Box.of(self.source, edges, whole_rows, channels, turned, lanes)

    def result_box(self, block: Shape, channels: int, lanes: int) -> Box:
        extents = [axis.period * n for axis, n in zip(self.axes, block, strict=True)]
        edges = [(axis.result, n, 0, n) for axis, n in zip(self.axes, extents, strict=True)]
        return Box.of(self.result, edges, block[-1] == self.axes[-1].periods, channels, True, lanes)

    def weight_strides(self) -> Shape:
        """From one group to the next, and one column, one channel and one tap."""
        (outer, inner), taps = self.weight.shape[:2], self.taps
        second, tap = (taps, 1) if self.weight.contiguous else (1, inner)
        pair = (inner * taps, second)
        swapped = self.transposed and not self.depthwise
        return outer // self.groups * inner * taps, *(pair[::-1] if swapped else pair), tap

    def filters(self, slab: int, width: int, lanes: int) -> tuple[list[int], bool]:
        """What `Filters` reads for panels of this width, and whether they are turned."""
        group, column, channel, tap = self.weight_strides()
        taps, pitch, turned = self.taps, width, True
        if not self.transposed or self.depthwise:
            if self.weight.contiguous:  # one run holds a column's whole slab
                lines = (0, 1, 0, 0, taps, 0)
            else:  # a run for each tap
                lines, pitch = (tap, taps, 0, 0, 1, width), taps * width
        elif column > 1:  # a run for each channel
            lines = (channel, 0, 1, taps, 0, taps * width)
        else:
            lines, turned = (channel // taps, 0, taps, 1, 0, width), False
        sizes = FilterSizes(group, column, channel, *lines)
        longest = rounded(sizes.length + sizes.length_a_channel * slab, lanes)
        return [*sizes, *range(0, longest * pitch, pitch)], turned

    def phase_taps(self, pitches: Sequence[int]) -> Iterator[list[tuple[int, int]]]:
        """For each phase, its taps' numbers and their offsets in the source's box."""
        numbering = dense_strides(tuple(axis.kernel for axis in self.axes))
        for phase in product(*(axis.phases for axis in self.axes)):
            found = [(0, 0)]
            for taps, unit, pitch in zip(phase, numbering, pitches, strict=True):
                found = [(n + tap * unit, to + at * pitch) for n, to in found for tap, at in taps]
            yield found


class Box(NamedTuple):
    """The planner's side of `staging.Box`."""

    sizes: BoxSizes
    pitches: Shape
    words: list[int]
    strides: Shape  # in the tensor

    def unstaged(self) -> Box:
        """The box of a tensor with its channels last, used where it lies."""
        return self._replace(sizes=self.sizes._replace(space=0), pitches=self.strides)

    @staticmethod
    def of(
        image: Image,
        edges: Sequence[Sequence[int]],
        whole_rows: bool,
        channels: int,
        turned: bool,
        lanes: int,
    ) -> Box:
        """Each edge is a size, a step, a shift and an extent."""
        sizes, steps, shifts, extents = zip(*edges, strict=True)
        order = range(AXES + 1) if image.planar else (0, *range(2, AXES + 1), 1)
        batch, channel_stride, *strides = dense_strides(
            (sizes[0], image.channels, *sizes[1:]), order
        )
        if image.planar and not turned:
            pitches = dense_strides(extents)
            channel_pitch = skewed(math.prod(extents), lanes)
            space = channels * channel_pitch
        else:
            pitches, channel_pitch = dense_strides((*extents, channels))[:-1], 1
            space = math.prod(extents) * channels
        if space > _MOST_SPACE:
            raise RuntimeError(
                f"convolution: windows that span {list(extents[1:])} need too much work space"
            )
        rows, places = 1, []
        if image.planar and turned:
            width = min(sizes[3], extents[3])
            if whole_rows and shifts[3] <= 0 and shifts[3] + extents[3] >= sizes[3]:
                rows = min(sizes[2], extents[2])
            # The spare lanes of a run go on into the following rows, or past the end.
            places = of_grid((rows, width), pitches[2:], spare=lanes)
            space += (lanes + (rows > 1) * pieces(lanes, width) * (extents[3] - width)) * channels
        own = BoxSizes(channel_stride, channel_pitch, rows > 1, rounded(space, lanes))
        listed = map(Edge, sizes, (batch, *strides), steps, shifts, extents, pitches)
        words = [*(word for edge in listed for word in edge), *own, *places]
        return Box(own, pitches, words, (batch, *strides))


def skewed(size: int, lanes: int) -> int:
    """An odd number of vectors, so that blocks of this size spread over the cache's sets."""
    return (pieces(size, lanes) // 2 * 2 + 1) * lanes
