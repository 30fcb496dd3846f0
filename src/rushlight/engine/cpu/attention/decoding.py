"""Attention for very few queries, as in a step of generation."""

from __future__ import annotations

import math

from rushlight.core.element_types import BOOL, Type
from rushlight.engine.cpu.attention.job import Form, Job, finite, inverse_of
from rushlight.engine.cpu.matmul.tiles import (
    Matrix,
    counts,
)
from rushlight.engine.cpu.task import Task
from rushlight.engine.formulas.exponentials import decay
from rushlight.engine.language.builder import target
from rushlight.engine.language.control import loop, vectors
from rushlight.engine.language.memory import Pointer, Variable, first_lanes
from rushlight.engine.language.values import (
    Value,
    constant,
    fma,
    fold,
    larger,
    select,
    shuffle,
    smaller,
)


def _sums(partial: list[Value]) -> Value:
    """The vector of each of a square block's rows' sums."""
    while len(partial) > 1:
        lanes, half = partial[0].lanes, len(partial) // 2
        low = [lanes + lane - half if lane & half else lane for lane in range(lanes)]
        high = [lanes + lane if lane & half else lane + half for lane in range(lanes)]
        pairs = zip(partial[:half], partial[half:], strict=True)
        partial = [shuffle(a, low, b) + shuffle(a, high, b) for a, b in pairs]
    return partial[0]


def _score_one(
    job: Job, form: Form, scores: Pointer, operands: list[Matrix], row: Value, keys: Value
) -> Value:
    """One query's scores, padded with -inf to whole vectors. Returns their peak."""
    type, lanes = scores.type, form.tile.lanes
    query, key = operands[0].row(row), operands[1]
    peak = Variable(constant(type, -math.inf, lanes))
    for top in loop(0, keys, lanes):
        lines = [key.row(smaller(top + lane, keys - 1)) for lane in range(lanes)]
        dots = [Variable(constant(type, 0, lanes)) for _ in lines]
        for at, count in vectors(job.sizes.depth, lanes):
            factor = (query + at).load(lanes, count).widen()
            for line, dot in zip(lines, dots, strict=True):
                dot.value = fma(factor, (line + at).load(lanes, count).widen(), dot.value)
        values, rest = _sums([dot.value for dot in dots]) * job.scale, keys - top
        if form.mask:
            mask = (operands[3].row(row) + top).load(lanes, rest)
            hidden = values.like(-math.inf)
            values += select(mask == 0, hidden, 0) if form.mask is BOOL else mask.to(type)
        values = select(first_lanes(rest, lanes), values, -math.inf)
        (scores + top).store(values)
        peak.value = larger(values, peak.value)
    return fold(peak.value, larger)


def decode_kernel(task: Task, form: Form, splits: bool) -> None:
    """An item is one query, with lanes along the features. Nothing is kept for a gradient.

    If it `splits`, an item takes one block of the keys, and its row ends with their peak and sum.
    """
    tile, type = form.tile, form.type.widened
    job, lanes = Job(task, [type if splits else form.type, *form.operands]), target().lanes(type)
    weights = task.scratch(type, job.sizes.block + lanes)
    for (result, *operands), part in job.items():
        row, keys = part, job.sizes.keys
        if splits:
            blocks = job.sizes.parts // job.sizes.queries
            row, top = part // blocks, keys * (part % blocks) // blocks
            keys = keys * (part % blocks + 1) // blocks - top
            operands[1:3] = [each.at(top, 0) for each in operands[1:3]]
            operands[3:] = [mask.at(0, top) for mask in operands[3:]]
        peak = _score_one(job, form, weights, operands, row, keys)
        level, total = finite(peak), Variable(constant(type, 0, lanes))
        for at in loop(0, keys, lanes):
            shares = decay((weights + at).load(lanes) - level)
            (weights + at).store(shares)
            total.value += shares
        line, whole = result.row(part), fold(total.value, Value.__add__)
        inverse = whole.like(1) if splits else inverse_of(whole)
        if splits:
            line[job.sizes.width], line[job.sizes.width + 1] = peak, whole
        for column in loop(0, job.sizes.width, tile.columns):
            for limits in counts(job.sizes.width - column, tile):
                sums = [Variable(constant(type, 0, lanes)) for _ in limits]
                for key in loop(keys):
                    values, weight = operands[2].row(key) + column, weights[key]
                    for vector, (each, count) in enumerate(zip(sums, limits, strict=True)):
                        features = (values + vector * lanes).load(lanes, count).widen()
                        each.value = fma(weight, features, each.value)
                for vector, (each, count) in enumerate(zip(sums, limits, strict=True)):
                    (line + (column + vector * lanes)).store(each.value * inverse, count)


def merge_kernel(task: Task, stored: Type) -> None:
    """An item is one query. It weighs the rows that `decode_kernel` left for its blocks of keys."""
    type, lanes = stored.widened, target().lanes(stored)
    result, rows = task.pointer(stored), task.pointer(type)
    (blocks, width), queries = task.sizes(2), task.grid(2)
    fades = task.scratch(type, blocks)
    for item in task.items():
        in_result, in_rows = queries.offsets(item)
        first, pitch = rows + in_rows, width + 2
        peak, total = Variable(constant(type, -math.inf)), Variable(constant(type, 0))
        for block in loop(blocks):
            peak.value = larger(first[block * pitch + width], peak.value)
        for block in loop(blocks):
            fades[block] = fade = decay(first[block * pitch + width] - finite(peak.value))
            total.value = fma(first[block * pitch + width + 1], fade, total.value)
        for at, count in vectors(width, lanes):
            mixed = Variable(constant(type, 0, lanes))
            for block in loop(blocks):
                features = (first + (block * pitch + at)).load(lanes, count)
                mixed.value = fma(features, fades[block], mixed.value)
            (result + (in_result + at)).store(mixed.value * inverse_of(total.value), count)
