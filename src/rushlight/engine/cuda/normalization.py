"""Layer norm and RMS norm. The norms over channels use their composed twins."""

from __future__ import annotations

from typing import Any, NamedTuple

from rushlight.core.element_types import F64, Type
from rushlight.core.plans import Launch
from rushlight.engine.cuda.launch import bind
from rushlight.engine.cuda.reduce import Running
from rushlight.engine.cuda.softmax import Lines, by_lines
from rushlight.engine.cuda.thread import Held, Size, Thread, divided
from rushlight.engine.formulas.maths import sqrt
from rushlight.engine.language.control import loop, when
from rushlight.engine.language.values import Value, constant, fma, larger, smaller
from rushlight.engine.planning.pointwise import stored_as
from rushlight.engine.runtime.program import Call
from rushlight.engine.runtime.tracing import joined


class _Standardiser:
    """Takes the mean off in two steps, so that rounding it loses nothing."""

    def __init__(self, type: Type, mean: Value, variance: Value, eps: Value) -> None:
        self.centre, self.scale = mean.to(type), 1 / sqrt((variance + eps).to(type))
        self.rest = (mean - self.centre.to(F64)).to(type)

    def __call__(self, x: Value) -> Value:
        return (x - self.centre - self.rest) * self.scale


def normalise(thread: Thread, stored: Type, held: tuple[Held, Held], centred: bool) -> None:
    """Normalises each row, with a weight and a bias for each column."""
    type = stored.widened
    out, means, variances = (thread.pointer(each) for each in (stored, F64, F64))
    x, weight, bias = (thread.reader(each, type) for each in (stored, *held))
    eps, lines = thread.number(float), Lines(thread)
    for row in lines.items():
        origin = x(lines.origin).to(F64) if centred else constant(F64, 0)

        def deviations(at: Value, origin: Value = origin) -> tuple[Value, Value]:
            distance = x(at).to(F64) - origin
            return distance if centred else distance.like(0), distance * distance

        offset, square = lines.means(deviations)
        mean, variance = origin + offset, larger(0, square - offset * offset)
        with when(thread.lane == 0):
            means[row], variances[row] = mean, variance
        unit = _Standardiser(type, mean, variance, eps)
        for at in lines.steps():
            out[at] = fma(unit(x(at)), weight(lines.position), bias(lines.position))


def input_gradient(thread: Thread, stored: Type, held: Held, centred: bool) -> None:
    type, out = stored.widened, thread.pointer(stored)
    grad, x, weight = (thread.reader(each, type) for each in (stored, stored, held))
    means, variances, eps = thread.pointer(F64), thread.pointer(F64), thread.number(float)
    lines = Lines(thread)
    for row in lines.items():
        unit = _Standardiser(type, means[row], variances[row], eps)

        def pulls(at: Value, unit: _Standardiser = unit) -> tuple[Value, Value]:
            pull = grad(at) * weight(lines.position)
            return pull, pull * unit(x(at))

        level, along = (each.to(type) for each in lines.means(pulls))
        for at in lines.steps():
            pull = pulls(at)[0] - level if centred else pulls(at)[0]
            out[at] = (pull - unit(x(at)) * along) * unit.scale


class _Blocks(NamedTuple):
    length: Size
    block: Size  # the rows in one
    rows: Size


def parameter_gradients(thread: Thread, stored: Type) -> None:
    """An item is one column of a block of rows."""
    type = stored.widened
    of_weight, of_bias = thread.pointer(type), thread.pointer(type)
    grad, x = thread.reader(stored, type), thread.reader(stored, type)
    means, variances, eps = thread.pointer(F64), thread.pointer(F64), thread.number(float)
    length, block, rows = thread.named(_Blocks)
    for item in thread.items():
        number, column = divided(item, length)
        sums = Running(((F64, 0), (F64, 0)), lambda a, b, c, d: (a + c, b + d))
        for row in loop(number * block, smaller((number + 1) * block, rows)):
            at, unit = row * length + column, _Standardiser(type, means[row], variances[row], eps)
            sums.absorb(grad(at) * unit(x(at)), grad(at))
        of_weight[item], of_bias[item] = sums.state


def rows(call: Call, centred: bool) -> Launch:
    """From input, weight, bias and eps to the result, and each row's mean and variance."""
    out, means, _ = call.results
    kernel = normalise, out.dtype.element, tuple(map(stored_as, call.operands[1:3])), centred
    return by_lines(call, kernel, means.numel, out.numel // means.numel, 1)


def rows_backward(call: Call, centred: bool) -> Launch:
    """From grad, input, weight, means, variances and eps to three gradients.

    The weight's and the bias's come in as many shares as their results have room for.
    """
    (out, *shares), (grad, x, weight, *statistics) = call.results, call.operands
    stored, count = out.dtype.element, statistics[0].numel
    length = out.numel // count
    kernel = input_gradient, stored, stored_as(weight), centred
    of_input = by_lines(call._replace(results=[out]), kernel, count, length, 1)
    of_parameters = bind(
        Call(call.name, shares, [grad, x, *statistics]),
        (parameter_gradients, stored),
        _Blocks(length, -(-count // (shares[0].numel // length)), count),
        items=shares[0].numel,
    )

    def launch(grad: Any, x: Any, weight: Any, *statistics: Any) -> Any:
        return of_input(grad, x, weight, *statistics), *of_parameters(grad, x, *statistics)

    return joined(call.operands, launch)
