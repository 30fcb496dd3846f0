"""Keeps an inf or NaN weight from spoiling the edges of a transposed convolution.

Its kernels frame the source with zeros that belong to no window, and such a weight makes NaN of
those. So if there is one, each NaN of the result is summed again from its own terms alone.
"""

from __future__ import annotations

import math
from collections import namedtuple

from rushlight.core.dtypes import widened
from rushlight.core.element_types import BOOL, Type
from rushlight.core.plans import Launch
from rushlight.core.sliding import Sliding
from rushlight.core.tensor import Tensor
from rushlight.engine.cpu.conv.blocks import Problem
from rushlight.engine.cpu.conv.staging import bias_at
from rushlight.engine.cpu.launch import bind
from rushlight.engine.cpu.reduce.plan import reduce
from rushlight.engine.cpu.task import Task
from rushlight.engine.formulas.reductions import SUM
from rushlight.engine.language.control import loop, when
from rushlight.engine.language.memory import Variable
from rushlight.engine.language.values import constant, select
from rushlight.engine.planning.loops import Dim, grid
from rushlight.engine.runtime.program import Call
from rushlight.engine.runtime.tracing import composed

Sizes = namedtuple("Sizes", "weights results taps channels channel_stride filter_stride")
Window = namedtuple("Window", "size stride step padding")  # size and stride are the source's


def mend(task: Task, type: Type, rank: int) -> None:
    """`probe` is finite if there is nothing to do."""
    result, probe = task.pointer(type), task.pointer(type.widened)
    source, weight, bias = (task.pointer(type) for _ in range(3))
    sizes, windows = task.read(Sizes), [task.read(Window) for _ in range(rank)]
    results, taps, sound = task.grid(4 + rank), task.grid(1 + rank), Variable(constant(BOOL, 1))
    for at in loop(select(abs(probe[0]) < math.inf, 0, sizes.weights)):
        sound.value &= abs(weight[at].widen()) < math.inf
    for number in loop(select(sound.value, 0, sizes.results)):
        place, image, filter, channel, *pixel = results.offsets(number)
        with when(result[place].widen() != result[place].widen()):
            total = Variable(bias_at(bias, channel, None, 1))
            for tap in loop(sizes.taps):
                first, *reaches = taps.offsets(tap)
                start, counts = image, total.value == total.value  # a NaN will stay one
                for window, at, reach in zip(windows, pixel, reaches, strict=True):
                    at += window.padding - reach
                    counts &= (at >= 0) & (at % window.step == 0) & (at < window.size * window.step)
                    start += at // window.step * window.stride
                for at in loop(select(counts, sizes.channels, 0)):
                    factor = weight[filter + first + at * sizes.filter_stride].widen()
                    total.value += source[start + at * sizes.channel_stride].widen() * factor
            result[place] = total.value


def sparing_edges(call: Call, sliding: Sliding, launch: Launch) -> Launch:
    """`launch`, which is a transposed convolution, and then `mend`."""
    (result,), (source, weight, *_) = call.results, call.operands
    axes = Problem.of(source, weight, result, sliding, True).axes
    if not (weight.dtype.is_floating_point and any(axis.is_padded for axis in axes)):
        return launch
    suspect = result if result.numel < weight.numel else weight
    probe, dims = result.fresh(widened(result.dtype), ()), tuple(range(result.ndim))
    add_up = reduce(Call(call.name, [probe], [suspect]), SUM, suspect.shape, dims, [probe.dtype])

    rank, channels, columns = result.ndim - 2, weight.shape[0] // sliding.groups, weight.shape[1]
    image, channel, filter = source.strides[0], source.strides[1], weight.strides[0]
    group = columns * result.strides[1], channels * channel, channels * filter, columns
    results = [
        Dim(result.shape[0], (result.strides[0], image, 0, 0)).padded(after=rank),
        Dim(sliding.groups, group).padded(after=rank),
        Dim(columns, (result.strides[1], 0, weight.strides[1], 1)).padded(after=rank),
    ]
    taps, count = [], math.prod(weight.shape[2:])
    sizes = [*Sizes(weight.numel, result.numel, count, channels, channel, filter)]
    for dim, (step, padding, dilation) in enumerate(zip(*sliding[:3], strict=True), 2):
        unit = [int(at == dim) for at in dims[2:]]
        results.append(Dim(result.shape[dim], (result.strides[dim], 0, 0, 0, *unit)))
        taps.append(Dim(weight.shape[dim], (weight.strides[dim], *(dilation * n for n in unit))))
        sizes += Window(source.shape[dim], source.strides[dim], step, padding)
    mending = Call(call.name, [result], [probe, *call.operands], in_place=True)
    mended = bind(mending, (mend, result.dtype.element, rank), sizes + grid(results) + grid(taps))

    def run(source: Tensor, weight: Tensor, *bias: Tensor) -> Tensor:
        found = launch(source, weight, *bias)
        return mended(found, add_up(found if suspect is result else weight), source, weight, *bias)

    return composed(call, run)
