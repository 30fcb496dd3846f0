"""Layer and RMS norm, whose statistics are each row's."""

from __future__ import annotations

from collections import namedtuple

from rushlight.core.element_types import F64, Type
from rushlight.engine.cpu.normalization.sums import Sums, deviations
from rushlight.engine.cpu.parameters import Held, parameter
from rushlight.engine.cpu.task import Task
from rushlight.engine.formulas.lanes import narrowed
from rushlight.engine.formulas.maths import sqrt
from rushlight.engine.formulas.normalization import (
    input_gradient,
    moments,
    pull_of_statistics,
    scaled_and_shifted,
    split_mean,
)
from rushlight.engine.language.control import loop, vectors
from rushlight.engine.language.values import constant, fma, smaller

RowSizes = namedtuple("RowSizes", "length height rows")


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
        total, squares = deviations(line, vectors(length, lanes), origin, lanes)
        mean, variance = moments(origin, total if centred else total.like(0), squares, share)
        means[row], variances[row] = mean, variance
        scale, (centre, rest) = 1 / sqrt(variance + eps), split_mean(mean, type)
        factors = centre, scale.to(type), (-rest * scale).to(type)
        for at, count in vectors(length, lanes):
            unit = scaled_and_shifted((line + at).load(lanes, count).widen(), *factors)
            result = fma(unit, weight(at, lanes, count), bias(at, lanes, count))
            (target + at).store(narrowed(result, stored), count)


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
            sums = Sums(summed, lanes)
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
                (out + (start + at)).store(narrowed(result, stored), count)
