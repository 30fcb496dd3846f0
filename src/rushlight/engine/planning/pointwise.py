"""The planning of pointwise formulas and copies that is the same on every device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rushlight.core import dtypes
from rushlight.core.dtypes import dtype
from rushlight.core.element_types import F64, U64, U128, UNSIGNED, Type
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec
from rushlight.engine.formulas.complex_numbers import Reading, on_words
from rushlight.engine.formulas.reductions import unchanged
from rushlight.engine.planning.loops import Dim, dims_of
from rushlight.engine.runtime.program import Call

Types = Sequence[tuple[Any, Type]]  # how each result and operand is stored, and computed
Binder = Callable[[Call, Any, list[Dim], Types, float], Launch]  # a device's loop around a formula

WORDS = {dtypes.complex64: U64, dtypes.complex128: U128}
_COMPLEX_COST = 3  # of a function, as a multiple of its real form's


def stored_as(operand: Any) -> Type | type:
    if isinstance(operand, Spec):
        return operand.dtype.element
    return float if operand is float else int


def word_of(spec: Spec) -> Type:
    """The unsigned integer that carries one element."""
    return UNSIGNED.get(spec.dtype.itemsize, U128)


def is_complex(operand: Any) -> bool:
    return operand.dtype.is_complex if isinstance(operand, Spec) else operand is complex


def as_kernel(
    bind: Binder, call: Call, formula: Callable[..., Any], computed: Sequence[dtype], cost: float
) -> Launch:
    everything = (*call.results, *call.operands)
    if any(map(is_complex, everything)) or any(each.is_complex for each in computed):
        return _as_words(bind, call, formula, computed, cost)
    converted = [*(result.dtype for result in call.results), *computed]
    types = [(stored_as(each), to.element) for each, to in zip(everything, converted, strict=True)]
    return bind(call, formula, dims_of(call.results[0].shape, everything), types, cost)


def _as_words(
    bind: Binder, call: Call, formula: Callable[..., Any], computed: Sequence[dtype], cost: float
) -> Launch:
    """A complex tensor travels as words, and a complex number as two floats."""
    gives = tuple(WORDS.get(result.dtype) for result in call.results)
    stored = [word or each.dtype.element for each, word in zip(call.results, gives, strict=True)]
    types: list[tuple[Any, Type]] = [(each, each) for each in stored]
    operands, takes = [], []
    for operand, to in zip(call.operands, computed, strict=True):
        part = to.to_real().element
        if operand is complex:
            given, types = "parts", [*types, (float, F64), (float, F64)]
        elif is_complex(operand):
            given, types = "word", [*types, (WORDS[operand.dtype],) * 2]
        else:
            given, types = "real", [*types, (stored_as(operand), part)]
        operands += [float, float] if operand is complex else [operand]
        takes.append(Reading(given, part, to.is_complex))
    dims = dims_of(call.results[0].shape, (*call.results, *operands))
    wrapped = on_words(formula, tuple(takes), gives)
    cost *= _COMPLEX_COST if cost > 1 else 1
    launch = bind(call._replace(operands=operands), wrapped, dims, types, cost)
    for at, operand in enumerate(call.operands, len(call.results) * call.in_place):
        if operand is complex:
            launch = _splitting(launch, at)
    return launch


def _splitting(launch: Launch, at: int) -> Launch:
    return lambda *args: launch(*args[:at], args[at].real, args[at].imag, *args[at + 1 :])


def as_plain_copy(bind: Binder, call: Call) -> Launch | None:
    """None if the copy must convert."""
    (result,), (source,) = call.results, call.operands
    if not isinstance(source, Spec) or source.dtype is not result.dtype:
        return None
    dims = dims_of(result.shape, (result, source))
    if result.dtype.itemsize == 16:  # as two words
        dims = [*(Dim(size, (2 * a, 2 * b)) for size, (a, b) in dims), Dim(2, (1, 1))]
    word = UNSIGNED[min(result.dtype.itemsize, 8)]
    return bind(call, unchanged, dims, [(word, word)] * 2, 1)
