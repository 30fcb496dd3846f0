"""Plans binary searches and histograms, of contiguous operands."""

from __future__ import annotations

from rushlight.core.plans import Launch
from rushlight.core.spec import Spec
from rushlight.engine.cuda import sort as kernels
from rushlight.engine.cuda.launch import bind
from rushlight.engine.cuda.map import copy
from rushlight.engine.runtime.program import Call


def search(call: Call, right: bool) -> Launch:
    """Where the second operand's elements go in the first: one sequence, or one for each row."""
    (result,), (sequences, values) = call.results, call.operands
    width = values.numel if sequences.ndim == 1 else values.shape[-1]
    kernel = kernels.search, result.dtype.element, values.dtype.element, right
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
        (kernels.tally, result.dtype.element, values.dtype.element, weight),
        [-(-values.numel // parts), result.shape[-1]],
        items=values.numel,
    )
    return lambda *operands: count(zeros(0), *operands)
