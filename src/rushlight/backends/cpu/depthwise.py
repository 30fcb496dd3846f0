"""Plans depthwise convolutions of images whose channels are last."""

from __future__ import annotations

from itertools import accumulate
from typing import Any

from rushlight.backends import Call, empty
from rushlight.backends.cpu.blocks import Axis, Problem, pieces, rounded, table
from rushlight.backends.cpu.launch import bind
from rushlight.compiler.jit import host
from rushlight.compiler.types import F32
from rushlight.core.plans import Launch
from rushlight.core.tensor import Tensor, make
from rushlight.kernels.cpu import depthwise as kernels

_NANOSECONDS_A_PRODUCT = 0.015
_SHARE_NANOSECONDS = 8000
_MOST_SHARES = 16
_MOST_TAPS = 13  # along a row, which the kernel unrolls


def suits(problem: Problem) -> bool:
    is_flat = problem.axes[1].is_pointwise and problem.axes[1].source == 1
    is_planar = problem.source.planar or problem.result.planar
    is_short = max(problem.axes[3].kernel, problem.axes[3].period) <= _MOST_TAPS
    return problem.depthwise and is_flat and is_short and not is_planar


def _describe(problem: Problem) -> tuple[list[int], int, float]:
    """The sizes that both kernels read, the number of result rows, and a guess at the time."""
    batch, _, height, width = problem.axes
    words = [problem.columns]
    for axis, stride in ((height, width.kernel * problem.columns), (width, problem.columns)):
        words += kernels.Extent(axis.source, axis.result, axis.period, axis.step, axis.shift)
        words += table(accumulate((2 * len(taps) for taps in axis.phases), initial=0))
        pairs = [(tap * stride, at + axis.shift) for taps in axis.phases for tap, at in taps]
        words += table(word for pair in pairs for word in pair)
    products = problem.pixels * problem.taps * problem.columns
    return words, batch.result * height.result, products * _NANOSECONDS_A_PRODUCT


def _pixels(axis: Axis) -> kernels.Pixels:
    """Enough to keep the multipliers busy, in the number that wastes least at a row's end."""
    periods = min((8, 7), key=lambda count: rounded(axis.periods, count))
    periods = periods if axis.period == 1 else pieces(8, axis.period)
    return tuple(
        tuple((tap, at + period * axis.step) for tap, at in taps)
        for period in range(periods)
        for taps in axis.phases
    )


def correlate(call: Call, problem: Problem) -> Launch:
    source, weight, *bias = call.operands
    words, rows, nanoseconds = _describe(problem)
    by_tap = weight.viewed((problem.taps, problem.columns), (1, problem.taps))
    call = call._replace(operands=[source, by_tap.fresh(), *bias])
    type, width = weight.dtype.element, problem.axes[3]
    lanes = host().lanes(type, F32)
    needed = lanes // 2 if 2 * problem.columns <= lanes > 4 else lanes
    kernel: tuple[Any, ...] = (kernels.correlate, type, _pixels(width), needed)
    idles = 3 * problem.columns <= lanes and host().has_masks
    if idles and width.step == width.period == 1 and width.source < 1 << 24:
        kernel = (kernels.correlate_few, type, tuple(width.phases[0]))
        words = [*words, problem.taps]
    launch = bind(call, kernel, words, items=rows, nanoseconds=nanoseconds)

    def run(source: Tensor, weight: Tensor, *bias: Tensor) -> Tensor:
        filters = empty(call.operands[1]).copy_(make(by_tap, weight._storage, weight._offset))
        result: Tensor = launch(source, filters, *bias)
        return result

    return run


def weight_gradient(call: Call, problem: Problem) -> Launch:
    (weight, bias), channels = call.results, problem.columns
    words, rows, nanoseconds = _describe(problem)
    shares = min(rows, _MOST_SHARES, 1 << int(nanoseconds // _SHARE_NANOSECONDS).bit_length())
    parts = weight.fresh(shape=(shares, weight.numel + channels))
    kernel = (kernels.weight_gradient, weight.dtype.element)
    words += (rows, shares, parts.shape[1])
    launch = bind(
        call._replace(results=[parts]), kernel, words, items=shares, nanoseconds=nanoseconds
    )
    by_tap = weight.viewed(
        weight.shape, (1, 1, *weight.fresh(shape=(*weight.shape[2:], channels)).strides[:-1])
    )

    def run(*operands: Tensor) -> tuple[Tensor, Tensor]:
        sums = launch(*operands).sum(0)._storage
        return empty(weight).copy_(make(by_tap, sums)), make(bias, sums, weight.numel).clone()

    return run
