"""Binary searches and histograms, of contiguous operands."""

from __future__ import annotations

from rushlight.core.element_types import I64, Type
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec
from rushlight.engine.cuda.launch import bind
from rushlight.engine.cuda.map import copy
from rushlight.engine.cuda.searching import first_where
from rushlight.engine.cuda.thread import Thread, add_atomically, divided
from rushlight.engine.formulas.ordering import bin_of
from rushlight.engine.language.control import when
from rushlight.engine.language.values import Value, constant
from rushlight.engine.runtime.program import Call
from rushlight.engine.runtime.tracing import joined


def search_kernel(thread: Thread, result: Type, stored: Type, right: bool) -> None:
    places = thread.pointer(result)
    sequences, values = thread.reader(stored, stored), thread.reader(stored, stored)
    length, width = thread.sizes(2)
    for item in thread.items():
        origin, value = divided(item, width)[0] * length, values(item)

        def reached(at: Value, origin: Value = origin, value: Value = value) -> Value:
            return sequences(origin + at) > value if right else sequences(origin + at) >= value

        places[item] = first_where(length, reached)


def tally_kernel(thread: Thread, total: Type, stored: Type, weight: Type | None) -> None:
    """Adds to histograms of zeros, one for each `part` of the elements. Strays are skipped."""
    histograms, values = thread.pointer(total), thread.pointer(stored)
    weights = thread.pointer(weight) if weight else None
    ends = [thread.number(float) for _ in range(2)] if stored.kind in "fh" else []
    part, bins = thread.sizes(2)
    for item in thread.items():
        place = bin_of(values[item], bins, *ends) if ends else values[item].to(I64)
        with when((place >= 0) & (place < bins)):
            amount = weights[item].to(total) if weights else constant(total, 1)
            add_atomically(histograms + (divided(item, part)[0] * bins + place), amount)


def search(call: Call, right: bool) -> Launch:
    """Where the second operand's elements go in the first: one sequence, or one for each row."""
    (result,), (sequences, values) = call.results, call.operands
    width = values.numel if sequences.ndim == 1 else values.shape[-1]
    kernel = search_kernel, result.dtype.element, values.dtype.element, right
    return bind(call, kernel, [sequences.shape[-1], width], items=values.numel)


def tally(call: Call) -> Launch:
    """A histogram of each equal part of the elements, as the rows of the result, if it has rows.

    The operands are integers and perhaps their weights, or floats and the two ends of the range.
    """
    (result,), (values, *others) = call.results, call.operands
    parts = result.shape[0] if result.ndim == 2 else 1
    weight = next((each.dtype.element for each in others if isinstance(each, Spec)), None)
    zeros = copy(Call(call.name, [result], [int]))
    count = bind(
        call._replace(in_place=True),
        (tally_kernel, result.dtype.element, values.dtype.element, weight),
        [-(-values.numel // parts), result.shape[-1]],
        items=values.numel,
    )
    return joined(call.operands, lambda *operands: count(zeros(0), *operands))
