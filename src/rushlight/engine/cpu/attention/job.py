"""What every attention kernel reads from its task.

A call's operands end with the query, key and value, a mask and dropout's coins where `Problem` has
them, and two floats: the scale, and what dropout multiplies by. No size is zero. Features are
adjacent in memory, except that the tiled kernels take keys and values of any strides.
"""

from __future__ import annotations

import math
from collections import namedtuple
from collections.abc import Iterator
from typing import NamedTuple

from rushlight.core.element_types import BOOL, U8, Type
from rushlight.engine.cpu.matmul.tiles import (
    Matrix,
    Tile,
)
from rushlight.engine.cpu.task import Task
from rushlight.engine.language.values import (
    Value,
    select,
)

BY_KEY = "by key"  # a mask that is the same for every query
Sizes = namedtuple("Sizes", "queries keys depth width block parts")


class Form(NamedTuple):
    """What a kernel is specialised on."""

    type: Type
    tile: Tile
    mask: Type | None
    mask_layout: str
    causal: bool
    drops: bool

    @property
    def operands(self) -> list[Type]:
        """Query, key, value; then the mask and dropout's coins, where there are any."""
        mask = [] if self.mask is None else [U8 if self.mask is BOOL else self.mask]
        return [self.type] * 3 + mask + [U8] * self.drops


def finite(peak: Value) -> Value:
    """What to subtract from scores. A query that sees nothing has no peak."""
    return select(peak == -math.inf, 0, peak)


def inverse_of(total: Value) -> Value:
    return select(total == 0, 0, 1 / total)


class Job:
    """The tensors, which are stacks of matrices, and the sizes."""

    def __init__(self, task: Task, types: list[Type]) -> None:
        self.task = task
        starts = [task.pointer(type) for type in types]
        self.scale, self.boost = (task.number(float).to(types[0].widened) for _ in range(2))
        self._matrices = [Matrix(start, *task.sizes(2)) for start in starts]
        self.sizes = task.read(Sizes)
        self._heads = task.grid(len(types) + 1)

    def items(self) -> Iterator[tuple[list[Matrix], Value]]:
        """One head's matrices, and which part of its queries to work on."""
        for item in self.task.items():
            *offsets, part = self._heads.offsets(item)
            yield [*map(Matrix.shifted, self._matrices, offsets)], part
