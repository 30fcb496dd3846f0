"""The loop of pointwise ops and copies."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

from rushlight.core.element_types import BOOL, F32, I32, I64, U8, U64, UNSIGNED, Type
from rushlight.engine.cpu.task import Task
from rushlight.engine.formulas.lanes import fenced, narrowed
from rushlight.engine.language.builder import target
from rushlight.engine.language.control import cases, loop, vectors, when
from rushlight.engine.language.memory import Index, Pointer, Variable, stack
from rushlight.engine.language.target import Target
from rushlight.engine.language.values import (
    Value,
    constants,
    index,
    permute,
    select,
    shuffle,
    smaller,
    transpose,
)

# How an operand moves along the vectorised dimension.
CONTIGUOUS, CONSTANT, STRIDED = "contiguous", "constant", "strided"
REVERSED = "reversed"  # an operand of stride -1
STREAMED = "streamed"  # a contiguous result that is too large for the caches
EVERY = {2: "every second", 3: "every third", 4: "every fourth"}  # taken whole, under a mask
CROSSING = "crossing"  # an operand that is contiguous down the rows instead
PICKED = "picked"  # an operand whose share of each vector lies in a few short windows

CROSSING_COLUMNS = 128
BYTES_AHEAD = 2048
_SPACING = {step: stride for stride, step in EVERY.items()}
Sizes = namedtuple("Sizes", "columns rows width height layers depth")


class Access(NamedTuple):
    """How a kernel reaches one operand or result."""

    stored: Type | type  # `float` or `int` for a Python number
    computed: Type  # what its values are converted to, before any widening
    step: str


class Windows(NamedTuple):
    """How a picked operand is read: in so many windows, each one vector long or two."""

    number: int
    vectors: int


class Stream:
    """An operand or a result, a vector at a time."""

    def __init__(self, task: Task, access: Access) -> None:
        self.access = access
        self.source: Pointer | Value
        if isinstance(access.stored, Type):
            self.source = task.pointer(access.stored)
        else:
            self.source = self.convert(task.number(access.stored))

    @property
    def raw(self) -> Pointer:
        """The source, to be rearranged before `convert`. Bools are bytes, as bits shuffle slowly."""
        assert isinstance(self.source, Pointer)
        return self.source.cast(U8) if self.source.type is BOOL else self.source

    def convert(self, value: Value) -> Value:
        if self.access.stored is BOOL and value.type is U8:
            # Without the fence, the test would be moved back before the shuffle.
            value = (fenced(value.bits_as(F32)).bits_as(U8) if value.lanes > 4 else value) != 0
        return value.to(self.access.computed).widen()

    def reader(self, offset: Value, stride: Value, lanes: int) -> Callable[..., Value]:
        """A function from a position and a `count` to that part of the run at `offset`."""
        source = self.source
        if isinstance(source, Value) or self.access.step == CONSTANT:
            value = source if isinstance(source, Value) else self.convert(source[offset])
            repeated = value.broadcast(lanes)
            return lambda at, count=None: repeated
        run = source + offset
        if self.access.step == CONTIGUOUS:
            return lambda at, count=None: self.convert((run + at).load(lanes, count))
        run = self.raw + offset

        def read(at: Value, count: Value | None = None) -> Value:
            if spacing := _SPACING.get(self.access.step):
                span = ((index(lanes) if count is None else count) - 1) * spacing + 1
                whole = (run + at * spacing).load(lanes * (spacing + spacing % 2), span)
                return self.convert(shuffle(whole, range(0, lanes * spacing, spacing)))
            if self.access.step == REVERSED and (count is None or target().has_masks):
                backwards = run + (1 - lanes - at)
                if count is None:
                    return self.convert(shuffle(backwards.load(lanes), range(lanes)[::-1]))
                return self.convert(shuffle(backwards.load_last(lanes, count), range(lanes)[::-1]))
            return self.convert((run + at * stride).load(lanes, count, stride))

        return read

    def prefetch(self, offset: Value) -> None:
        """Ask for what a contiguous run will reach a while after `offset`."""
        if isinstance(self.source, Pointer) and self.access.step == CONTIGUOUS:
            (self.source + (offset + BYTES_AHEAD // self.source.type.bytes)).prefetch()

    def walk(self, offset: Value, size: Value, lanes: int) -> Iterator[tuple[Value, Value | None]]:
        """As `vectors`; a streamed result first goes up to an aligned address."""
        head: Index = 0
        if self.access.step == STREAMED:
            assert isinstance(self.source, Pointer)
            position = (self.source + offset).address.to(I64) // self.source.type.bytes
            head = count = smaller(-position & (lanes - 1), size)
            with when(count > 0):
                yield index(0), count
        yield from vectors(size, lanes, head)

    def write(self, offset: Value, stride: Value, at: Value, value: Value, count: Any) -> None:
        assert isinstance(self.source, Pointer)
        value, lanes = narrowed(value, self.source.type), value.lanes
        if self.access.step == STREAMED and count is None:
            (self.source + (offset + at)).stream(value)
        elif self.access.step in (CONTIGUOUS, STREAMED):
            (self.source + (offset + at)).store(value, count)
        elif spacing := _SPACING.get(self.access.step):
            places = range(lanes * (spacing + spacing % 2))
            owners = [lanes if place % spacing else place // spacing for place in places]
            mask = constants(I32, owners) < (lanes if count is None else count.to(I32))
            spread = shuffle(value, [min(place // spacing, lanes - 1) for place in places])
            (self.source + (offset + at * spacing)).store_where(mask, spread)
        else:
            (self.source + (offset + at * stride)).store(value, count, stride)


def lanes_for(accesses: Sequence[Access], machine: Target | None = None) -> int:
    types = [BOOL]
    for access in accesses:
        types += [access.computed, access.stored if isinstance(access.stored, Type) else BOOL]
        if access.step in (STRIDED, REVERSED):  # each lane costs an instruction
            types.append(F32)
        elif access.step == PICKED:
            types.append(UNSIGNED[2])
    return (machine or target()).lanes(*(U64 if each.bytes > 8 else each for each in types))


def as_tuple(values: Any) -> tuple[Value, ...]:
    return values if isinstance(values, tuple) else (values,)


class _Tiles:
    """An item is a tile of rows and columns, or a few layers of them where they are small."""

    def __init__(self, task: Task, accesses: Sequence[Access]) -> None:
        self.task = task
        self.streams = [Stream(task, access) for access in accesses]
        self.sizes = task.read(Sizes)
        self.along, self.down, self.through = (task.sizes(len(accesses)) for _ in range(3))
        self.grid = task.grid(len(accesses) + 3)

    def items(self) -> Iterator[tuple[list[Value], Value, Value]]:
        """Each tile's offsets, height and width."""
        for item in self.task.items():
            *fronts, column, row, first = self.grid.offsets(item)
            height = smaller(self.sizes.height, self.sizes.rows - row)
            width = smaller(self.sizes.width, self.sizes.columns - column)
            for layer in loop(smaller(self.sizes.depth, self.sizes.layers - first)):
                steps = zip(fronts, self.through, strict=True)
                yield [front + layer * step for front, step in steps], height, width

    def offsets(self, corners: Sequence[Value], row: Value) -> list[Value]:
        return [corner + row * down for corner, down in zip(corners, self.down, strict=True)]


