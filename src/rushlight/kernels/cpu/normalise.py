"""Layer, RMS, batch, group and instance normalisation.

One pass gives a mean and a variance: it sums, in double precision, the distances from the first
element and their squares, so a large mean cancels nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rushlight.compiler.control import loop, vectors
from rushlight.compiler.memory import Index, Pointer, Variable, first_lanes, stack
from rushlight.compiler.types import F64, Type
from rushlight.compiler.values import Value, constant, fma, fold, larger, select, smaller
from rushlight.kernels.cpu.task import Task
from rushlight.kernels.maths import sqrt

_LINE_BYTES = 64

Held = Type | type  # how a parameter is stored; `float` if one number stands in for it
Steps = Iterator[tuple[Value, Value | None]]


def parameter(task: Task, held: Held, type: Type) -> Callable[..., Value]:
    """Reads the task's next operand at a position, with the arguments of `Pointer.load`."""
    if isinstance(held, Type):
        pointer = task.pointer(held)
        return lambda at, *how: (pointer + at).load(*how).to(type)
    number = task.number(float).to(type)
    return lambda at, lanes=1, count=None: number.broadcast(lanes)


def scaled_and_shifted(x: Value, centre: Value, scale: Value, shift: Value) -> Value:
    return fma(x - centre, scale, shift)


def input_gradient(
    grad: Value, x: Value, centre: Value, scale: Value, slope: Value, shift: Value
) -> Value:
    return fma(grad, scale, fma(x - centre, slope, shift))


def fixed_gradient(grad: Value, x: Value, centre: Value, scale: Value, *unused: Value) -> Value:
    """`input_gradient` where the statistics don't depend on the input."""
    return grad * scale


class _Sums:
    """Running sums of `a` and of `a * b`."""

    def __init__(self, type: Type, lanes: int) -> None:
        self.type, self.lanes = type, lanes
        self.plain, self.products = (Variable(constant(type, 0, lanes)) for _ in range(2))

    def add(self, a: Value, b: Value, count: Value | None = None) -> None:
        if count is not None:
            a, b = (select(first_lanes(count, self.lanes), each, 0) for each in (a, b))
        self.plain.value += a.to(self.type)
        self.products.value = fma(a.to(self.type), b.to(self.type), self.products.value)

    def totals(self) -> list[Value]:
        both = self.plain.value, self.products.value
        return [fold(each, lambda a, b: a + b).to(F64) for each in both]


def _deviations(x: Pointer, steps: Steps, origin: Value, lanes: int) -> list[Value]:
    sums = _Sums(F64, lanes)
    for at, count in steps:
        distance = (x + at).load(lanes, count).widen() - origin
        sums.add(distance, distance, count)
    return sums.totals()


def _moments(origin: Value, total: Value, squares: Value, share: Value) -> tuple[Value, Value]:
    """The mean and the variance, where `share` is one over the number of elements."""
    offset = total * share
    return origin.to(F64) + offset, larger(0, squares * share - offset * offset)


def _split(mean: Value, type: Type) -> tuple[Value, Value]:
    """The mean rounded to `type`, and what that left over."""
    centre = mean.to(type)
    return centre, mean - centre.to(F64)


def rows(task: Task, lanes: int, stored: Type, held: tuple[Held, Held], centred: bool) -> None:
    """Normalises each row, with a weight and a bias for each column."""
    type = stored.widened
    out, means, variances = task.pointer(stored), task.pointer(F64), task.pointer(F64)
    x, weight, bias = task.pointer(stored), *(parameter(task, each, type) for each in held)
    eps, length = task.number(float), task.size()
    share = 1 / length.to(F64)
    for row in task.items():
        line, target = x + row * length, out + row * length
        origin = line[0].widen() if centred else constant(type, 0)
        total, squares = _deviations(line, vectors(length, lanes), origin, lanes)
        mean, variance = _moments(origin, total if centred else total.like(0), squares, share)
        means[row], variances[row] = mean, variance
        scale, (centre, rest) = 1 / sqrt(variance + eps), _split(mean, type)
        factors = centre, scale.to(type), (-rest * scale).to(type)
        for at, count in vectors(length, lanes):
            unit = scaled_and_shifted((line + at).load(lanes, count).widen(), *factors)
            (target + at).store(fma(unit, weight(at, lanes, count), bias(at, lanes, count)), count)


