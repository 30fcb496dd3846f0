"""`cat` and padding. The result is a matrix, and each piece, of its dtype, fills some columns."""

from __future__ import annotations

import math
from collections import namedtuple
from collections.abc import Sequence
from functools import cache
from itertools import accumulate

from rushlight.core import dtypes
from rushlight.core.element_types import ADDRESS, I32, I64, UNSIGNED, Type
from rushlight.core.plans import Launch
from rushlight.core.shapes import Shape
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, address_of
from rushlight.engine.cpu.launch import allocator, bind
from rushlight.engine.cpu.map.plan import NANOSECONDS_PER_RESULT_BYTE
from rushlight.engine.cpu.task import Task
from rushlight.engine.language.builder import target
from rushlight.engine.language.control import call, finish, loop, repeat, vectors, when
from rushlight.engine.language.memory import Pointer, Variable
from rushlight.engine.language.values import Value, larger, select, shuffle, smaller
from rushlight.engine.planning.loops import Dim, grid
from rushlight.engine.runtime import native
from rushlight.engine.runtime.objects import NONE, TENSOR, Builtin, Slots, as_integer, retain
from rushlight.engine.runtime.program import Call

_TILE_BYTES, _FRAMED_BYTES = 1 << 15, 1 << 13
_INTERLEAVED_ROWS = 1024
JoinSizes = namedtuple("JoinSizes", "pieces rows columns tile_rows tile_columns")
FrameSizes = namedtuple(
    "FrameSizes", "rows columns tile_rows tile_columns above before height width stride"
)
Margins = namedtuple("Margins", "above height rows before width columns block blocks")


def _piece_at(column: Value, starts: Pointer, count: Value) -> Value:
    """The last piece that starts at or before a column."""
    low, high = Variable(0), Variable(count)
    with repeat() as leave_if:
        leave_if(high.value - low.value <= 1)
        middle = (low.value + high.value) >> 1
        before = starts[middle] <= column
        low.value = select(before, middle, low.value)
        high.value = select(before, high.value, middle)
    return low.value


