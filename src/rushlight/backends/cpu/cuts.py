"""Chooses a convolution's method and blocks, by a rough count of each candidate's cycles.

The method and the slab decide the order of the sums, so the number of threads has no say in them.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from rushlight.backends.cpu.blocks import Problem, evenly, pieces, rounded
from rushlight.backends.cpu.schemes import in_tiles
from rushlight.compiler import jit
from rushlight.compiler.types import F32
from rushlight.core.shapes import Shape
from rushlight.kernels.cpu.convolution import Depthwise, Direct
from rushlight.kernels.cpu.matmul import Tile
from rushlight.kernels.cpu.planes import Patch
from rushlight.kernels.cpu.winograd import Prepared, Scheme, Winograd

TUNE: dict[str, Any] = {}
_CACHE_BYTES = 640 << 10  # what a block may keep in the L2 cache
_PLANES_BYTES = 24 << 10  # and of planes, in the L1 cache
_SHARES = 8  # a weight's gradient is cut for this many threads, however many there are
_SMALL = 60_000  # cycles that don't repay compiling another method
_MOST_POINTS = 100
_MARGIN = 1.1  # by which another method must beat the direct one


class Cut(NamedTuple):
    """A way to compute a problem with vectors along the columns."""

    method: type[Direct]
    problem: Problem
    tile: Tile
    slab: int
    schemes: tuple[Scheme, ...] = ()
    block: Shape = ()
    block_columns: int = 0
    shares: int = 1
    cycles: float = 0  # of all the items
    wait: float = 0  # the cycles until the last thread has finished

    @property
    def points(self) -> int:
        return math.prod(len(scheme.source) for scheme in self.schemes)

    def with_blocks(self, most: int, widths: int) -> Iterator[Cut]:
        unit = self.tile.columns
        columns = {evenly(self.problem.columns, unit << shift, unit) for shift in range(widths)}
        for block in self.problem.blocks(TUNE.get("most", most)):
            for each in sorted(columns):
                yield self._replace(block=block, block_columns=each)

    def cost(self, depth: int, of_weight: bool) -> float:
        """The cycles for `depth` channels of one block."""
        problem, tile, lanes, slab = self.problem, self.tile, self.tile.lanes, self.slab
        pixels, vectors = math.prod(self.block), self.block_columns // lanes
        extents, results = problem.source_extents(self.block), pixels * problem.phases
        box, slabs = math.prod(extents), pieces(depth, slab)
        points, taps = (self.points, problem.axes[1].kernel) if self.schemes else (1, problem.taps)
        rows, steps = (depth * taps, pixels) if of_weight else (pixels, depth * taps)
        calls = slabs * (points if self.schemes else problem.phases)
        products = rounded(rows, tile.rows // 2) * (points * steps * _pace(tile) + 2 * calls)
        products += 40 * calls / tile.vectors
        filters = (
            0.0 if of_weight else depth * (5 * problem.taps + 2 * points * taps * (points > 1))
        )
        if self.method is Prepared:  # they come from a slower cache
            filters = 1.5 * points * depth * taps
        each = products + filters + 4 * results + 100
        if self.method is Depthwise:
            source, held = 4.0 * box * vectors, 8 * (box + results) * lanes
        elif self.schemes:
            tiles = pixels // self.block[1] * extents[1]
            source = pieces(depth, lanes) * (4 * box + 2.2 * points * tiles + 100)
            each += 1.8 * points * pixels
            held, results = points * tiles * slab, points * pixels
        else:
            runs = box / extents[-1] * problem.source.planar
            source, held = depth * (2 * box / lanes + 4 * runs + 30), slab * box
        panel = 0 if self.method is Prepared else slab * points * taps
        right, sums = (results, panel) if of_weight else (panel, results)
        held += right * tile.columns + sums * (
            vectors * lanes if of_weight or slabs > 1 else tile.columns
        )
        excess = held * problem.weight.dtype.itemsize / TUNE.get("cache", _CACHE_BYTES) - 1
        return (source + vectors * each + 500) * (1 + 0.2 * max(excess, 0))


class Planes(NamedTuple):
    """A way to compute a problem with vectors along the rows."""

    problem: Problem
    patch: Patch
    block: Shape
    block_groups: int
    cycles: float
    wait: float


def _pace(tile: Tile) -> float:
    """Cycles for each multiply-add; a narrow tile waits for its loads."""
    return 0.5 + 0.12 / tile.vectors**2


def _lanes(problem: Problem) -> int:
    return jit.host().lanes(problem.weight.dtype.element, F32)


def _tile(problem: Problem) -> Tile:
    """The widest tile, unless a narrower one wastes fewer columns."""
    lanes, widest = _lanes(problem), 4 if jit.host().registers >= 32 else 2
    widths = (1,) if problem.depthwise else range(widest, 0, -1)
    tiles = [Tile(6 if width == widest else 8, width, lanes) for width in widths]
    if "width" in TUNE:
        return tiles[-TUNE["width"]]
    return min(tiles, key=lambda tile: rounded(problem.columns, tile.columns) * _pace(tile))


def _direct(problem: Problem, steps: int) -> Cut:
    slab = evenly(problem.channels, steps * min(problem.phases, 4) // problem.taps)
    return Cut(Depthwise if problem.depthwise else Direct, problem, _tile(problem), slab)


def _winograd(problem: Problem, slab: int) -> Cut | None:
    """None where it saves too little, or has no room for its error."""
    *outer, height, width = problem.axes
    if problem.weight.dtype.element is not F32 or problem.channels < 8 or outer[1].period > 1:
        return None
    if max(height.reach, width.reach, height.period, width.period) > 16:
        return None
    axes, schemes = zip(in_tiles(height), in_tiles(width), strict=True)
    tiled, tile = problem._replace(axes=[*outer, *axes]), _tile(problem)
    slab = evenly(problem.channels, slab // outer[1].kernel, tile.lanes)
    cut = Cut(Winograd, tiled, tile, slab, schemes)
    saves = 1.2 * cut.points * tiled.pixels < problem.pixels * height.kernel * width.kernel
    return cut if saves and 0 < cut.points <= _MOST_POINTS else None


def _wait(cycles: float, items: int, team: int) -> float:
    return cycles * (pieces(items, team) + 0.1 * (items > 1))  # a thread may be late


def _with_best_blocks(way: Cut, team: int) -> Cut:
    problem, found = way.problem, []
    for cut in way.with_blocks(96 if way.points > 18 else max(2048 // problem.phases, 8), 6):
        cycles = cut.cost(problem.channels, False)
        items = problem.block_count(cut.block) * problem.groups
        items *= pieces(problem.columns, cut.block_columns)
        found.append((_wait(cycles, items, team), cycles * items, cut))
    wait, cycles, cut = min(found, key=lambda each: each[0])
    if way.method is Prepared:
        wait += 5000 + 1.5 * way.points * problem.channels * problem.columns / way.tile.lanes
    return cut._replace(cycles=cycles, wait=wait)


def _patch(problem: Problem) -> Patch:
    height, width = problem.axes[2:]
    shapes = ((1, 8), (2, 8), (3, 8), (4, 6))
    shapes_here = shapes if jit.host().registers >= 32 else ((1, 8), (2, 6), (3, 4))
    columns, vectors = min(shapes_here, key=lambda n: pieces(problem.columns, n[0]) * (n[0] + 1))
    slides = height.kernel == height.reach <= 7 and height.step == width.step
    taps = height.kernel if columns == 1 == height.period < height.periods and slides else 1
    return Patch(columns, vectors, _lanes(problem), taps, width.step, width.period > 1)


def _planes(problem: Problem, team: int) -> Planes | None:
    problem, lanes = problem.by_groups(), _lanes(problem)
    height, width = problem.axes[2:]
    if not (problem.source.planar and problem.result.planar) or width.step > 2:
        return None
    if problem.columns % lanes == 0 or problem.columns > 2 * lanes:
        return None
    patch, channels = _patch(problem), problem.channels
    down, along = (patch.vectors, lanes) if height.periods > 1 else (1, patch.vectors * lanes)
    room = TUNE.get("room", _PLANES_BYTES) // problem.weight.dtype.itemsize
    pixels = evenly(width.periods, max(room // channels // down // width.step, 256), along)
    pixels = min(pixels, width.periods)
    rows = room // channels // width.source_extent(pixels) // height.step
    block = (1, 1, min(evenly(height.periods, rows, down), height.periods), pixels)
    extents = problem.source_extents(block)
    box, blocks = math.prod(extents) * channels, problem.block_count(block)
    groups = evenly(problem.groups, min(room // box, blocks * problem.groups // (4 * team)))

    patches = (
        pieces(block[2], down) * pieces(block[3], along) * pieces(problem.columns, patch.columns)
    )
    sums = patch.columns * patch.vectors
    loads = patch.lines * patch.stride + patch.columns * patch.taps / 2
    step = max(sums * patch.taps / 2, loads) + 1
    stores = problem.phases * (sums * (40 if patch.scatters else 2) + 30)
    each = patches * (step * channels * problem.taps / patch.taps + stores) + 50
    each += box * (2 / lanes + 2 / extents[3])
    items = blocks * pieces(problem.groups, groups)
    cycles = each * groups + 300
    return Planes(problem, patch, block, groups, cycles * items, _wait(cycles, items, team))


def for_images(problem: Problem, threads: int) -> Cut | Planes:
    """For the output, or the input's gradient."""
    direct = _with_best_blocks(_direct(problem, TUNE.get("steps", 288)), 2)
    ways: list[Cut | Planes] = [direct._replace(wait=direct.wait / _MARGIN)]
    if direct.cycles > _SMALL:
        if tiled := _winograd(problem, TUNE.get("slab", 32)):
            ways.append(_with_best_blocks(tiled, 2))
        if (tiled := _winograd(problem, TUNE.get("slab", 128))) and tiled.problem.pixels > 96:
            ways.append(_with_best_blocks(tiled._replace(method=Prepared), 2))
        if planes := _planes(problem, 2):
            ways.append(planes)
    best = min(ways, key=lambda way: way.wait)
    best = ways[TUNE["way"] % len(ways)] if "way" in TUNE else best
    if threads == 2:
        return best
    return (
        _with_best_blocks(best, threads)
        if isinstance(best, Cut)
        else _planes(problem, threads) or best
    )