def rows_backward(
    task: Task, lanes: int, stored: Type, held: Held, centred: bool, summed: Type
) -> None:
    """An item is a block of rows, with its own share of the weight's and the bias's gradients."""
    type = stored.widened
    out, of_weight, of_bias = task.pointer(stored), task.pointer(type), task.pointer(type)
    grad, x, weight = task.pointer(stored), task.pointer(stored), parameter(task, held, type)
    means, variances, eps = task.pointer(F64), task.pointer(F64), task.number(float)
    length, height, count_of_rows = task.sizes(3)
    share = 1 / length.to(F64)
    for block in task.items():
        shares = of_weight + block * length, of_bias + block * length
        for at, count in vectors(length, lanes):
            for each in shares:
                (each + at).store(constant(type, 0, lanes), count)
        for row in loop(block * height, smaller((block + 1) * height, count_of_rows)):
            start = row * length
            scale, (centre, rest) = 1 / sqrt(variances[row] + eps), _split(means[row], type)
            factors = centre, scale.to(type), (-rest * scale).to(type)
            sums = _Sums(summed, lanes)
            for at, count in vectors(length, lanes):
                g, value = ((each + (start + at)).load(lanes, count).widen() for each in (grad, x))
                unit = scaled_and_shifted(value, *factors)
                sums.add(g * weight(at, lanes, count), unit, count)
                for each, term in zip(shares, (g * unit, g)[: 1 + centred], strict=False):
                    (each + at).store((each + at).load(lanes, count) + term, count)
            plain, products = sums.totals()
            slope, shift = _pull(plain if centred else plain.like(0), products, scale, rest, share)
            for at, count in vectors(length, lanes):
                g, value = ((each + (start + at)).load(lanes, count).widen() for each in (grad, x))
                weighted = g * weight(at, lanes, count)
                result = input_gradient(
                    weighted, value, *factors[:2], slope.to(type), shift.to(type)
                )
                (out + (start + at)).store(result, count)


def _pull(
    plain: Value, products: Value, scale: Value, rest: Value, share: Value
) -> tuple[Value, Value]:
    """The slope and the shift that the statistics add to the input's gradient."""
    slope = -products * share * scale * scale
    return slope, -plain * share * scale - slope * rest


