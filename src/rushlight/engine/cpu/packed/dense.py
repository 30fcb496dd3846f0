"""A product, or a convolution in which every output channel reads every input channel.

A row of the left operand is never copied: it is a run of channels at each tap, found through a table
of addresses. A tap that falls in the padding has the address of some zeros. With few channels such
runs would be too short, so a whole window is one *scattered* run, with an offset for each term.
"""

from __future__ import annotations

from collections import namedtuple
from typing import NamedTuple

from rushlight.core.element_types import ADDRESS, F32, I64, U8
from rushlight.engine.cpu.matmul.tiles import LINE_BYTES, Tile
from rushlight.engine.cpu.packed import windows
from rushlight.engine.cpu.packed.finishing import Finish, Finisher
from rushlight.engine.cpu.packed.windows import ENTRIES, Axis
from rushlight.engine.cpu.task import Task
from rushlight.engine.language.control import cases, loop, when
from rushlight.engine.language.memory import Pointer, Variable
from rushlight.engine.language.values import (
    Value,
    constant,
    fma,
    index,
    iota,
    larger,
    select,
    smaller,
)

# An item is `height` rows of a panel. A tile sums a slab at once: `slab` of a run, at `group` taps.
Sizes = namedtuple(
    "Sizes", "rows columns run image_pitch height slab group zeros is_stage direction"
)


class Form(NamedTuple):
    """What the kernel is specialised on."""

    tile: Tile
    is_scattered: bool
    is_shallow: bool  # one slab holds every term, so the loops around a tile can go
    finish: Finish