def _with_best_shares(way: Cut) -> Cut:
    problem, found = way.problem, []
    weights = problem.weight.numel / way.tile.lanes
    for cut in way.with_blocks(96 if way.points > 18 else 2048 if problem.depthwise else 512, 3):
        blocks, cycles = problem.block_count(cut.block), cut.cost(cut.slab, True)
        parts = problem.groups * pieces(problem.channels, cut.slab)
        parts *= pieces(problem.columns, cut.block_columns)
        finish = weights / parts * (5 + 2 * way.points / problem.taps)
        for shares in {1, min(blocks, 2), min(blocks, pieces(_SHARES, parts))}:
            item, items = cycles * pieces(blocks, shares) + finish, parts * shares
            wait = item * (pieces(items, 2) + 0.25 * pieces(items, _SHARES))
            wait += (shares > 1) * (10_000 + 3 * shares * weights)
            found.append((wait, item * items, shares, cut))
    wait, cycles, shares, cut = min(found, key=lambda each: each[:3])
    return cut._replace(cycles=cycles, wait=wait, shares=shares)


def for_weight(problem: Problem) -> Cut:
    def best_of(ways: Iterator[Cut | None]) -> Cut | None:
        by_slab = {way.slab: way for way in ways if way}
        return min(map(_with_best_shares, by_slab.values()), key=lambda c: c.wait, default=None)

    direct = best_of(_direct(problem, steps) for steps in (144, 288, 576))
    assert direct is not None
    if direct.cycles <= _SMALL or TUNE.get("way") == 0:
        return direct
    tiled = best_of(_winograd(problem, slab) for slab in TUNE.get("slabs", (32, 64, 128)))
    return tiled if tiled and (tiled.wait * _MARGIN < direct.wait or "way" in TUNE) else direct
