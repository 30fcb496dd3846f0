"""Plans the packed routines. A sum's order depends on the shapes alone.

Images are 4-dimensional, and a result's channels are dense and last. A call's
operands are the source, the packed weight, and those of the `Finish`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from rushlight.core import dtypes
from rushlight.core.element_types import F32
from rushlight.core.plans import Launch
from rushlight.core.shapes import Shape
from rushlight.core.sliding import Sliding
from rushlight.core.spec import Spec
from rushlight.engine.cpu import threads
from rushlight.engine.cpu.conv.blocks import offsets, pieces
from rushlight.engine.cpu.launch import bind, binding_of
from rushlight.engine.cpu.matmul.tiles import Tile
from rushlight.engine.cpu.packed import bands, dense, strips, weights
from rushlight.engine.cpu.packed.finishing import ALIKE, BY_CHANNEL, PLAIN, SUMS, Finish
from rushlight.engine.cpu.packed.windows import Axis
from rushlight.engine.language import jit
from rushlight.engine.planning.loops import by_stride, dims_of, merged
from rushlight.engine.runtime.program import Call

_LONGEST_SLAB = (
    384  # terms. A wide panel then comes from the L2 cache, which costs less than more slabs
)
_BLOCK_VECTORS = 6400  # of the source, for the L2 cache, which is larger where vectors are
_SMALL_WEIGHT_BYTES = 128 << 10
_BAND_BYTES = 256 << 10  # that the stages of `in_bands` hand on, for the L2 cache
_FEWEST_ROWS, _MOST_ROWS = 24, 384
_ROWS_TO_FETCH = 3  # that could be summed in the time which an item loses on fetching its panel
SHORTEST_RUN = 8  # of channels; with fewer, a window is better read as one scattered run
_LONG_COST = 3
_FLAT = Axis(size=1, pitch=0, length=1, taps=1, stride=1, padding=0, dilation=1)
_NANOSECONDS_PER_TERM, _NANOSECONDS_PER_BYTE = 0.018, 0.08
_MEETING_NANOSECONDS = 8000  # lost when threads wait for each other, and then exchange results


def _tile(columns: int) -> Tile:
    """The widest that leaves few lanes idle."""
    machine = jit.host()
    shapes = ((6, 4), (8, 3), (8, 2), (8, 1)) if machine.registers >= 32 else ((6, 2), (4, 3))
    tiles = [Tile(*shape, machine.lanes(F32)) for shape in shapes]
    return min(tiles, key=lambda tile: 16 * (-columns % tile.columns) // columns)


def spec_of(weight: Spec, is_depthwise: bool) -> Spec:
    """The packed form of a weight whose first dimension is that of the output's channels."""
    columns = weight.shape[0]
    width = jit.host().lanes(F32) if is_depthwise else _tile(columns).columns
    return weight.fresh(shape=(-(-columns // width), weight.numel // columns + 1, width))


def pack(call: Call, taps: int, term_stride: int) -> Launch:
    """From a weight and perhaps a bias. In memory, each input channel has so many `taps` together."""
    (packed,), (weight, *bias) = call.results, call.operands
    panels, lines, width = packed.shape
    strides = weight.strides[0], term_stride, bias[0].strides[0] if bias else 0
    sizes = weights.Sizes(weight.shape[0], width, (lines - 1) // taps, taps, *strides)
    return bind(
        call, (weights.pack, bool(bias)), sizes, items=panels, nanoseconds=packed.nbytes / 10
    )


def _axes(call: Call, window: Shape, sliding: Sliding) -> list[Axis]:
    source, result = call.operands[0], call.results[0]
    sizes = source.shape[2:], source.strides[2:], result.shape[2:]
    return [*map(Axis, *sizes, window, sliding.stride, sliding.padding, sliding.dilation)]


def _evenly(size: int, most: int, unit: int) -> int:
    return pieces(size, pieces(size, max(most, 1)) * unit) * unit


def _wait(items: int, each: float) -> float:
    """Until the last thread has finished so many items, if one thread is a little late."""
    team = threads.count()
    return each * (pieces(items, team) + 0.1 * (team > 1))


def _height(rows: int, row_bytes: int, packed: Spec, tile: Tile) -> int:
    """The rows of an item. With a small weight they are few, so that results are written in order."""
    is_small, room = packed.nbytes <= _SMALL_WEIGHT_BYTES, _BLOCK_VECTORS * jit.host().vector_bytes
    most = _FEWEST_ROWS if is_small else max(room // row_bytes, 4 * _FEWEST_ROWS)
    fewest = pieces(rows, min(most, _MOST_ROWS))
    heights = sorted(
        {pieces(rows, blocks) for blocks in range(fewest, fewest + threads.count() + 1)}
    )

    def wait(height: int) -> float:
        worked = max(height, pieces(height, tile.rows) * (tile.rows - 1))
        return _wait(pieces(rows, height) * packed.shape[0], worked + _ROWS_TO_FETCH)

    return min(heights, key=wait)


def _nanoseconds(call: Call, is_depthwise: bool) -> float:
    terms = call.operands[1].shape[1] + 7 * is_depthwise
    return call.results[0].numel * terms * _NANOSECONDS_PER_TERM


def _alike(finish: Finish) -> tuple[int, ...]:
    """The places of the operands that lie as the result does, such as a residual."""
    kinds = [kind for kind in finish.operands if kind != SUMS]
    return tuple(at for at, kind in enumerate(kinds, 2) if kind == ALIKE)


def _bound(
    call: Call, run: int | list[int], axes: Sequence[Axis], finish: Finish, staged: int = 0
) -> Launch:
    """`run` is its length, or if it is scattered its offsets. A stage has at most `staged` rows."""
    (down, across), (source, packed, *_) = axes, call.operands
    run, scattered = (run, []) if isinstance(run, int) else (len(run), run)
    rows = down.length * across.length * (1 if down is _FLAT else source.shape[0])
    columns = call.results[0].numel // rows
    tile, taps = _tile(columns), down.taps * across.taps
    slab, group = _evenly(run, _LONGEST_SLAB, 4), _evenly(taps, _LONGEST_SLAB // run, 1)
    # How much more of the source each further row reads.
    row_bytes = run * F32.bytes * math.prod(min(axis.taps, axis.stride) for axis in axes)
    height = staged or _height(rows, row_bytes, packed, tile)
    zeros = run * any(map(_is_padded, axes))
    cuts = height, slab, group, zeros, bool(staged)
    sizes = dense.Sizes(rows, columns, run, source.strides[0], *cuts, threads.DIRECTION)
    form = dense.Form(tile, bool(scattered), taps == 1 and slab >= run, finish)
    return bind(
        call,
        (dense.multiply, form),
        [*sizes, *down, *across, *scattered],
        items=pieces(rows, height) * packed.shape[0],
        nanoseconds=_nanoseconds(call, False),
        elementwise=True,
        may_overwrite=_alike(finish),
    )


def _of_matrix(rows: int, pitch: int) -> tuple[Axis, Axis]:
    return _FLAT, _FLAT._replace(size=rows, pitch=pitch, length=rows)


def _reach(axis: Axis, outputs: int) -> int:
    return int((outputs - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1)


def _is_padded(axis: Axis) -> bool:
    return bool(axis.padding or _reach(axis, axis.length) > axis.size)


def product(call: Call, finish: Finish = PLAIN) -> Launch:
    """The source is a matrix with gapless rows. The result is contiguous, in any shape."""
    left = call.operands[0]
    return _bound(call, left.shape[1], _of_matrix(left.shape[0], left.strides[0]), finish)


def convolve(
    call: Call, window: Shape, sliding: Sliding, finish: Finish = PLAIN, *, lines: int = 0
) -> Launch:
    """A convolution of one group. With `lines`, a stage of `in_bands` that makes at most so many.

    Unless the source's channels are adjacent, the windows must lie inside it.
    """
    (result,), source = call.results, call.operands[0]
    (down, across), channels = _axes(call, window, sliding), source.shape[1]
    rows, is_inside = lines * across.length, not (_is_padded(down) or _is_padded(across))
    if is_inside and (channels < SHORTEST_RUN or source.strides[1] != 1):
        pitches = down.pitch * down.dilation, across.pitch * across.dilation, source.strides[1]
        corners = [axis._replace(taps=1) for axis in (down, across)]
        return _bound(call, offsets([*window, channels], pitches), corners, finish, rows)
    positions = merged(dims_of(source.shape, [source])[dim] for dim in (0, 2, 3))
    is_pointwise = window == sliding.stride == (1, 1) and source.shape[2:] == result.shape[2:]
    if is_pointwise and len(positions) == 1 and is_inside:
        axes = _of_matrix(result.numel // result.shape[1], positions[0].strides[0])
        return _bound(call, channels, axes, finish, rows)
    if (across.pitch, across.dilation) == (channels, 1) and not _is_padded(across):
        channels, across = channels * across.taps, across._replace(taps=1)  # its row is one run
    return _bound(call, channels, (down, across), finish, rows)


def _strip_height() -> int:
    return 2 if jit.host().registers >= 32 else 1


def depthwise(
    call: Call, window: Shape, sliding: Sliding, finish: Finish = PLAIN, *, lines: int = 0
) -> Launch:
    """A depthwise convolution. With `lines`, a stage of `in_bands`."""
    (result,), source = call.results, call.operands[0]
    (down, across), channels = _axes(call, window, sliding), result.shape[1]
    tall, wide = (
        strips.Side(outputs, axis.taps, axis.stride, axis.dilation)
        for outputs, axis in ((min(_strip_height(), down.length), down), (strips.WIDTH, across))
    )
    is_ragged = bool(channels % jit.host().lanes(F32))
    return bind(
        call,
        (strips.correlate, tall, wide, is_ragged, finish),
        [*strips.Sizes(channels, source.strides[0], bool(lines)), *down, *across],
        items=result.shape[0]
        * pieces(down.length, tall.outputs)
        * pieces(across.length, wide.outputs),
        nanoseconds=_nanoseconds(call, True),
        elementwise=True,
        may_overwrite=_alike(finish),
    )


class Layer(NamedTuple):
    """The arguments of `convolve` or `depthwise`."""

    is_depthwise: bool
    call: Call
    window: Shape
    sliding: Sliding
    finish: Finish = PLAIN

    @property
    def down(self) -> Axis:
        return _axes(self.call, self.window, self.sliding)[0]

    @property
    def line(self) -> int:
        """The elements in a line of its result."""
        return self.call.results[0].shape[1] * self.call.results[0].shape[3]


def _lines(layers: Sequence[Layer], last: int) -> list[int]:
    """How many each must have made, for the last to make so many."""
    lines = [last]
    for layer in layers[:0:-1]:
        lines.insert(0, min(_reach(layer.down, lines[0]), layer.down.size))
    return lines


def _best_bands(layers: Sequence[Layer]) -> tuple[float, int]:
    """The least wait, and the bands of an image that give it. Each makes some lines again."""
    images, _, height, _ = layers[-1].call.results[0].shape

    def time(layer: Layer, lines: int) -> float:
        width, unit = layer.call.results[0].shape[3], _strip_height()
        worked = (
            pieces(lines, unit) * unit if layer.is_depthwise else lines + _ROWS_TO_FETCH / width
        )
        return _nanoseconds(layer.call, layer.is_depthwise) * worked / (images * layer.down.length)

    def wait(count: int) -> float:
        return _wait(images * count, sum(map(time, layers, _lines(layers, pieces(height, count)))))

    return min((wait(count), count) for count in range(1, min(height, 4 * threads.count()) + 1))


def gain_of_bands(layers: Sequence[Any]) -> float:
    """The nanoseconds that `in_bands` would save."""
    layers = [Layer(*each) for each in layers]
    handed_on = [each.call.results[0].nbytes for each in layers[:-1]]
    apart = sum(_nanoseconds(x.call, x.is_depthwise) for x in layers)
    apart += sum(size for size in handed_on if size > _BAND_BYTES) * _NANOSECONDS_PER_BYTE
    meetings = len(handed_on) * _MEETING_NANOSECONDS * (threads.count() > 1)
    return _wait(threads.count(), apart / threads.count()) + meetings - _best_bands(layers)[0]


def in_bands(call: Call, layers: Sequence[Any]) -> Launch:
    """Layers that each read the result of the one before, which nothing else needs.

    The operands are the first's source, and then the others of each.
    """
    layers = [Layer(*each) for each in layers]
    count, unit = _best_bands(layers)[1], _strip_height()
    height = pieces(layers[-1].down.length, count)

    def spaces(step: int) -> list[int]:
        pairs = zip(layers[:-1], _lines(layers, step), strict=False)
        return [(layer.line * lines + 15) & -16 for layer, lines in pairs]

    # Each turn reads the weights again, so it is worth holding as many bytes as they have.
    room = max(_BAND_BYTES, sum(each.call.operands[1].nbytes for each in layers)) // F32.bytes
    steps = [step for step in range(unit, height + unit, unit) if sum(spaces(step)) <= room]
    step = _evenly(height, max(steps, default=unit), unit)
    words, launches = [*bands.Sizes(count, step, sum(spaces(step)))], []
    starts = accumulate(spaces(step), initial=0)
    for layer, lines, start in zip(layers, _lines(layers, step), starts, strict=True):
        launches.append((depthwise if layer.is_depthwise else convolve)(*layer[1:], lines=lines))
        code, sizes, *_ = binding_of(launches[-1])
        items = 1 if layer.is_depthwise else layer.call.results[0].shape[3]
        words += bands.Stage(code, sizes, len(layer.call.operands) - 1, items, layer.line, start)
        words += layer.down
    return bind(
        call,
        (bands.run, len(layers)),
        words,
        items=call.results[0].shape[0] * count,
        nanoseconds=sum(_nanoseconds(x.call, x.is_depthwise) for x in layers),
        kept=launches,
    )


def finish_of(
    formula: Callable[..., Any], sums: Spec, channels: int, operands: Sequence[Any], cost: float
) -> Finish | None:
    """None if the kernels can't read the operands. Among those, None stands for the sums."""
    kinds: list[str | type] = []
    for each in operands:
        if not isinstance(each, Spec):
            kinds.append(each or SUMS)
            continue
        dims = merged(by_stride(dims_of(sums.shape, [sums, each])))
        strides = [dim.strides for dim in dims]
        if each.dtype is not dtypes.float32 or strides not in ([(1, 1)], [(channels, 0), (1, 1)]):
            return None
        kinds.append(ALIKE if len(dims) == 1 else BY_CHANNEL)
    return Finish(formula, tuple(kinds), cost >= _LONG_COST)
