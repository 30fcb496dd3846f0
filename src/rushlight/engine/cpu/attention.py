"""Attention, a block of queries against a block of keys at a time.

Scores are held transposed, a key a row and a query a lane. So softmax needs no sums across lanes,
and keys and values are only ever left operands of the register tile, which reads them in place.

A call's operands end with the query, key and value, a mask and dropout's coins where `Problem` has
them, and two floats: the scale, and what dropout multiplies by. No size is zero. Features are
adjacent in memory, except that the tiled kernels take keys and values of any strides.

bfloat16 is multiplied in pairs and summed in float32. As in PyTorch's fused kernel, the softmax's
weights and their gradients are rounded where they become factors.
"""

from __future__ import annotations

import math
from collections import namedtuple
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rushlight.core.dtypes import widened
from rushlight.core.element_types import BF16, BF16_PAIR, BOOL, I32, U8, Type
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec
from rushlight.engine.cpu.launch import bind
from rushlight.engine.cpu.matmul.factors import Sum, packed_type, paired, rounded_sum
from rushlight.engine.cpu.matmul.tiles import (
    FROM_ANYWHERE,
    FROM_COLUMNS,
    FROM_ROWS,
    Matrix,
    Tile,
    counts,
    multiply,
    pack_panel,
)
from rushlight.engine.cpu.task import Task
from rushlight.engine.formulas.attention import Problem
from rushlight.engine.formulas.exponentials import decay
from rushlight.engine.formulas.lanes import any_lane, narrowed
from rushlight.engine.language import jit
from rushlight.engine.language.builder import target
from rushlight.engine.language.control import loop, vectors, when
from rushlight.engine.language.memory import Index, Pointer, Variable, first_lanes
from rushlight.engine.language.values import (
    Value,
    constant,
    fma,
    fold,
    index,
    iota,
    larger,
    select,
    shuffle,
    smaller,
    transpose,
)
from rushlight.engine.planning.loops import Dim
from rushlight.engine.planning.sharing import MANY_THREADS, parts_for_many
from rushlight.engine.runtime.program import Call
from rushlight.engine.runtime.tracing import composed

BY_KEY = "by key"  # a mask that is the same for every query
_FORWARD_KEYS, _BACKWARD_KEYS = 128, 64  # in a block; its panels stay in the L1 cache
_NANOSECONDS_PER_BYTE = 0.005  # of a multiply-add's operand
_SPLIT_KEYS = 1024  # fewer do not repay a second launch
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


def _finite(peak: Value) -> Value:
    """What to subtract from scores. A query that sees nothing has no peak."""
    return select(peak == -math.inf, 0, peak)


def _inverse(total: Value) -> Value:
    return select(total == 0, 0, 1 / total)


def _lines(type: Type, terms: Value) -> Value:
    """The rows of a panel that hold so many terms of a sum."""
    return (terms + 1) >> 1 if type is BF16_PAIR else terms


