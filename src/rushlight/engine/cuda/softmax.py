"""Softmax and its logarithm."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from operator import add

from rushlight.core.dtypes import BY_ELEMENT
from rushlight.core.element_types import F64, Type
from rushlight.core.limits import finfo
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec
from rushlight.engine.cuda.rows import Layout, Rows, Turn, by_rows, folded, layout_for
from rushlight.engine.cuda.thread import Thread
from rushlight.engine.formulas.exponentials import exp_up_to_one
from rushlight.engine.formulas.maths import exp, log
from rushlight.engine.language.memory import Pointer, Variable
from rushlight.engine.language.values import Value, constant, larger
from rushlight.engine.runtime.program import Call


def _exponentials(values: Sequence[Value], peak: Value) -> list[Value]:
    return [exp_up_to_one(value - peak) for value in values]


def _peak_and_total(rows: Rows, x: Pointer) -> tuple[Value, Value]:
    """A row's largest element, and the sum of `_exponentials`, in one reading."""
    if rows.layout.held:
        (turn,) = rows.turns()
        (peak,) = rows.across([folded(turn.read(x), larger)], larger)
        return peak, rows.sums(lambda turn: [_exponentials(turn.read(x), peak)])[0]
    # Each thread's sum follows its own peak, which starts finite so that -inf may come first.
    own = Variable(constant(rows.type, -finfo(BY_ELEMENT[rows.type]).max))
    total = Variable(constant(F64, 0))

    def relative_to(peak: Value) -> Value:
        return total.value * exp(own.value.to(F64) - peak.to(F64))

    for turn in rows.turns():
        peak = folded([own.value, *turn.read(x)], larger)
        total.value = relative_to(peak) + turn.sum(_exponentials(turn.read(x), peak))
        own.value = peak
    (peak,) = rows.across([own.value], larger)
    return peak, rows.across([relative_to(peak)], add)[0]


def softmax_kernel(thread: Thread, layout: Layout, stored: Type, logarithm: bool) -> None:
    out, x = thread.pointer(stored), thread.pointer(stored)
    rows = Rows(thread, layout, stored.widened)
    for _ in rows.items():
        peak, total = _peak_and_total(rows, x)
        factor = log(total.to(rows.type)) if logarithm else 1 / total.to(rows.type)
        for turn in rows.turns():
            if logarithm:
                turn.write(out, [value - peak - factor for value in turn.read(x)])
            else:  # of a held row, the compiler keeps these from the sum
                turn.write(out, [value * factor for value in _exponentials(turn.read(x), peak)])


def softmax_backward(thread: Thread, layout: Layout, stored: Type, logarithm: bool) -> None:
    out, grads, results = (thread.pointer(stored) for _ in range(3))
    rows = Rows(thread, layout, stored.widened)

    def pairs(turn: Turn) -> Iterator[tuple[Value, Value]]:
        return zip(turn.read(grads), turn.read(results), strict=True)

    for _ in rows.items():
        (total,) = rows.sums(lambda turn: [[g if logarithm else g * y for g, y in pairs(turn)]])
        total = total.to(rows.type)
        for turn in rows.turns():
            found = [g - exp(y) * total if logarithm else y * (g - total) for g, y in pairs(turn)]
            turn.write(out, found)


def around(spec: Spec, dim: int) -> tuple[int, int, int]:
    shape = spec.shape or (1,)
    return math.prod(shape[:dim]), shape[dim], math.prod(shape[dim + 1 :])


def softmax(call: Call, dim: int, logarithm: bool) -> Launch:
    """Of one operand; or of a gradient and the forward result, the gradient of the input."""
    (result,) = call.results
    kernel = softmax_kernel if len(call.operands) == 1 else softmax_backward
    outer, length, inner = around(result, dim)
    layout = layout_for(result, length, inner, len(call.operands))
    recipe = kernel, result.dtype.element, logarithm
    return by_rows(call, recipe, layout, outer * inner, length, inner)
