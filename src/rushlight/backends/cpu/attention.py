"""Plans attention.

A call's operands end with the query, key and value, a mask and dropout's coins where `Problem` has
them, and two floats: the scale, and what dropout multiplies by. No size is zero. Features are
adjacent in memory, except that the tiled kernels take keys and values of any strides.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from rushlight.backends import Call
from rushlight.backends.cpu.launch import bind
from rushlight.backends.loops import Dim, grid
from rushlight.compiler import jit
from rushlight.compiler.types import Type
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec
from rushlight.kernels.attention import Problem
from rushlight.kernels.cpu import attention as kernels
from rushlight.kernels.cpu.tiles import FROM_ANYWHERE, FROM_COLUMNS, Tile

_FORWARD_KEYS, _BACKWARD_KEYS = 128, 64  # in a block; its panels stay in the L1 cache
_NANOSECONDS_PER_BYTE = 0.005  # of a multiply-add's operand


def _tile(type: Type, columns: int) -> Tile:
    """The tile that wastes least on this many columns, and then the widest."""
    machine = jit.host()
    lanes = machine.lanes(type)
    shapes = (
        [(4, 4), (8, 3), (8, 2), (8, 1)] if machine.registers >= 32 else [(4, 3), (6, 2), (8, 1)]
    )
    tiles = [Tile(*shape, lanes) for shape in shapes]
    return min(tiles, key=lambda t: -(-columns // t.columns) * max(t.vectors, 1.3))


def _form(call: Call, problem: Problem, tile: Tile) -> kernels.Form:
    mask, layout = call.operands[-3 - problem.drops] if problem.masked else None, ""
    if mask:
        down, along = mask.strides_for(problem.scores)[-2:]
        adjacent = FROM_COLUMNS if along == 1 or problem.keys == 1 else FROM_ANYWHERE
        layout = kernels.BY_KEY if not down or problem.queries == 1 else adjacent
    type = call.results[0].dtype.element
    return kernels.Form(
        type, tile, mask and mask.dtype.element, layout, problem.causal, problem.drops
    )


def _bind(
    call: Call,
    problem: Problem,
    kernel: tuple[object, ...],
    block: int,
    parts: int,
    cost: float,
    apart: Sequence[int] = (),
) -> Launch:
    """Each head is `parts` items. The results `apart` have a first dimension for the parts."""
    specs: list[Spec] = [*call.results, *call.operands[:-2]]
    key = len(specs) - 2 - problem.masked - problem.drops
    rank = len(problem.batch) + 2
    table = [
        [0] * (rank - spec.ndim)
        + [s * (n > 1) for n, s in zip(spec.shape, spec.strides, strict=True)]
        for spec in specs
    ]
    part_strides = [row.pop(0) if at in apart and parts > 1 else 0 for at, row in enumerate(table)]
    dims = [Dim(size, (*(row[dim] for row in table), 0)) for dim, size in enumerate(problem.batch)]
    if (group := problem.group) > 1:  # so many adjacent heads share a key and a value
        heads = dims.pop()
        strides = [*enumerate(heads.strides)]
        shared = (key, key + 1)
        dims.append(
            Dim(heads.size // group, tuple(s if at in shared else s * group for at, s in strides))
        )
        dims.append(Dim(group, tuple(0 if at in shared else s for at, s in strides)))
    dims.append(Dim(parts, (*part_strides, 1)))
    sizes = [stride for row in table for stride in row[-2:]]
    sizes += [problem.queries, problem.keys, problem.depth, problem.width, block, parts]
    work = (
        math.prod(problem.scores) * (problem.depth + problem.width + 24) * specs[0].dtype.itemsize
    )
    items = math.prod(dim.size for dim in dims)
    nanoseconds = cost * (work * _NANOSECONDS_PER_BYTE + 150 * items)
    return bind(call, kernel, [*sizes, *grid(dims)], items=items, nanoseconds=nanoseconds)


def forward(call: Call, problem: Problem) -> Launch:
    """Gives the result, and a table `[*batch, 2, queries]` for `backward`."""
    tile = _tile(call.results[0].dtype.element, problem.queries)
    kernel = (kernels.forward, _form(call, problem, tile))
    parts = -(-problem.queries // tile.columns)
    return _bind(
        call, problem, kernel, _FORWARD_KEYS, parts, parts * tile.columns / problem.queries
    )


def decode(call: Call, problem: Problem) -> Launch:
    """Gives the result alone, for few queries without causality or dropout, in any float dtype."""
    lanes = jit.host().lanes(call.results[0].dtype.element)
    vectors = min(1 << ((problem.width - 1) // lanes).bit_length(), 8)
    form = _form(call, problem, Tile(1, vectors, lanes))
    return _bind(call, problem, (kernels.decode, form), 0, problem.queries, 5)


def backward(call: Call, problem: Problem, parts: int) -> Launch:
    """From the gradient, the result and the table: the gradients of query, key, value and mask.

    Each has the whole batch; the key's and the value's are to be summed over `parts` as well.
    """
    type = call.results[0].dtype.element
    form = _form(call, problem, _tile(type, problem.queries))
    tiles = _tile(type, problem.depth), _tile(type, problem.width)
    kernel = (kernels.backward, form, *tiles, len(call.results) > 3)
    return _bind(call, problem, kernel, _BACKWARD_KEYS, parts, 3, apart=(1, 2))
