"""Matrix products: in tiles, as dot products for thin shapes, and for stacks of small matrices."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Iterator
from typing import NamedTuple

from rushlight.core.element_types import BF16, BF16_PAIR, F32, Type
from rushlight.engine.cpu.epilogue import Finished, reporting
from rushlight.engine.cpu.matmul.factors import Sum, across, joined, pointer_to, rounded_sum
from rushlight.engine.cpu.matmul.tiles import (
    FROM_ANYWHERE,
    FROM_COLUMNS,
    FROM_ROWS,
    IN_PLACE,
    LINE_BYTES,
    Ahead,
    Matrix,
    Tile,
    counts,
    load_as,
    multiply,
    pack_panel,
)
from rushlight.engine.cpu.task import Task
from rushlight.engine.language.builder import target
from rushlight.engine.language.control import cases, loop, vectors, when
from rushlight.engine.language.memory import Pointer, Variable, first_lanes
from rushlight.engine.language.values import Value, fma, index, pack, select, shuffle, smaller

DOTS = 8
_CHAINS, _STREAMS = 4, 8
Sizes = namedtuple("Sizes", "rows columns depth")
Slabs = namedtuple("Slabs", "depth span share")


def _matrices(task: Task, *types: Type) -> list[Matrix]:
    starts = [pointer_to(type, task.pointer(type).address) for type in types]
    return [Matrix(start, *task.sizes(2)) for start in starts]


def _space(task: Task, type: Type, count: Value) -> Pointer:
    return pointer_to(type, task.scratch(type, count).address)


def _pack_left(how: str, space: Pointer, left: Matrix, rows: Value, depth: Value) -> Matrix:
    """Convert a block of the left operand, into at most 64 more rows and columns than it has."""
    lanes, one = target().lanes(space.type, F32), index(1)
    if how == FROM_COLUMNS:
        shape = Tile(1, 3, lanes)
        pitch = (rows + (shape.columns - 1)) // shape.columns * shape.columns
        for top in loop(0, rows, shape.columns):
            source = left.at(top, 0).flipped()
            pack_panel(FROM_ROWS, shape, space + top, source, depth, rows - top, pitch)
        return Matrix(space, one, pitch)
    terms, stride = 1 + (space.type is BF16_PAIR), left.along if how == FROM_ANYWHERE else None
    packed = Matrix(space, (depth // terms + lanes) & -lanes, one)
    for row in loop(rows):
        for at, count in vectors(depth, lanes * terms):
            line = load_as(space.type, left.at(row, at).start, lanes, count, stride)
            (packed.row(row) + at // terms).store(line)
    return packed


class _Sums:
    """A finished tile, of which so many rows and columns are wanted."""

    def __init__(self, tile: Tile, sums: list[list[Value]], rows: Value, width: Value) -> None:
        self._tile, self._rows, self._width = tile, rows, width
        self._sums = [[*map(Variable, row)] for row in sums]

    def _places(self, matrix: Matrix) -> Iterator[tuple[Variable, Pointer, Value | None]]:
        for limits in counts(self._width, self._tile):
            for row, sums in enumerate(self._sums):
                with when(self._rows > row):
                    for vector, (total, count) in enumerate(zip(sums, limits, strict=True)):
                        yield total, matrix.row(row) + vector * self._tile.lanes, count

    def add_if(self, condition: Value, addend: Matrix, by_rows: bool = False) -> None:
        lanes = self._tile.lanes
        with when(condition):
            if not by_rows:
                for total, place, count in self._places(addend):
                    total.value += place.load(lanes, count).widen()
            else:
                for row, sums in enumerate(self._sums):
                    number = addend.row(smaller(self._rows - 1, row)).load().widen()
                    line = joined([number] * lanes)
                    for total in sums:
                        total.value += line

    def store(self, result: Matrix, of_pairs: bool = False) -> None:
        rounds = of_pairs and result.start.type is BF16
        for total, place, count in self._places(result):
            place.store(rounded_sum(total.value) if rounds else total.value, count)


class _Product:
    """An item is a block of rows and columns of one matrix of `left @ right + bias`.

    A deep product is cut along the depth too, into matrices that are added up afterwards.
    """

    def __init__(self, task: Task, type: Type, result: Type) -> None:
        self.task, self.finished = task, Finished(task)
        self.matrices = _matrices(task, result, type, type, type)
        self.is_biased: Value = self.matrices[3].start.address != 0
        self.sizes, self.block = task.read(Sizes), task.read(Sizes)
        self.blocks = task.grid(7)

    def items(self) -> Iterator[tuple[list[Matrix], Value, Value]]:
        """Each block's matrices, height and width; it sets `depth` and `has_bias`."""
        for item in self.task.items():
            offsets = self.blocks.offsets(item)
            ends = zip(self.block, self.sizes, offsets[4:], strict=True)
            rows, columns, self.depth = (smaller(most, size - first) for most, size, first in ends)
            self.has_bias = self.is_biased & (offsets[-1] == 0)
            matrices = [*map(Matrix.shifted, self.matrices, offsets)]
            yield matrices, rows, columns
            # Reporting each tile would be slower: its runs are too short to be prefetched.
            with when(self.finished.is_wanted):
                self.finished.report(matrices[0].start, rows, matrices[0].down, columns)


