"""Plans the packed routines. A sum's order depends on the shapes alone.

Images are 4-dimensional, and their channels are adjacent; a result's are dense and last. A call's
operands are the source, the packed weight, and those of the `Finish`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from rushlight.core import dtypes
from rushlight.core.element_types import F32
from rushlight.core.plans import Launch
from rushlight.core.shapes import Shape
from rushlight.core.sliding import Sliding
from rushlight.core.spec import Spec
from rushlight.engine.cpu import threads
from rushlight.engine.cpu.launch import bind
from rushlight.engine.cpu.matmul.tiles import Tile
from rushlight.engine.cpu.packed import dense, strips, weights
from rushlight.engine.cpu.packed.dense import Axis
from rushlight.engine.cpu.packed.finishing import ALIKE, BY_CHANNEL, PLAIN, SUMS, Finish
from rushlight.engine.language import jit
from rushlight.engine.planning.loops import by_stride, dims_of, merged
from rushlight.engine.runtime.program import Call

_SLAB_BYTES, _LONGEST_SLAB = 24 << 10, 384  # of a panel, for the L1 cache
_BLOCK_BYTES = 192 << 10  # of the source, for the L2 cache
_SMALL_WEIGHT_BYTES = 128 << 10
_FEWEST_ROWS, _MOST_ROWS, _FEWEST_ITEMS = 24, 384, 64
_LONG_COST = 3
_FLAT = Axis(size=1, pitch=0, length=1, taps=1, stride=1, padding=0, dilation=1)
_NANOSECONDS_PER_TERM = 0.018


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
    pieces = -(-size // max(most, 1))
    return -(-size // (pieces * unit)) * unit


def _height(rows: int, row_bytes: int, packed: Spec, tile: Tile) -> int:
    """The rows of an item. With a small weight they are few, so that results are written in order."""
    most = _FEWEST_ROWS if packed.nbytes <= _SMALL_WEIGHT_BYTES else _BLOCK_BYTES // row_bytes
    most = min(most, _MOST_ROWS, rows * packed.shape[0] // _FEWEST_ITEMS)
    fewest = _FEWEST_ROWS if packed.nbytes <= _SMALL_WEIGHT_BYTES else 4 * _FEWEST_ROWS
    height = _evenly(rows, max(most, fewest), tile.rows)
    # Each further block reads the weight again, so there are only enough to keep the threads busy.
    while height > tile.rows:
        items = -(-rows // height) * packed.shape[0]
        if 3 * (-items % threads.count()) <= items and items >= threads.count():
            break
        height = _evenly(rows, height - tile.rows, tile.rows)
    return height


def _bound(
    call: Call, rows: int, run: int, axes: Sequence[Axis], row_bytes: int, finish: Finish
) -> Launch:
    """`row_bytes` is how much more of the source each further row reads."""
    (down, across), (source, packed, *_) = axes, call.operands
    columns = call.results[0].numel // rows
    tile, longest = _tile(columns), min(_SLAB_BYTES // (packed.shape[2] * F32.bytes), _LONGEST_SLAB)
    slab, group = _evenly(run, longest, 4), _evenly(down.taps * across.taps, longest // run, 1)
    height = _height(rows, row_bytes, packed, tile)
    sizes = dense.Sizes(rows, columns, run, source.strides[0], height, slab, group, down is _FLAT)
    return bind(
        call,
        (dense.multiply, tile, finish),
        [*sizes, *down, *across],
        items=-(-rows // height) * packed.shape[0],
        nanoseconds=rows * packed.numel * _NANOSECONDS_PER_TERM,
        elementwise=True,
    )


def _of_matrix(call: Call, rows: int, depth: int, pitch: int, finish: Finish) -> Launch:
    axes = _FLAT, _FLAT._replace(pitch=pitch)
    return _bound(call, rows, depth, axes, depth * F32.bytes, finish)


def product(call: Call, finish: Finish = PLAIN) -> Launch:
    """The source is a matrix with gapless rows. The result is contiguous, in any shape."""
    left = call.operands[0]
    return _of_matrix(call, left.shape[0], left.shape[1], left.strides[0], finish)


def convolve(call: Call, window: Shape, sliding: Sliding, finish: Finish = PLAIN) -> Launch:
    """A convolution of one group."""
    (result,), source = call.results, call.operands[0]
    (down, across), run = _axes(call, window, sliding), source.shape[1]
    rows = result.numel // result.shape[1]
    positions = merged(dims_of(source.shape, [source])[dim] for dim in (0, 2, 3))
    is_pointwise = window == sliding.stride == (1, 1) and source.shape[2:] == result.shape[2:]
    if is_pointwise and len(positions) == 1 and not any(sliding.padding):
        return _of_matrix(call, rows, run, positions[0].strides[0], finish)
    row_bytes = run * F32.bytes * math.prod(map(min, window, sliding.stride))
    reach = (across.length - 1) * across.stride + across.taps
    if (across.pitch, across.dilation, across.padding) == (run, 1, 0) and reach <= across.size:
        run, across = run * across.taps, across._replace(taps=1)  # a row of the window is one run
    return _bound(call, rows, run, (down, across), row_bytes, finish)


def depthwise(call: Call, window: Shape, sliding: Sliding, finish: Finish = PLAIN) -> Launch:
    """A depthwise convolution, with no dilation along its rows."""
    (result,), source = call.results, call.operands[0]
    (down, across), channels = _axes(call, window, sliding), result.shape[1]
    is_ragged = bool(channels % jit.host().lanes(F32))
    return bind(
        call,
        (strips.correlate, across.taps, across.stride, is_ragged, finish),
        [*strips.Sizes(channels, source.strides[0]), *down, *across],
        items=result.shape[0] * down.length * -(-across.length // strips.STRIP),
        nanoseconds=result.numel * (math.prod(window) + 8) * _NANOSECONDS_PER_TERM,
        elementwise=True,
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
