"""The planning of pointwise formulas and copies that is the same on every device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rushlight.backends import Call, empty, plan
from rushlight.backends.arrays import from_array, quietly, to_array
from rushlight.backends.loops import Dim, dims_of
from rushlight.compiler.types import U64, U128, UNSIGNED, Type
from rushlight.core import dtypes
from rushlight.core.dtypes import dtype
from rushlight.core.plans import Launch, planner
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.kernels import pairs
from rushlight.kernels.reductions import unchanged
from rushlight.lazy import np

Types = Sequence[tuple[Any, Type]]  # how each result and operand is stored, and computed
Binder = Callable[[Call, Any, list[Dim], Types, float], Launch]  # a device's loop around a formula

WORDS = {dtypes.complex64: U64, dtypes.complex128: U128}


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
) -> Launch | None:
    """None for complex arithmetic that only the array library has."""
    everything = (*call.results, *call.operands)
    if any(map(is_complex, everything)) or any(each.is_complex for each in computed):
        return _as_words(bind, call, formula, computed, cost)
    converted = [*(result.dtype for result in call.results), *computed]
    types = [(stored_as(each), to.element) for each, to in zip(everything, converted, strict=True)]
    return bind(call, formula, dims_of(call.results[0].shape, everything), types, cost)


def _as_words(
    bind: Binder, call: Call, formula: Callable[..., Any], computed: Sequence[dtype], cost: float
) -> Launch | None:
    """The kernel of a paired formula, if all that is complex is a tensor of one precision."""
    everything, real = (*call.results, *call.operands), computed[0].to_real()
    paired = formula in pairs.PAIRED or formula is unchanged
    if not paired or real not in (dtypes.float32, dtypes.float64) or len({*computed}) > 1:
        return None
    if any(getattr(each, "dtype", None) not in WORDS for each in filter(is_complex, everything)):
        return None
    if formula is unchanged and not computed[0].is_complex:
        return None
    types = [
        (WORDS[each.dtype],) * 2 if is_complex(each) else (stored_as(each), real.element)
        for each in everything
    ]
    given = types[0][0] if is_complex(call.results[0]) else None
    wrapped = pairs.on_words(formula, real.element if computed[0].is_complex else None, given)
    return bind(call, wrapped, dims_of(call.results[0].shape, everything), types, cost)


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


@planner
def _copier(target: Spec, source: Spec) -> Launch:
    return plan("map.copy", Call("copy", [target], [source], in_place=True))


def _convert(values: Any, to: dtype) -> Any:
    if isinstance(values, (int, float, complex, np.generic)):
        values = np.asarray(values)
    if values.dtype.kind == "c" and to.kind not in "bc":
        values = values.real
    return values.astype(dtypes.to_numpy(dtypes.widened(to)), copy=False)


def array_of(operand: Any, to: dtype) -> Any:
    """A tensor's or a number's values as an array in which NumPy can compute."""
    if isinstance(operand, Tensor):
        if operand._spec.dtype is dtypes.bfloat16:
            wide = empty(operand._spec.fresh(dtypes.float32))
            operand = _copier(wide._spec, operand._spec)(wide, operand)
        operand = to_array(operand)
    return _convert(operand, to)


def deliver(call: Call, arguments: Sequence[Any], values: Sequence[Any]) -> Any:
    """What a launch returns, given the arrays that it computed."""
    targets = arguments[: len(call.results)] if call.in_place else [*map(empty, call.results)]
    for target, array in zip(targets, values, strict=True):
        source = from_array(_convert(array, target._spec.dtype))
        _copier(target._spec, source._spec)(target, source)
    return targets[0] if call.in_place or len(targets) == 1 else tuple(targets)


def through_arrays(call: Call, formula: Callable[..., Any], computed: Sequence[dtype]) -> Launch:
    def run(*arguments: Any) -> Any:
        operands = arguments[len(arguments) - len(computed) :]
        values = formula(*map(array_of, operands, computed))
        return deliver(call, arguments, values if isinstance(values, tuple) else (values,))

    return lambda *arguments: quietly(run, *arguments)
