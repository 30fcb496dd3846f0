"""Layer, RMS, batch, group and instance normalisation.

One pass gives a mean and a variance: it sums, in double precision, the distances from the first
element and their squares, so a large mean cancels nothing.
Operands are dense, and laid out like the first result.
"""

from __future__ import annotations

import math
from collections import namedtuple
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rushlight.core import dtypes
from rushlight.core.element_types import F64, Type
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec, dense_strides
from rushlight.engine.cpu.epilogue import Finished, reporting
from rushlight.engine.cpu.launch import bind
from rushlight.engine.cpu.map.plan import elementwise
from rushlight.engine.cpu.matmul.tiles import LINE_BYTES
from rushlight.engine.cpu.softmax import lanes_along, summed_as
from rushlight.engine.cpu.task import Task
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
from rushlight.engine.language.jit import host
from rushlight.engine.language.memory import Index, Pointer, Variable, first_lanes, stack
from rushlight.engine.language.values import Value, constant, fma, fold, select, smaller
from rushlight.engine.planning.pointwise import stored_as
from rushlight.engine.runtime.program import Call
from rushlight.engine.runtime.tracing import composed

Held = Type | type  # how a parameter is stored; `float` if one number stands in for it
Steps = Iterator[tuple[Value, Value | None]]
_COLUMN_BLOCK = 128  # rows
RowSizes = namedtuple("RowSizes", "length height rows")
GroupSizes = namedtuple("GroupSizes", "groups width depth area blocks span copies")
ColumnSizes = namedtuple("ColumnSizes", "columns rows height blocks strips width")


def parameter(task: Task, held: Held, type: Type) -> Callable[..., Value]:
    """Reads the task's next operand at a position, with the arguments of `Pointer.load`."""
    if isinstance(held, Type):
        pointer = task.pointer(held)
        return lambda at, *how: (pointer + at).load(*how).to(type)
    number = task.number(float).to(type)
    return lambda at, lanes=1, count=None: number.broadcast(lanes)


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


def rows_kernel(
    task: Task, lanes: int, stored: Type, held: tuple[Held, Held], centred: bool
) -> None:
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
        mean, variance = moments(origin, total if centred else total.like(0), squares, share)
        means[row], variances[row] = mean, variance
        scale, (centre, rest) = 1 / sqrt(variance + eps), split_mean(mean, type)
        factors = centre, scale.to(type), (-rest * scale).to(type)
        for at, count in vectors(length, lanes):
            unit = scaled_and_shifted((line + at).load(lanes, count).widen(), *factors)
            (target + at).store(fma(unit, weight(at, lanes, count), bias(at, lanes, count)), count)


def rows_backward_kernel(
    task: Task, lanes: int, stored: Type, held: Held, centred: bool, summed: Type
) -> None:
    """An item is a block of rows, with its own share of the weight's and the bias's gradients."""
    type = stored.widened
    out, of_weight, of_bias = task.pointer(stored), task.pointer(type), task.pointer(type)
    grad, x, weight = task.pointer(stored), task.pointer(stored), parameter(task, held, type)
    means, variances, eps = task.pointer(F64), task.pointer(F64), task.number(float)
    sizes = task.read(RowSizes)
    share = 1 / sizes.length.to(F64)
    for block in task.items():
        shares = of_weight + block * sizes.length, of_bias + block * sizes.length
        for at, count in vectors(sizes.length, lanes):
            for each in shares:
                (each + at).store(constant(type, 0, lanes), count)
        for row in loop(block * sizes.height, smaller((block + 1) * sizes.height, sizes.rows)):
            start = row * sizes.length
            scale, (centre, rest) = 1 / sqrt(variances[row] + eps), split_mean(means[row], type)
            factors = centre, scale.to(type), (-rest * scale).to(type)
            sums = _Sums(summed, lanes)
            for at, count in vectors(sizes.length, lanes):
                g, value = ((each + (start + at)).load(lanes, count).widen() for each in (grad, x))
                unit = scaled_and_shifted(value, *factors)
                sums.add(g * weight(at, lanes, count), unit, count)
                for each, term in zip(shares, (g * unit, g)[: 1 + centred], strict=False):
                    (each + at).store((each + at).load(lanes, count) + term, count)
            plain, products = sums.totals()
            slope, shift = pull_of_statistics(
                plain if centred else plain.like(0), products, scale, rest, share
            )
            for at, count in vectors(sizes.length, lanes):
                g, value = ((each + (start + at)).load(lanes, count).widen() for each in (grad, x))
                weighted = g * weight(at, lanes, count)
                result = input_gradient(
                    weighted, value, *factors[:2], slope.to(type), shift.to(type)
                )
                (out + (start + at)).store(result, count)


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
                (self.outs[0] + at).store(formula(*values, *factors), count)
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
        total, squares = _deviations(x, steps, origin, groups.lanes)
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
                sums = _Sums(F64, lanes)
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
        sums = _Sums(F64, lanes)
        for row in loop(top, smaller(top + sizes.height, sizes.rows)):
            at = start + row * sizes.columns
            distance = (x + at).load(lanes, count).widen() - origin
            sums.add((first + at).load(lanes, count).widen() if backward else distance, distance)
        for which, total in enumerate((sums.plain, sums.products)):
            (out + ((2 * block + which) * sizes.columns + column)).store(total.value, count)


