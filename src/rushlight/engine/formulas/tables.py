"""Piecewise polynomials whose coefficients stay in registers, one piece a lane."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache

from rushlight.core.element_types import F32
from rushlight.engine.formulas.lanes import bits_of, rounder
from rushlight.engine.language.builder import target
from rushlight.engine.language.values import Value, constants, fma, halves, shuffle, smaller

# By the lanes of a register, which are the pieces: their polynomials' terms, and the lookup.
_TERMS = {16: 6, 8: 8}
_LOOKUPS = {16: "avx512.permvar.sf.512", 8: "avx2.permps"}


def has_tables(x: Value) -> bool:
    """Whether the processor can look up each lane of `x` in one instruction."""
    pieces = target().lanes(F32)
    return x.type is F32 and target().is_x86 and pieces in _LOOKUPS and x.lanes % pieces == 0


def _interpolated(
    function: Callable[[float], float], centre: float, step: float, terms: int
) -> list[float]:
    """The polynomial in `(x - centre) / step` through Chebyshev nodes, constant term first."""
    nodes = [math.cos(math.pi * (at + 0.5) / terms) / 2 for at in range(terms)]
    total = [0.0] * terms
    for node in nodes:
        basis = [function(centre + node * step)]
        for other in nodes:
            if other != node:
                pairs = zip([0.0, *basis], [*basis, 0.0], strict=True)
                basis = [(lower - other * same) / (node - other) for lower, same in pairs]
        total = [a + b for a, b in zip(total, basis, strict=True)]
    return total


@cache
def _columns(
    function: Callable[[float], float], step: float, count: int
) -> list[tuple[float, ...]]:
    terms = _TERMS[count]
    pieces = [_interpolated(function, at * step, step, terms) for at in range(count - 1)]
    return list(zip(*pieces, [0.0] * terms, strict=True))


def _looked_up(column: tuple[float, ...], piece: Value) -> Value:
    if piece.lanes > len(column):
        low, high = (_looked_up(column, half) for half in halves(piece))
        return shuffle(low, range(piece.lanes), high)
    table = constants(F32, column)
    return table.derive(f"call {table.ir} @llvm.x86.{_LOOKUPS[len(column)]}({table}, {piece})")


def fading(x: Value, function: Callable[[float], float], reach: float) -> Value:
    """A smooth `function` of `x >= 0`, taken as zero from `reach` on. NaN stays."""
    count = target().lanes(F32)
    step = reach / (count - 1.5)
    steps = smaller(count - 1, x * (1 / step))
    nearest = steps + rounder(x)
    piece, rest = bits_of(nearest), steps - (nearest - rounder(x))
    columns = _columns(function, step, count)
    total, *lower = (_looked_up(column, piece) for column in reversed(columns))
    for coefficient in lower:
        total = fma(total, rest, coefficient)
    return total