class _Product:
    def __init__(self, task: Task, form: Form) -> None:
        result, self.source, self.packed = (task.pointer(F32) for _ in range(3))
        self.tile, self.finish = tile, finish = form.tile, form.finish
        self.finisher = Finisher(task, result, finish)
        self.sizes = sizes = task.read(Sizes)
        self.down, self.across = task.read(Axis), task.read(Axis)
        self.offsets = task.table(sizes.run) if form.is_scattered else None
        self.unrolled = 1 if form.is_scattered else 4  # or LLVM would load far ahead, and spill
        self.is_shallow = form.is_shallow
        if form.is_shallow:
            self.sizes = sizes = sizes._replace(slab=sizes.run, group=index(1))
            self.down, self.across = (x._replace(taps=index(1)) for x in (self.down, self.across))
        self.taps, self.tap_pitch = self.down.taps * self.across.taps, sizes.height + ENTRIES
        # One block, as each costs a call of malloc: partial sums, zeros, and the table.
        sums = (sizes.height + tile.rows) * tile.columns
        zeros = (sizes.zeros + 15) & -16
        self.partial = task.scratch(F32, sums + zeros + 2 * self.taps * self.tap_pitch)
        self.zeros = self.partial + sums
        self.table = (self.zeros + zeros).cast(I64)
        windows.clear(self.zeros, sizes.zeros, tile.lanes)

    def find_rows(self, top: Value, rows: Value) -> None:
        """Fills the table. Rows that only fill up the last tile repeat the first."""
        down, across = self.down, self.across
        for line in loop(top // across.length, (top + rows - 1) // across.length + 1):
            image = self.source + line // down.length * self.sizes.image_pitch
            upper, before = (
                line % down.length * down.stride - down.padding,
                line * across.length - top,
            )
            for i in loop(down.taps):
                y = upper + i * down.dilation
                size = select(windows.is_within(y, down.size), across.size, 0)
                for row in loop(larger(before, 0), smaller(before + across.length, rows), ENTRIES):
                    lefts = (iota(I64, ENTRIES) + (row - before)) * across.stride - across.padding
                    for j in loop(across.taps):
                        xs = lefts + j * across.dilation
                        found = windows.addresses(
                            image + y * down.pitch, across.pitch, xs, size, self.zeros
                        )
                        (self.table + ((i * across.taps + j) * self.tap_pitch + row)).store(found)
        for tap in loop(self.taps):
            entries = self.table + tap * self.tap_pitch
            (entries + rows).store(entries[0].broadcast(ENTRIES))

    def panel(self, number: Value, following: Value, top: Value, rows: Value) -> None:
        """The last tiles have one row fewer, so that few rows are worked on in vain."""
        sizes, tile = self.sizes, self.tile
        size = (self.taps * sizes.run + 1) * tile.columns
        start, afterwards = (self.packed + each * size for each in (number, following))
        tiles = (rows + (tile.rows - 1)) // tile.rows
        shorter_from = (rows - tiles * (tile.rows - 1)) * tile.rows
        # The tiles share the fetching of the next slab.
        pace = self.unrolled * tile.columns * F32.bytes // smaller(tiles, 64) + 1
        corner = top * sizes.columns
        for tap in loop(0, self.taps, sizes.group):
            taps = smaller(sizes.group, self.taps - tap)
            for first in loop(0, sizes.run, sizes.slab):
                depth = smaller(sizes.slab, sizes.run - first)
                lines = start + (tap * sizes.run + first + 1) * tile.columns
                is_first = (tap | first) == 0
                is_last = (tap + taps == self.taps) & (first + depth == sizes.run)
                beyond = lines + taps * depth * tile.columns
                ahead, done = (
                    Variable(select(is_last, afterwards.address, beyond.address)),
                    Variable(0),
                )
                for _ in loop(tiles):
                    row = done.value
                    height = smaller(
                        select(row < shorter_from, tile.rows, row.like(tile.rows - 1)), rows - row
                    )
                    done.value = row + height
                    place = corner + row * sizes.columns, number * tile.columns, height
                    with when(is_last & (sizes.is_stage == 0)):
                        self.fetch(*place)
                    entries = self.table + (tap * self.tap_pitch + row)
                    sums = self.sums(entries, taps, first, depth, lines, height, ahead, pace)
                    self.settle(sums, start, row, is_first, is_last, place)

    def fetch(self, corner: Value, left: Value, height: Value) -> None:
        for row in range(self.tile.rows):
            for at in range(0, self.tile.columns, LINE_BYTES // F32.bytes):
                self.finisher.prefetch(corner + row * self.sizes.columns + left + at)

    def sums(
        self,
        entries: Pointer,
        taps: Value,
        first: Value,
        depth: Value,
        lines: Pointer,
        height: Value,
        ahead: Variable,
        pace: Value,
    ) -> list[list[Value]]:
        tile = self.tile
        seeds = [constant(F32, 0, tile.lanes)] * tile.vectors
        if self.is_shallow:  # the bias, which lies before the only slab
            seeds = [(lines + at).load(tile.lanes) for at in range(-tile.columns, 0, tile.lanes)]
        sums = [[*map(Variable, seeds)] for _ in range(tile.rows)]

        def add(runs: list[Pointer], line: Pointer, at: Value) -> None:
            line += at * tile.columns
            offset = at if self.offsets is None else self.offsets[first + at]
            factors = [(line + x).load(tile.lanes) for x in range(0, tile.columns, tile.lanes)]
            for run, totals in zip(runs, sums, strict=False):
                scale = run[offset].broadcast(tile.lanes)
                for factor, total in zip(factors, totals, strict=True):
                    total.value = fma(scale, factor, total.value)

        whole = depth & -self.unrolled
        for is_tall in cases(height == tile.rows):
            for tap in loop(taps):
                starts, line = entries + tap * self.tap_pitch, lines + tap * depth * tile.columns
                runs = [windows.pixel_at(starts + row) for row in range(tile.rows - 1 + is_tall)]
                runs = [run + first for run in runs] if self.offsets is None else runs
                for at in loop(0, whole, self.unrolled):
                    for line_start in range(0, tile.columns * self.unrolled, LINE_BYTES):
                        (Pointer(U8, ahead.value) + line_start).prefetch()
                    ahead.value = (Pointer(U8, ahead.value) + pace).address
                    for step in range(self.unrolled):
                        add(runs, line, at + step)
                for at in loop(whole, depth) if self.unrolled > 1 else ():
                    add(runs, line, at)
        return [[total.value for total in totals] for totals in sums]

    def settle(
        self,
        sums: list[list[Value]],
        bias: Pointer,
        row: Value,
        is_first: Value,
        is_last: Value,
        place: tuple[Value, Value, Value],
    ) -> None:
        """Adds the earlier slabs' sums, or else the bias if it is lacking, and stores the totals."""
        tile, columns, (corner, left, height) = self.tile, self.sizes.columns, place
        partial = self.partial + row * tile.columns
        earlier = Pointer(F32, select(is_first, bias.address, partial.address))
        pitch = select(is_first, 0, row.like(tile.columns))
        starts = range(0, tile.columns, tile.lanes)
        totals = [[*line] for line in sums]
        for down, line in enumerate([] if self.is_shallow else totals):
            for vector, at in enumerate(starts):
                line[vector] += (earlier + (pitch * down + at)).load(tile.lanes)
        is_whole = (left + tile.columns <= columns) & (height >= tile.rows - 1)
        for at_once in cases(is_last & is_whole & (not self.finish.is_long)):
            if at_once and not self.finish.is_long:
                for vector, at in enumerate(starts):
                    store = self.finisher.at(left + at)
                    for down in range(tile.rows - 1):
                        store(corner + columns * down, totals[down][vector])
                    with when(height == tile.rows):
                        store(corner + columns * (tile.rows - 1), totals[-1][vector])
            elif not at_once:
                self.keep(totals, partial, height)
                with when(is_last):
                    self.finish_kept(partial, is_whole, *place)

    def keep(self, totals: list[list[Value]], into: Pointer, height: Value) -> None:
        tile = self.tile
        for down, line in enumerate(totals):
            with when(height > down * (down == tile.rows - 1)):  # that row is the next tile's
                for vector, value in enumerate(line):
                    (into + (down * tile.columns + vector * tile.lanes)).store(value)

    def finish_kept(
        self, kept: Pointer, is_whole: Value, corner: Value, left: Value, height: Value
    ) -> None:
        tile, columns = self.tile, self.sizes.columns
        for whole in cases(is_whole) if self.finish.is_long else [False]:
            if whole:  # a row's vectors are independent, so their long formulas overlap
                stores = [self.finisher.at(left + at) for at in range(0, tile.columns, tile.lanes)]
                for down in loop(height):
                    for vector, store in enumerate(stores):
                        line = kept + (down * tile.columns + vector * tile.lanes)
                        store(corner + columns * down, line.load(tile.lanes))
                continue
            for at in loop(0, smaller(columns - left, tile.columns), tile.lanes):
                store = self.finisher.at(left + at, columns - left - at)
                for down in loop(height):
                    store(
                        corner + columns * down,
                        (kept + (down * tile.columns + at)).load(tile.lanes),
                    )


def multiply(task: Task, form: Form) -> None:
    """For a stage of `bands`, an item is a whole row, and they are no more than one block's."""
    product = _Product(task, form)
    sizes, is_stage = product.sizes, product.sizes.is_stage != 0
    panels = (sizes.columns + (form.tile.columns - 1)) // form.tile.columns
    begin, end = select(is_stage, 0, task.begin), select(is_stage, panels, task.end)
    # A guess at this thread's next chunk, whose weights would otherwise be far from the cache.
    is_backward = Pointer(I64, sizes.direction.to(ADDRESS)).load() != 0
    next_chunk = select(is_backward, larger(2 * begin - end, 0), end)
    for block in loop(begin // panels, (end + panels - 1) // panels):
        top, before = select(is_stage, task.begin, block * sizes.height), block * panels
        rows = select(is_stage, task.end - top, smaller(sizes.height, sizes.rows - top))
        product.find_rows(top, rows)
        for number in loop(larger(begin - before, 0), smaller(end - before, panels)):
            following = select(before + number + 1 < end, number + 1, next_chunk) % panels
            product.panel(number, following, top, rows)