class _Groups:
    """An item is a group of `width` channels in one batch of `depth` samples.

    Where channels are planes of `area` elements, the kernel does all the work. Otherwise memory is
    rows in which each channel has `span` columns, and the kernel stands between two passes:
    `column_sums` leaves it `blocks` sums for each column, and it leaves the factors of a pointwise
    formula, in several `copies` if that lengthens the formula's inner loop.
    """

    def __init__(self, task: Task, planar: bool, lanes: int, stored: Type, factors: int) -> None:
        self.task, self.planar, self.lanes, self.type = task, planar, lanes, stored.widened
        self.groups, self.width, self.depth, self.area = task.sizes(4)
        self.blocks, self.span, self.copies = task.sizes(3)
        self.count = self.groups * self.width
        self.share = 1 / (self.depth * self.area * self.width).to(F64)
        self.per_column = (self.depth * self.area // self.span).to(F64)
        self.outs = [task.pointer(type) for type in ([stored] if planar else [self.type] * factors)]

    def items(self) -> Iterator[Value]:
        for item in self.task.items():
            self.batch, self.first = item // self.groups, item % self.groups * self.width
            self.origin = self.batch * self.depth * self.count * self.area
            yield item

    def channels(self) -> Iterator[Value]:
        return loop(self.first, self.first + self.width)

    def slot(self, channel: Value) -> Value:
        return self.batch * self.count + channel

    def steps(self, channel: Value, length: Value, *read: Pointer) -> Steps:
        """A channel's planes are far apart, so each one's successor in `read` is fetched early."""
        pitch = self.count * self.area
        ahead = select(self.depth > 1, pitch, 0)
        for sample in loop(self.depth):
            start = self.origin + channel * self.area + sample * pitch
            for at, count in vectors(length, self.lanes):
                for each in read:
                    for line in range(0, self.lanes, _LINE_BYTES // each.type.bytes):
                        (each + (start + at + ahead + line)).prefetch()
                yield start + at, count

    def gathered(self, partial: Pointer, first: Value, columns: Index) -> list[Value]:
        totals = [Variable(constant(F64, 0)) for _ in range(2)]
        for block in loop(self.batch * self.blocks, (self.batch + 1) * self.blocks):
            for column in loop(first, first + columns):
                for at, total in enumerate(totals):
                    total.value += partial[(2 * block + at) * self.count * self.span + column]
        return [total.value for total in totals]

    def apply(self, formula: Any, sources: Sequence[Pointer], channel: Value, *wide: Value) -> None:
        factors = [each.to(self.type) for each in wide]
        if self.planar:
            for at, count in self.steps(channel, self.area, *self.outs):
                values = [(each + at).load(self.lanes, count).widen() for each in sources]
                (self.outs[0] + at).store(formula(*values, *factors), count)
            return
        start = self.batch * self.count * self.copies + channel * self.span
        for copy in loop(self.copies):
            for out, factor in zip(self.outs, factors, strict=True):
                out[start + select(self.span > 1, copy, copy * self.count)] = factor


def _measured(groups: _Groups, x: Pointer, partial: Pointer) -> tuple[Value, Value]:
    origin = x[
        groups.origin + groups.first * (groups.area if groups.planar else groups.span)
    ].widen()
    if groups.planar or groups.lanes > 1:  # the group is one run of memory for each sample
        steps = groups.steps(groups.first, groups.width * groups.area, x)
        total, squares = _deviations(x, steps, origin, groups.lanes)
        return _moments(origin, total, squares, groups.share)
    plain, squared = (Variable(constant(F64, 0)) for _ in range(2))
    for column in loop(groups.first * groups.span, (groups.first + groups.width) * groups.span):
        total, squares = groups.gathered(partial, column, 1)
        step = x[groups.origin + column].to(F64) - origin.to(F64)  # each has its own origin
        moved = total + groups.per_column * step
        plain.value += moved
        squared.value += squares + step * (total + moved)
    return _moments(origin, plain.value, squared.value, groups.share)


def channels(task: Task, planar: bool, lanes: int, stored: Type, held: tuple[Held, ...]) -> None:
    """`held` has the weight and the bias, and then the mean and the variance if they are given."""
    groups = _Groups(task, planar, lanes, stored, 3)
    means, variances, x = task.pointer(F64), task.pointer(F64), task.pointer(stored)
    weight, bias, *given = (parameter(task, each, F64) for each in held)
    eps, partial = task.number(float), task.pointer(F64)
    for item in groups.items():
        mean, variance = [each(item) for each in given] or _measured(groups, x, partial)
        means[item], variances[item] = mean, variance
        scale, (centre, rest) = 1 / sqrt(variance + eps), _split(mean, stored.widened)
        for channel in groups.channels():
            factor = scale * weight(channel)
            shift = bias(channel) - rest * factor
            groups.apply(scaled_and_shifted, [x], channel, centre, factor, shift)


def features(task: Task, planar: bool, lanes: int, stored: Type, held: tuple[Held, Held]) -> None:
    """`channels` where each is a single element, so that vectors run across them."""
    groups, type = _Groups(task, planar, lanes, stored, 3), stored.widened
    means, variances, x = task.pointer(F64), task.pointer(F64), task.pointer(stored)
    weight, bias = (parameter(task, each, type) for each in held)
    eps = task.number(float)
    for item in groups.items():
        means[item], variances[item] = mean, variance = _measured(groups, x, means)
        scale, (centre, rest) = 1 / sqrt(variance + eps), _split(mean, type)
        factors = centre, scale.to(type), (-rest * scale).to(type)
        for at, count in vectors(groups.first + groups.width, lanes, groups.first):
            unit = scaled_and_shifted((x + groups.origin + at).load(lanes, count).widen(), *factors)
            result = fma(unit, weight(at, lanes, count), bias(at, lanes, count))
            (groups.outs[0] + groups.origin + at).store(result, count)


def channels_backward(
    task: Task, planar: bool, lanes: int, stored: Type, held: Held, fixed: bool
) -> None:
    """Each batch has its own share of the weight's and the bias's gradients."""
    groups, type = _Groups(task, planar, lanes, stored, 4), stored.widened
    of_weight, of_bias = task.pointer(type), task.pointer(type)
    grad, x, weight = task.pointer(stored), task.pointer(stored), parameter(task, held, F64)
    means, variances, eps = task.pointer(F64), task.pointer(F64), task.number(float)
    partial = task.pointer(F64)
    for item in groups.items():
        scale, (centre, rest) = 1 / sqrt(variances[item] + eps), _split(means[item], type)
        plain, products = (Variable(constant(F64, 0)) for _ in range(2))
        for channel in groups.channels():
            if planar:
                sums = _Sums(F64, lanes)
                for at, count in groups.steps(channel, groups.area, grad, x):
                    g, value = ((each + at).load(lanes, count).widen() for each in (grad, x))
                    sums.add(g, value - centre, count)
                total, moment = sums.totals()
            else:
                total, moment = groups.gathered(partial, channel * groups.span, groups.span)
            moment = (moment - rest * total) * scale
            of_weight[groups.slot(channel)], of_bias[groups.slot(channel)] = moment, total
            plain.value += weight(channel) * total
            products.value += weight(channel) * moment
        pull = _pull(plain.value, products.value, scale, rest, groups.share)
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
    columns, count_of_rows, height, blocks, strips, width = task.sizes(6)
    for item in task.items():
        block, column = item // strips, item % strips * lanes
        batch, top = block // blocks, block % blocks * height
        count, start = smaller(columns - column, lanes), batch * count_of_rows * columns + column
        if backward:
            centres = stack(stored.widened, lanes)
            for lane in loop(count):
                centres[lane] = means[(batch * columns + column + lane) // width]
        origin = (centres if backward else x + start).load(lanes, count).widen()
        sums = _Sums(F64, lanes)
        for row in loop(top, smaller(top + height, count_of_rows)):
            at = start + row * columns
            distance = (x + at).load(lanes, count).widen() - origin
            sums.add((first + at).load(lanes, count).widen() if backward else distance, distance)
        for which, total in enumerate((sums.plain, sums.products)):
            (out + ((2 * block + which) * columns + column)).store(total.value, count)