class _Panel:
    """Scratch rows, each as wide as a tile. There are spare rows for whole tiles and transposes."""

    def __init__(self, task: Task, type: Type, tile: Tile, rows: Value) -> None:
        self.tile = tile
        self.start = task.scratch(type, (rows + tile.lanes + tile.rows) * tile.columns)
        self.matrix = Matrix(self.start, index(tile.columns), index(1))

    def _places(self, row: Index) -> list[Pointer]:
        line = self.matrix.row(row)
        return [line + vector * self.tile.lanes for vector in range(self.tile.vectors)]

    def __getitem__(self, row: Index) -> list[Value]:
        return [place.load(self.tile.lanes) for place in self._places(row)]

    def __setitem__(self, row: Index, values: list[Value]) -> None:
        for place, value in zip(self._places(row), values, strict=True):
            place.store(value)

    def fill(self, row: Index, value: Value) -> None:
        self[row] = [value.broadcast(self.tile.lanes)] * self.tile.vectors

    def clear(self, rows: Value) -> None:
        for row in loop(rows):
            self.fill(row, constant(self.start.type, 0))

    def scale(self, rows: Value, factor: Value) -> None:
        for row in loop(rows):
            self[row] = [each * factor for each in self[row]]

    def read(self, source: Matrix, rows: Value, queries: Value, how: str = FROM_COLUMNS) -> None:
        """Become the transpose of `source`, which has a query a row."""
        pack_panel(how, self.tile, self.start, source.flipped(), rows, queries)

    def write(self, result: Matrix, rows: Value, queries: Value) -> None:
        """The reverse of `read`."""
        lanes = self.tile.lanes
        for first in loop(0, queries, lanes):
            for top in loop(0, rows, lanes):
                block = [self.matrix.at(top + at, first).start.load(lanes) for at in range(lanes)]
                lines = transpose(block)
                for (count,) in counts(rows - top, self.tile._replace(vectors=1)):
                    for lane in reversed(range(lanes)):  # spare lanes land on the last query first
                        line = result.row(smaller(first + lane, queries - 1))
                        (line + top).store(narrowed(lines[lane], line.type), count)

    def times(self, left: Matrix, rows: Value, depth: Value) -> Iterator[tuple[Value, list[Value]]]:
        """Each row of `left @ self`, with its number. Spare rows repeat the last."""
        lines = _lines(self.start.type, depth)
        for top in loop(0, rows, self.tile.rows):
            sums = multiply(self.tile, left.at(top, 0), self.matrix, rows - top, lines)
            for row, values in enumerate(sums):
                yield top + row, values


class _Mixer:
    """For each query, sums a block of keys or values, weighted by a panel that has a key a row."""

    def __init__(self, job: _Job, form: Form, width: Value) -> None:
        self._width, self._is_paired = width, form.type is BF16
        if self._is_paired:
            self._tile, lines = Tile(1, 2, form.tile.lanes), _lines(BF16_PAIR, job.sizes.block)
            self._pitch = (width + (self._tile.columns - 1)) & -self._tile.columns
            self._features = job.task.scratch(BF16_PAIR, lines * self._pitch)
            self._weights = _Panel(job.task, BF16_PAIR, form.tile, lines)

    def rows(
        self, source: Matrix, weights: _Panel, keys: Value
    ) -> Iterator[tuple[Value, list[Value]]]:
        """Each feature's sums, with its number."""
        if not self._is_paired:
            return weights.times(source.flipped(), self._width, keys)
        for at in loop(0, self._width, self._tile.columns):
            shape = keys, self._width - at, self._pitch
            pack_panel(FROM_ROWS, self._tile, self._features + at, source.at(0, at), *shape)
        weights.fill(keys, constant(weights.start.type, 0))  # the partner of an odd last key
        for key in loop(0, keys, 2):
            self._weights[key >> 1] = [*map(paired, weights[key], weights[key + 1])]
        return self._weights.times(Matrix(self._features, index(1), self._pitch), self._width, keys)


class _Job:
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


