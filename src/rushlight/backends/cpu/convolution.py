"""Plans convolutions. The order of each sum depends on the shapes alone."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from rushlight.backends import Call
from rushlight.backends.cpu import threads
from rushlight.backends.cpu.blocks import (
    Problem,
    evenly,
    offsets,
    pieces,
    rounded,
    skewed,
    table,
)
from rushlight.backends.cpu.launch import bind
from rushlight.backends.loops import Dim, grid
from rushlight.compiler import jit
from rushlight.compiler.types import F32
from rushlight.core.plans import Launch
from rushlight.core.shapes import Shape
from rushlight.core.sliding import Sliding
from rushlight.core.tensor import Tensor, make
from rushlight.kernels.cpu import convolution as kernels
from rushlight.kernels.cpu import winograd
from rushlight.kernels.cpu.convolution import Depthwise, Direct, Layout, Phase, Sizes
from rushlight.kernels.cpu.matmul import Tile
from rushlight.kernels.cpu.staging import subroutine, turn_in, turn_out
from rushlight.kernels.cpu.winograd import Prepared, Winograd

TUNE: dict[str, Any] = {}
_POINTS = winograd.POINTS**2
_CACHE_BYTES = 640 << 10  # what a block may keep in the L2 cache
_CYCLES_A_NANOSECOND = 3.5
_SHARES = 8  # a weight's gradient is cut for this many threads, however many there are


class _Cut(NamedTuple):
    """A way to compute a problem, and a guess at its cycles on one thread."""

    method: type[Direct]
    problem: Problem
    tile: Tile
    block: Shape
    slab: int
    block_columns: int
    cycles: float = 0

    @property
    def blocks(self) -> int:
        return math.prod(self.problem.block_counts(self.block))

    @property
    def panels(self) -> int:
        return self.block_columns // self.tile.columns


def _tile(problem: Problem) -> Tile:
    """The widest tile, unless a narrower one wastes fewer columns."""
    machine = jit.host()
    lanes = machine.lanes(problem.weight.dtype.element, F32)
    vectors = pieces(problem.columns, lanes)
    widths = (1,) if problem.depthwise else (4, 3, 2, 1) if machine.registers >= 32 else (2, 1)
    width = min(widths, key=lambda width: rounded(vectors, width) * (1 + 0.4 / width**2))
    width = TUNE.get("width", width)
    return Tile(6 if width == widths[0] > 1 else 8, width, lanes)


def _as_tiles(problem: Problem) -> Problem | None:
    """The problem in Winograd's tiles, if it has that form and channels enough."""
    *outer, height, width = problem.axes
    suits = all(axis.is_pointwise for axis in outer) and all(
        axis.kernel == axis.reach == winograd.TAPS and axis.step == axis.period == 1
        for axis in (height, width)
    )
    if not suits or problem.weight.dtype.element is not F32 or problem.channels < 8:
        return None
    pattern: dict[str, Any] = {"period": winograd.TILE, "step": winograd.TILE}
    tiled = [axis._replace(reach=winograd.POINTS, **pattern) for axis in (height, width)]
    return problem._replace(axes=[*outer, *tiled])


def _block_columns(problem: Problem, tile: Tile) -> list[int]:
    widths = (tile.columns << shift for shift in range(6))
    return sorted({evenly(problem.columns, width, tile.columns) for width in widths})


