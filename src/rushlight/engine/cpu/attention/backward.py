"""Attention's backward pass, which computes each block's weights again."""

from __future__ import annotations

from rushlight.core.element_types import BF16
from rushlight.engine.cpu.attention.job import Form, Job
from rushlight.engine.cpu.attention.panels import (
    PairedRows,
    Panel,
    Panels,
    Rows,
    fill_by_keys,
    lines_for,
)
from rushlight.engine.cpu.attention.scores import Queries, Scores, slots_for
from rushlight.engine.cpu.matmul.factors import Sum, packed_type, rounded_sum
from rushlight.engine.cpu.matmul.tiles import (
    FROM_ROWS,
    Matrix,
    Tile,
    multiply,
    pack_panel,
)
from rushlight.engine.cpu.task import Task
from rushlight.engine.formulas.exponentials import decay
from rushlight.engine.language.control import loop, vectors, when
from rushlight.engine.language.memory import Pointer, Variable, first_lanes
from rushlight.engine.language.values import (
    Value,
    constant,
    fma,
    index,
    select,
)


class _KeyGradient:
    """Adds up a gradient that has a key a row: weights times a block of rows, a query each."""

    def __init__(self, job: Job, form: Form, tile: Tile, width: Value) -> None:
        self._tile, self._width, self._height = tile, width, form.tile.columns
        self._pitch = (width + (tile.columns - 1)) // tile.columns * tile.columns
        self._panels = job.task.scratch(
            packed_type(form.type), self._pitch * self._height * slots_for(form)
        )
        space = job.task.scratch(form.type.widened, (job.sizes.block + tile.rows) * self._pitch)
        self._sums = Matrix(space, self._pitch, index(1))

    def _panel(self, queries: Queries, column: Value) -> Pointer:
        return self._panels + (queries.slot * self._pitch + column) * self._height

    def take(self, source: Matrix, queries: Queries) -> None:
        for column in loop(0, self._width, self._tile.columns):
            rows, rest = source.at(queries.first, column), self._width - column
            pack_panel(
                FROM_ROWS, self._tile, self._panel(queries, column), rows, queries.size, rest
            )

    def _zeros(self) -> Value:
        return constant(self._sums.start.type, 0, self._tile.lanes)

    def begin(self, keys: Value) -> None:
        for at in loop(0, (keys + self._tile.rows) * self._pitch, self._tile.lanes):
            (self._sums.start + at).store(self._zeros())

    def add(self, weights: Panel, queries: Queries, keys: Value) -> None:
        """`weights` has rows of zeros after those of the keys, to fill a tile."""
        tile, lines = self._tile, lines_for(self._panels.type, queries.size)
        for top in loop(0, keys, tile.rows):
            for column in loop(0, self._width, tile.columns):
                right = Matrix(self._panel(queries, column), index(tile.columns), index(1))
                block = multiply(tile, weights.matrix.at(top, 0), right, index(tile.rows), lines)
                for row, sums in enumerate(block):
                    for vector, each in enumerate(sums):
                        place = self._sums.row(top + row) + (column + vector * tile.lanes)
                        place.store(each + place.load(tile.lanes))

    def finish(self, result: Matrix, keys: Value, factor: Value, is_first: Value) -> None:
        lanes = self._tile.lanes
        for key in loop(keys):
            for at, count in vectors(self._width, lanes):
                total, place = (
                    Variable((self._sums.row(key) + at).load(lanes) * factor),
                    result.row(key) + at,
                )
                with when(~is_first):
                    total.value += place.load(lanes, count)
                place.store(total.value, count)

    def clear(self, result: Matrix, first: Value, last: Value) -> None:
        for key in loop(first, last):
            for at, count in vectors(self._width, self._tile.lanes):
                (result.row(key) + at).store(self._zeros(), count)


