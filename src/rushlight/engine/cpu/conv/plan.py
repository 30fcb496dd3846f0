"""Binds the three products of a convolution to their kernels."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from itertools import product
from types import ModuleType
from typing import Any

from rushlight.core import dtypes
from rushlight.core.element_types import BF16_PAIR
from rushlight.core.natives import immortal
from rushlight.core.plans import Launch, planner
from rushlight.core.sliding import Sliding
from rushlight.core.spec import Spec, dense_strides
from rushlight.core.tensor import Tensor
from rushlight.engine.cpu import task, threads
from rushlight.engine.cpu.conv import (
    choosing,
    cost_model,
    depthwise,
    kernels,
    planar_depthwise,
    planes,
    subroutines,
)
from rushlight.engine.cpu.conv.blocks import Axis, Problem, evenly, offsets, pieces, table
from rushlight.engine.cpu.conv.choosing import OVERLAPPING, TAPWISE, Columns, nominal
from rushlight.engine.cpu.conv.cost_model import Cut, Planes
from rushlight.engine.cpu.conv.edges import sparing_edges
from rushlight.engine.cpu.conv.kernels import Layout, Phase, Sizes
from rushlight.engine.cpu.conv.offsets import of_grid, of_taps
from rushlight.engine.cpu.conv.pairing import Halves, in_pairs
from rushlight.engine.cpu.conv.planes import Patch
from rushlight.engine.cpu.conv.regrouping import (
    adding_shares,
    as_product,
    by_overlapping,
    can_overlap,
    weight_as_product,
)
from rushlight.engine.cpu.conv.tapwise import Tapwise
from rushlight.engine.cpu.launch import allocator, bind, seen_as
from rushlight.engine.cpu.map import plan as maps
from rushlight.engine.language import jit
from rushlight.engine.planning.loops import Dim
from rushlight.engine.runtime.program import Call
from rushlight.engine.runtime.tracing import composed

_CYCLES_A_NANOSECOND = 4
_FEWEST_CHANNELS = 8  # of a depthwise layer that reads bfloat16; fewer have a kernel in float32
_STAGED_BYTES = 8 << 20
_CACHED_BYTES = 256 << 10  # of a weight that may stay in the L2 cache while other layers run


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
    nanoseconds = cycles / _CYCLES_A_NANOSECOND
    return bind(call, kernel, [_links(*kernel), *words], loops=loops, nanoseconds=nanoseconds)


def _times(first: Sequence[int], second: Sequence[int]) -> list[int]:
    return [a * b for a, b in zip(first, second, strict=True)]


def _words(cut: Cut, of_weight: bool) -> tuple[list[int], Layout]:
    """What `Direct` reads, and what it is specialised on."""
    problem, lanes, width = cut.problem, cut.tile.lanes, cut.tile.columns
    turned = cut.method.turns_source
    source = problem.source_box(cut.block, lanes if turned else cut.slab, turned, lanes)
    result = problem.result_box(cut.block, width, lanes)
    if cut.method is kernels.Unstaged:
        result = result.unstaged()
        if not (problem.source.planar or any(axis.is_padded for axis in problem.axes)):
            source = source.unstaged()
    filters, turned_filters = problem.filters(cut.slab, width, lanes)

    periods, row = [axis.period for axis in problem.axes], problem.taps * width
    in_source = _times([axis.step for axis in problem.axes], source.pitches)
    pixels = of_grid(cut.block, in_source, _times(periods, result.pitches))
    phase_taps = [*problem.phase_taps(source.pitches)]
    steps = of_taps(phase_taps, cut.slab, source.sizes.channel_pitch, row, width)
    phases: list[int] = []
    first_step = 0
    for start, taps in zip(offsets(periods, result.pitches), phase_taps, strict=True):
        phases += Phase(start, first_step, len(taps))
        first_step += 2 * len(taps) * cut.slab

    right, sums = (cut.slab + lanes) * row, result.sizes.space
    if of_weight:
        right, sums = sums, right
    kept = of_weight or cut.slab < problem.channels
    spaces = source.sizes.space, right, sums * (cut.block_columns // width if kept else 1)
    counts = problem.channels, problem.columns, cut.slab, cut.block_columns
    words = [*Sizes(*counts, *spaces, sums * kept, problem.phases)]
    words += (*source.words, *result.words, *table(filters), *problem.walk(cut.block))
    words += (*pixels, *steps, *table(phases))
    planar = problem.source.planar, problem.result.planar
    return words, Layout(problem.weight.dtype.element, cut.tile, *planar, turned_filters)


def _by_columns(call: Call, cut: Cut) -> Launch:
    problem = cut.problem
    fills_vectors = not (problem.result.planar or problem.columns % cut.tile.columns)
    pairs = call.results[0].dtype is dtypes.bfloat16
    if cut.method is kernels.Direct and fills_vectors and problem.phases == 1 and not pairs:
        cut = cut._replace(method=kernels.Unstaged)
    words, layout = _words(cut, False)
    blocks, columns = problem.block_count(cut.block), (problem.columns, cut.block_columns)
    loops = _loops((blocks, 1), (problem.groups, 1), columns)
    if problem.weight.numel > call.operands[0].numel:  # each thread then keeps to its own filters
        loops.reverse()
    fetches = problem.weight.nbytes > _CACHED_BYTES
    layout = layout._replace(type=BF16_PAIR if pairs else layout.type, fetches=fetches)
    kernel = (kernels.correlate, cut.method, layout)
    return _bind(call, kernel, words, loops, cut.cycles)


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
    phase_taps = [*sliding.phase_taps(box.pitches)]
    steps = of_taps(phase_taps, problem.channels, box.sizes.channel_pitch, *strides)
    phases: list[int] = []
    starts, first_step = product(*(range(axis.period) for axis in axes[1:])), 0
    for (layer, row, pixel), taps in zip(starts, phase_taps, strict=True):
        phases += planes.Phase(layer, row, pixel, first_step, len(taps) * problem.channels)
        first_step += 2 * len(taps) * problem.channels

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
    words = [*planes.Sizes(*counts, blocks // limits[0], problem.phases, spare), *box.words]
    words += (*table(planes.Spacing(*spacing)), *steps, *table(phases))
    words += (*limits, batch, *inner, *(axis.period for axis in axes), *problem.walk(block))
    kernel = (planes.correlate, problem.weight.dtype.element, patch)
    return _bind(call, kernel, words, _loops((blocks, 1), (problem.groups, groups)), way.cycles)


def _through_planes(call: Call, problem: Problem, patch: Patch) -> Launch:
    """For images whose channels are last: a few at a time, so that their copies stay in the cache."""
    (result,), (source, *others) = call.results, call.operands
    batch = source.shape[0]
    count = evenly(batch, batch * _STAGED_BYTES // (source.nbytes + result.nbytes))

    def mover(images: int) -> Callable[..., None]:
        taken, made = (each.fresh(shape=(images, *each.shape[1:])) for each in (source, result))
        into = result.viewed(made.shape, result.strides)
        read = maps.copier(call.name, taken, source.viewed(taken.shape, source.strides))
        part = problem.as_planes()._replace(axes=[Axis.pointwise(images), *problem.axes[1:]])
        way = cost_model.with_patch(part, patch, threads.count())
        launch = _by_planes(Call(call.name, [made], [taken, *others]), way)
        write = maps.copy(Call(call.name, [into], [made], in_place=True))

        def move(first: int, whole: Tensor, given: Tensor, *others: Tensor) -> None:
            found = launch(read(given, first * source.strides[0]), *others)
            write(seen_as(into, whole, first * result.strides[0]), found)

        return move

    move = mover(count)
    move_rest = mover(batch % count) if batch % count else move

    def by_copies(*operands: Tensor) -> Tensor:
        whole = allocator(result)()
        for first in range(0, batch, count):
            (move if first + count <= batch else move_rest)(first, whole, *operands)
        return whole

    return composed(call, by_copies)


def _roles(call: Call, transposed: bool) -> tuple[Spec, Spec, Spec]:
    """The input, the weight and the output, as in a convolution that is not transposed."""
    result, source, weight = call.results[0], call.operands[0], call.operands[1]
    return (result, weight, source) if transposed else (source, weight, result)


def _problem(call: Call, sliding: Sliding, transposed: bool) -> Problem:
    return Problem.of(call.operands[0], call.operands[1], call.results[0], sliding, transposed)


def _correlate(
    call: Call, sliding: Sliding, transposed: bool, way: Columns | Patch, stand_in: str
) -> Launch:
    input, weight, output = _roles(call, transposed)
    if stand_in == TAPWISE and (tapwise := Tapwise(input, weight, output, sliding)).is_useful:
        return tapwise.images(call, transposed)
    if stand_in == OVERLAPPING and can_overlap(output, weight, input, sliding):
        return by_overlapping(call, sliding)
    problem = _problem(call, sliding, transposed)
    if isinstance(way, Columns):
        return _by_columns(call, way.fitted(problem))
    if problem.source.planar and problem.result.planar:
        return _by_planes(call, cost_model.with_patch(problem.by_groups(), way, threads.count()))
    return _through_planes(call, problem, way)


def _is_special(weight: Spec) -> bool:
    """Whether its filters are of one channel, or of one pixel."""
    return weight.shape[1] == 1 or weight.numel == weight.shape[0] * weight.shape[1]


def _depthwise(problem: Problem) -> ModuleType | None:
    """The kernels that read such a layer where it lies."""
    return next((each for each in (depthwise, planar_depthwise) if each.suits(problem)), None)


# A choice can't be made on symbols, so the work before it and after it has planners of its own.


@planner
def _images_without_choice(call: Call, sliding: Sliding, transposed: bool) -> Launch | None:
    launch = as_product(call, sliding, transposed)
    if not launch and (method := _depthwise(problem := _problem(call, sliding, transposed))):
        launch = method.correlate(call, problem)
    return sparing_edges(call, sliding, launch) if launch and transposed else launch


@planner
def _images_as_chosen(call: Call, sliding: Sliding, transposed: bool, *choice: Any) -> Launch:
    launch = _correlate(call, sliding, transposed, *choice)
    return sparing_edges(call, sliding, launch) if transposed else launch


def _images(call: Call, sliding: Sliding, transposed: bool) -> Launch:
    input, weight, output = _roles(call, transposed)
    if _is_special(weight) and (launch := _images_without_choice(call, sliding, transposed)):
        return launch
    choice = choosing.for_images(nominal(input, weight, output, sliding), transposed)
    return _images_as_chosen(call, sliding, transposed, choice.way, choice.stand_in)


def forward(call: Call, sliding: Sliding) -> Launch:
    """The output, from the input, the weight and perhaps a bias."""
    return _images(call, sliding, False)


def input_gradient(call: Call, sliding: Sliding) -> Launch:
    """A tensor like the input, from one like the output, the weight and perhaps a bias."""
    return _images(call, sliding, True)


def of_bfloat16(call: Call, sliding: Sliding, transposed: bool) -> Launch | None:
    """`forward` or `input_gradient`, two channels at a time. None if float32 would be faster."""
    if not jit.host().multiplies_pairs:
        return None
    is_special = call.operands[1].shape[1] == 1 and call.results[0].shape[1] >= _FEWEST_CHANNELS
    launch = (_images_without_choice if is_special else as_product)(call, sliding, transposed)
    if launch or call.operands[0].shape[1] // sliding.groups % 2:
        return launch
    way = choosing.for_pairs(nominal(*_roles(call, transposed), sliding), transposed)
    return way and _by_pairs(call, sliding, transposed, way)


@planner
def _by_pairs(call: Call, sliding: Sliding, transposed: bool, way: Columns) -> Launch:
    (result,), (source, weight, *bias) = call.results, call.operands
    sources, pair_source = in_pairs(call.name, source, 1)
    weights, pair_weight = in_pairs(call.name, weight, int(not transposed))
    problem = Problem.of(sources, weights, result, sliding, transposed).by_groups()
    operands = [sources if pair_source else source, weights if pair_weight else weight, *bias]
    launch = _by_columns(call._replace(operands=operands), way.fitted(problem))

    def by_pairs(source: Tensor, weight: Tensor, *bias: Tensor) -> Any:
        source = pair_source(source) if pair_source else source
        return launch(source, pair_weight(weight) if pair_weight else weight, *bias)

    paired = composed(call, by_pairs)
    return sparing_edges(call, sliding, paired) if transposed else paired


def weight_gradient(call: Call, sliding: Sliding) -> Launch:
    """Tensors like the weight and the bias, from the input and one like the output.

    The bias is empty if it isn't wanted.
    """
    (source, gradient), weight = call.operands, call.results[0]
    if _is_special(weight) and (launch := _weight_without_choice(call, sliding)):
        return launch
    choice = choosing.for_weight(nominal(source, weight, gradient, sliding))
    return _weight_as_chosen(call, sliding, choice.way, choice.stand_in)


@planner
def _weight_without_choice(call: Call, sliding: Sliding) -> Launch | None:
    if launch := weight_as_product(call, sliding):
        return launch
    problem = Problem.of(call.operands[0], call.results[0], call.operands[1], sliding, False)
    return method.weight_gradient(call, problem) if (method := _depthwise(problem)) else None


@planner
def _weight_as_chosen(call: Call, sliding: Sliding, way: Any, stand_in: str) -> Launch:
    roles = call.operands[0], call.results[0], call.operands[1], sliding
    if stand_in == TAPWISE and (tapwise := Tapwise(*roles)).is_useful:
        return tapwise.weight_gradient(call)
    return _in_shares(call, way.fitted(Problem.of(*roles, False)))


def bfloat16_weight_gradient(call: Call, sliding: Sliding) -> Launch | None:
    """`weight_gradient`, two pixels at a time. None if float32 would be faster."""
    (source, gradient), weight = call.operands, call.results[0]
    if not jit.host().multiplies_pairs or weight.shape[1] == 1:
        return None
    if not (halves := Halves.of(source, weight, gradient, sliding)):
        return None
    sources, gradients = halves.specs(source, gradient)
    choice = choosing.for_weight(
        nominal(sources, _wide(weight), gradients, halves.sliding(sliding))
    )
    return None if choice.stand_in else _weight_by_pairs(call, sliding, halves, choice.way)


def _wide(spec: Spec) -> Spec:
    return Spec(dtypes.widened(spec.dtype), spec.shape, spec.strides)


@planner
def _weight_by_pairs(call: Call, sliding: Sliding, halves: Halves, way: Any) -> Launch:
    (weight, bias), (sources, gradients) = call.results, halves.specs(*call.operands)
    cut = way.fitted(Problem.of(sources, _wide(weight), gradients, halves.sliding(sliding), False))
    made = weight if cut.shares == 1 else _wide(weight), _wide(bias)  # what is added up stays wide
    launch = _in_shares(Call(call.name, made, (sources, gradients)), cut, pairs=True)
    join_source, join_gradient = halves.joiners(call.name, *call.operands)
    narrow_weight = maps.copy(Call(call.name, [weight], made[:1])) if cut.shares > 1 else None
    narrow_bias = maps.copy(Call(call.name, [bias], made[1:]))

    def by_pairs(source: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
        weight, bias = launch(join_source(source), join_gradient(gradient))
        return narrow_weight(weight) if narrow_weight else weight, narrow_bias(bias)

    return composed(call, by_pairs)


def _in_shares(call: Call, cut: Cut, pairs: bool = False) -> Launch:
    weight, bias = call.results
    problem, (words, layout) = cut.problem, _words(cut, True)
    columns, channels = (problem.columns, cut.block_columns), (problem.channels, cut.slab)
    loops = _loops((cut.shares, 1), (problem.groups, 1), columns, channels)
    words += kernels.Shares(problem.block_count(cut.block), cut.shares, weight.numel, bias.numel)
    layout = layout._replace(type=BF16_PAIR) if pairs else layout
    kernel = (kernels.weight_gradient, cut.method, layout, weight.dtype.element)
    return adding_shares(
        call, cut.shares, lambda each: _bind(each, kernel, words, loops, cut.cycles)
    )