def _copy_block(
    to: Pointer, to_stride: Value, source: Pointer, stride: Value, rows: Value, width: Value
) -> None:
    """A row's first and last vectors overlap the aligned ones between, so none needs a mask."""
    widest = target().vector_bytes // to.type.bytes
    for lanes in (1 << power for power in range(widest.bit_length())):
        with when(width >= lanes if lanes == widest else width & -lanes == lanes):
            for row in loop(rows):
                written, read = to + row * to_stride, source + row * stride
                if lanes > 1:
                    written.store(read.load(lanes))
                if lanes == widest:
                    aligned = lanes - (written.address.to(I64) // to.type.bytes & lanes - 1)
                    for at in loop(aligned, width - lanes, lanes):
                        (written + at).store((read + at).load(lanes))
                (written + (width - lanes)).store((read + (width - lanes)).load(lanes))


def join(task: Task, word: Type, listed: bool) -> None:
    """An item is a tile of the result.

    A piece has an address, a first column and a stride between rows. The pieces are the operands,
    or if `listed`, the one operand is a table that `survey` has written.
    """
    result = task.pointer(word)
    sizes = task.read(JoinSizes)
    if listed:
        addresses = task.pointer(I64).cast(ADDRESS)
        starts = (addresses + sizes.pieces).cast(I64)
    else:
        addresses = task.remaining_pointers()
        starts = task.table(2 * sizes.pieces + 1)
    strides = starts + (sizes.pieces + 1)
    across = (sizes.columns + sizes.tile_columns - 1) // sizes.tile_columns
    for item in task.items():
        top, left = item // across * sizes.tile_rows, item % across * sizes.tile_columns
        height = smaller(sizes.tile_rows, sizes.rows - top)
        right = smaller(left + sizes.tile_columns, sizes.columns)
        piece = Variable(_piece_at(left, starts, sizes.pieces))
        with repeat() as leave_if:
            at = piece.value
            start, stride = starts[at], strides[at]
            leave_if(start >= right)
            first, last = larger(start, left), smaller(starts[at + 1], right)
            source = Pointer(word, addresses[at]) + (top * stride + first - start)
            to = result + (top * sizes.columns + first)
            _copy_block(to, sizes.columns, source, stride, height, last - first)
            piece.value = at + 1
            leave_if(last >= right)


def frame(task: Task, word: Type) -> None:
    """Sets matrices in margins of one value. An item is a gapless tile of the result.

    A tile that reaches a margin is filled first, and is still in the cache when it is copied over.
    """
    result, source, value = task.pointer(word), task.pointer(word), task.pointer(word).load()
    sizes = task.read(FrameSizes)
    tiles, lanes = task.grid(4), target().vector_bytes // word.bytes
    for item in task.items():
        corner, origin, top, left = tiles.offsets(item)
        bottom, right = (
            smaller(top + sizes.tile_rows, sizes.rows),
            smaller(left + sizes.tile_columns, sizes.columns),
        )
        first_row, first_column = larger(top, sizes.above), larger(left, sizes.before)
        down = larger(smaller(bottom, sizes.above + sizes.height) - first_row, 0)
        across = larger(smaller(right, sizes.before + sizes.width) - first_column, 0)
        size = (bottom - top) * (right - left)
        with when(down * across < size):
            for at, count in vectors(size, lanes):
                (result + (corner + at)).store(value.broadcast(lanes), count)
        to = result + (corner + (first_row - top) * sizes.columns + (first_column - left))
        start = origin + (first_row - sizes.above) * sizes.stride + (first_column - sizes.before)
        _copy_block(to, sizes.columns, source + start, sizes.stride, down, across)


def extend(task: Task, word: Type, reflects: bool) -> None:
    """Gives gapless matrices margins that mirror or repeat their edges. An item is some rows of one."""
    result, source = task.pointer(word), task.pointer(word)
    sizes = task.read(Margins)
    lanes = target().vector_bytes // word.bytes

    def origin(place: Value, size: Value) -> Value:
        last = size - 1
        return last - abs(last - abs(place)) if reflects else smaller(larger(place, 0), last)

    for item in task.items():
        matrix, top = item // sizes.blocks, item % sizes.blocks * sizes.block
        for row in loop(top, smaller(top + sizes.block, sizes.rows)):
            to = result + ((matrix * sizes.rows + row) * sizes.columns + sizes.before)
            copied = matrix * sizes.height + origin(row - sizes.above, sizes.height)
            line = source + copied * sizes.width
            for at in loop(-sizes.before, 0):
                to[at] = line[origin(at, sizes.width)]
            for wanted in loop(0, sizes.width, lanes):
                at = smaller(wanted, sizes.width - lanes)  # the last vector steps back
                (to + at).store((line + at).load(lanes))
            for at in loop(sizes.width, sizes.columns - sizes.before):
                to[at] = line[origin(at, sizes.width)]


def interleave(task: Task, word: Type, count: int) -> None:
    """Joins two to eight gapless pieces that are one column wide. An item is some rows."""
    result, *sources = (task.pointer(word) for _ in range(count + 1))
    rows, height = task.sizes(2)
    wide = min(target().vector_bytes // word.bytes, 16)
    for item in task.items():
        top = item * height
        bottom = smaller(top + height, rows)
        whole = top + ((bottom - top) & -wide)
        for row in loop(top, whole, wide):
            parts = [(source + row).load(wide) for source in sources]
            parts = (parts * 2)[: 1 << (count - 1).bit_length()]
            while len(parts) > 2:
                both = range(2 * parts[0].lanes)
                parts = [shuffle(a, both, b) for a, b in zip(parts[::2], parts[1::2], strict=True)]
            order = [piece * wide + lane for lane in range(wide) for piece in range(count)]
            (result + row * count).store(shuffle(parts[0], order, parts[1]))
        for row in loop(whole, bottom):
            for piece, source in enumerate(sources):
                result[row * count + piece] = source[row]


def survey(slots: Slots, numel_slot: int) -> None:
    """Writes the table for a tuple of contiguous tensors, unless one's spec is not as expected.

    It takes the tensors, a list of their specs, the table's address, and then the bytes in an
    element, the words in an element and the number of rows. Each spec in the list is replaced by
    the owner of that tensor's memory, which then outlives the copy whatever other threads do.
    It returns None, or gives up at a conjugated view and returns that.
    """
    self = Builtin(slots)
    tensors, specs = self.arguments[0], self.arguments[1]
    address, itemsize, words, rows = (as_integer(self.arguments[at]) for at in range(2, 6))
    count = call("PyTuple_Size", I64, tensors)
    self.expect(count == call("PyList_Size", I64, specs))
    addresses = Pointer(I64, address.to(ADDRESS))
    starts = addresses + count
    strides = starts + (count + 1)
    starts[0] = 0
    for at in loop(count):
        tensor = call("PyTuple_GetItem", ADDRESS, tensors, at)
        cls = self.read(tensor, slots.cls)
        with when(cls != self.objects[TENSOR]):
            self.expect(call("PyType_IsSubtype", I32, cls, self.objects[TENSOR]) != 0)
        spec = self.read(tensor, slots.spec)
        self.expect(spec == call("PyList_GetItem", ADDRESS, specs, at))
        with when(self.is_conjugated(tensor)):
            finish(retain(tensor))
        width = Variable(as_integer(self.read(spec, numel_slot)) * words)
        with when(rows > 1):
            width.value //= rows
        addresses[at] = self.first_element(tensor, itemsize)
        starts[at + 1] = starts[at] + width.value
        strides[at] = width.value
        owner = self.memory(tensor, slots.owner)
        call("PyList_SetItem", I32, specs, at, retain(owner))
    finish(retain(self.objects[NONE]))


def _words(spec: Spec) -> int:
    """How many machine words the kernel moves for one element."""
    return max(spec.dtype.itemsize // 8, 1)


def _bound(call: Call, rows: int, count: int, table: Sequence[int] | None) -> Launch:
    (result,) = call.results
    word = UNSIGNED[min(result.dtype.itemsize, 8)]
    nbytes = result.numel * result.dtype.itemsize
    columns = nbytes // word.bytes // rows
    width = min(columns, _TILE_BYTES // word.bytes)
    height = _TILE_BYTES // word.bytes // width
    return bind(
        call,
        (join, word, table is None),
        [*JoinSizes(count, rows, columns, height, width), *(table or ())],
        items=-(-rows // height) * -(-columns // width),
        nanoseconds=nbytes * NANOSECONDS_PER_RESULT_BYTE + rows * count,
    )


def pieces(call: Call, rows: int, strides: Sequence[int]) -> Launch:
    """Each operand is `rows` gapless runs, a stride apart. The result is dense and not empty."""
    (result,), count = call.results, len(strides)
    words = _words(result)
    columns = all(spec.numel == rows for spec in call.operands) and all(s == 1 for s in strides)
    if columns and words == 1 and 2 <= count <= 8 and rows >= _INTERLEAVED_ROWS:
        return bind(
            call,
            (interleave, UNSIGNED[result.dtype.itemsize], count),
            [rows, _INTERLEAVED_ROWS],
            items=-(-rows // _INTERLEAVED_ROWS),
            nanoseconds=result.nbytes * NANOSECONDS_PER_RESULT_BYTE,
        )
    starts = accumulate([spec.numel // rows * words for spec in call.operands], initial=0)
    return _bound(call, rows, count, [*starts, *[stride * words for stride in strides]])


def framed(call: Call, batch: Sequence[Dim], down: Shape, across: Shape, stride: int) -> Launch:
    """From matrices with gapless rows `stride` apart, and a 0-dim value for the margins.

    `down` and `across` have the margin before, the matrix's size, and the result's. The result is
    dense and not empty; `batch` has its strides, then the operand's.
    """
    (result,) = call.results
    word, rows, columns = UNSIGNED[result.dtype.itemsize], down[2], across[2]
    width = min(columns, _FRAMED_BYTES // word.bytes)
    height = _FRAMED_BYTES // word.bytes // width
    tiles = [dim.padded(after=2) for dim in batch]
    tiles += [
        Dim(rows, (columns, 0)).blocks(height, 1, 0),
        Dim(columns, (1, 0)).blocks(width, 0, 1),
    ]
    items = math.prod(dim.size for dim in tiles)
    sizes = FrameSizes(rows, columns, height, width, down[0], across[0], down[1], across[1], stride)
    return bind(
        call,
        (frame, word),
        [*sizes, *grid(tiles)],
        items=items,
        nanoseconds=result.nbytes * NANOSECONDS_PER_RESULT_BYTE
        + result.numel // columns
        + items * 10,
    )


def extended(call: Call, down: Shape, across: Shape, reflects: bool) -> Launch:
    """Pads contiguous matrices with margins that come from their edges.

    `down` and `across` have the margin before, the matrix's size, and the result's.
    A row of the operand has 64 bytes or more.
    """
    (result,), rows, columns = call.results, down[2], across[2]
    block = max(_FRAMED_BYTES // result.dtype.itemsize // columns, 1)
    blocks = -(-rows // block)
    return bind(
        call,
        (extend, UNSIGNED[result.dtype.itemsize], reflects),
        Margins._make((*down, *across, block, blocks)),
        items=result.numel // (rows * columns) * blocks,
        nanoseconds=result.nbytes * NANOSECONDS_PER_RESULT_BYTE + 2 * result.numel // columns,
    )


@cache
def _survey() -> Launch:
    return native.builtin(native.table((), None), survey, native.slot_of(Spec, "numel"))


def listed(call: Call, rows: int, count: int) -> Launch:
    """For any number of contiguous tensors, with a plan that doesn't depend on each one's size.

    The launch takes them as a tuple, and a list of the specs that were checked.
    It returns None if one is a conjugated view.
    """
    (result,) = call.results
    spec = Spec(dtypes.int64, [3 * count + 1])
    new_table, survey = allocator(spec), _survey()
    join = _bound(Call(call.name, call.results, [spec]), rows, count, None)
    sizes = result.dtype.itemsize, _words(result), rows

    def launch(tensors: tuple[Tensor, ...], specs: list[Spec]) -> Tensor | None:
        table, owners = new_table(), specs.copy()
        return join(table) if survey(tensors, owners, address_of(table), *sizes) is None else None

    return launch