class _Backward:
    def __init__(self, task: Task, form: Form, tiles: tuple[Tile, Tile], to_mask: bool) -> None:
        type, wide, tile = form.type, form.type.widened, form.tile
        self.job = job = Job(
            task, [type, *[wide] * (2 + to_mask), type, type, wide, *form.operands]
        )
        self.form, self.to_mask, self.spare = form, to_mask, max(each.rows for each in tiles)
        self.scores, sizes, slots = Scores(job, form), job.sizes, slots_for(form)
        panels, factors = self.scores.panels, self.scores.factors
        self.arriving, self.mixed = factors(sizes.width, slots), factors(sizes.width)[0]
        self.leaving, self.means = panels(sizes.depth, slots), panels(1, slots)
        self.weights, self.slopes = (panels(sizes.block + self.spare)[0] for _ in range(2))
        self.values = Rows(task, type, sizes.block, sizes.width)
        self.to_keys = _KeyGradient(job, form, tiles[0], sizes.depth)
        self.to_values = _KeyGradient(job, form, tiles[1], sizes.width)
        # The weights and the slopes as left factors, the slopes as a right one, and its partner.
        self.lefts, self.right = [self.weights, self.slopes], self.slopes
        self.keys: Rows | PairedRows = self.scores.keys
        if type is BF16:
            self.lefts = [Panels(task, BF16, tile, sizes.block + self.spare)[0] for _ in range(2)]
            self.right = factors(sizes.block)[0]
            self.keys = PairedRows(task, tile, sizes.block, sizes.depth)

    def take(self, queries: Queries, query: Matrix, grad: Matrix, result: Matrix) -> None:
        sizes, arriving, mixed = self.job.sizes, self.arriving[queries.slot], self.mixed
        arriving.read(grad.at(queries.first, 0), sizes.width, queries.size)
        mixed.read(result.at(queries.first, 0), sizes.width, queries.size)
        self.to_keys.take(query, queries)
        self.to_values.take(grad, queries)
        self.leaving[queries.slot].clear(sizes.depth)
        means = [Sum(mixed.start.type, mixed.tile.lanes) for _ in range(mixed.tile.vectors)]
        for row in loop(lines_for(mixed.start.type, sizes.width)):
            for mean, a, b in zip(means, arriving[row], mixed[row], strict=True):
                mean.add(a, b)
        self.means[queries.slot][0] = [mean.value for mean in means]

    def meet(self, queries: Queries, top: Value, keys: Value, table: Matrix) -> None:
        """Add what one block of scores gives to each gradient. Leaves their own in `slopes`."""
        scores, sizes, tile = self.scores, self.job.sizes, self.form.tile
        for row, values in scores.rows(queries, top, keys):
            self.weights[row] = values
        for row, values in self.arriving[queries.slot].times(self.values.matrix, keys, sizes.width):
            self.slopes[row] = values
        # Spare lanes read zeros. A huge score there may become NaN, but reaches no result.
        levels, inverses = (
            [at.load(tile.lanes, count) for at, count in queries.statistics(table, tile, which)]
            for which in (0, 1)
        )
        means = self.means[queries.slot][0]
        real = [
            first_lanes(queries.size - at, tile.lanes) for at in range(0, tile.columns, tile.lanes)
        ]

        def slopes(key: Value) -> list[Value]:
            parts = zip(self.weights[key], levels, inverses, strict=True)
            shares = [decay(each - level) * inverse for each, level, inverse in parts]
            changes = zip(shares, scores.dropped(key, self.slopes[key]), means, strict=True)
            found = [share * (each - mean) for share, each, mean in changes]
            for left, values in zip(self.lefts, (scores.dropped(key, shares), found), strict=True):
                if self.form.type is BF16:  # a spare lane is the partner of an odd last query
                    values = [
                        rounded_sum(select(*each, 0)) for each in zip(real, values, strict=True)
                    ]
                left[key] = values
            if self.to_mask:
                self.slopes[key] = found
            return found

        fill_by_keys(self.right, keys, slopes)
        for key in loop(keys, keys + self.spare):
            for left in self.lefts:
                left.fill(key, constant(left.start.type, 0))
        self.to_values.add(self.lefts[0], queries, keys)
        self.to_keys.add(self.lefts[1], queries, keys)
        leaving = self.leaving[queries.slot]
        for row, sums in self.right.times(self.keys.flipped(), sizes.depth, keys):
            leaving[row] = [
                fma(a, self.job.scale, b) for a, b in zip(sums, leaving[row], strict=True)
            ]

    def run(self) -> None:
        scores, sizes, scale, skips = self.scores, self.job.sizes, self.job.scale, not self.to_mask
        for matrices, part in self.job.items():
            query_grad, key_grad, value_grad = matrices[:3]
            grad, result, table, *operands = matrices[3 + self.to_mask :]
            gradients = (self.to_keys, key_grad, scale), (self.to_values, value_grad, scale.like(1))
            for is_first in scores.groups(operands, part):
                for queries in scores.query_blocks():
                    self.take(queries, operands[0], grad, result)
                for top, length in scores.key_blocks(skips):
                    self.values.take(operands[2].at(top, 0), length, scores.slots)
                    if self.keys is not scores.keys:
                        self.keys.take(operands[1].at(top, 0), length, scores.slots)
                    for gradient, *_ in gradients:
                        gradient.begin(length)
                    for queries, keys in scores.meetings(top, skips):
                        self.meet(queries, top, keys, table)
                        if self.to_mask:
                            self.slopes.write(
                                matrices[3].at(queries.first, top), keys, queries.size
                            )
                    for gradient, into, factor in gradients:
                        gradient.finish(into.at(top, 0), length, factor, is_first)
                if self.form.causal:
                    with when(is_first):
                        for gradient, into, _ in gradients:
                            gradient.clear(into, scores.end, sizes.keys)
                for queries in scores.query_blocks():
                    into = query_grad.at(queries.first, 0)
                    self.leaving[queries.slot].write(into, sizes.depth, queries.size)


def backward_kernel(task: Task, form: Form, tiles: tuple[Tile, Tile], to_mask: bool) -> None:
    """An item has key and value gradients of its own, which are summed in those `tiles`."""
    _Backward(task, form, tiles, to_mask).run()
