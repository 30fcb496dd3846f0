"""The dtype in which operands of different dtypes meet."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce

from rushlight.core import dtypes
from rushlight.core.dtypes import dtype
from rushlight.core.spec import Spec

_SIGNED = {1: dtypes.int8, 2: dtypes.int16, 4: dtypes.int32, 8: dtypes.int64}


def promote_types(type1: dtype, type2: dtype) -> dtype:
    """The smallest dtype of the higher category that holds both."""
    if type1 is type2:
        return type1
    low, high = sorted((type1, type2), key=lambda each: (each.category, each.itemsize))
    if high.is_complex and low.differentiable:
        return promote_types(low.to_real(), high.to_real()).to_complex()
    if low.category < high.category:
        return high
    if low.kind == high.kind:
        return high if low.itemsize < high.itemsize else dtypes.float32
    unsigned, signed = (low, high) if low.kind == "u" else (high, low)
    if unsigned is dtypes.uint64:
        raise RuntimeError(f"no integer dtype holds both {type1} and {type2}; convert one of them")
    return _SIGNED[max(signed.itemsize, 2 * unsigned.itemsize)]


def can_cast(from_: dtype, to: dtype) -> bool:
    """Whether a result of the first dtype may be written into a tensor of the second."""
    return from_.category <= to.category


def scalar_dtype(kind: type) -> dtype:
    """The dtype of a Python bool, int, float or complex."""
    if kind is complex:
        return dtypes.get_default_dtype().to_complex()
    return {bool: dtypes.bool_, int: dtypes.int64, float: dtypes.get_default_dtype()}[kind]


def _defer(strong: dtype, weak: dtype) -> dtype:
    if weak.category <= strong.category:
        return strong
    return strong.to_complex() if strong.is_floating_point else weak


def common_dtype(operands: Iterable[Spec | type]) -> dtype:
    """Tensors outrank 0-dim tensors, which outrank Python numbers.

    A lower rank counts only if it is of a higher category (bool, integer, floating, complex).
    """
    ranks: tuple[list[dtype], ...] = ([], [], [])
    for operand in operands:
        if isinstance(operand, Spec):
            ranks[1 if operand.ndim == 0 else 0].append(operand.dtype)
        else:
            ranks[2].append(scalar_dtype(operand))
    found = [reduce(promote_types, rank) for rank in ranks if rank]
    return reduce(lambda weak, strong: _defer(strong, weak), reversed(found))


def joint_dtype(found: Iterable[dtype]) -> dtype:
    """The dtype of data with these among its elements, whatever their order."""
    ordered = sorted(found, key=lambda each: (-each.category, each.name))
    return reduce(promote_types, ordered) if ordered else dtypes.get_default_dtype()