def _cycles(cut: _Cut, depth: int, filters_share: float) -> tuple[float, int]:
    """For `depth` channels of one block: the cycles, and the elements that they keep in cache."""
    problem, tile, lanes = cut.problem, cut.tile, cut.tile.lanes
    pixels, vectors = math.prod(cut.block), cut.block_columns // lanes
    rows, box = rounded(pixels, tile.rows // 2), math.prod(problem.source_extents(cut.block))
    slabs, results = pieces(depth, cut.slab), pixels * problem.phases
    kept = cut.block_columns if slabs > 1 else tile.columns
    if issubclass(cut.method, Winograd):
        source = pieces(depth, lanes) * (4 * box + 70 * pixels + 100)
        filters = 0 if cut.method is Prepared else 90 * depth * filters_share
        products = _POINTS * (rows * (depth / 2 + 2 * slabs) + 8 * slabs)
        if cut.method is Prepared:  # they come from a slower cache
            products += _POINTS * depth * 1.5
        own = 0 if cut.method is Prepared else cut.slab * tile.columns
        held = _POINTS * (pixels * (cut.slab + kept) + own)
        return source + vectors * (filters + products + 130 * pixels + 100) + 500, held
    steps = depth * problem.taps
    products = rows * (steps / 2 + 2 * slabs * problem.phases)
    each = 5 * steps * filters_share + products + 4 * results + 100
    if problem.depthwise:
        return vectors * (each + 4 * box) + 500, 8 * (box + results) * lanes
    runs = box / problem.source_extents(cut.block)[-1]
    source = depth * (2 * box / lanes + (4 * runs + 30) * problem.source.planar)
    held = cut.slab * (box + problem.taps * tile.columns) + results * kept
    return source + vectors * each + 500, held


def _crowding(held: int, problem: Problem) -> float:
    excess = held * problem.weight.dtype.itemsize / TUNE.get("cache", _CACHE_BYTES) - 1
    return 1 + 0.2 * max(excess, 0)


def _forward_cuts(
    method: type[Direct], problem: Problem, slab: int, team: int
) -> Iterator[tuple[float, _Cut]]:
    """Each with the cycles until the last of a team of threads has finished."""
    tile = _tile(problem)
    most = 96 if issubclass(method, Winograd) else max(2048 // problem.phases, 8)
    for block in problem.blocks(TUNE.get("most", most)):
        for columns in _block_columns(problem, tile):
            cut = _Cut(method, problem, tile, block, slab, columns)
            cycles, held = _cycles(cut, problem.channels, 1)
            cycles *= _crowding(held, problem)
            items = cut.blocks * problem.groups * pieces(problem.columns, columns)
            waiting = 0.1 * (items > 1)  # for a thread that is late
            yield cycles * (pieces(items, team) + waiting), cut._replace(cycles=cycles * items)


def _direct_slab(problem: Problem, steps: int) -> int:
    by_phase = max(steps * min(problem.phases, 4) // problem.taps, 1)
    return evenly(problem.channels, by_phase)


def _forward_cut(problem: Problem) -> _Cut:
    """The method and the slab decide the rounding, so the number of threads has no say in them."""
    method = Depthwise if problem.depthwise else Direct
    ways: list[tuple[type[Direct], Problem, int]] = [
        (method, problem, _direct_slab(problem, TUNE.get("steps", 288)))
    ]
    if (tiled := _as_tiles(problem)) and tiled.pixels > 1:
        lanes = _tile(problem).lanes
        if TUNE.get("prepared", tiled.pixels > 96):
            ways.append((Prepared, tiled, evenly(problem.channels, TUNE.get("slab", 128), lanes)))
        else:
            ways.append((Winograd, tiled, evenly(problem.channels, TUNE.get("slab", 32), lanes)))

    def best(way: tuple[type[Direct], Problem, int], team: int) -> tuple[float, _Cut]:
        return min(_forward_cuts(*way, team), key=lambda pair: pair[0])

    way = min(ways, key=lambda way: best(way, 2)[0]) if len(ways) > 1 else ways[0]
    way = ways[TUNE["way"]] if "way" in TUNE else way
    return best(way, threads.count())[1]


def _gradient_cuts(method: type[Direct], problem: Problem) -> Iterator[tuple[float, _Cut, int]]:
    """Each with its cost and its number of shares."""
    tile = _tile(problem)
    if method is Winograd:
        slabs = {evenly(problem.channels, n, tile.lanes) for n in TUNE.get("slabs", (32, 64, 128))}
    else:
        slabs = {_direct_slab(problem, steps) for steps in TUNE.get("wsteps", (144, 288, 576))}
    most = 96 if method is Winograd else 2048 if problem.depthwise else 512
    weights = problem.weight.numel / tile.lanes
    for block in problem.blocks(TUNE.get("wmost", most)):
        pixels, box = math.prod(block), math.prod(problem.source_extents(block))
        for slab in sorted(slabs):
            for columns in _block_columns(problem, tile)[:3]:
                cut = _Cut(method, problem, tile, block, slab, columns)
                cycles, held = _cycles(cut, slab, 0)
                if method is Winograd:
                    sums = _POINTS * slab * columns
                    held = _POINTS * pixels * (slab + tile.columns) + sums
                else:
                    sums = problem.taps * slab * columns
                    if not problem.depthwise:
                        held = slab * box + pixels * tile.columns + sums
                cycles = (cycles + 2 * sums / tile.lanes) * _crowding(held, problem)
                parts = problem.groups * pieces(problem.channels, slab)
                parts *= pieces(problem.columns, columns)
                for shares in sorted(
                    {1, min(cut.blocks, 2), min(cut.blocks, pieces(_SHARES, parts))}
                ):
                    item = cycles * pieces(cut.blocks, shares) + 4 * sums / tile.lanes
                    turns = pieces(parts * shares, 2) + 0.25 * pieces(parts * shares, _SHARES)
                    adding = (shares > 1) * (10_000 + 3 * shares * weights)
                    whole = item * parts * shares
                    yield item * turns + adding, cut._replace(cycles=whole), shares


def _pairs(first: Sequence[int], second: Sequence[int], spare: int) -> list[int]:
    words = [word for pair in zip(first, second, strict=True) for word in pair]
    return words + words[-2:] * spare


def _words(cut: _Cut, of_weight: bool) -> tuple[Layout, list[int], int]:
    """What `Direct` or `Winograd` reads, and the elements of a panel of staged filters."""
    method, problem, tile, block, slab = cut[:5]
    lanes, width, pixels = tile.lanes, tile.columns, math.prod(block)
    tiled = issubclass(method, Winograd)
    source = problem.source_box(
        block, lanes if method.turns_source else slab, method.turns_source, lanes
    )
    result = problem.result_box(block, lanes if tiled else width, lanes)
    axes = problem.axes
    corners = (
        offsets(block, [axis.step * n for axis, n in zip(axes, source.pitches, strict=True)]),
        offsets(block, [axis.period * n for axis, n in zip(axes, result.pitches, strict=True)]),
    )
    extra: list[int] = []
    if tiled:
        pitch = skewed(slab, lanes) if slab >= 128 else slab
        planes = [skewed(size, lanes) for size in (pixels * pitch, slab * width, pixels * width)]
        spaces = [_POINTS * plane for plane in planes]
        extra = [*planes, -1 if problem.transposed else 1, *table(_pairs(*corners, 0))]
        corners = offsets([pixels], [pitch]), offsets([pixels], [width])
        steps = _pairs(range(slab), offsets([slab], [width]), tile.rows)
        phases = [Phase(*(at * plane for plane in planes), 0, 1) for at in range(_POINTS)]
    else:
        spaces = [source.sizes.space, (slab + lanes) * problem.taps * width, result.sizes.space]
        steps, phases = [], []
        starts = offsets([axis.period for axis in axes], result.pitches)
        for start, taps in zip(starts, problem.phase_taps(source.pitches), strict=True):
            phases.append(Phase(0, 0, start, len(steps), len(taps)))
            for channel in range(slab):
                plane, first = channel * source.sizes.channel_pitch, channel * problem.taps
                steps += [n for tap, at in taps for n in (plane + at, (first + tap) * width)]
        steps += steps[-2:] * tile.rows
    left, right, sums = (spaces[at] for at in ((0, 2, 1) if of_weight else (0, 1, 2)))
    kept = of_weight or slab < problem.channels
    sizes = Sizes(
        problem.channels,
        problem.columns,
        slab,
        cut.block_columns,
        left,
        0 if method is Prepared else right,
        sums * (cut.panels if kept else 1),
        sums * kept,
        len(phases),
    )
    filters, turned = problem.filters(slab, lanes if tiled else width, lanes)
    type = problem.weight.dtype.element
    shared = [
        (kernels.indirect_product, tile, method.broadcasts),
        (turn_in, lanes),
        (turn_out, lanes),
    ]
    words = [jit.address_of(subroutine, body, type, *rest) for body, *rest in shared]
    words += [*sizes, *source.words, *result.words, *filters, *problem.walk(block)]
    words += [*table(_pairs(*corners, tile.rows)), *table(steps)]
    words += [*table(word for phase in phases for word in phase), *extra]
    planar = problem.source.planar, problem.result.planar
    return Layout(type, tile, *planar, turned), words, spaces[1]


def _bind(
    call: Call, kernel: tuple[Any, ...], words: list[int], loops: Sequence[Dim], cycles: float
) -> Launch:
    items = math.prod(dim.size for dim in loops)
    nanoseconds = cycles / _CYCLES_A_NANOSECOND
    return bind(call, kernel, [*words, *grid(loops)], items=items, nanoseconds=nanoseconds)


def _loops(*sizes_and_steps: tuple[int, int]) -> list[Dim]:
    """Nested loops, each of which moves an operand of its own."""
    count = len(sizes_and_steps)
    return [
        Dim(pieces(size, step), tuple(step * (at == own) for at in range(count)))
        for own, (size, step) in enumerate(sizes_and_steps)
    ]


def _correlate(call: Call, sliding: Sliding, transposed: bool) -> Launch:
    source, weight, *bias = call.operands
    problem = Problem.of(source, weight, call.results[0], sliding, transposed)
    cut = _forward_cut(problem)
    TUNE["last"] = (cut.method.__name__, *cut[2:])
    layout, words, panel_space = _words(cut, False)
    groups, columns = (problem.groups, 1), problem.columns
    loops = _loops((cut.blocks, 1), groups, (columns, cut.block_columns))
    if weight.numel > source.numel:  # each thread then keeps to its own filters
        loops.reverse()
    if cut.method is not Prepared:
        return _bind(call, (kernels.correlate, cut.method, layout), words, loops, cut.cycles)

    parts = _loops(groups, (columns, cut.tile.columns), (problem.channels, cut.slab))
    filters = weight.fresh(shape=[math.prod(dim.size for dim in parts) * panel_space])
    kernel = (winograd.prepare, layout._replace(planar_source=True, planar_result=True))
    cycles = 2.5 * filters.numel / cut.tile.lanes
    prepare = _bind(Call(call.name, [filters], [weight]), kernel, words, parts, cycles)
    call = call._replace(operands=[source, filters, *bias])
    layout = layout._replace(turned_filters=True)
    launch = _bind(call, (kernels.correlate, Prepared, layout), words, loops, cut.cycles)
    return lambda source, weight, *bias: launch(source, prepare(weight), *bias)


def forward(call: Call, sliding: Sliding) -> Launch:
    """The output, from the input, the weight and perhaps a bias."""
    return _correlate(call, sliding, False)


def input_gradient(call: Call, sliding: Sliding) -> Launch:
    """A tensor like the input, from one like the output, the weight and perhaps a bias."""
    return _correlate(call, sliding, True)


def weight_gradient(call: Call, sliding: Sliding) -> Launch:
    """A tensor like the weight, from the input and one like the output."""
    (weight,), (source, gradient) = call.results, call.operands
    problem = Problem.of(source, weight, gradient, sliding, False)
    cuts = [*_gradient_cuts(Depthwise if problem.depthwise else Direct, problem)]
    if (tiled := _as_tiles(problem)) and tiled.pixels > 1 and TUNE.get("way", 1):
        cuts = [*cuts * ("way" not in TUNE), *_gradient_cuts(Winograd, tiled)]
    _, cut, shares = min(cuts, key=lambda each: each[0])
    TUNE["last"] = (cut.method.__name__, *cut[2:], shares)
    layout, words, _ = _words(cut, True)
    loops = _loops(
        (shares, 1),
        (problem.groups, 1),
        (problem.columns, cut.block_columns),
        (problem.channels, cut.slab),
    )
    words += (cut.blocks, shares, weight.numel)
    if shares > 1:
        call = call._replace(results=[weight.fresh(shape=(shares, weight.numel))])
    launch = _bind(call, (kernels.weight_gradient, cut.method, layout), words, loops, cut.cycles)
    if shares == 1:
        return launch

    def summed(*operands: Tensor) -> Tensor:
        return make(weight, launch(*operands).sum(0)._storage)

    return summed
