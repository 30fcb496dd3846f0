"""Batch, group and instance norm, with channels first or last.

Each direction takes three launches. A reduction gives each channel's sums, in parts; a small kernel
settles them into a few factors for each channel; and a pointwise formula applies those.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from rushlight.core.dtypes import float64, widened
from rushlight.core.element_types import BOOL, F64, Type
from rushlight.core.plans import Launch
from rushlight.core.shapes import Shape
from rushlight.core.spec import Spec
from rushlight.engine.cuda.launch import bind
from rushlight.engine.cuda.map import mapped
from rushlight.engine.cuda.reduce import Running, Stage
from rushlight.engine.cuda.thread import WARP, Held, Size, State, Thread, divided
from rushlight.engine.formulas.losses import TOTALS
from rushlight.engine.formulas.maths import sqrt
from rushlight.engine.formulas.normalization import (
    fixed_gradient,
    input_gradient,
    moments,
    pull_of_statistics,
    scaled_and_shifted,
    split_mean,
)
from rushlight.engine.formulas.reductions import Reduction
from rushlight.engine.language.control import loop, when
from rushlight.engine.language.memory import Pointer
from rushlight.engine.language.values import Value, constant
from rushlight.engine.planning.loops import Dim
from rushlight.engine.planning.pointwise import stored_as
from rushlight.engine.runtime.program import Call
from rushlight.engine.runtime.tracing import joined

_DEVIATIONS = TOTALS._replace(term=lambda x, origin: (x - origin, (x - origin) * (x - origin)))
_PULLS = TOTALS._replace(term=lambda grad, x, mean: (grad, grad * (x - mean)))
_NOTHING = TOTALS.start(F64)


class _Sizes(NamedTuple):
    groups: Size
    width: Size  # the channels of a group
    elements: Size  # of a group in one batch
    parts: Size
    batch_stride: Size
    group_stride: Size


class _Groups:
    """An item is a group in one batch. Its team shares out the channels, or else each one's parts."""

    def __init__(self, thread: Thread, by_channels: bool, summed: bool = True) -> None:
        self.thread, self.by_channels = thread, by_channels
        self._sums = [thread.pointer(F64) for _ in range(2 * summed)]
        self.sizes = thread.named(_Sizes)
        self.share = 1 / self.sizes.elements.to(F64)

    def items(self) -> Iterator[Value]:
        for self._item in self.thread.items():  # noqa: B020
            self.batch, self.group = divided(self._item, self.sizes.groups)
            yield self._item

    def channels(self) -> Iterator[tuple[Value, Value]]:
        """Each one's number, and its slot in a [batches, channels] tensor."""
        width = self.sizes.width
        for at in (self.thread.share if self.by_channels else loop)(0, width):
            yield self.group * width + at, self._item * width + at

    def sums(self, slot: Value) -> State:
        running, pitch = Running(_NOTHING, TOTALS.combine), self.thread.count * self.sizes.width
        for part in (loop if self.by_channels else self.thread.share)(0, self.sizes.parts):
            running.absorb(*(each[part * pitch + slot] for each in self._sums))
        state = running.state
        return state if self.by_channels else self.thread.across_team(state, TOTALS.combine)

    def over_channels(self, running: Running) -> State:
        state = running.state
        return self.thread.across_team(state, TOTALS.combine) if self.by_channels else state

    def write(self, targets: Sequence[Pointer], slot: Value, *values: Value) -> None:
        with when(constant(BOOL, True) if self.by_channels else self.thread.lane == 0):
            for target, value in zip(targets, values, strict=True):
                target[slot] = value


def settle(thread: Thread, by_channels: bool, stored: Type, held: tuple[Held, ...]) -> None:
    """`held` has the weight and the bias, and then the mean and the variance if they are given."""
    factors = [thread.pointer(stored.widened) for _ in range(3)]
    means, variances, x = thread.pointer(F64), thread.pointer(F64), thread.pointer(stored)
    weight, bias, *given = [thread.reader(each, F64) for each in held]
    eps, groups = thread.number(float), _Groups(thread, by_channels, not given)

    def measured() -> tuple[Value, Value]:
        sizes, running = groups.sizes, Running(_NOTHING, TOTALS.combine)
        origin = x[groups.batch * sizes.batch_stride + groups.group * sizes.group_stride]
        for _, slot in groups.channels():
            running.absorb(*groups.sums(slot))
        total, squares = groups.over_channels(running)
        return moments(origin, total, squares, groups.share)

    for item in groups.items():
        mean, variance = [each(item) for each in given] or measured()
        with when(thread.lane == 0):
            means[item], variances[item] = mean, variance
        scale, (centre, rest) = 1 / sqrt(variance + eps), split_mean(mean, stored.widened)
        for channel, slot in groups.channels():
            factor = scale * weight(channel)
            groups.write(factors, slot, centre, factor, bias(channel) - rest * factor)