class _Scores:
    """Computes masked scores, for both passes."""

    def __init__(self, job: _Job, form: Form) -> None:
        self.job, self.form = job, form
        self._query = self.factor(job.sizes.depth)
        self._mask = self.panel(job.sizes.block) if form.mask else self._query
        self._coins = self.panel(job.sizes.block) if form.drops else self._query

    def panel(self, rows: Value) -> _Panel:
        return _Panel(self.job.task, self.form.type.widened, self.form.tile, rows)

    def factor(self, rows: Value) -> _Panel:
        """A panel for an operand as it is."""
        return _Panel(self.job.task, packed_type(self.form.type), self.form.tile, rows)

    def begin(self, operands: list[Matrix], first: Value) -> Value:
        """Take up the block of queries from `first`, and return how many it has."""
        job = self.job
        self._operands, self._first = operands, first
        self._count = smaller(job.sizes.queries - first, self.form.tile.columns)
        self._query.read(operands[0].at(first, 0), job.sizes.depth, self._count)
        if self.form.type is not BF16:  # which would be rounded again
            self._query.scale(job.sizes.depth, job.scale)
        return self._count

    def _read_mask(self, top: Value, keys: Value) -> Value:
        """Fill the panel with what is added to the scores. Returns whether any key is seen."""
        form, mask = self.form, self._operands[3].at(self._first, top)
        if form.mask_layout != BY_KEY:
            self._mask.read(mask, keys, self._count, form.mask_layout)
        highest = [Variable(self.vector(-math.inf)) for _ in range(form.tile.vectors)]
        for key in loop(keys):
            if form.mask_layout == BY_KEY:
                self._mask.fill(key, mask.at(0, key).start.load())
            if form.mask is BOOL:
                hidden = self.vector(-math.inf)
                self._mask[key] = [select(each == 0, hidden, 0) for each in self._mask[key]]
            for seen, each in zip(highest, self._mask[key], strict=True):
                seen.value = select(each != -math.inf, each, seen.value)
        return any_lane(sum((seen.value != -math.inf for seen in highest), constant(BOOL, 0)))

    def vector(self, number: float) -> Value:
        return constant(self.form.type.widened, number, self.form.tile.lanes)

    def blocks(self, skips: bool = True) -> Iterator[tuple[Value, Value]]:
        """The first key and the length of each block that any of the queries sees."""
        job, form = self.job, self.form
        end = job.sizes.keys
        end = smaller(end, self._first + self._count) if form.causal and skips else end
        for top in loop(0, end, job.sizes.block):
            keys = smaller(end - top, job.sizes.block)
            seen = self._read_mask(top, keys) if form.mask else constant(BOOL, 1)
            with when(seen | (not skips)):
                if form.drops:
                    self._coins.read(self._operands[-1].at(self._first, top), keys, self._count)
                yield top, keys

    def rows(self, top: Value, keys: Value) -> Iterator[tuple[Value, list[Value]]]:
        """Each key's scores. Rows past the block's end repeat its last."""
        form, lanes, depth = self.form, self.form.tile.lanes, self.job.sizes.depth
        for row, scores in self._query.times(self._operands[1].at(top, 0), keys, depth):
            key = smaller(row, keys - 1)
            if form.type is BF16:
                scores = [each * self.job.scale for each in scores]
            if form.mask:
                scores = [a + b for a, b in zip(scores, self._mask[key], strict=True)]
            if form.causal:
                ahead = (top + key - self._first).to(I32)
                scores = [
                    select(iota(I32, lanes) + vector * lanes < ahead, -math.inf, each)
                    for vector, each in enumerate(scores)
                ]
            yield row, scores

    def dropped(self, row: Value, values: list[Value]) -> list[Value]:
        if not self.form.drops:
            return values
        return [a * (b * self.job.boost) for a, b in zip(values, self._coins[row], strict=True)]


def _statistics(
    table: Matrix, tile: Tile, first: Value, count: Value, which: int
) -> Iterator[tuple[Pointer, Value]]:
    """Where a block's peaks (0) or inverse sums (1) are kept, a vector at a time."""
    for at in range(0, tile.columns, tile.lanes):
        yield table.row(which) + (first + at), count - at


