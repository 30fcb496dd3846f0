"""Layer norm and RMS norm. The norms over channels are in `batch_norm.py`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from operator import mul
from typing import Any

from rushlight.core.dtypes import float64, widened
from rushlight.core.element_types import F64, Type
from rushlight.core.plans import Launch
from rushlight.core.tensor import Tensor, make
from rushlight.engine.cuda.batch_norm import channels as channels
from rushlight.engine.cuda.batch_norm import channels_backward as channels_backward
from rushlight.engine.cuda.launch import BUSY
from rushlight.engine.cuda.map import elementwise
from rushlight.engine.cuda.reduce import reduce
from rushlight.engine.cuda.rows import Layout, Rows, Turn, by_rows, layout_for
from rushlight.engine.cuda.thread import Held, Thread
from rushlight.engine.formulas.losses import TOTALS
from rushlight.engine.formulas.maths import sqrt
from rushlight.engine.formulas.normalization import moments, split_mean
from rushlight.engine.formulas.reductions import SUM
from rushlight.engine.language.control import loop, when
from rushlight.engine.language.memory import Variable
from rushlight.engine.language.values import Value, constant, fma, select
from rushlight.engine.planning.pointwise import stored_as
from rushlight.engine.runtime.program import Call
from rushlight.engine.runtime.tracing import joined

_ROWS_PER_SHARE = range(4, 257)  # of a parameter's gradient, summed in single precision


def _factors(type: Type, mean: Value, variance: Value, eps: Value) -> tuple[Value, Value, Value]:
    centre, rest = split_mean(mean, type)
    return centre, rest.to(type), (1 / sqrt(variance + eps)).to(type)


def _standardised(x: Value, centre: Value, rest: Value, scale: Value) -> Value:
    """Takes the mean off in two steps, so that rounding it loses nothing."""
    return (x - centre - rest) * scale


def normalise(
    thread: Thread, layout: Layout, stored: Type, held: tuple[Held, Held], centred: bool
) -> None:
    """Normalises each row, with a weight and a bias for each column."""
    out, means, variances, x = (thread.pointer(each) for each in (stored, F64, F64, stored))
    weight, bias = map(thread.source, held)
    eps, rows = thread.number(float), Rows(thread, layout, stored.widened)
    share, zero = 1 / rows.length.to(F64), constant(F64, 0)
    for row in rows.items():
        origin = x[rows.origin].to(F64) if centred else zero

        def deviations(turn: Turn, origin: Value = origin) -> list[list[Value]]:
            distances = [value.to(F64) - origin for value in turn.read(x)]
            return [[each * each for each in distances], *[distances] * centred]

        squares, total, *_ = *rows.sums(deviations, 1 + centred), zero
        mean, variance = moments(origin, total, squares, share)
        factors = _factors(rows.type, mean if centred else zero, variance, eps)
        for turn in rows.turns():
            units = [_standardised(value, *factors) for value in turn.read(x)]
            turn.write(out, [*map(fma, units, turn.columns(weight), turn.columns(bias))])
        with when(rows.exists & (rows.lane == 0)):
            means[row], variances[row] = mean, variance


def gradients(thread: Thread, layout: Layout, stored: Type, held: Held, centred: bool) -> None:
    """An item takes every `shares`-th row. Of held rows it also sums the parameters' gradients."""
    type, out = stored.widened, thread.pointer(stored)
    targets = [thread.pointer(type) for _ in range((1 + centred) * layout.held)]
    grad, x, weight = thread.pointer(stored), thread.pointer(stored), thread.source(held)
    means, variances, eps = thread.pointer(F64), thread.pointer(F64), thread.number(float)
    rows, shares = Rows(thread, layout, type), thread.size()
    share, zero = 1 / rows.length.to(F64), constant(type, 0)

    def one_row(row: Value, sums: Sequence[Sequence[Variable]]) -> None:
        for turn in rows.turns() if layout.held else ():  # these loads need not wait for the root
            turn.read(grad), turn.read(x)
        factors = _factors(type, means[row] if centred else share.like(0), variances[row], eps)

        def pulls_and_units(turn: Turn) -> tuple[list[Value], list[Value]]:
            units = [_standardised(value, *factors) for value in turn.read(x)]
            return [*map(mul, turn.read(grad), turn.columns(weight))], units

        def terms(turn: Turn) -> list[list[Value]]:
            pulls, units = pulls_and_units(turn)
            for totals, others in zip(sums, (units, [zero + 1] * len(units)), strict=False):
                for total, each, other in zip(totals, turn.read(grad), others, strict=True):
                    total.value = select(rows.exists, fma(each, other, total.value), total.value)
            return [[*map(mul, pulls, units)], *[pulls] * centred]

        along, level, *_ = *((x * share).to(type) for x in rows.sums(terms, 1 + centred)), zero
        for turn in rows.turns():
            pairs = zip(*pulls_and_units(turn), strict=True)
            turn.write(out, [fma(-along, unit, pull - level) * factors[-1] for pull, unit in pairs])

    for number in rows.numbers():
        sums = [[Variable(zero) for _ in range(layout.pieces * layout.lanes)] for _ in targets]
        for first in loop(0, rows.count, shares):  # as often in every thread, since they meet
            one_row(rows.enter(select(number < shares, first + number, rows.count)), sums)
        rows.enter(select(number < shares, number, rows.count))
        for target, totals in zip(targets, sums, strict=True):
            for turn in rows.turns():
                turn.write(target, [total.value for total in totals])