def settle_backward(thread: Thread, by_channels: bool, stored: Type, held: Held) -> None:
    """Each batch has its own share of the weight's and the bias's gradients."""
    factors, shares = ([thread.pointer(stored.widened) for _ in range(n)] for n in (4, 2))
    weight, means, variances = thread.reader(held, F64), thread.pointer(F64), thread.pointer(F64)
    eps, groups = thread.number(float), _Groups(thread, by_channels)
    for item in groups.items():
        scale = 1 / sqrt(variances[item] + eps)
        centre, rest = split_mean(means[item], stored.widened)
        running = Running(_NOTHING, TOTALS.combine)
        for channel, slot in groups.channels():
            total, moment = groups.sums(slot)
            groups.write(shares, slot, moment * scale, total)
            running.absorb(weight(channel) * total, weight(channel) * moment * scale)
        plain, products = groups.over_channels(running)
        pull = pull_of_statistics(plain, products, scale, rest, groups.share)
        for channel, slot in groups.channels():
            groups.write(factors, slot, centre, scale * weight(channel), *pull)


class _Channels:
    """A dense [N, C, ...] tensor as [batches, depth, groups, width, area]; `means` is [batches, groups]."""

    def __init__(self, call: Call, means: Spec) -> None:
        self.call, self.out = call, call.results[0]
        (batches, groups), (samples, count, *rest) = means.shape, self.out.shape
        depth, width, area = samples // batches, count // groups, math.prod(rest)
        self.shape = batches, depth, groups, width, area
        within = (width * area, area, 1) if self.out.contiguous else (width, 1, count)
        # The strides of the tensor, of each group's first element, of statistics, and of factors.
        self.whole = depth * count * area, count * area, *within
        self.firsts = self.whole[0], 0, within[0], 0, 0
        self.by_group, self.by_channel = (groups, 0, 1, 0, 0), (count, 0, width, 1, 0)
        self.factor = self.out.fresh(widened(self.out.dtype), (batches, count))
        self.states: list[Spec] = []

    def _walk(self, *strides: Shape) -> list[Dim]:
        return [*map(Dim, self.shape, zip(*strides, strict=True))]

    def summing(self, reduction: Reduction, operands: Sequence[Spec], last: Shape) -> Launch:
        """The last operand is the same throughout a group, and has the strides `last`."""
        stage = Stage(operands, self._walk(*[self.whole] * (len(operands) - 1), last), (1, 4))
        call, computed = self.call._replace(operands=operands), [float64] * len(operands)
        launch, self.states = stage.partial(call, reduction, _NOTHING, computed)
        return launch

    def settling(self, kernel: Any, held: Any, factors: int, operands: Sequence[Any]) -> Launch:
        """It takes what `summing` gives after the operands, and gives the factors first."""
        batches, depth, groups, width, area = self.shape
        parts = self.states[0].shape[0] if self.states else 1
        results = [*[self.factor] * factors, *self.call.results[1:]]
        return bind(
            Call(self.call.name, results, [*operands, *self.states]),
            (kernel, bool(width >= parts), self.out.dtype.element, held),
            _Sizes(groups, width, depth * width * area, parts, self.whole[0], self.whole[2]),
            items=batches * groups,
            team=WARP if width * parts > 4 else 1,
        )

    def applying(self, formula: Any, sources: Sequence[Spec], factors: int) -> Launch:
        call = Call(self.call.name, [self.out], [*sources, *[self.factor] * factors])
        walk = self._walk(*[self.whole] * (1 + len(sources)), *[self.by_channel] * factors)
        wide = self.factor.dtype.element
        return mapped(
            call, formula, walk, [(stored_as(x), wide) for x in (self.out, *call.operands)]
        )


def channels(call: Call) -> Launch:
    """From input, weight, bias, perhaps a mean and a variance, and eps to the result and statistics."""
    plan, (x, *parameters, _) = _Channels(call, call.results[1]), call.operands
    sums = plan.summing(_DEVIATIONS, [x, x], plan.firsts) if len(parameters) == 2 else None
    settled = plan.settling(settle, tuple(map(stored_as, parameters)), 3, call.operands)
    apply = plan.applying(scaled_and_shifted, [x], 3)

    def launch(x: Any, *others: Any) -> Any:
        *factors, means, variances = settled(x, *others, *(sums(x, x) if sums else ()))
        return apply(x, *factors), means, variances

    return joined(call.operands, launch)


def channels_backward(call: Call, fixed: bool) -> Launch:
    """From grad, input, weight, means, variances and eps to three gradients.

    fixed: whether the statistics were given.
    """
    grad, x, weight, means = call.operands[:4]
    plan = _Channels(call, means)
    sums = plan.summing(_PULLS, [grad, x, means], plan.by_group)
    settled = plan.settling(settle_backward, stored_as(weight), 4, call.operands[2:])
    apply = plan.applying(fixed_gradient if fixed else input_gradient, [grad, x], 4)

    def launch(grad: Any, x: Any, *others: Any) -> Any:
        *factors, of_weight, of_bias = settled(*others, *sums(grad, x, others[1]))
        return apply(grad, x, *factors), of_weight, of_bias

    return joined(call.operands, launch)