def forward_kernel(task: Task, form: Form) -> None:
    """An item is a block of queries. It gives the result, and the statistics of its softmax."""
    job, tile = _Job(task, [form.type, form.type.widened, *form.operands]), form.tile
    scores, sizes = _Scores(job, form), job.sizes
    weights, mixed = scores.panel(sizes.block), scores.panel(sizes.width)
    mixer = _Mixer(job, form, sizes.width)
    for (result, table, *operands), part in job.items():
        # Long and short blocks alternate, so that causal chunks are about equal.
        first = select(part % 2 == 0, part // 2, sizes.parts - 1 - part // 2) * tile.columns
        count = scores.begin(operands, first)
        peaks = [Variable(scores.vector(-math.inf)) for _ in range(tile.vectors)]
        totals = [Variable(scores.vector(0)) for _ in peaks]
        mixed.clear(sizes.width)
        for top, keys in scores.blocks():
            earlier = [peak.value for peak in peaks]
            for row, values in scores.rows(top, keys):
                weights[row] = values
                for peak, each in zip(peaks, values, strict=True):
                    peak.value = larger(each, peak.value)
            levels = [_finite(peak.value) for peak in peaks]
            fades = [decay(a - b) for a, b in zip(earlier, levels, strict=True)]
            sums = [Variable(scores.vector(0)) for _ in peaks]
            for row in loop(keys):
                values = [decay(a - b) for a, b in zip(weights[row], levels, strict=True)]
                weights[row] = scores.dropped(row, values)
                for total, each in zip(sums, values, strict=True):
                    total.value += each
            for total, fade, added in zip(totals, fades, sums, strict=True):
                total.value = fma(total.value, fade, added.value)
            for row, values in mixer.rows(operands[2].at(top, 0), weights, keys):
                mixed[row] = list(map(fma, mixed[row], fades, values))
        inverses = [_inverse(total.value) for total in totals]
        for row in loop(sizes.width):
            mixed[row] = [a * b for a, b in zip(mixed[row], inverses, strict=True)]
        mixed.write(result.at(first, 0), sizes.width, count)
        for which, values in enumerate([[_finite(peak.value) for peak in peaks], inverses]):
            places = _statistics(table, tile, first, count, which)
            for (place, left), each in zip(places, values, strict=True):
                place.store(each, left)


class _Gatherer:
    """Adds up a gradient that has a key a row: weights times a block of rows, a query each."""

    def __init__(self, job: _Job, form: Form, tile: Tile, width: Value) -> None:
        self._tile, self._width, self._height = tile, width, form.tile.columns
        size = (width + tile.columns) * self._height
        self._panels = job.task.scratch(packed_type(form.type), size)
        if form.type is BF16:
            self._rounded = _Panel(job.task, BF16, form.tile, job.sizes.block)

    def clear(self, result: Matrix, keys: Value) -> None:
        for key in loop(keys):
            for at, count in vectors(self._width, self._tile.lanes):
                zeros = constant(result.start.type, 0, self._tile.lanes)
                (result.row(key) + at).store(zeros, count)

    def begin(self, source: Matrix, queries: Value) -> None:
        self._queries = queries
        for column in loop(0, self._width, self._tile.columns):
            panel, rest = self._panels + column * self._height, self._width - column
            pack_panel(FROM_ROWS, self._tile, panel, source.at(0, column), queries, rest)

    def _round(self, weights: _Panel, keys: Value) -> _Panel:
        """Spare lanes become zeros, as one of them is the partner of an odd last query."""
        lanes = self._tile.lanes
        real = [first_lanes(self._queries - at, lanes) for at in range(0, self._height, lanes)]
        for key in loop(keys):
            both = zip(real, weights[key], strict=True)
            self._rounded[key] = [rounded_sum(select(mask, each, 0)) for mask, each in both]
        return self._rounded

    def add(self, result: Matrix, weights: _Panel, keys: Value, factor: Value) -> None:
        tile, lines = self._tile, _lines(self._panels.type, self._queries)
        weights = self._round(weights, keys) if self._panels.type is BF16_PAIR else weights
        for top in loop(0, keys, tile.rows):
            for column in loop(0, self._width, tile.columns):
                right = Matrix(self._panels + column * self._height, index(tile.columns), index(1))
                left = weights.matrix.at(top, 0)  # its spare rows exist, so none need repeat
                sums = multiply(tile, left, right, index(tile.rows), lines)
                for limits in counts(self._width - column, tile):
                    for row, values in enumerate(sums):
                        with when(top + row < keys):
                            for vector, (each, count) in enumerate(
                                zip(values, limits, strict=True)
                            ):
                                place = result.row(top + row) + (column + vector * tile.lanes)
                                place.store(fma(each, factor, place.load(tile.lanes, count)), count)


def backward_kernel(
    task: Task, form: Form, key_tile: Tile, value_tile: Tile, to_mask: bool
) -> None:
    """An item is every so many blocks of a head's queries, with key and value gradients of its own."""
    results, type, wide, tile = 3 + to_mask, form.type, form.type.widened, form.tile
    job = _Job(task, [type, *[wide] * (results - 1), type, type, wide, *form.operands])
    scores, sizes = _Scores(job, form), job.sizes
    weights, slopes = scores.panel(sizes.block), scores.panel(sizes.block)
    arriving, mixed = scores.factor(sizes.width), scores.factor(sizes.width)
    leaving, to_queries = scores.panel(sizes.depth), _Mixer(job, form, sizes.depth)
    to_keys = _Gatherer(job, form, key_tile, sizes.depth)
    to_values = _Gatherer(job, form, value_tile, sizes.width)
    for matrices, part in job.items():
        query_grad, key_grad, value_grad = matrices[:3]
        grad, result, table, *operands = matrices[results:]
        query, key, value = operands[:3]
        to_keys.clear(key_grad, sizes.keys)
        to_values.clear(value_grad, sizes.keys)
        for first in loop(part * tile.columns, sizes.queries, sizes.parts * tile.columns):
            count = scores.begin(operands, first)
            arriving.read(grad.at(first, 0), sizes.width, count)
            mixed.read(result.at(first, 0), sizes.width, count)
            to_keys.begin(query.at(first, 0), count)
            to_values.begin(grad.at(first, 0), count)
            leaving.clear(sizes.depth)
            # Spare lanes read zeros. A huge score there may become NaN, but reaches no result.
            levels, inverses = (
                [at.load(tile.lanes, n) for at, n in _statistics(table, tile, first, count, which)]
                for which in (0, 1)
            )
            means = [Sum(mixed.start.type, tile.lanes) for _ in levels]
            for row in loop(_lines(mixed.start.type, sizes.width)):
                for mean, a, b in zip(means, arriving[row], mixed[row], strict=True):
                    mean.add(a, b)
            for top, keys in scores.blocks(skips=not to_mask):
                for row, values in scores.rows(top, keys):
                    weights[row] = values
                for row, values in arriving.times(value.at(top, 0), keys, sizes.width):
                    slopes[row] = values
                for row in loop(keys):
                    parts = zip(weights[row], levels, inverses, strict=True)
                    shares = [decay(each - level) * inverse for each, level, inverse in parts]
                    changes = zip(shares, scores.dropped(row, slopes[row]), means, strict=True)
                    slopes[row] = [share * (each - mean.value) for share, each, mean in changes]
                    weights[row] = scores.dropped(row, shares)
                to_values.add(value_grad.at(top, 0), weights, keys, job.scale.like(1))
                to_keys.add(key_grad.at(top, 0), slopes, keys, job.scale)
                for row, values in to_queries.rows(key.at(top, 0), slopes, keys):
                    leaving[row] = [
                        fma(a, job.scale, b) for a, b in zip(values, leaving[row], strict=True)
                    ]
                if to_mask:
                    slopes.write(matrices[3].at(first, top), keys, count)
            leaving.write(query_grad.at(first, 0), sizes.depth, count)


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
    job: _Job, form: Form, scores: Pointer, operands: list[Matrix], row: Value, keys: Value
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
    job, lanes = _Job(task, [type if splits else form.type, *form.operands]), target().lanes(type)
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
        level, total = _finite(peak), Variable(constant(type, 0, lanes))
        for at in loop(0, keys, lanes):
            shares = decay((weights + at).load(lanes) - level)
            (weights + at).store(shares)
            total.value += shares
        line, whole = result.row(part), fold(total.value, Value.__add__)
        inverse = whole.like(1) if splits else _inverse(whole)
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
            fades[block] = fade = decay(first[block * pitch + width] - _finite(peak.value))
            total.value = fma(first[block * pitch + width + 1], fade, total.value)
        for at, count in vectors(width, lanes):
            mixed = Variable(constant(type, 0, lanes))
            for block in loop(blocks):
                features = (first + (block * pitch + at)).load(lanes, count)
                mixed.value = fma(features, fades[block], mixed.value)
            (result + (in_result + at)).store(mixed.value * _inverse(total.value), count)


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
    parts = -(-problem.queries // tile.columns)
    return _bind(
        call, problem, kernel, _FORWARD_KEYS, parts, parts * tile.columns / problem.queries
    )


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
    kernel = (backward_kernel, form, *tiles, len(call.results) > 3)
    return _bind(call, problem, kernel, _BACKWARD_KEYS, parts, 3, apart=(1, 2))
