"""Batch, group and instance norm, whose statistics are those of groups of channels."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Iterator, Sequence
from typing import Any

from rushlight.core.element_types import F64, Type
from rushlight.engine.cpu.epilogue import Finished, reporting
from rushlight.engine.cpu.matmul.tiles import LINE_BYTES
from rushlight.engine.cpu.normalization.sums import Steps, Sums, deviations
from rushlight.engine.cpu.parameters import Held, parameter
from rushlight.engine.cpu.task import Task
from rushlight.engine.formulas.lanes import narrowed
from rushlight.engine.formulas.maths import sqrt
from rushlight.engine.formulas.normalization import (
    fixed_gradient,
    input_gradient,
    moments,
    pull_of_statistics,
    scaled_and_shifted,
    split_mean,
)
from rushlight.engine.language.control import loop, vectors, when
from rushlight.engine.language.memory import Index, Pointer, Variable, stack
from rushlight.engine.language.values import Value, constant, fma, select, smaller

GroupSizes = namedtuple("GroupSizes", "groups width depth area blocks span copies")
ColumnSizes = namedtuple("ColumnSizes", "columns rows height blocks strips width")


class _Groups:
    """An item is a group of `width` channels in one batch of `depth` samples.

    Where channels are planes of `area` elements, the kernel does all the work. Otherwise memory is
    rows in which each channel has `span` columns, and the kernel stands between two passes:
    `column_sums` leaves it `blocks` sums for each column, and it leaves the factors of a pointwise
    formula, in several `copies` if that lengthens the formula's inner loop.
    """

    def __init__(self, task: Task, planar: bool, lanes: int, stored: Type, factors: int) -> None:
        self.task, self.planar, self.lanes, self.type = task, planar, lanes, stored.widened
        self.sizes = task.read(GroupSizes)
        self.count = self.sizes.groups * self.sizes.width
        self.share = 1 / (self.sizes.depth * self.sizes.area * self.sizes.width).to(F64)
        self.per_column = (self.sizes.depth * self.sizes.area // self.sizes.span).to(F64)
        self.outs = [task.pointer(type) for type in ([stored] if planar else [self.type] * factors)]

    def items(self) -> Iterator[Value]:
        for item in self.task.items():
            self.batch = item // self.sizes.groups
            self.first = item % self.sizes.groups * self.sizes.width
            self.origin = self.batch * self.sizes.depth * self.count * self.sizes.area
            yield item

    def channels(self) -> Iterator[Value]:
        return loop(self.first, self.first + self.sizes.width)

    def slot(self, channel: Value) -> Value:
        return self.batch * self.count + channel

    def steps(self, channel: Value, length: Value, *read: Pointer) -> Steps:
        """A channel's planes are far apart, so each one's successor in `read` is fetched early."""
        pitch = self.count * self.sizes.area
        ahead = select(self.sizes.depth > 1, pitch, 0)
        for sample in loop(self.sizes.depth):
            start = self.origin + channel * self.sizes.area + sample * pitch
            for at, count in vectors(length, self.lanes):
                for each in read:
                    for line in range(0, self.lanes, LINE_BYTES // each.type.bytes):
                        (each + (start + at + ahead + line)).prefetch()
                yield start + at, count

    def gathered(self, partial: Pointer, first: Value, columns: Index) -> list[Value]:
        totals = [Variable(constant(F64, 0)) for _ in range(2)]
        for block in loop(self.batch * self.sizes.blocks, (self.batch + 1) * self.sizes.blocks):
            for column in loop(first, first + columns):
                for at, total in enumerate(totals):
                    total.value += partial[(2 * block + at) * self.count * self.sizes.span + column]
        return [total.value for total in totals]

    def apply(self, formula: Any, sources: Sequence[Pointer], channel: Value, *wide: Value) -> None:
        factors = [each.to(self.type) for each in wide]
        if self.planar:
            for at, count in self.steps(channel, self.sizes.area, *self.outs):
                values = [(each + at).load(self.lanes, count).widen() for each in sources]
                (self.outs[0] + at).store(
                    narrowed(formula(*values, *factors), self.outs[0].type), count
                )
            return
        start = self.batch * self.count * self.sizes.copies + channel * self.sizes.span
        for copy in loop(self.sizes.copies):
            for out, factor in zip(self.outs, factors, strict=True):
                out[start + select(self.sizes.span > 1, copy, copy * self.count)] = factor


def _measured(groups: _Groups, x: Pointer, partial: Pointer) -> tuple[Value, Value]:
    sizes = groups.sizes
    origin = x[groups.origin + groups.first * (sizes.area if groups.planar else sizes.span)].widen()
    if groups.planar or groups.lanes > 1:  # the group is one run of memory for each sample
        steps = groups.steps(groups.first, sizes.width * sizes.area, x)
        total, squares = deviations(x, steps, origin, groups.lanes)
        return moments(origin, total, squares, groups.share)
    plain, squared = (Variable(constant(F64, 0)) for _ in range(2))
    for column in loop(groups.first * sizes.span, (groups.first + sizes.width) * sizes.span):
        total, squares = groups.gathered(partial, column, 1)
        step = x[groups.origin + column].to(F64) - origin.to(F64)  # each has its own origin
        moved = total + groups.per_column * step
        plain.value += moved
        squared.value += squares + step * (total + moved)
    return moments(origin, plain.value, squared.value, groups.share)


@reporting
def channels_kernel(
    task: Task, planar: bool, lanes: int, stored: Type, held: tuple[Held, ...]
) -> None:
    """`held` has the weight and the bias, and then the mean and the variance if they are given."""
    finished, groups = Finished(task), _Groups(task, planar, lanes, stored, 3)
    means, variances, x = task.pointer(F64), task.pointer(F64), task.pointer(stored)
    weight, bias, *given = (parameter(task, each, F64) for each in held)
    eps, partial = task.number(float), task.pointer(F64)
    for item in groups.items():
        mean, variance = [each(item) for each in given] or _measured(groups, x, partial)
        means[item], variances[item] = mean, variance
        scale, (centre, rest) = 1 / sqrt(variance + eps), split_mean(mean, stored.widened)
        for channel in groups.channels():
            factor = scale * weight(channel)
            shift = bias(channel) - rest * factor
            groups.apply(scaled_and_shifted, [x], channel, centre, factor, shift)
        if planar:  # otherwise a further kernel makes the result
            with when(finished.is_wanted):
                (_, width, depth, area, *_), pitch = groups.sizes, groups.count * groups.sizes.area
                corner = groups.outs[0] + (groups.origin + groups.first * area)
                finished.report(corner, depth, pitch, width * area)


def features(task: Task, planar: bool, lanes: int, stored: Type, held: tuple[Held, Held]) -> None:
    """`channels_kernel` where each is a single element, so that vectors run across them."""
    groups, type = _Groups(task, planar, lanes, stored, 3), stored.widened
    means, variances, x = task.pointer(F64), task.pointer(F64), task.pointer(stored)
    weight, bias = (parameter(task, each, type) for each in held)
    eps = task.number(float)
    for item in groups.items():
        means[item], variances[item] = mean, variance = _measured(groups, x, means)
        scale, (centre, rest) = 1 / sqrt(variance + eps), split_mean(mean, type)
        factors = centre, scale.to(type), (-rest * scale).to(type)
        for at, count in vectors(groups.first + groups.sizes.width, lanes, groups.first):
            unit = scaled_and_shifted((x + groups.origin + at).load(lanes, count).widen(), *factors)
            result = fma(unit, weight(at, lanes, count), bias(at, lanes, count))
            (groups.outs[0] + groups.origin + at).store(result, count)


def channels_backward_kernel(
    task: Task, planar: bool, lanes: int, stored: Type, held: Held, fixed: bool
) -> None:
    """Each batch has its own share of the weight's and the bias's gradients."""
    groups, type = _Groups(task, planar, lanes, stored, 4), stored.widened
    of_weight, of_bias = task.pointer(type), task.pointer(type)
    grad, x, weight = task.pointer(stored), task.pointer(stored), parameter(task, held, F64)
    means, variances, eps = task.pointer(F64), task.pointer(F64), task.number(float)
    partial = task.pointer(F64)
    for item in groups.items():
        scale, (centre, rest) = 1 / sqrt(variances[item] + eps), split_mean(means[item], type)
        plain, products = (Variable(constant(F64, 0)) for _ in range(2))
        for channel in groups.channels():
            if planar:
                sums = Sums(F64, lanes)
                for at, count in groups.steps(channel, groups.sizes.area, grad, x):
                    g, value = ((each + at).load(lanes, count).widen() for each in (grad, x))
                    sums.add(g, value - centre, count)
                total, moment = sums.totals()
            else:
                span = groups.sizes.span
                total, moment = groups.gathered(partial, channel * span, span)
            moment = (moment - rest * total) * scale
            of_weight[groups.slot(channel)], of_bias[groups.slot(channel)] = moment, total
            plain.value += weight(channel) * total
            products.value += weight(channel) * moment
        pull = pull_of_statistics(plain.value, products.value, scale, rest, groups.share)
        for channel in groups.channels():
            formula = fixed_gradient if fixed else input_gradient
            groups.apply(formula, [grad, x], channel, centre, scale * weight(channel), *pull)


def column_sums(task: Task, lanes: int, stored: Type, backward: bool) -> None:
    """For channels that lie side by side. An item is a strip of them in one block of rows.

    Forward it sums the distances from each batch's first row; backward, the gradient, and its
    products with the distances from the mean.
    """
    out, first = task.pointer(F64), task.pointer(stored)
    x, means = (task.pointer(stored), task.pointer(F64)) if backward else (first, out)
    sizes = task.read(ColumnSizes)
    for item in task.items():
        block, column = item // sizes.strips, item % sizes.strips * lanes
        batch, top = block // sizes.blocks, block % sizes.blocks * sizes.height
        count = smaller(sizes.columns - column, lanes)
        start = batch * sizes.rows * sizes.columns + column
        if backward:
            centres = stack(stored.widened, lanes)
            for lane in loop(count):
                centres[lane] = means[(batch * sizes.columns + column + lane) // sizes.width]
        origin = (centres if backward else x + start).load(lanes, count).widen()
        sums = Sums(F64, lanes)
        for row in loop(top, smaller(top + sizes.height, sizes.rows)):
            at = start + row * sizes.columns
            distance = (x + at).load(lanes, count).widen() - origin
            sums.add((first + at).load(lanes, count).widen() if backward else distance, distance)
        for which, total in enumerate((sums.plain, sums.products)):
            (out + ((2 * block + which) * sizes.columns + column)).store(total.value, count)