def _lanes(stored: Type, length: int) -> int:
    return lanes_along(host().lanes(stored), length)


def rows(call: Call, centred: bool) -> Launch:
    """From input, weight, bias and eps to the result, and each row's mean and variance."""
    out, means, _ = call.results
    stored, length = out.dtype.element, out.numel // means.numel
    held = tuple(map(stored_as, call.operands[1:3]))
    kernel = rows_kernel, _lanes(stored, length), stored, held, centred
    nanoseconds = out.numel * 0.12 + means.numel * 12
    return bind(
        call, kernel, [length], items=means.numel, nanoseconds=nanoseconds, may_overwrite=(0,)
    )


def rows_backward(call: Call, centred: bool) -> Launch:
    """From grad, input, weight, means, variances and eps to three gradients.

    The weight's and the bias's come in as many shares as their results have room for.
    """
    (out, shares, _), count = call.results, call.operands[3].numel
    stored, length = out.dtype.element, out.numel // count
    lanes, blocks = _lanes(stored, length), shares.numel // length
    summed = summed_as(stored, length, lanes)
    kernel = rows_backward_kernel, lanes, stored, stored_as(call.operands[2]), centred, summed
    sizes = RowSizes(length, height=-(-count // blocks), rows=count)
    nanoseconds = out.numel * 0.2 + count * 12
    return bind(call, kernel, sizes, items=blocks, nanoseconds=nanoseconds, may_overwrite=(0, 1))


class _Channels:
    """How a [N, C, ...] tensor falls into the groups of which there are `means`."""

    def __init__(self, call: Call, means: Spec) -> None:
        self.call, self.out = call, call.results[0]
        self.batches, groups = means.shape
        samples, self.count = self.out.shape[:2]
        self.area, self.width = math.prod(self.out.shape[2:]), self.count // groups
        self.stored, self.items = self.out.dtype.element, means.numel
        depth, short = samples // self.batches, host().lanes(self.stored)
        self.planar, self.span = self.out.contiguous and self.area > 1, 1
        copies = [1] * (self.out.ndim - 2)
        if self.planar and self.area <= short <= depth:
            self.planar, self.span, copies = False, self.area, [*self.out.shape[2:]]
        elif not self.out.contiguous and self.count < short:
            copies[-1] = self.out.shape[-1]
        shape, order = (self.batches, self.count, *copies), [0, *range(2, self.out.ndim), 1]
        strides = dense_strides(shape, None if self.span > 1 else order)
        self.factor = Spec(dtypes.widened(self.out.dtype), shape, strides)
        self.rows, self.columns = depth * self.area // self.span, self.count * self.span
        self.blocks = -(-self.rows // _COLUMN_BLOCK)
        spread = self.blocks, self.span, math.prod(copies)
        self.sizes = GroupSizes(groups, self.width, depth, self.area, *spread)
        self.partial = Spec(dtypes.float64, [self.batches, self.blocks, 2, self.columns])

    def whole(self, kernel: Any, cost: float, *options: Any) -> Launch:
        kernel = kernel, True, _lanes(self.stored, self.area), self.stored, *options
        nanoseconds = self.out.numel * (cost + 3 / self.area) + self.items * 15
        return bind(
            self.call,
            kernel,
            self.sizes,
            items=self.items,
            nanoseconds=nanoseconds,
            may_overwrite=(0,),
        )

    def sums(self, *operands: Spec) -> Launch:
        lanes = host().lanes(self.stored)
        lanes *= 2 if self.columns > lanes else 1
        strips, width = -(-self.columns // lanes), self.width * self.span
        return bind(
            Call(self.call.name, [self.partial], operands),
            (column_sums, lanes, self.stored, len(operands) > 1),
            ColumnSizes(self.columns, self.rows, _COLUMN_BLOCK, self.blocks, strips, width),
            items=self.batches * self.blocks * strips,
            nanoseconds=self.batches * self.rows * strips * lanes * 0.08,
        )

    def stages(
        self, kernel: Any, formula: Any, sources: int, summed: bool, lanes: int, *options: Any
    ) -> tuple[Launch, Launch]:
        """The launch that gives the factors and the other results, and the one that uses them.

        With several `lanes`, the first measures the input itself.
        """
        name, out, wide = self.call.name, self.out, self.factor.dtype
        factors = [self.factor] * (2 + sources)
        operands = [*self.call.operands, *[self.partial] * summed]
        settle = bind(
            Call(name, [*factors, *self.call.results[1:]], operands),
            (kernel, False, lanes, self.stored, *options),
            self.sizes,
            items=self.items,
            nanoseconds=self.batches * self.columns * (4 + self.blocks * summed)
            + out.numel * 0.08 * (lanes > 1),
        )
        pointwise = Call(name, [out], [*operands[:sources], *factors])
        return settle, elementwise(pointwise, formula, [wide] * len(pointwise.operands))


def channels(call: Call) -> Launch:
    """As `rows`, for groups of channels. A mean and a variance may be given before eps."""
    plan, held = _Channels(call, call.results[1]), tuple(map(stored_as, call.operands[1:-1]))
    measures = len(held) == 2
    if plan.planar and measures:
        return plan.whole(channels_kernel, 0.12, held)
    if measures and plan.out.contiguous and plan.out.numel == plan.batches * plan.count:
        return plan.whole(features, 0.12, held)
    by_samples = measures and 1 < plan.items == plan.batches == plan.out.shape[0]
    lanes = _lanes(plan.stored, plan.count * plan.area) if by_samples else 1
    sums = plan.sums(call.operands[0]) if measures and not by_samples else None
    formula = scaled_and_shifted
    settle, apply = plan.stages(channels_kernel, formula, 1, bool(sums), lanes, held)

    def launch(x: Any, *others: Any) -> Any:
        settled = settle(x, *others, sums(x)) if sums else settle(x, *others)
        centre, scale, shift, means, variances = settled
        return apply(x, centre, scale, shift), means, variances

    return composed(call, launch)


def channels_backward(call: Call, fixed: bool) -> Launch:
    """As `rows_backward`, with a share for each batch. `fixed` statistics were given."""
    grad, x, weight, means = call.operands[:4]
    plan, options = _Channels(call, means), (stored_as(weight), fixed)
    if plan.planar:
        return plan.whole(channels_backward_kernel, 0.2, *options)
    formula = fixed_gradient if fixed else input_gradient
    settle, apply = plan.stages(channels_backward_kernel, formula, 2, True, 1, *options)
    sums = plan.sums(grad, x, means)

    def launch(grad: Any, x: Any, weight: Any, means: Any, *others: Any) -> Any:
        *factors, of_weight, of_bias = settle(grad, x, weight, means, *others, sums(grad, x, means))
        return apply(grad, x, *factors), of_weight, of_bias

    return composed(call, launch)