class _Strip:
    """A few rows of a crossing operand, turned in registers a square block at a time.

    A block that would overhang steps back instead, if need be into the neighbouring tile.
    """

    def __init__(self, stream: Stream, block: int) -> None:
        self.stream, self.source, self.block = stream, stream.raw, block
        self.pitch = CROSSING_COLUMNS + block
        self.rows = stack(self.source.type, block * self.pitch) + block

    def fill(self, offset: Value, along: Value, top: Value, height: Value, width: Value) -> None:
        block = self.block
        self.top = smaller(top, height - block)
        for wanted in loop(0, width, block):
            at = smaller(wanted, width - block)
            corner = self.source + (offset + self.top + at * along)
            lines = [corner + along * line for line in range(block)]
            for line in lines:
                (line + 128 // line.type.bytes).prefetch()
            for row, values in enumerate(transpose([line.load(block) for line in lines])):
                (self.rows + (at + row * self.pitch)).store(values)

    def reader(self, row: Value, lanes: int) -> Callable[..., Value]:
        run = self.rows + (row - self.top) * self.pitch
        return lambda at, count: self.stream.convert((run + at).load(lanes, count))


def apply(
    task: Task,
    formula: Callable[..., Any],
    results: tuple[Access, ...],
    operands: tuple[Access, ...],
    interleaved: int = 0,
    block: int = 0,
    overlaps: bool = False,
    early: int = 0,
) -> None:
    """Vectors run along the columns. Crossing operands are read in squares of side `block`.

    It works on so many further registers `interleaved`, which hides the latency of a long formula.
    With `overlaps`, a row's last vector steps back over the one before it, and needs no mask.
    With `early`, vectors have so many lanes, and a row's last steps back too. It is computed first
    and stored last, so that the row may be updated in place.
    """
    tiles = _Tiles(task, results + operands)
    streams, along = tiles.streams, tiles.along
    lanes = early or lanes_for(results + operands) * (1 + interleaved)
    strips = {
        at: _Strip(each, block) for at, each in enumerate(streams) if each.access.step == CROSSING
    }

    def rows(corners: Sequence[Value], height: Value, width: Value) -> Iterator[Value]:
        for top in loop(0, height, block) if strips else [index(0)]:
            for at, strip in strips.items():
                strip.fill(corners[at], along[at], top, height, width)
            yield from loop(top, smaller(top + block, height) if strips else height)

    def computed(readers: Sequence[Any], at: Value, count: Value | None) -> tuple[Value, ...]:
        return as_tuple(formula(*(read(at, count) for read in readers)))

    def store(offsets: Sequence[Value], at: Value, count: Any, values: Sequence[Value]) -> None:
        for number, value in enumerate(values):
            value = value.broadcast(lanes)
            streams[number].write(offsets[number], along[number], at, value, count)

    for corners, height, width in tiles.items():
        for row in rows(corners, height, width):
            offsets = tiles.offsets(corners, row)
            readers = [
                strips[at].reader(row, lanes)
                if at in strips
                else streams[at].reader(offsets[at], along[at], lanes)
                for at in range(len(results), len(streams))
            ]
            last = width - lanes
            if early:
                ending = computed(readers, last, None)
                for at in loop(0, last, lanes):
                    store(offsets, at, None, computed(readers, at, None))
                store(offsets, last, None, ending)
                continue
            whole = ((smaller(at, last), None) for at in loop(0, width, lanes))
            for at, count in whole if overlaps else streams[0].walk(offsets[0], width, lanes):
                store(offsets, at, count, computed(readers, at, count))


def apply_to_squares(
    task: Task,
    formula: Callable[..., Any],
    results: tuple[Access, ...],
    operands: tuple[Access, ...],
    side: int,
) -> None:
    """For a short formula: crossing operands are turned, and used without leaving the registers."""
    tiles = _Tiles(task, results + operands)
    streams, along = tiles.streams, tiles.along

    def turned(at: int, corner: Value, rows: Any, columns: Any) -> list[Value]:
        source = streams[at].raw
        numbers = [line if columns is None else smaller(line, columns - 1) for line in range(side)]
        lines = [source + (corner + along[at] * line) for line in numbers]
        for line in lines if rows is None else ():
            (line + 64 // line.type.bytes).prefetch()
        return transpose([line.load(side, rows) for line in lines])

    def square(corners: Sequence[Value], top: Value, left: Value, rows: Any, columns: Any) -> None:
        squares = {
            at: turned(at, corners[at] + top + left * along[at], rows, columns)
            for at, each in enumerate(streams)
            if each.access.step == CROSSING
        }

        def computed(row: int) -> tuple[Value, ...]:
            offsets = tiles.offsets(
                corners, top + (row if rows is None else smaller(row, rows - 1))
            )
            given = (
                streams[at].convert(squares[at][row])
                if at in squares
                else streams[at].reader(offsets[at], along[at], side)(left, columns)
                for at in range(len(results), len(streams))
            )
            return as_tuple(formula(*given))

        # In place, loading a short row would wait for the masked store of the one before it.
        lines = map(computed, range(side))
        for row, values in enumerate(lines if columns is None else [*lines]):
            with nullcontext() if rows is None else when(rows > row):
                offsets = tiles.offsets(corners, top + row)
                for at, value in enumerate(values):
                    streams[at].write(offsets[at], along[at], left, value.broadcast(side), columns)

    for corners, height, width in tiles.items():
        for top in loop(0, height, side):
            for left in loop(0, width, side):
                rows, columns = smaller(side, height - top), smaller(side, width - left)
                for whole in cases((rows == side) & (columns == side)):
                    square(corners, top, left, *((None, None) if whole else (rows, columns)))


class _Picker:
    """One vector's share of a picked operand, which lies in a few windows.

    The table has each window's start and length, then each lane's place in the windows end to end.
    """

    def __init__(self, stream: Stream, table: Pointer, shape: Windows, lanes: int) -> None:
        self.stream, self.lanes, self.span = stream, lanes, shape.vectors * lanes
        self.windows = [(table[2 * at], table[2 * at + 1]) for at in range(shape.number)]
        word = UNSIGNED[target().vector_bytes // lanes]
        self.places = (table + 2 * shape.number).load(lanes).to(word)
        self.end = table + (2 * shape.number + lanes)

    def read(self, offset: Value) -> Value:
        source, found = self.stream.raw, None
        for number, (start, length) in enumerate(self.windows):
            window = (source + (offset + start)).load(self.span, length)
            if self.span == self.lanes:
                window = shuffle(window, [*range(self.lanes)] * 2)
            part = permute(window, self.places & (self.span - 1))
            found = (
                part if found is None else select(self.places >= number * self.span, part, found)
            )
        assert found is not None
        return self.stream.convert(found)


def apply_to_bundles(
    task: Task,
    formula: Callable[..., Any],
    results: tuple[Access, ...],
    operands: tuple[Access, ...],
    shapes: tuple[Windows, ...],
) -> None:
    """For short rows and gapless results: a bundle of several whole rows fills a few vectors.

    There is a table for a whole bundle, then one for the rows left over. Each has the number of
    elements, then for each vector what the `_Picker` of each picked operand reads.
    """
    tiles, lanes = _Tiles(task, results + operands), lanes_for(results + operands)
    streams, bundle, start = tiles.streams, task.size(), index(0)
    picked = [at for at, each in enumerate(streams) if each.access.step == PICKED]
    tables = task.table(0)
    for corners, height, _ in tiles.items():
        bundled, table = height - height % bundle, Variable(tables.address)
        for part in loop(1 + (bundled < height).to(I64)):
            first, last = select(part == 0, 0, bundled), select(part == 0, bundled, height)
            elements = Pointer(I64, table.value)[0]
            table.value = (Pointer(I64, table.value) + 1).address
            for left in loop(0, elements, lanes):
                count, pickers = smaller(lanes, elements - left), {}
                for at, shape in zip(picked, shapes, strict=True):
                    pickers[at] = _Picker(streams[at], Pointer(I64, table.value), shape, lanes)
                    table.value = pickers[at].end.address
                for row in loop(first, last, bundle):
                    offsets = tiles.offsets(corners, row)
                    given = (
                        pickers[at].read(offsets[at])
                        if at in pickers
                        else streams[at].reader(offsets[at], start, lanes)(left, count)
                        for at in range(len(results), len(streams))
                    )
                    for at, value in enumerate(as_tuple(formula(*given))):
                        streams[at].write(offsets[at], start, left, value.broadcast(lanes), count)


def read_one(task: Task, stored: Type, number: Type) -> None:
    task.pointer(number).store(task.pointer(stored).load())
