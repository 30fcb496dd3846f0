"""How a product's kernel reads its matrices, and which block of them is an item."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Iterator

from rushlight.core.element_types import Type
from rushlight.engine.cpu.epilogue import Finished
from rushlight.engine.cpu.matmul.factors import pointer_to
from rushlight.engine.cpu.matmul.tiles import (
    Matrix,
)
from rushlight.engine.cpu.task import Task
from rushlight.engine.language.control import when
from rushlight.engine.language.memory import Pointer
from rushlight.engine.language.values import Value, smaller

Sizes = namedtuple("Sizes", "rows columns depth")


def read_matrices(task: Task, *types: Type) -> list[Matrix]:
    starts = [pointer_to(type, task.pointer(type).address) for type in types]
    return [Matrix(start, *task.sizes(2)) for start in starts]


def work_space(task: Task, type: Type, count: Value) -> Pointer:
    return pointer_to(type, task.scratch(type, count).address)


class Product:
    """An item is a block of rows and columns of one matrix of `left @ right + bias`.

    A deep product is cut along the depth too, into matrices that are added up afterwards.
    """

    def __init__(self, task: Task, type: Type, result: Type) -> None:
        self.task, self.finished = task, Finished(task)
        self.matrices = read_matrices(task, result, type, type, type)
        self.is_biased: Value = self.matrices[3].start.address != 0
        self.sizes, self.block = task.read(Sizes), task.read(Sizes)
        self.blocks = task.grid(7)

    def items(self) -> Iterator[tuple[list[Matrix], Value, Value]]:
        """Each block's matrices, height and width; it sets `depth` and `has_bias`."""
        for item in self.task.items():
            offsets = self.blocks.offsets(item)
            ends = zip(self.block, self.sizes, offsets[4:], strict=True)
            rows, columns, self.depth = (smaller(most, size - first) for most, size, first in ends)
            self.has_bias = self.is_biased & (offsets[-1] == 0)
            matrices = [*map(Matrix.shifted, self.matrices, offsets)]
            yield matrices, rows, columns
            # Reporting each tile would be slower: its runs are too short to be prefetched.
            with when(self.finished.is_wanted):
                self.finished.report(matrices[0].start, rows, matrices[0].down, columns)
