"""Lays a recurrent weight out in panels, once for all the steps of a sequence."""

from __future__ import annotations

from collections import namedtuple

from rushlight.core.dtypes import widened
from rushlight.core.element_types import BF16, Type
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec
from rushlight.engine.cpu.conv.blocks import rounded
from rushlight.engine.cpu.launch import bind
from rushlight.engine.cpu.matmul.factors import packed_type
from rushlight.engine.cpu.matmul.tiles import (
    FROM_COLUMNS,
    FROM_ROWS,
    Matrix,
    Tile,
    pack_panel,
)
from rushlight.engine.cpu.task import Task
from rushlight.engine.language.builder import target
from rushlight.engine.language.control import loop
from rushlight.engine.language.values import Value, index, smaller
from rushlight.engine.runtime.program import Call

_SLAB = 256  # of the depth; whole vectors, also of pairs
PackSizes = namedtuple("PackSizes", "depth units gates")


def pack(task: Task, type: Type, vectors: int, transposes: bool) -> None:
    """An item is a slab of a panel of a product's right operand: the weight, or its transpose.

    The gates take turns a vector at a time, so that a run of panels completes some units.
    """
    packed, weight = task.pointer(packed_type(type)), task.pointer(type)
    sizes = task.read(PackSizes)
    lanes = target().lanes(type)
    tile, pairs, slabs = Tile(1, vectors, lanes), type is BF16, (sizes.depth + (_SLAB - 1)) // _SLAB
    lines = padded(sizes.depth >> pairs, lanes)
    for item in task.items():
        number, top = item // slabs, item % slabs * _SLAB
        panel = packed + (number * lines + (top >> pairs)) * tile.columns
        depth, left = smaller(sizes.depth - top, _SLAB), number * tile.columns
        if not transposes:
            source = Matrix(weight, sizes.units, index(1)).at(top, left)
            pack_panel(FROM_ROWS, tile, panel, source, depth, sizes.units - left)
            continue
        for vector in loop(vectors):
            turn = number * vectors + vector
            first, gate = turn // sizes.gates * lanes, turn % sizes.gates
            source = Matrix(weight, index(1), sizes.depth).at(top, gate * sizes.units + first)
            shape = depth, sizes.units - first, index(tile.columns)
            pack_panel(FROM_COLUMNS, Tile(1, 1, lanes), panel + vector * lanes, source, *shape)


def padded(depth: Value, lanes: int) -> Value:
    return (depth + (lanes - 1)) & -lanes


def packer(
    name: str, weight: Spec, tile: Tile, transposes: bool, gates: int
) -> tuple[Launch, Spec]:
    depth, columns = weight.shape[::-1] if transposes else weight.shape
    units = columns // gates
    panels = -(-rounded(units, tile.lanes) * gates // tile.columns)
    lines = rounded(depth // 2 if weight.dtype.element is BF16 else depth, tile.lanes)
    packed = weight.fresh(widened(weight.dtype), (panels, lines, tile.columns))  # a pair is as wide
    kernel = (pack, weight.dtype.element, tile.vectors, transposes)
    call, sizes = Call(name, [packed], [weight]), PackSizes(depth, units, gates)
    return bind(
        call, kernel, sizes, items=panels * -(-depth // _SLAB), nanoseconds=packed.nbytes / 30
    ), packed
