"""Folds many bytes into a few that have the same CRC, by multiplying without carries."""

from __future__ import annotations

from rushlight.core.element_types import ADDRESS, I64
from rushlight.engine.language.builder import target
from rushlight.engine.language.control import define, finish, loop
from rushlight.engine.language.memory import Pointer, Variable
from rushlight.engine.language.values import carryless_product, constants, pack

BLOCK = 256  # bytes


def fold(low_factor: int, high_factor: int) -> None:
    """Takes the block to write, the data, its number of blocks, and bits to flip in its first word.

    The factors move the low and the high word of a pair forward by one block.
    """
    out, data, blocks, flipped = define(None, ADDRESS, ADDRESS, I64, I64)
    lanes = target().carryless_bytes // 8
    words, places = Pointer(I64, data), range(0, BLOCK // 8, lanes)
    factors = constants(I64, [low_factor, high_factor] * (lanes // 2))
    sums = [Variable((words + place).load(lanes)) for place in places]
    sums[0].value ^= pack([flipped, *[flipped.like(0)] * (lanes - 1)])
    for block in loop(1, blocks):
        for place, total in zip(places, sums, strict=True):
            low, high = (carryless_product(total.value, factors, word) for word in (0, 1))
            total.value = low ^ high ^ (words + block * (BLOCK // 8) + place).load(lanes)
    for place, total in zip(places, sums, strict=True):
        (Pointer(I64, out) + place).store(total.value)
    finish()