def rows(call: Call, centred: bool) -> Launch:
    """From input, weight, bias and eps to the result, and each row's mean and variance."""
    out, means, _ = call.results
    length = out.numel // means.numel
    kernel = normalise, out.dtype.element, tuple(map(stored_as, call.operands[1:3])), centred
    return by_rows(call, kernel, layout_for(out, length), means.numel, length)


_WITHOUT_BIAS = SUM._replace(finish=lambda count, total: (total, total.like(0)))
_BY_COLUMNS = TOTALS._replace(term=lambda grad, *x: (grad * _standardised(*x), grad))


@cache
def _factors_as(type: Type) -> Callable[..., tuple[Value, ...]]:
    return partial(_factors, type)


def _by_columns(call: Call, count: int, length: int) -> Launch:
    """The parameters' gradients from a further reading of grad and input, for rows too long to hold."""
    _, x, _, *statistics = call.operands
    wide = widened(x.dtype)
    factors = [x.fresh(wide, statistics[0].shape)] * 3
    settling = Call(call.name, factors, statistics)
    settle = elementwise(settling, _factors_as(wide.element), [float64] * 3)
    matrix = x.fresh(x.dtype, (count, length))
    summing = Call(call.name, call.results[1:], [matrix, matrix, *factors])
    total = reduce(summing, _BY_COLUMNS, matrix.shape, (0,), [wide] * 5)

    def launch(grad: Tensor, x: Tensor, *statistics: Any) -> Any:
        flat = [make(matrix, each._storage, each._offset) for each in (grad, x)]
        return total(*flat, *settle(*statistics))

    return launch


def rows_backward(call: Call, centred: bool) -> Launch:
    """From grad, input, weight, means, variances and eps to three gradients."""
    (out, of_weight, _), count = call.results, call.operands[3].numel
    length = out.numel // count
    layout = layout_for(out, length, kept=4)
    kernel = gradients, out.dtype.element, stored_as(call.operands[2]), centred
    # With so many registers each, half the usual threads fill a GPU.
    height = min(max(-(-2 * count * layout.width // BUSY), _ROWS_PER_SHARE[0]), _ROWS_PER_SHARE[-1])
    shares = -(-count // height) if layout.held else count
    parts = [out.fresh(of_weight.dtype, (shares, length))] * ((1 + centred) * layout.held)
    first = call._replace(results=[out, *parts])
    of_rows = by_rows(first, kernel, layout, count, length, 1, shares, items=shares)
    if not layout.held:
        of_columns = _by_columns(call, count, length)
        return joined(call.operands, lambda *x: (of_rows(*x), *of_columns(*x[:2], *x[3:])))
    summing, computed = Call(call.name, call.results[1:], parts), [of_weight.dtype] * len(parts)
    total = reduce(summing, TOTALS if centred else _WITHOUT_BIAS, (shares, length), (0,), computed)

    def launch(*operands: Any) -> Any:
        of_input, *found = of_rows(*operands)
        return of_input, *total(*found)

    return joined(call.operands, launch)
