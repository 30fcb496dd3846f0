"""A product, or a convolution in which every output channel reads every input channel.

A row of the left operand is never copied: it is a run of channels at each tap, found through a table
of addresses. A tap that falls in the padding has the address of some zeros.
"""

from __future__ import annotations

from collections import namedtuple

from rushlight.core.element_types import ADDRESS, F32, U8
from rushlight.engine.cpu.matmul.tiles import LINE_BYTES, Tile
from rushlight.engine.cpu.packed.finishing import Finish, Finisher
from rushlight.engine.cpu.task import Task
from rushlight.engine.language.control import cases, loop, when
from rushlight.engine.language.memory import Pointer, Variable
from rushlight.engine.language.values import Value, constant, fma, select, smaller

# Along one dimension: the input's size and stride, the output's size, and how the window slides.
Axis = namedtuple("Axis", "size pitch length taps stride padding dilation")
# An item is `height` rows of a panel. A tile sums a slab at once: `slab` of a run, at `group` taps.
Sizes = namedtuple("Sizes", "rows columns run image_pitch height slab group is_matrix")
_UNROLLED = 4


class _Product:
    def __init__(self, task: Task, tile: Tile, finish: Finish) -> None:
        result, self.source, self.packed = (task.pointer(F32) for _ in range(3))
        self.tile, self.finish, self.finisher = tile, finish, Finisher(task, result, finish)
        self.sizes = sizes = task.read(Sizes)
        self.down, self.across = task.read(Axis), task.read(Axis)
        self.taps = self.down.taps * self.across.taps
        # One block, as each costs a call of malloc: partial sums, zeros, and the table.
        words = sizes.height * tile.columns, (sizes.run + 15) & -16, 2 * self.taps * sizes.height
        self.partial = task.scratch(F32, words[0] + words[1] + words[2])
        self.zeros = self.partial + words[0]
        self.table = (self.zeros + words[1]).cast(ADDRESS)
        with when(sizes.is_matrix == 0):
            for at in loop(0, sizes.run, tile.lanes):
                (self.zeros + at).store(constant(F32, 0, tile.lanes))

    def find_rows(self, top: Value, rows: Value) -> None:
        """Fills the table. Rows that only fill up the last tile repeat the last."""
        sizes, down, across = self.sizes, self.down, self.across
        filled = (rows + (self.tile.rows - 1)) // self.tile.rows * self.tile.rows
        with when(sizes.is_matrix != 0):
            for row in loop(filled):
                start = self.source + (top + smaller(row, rows - 1)) * across.pitch
                self.table[row] = start.address
        with when(sizes.is_matrix == 0):
            for row in loop(filled):
                position = top + smaller(row, rows - 1)
                line = position // across.length
                image = self.source + line // down.length * sizes.image_pitch
                upper = line % down.length * down.stride - down.padding
                left = position % across.length * across.stride - across.padding
                for i in loop(down.taps):
                    y = upper + i * down.dilation
                    for j in loop(across.taps):
                        x = left + j * across.dilation
                        is_inside = (y >= 0) & (y < down.size) & (x >= 0) & (x < across.size)
                        start = image + (y * down.pitch + x * across.pitch)
                        at = (i * across.taps + j) * sizes.height + row
                        self.table[at] = select(is_inside, start.address, self.zeros.address)

    def panel(self, number: Value, top: Value, rows: Value) -> None:
        """The last tiles have one row fewer, so that few rows are worked on in vain."""
        sizes, tile = self.sizes, self.tile
        start = self.packed + number * (self.taps * sizes.run + 1) * tile.columns
        tiles = (rows + (tile.rows - 1)) // tile.rows
        shorter_from = (rows - tiles * (tile.rows - 1)) * tile.rows
        # The tiles share the fetching of the next slab, which follows this one in memory.
        pace = _UNROLLED * tile.columns * F32.bytes // smaller(tiles, 64) + 1
        corner = top * sizes.columns
        for tap in loop(0, self.taps, sizes.group):
            taps = smaller(sizes.group, self.taps - tap)
            for first in loop(0, sizes.run, sizes.slab):
                depth = smaller(sizes.slab, sizes.run - first)
                lines = start + (tap * sizes.run + first + 1) * tile.columns
                ahead = Variable((lines + taps * depth * tile.columns).address)
                is_first = (tap | first) == 0
                is_last = (tap + taps == self.taps) & (first + depth == sizes.run)
                done = Variable(0)
                for _ in loop(tiles):
                    row = done.value
                    height = smaller(
                        select(row < shorter_from, tile.rows, row.like(tile.rows - 1)), rows - row
                    )
                    done.value = row + height
                    place = corner + row * sizes.columns, number * tile.columns, height
                    with when(is_last):
                        self.fetch(*place)
                    entries = self.table + (tap * sizes.height + row)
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
        zero = constant(F32, 0, tile.lanes)
        sums = [[Variable(zero) for _ in range(tile.vectors)] for _ in range(tile.rows)]

        def add(runs: list[Pointer], line: Pointer, at: Value) -> None:
            line += at * tile.columns
            factors = [(line + x).load(tile.lanes) for x in range(0, tile.columns, tile.lanes)]
            for run, totals in zip(runs, sums, strict=False):
                scale = run[at].broadcast(tile.lanes)
                for factor, total in zip(factors, totals, strict=True):
                    total.value = fma(scale, factor, total.value)

        whole = depth & -_UNROLLED
        for is_tall in cases(height == tile.rows):
            for tap in loop(taps):
                starts, line = entries + tap * self.sizes.height, lines + tap * depth * tile.columns
                runs = [Pointer(F32, starts[row]) + first for row in range(tile.rows - 1 + is_tall)]
                for at in loop(0, whole, _UNROLLED):
                    Pointer(U8, ahead.value).prefetch()
                    ahead.value = (Pointer(U8, ahead.value) + pace).address
                    for step in range(_UNROLLED):
                        add(runs, line, at + step)
                for at in loop(whole, depth):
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
        """Adds the bias, or else the earlier slabs' sums, and stores the totals."""
        tile, columns, (corner, left, height) = self.tile, self.sizes.columns, place
        partial = self.partial + row * tile.columns
        earlier = Pointer(F32, select(is_first, bias.address, partial.address))
        pitch = select(is_first, 0, row.like(tile.columns))
        starts = range(0, tile.columns, tile.lanes)
        totals = [
            [
                x + (earlier + (pitch * down + at)).load(tile.lanes)
                for at, x in zip(starts, line, strict=True)
            ]
            for down, line in enumerate(sums)
        ]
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


def multiply(task: Task, tile: Tile, finish: Finish) -> None:
    product = _Product(task, tile, finish)
    sizes = product.sizes
    panels = (sizes.columns + (tile.columns - 1)) // tile.columns
    for block in loop(task.begin // panels, (task.end + panels - 1) // panels):
        top, before = block * sizes.height, block * panels
        rows = smaller(sizes.height, sizes.rows - top)
        product.find_rows(top, rows)
        first = select(task.begin > before, task.begin - before, 0)
        for number in loop(first, smaller(task.end - before, panels)):
            product.panel(number, top, rows)
