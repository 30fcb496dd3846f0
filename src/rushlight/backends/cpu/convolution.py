"""Binds the three products of a convolution to their kernels."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import product
from typing import Any, NamedTuple

from rushlight.backends import Call, empty
from rushlight.backends.cpu import cuts, depthwise, threads
from rushlight.backends.cpu.blocks import Problem, evenly, offsets, pieces, skewed, table
from rushlight.backends.cpu.cuts import Cut, Planes
from rushlight.backends.cpu.dilating import Dealt, undilated
from rushlight.backends.cpu.launch import bind
from rushlight.backends.cpu.regrouping import (
    Folded,
    as_product,
    by_overlapping,
    in_pairs,
    overlapping_wait,
)
from rushlight.backends.cpu.tapwise import Tapwise
from rushlight.backends.loops import Dim, grid
from rushlight.compiler import jit
from rushlight.compiler.natives import immortal
from rushlight.compiler.types import BF16_PAIR
from rushlight.core import dtypes
from rushlight.core.plans import Launch
from rushlight.core.sliding import Sliding
from rushlight.core.spec import Spec, dense_strides
from rushlight.core.tensor import Tensor, alias, make
from rushlight.kernels.cpu import convolution as kernels
from rushlight.kernels.cpu import planes, subroutines, task, winograd
from rushlight.kernels.cpu.convolution import Layout, Phase, Sizes

_CYCLES_A_NANOSECOND = 4
_MARGIN = 1.1
_STAGED_BYTES = 8 << 20
_CACHED_BYTES = 1 << 20  # of a weight that stays in the L2 caches


@cache
def _links(*recipe: Any) -> int:
    """See `subroutines`."""
    is_kernel = recipe[0] is subroutines.linked
    code = jit.address_of(task.entry, *recipe) if is_kernel else jit.address_of(*recipe)
    words = [code, *(_links(*callee) for callee in subroutines.callees[recipe])]
    return ctypes.addressof(immortal((ctypes.c_size_t * len(words))(*words)))


def _loops(*sizes_and_steps: tuple[int, int]) -> list[Dim]:
    """Nested loops, each of which moves an operand of its own."""
    count = len(sizes_and_steps)
    return [
        Dim(pieces(size, step), tuple(step * (at == own) for at in range(count)))
        for own, (size, step) in enumerate(sizes_and_steps)
    ]


def _bind(
    call: Call, kernel: tuple[Any, ...], words: list[int], loops: Sequence[Dim], cycles: float
) -> Launch:
    kernel = (subroutines.linked, *kernel)
    return bind(
        call,
        kernel,
        [_links(*kernel), *words, *grid(loops)],
        items=math.prod(dim.size for dim in loops),
        nanoseconds=cycles / _CYCLES_A_NANOSECOND,
    )


def _pairs(first: Sequence[int], second: Sequence[int]) -> list[int]:
    return [word for pair in zip(first, second, strict=True) for word in pair]


def _steps(taps: Sequence[tuple[int, int]], channels: int, pitch: int, *strides: int) -> list[int]:
    """For each tap of each channel: its offset in the source, and in the filters by `strides`."""
    own = [(at, tap * strides[1]) for tap, at in taps]
    starts = [(channel * pitch, channel * strides[0]) for channel in range(channels)]
    return [word for a, b in starts for at, tap in own for word in (a + at, b + tap)]


def _times(first: Sequence[int], second: Sequence[int]) -> list[int]:
    return [a * b for a, b in zip(first, second, strict=True)]


class _Tables:
    """What `Direct` or `Winograd` reads. `spaces` are of the source, the filters and the result."""

    def __init__(self, cut: Cut) -> None:
        self.cut, problem, lanes = cut, cut.problem, cut.tile.lanes
        turned = cut.method.turns_source
        width = lanes if cut.schemes else cut.tile.columns
        self.source = problem.source_box(cut.block, lanes if turned else cut.slab, turned, lanes)
        self.result = problem.result_box(cut.block, width, lanes)
        if cut.method is kernels.Unstaged:
            self.result = self.result.unstaged()
            if not (problem.source.planar or any(axis.is_padded for axis in problem.axes)):
                self.source = self.source.unstaged()
        self.filters, turned_filters = problem.filters(cut.slab, width, lanes)
        planar = problem.source.planar, problem.result.planar
        type = problem.weight.dtype.element
        self.layout = Layout(type, cut.tile, *planar, turned_filters, cut.schemes)
        self.source_steps = _times([axis.step for axis in problem.axes], self.source.pitches)
        self.periods = [axis.period for axis in problem.axes]
        self.corners = offsets(cut.block, _times(self.periods, self.result.pitches))
        self.steps: list[int] = []
        self.phases: list[Phase] = []
        self.extra: list[int] = []
        self.pixels, self.spaces = self._in_tiles() if cut.schemes else self._direct()

    def _direct(self) -> tuple[list[int], list[int]]:
        cut, source, width = self.cut, self.source, self.cut.tile.columns
        row = cut.problem.taps * width
        starts = offsets(self.periods, self.result.pitches)
        for start, taps in zip(starts, cut.problem.phase_taps(source.pitches), strict=True):
            self.phases.append(Phase(0, 0, start, len(self.steps), len(taps)))
            self.steps += _steps(taps, cut.slab, source.sizes.channel_pitch, row, width)
        spaces = [source.sizes.space, (cut.slab + cut.tile.lanes) * row, self.result.sizes.space]
        return _pairs(offsets(cut.block, self.source_steps), self.corners), spaces

    def _in_tiles(self) -> tuple[list[int], list[int]]:
        cut, block, depth = self.cut, self.cut.block, self.cut.problem.axes[1]
        lanes, width, layers = cut.tile.lanes, cut.tile.columns, depth.kernel
        pitch = skewed(cut.slab, lanes) if cut.slab >= 128 else cut.slab
        tiles = (block[0], depth.source_extent(block[1]), *block[2:])  # of the source
        pitches = [pitch * stride for stride in dense_strides(tiles)]
        sizes = math.prod(tiles) * pitch, cut.slab * layers * width, math.prod(block) * width
        source, filters, result = (skewed(size, lanes) for size in sizes)
        taps = [(tap, at * pitches[1]) for tap, at in depth.phases[0]]
        self.steps += _steps(taps, cut.slab, 1, layers * width, width)
        for point in range(cut.points):
            self.phases.append(Phase(point * source, point * filters, point * result, 0, len(taps)))
        least = 0 if tiles == block else math.prod(tiles)
        self.extra += winograd.TileSizes(source, filters, result, pitch, least, layers)
        self.extra += table(offsets(tiles, [*self.source.pitches[:2], *self.source_steps[2:]]))
        self.extra += table(offsets([cut.slab * layers], [cut.problem.taps // layers * lanes]))
        self.extra += table(self.corners)
        rows = offsets(block, _times((1, depth.step, 1, 1), pitches))
        return _pairs(rows, offsets([len(rows)], [width])), [
            cut.points * n for n in (source, filters, result)
        ]

    def words(self, of_weight: bool) -> list[int]:
        cut, problem = self.cut, self.cut.problem
        left, right, sums = (self.spaces[at] for at in ((0, 2, 1) if of_weight else (0, 1, 2)))
        kept = of_weight or cut.slab < problem.channels
        panels = cut.block_columns // cut.tile.columns if kept else 1
        counts = problem.channels, problem.columns, cut.slab, cut.block_columns
        return [
            *Sizes(*counts, left, right, sums * panels, sums * kept, len(self.phases)),
            *table(self.source.words),
            *table(self.result.words),
            *table(self.filters),
            *problem.walk(cut.block),
            *table(self.pixels),
            *table(self.steps),
            *table(word for phase in self.phases for word in phase),
            *self.extra,
        ]


def _by_columns(call: Call, cut: Cut) -> Launch:
    problem = cut.problem
    fills_vectors = not (problem.result.planar or problem.columns % cut.tile.columns)
    pairs = call.results[0].dtype is dtypes.bfloat16
    if cut.method is kernels.Direct and fills_vectors and problem.phases == 1 and not pairs:
        cut = cut._replace(method=kernels.Unstaged)
    tables = _Tables(cut)
    blocks, columns = problem.block_count(cut.block), (problem.columns, cut.block_columns)
    loops = _loops((blocks, 1), (problem.groups, 1), columns)
    if problem.weight.numel > call.operands[0].numel:  # each thread then keeps to its own filters
        loops.reverse()
    fetches = problem.weight.nbytes > _CACHED_BYTES
    layout = tables.layout._replace(
        type=BF16_PAIR if pairs else tables.layout.type, fetches=fetches
    )
    kernel = (kernels.correlate, cut.method, layout)
    return _bind(call, kernel, tables.words(False), loops, cut.cycles)


def _by_planes(call: Call, way: Planes) -> Launch:
    problem, patch, block, groups = way[:4]
    axes, (height, width), lanes = problem.axes, problem.axes[2:], patch.lanes
    box = problem.source_box(block, groups * problem.channels, False, lanes)
    group_stride, filter_stride, *strides = problem.weight_strides()
    tap_stride, sliding = 0, problem
    if patch.taps > 1:  # the steps leave out the taps that a patch takes together
        first, second = (tap for tap, _ in sorted(height.phases[0], key=lambda pair: pair[1])[:2])
        tap_stride = (second - first) * width.kernel * strides[1]
        sliding = problem._replace(axes=[*axes[:2], height._replace(phases=[[(first, 0)]]), width])
    steps: list[int] = []
    phases: list[int] = []
    starts = product(*(range(axis.period) for axis in axes[1:]))
    for (layer, row, pixel), taps in zip(starts, sliding.phase_taps(box.pitches), strict=True):
        phases += planes.Phase(layer, row, pixel, len(steps), len(taps) * problem.channels)
        steps += _steps(taps, problem.channels, box.sizes.channel_pitch, *strides)

    limits = [axis.result for axis in axes]
    batch, plane, *inner = dense_strides((limits[0], problem.result.channels, *limits[1:]))
    row_pitch = box.pitches[2] * height.step
    if height.periods > 1:
        line_pitch, arrangement = row_pitch // patch.line_step, (1, 0, patch.vectors, lanes)
    else:
        line_pitch, arrangement = lanes * width.step, (0, lanes, 1, patch.vectors * lanes)
    in_result = plane, inner[1] * height.period, width.period
    spacing = line_pitch, row_pitch, tap_stride, filter_stride, *in_result, *arrangement
    blocks = problem.block_count(block)
    counts = problem.groups, groups, problem.channels, problem.columns, group_stride
    spare = patch.lines * line_pitch + lanes * width.step
    words = [*planes.Sizes(*counts, blocks // limits[0], problem.phases, spare), *table(box.words)]
    words += (*table(planes.Spacing(*spacing)), *table(steps), *table(phases))
    words += (*limits, batch, *inner, *(axis.period for axis in axes), *problem.walk(block))
    kernel = (planes.correlate, problem.weight.dtype.element, patch)
    return _bind(call, kernel, words, _loops((blocks, 1), (problem.groups, groups)), way.cycles)


def _correlate(call: Call, problem: Problem, way: Cut | Planes) -> Launch:
    (result,), (source, *others) = call.results, call.operands
    way = cuts.for_team(way, threads.count())
    if isinstance(way, Cut):
        return _by_columns(call, way)
    if problem.source.planar and problem.result.planar:
        return _by_planes(call, way)
    # A few images at a time, so that their copies stay in the cache.
    count = evenly(
        source.shape[0], source.shape[0] * _STAGED_BYTES // (source.nbytes + result.nbytes)
    )

    @cache
    def launch_for(images: int) -> Launch:
        taken, made = (each.fresh(shape=(images, *each.shape[1:])) for each in (source, result))
        part = cuts.for_batch(way, images, threads.count())
        launch = _by_planes(Call(call.name, [made], [taken, *others]), part)
        return lambda source, *others: launch(empty(taken).copy_(source), *others)

    def by_copies(source: Tensor, *others: Tensor) -> Tensor:
        whole = empty(result)
        for part, into in zip(alias(source).split(count), whole.split(count), strict=True):
            into.copy_(launch_for(len(part))(part, *others))
        return whole

    return by_copies


class _Way(NamedTuple):
    wait: float  # in cycles
    plan: Callable[[], Launch]


def _best(plain: _Way, *stand_ins: _Way) -> _Way:
    """A stand-in must win by a margin, as its estimate is rougher."""
    others = [way._replace(wait=_MARGIN * way.wait) for way in stand_ins if way.wait < math.inf]
    return cuts.cheapest([plain, *others])


def _for_images(call: Call, sliding: Sliding, transposed: bool) -> _Way:
    (result,), (source, weight, *bias) = call.results, call.operands
    problem = Problem.of(source, weight, result, sliding, transposed)
    way = cuts.for_images(problem)
    ways = [_Way(way.wait, lambda: _correlate(call, problem, way))]
    input, output = (result, source) if transposed else (source, result)
    tapwise = Tapwise(input, weight, output, sliding)
    ways.append(_Way(tapwise.wait, partial(tapwise.images, call, transposed)))
    if transposed:
        wait = overlapping_wait(source, weight, result, sliding)
        ways.append(_Way(wait, partial(by_overlapping, call, sliding)))
    elif way.wait > cuts.SMALL and (folded := Folded.of(source, weight, result, sliding)):
        inner = _for_images(call._replace(operands=[*folded[:2], *bias]), folded.sliding, False)
        ways.append(_Way(inner.wait + folded.cycles, lambda: folded.forward(call, inner.plan())))
    if way.wait > cuts.SMALL and (plain := undilated(sliding, source, result)):
        taken, made = (Dealt.of(each, sliding.dilation) for each in (source, result))
        own = Call(call.name, [made.smaller], [taken.smaller, weight, *bias])
        dense = _for_images(own, plain, transposed)

        def plan() -> Launch:
            launch = dense.plan()
            return lambda source, *others: made.gather(launch(taken.deal(source), *others))

        ways.append(_Way(dense.wait + taken.cycles + made.cycles, plan))
    return _best(*ways)


def _images(call: Call, sliding: Sliding, transposed: bool) -> Launch:
    if launch := as_product(call, sliding, transposed):
        return launch
    problem = Problem.of(call.operands[0], call.operands[1], call.results[0], sliding, transposed)
    if depthwise.suits(problem):
        return depthwise.correlate(call, problem)
    return _for_images(call, sliding, transposed).plan()


def forward(call: Call, sliding: Sliding) -> Launch:
    """The output, from the input, the weight and perhaps a bias."""
    return _images(call, sliding, False)


def of_bfloat16(call: Call, sliding: Sliding, transposed: bool) -> Launch | None:
    """`forward` or `input_gradient`, two channels at a time. None if float32 would be faster."""
    (result,), (source, weight, *bias) = call.results, call.operands
    if not jit.host().multiplies_pairs:
        return None
    if (launch := as_product(call, sliding, transposed)) or source.shape[1] // sliding.groups % 2:
        return launch
    sources, pair_source = in_pairs(call.name, source, 1)
    weights, pair_weight = in_pairs(call.name, weight, int(not transposed))
    problem = Problem.of(sources, weights, result, sliding, transposed).by_groups()
    wide = [Spec(dtypes.float32, each.shape, each.strides) for each in (result, *call.operands)]
    widened = _for_images(Call(call.name, wide[:1], wide[1:]), sliding, transposed)
    converting = 6000 + 0.1 * (source.numel + weight.numel + result.numel)
    cut = cuts.directly(problem)
    ways: list[_Way | Cut] = [widened._replace(wait=widened.wait + converting), cut]
    if cuts.cheapest(ways) is not cut:
        return None
    operands = [sources if pair_source else source, weights if pair_weight else weight, *bias]
    cut = cuts.with_best_blocks(cut, threads.count())
    if cut.tile.vectors == 1:  # these products take longer, so more must be under way
        cut = cut._replace(tile=cut.tile._replace(rows=12))
    launch = _by_columns(call._replace(operands=operands), cut)

    def by_pairs(source: Tensor, weight: Tensor, *bias: Tensor) -> Any:
        source = pair_source(source) if pair_source else source
        return launch(source, pair_weight(weight) if pair_weight else weight, *bias)

    return by_pairs


def input_gradient(call: Call, sliding: Sliding) -> Launch:
    """A tensor like the input, from one like the output, the weight and perhaps a bias."""
    return _images(call, sliding, True)


def weight_gradient(call: Call, sliding: Sliding) -> Launch:
    """Tensors like the weight and the bias, from the input and one like the output.

    The bias is empty if it isn't wanted.
    """
    source, gradient = call.operands
    problem = Problem.of(source, call.results[0], gradient, sliding, False)
    if depthwise.suits(problem):
        return depthwise.weight_gradient(call, problem)
    return _for_weight(call, sliding).plan()


def _for_weight(call: Call, sliding: Sliding) -> _Way:
    (weight, bias), (source, gradient) = call.results, call.operands
    cut = cuts.for_weight(Problem.of(source, weight, gradient, sliding, False))
    tapwise = Tapwise(source, weight, gradient, sliding)
    ways = [_Way(cut.wait, partial(_in_shares, call, cut))]
    ways.append(_Way(tapwise.wait, partial(tapwise.weight_gradient, call)))
    if cut.wait > cuts.SMALL and (folded := Folded.of(source, weight, gradient, sliding)):
        own = Call(call.name, [folded.weight, bias], [folded.source, gradient])
        inner = _for_weight(own, folded.sliding)
        ways.append(
            _Way(inner.wait + folded.cycles, lambda: folded.weight_gradient(call, inner.plan()))
        )
    if cut.wait > cuts.SMALL and (plain := undilated(sliding, source, gradient)):
        taken, made = (Dealt.of(each, sliding.dilation) for each in call.operands)
        dense = _for_weight(call._replace(operands=[taken.smaller, made.smaller]), plain)

        def plan() -> Launch:
            launch = dense.plan()
            return lambda source, gradient: launch(taken.deal(source), made.deal(gradient))

        ways.append(_Way(dense.wait + taken.cycles + made.cycles, plan))
    return _best(*ways)


def _in_shares(call: Call, cut: Cut) -> Launch:
    weight, bias = call.results
    problem, tables = cut.problem, _Tables(cut)
    columns, channels = (problem.columns, cut.block_columns), (problem.channels, cut.slab)
    loops = _loops((cut.shares, 1), (problem.groups, 1), columns, channels)
    words = [*tables.words(True), problem.block_count(cut.block), cut.shares]
    words += (weight.numel, bias.numel)
    if cut.shares > 1:
        shared = [each.fresh(shape=(cut.shares, each.numel)) for each in call.results]
        call = call._replace(results=shared)
    kernel = (kernels.weight_gradient, cut.method, tables.layout)
    launch = _bind(call, kernel, words, loops, cut.cycles)
    if cut.shares == 1:
        return launch

    def summed(*operands: Tensor) -> tuple[Tensor, Tensor]:
        weights, biases = launch(*operands)
        return make(weight, weights.sum(0)._storage), biases.sum(0) if bias.numel else biases

    return summed
