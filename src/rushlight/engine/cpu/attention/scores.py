"""The walk over blocks of queries and of keys, and their masked scores, for both passes.

Scores are held transposed, a key a row and a query a lane, so softmax needs no sums across lanes.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from rushlight.core.element_types import BF16, BOOL, I32
from rushlight.engine.cpu.attention.job import BY_KEY, Form, Job
from rushlight.engine.cpu.attention.panels import Panels, Rows, lines_for
from rushlight.engine.cpu.matmul.factors import packed_type
from rushlight.engine.cpu.matmul.tiles import (
    Matrix,
    Tile,
)
from rushlight.engine.formulas.lanes import any_lane
from rushlight.engine.language.control import loop, when
from rushlight.engine.language.memory import Index, Pointer, Variable
from rushlight.engine.language.values import (
    Value,
    constant,
    iota,
    select,
    smaller,
)

_GROUP = 256  # queries that are at work together, and share each block of keys


def slots_for(form: Form) -> int:
    """The most blocks of queries in a group."""
    return _GROUP // form.tile.columns


class Queries(NamedTuple):
    """A block of them."""

    slot: Value
    first: Value
    size: Value

    def statistics(self, table: Matrix, tile: Tile, which: int) -> Iterator[tuple[Pointer, Value]]:
        """Where their peaks (0) or inverse sums (1) are kept, a vector at a time."""
        for at in range(0, tile.columns, tile.lanes):
            yield table.row(which) + (self.first + at), self.size - at


class Scores:
    """An item has every so many blocks of a head's queries, and takes them a group at a time."""

    def __init__(self, job: Job, form: Form) -> None:
        self.job, self.form, sizes = job, form, job.sizes
        self._stride = sizes.parts * form.tile.columns
        self._queries = self.factors(sizes.depth, slots_for(form))
        self.keys = Rows(job.task, form.type, sizes.block, sizes.depth)
        if form.mask:
            self._mask = self.panels(sizes.block)[0]
        if form.drops:
            self._coins = self.panels(sizes.block)[0]

    def panels(self, rows: Index, count: int = 1) -> Panels:
        return Panels(self.job.task, self.form.type.widened, self.form.tile, rows, count)

    def factors(self, rows: Value, count: int = 1) -> Panels:
        """Panels for right operands, which hold bfloat16 in pairs."""
        type = packed_type(self.form.type)
        return Panels(self.job.task, type, self.form.tile, lines_for(type, rows), count)

    def vector(self, number: float) -> Value:
        return constant(self.form.type.widened, number, self.form.tile.lanes)

    def groups(self, operands: list[Matrix], block: Value) -> Iterator[Value]:
        """Take up each group of the queries from that block on. Says whether it is the first."""
        job, start = self.job, block * self.form.tile.columns
        self._operands, most = operands, slots_for(self.form)
        for first in loop(start, job.sizes.queries, most * self._stride):
            self._first = first
            self.slots = smaller((job.sizes.queries - first - 1) // self._stride + 1, most)
            for queries in self.query_blocks():
                panel = self._queries[queries.slot]
                panel.read(operands[0].at(queries.first, 0), job.sizes.depth, queries.size)
                if self.form.type is not BF16:  # which would be rounded again
                    panel.scale(job.sizes.depth, job.scale)
            yield first == start

    def _query_block(self, slot: Value) -> Queries:
        first = self._first + slot * self._stride
        return Queries(slot, first, smaller(self.job.sizes.queries - first, self.form.tile.columns))

    def query_blocks(self) -> Iterator[Queries]:
        return map(self._query_block, loop(self.slots))

    def _end(self, queries: Queries, skips: bool) -> Value:
        """Of the keys that they may see."""
        keys = self.job.sizes.keys
        return smaller(keys, queries.first + queries.size) if self.form.causal and skips else keys

    def key_blocks(self, skips: bool = True) -> Iterator[tuple[Value, Value]]:
        """Take up each block that the group may see. Gives its first key and its length."""
        self.end = self._end(self._query_block(self.slots - 1), skips)
        for top in loop(0, self.end, self.job.sizes.block):
            keys = smaller(self.end - top, self.job.sizes.block)
            self.keys.take(self._operands[1].at(top, 0), keys, self.slots)
            yield top, keys

    def _read_mask(self, queries: Queries, top: Value, keys: Value) -> Value:
        """Fill the panel with what is added to the scores. Returns whether any key is seen."""
        form, mask = self.form, self._operands[3].at(queries.first, top)
        if form.mask_layout != BY_KEY:
            self._mask.read(mask, keys, queries.size, form.mask_layout)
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

    def meetings(self, top: Value, skips: bool = True) -> Iterator[tuple[Queries, Value]]:
        """Each block of queries that sees any of a block of keys, and how many it may see."""
        for queries in self.query_blocks():
            keys = smaller(self._end(queries, skips) - top, self.job.sizes.block)
            with when(keys > 0):
                seen = self._read_mask(queries, top, keys) if self.form.mask else constant(BOOL, 1)
                with when(seen | (not skips)):
                    if self.form.drops:
                        coins = self._operands[-1].at(queries.first, top)
                        self._coins.read(coins, keys, queries.size)
                    yield queries, keys

    def rows(
        self, queries: Queries, top: Value, keys: Value
    ) -> Iterator[tuple[Value, list[Value]]]:
        """Each key's scores. Rows past the block's end repeat its last."""
        form, lanes, panel = self.form, self.form.tile.lanes, self._queries[queries.slot]
        for row, scores in panel.times(self.keys.matrix, keys, self.job.sizes.depth):
            key = smaller(row, keys - 1)
            if form.type is BF16:
                scores = [each * self.job.scale for each in scores]
            if form.mask:
                scores = [a + b for a, b in zip(scores, self._mask[key], strict=True)]
            if form.causal:
                ahead = (top + key - queries.first).to(I32)
                scores = [
                    select(iota(I32, lanes) + vector * lanes < ahead, -math.inf, each)
                    for vector, each in enumerate(scores)
                ]
            yield row, scores

    def dropped(self, row: Value, values: list[Value]) -> list[Value]:
        if not self.form.drops:
            return values
        return [a * (b * self.job.boost) for a, b in zip(values, self._coins[row], strict=True)]
