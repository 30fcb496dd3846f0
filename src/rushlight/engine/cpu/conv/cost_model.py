"""Chooses a convolution's method and blocks, by a rough count of each candidate's cycles.

The method, the slab, the patch and the shares decide the order of the sums, so they are chosen to
suit both a few threads and many. Only the blocks of an image are cut for the real team.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol, TypeVar

from rushlight.core.element_types import F32
from rushlight.core.shapes import Shape
from rushlight.engine.cpu.conv.blocks import Problem, evenly, pieces, rounded
from rushlight.engine.cpu.conv.kernels import Depthwise, Direct
from rushlight.engine.cpu.conv.planes import Patch
from rushlight.engine.cpu.matmul.tiles import Tile
from rushlight.engine.language import jit
from rushlight.engine.planning.sharing import MANY_THREADS, parts_for_many

_CACHE_BYTES = 800 << 10  # what a block may keep in the L2 cache
_MOST_CACHES = 3  # beyond so many times that, it wastes memory too
_PLANES_BYTES = 24 << 10  # and of planes, in the L1 cache
_TEAM = 2  # waits are estimated for so many threads, with `starving` added for many more
_STARVING = 0.6  # so it pays to lose 7% on two threads, if that halves the wait on sixteen
_HEAVY = 500_000  # cycles, of work for which a third of the threads idle counts twice
_STEPS = 288  # channels times taps in a slab
SMALL = 60_000  # cycles that don't repay compiling another method
_PATCHES = {1: (8, 7), 2: (8, 7, 4), 3: (6, 4), 4: (6, 4)}  # for so many columns, the vectors
_MARGIN = 1.05  # by which another method must beat the direct one


class Cut(NamedTuple):
    """A way to compute a problem with vectors along the columns."""

    method: type[Direct]
    problem: Problem
    tile: Tile
    slab: int
    block: Shape = ()
    block_columns: int = 0
    shares: int = 1
    cycles: float = 0  # of all the items
    wait: float = 0  # the cycles until the last thread has finished

    def with_blocks(self, most: int, widths: int) -> Iterator[Cut]:
        unit = self.tile.columns
        columns = {evenly(self.problem.columns, unit << shift, unit) for shift in range(widths)}
        for block in self.problem.blocks(most):
            for each in sorted(columns):
                yield self._replace(block=block, block_columns=each)

    def cost(self, depth: int, of_weight: bool) -> float:
        """The cycles for `depth` channels of one block."""
        problem, tile, lanes, slab = self.problem, self.tile, self.tile.lanes, self.slab
        pixels, vectors = math.prod(self.block), self.block_columns // lanes
        extents, results = problem.source_extents(self.block), pixels * problem.phases
        box, slabs = math.prod(extents), pieces(depth, slab)
        rows, steps = (
            (depth * problem.taps, pixels) if of_weight else (pixels, depth * problem.taps)
        )
        calls = slabs * problem.phases
        products = rounded(rows, tile.rows // 2) * (steps * _pace(tile) + 2 * calls)
        products += 40 * calls / tile.vectors
        filters = 0 if of_weight else 5 * depth * problem.taps
        each = products + filters + 4 * results + 100
        if self.method is Depthwise:
            source, held = 4.0 * box * vectors, 8 * (box + results) * lanes
        else:
            runs = box / extents[-1] * problem.source.planar
            source, held = depth * (2 * box / lanes + 4 * runs + 30), slab * box
        panel = slab * problem.taps
        right, sums = (results, panel) if of_weight else (panel, results)
        kept = self.block_columns if of_weight or slabs > 1 else tile.columns
        held += right * tile.columns + sums * kept
        filled = held * problem.weight.dtype.itemsize / _CACHE_BYTES
        spilling = 0.15 * max(1 - 1 / filled, 0) + 0.2 * max(filled - _MOST_CACHES, 0)
        return (source + vectors * each + 500) * (1 + spilling)


class Planes(NamedTuple):
    """A way to compute a problem with vectors along the rows."""

    problem: Problem
    patch: Patch
    block: Shape
    block_groups: int
    cycles: float
    wait: float
    items: int


class _Timed(Protocol):
    @property
    def wait(self) -> float: ...


_Way = TypeVar("_Way", bound=_Timed)


def cheapest(ways: Sequence[_Way]) -> _Way:
    return min(ways, key=lambda way: way.wait)


def _pace(tile: Tile) -> float:
    """Cycles for each multiply-add; a narrow tile waits for its loads."""
    return 0.5 + 0.12 / tile.vectors**2


def _lanes(problem: Problem) -> int:
    return jit.host().lanes(problem.weight.dtype.element, F32)


def _tiles(problem: Problem) -> list[Tile]:
    """Best first: the widest, unless a narrower one wastes fewer columns."""
    lanes, widest = _lanes(problem), 4 if jit.host().registers >= 32 else 2
    widths = (1,) if problem.depthwise else range(widest, 0, -1)
    tiles = [Tile(6 if width == widest else 8, width, lanes) for width in widths]
    return sorted(tiles, key=lambda tile: rounded(problem.columns, tile.columns) * _pace(tile))


def _direct(problem: Problem, steps: int) -> Cut:
    slab = evenly(problem.channels, steps * min(problem.phases, 4) // problem.taps)
    return Cut(Depthwise if problem.depthwise else Direct, problem, _tiles(problem)[0], slab)


def _wait(cycles: float, items: int, team: int) -> float:
    return cycles * (pieces(items, team) + 0.1 * (items > 1))  # a thread may be late


def starving(cycles: float, items: int) -> float:
    """What is added to a wait if `items` of so many cycles leave some of many threads idle."""
    turns, busy = pieces(items, MANY_THREADS), items / MANY_THREADS
    is_grave = cycles * items > _HEAVY and busy < 0.7 * turns
    return _STARVING * cycles * (turns - busy) * (2 if is_grave else 1)


def with_best_blocks(way: Cut, team: int) -> Cut:
    problem, found = way.problem, []
    for cut in way.with_blocks(max(2048 // problem.phases, 8), 6):
        cycles = cut.cost(problem.channels, False)
        items = problem.block_count(cut.block) * problem.groups
        items *= pieces(problem.columns, cut.block_columns)
        found.append((_wait(cycles, items, team), cycles * items, cut))
    wait, cycles, cut = min(found, key=lambda each: each[0])
    return cut._replace(cycles=cycles, wait=wait)


def _patches(problem: Problem) -> Iterator[Patch]:
    height, width = problem.axes[2:]
    slides = height.period == 1 < height.periods and height.kernel == height.reach <= 7
    for taps in (1, height.kernel) if slides and height.step == width.step else (1,):
        for columns, vectors in ((n, each) for n in _PATCHES for each in _PATCHES[n]):
            if columns * (vectors + taps) + 1 + width.step <= jit.host().registers:
                yield Patch(columns, vectors, _lanes(problem), taps, width.step, width.period > 1)


def _planes(problem: Problem) -> Planes | None:
    """Images whose channels are last must be copied for it."""
    problem, images = problem.as_planes(), (problem.source, problem.result)
    is_narrow = problem.columns <= 2 * _lanes(problem) or problem.channels <= 4
    if not is_narrow or problem.axes[3].step > 2:
        return None
    source, result = images
    ways = [with_patch(problem, patch, _TEAM) for patch in _patches(problem)]
    best = cheapest(ways)
    finest = with_patch(problem, best.patch, MANY_THREADS)
    best = best._replace(wait=best.wait + starving(finest.cycles / finest.items, finest.items))
    if all(image.planar for image in images):
        return best
    copied = source.channels * math.prod(axis.source for axis in problem.axes)
    copied += result.channels * math.prod(axis.result for axis in problem.axes)
    return best._replace(wait=best.wait + 20_000 + 0.3 * copied)


def with_patch(problem: Problem, patch: Patch, team: int) -> Planes:
    (height, width), channels, lanes = problem.axes[2:], problem.channels, patch.lanes
    down, along = (patch.vectors, lanes) if height.periods > 1 else (1, patch.vectors * lanes)
    room = _PLANES_BYTES // problem.weight.dtype.itemsize
    pixels = evenly(width.periods, max(room // channels // down // width.step, 256), along)
    pixels = min(pixels, width.periods)
    rows = room // channels // width.source_extent(pixels) // height.step
    if team > _TEAM:
        others = problem.axes[0].periods * problem.axes[1].periods * problem.groups
        rows = min(rows, height.periods * others // (2 * team))
        # Rows of patches may still be too few, as in one image's three channels.
        parts = pieces(2 * team, pieces(height.periods, down) * others)
        pixels = min(pixels, rounded(pieces(width.periods, parts), along))
    block = (1, 1, min(evenly(height.periods, rows, down), height.periods), pixels)
    extents = problem.source_extents(block)
    box, blocks = math.prod(extents) * channels, problem.block_count(block)
    groups = evenly(problem.groups, min(room // box, blocks * problem.groups // (4 * team)))

    patches = (
        pieces(block[2], down) * pieces(block[3], along) * pieces(problem.columns, patch.columns)
    )
    sums = patch.columns * patch.vectors
    loads = 1.7 * patch.lines * patch.stride + patch.columns * patch.taps / 2  # most are unaligned
    step = max(sums * patch.taps / 2, loads) + 2
    stores = problem.phases * (sums * (30 if patch.scatters else 2) + 15)
    each = patches * (step * channels * problem.taps / patch.taps + stores) + 50
    each += box * (2 / lanes + 2 / extents[3])
    items = blocks * pieces(problem.groups, groups)
    cycles = each * groups + 300
    return Planes(problem, patch, block, groups, cycles * items, _wait(cycles, items, team), items)


def directly(problem: Problem) -> Cut:
    return with_best_blocks(_direct(problem, _STEPS), _TEAM)


def for_images(problem: Problem) -> Cut | Planes:
    """For the output, or the input's gradient."""
    direct = directly(problem)
    if direct.cycles <= SMALL or not (planes := _planes(problem)):
        return direct._replace(wait=direct.wait / _MARGIN)
    # A narrow group of interleaved channels uses only a part of each cache line it reads.
    is_narrow = problem.groups > 1 and problem.channels < _lanes(problem)
    slowed = 1.4 if is_narrow and not problem.source.planar else 1
    ways: list[Cut | Planes] = [direct._replace(wait=direct.wait * slowed / _MARGIN), planes]
    return cheapest(ways)


