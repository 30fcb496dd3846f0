"""Plans attention's kernels; `job.py` says what their operands are."""

from __future__ import annotations

import math
from collections.abc import Sequence

from rushlight.core.dtypes import widened
from rushlight.core.element_types import BF16, Type
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec
from rushlight.engine.cpu import threads
from rushlight.engine.cpu.attention.backward import backward_kernel
from rushlight.engine.cpu.attention.decoding import decode_kernel, merge_kernel
from rushlight.engine.cpu.attention.forward import forward_kernel
from rushlight.engine.cpu.attention.job import BY_KEY, Form, Sizes
from rushlight.engine.cpu.launch import bind
from rushlight.engine.cpu.matmul.tiles import (
    FROM_ANYWHERE,
    FROM_COLUMNS,
    Tile,
)
from rushlight.engine.formulas.attention import Problem
from rushlight.engine.language import jit
from rushlight.engine.planning.loops import Dim
from rushlight.engine.planning.sharing import MANY_THREADS, parts_for_many
from rushlight.engine.runtime.program import Call
from rushlight.engine.runtime.tracing import composed

_FORWARD_KEYS, _BACKWARD_KEYS = 128, 96  # in a block
_NANOSECONDS_PER_BYTE = 0.005  # of a multiply-add's operand
_SPLIT_KEYS = 1024  # fewer do not repay a second launch
_ITEMS_A_THREAD = 4


def _tile(type: Type, columns: int) -> Tile:
    """The tile that wastes least on this many columns, and then the widest."""
    machine = jit.host()
    lanes = machine.lanes(type)
    shapes = (
        [(4, 4), (8, 3), (8, 2), (8, 1)] if machine.registers >= 32 else [(4, 3), (6, 2), (8, 1)]
    )
    tiles = [Tile(*shape, lanes) for shape in shapes]
    return min(tiles, key=lambda t: -(-columns // t.columns) * max(t.vectors, 1.3))


def _form(call: Call, problem: Problem, tile: Tile) -> Form:
    mask, layout = call.operands[-3 - problem.drops] if problem.masked else None, ""
    if mask:
        down, along = mask.strides_for(problem.scores)[-2:]
        adjacent = FROM_COLUMNS if along == 1 or problem.keys == 1 else FROM_ANYWHERE
        layout = BY_KEY if not down or problem.queries == 1 else adjacent
    type = call.results[0].dtype.element
    return Form(type, tile, mask and mask.dtype.element, layout, problem.causal, problem.drops)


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
    sizes += Sizes(problem.queries, problem.keys, problem.depth, problem.width, block, parts)
    work = (
        math.prod(problem.scores) * (problem.depth + problem.width + 24) * specs[0].dtype.itemsize
    )
    items = math.prod(dim.size for dim in dims)
    nanoseconds = cost * (work * _NANOSECONDS_PER_BYTE + 150 * items)
    return bind(call, kernel, sizes, loops=dims, nanoseconds=nanoseconds)


def forward(call: Call, problem: Problem) -> Launch | None:
    """Gives the result, and a table `[*batch, 2, queries]` for `backward`.

    16-bit operands must have adjacent features. It is None unless they make whole bfloat16 pairs.
    """
    type = call.results[0].dtype.element
    has_pairs = type is BF16 and jit.host().multiplies_pairs
    if type.kind == "h" and (not has_pairs or problem.depth % 2 or problem.width % 2):
        return None
    tile = _tile(type, problem.queries)
    kernel = (forward_kernel, _form(call, problem, tile))
    # Each part of a head copies its keys and values, so few are better.
    blocks, team = -(-problem.queries // tile.columns), threads.count()
    parts = min(blocks, -(-_ITEMS_A_THREAD * team // math.prod(problem.batch))) if team > 1 else 1
    cost = blocks * tile.columns / problem.queries
    return _bind(call, problem, kernel, _FORWARD_KEYS, parts, cost)


def decode(call: Call, problem: Problem) -> Launch:
    """Gives the result alone, for few queries without causality or dropout, in any float dtype."""
    lanes = jit.host().lanes(call.results[0].dtype.element)
    vectors = min(1 << ((problem.width - 1) // lanes).bit_length(), 8)
    form = _form(call, problem, Tile(1, vectors, lanes))
    rows = math.prod(problem.batch) * problem.queries
    is_long = rows <= 2 * MANY_THREADS and problem.keys >= _SPLIT_KEYS
    if not is_long or (blocks := parts_for_many(rows)) == 1:
        return _bind(call, problem, (decode_kernel, form, False), problem.keys, problem.queries, 5)

    # Too few queries for many threads, so the keys are shared out too.
    (result,) = call.results
    parts, pitch = problem.queries * blocks, problem.width + 2
    partial = result.fresh(widened(result.dtype), (*problem.batch, parts, pitch))
    kernel, longest = (decode_kernel, form, True), problem.keys // blocks + 1
    by_blocks = _bind(call._replace(results=[partial]), problem, kernel, longest, parts, 5)
    strides = zip(result.strides, (*partial.strides[:-2], blocks * pitch), strict=False)
    merge = bind(
        Call(call.name, [result], [partial]),
        (merge_kernel, form.type),
        [blocks, problem.width],
        loops=[*map(Dim, result.shape[:-1], strides)],
    )
    return composed(call, lambda *operands: merge(by_blocks(*operands)))


def backward(call: Call, problem: Problem, parts: int) -> Launch:
    """From the gradient, the result and the table: the gradients of query, key, value and mask.

    Each has the whole batch; the key's and the value's are to be summed over `parts` as well.
    All but the query's are float32 or wider.
    """
    type = call.results[0].dtype.element
    form = _form(call, problem, _tile(type, problem.queries))
    tiles = _tile(type, problem.depth), _tile(type, problem.width)
    kernel = (backward_kernel, form, tiles, len(call.results) > 3)
    return _bind(call, problem, kernel, _BACKWARD_KEYS, parts, 3, apart=(1, 2))