class Tiling(NamedTuple):
    """What `tiled` is specialised on. `how` and `left_how` say how the operands are read."""

    packed: Type
    tile: Tile
    edge: int  # if not zero, a block's last columns take a tile of so many vectors where they fit
    how: str
    left_how: str
    fetches: bool  # whether tiles ask for the memory that will be needed next
    row_bias: bool  # whether the bias is one number for each row


class _Tiled(_Product):
    """The depth is summed a slab at a time.

    Within a slab, all rows pass over a span of columns, whose panels stay in the L1 cache.
    """

    def __init__(self, task: Task, type: Type, stored: Type, tiling: Tiling) -> None:
        super().__init__(task, type, stored)
        self.tiling, (packed, tile) = tiling, tiling[:2]
        self.pairs = packed is BF16_PAIR
        self.slabs = task.read(Slabs)
        height, width, depth = self.block
        self.lines = (self.slabs.depth >> self.pairs) + tile.lanes  # of a panel
        if tiling.how == IN_PLACE:  # only an incomplete panel is packed
            self.panels = _space(task, type, self.lines * tile.columns)
        else:
            self.panels = _space(task, packed, self.lines * self.slabs.span)
        if tiling.left_how != IN_PLACE:
            self.converted = _space(task, packed, (self.lines + 64) * (height + 64))
        self.waiting = None  # 16-bit sums wait in single precision until the last slab
        if type.kind == "h":
            space = task.scratch(F32, select(depth > self.slabs.depth, height * width, 0))
            self.waiting = Matrix(space, width, index(1))
        self.ahead = (
            Ahead.idle(-(-tile.columns * type.bytes // LINE_BYTES)) if tiling.fetches else None
        )

    def run(self) -> None:
        how = self.tiling.left_how
        for matrices, rows, columns in self.items():
            self.result, left, self.right, self.bias = matrices
            self.rows, self.columns = rows, columns
            for step in loop(0, self.depth, self.slabs.depth):
                self.step, self.length = step, smaller(self.slabs.depth, self.depth - step)
                factor = left.at(0, self.step)
                if how != IN_PLACE:
                    factor = _pack_left(how, self.converted, factor, self.rows, self.length)
                for first in loop(0, self.columns, self.slabs.span):
                    self.add_span(factor, first, smaller(first + self.slabs.span, self.columns))

    def add_span(self, left: Matrix, first: Value, last: Value) -> None:
        tile, how, right = self.tiling.tile, self.tiling.how, self.right.at(self.step, 0)
        unpacked = last - last % tile.columns if how == IN_PLACE else first

        def panel(column: Value) -> Pointer:
            return self.panels + (column - unpacked) * self.lines

        for column in loop(unpacked, last, tile.columns):
            pack_panel(how, tile, panel(column), right.at(0, column), self.length, last - column)
        if self.ahead:
            wraps = last == self.columns
            step, column = self.step + select(wraps, self.slabs.depth, 0), select(wraps, 0, last)
            depth = smaller(self.depth - step, self.slabs.depth)
            width = smaller(self.columns - column, self.slabs.span)
            self.ahead.aim_at(self.right.at(step, column), depth, width, self.slabs.share)
        for row in loop(0, self.rows, tile.rows):
            for column in loop(first, last, tile.columns):
                lines = Matrix(panel(column), index(tile.columns), index(1))
                if how == IN_PLACE:
                    lines = lines.unless(column < unpacked, right.at(0, column))
                self.add_tile(left.at(row, 0), lines, row, column)

    def shapes(self, width: Value) -> Iterator[Tile]:
        tile = self.tiling.tile
        if not self.tiling.edge:
            return iter([tile])
        narrow = tile._replace(vectors=self.tiling.edge)
        return (narrow if fits else tile for fits in cases(width <= narrow.columns))

    def add_tile(self, left: Matrix, right: Matrix, row: Value, column: Value) -> None:
        into, bias = self.result.at(row, column), self.bias.at(row, column)
        rows, width = smaller(self.rows - row, self.tiling.tile.rows), self.columns - column
        later, row_bias = self.step > 0, self.tiling.row_bias
        if self.ahead:
            for down in loop(rows):
                for at in range(0, self.tiling.tile.columns, LINE_BYTES // into.start.type.bytes):
                    (into.row(down) + at).prefetch()
        turns = (self.length + 1) >> 1 if self.pairs else self.length
        for shape in self.shapes(width):
            sums = _Sums(shape, multiply(shape, left, right, rows, turns, self.ahead), rows, width)
            if self.waiting is None:
                if row_bias:
                    sums.add_if(self.has_bias & ~later, bias, True)
                    sums.add_if(later, into)
                else:
                    sums.add_if(self.has_bias | later, bias.unless(later, into))
                sums.store(into)
                continue
            sums.add_if(later, self.waiting.at(row, column))
            for is_last in cases(self.step + self.length == self.depth):
                if is_last:
                    sums.add_if(self.has_bias, bias, row_bias)
                sums.store(into if is_last else self.waiting.at(row, column), self.pairs)


@reporting
def tiled(task: Task, type: Type, stored: Type, tiling: Tiling) -> None:
    """Operands of `type` give a result that is `stored`."""
    _Tiled(task, type, stored, tiling).run()


def small(task: Task, type: Type, lanes: int, strided: bool) -> None:
    """Many matrices whose rows fit a vector, with no packing. An item is a run of them."""
    matrices = _matrices(task, *[type] * 4)
    has_bias = matrices[3].start.address != 0
    sizes, (count, run) = task.read(Sizes), task.sizes(2)
    strides, runs, group = task.sizes(4), task.grid(5), 4
    width = sizes.columns if lanes > 1 else None
    for item in task.items():
        *offsets, first = runs.offsets(item)
        for number in loop(smaller(run, count - first)):
            result, left, right, bias = (
                matrix.shifted(offset + number * stride)
                for matrix, offset, stride in zip(matrices, offsets, strides, strict=True)
            )
            places = [smaller(sizes.columns - 1, lane) * right.along for lane in range(lanes)]
            for top in loop(0, sizes.rows, group):
                sums = [Sum(type, lanes) for _ in range(group)]
                numbers = [smaller(sizes.rows - 1, top + row) for row in range(group)]
                for step in loop(sizes.depth):
                    line = right.row(step)
                    factor = (
                        joined([line[at] for at in places]) if strided else line.load(lanes, width)
                    )
                    for row, total in zip(numbers, sums, strict=True):
                        total.add(left.at(row, step).start.load(), factor)
                totals = [Variable(total.value) for total in sums]
                with when(has_bias):
                    for row, found in zip(numbers, totals, strict=True):
                        found.value += bias.row(row).load(lanes, width).widen()
                for row, found in zip(numbers, totals, strict=True):
                    result.row(row).store(found.value, width)


def points(task: Task, type: Type, depth: int, columns: int) -> None:
    """Many short contiguous rows, such as coordinates, times one tiny matrix.

    An item is as many rows as a vector has lanes. Their elements are shuffled to meet the factors.
    """
    result, left, right = (task.pointer(type) for _ in range(3))
    (rows, down, along), lanes = task.sizes(3), target().lanes(type)
    places = [divmod(at, columns) for at in range(lanes * columns)]  # a row and a column each
    factors = [pack([right[k * down + j * along] for _, j in places]) for k in range(depth)]
    for item in task.items():
        top = smaller(item * lanes, rows - lanes)
        given, total = (left + top * depth).load(lanes * depth), factors[0].like(0)
        for k, factor in enumerate(factors):
            total = fma(shuffle(given, [i * depth + k for i, _ in places]), factor, total)
        # The last item overlaps the one before, and leaves the shared rows to it.
        for whole in cases(top == item * lanes):
            if whole:
                (result + top * columns).store(total)
            else:
                own = ~first_lanes((item * lanes - top) * columns, total.lanes)
                (result + top * columns).store_where(own, total)


@reporting
def scaled_rows(task: Task, type: Type, stored: Type) -> None:
    """One row times a matrix, as a sum of the matrix's rows, which are read in order."""
    job, lanes = _Product(task, type, stored), target().lanes(type, F32)
    sums = _space(task, type.widened, job.block.columns + lanes)
    for (result, left, right, bias), _, columns in job.items():
        for at in loop(0, columns, lanes):
            (sums + at).store(Sum(type, lanes).value)
        whole = job.depth & -_STREAMS
        for first, last, group in ((index(0), whole, _STREAMS), (whole, job.depth, 1)):
            for step in loop(first, last, group):
                terms = [
                    (left.at(0, step + turn).start.load(), right.row(step + turn))
                    for turn in range(group)
                ]
                for at, count in vectors(columns, lanes):
                    total = Sum(type, lanes)
                    for scale, line in terms:
                        total.add(scale, (line + at).load(lanes, count))
                    (sums + at).store((sums + at).load(lanes) + total.value)
        for at, count in vectors(columns, lanes):
            found = Variable((sums + at).load(lanes))
            with when(job.has_bias):
                found.value += (bias.start + at).load(lanes, count).widen()
            (result.start + at).store(found.value, count)


def dot(task: Task, type: Type, stored: Type) -> None:
    """A row times a column, both contiguous, in several chains of sums."""
    job, lanes = _Product(task, type, stored), target().lanes(type, F32)
    for (result, left, right, bias), _, _ in job.items():
        sums = [Sum(type, lanes) for _ in range(_CHAINS)]
        whole = job.depth & -(_CHAINS * lanes)
        for first in loop(0, whole, _CHAINS * lanes):
            for turn, chain in enumerate(sums):
                chain.add(
                    *((each.start + first + turn * lanes).load(lanes) for each in (left, right))
                )
        for at, count in vectors(job.depth, lanes, whole):
            sums[0].add(*((each.start + at).load(lanes, count) for each in (left, right)))
        a, b, c, d = (chain.value for chain in sums)
        total = Variable(across(type, [(a + b) + (c + d)]))
        with when(job.has_bias):
            total.value += bias.start.load().widen()
        result.start.store(total.value)


@reporting
def dots(task: Task, type: Type, stored: Type, transposed: bool, together: int, lone: bool) -> None:
    """Each element as a dot product, where both operands are contiguous along the depth.

    Several columns are summed at once, for so many rows `together`; or the reverse if `transposed`.
    `lone` says that there is only one such row.
    """
    job = _Product(task, type, stored)
    lanes = target().lanes(type, F32)
    group, pairs = min(DOTS, lanes), type is BF16 and target().multiplies_pairs
    own = BF16_PAIR if pairs else type.widened
    for matrices, rows, columns in job.items():
        result, left, right, bias = matrices
        if transposed:
            result, right, left, bias = (each.flipped() for each in matrices)
            rows, columns = columns, rows
        for first in loop(0, columns, group):
            count = columns - first
            lines = [right.at(0, first).start]
            for turn in range(1, group):  # spare lanes repeat the last column
                lines.append(lines[-1] + select(count > turn, right.along, 0))
            for top in [index(0)] if lone else loop(0, rows, together):
                numbers = [top, *(smaller(top + row, rows - 1) for row in range(1, together))]
                sums = [[Sum(own, lanes) for _ in lines] for _ in numbers]
                for at, limit in vectors(job.depth, lanes << pairs):
                    factors = [load_as(own, left.row(row) + at, lanes, limit) for row in numbers]
                    for line, *totals in zip(lines, *sums, strict=True):
                        term = load_as(own, line + at, lanes, limit)
                        for factor, total in zip(factors, totals, strict=True):
                            total.add(factor, term)
                found = [Variable(across(type, [total.value for total in each])) for each in sums]
                for whole in cases(count >= group):
                    limit = None if whole else count
                    for row, dot in zip(numbers, found, strict=True):
                        with when(job.has_bias):
                            stride = bias.along if transposed else None
                            dot.value += (
                                bias.at(row, first).start.load(group, limit, stride).widen()
                            )
                        stride = result.along if transposed else None
                        result.at(row, first).start.store(dot.value, limit, stride)