def for_team(best: Cut, threads: int) -> Cut:
    """The same sums, in blocks for so many threads."""
    return best if threads == _TEAM else with_best_blocks(best, threads)


def _with_best_shares(way: Cut) -> Cut:
    problem, found = way.problem, []
    weights = problem.weight.numel / way.tile.lanes
    for cut in way.with_blocks(2048 if problem.depthwise else 512, 4):
        blocks, cycles = problem.block_count(cut.block), cut.cost(cut.slab, True)
        parts = problem.groups * pieces(problem.channels, cut.slab)
        parts *= pieces(problem.columns, cut.block_columns)
        finish = 5 * weights / parts
        wanted = {1, _TEAM, pieces(MANY_THREADS // 2, parts), parts_for_many(parts)}
        wanted.add(MANY_THREADS // math.gcd(MANY_THREADS, parts))
        for shares in {min(blocks, each) for each in wanted}:
            item, items = cycles * pieces(blocks, shares) + finish, parts * shares
            wait = item * (pieces(items, _TEAM) + 0.25)  # a thread may be late
            wait += starving(item, items)
            wait += (shares > 1) * (10_000 + 3 * shares * weights)
            found.append((wait, item * items, shares, cut))
    wait, cycles, shares, cut = min(found, key=lambda each: each[:3])
    return cut._replace(cycles=cycles, wait=wait, shares=shares)


def for_weight(problem: Problem) -> Cut:
    by_slab = {
        way.slab: way
        for way in (_direct(problem, steps) for steps in (_STEPS // 2, _STEPS, 2 * _STEPS))
    }
    best = cheapest([*map(_with_best_shares, by_slab.values())])
    return best._replace(wait=best.wait / _MARGIN)
