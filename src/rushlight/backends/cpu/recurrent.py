"""Plans recurrent layers. However the work is cut, each element is summed in the same order."""

from __future__ import annotations

import math
from itertools import accumulate
from typing import Any

from rushlight.backends import Call
from rushlight.backends.cpu import threads
from rushlight.backends.cpu.launch import bind
from rushlight.compiler import jit
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.kernels.cells import Cell, Course
from rushlight.kernels.cpu import recurrent as kernels
from rushlight.kernels.cpu.tiles import Tile

_CACHED_BYTES = 16 << 20  # of a weight that stays in the last cache
_FEW_ROWS = 4
_NANOSECONDS_PER_BYTE = 0.0045  # of a multiply-add's operand
_SHARED_STEP_NANOSECONDS = 5000
_BLOCK_ROWS = 48


def step(call: Call, cell: Cell, back: bool) -> Launch:
    """One step of a cell, or of its gradient. The last operand has the state's shape."""
    state = call.operands[-1]
    kernel = (kernels.step_back if back else kernels.step, state.dtype.element, cell)
    nanoseconds = state.numel * cell.gates * 0.3
    return bind(call, kernel, state.shape[1:], items=state.shape[0], nanoseconds=nanoseconds)


def _round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def _tile(rows: int, lanes: int) -> Tile:
    roomy = jit.host().registers >= 32
    if rows <= 2:
        return Tile(rows, 8 if roomy else 4, lanes)
    height = min((6, 5, 4), key=lambda height: _round_up(rows, height))
    return Tile(height, 4 if roomy else 3 if height == 4 else 2, lanes)


def _packer(
    name: str, weight: Spec, tile: Tile, transposes: bool, gates: int
) -> tuple[Launch, Spec]:
    depth, columns = weight.shape[::-1] if transposes else weight.shape
    units = columns // gates
    panels = -(-_round_up(units, tile.lanes) * gates // tile.columns)
    packed = weight.fresh(shape=(panels, _round_up(depth, tile.lanes), tile.columns))
    kernel = (kernels.pack, weight.dtype.element, tile.vectors, transposes)
    call, sizes = Call(name, [packed], [weight]), (depth, units, gates)
    return bind(call, kernel, sizes, items=panels, nanoseconds=packed.nbytes / 30), packed


def _table(course: Course, back: bool, keeps: bool) -> list[int]:
    """Each step's start, rows and slot, in the order of work, with two empty steps at each end."""
    counts = course.counts
    steps = [
        (start, rows, start if keeps else number % 2 * counts[0])
        for number, (start, rows) in enumerate(
            zip(accumulate(counts, initial=0), counts, strict=False)
        )
    ]
    ordered = reversed(steps) if course.reverse != back else steps
    return [*[0] * 6, *(word for each in ordered for word in each), *[0] * 6]


def sequence(call: Call, course: Course, back: bool, keeps: bool) -> Launch:
    """All steps, in place. The last operands are the recurrent weight and the projection's."""
    *others, weight, projection = call.operands
    cell, batch, units, team = course.cell, course.counts[0], course.units, threads.count()
    type, projects = weight.dtype.element, bool(course.projection)
    lanes = jit.host().lanes(type)
    # Few rows leave the multipliers waiting for the weight.
    step_time = (
        weight.nbytes * (batch + 2) * _NANOSECONDS_PER_BYTE + batch * units * cell.gates * 0.3
    )
    # Threads that share the units must meet after every step, so they share rows if they can.
    few_rows = batch < team * (_FEW_ROWS if weight.nbytes < _CACHED_BYTES else 3 * _FEW_ROWS)
    splits = team > 1 and few_rows and step_time > _SHARED_STEP_NANOSECONDS and not projects
    stacks = _round_up(-(-batch // _BLOCK_ROWS), 1 if splits else team)
    height = -(-batch // stacks)
    tile = _tile(height, lanes)
    whole_panels = tile.columns // math.gcd(tile.vectors, 1 if back else cell.gates)  # in units
    span = _round_up(-(-units // team), whole_panels) if splits else _round_up(units, lanes)
    items = -(-batch // height) * -(-units // span)

    pack, packed = _packer(call.name, weight, tile, not back, 1 if back else cell.gates)
    pack_projection, packed_projection = (
        _packer(call.name, projection, tile, not back, 1) if projects else (None, projection)
    )
    # The first step forward, and the last one back, has no rows: it moves the initial state.
    steps = range(1 + back, len(course.counts) + 2 + back)
    run = bind(
        call._replace(operands=[*others, packed, packed_projection, int, int]),
        (kernels.backward if back else kernels.forward, type, tile, cell, projects),
        [
            units,
            course.projection or units,
            keeps,
            batch,
            height,
            span,
            *_table(course, back, keeps),
        ],
        items=items,
        nanoseconds=max(step_time, 8000) if splits else step_time * len(course.counts),
    )

    def launch(*tensors: Tensor) -> Any:
        *others, weight, projection = tensors
        others += pack(weight), pack_projection(projection) if pack_projection else projection
        if not splits:
            return run(*others, steps.start, steps.stop)
        for number in steps:
            run(*others, number, number + 1)
        return others[0]

    return launch
