"""Piecewise polynomials whose coefficients stay in registers, one piece a lane."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache

from rushlight.core.element_types import F32
from rushlight.engine.formulas.lanes import bits_of, rounder
from rushlight.engine.language.builder import target
from rushlight.engine.language.values import Value, constants, fma, halves, shuffle, smaller

_PIECES, _TERMS = 16, 6


def has_tables(x: Value) -> bool:
    """Whether the processor can look up each lane of `x` in one instruction."""
    return x.type is F32 and x.lanes % _PIECES == 0 and target().has_masks


def _interpolated(function: Callable[[float], float], centre: float, step: float) -> list[float]:
    """The polynomial in `(x - centre) / step` through Chebyshev nodes, constant term first."""
    nodes = [math.cos(math.pi * (at + 0.5) / _TERMS) / 2 for at in range(_TERMS)]
    total = [0.0] * _TERMS
    for node in nodes:
        basis = [function(centre + node * step)]
        for other in nodes:
            if other != node:
                pairs = zip([0.0, *basis], [*basis, 0.0], strict=True)
                basis = [(lower - other * same) / (node - other) for lower, same in pairs]
        total = [a + b for a, b in zip(total, basis, strict=True)]
    return total


@cache
def _columns(function: Callable[[float], float], step: float) -> list[tuple[float, ...]]:
    pieces = [_interpolated(function, at * step, step) for at in range(_PIECES - 1)]
    return list(zip(*pieces, [0.0] * _TERMS, strict=True))


def _looked_up(column: tuple[float, ...], piece: Value) -> Value:
    if piece.lanes > _PIECES:
        low, high = (_looked_up(column, half) for half in halves(piece))
        return shuffle(low, range(piece.lanes), high)
    table = constants(F32, column)
    return table.derive(f"call {table.ir} @llvm.x86.avx512.permvar.sf.512({table}, {piece})")


def fading(x: Value, function: Callable[[float], float], step: float) -> Value:
    """A smooth `function` of `x >= 0`, taken as zero from 14.5 steps on. NaN stays."""
    steps = smaller(_PIECES - 1, x * (1 / step))
    nearest = steps + rounder(x)
    piece, rest = bits_of(nearest), steps - (nearest - rounder(x))
    total, *lower = (_looked_up(column, piece) for column in reversed(_columns(function, step)))
    for coefficient in lower:
        total = fma(total, rest, coefficient)
    return total
