"""Plans a cell's step, and how a sequence's rows and units are shared among threads."""

from __future__ import annotations

import math
from typing import Any

from rushlight.core.element_types import BF16
from rushlight.core.plans import Launch
from rushlight.core.tensor import Tensor
from rushlight.engine.cpu import threads
from rushlight.engine.cpu.conv.blocks import rounded
from rushlight.engine.cpu.launch import bind
from rushlight.engine.cpu.matmul.tiles import (
    Tile,
)
from rushlight.engine.cpu.recurrent.cells import step_back, step_kernel
from rushlight.engine.cpu.recurrent.packing import packer
from rushlight.engine.cpu.recurrent.sequences import Form, Sizes, backward, forward
from rushlight.engine.formulas.cells import Cell, Course
from rushlight.engine.language import jit
from rushlight.engine.runtime.program import Call
from rushlight.engine.runtime.tracing import composed

_CACHED_BYTES = 16 << 20  # of a weight that stays in the last cache
_STREAMED_BYTES = 3 << 20  # of one that is fetched a panel ahead
_FEW_ROWS = 4
_NANOSECONDS_PER_BYTE = 0.0045  # of a multiply-add's operand
_SHARED_STEP_NANOSECONDS = 5000
_BLOCK_ROWS = 48
_WEIGHT_ROWS = 4  # reading the weight costs a block as much as so many more rows


def step(call: Call, cell: Cell, back: bool) -> Launch:
    """One step of a cell, or of its gradient. The last operand has the state's shape."""
    state = call.operands[-1]
    kernel = (step_back if back else step_kernel, state.dtype.element, cell)
    nanoseconds = state.numel * cell.gates * 0.3
    return bind(call, kernel, state.shape[1:], items=state.shape[0], nanoseconds=nanoseconds)


def _tile(rows: int, lanes: int) -> Tile:
    roomy = jit.host().registers >= 32
    if rows <= 2:
        return Tile(rows, 8 if roomy else 4, lanes)
    # Each strip of rows reads the whole weight again, from the L2 cache at best.
    shapes = ((6, 4), (8, 2), (5, 4), (4, 4)) if roomy else ((6, 2), (5, 2), (4, 3))
    return Tile(*min(shapes, key=lambda shape: rounded(rows, shape[0])), lanes)


def _shared_block(
    batch: int, units: int, gates: int, lanes: int, team: int
) -> tuple[Tile, int, int]:
    """The tile, and an item's rows and units. Rows are cut too if there are too few panels."""
    stacks = -(-batch // _BLOCK_ROWS)
    tile = _tile(-(-batch // stacks), lanes)
    if team > 2 and (tile.vectors == 3 or units < team * tile.columns):
        tile = tile._replace(vectors=2)  # narrower panels share out evenly
    whole_panels = tile.columns // math.gcd(tile.vectors, gates)  # in units

    def cut(stacks: int, spans: int) -> tuple[int, int, int]:
        height = min(rounded(-(-batch // stacks), tile.rows), batch)
        span = rounded(-(-units // spans), whole_panels)
        turns = -(-(-(-batch // height) * -(-units // span)) // team)
        return turns * (height + _WEIGHT_ROWS) * span, height, span

    ways = [(stacks, team)]
    if team > 2:
        ways += [(stacks * more, max(team // (stacks * more), 1)) for more in (1, 2, 3, 4)]
    return tile, *min(cut(*way) for way in ways)[1:]


def sequence(call: Call, course: Course, back: bool, keeps: bool) -> Launch | None:
    """All steps, in place. None for 16-bit floats, unless they can be multiplied in whole pairs.

    The last operands are the recurrent weight, the projection's, and the row at which each step
    starts, followed by the number of all rows.
    """
    *others, weight, projection, starts = call.operands
    cell, batch, units, team = course.cell, course.batch, course.units, threads.count()
    type, projects = weight.dtype.element, bool(course.projection)
    lanes, has_pairs = jit.host().lanes(type), type is BF16 and jit.host().multiplies_pairs
    if type.kind == "h" and (not has_pairs or units % 2 or course.projection % 2):
        return None
    # Few rows leave the multipliers waiting for the weight.
    step_time = (
        weight.nbytes * (batch + 2) * _NANOSECONDS_PER_BYTE + batch * units * cell.gates * 0.3
    )
    # Threads that share the units must meet after every step, so they share rows if they can.
    few_rows = batch < team * (_FEW_ROWS if weight.nbytes < _CACHED_BYTES else 3 * _FEW_ROWS)
    splits = team > 1 and few_rows and step_time > _SHARED_STEP_NANOSECONDS and not projects
    if splits:
        tile, height, span = _shared_block(batch, units, 1 if back else cell.gates, lanes, team)
    else:
        height = -(-batch // rounded(-(-batch // _BLOCK_ROWS), team))
        tile, span = _tile(height, lanes), rounded(units, lanes)
    items = -(-batch // height) * -(-units // span)

    pack, packed = packer(call.name, weight, tile, not back, 1 if back else cell.gates)
    pack_projection, packed_projection = (
        packer(call.name, projection, tile, not back, 1) if projects else (None, projection)
    )
    # The first step forward, and the last one back, has no rows: it moves the initial state.
    first, last = back - 1, course.steps + back
    width, descends = course.projection or units, course.reverse != back
    streams = weight.nbytes > _STREAMED_BYTES and height > tile.rows
    run = bind(
        call._replace(operands=[*others, packed, packed_projection, starts, int, int]),
        (backward if back else forward, Form(type, tile, cell, projects, streams)),
        Sizes(units, width, keeps, batch, height, span, course.steps, descends),
        items=items,
        nanoseconds=max(step_time, 8000) if splits else step_time * course.steps,
    )

    def launch(*tensors: Tensor) -> Any:
        *others, weight, projection, starts = tensors
        others += pack(weight), pack_projection(projection) if pack_projection else projection
        if not splits:
            return run(*others, starts, first, last)
        for number in range(first, last):
            run(*others, starts, number, number + 1)
        return others[0]

    return composed(call, launch)
