"""Coins that follow from a seed on the GPU, so that they can be tossed again and need no saving."""

from __future__ import annotations

from rushlight.core import dtypes
from rushlight.core.element_types import BOOL, U32, U64
from rushlight.core.plans import Launch
from rushlight.engine.cuda import map as maps
from rushlight.engine.cuda.random import philox
from rushlight.engine.formulas.distributions import coin
from rushlight.engine.language.values import Value
from rushlight.engine.runtime.program import Call


def _coin_at(seed: Value, row: Value, column: Value, chance: Value) -> Value:
    words = [(each.to(U64) >> shift).to(U32) for each in (row, column, seed) for shift in (0, 32)]
    return coin(BOOL, philox(words[:4], words[4:])[0], chance)


def seeded(call: Call) -> Launch:
    """From a seed, the numbers of the rows and of the columns, and the chance of True."""
    return maps.elementwise(call, _coin_at, [*[dtypes.int64] * 3, dtypes.float32])
