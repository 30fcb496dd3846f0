"""Plans matrix products. Each element is summed in an order that depends on the shapes alone."""

from __future__ import annotations

import math
from typing import Any

from rushlight.core.dtypes import widened
from rushlight.core.element_types import BF16, BF16_PAIR, F32, Type
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec, dense_strides
from rushlight.engine.cpu import threads
from rushlight.engine.cpu.launch import bind, seen_as
from rushlight.engine.cpu.map import plan as maps
from rushlight.engine.cpu.matmul import panels, thin, transposed
from rushlight.engine.cpu.matmul.blocks import Sizes
from rushlight.engine.cpu.matmul.factors import COMPLEX
from rushlight.engine.cpu.matmul.panels import Slabs, Tiling
from rushlight.engine.cpu.matmul.tiles import (
    FROM_ANYWHERE,
    FROM_COLUMNS,
    FROM_ROWS,
    IN_PLACE,
    TURNS_A_FETCH,
    Tile,
    tile_for,
)
from rushlight.engine.cpu.reduce.plan import reduce
from rushlight.engine.formulas.reductions import SUM
from rushlight.engine.language import jit
from rushlight.engine.planning.loops import Dim, grid, merged
from rushlight.engine.runtime.program import Call
from rushlight.engine.runtime.tracing import composed

_SLAB = 384  # the most of the depth that a tile sums at once
_PANELS_BYTES = 32 << 10  # of the right operand, for the L1 cache
_IN_PLACE_BYTES = 64 << 10
_STREAMED_BYTES = 2 << 20
_PAGE_BYTES = 4096
_THIN = 4
_TALL, _WIDE = 96, 128  # rows and columns
_SHALLOW_SLAB = 32  # rows of a right operand that is read once: so many streams can be prefetched
_BLOCK_ROWS = 768  # a slab of so many stays in the L2 cache
_BLOCK_ELEMENTS = 1 << 19  # of the result, which is met again for each slab
_PACKING_ROWS, _READING_COLUMNS = 10, 24  # a block costs as if it had so many more
_TALL_TILES, _HALVED_ROWS = 8, 400  # for each thread
_SMALL_RESULT, _SHORTEST_PART = 1 << 14, 1024  # such a product is shared out along its depth
_SMALL_PRODUCT, _MANY_MATRICES = 1024, 32
_MANY_POINTS = 4096
_LONG_NANOSECONDS = 15_000  # shorter products don't repay compiling a kernel of their own
_NANOSECONDS_PER_BYTE = 0.0045  # of a multiply-add's operand
_MATRIX_NANOSECONDS, _PART_NANOSECONDS = 25, 3500
_THREAD_NANOSECONDS = 8000  # less does not repay moving the operands between distant cores
_FEW_ROWS, _DEEP = 192, 256  # where transposing the input and the result beats packing the weight
_TRANSPOSED_VECTORS = 8192  # of the input, for the L2 cache
_PAIRED_RUN = 1024
_LATENESS = 0.05  # of a thread, in items


def _evenly(size: int, most: int, unit: int) -> int:
    """The length of the fewest equal pieces no longer than `most`, in whole units."""
    pieces = max(-(-size // most), 1)
    return max(-(-size // (pieces * unit)), 1) * unit


def _blocks(loops: _Loops, tile: Tile, copies: int) -> tuple[int, int]:
    """The height and width with which the last thread finishes first, given so many like cuts."""
    rows, columns = max(loops.rows.size, 1), max(loops.columns.size, 1)
    room = _BLOCK_ELEMENTS >> 2 * (loops.type.kind == "h")
    downs = -(-rows // (_BLOCK_ROWS * max(128 // max(loops.depth.size, 16), 1)))
    alongs = -(-columns * rows // (downs * room))
    wanted = math.floor(loops.nanoseconds / _THREAD_NANOSECONDS)
    team = min(threads.count(), wanted) if threads.count() > 1 and wanted > 1 else 1
    if team == downs == alongs == 1:
        return rows, -(-columns // tile.columns) * tile.columns

    tall = rows >= columns * team and rows >= _TALL_TILES * tile.rows * team
    if team > 1 and copies == alongs == 1 and tall:  # the search would come to much the same
        down = -(-downs // team) * team
        down *= 2 if down == team and rows > _HALVED_ROWS * team else 1
        width = -(-columns // tile.columns) * tile.columns
        return -(-rows // (down * tile.rows)) * tile.rows, width

    def cut(down: int, along: int) -> tuple[float, int, int]:
        height = -(-rows // (down * tile.rows)) * tile.rows
        width = -(-columns // (along * tile.columns)) * tile.columns
        items = copies * -(-rows // height) * -(-columns // width)
        turns = -(-items // team) + _LATENESS * (team > 1)
        cost = (min(height, rows) + _PACKING_ROWS) * (min(width, columns) + _READING_COLUMNS)
        return turns * cost, height, width

    ways = [(downs, alongs)]
    for wanted in (-(-team // copies), -(-2 * team // copies)) if team > 1 else ():
        for down in range(downs, downs + wanted):
            along = max(alongs, -(-wanted // down))
            ways += (down, along), (down, along + 1)
    return min(cut(*way) for way in dict.fromkeys(ways))[1:]


def _type_of(spec: Spec) -> Type:
    return COMPLEX[spec.dtype.element] if spec.dtype.is_complex else spec.dtype.element


class _Loops:
    """The loops of a product, with the strides of the result, both operands and the bias."""

    def __init__(self, left: Spec, right: Spec, bias: Spec | None, repeats: int) -> None:
        self.repeats = repeats
        *batch, height, depth = left.shape
        shape = (*batch, height, right.shape[-1])
        bias_strides = bias.strides if bias else (0,) * len(shape)
        table = [*zip(dense_strides(shape), left.strides, right.strides, bias_strides, strict=True)]
        rows = Dim(height, (table[-2][0], table[-2][1], 0, table[-2][3]))
        self.stacks = merged([*map(Dim, batch, table), rows])  # rows with one right operand join up
        joins = self.stacks and (height > 1 or not self.stacks[-1].strides[2])
        self.rows = self.stacks.pop() if joins else rows
        self.columns = Dim(shape[-1], (1, 0, right.strides[-1], bias_strides[-1]))
        self.row_bias = bool(bias) and shape[-1] > 1 and not bias_strides[-1]
        steps = (1, 1) if depth == 1 else (left.strides[-1], right.strides[-2])
        self.depth = Dim(depth, (0, *steps, 0))
        self.type, self.elements = _type_of(left), math.prod(shape)
        self.matrices = math.prod(dim.size for dim in self.stacks)
        self.lanes = lanes = jit.host().lanes(self.type, F32)
        is_dots = steps == (1, 1) and depth >= lanes and shape[-1] <= _THIN
        width = shape[-1] if is_dots else -(-shape[-1] // lanes) * lanes  # with the idle lanes
        terms = self.matrices * self.rows.size * width * (depth + 2)
        terms += 4 * (right.numel + left.numel)
        self.nanoseconds = terms * self.type.widened.bytes * _NANOSECONDS_PER_BYTE
        self.nanoseconds += self.matrices * _MATRIX_NANOSECONDS

    def sizes(self) -> list[int]:
        """Each matrix's two strides, then the product's three sizes."""
        down, along, deep = self.rows.strides, self.columns.strides, self.depth.strides
        strides = [down[0], 1, down[1], deep[1], deep[2], along[2], down[3], along[3]]
        return [*strides, *Sizes(self.rows.size, self.columns.size, self.depth.size)]


def _small(call: Call, loops: _Loops) -> Launch:
    *outer, stack = loops.stacks
    width, run = loops.columns.size, 128
    lanes = 1 << (width - 1).bit_length()
    items = [*(dim.padded(after=1) for dim in outer), stack.blocks(run, 1)]
    return bind(
        call,
        (thin.small, loops.type, lanes, width > 1 and loops.columns.strides[2] != 1),
        [*loops.sizes(), stack.size, run, *stack.strides],
        loops=items,
        nanoseconds=loops.matrices * (10 + loops.rows.size * loops.depth.size),
    )


def _is_points(loops: _Loops) -> bool:
    """Whether many short contiguous rows of floats meet one tiny matrix."""
    rows, depth = loops.rows, loops.depth
    is_tiny = 2 <= depth.size <= _THIN and 2 <= loops.columns.size <= _THIN
    is_run = not loops.stacks and rows.strides[1] == depth.size and depth.strides[1] == 1
    return is_tiny and is_run and loops.type.kind == "f" and rows.size >= _MANY_POINTS


def _points(call: Call, loops: _Loops) -> Launch:
    return bind(
        call,
        (thin.points, loops.type, loops.depth.size, loops.columns.size),
        [loops.rows.size, loops.depth.strides[2], loops.columns.strides[2]],
        items=-(-loops.rows.size // jit.host().lanes(loops.type)),
        nanoseconds=loops.elements * 0.3,
    )


def _tile(loops: _Loops) -> tuple[Tile, int]:
    """The tile, and the vectors of a narrower one for the last columns if that repays compiling."""
    rows, columns = loops.rows.size, loops.columns.size
    tile = tile_for(jit.host(), loops.type, rows, columns)
    if loops.nanoseconds * loops.repeats < _LONG_NANOSECONDS:
        return tile, 0
    if (
        tile[:2] == (6, 4) and rows < 50 and 10 * (-rows % 6 - -rows % 4) > rows
    ) or rows <= 4 < tile.rows:
        tile = tile._replace(rows=4)
    spare = -columns % tile.columns // tile.lanes
    return tile, tile.vectors - spare if 12 * spare * tile.lanes > columns else 0


def _tiling(loops: _Loops, depth: int) -> tuple[Tiling, int]:
    """How `tiled` goes about a product of this depth, and its slab."""
    rows, columns, type = loops.rows, loops.columns, loops.type
    _, left_step, right_step, _ = loops.depth.strides
    tile, edge = _tile(loops)
    converts, read_once = type.kind == "h", rows.size <= tile.rows
    if read_once and jit.host().registers < 32:  # its panels are too narrow to stream in place
        read_once = depth * columns.size * type.bytes <= 4 * _IN_PLACE_BYTES
    if columns.strides[2] == 1 or columns.size == 1:
        cached = depth * abs(right_step) * type.bytes <= _IN_PLACE_BYTES
        how = IN_PLACE if read_once or (cached and not converts) else FROM_ROWS
    else:
        how = FROM_COLUMNS if right_step == 1 else FROM_ANYWHERE
    pairs = type is BF16 and how != IN_PLACE and jit.host().multiplies_pairs
    packed = BF16_PAIR if pairs else type.widened
    # A tile of two vectors can't hide the wait for a transposed left operand.
    waits = tile.vectors == 2 and type.kind == "f" and loops.nanoseconds > _LONG_NANOSECONDS
    if left_step != 1 and rows.strides[1] == 1 and (converts or (waits and columns.size >= _WIDE)):
        left_how = FROM_COLUMNS
    elif not converts or (pairs and left_step == 1 and not loops.depth.size % 2):
        left_how = IN_PLACE
    else:
        left_how = FROM_ROWS if left_step == 1 else FROM_ANYWHERE
    slab = min(_PANELS_BYTES // (tile.columns * packed.bytes), _SLAB) << pairs
    if pairs and rows.size >= _TALL:  # the sums of so quick a tile cost more than the L2 cache
        slab *= 2
    if how == IN_PLACE:
        streams = depth * columns.size * type.bytes > _STREAMED_BYTES
        slab = _SHALLOW_SLAB if streams and columns.size > 4 * tile.columns else _SLAB
    fetches = how != IN_PLACE and depth * columns.size * type.bytes > _IN_PLACE_BYTES
    fetches = fetches and loops.nanoseconds > _LONG_NANOSECONDS
    tiling = Tiling(packed, tile, edge, how, left_how, fetches, loops.row_bias)
    return tiling, _evenly(depth, slab, 16)


def _tile_sizes(tiling: Tiling, slab: int, height: int, width: int) -> Slabs:
    tile, pairs = tiling.tile, tiling.packed is BF16_PAIR
    count = max(_PANELS_BYTES // ((slab >> pairs) * tile.columns * tiling.packed.bytes), 1)
    span = width if tiling.how == IN_PLACE else min(count * tile.columns, width)
    return Slabs(slab, span, share=-(-(TURNS_A_FETCH << pairs) * tile.rows // height))


def _by_dots(loops: _Loops, types: tuple[Type, Type]) -> tuple[Any, ...]:
    """The kernel that takes each element as a dot product, if the result is thin enough for it."""
    rows, columns, depth = loops.rows.size, loops.columns.size, loops.depth.size
    if loops.depth.strides[1:3] != (1, 1) or loops.row_bias or depth == 1:
        return ()
    if rows > 3 * _THIN and columns > 3 * _THIN:
        return ()
    short, long = sorted((rows, columns))
    paired = short > 1 and jit.host().registers >= 32 and loops.type.kind != "c"
    if (short > _THIN and not (paired and depth >= 128)) or (
        short > 1 and depth < 16 and long > 64
    ):
        return ()
    if long == 1:
        return thin.dot, *types
    # Memory would rest during every pass but the first.
    streams = short > 1 + paired and long * depth * loops.type.bytes > 4 * _IN_PLACE_BYTES
    fetches = (2 if short > 3 * (1 + paired) else 4) if streams else 0
    return thin.dots, *types, thin.Dotting(rows > columns, 1 + paired, short == 1, fetches)


def _transposed_tile(loops: _Loops) -> Tile | None:
    """For `transposed.product`, if its idle lanes cost less than packing the right operand would."""
    rows, depth, lanes, machine = loops.rows.size, loops.depth.size, loops.lanes, jit.host()
    if loops.depth.strides[1:3] != (1, 1) or loops.row_bias or not lanes // 2 < rows <= _FEW_ROWS:
        return None
    if depth < _DEEP or loops.columns.size < _WIDE or loops.nanoseconds < _LONG_NANOSECONDS:
        return None
    pairs = loops.type is BF16 and machine.multiplies_pairs and not depth % 2
    if not pairs and loops.type.kind != "f":
        return None
    if rows <= lanes and not pairs:
        return Tile(8, 1, lanes)
    if rows <= lanes:  # pairs need more rows to hide their latency, which one cache set can't hold
        is_crowded = not loops.columns.strides[2] * loops.type.bytes % _PAGE_BYTES
        return None if is_crowded or rows <= 3 * _THIN else Tile(12, 1, lanes)
    tile = Tile(6, 4 if machine.registers >= 32 else 2, lanes)
    idle = -rows % (lanes if tile.vectors > 2 else tile.columns)
    return tile if idle + (rows + idle) // 16 <= (12 if pairs else 8) else None


def _transposed_sizes(loops: _Loops, depth: int, height: int) -> tuple[int, int]:
    """The length of a run of sums, and of a slab."""
    run = _evenly(depth, _PAIRED_RUN if loops.type is BF16 else _SLAB, 32)
    room = _TRANSPOSED_VECTORS * jit.host().vector_bytes // (height * loops.type.bytes)
    return run, run * max(room // run, 1)


def _in_blocks(call: Call, loops: _Loops, part: int) -> Launch:
    """The result has a further first dimension if `part` is less than the depth."""
    rows, columns, depth = loops.rows, loops.columns, loops.depth
    parts = depth.blocks(part, 0, 0, 1)
    parts = Dim(parts.size, (loops.elements, *parts.strides[1:]))
    copies = max(loops.matrices * parts.size, 1)
    types = loops.type, loops.type if loops.type.kind == "c" else call.results[0].dtype.element
    extra: tuple[int, ...] = ()
    kernel: tuple[Any, ...]
    if tile := _transposed_tile(loops):
        kernel = (transposed.product, *types, tile)
        unit = Tile(min(tile.vectors, 2) * tile.lanes, 1, transposed.GROUP // 2)
        block = _blocks(loops, unit, copies)
        extra = _transposed_sizes(loops, part, block[0])
    elif kernel := _by_dots(loops, types):
        block = _blocks(loops, Tile(thin.DOTS, 1, thin.DOTS), copies)
    elif rows.size == 1 and columns.strides[2] == 1 and not loops.row_bias:
        kernel = (thin.scaled_rows, *types)
        block = _blocks(loops, Tile(1, 1, 32), copies)
    else:
        tiling, slab = _tiling(loops, part)
        kernel, block = (panels.tiled, *types, tiling), _blocks(loops, tiling.tile, copies)
        extra = _tile_sizes(tiling, slab, *block)
    items = [parts, *(dim.padded(after=3) for dim in loops.stacks)]
    # Rows go outermost, so that a thread has those that it has in pointwise ops before and after.
    items += [rows.blocks(block[0], 1, 0, 0), columns.blocks(block[1], 0, 1, 0)]
    return bind(
        call,
        kernel,
        [*loops.sizes(), *Sizes(*block, part), *grid(items), *extra],
        items=math.prod(dim.size for dim in items),
        nanoseconds=loops.nanoseconds,
    )


def _is_better_transposed(left: Spec, right: Spec, bias: Spec | None) -> bool:
    """Whether a product with columns is faster as one of rows with the left operand transposed."""
    *batch, height, depth = left.shape
    if not right.shape[-1] == 1 < height or max(height, depth) <= 16:
        return False
    if bias and bias.strides[-2] != 1:
        return False
    # Its vectors then run down the left operand's columns, or a stack of columns joins up.
    shares_left = bool(batch) and batch[-1] > 2 * _THIN and not left.strides[-3]
    return left.strides[-2] == 1 or (shares_left and bool(right.strides[-3]))


def product(
    call: Call, left: Spec, right: Spec, bias: Spec | None = None, *, repeats: int = 1
) -> Launch:
    """`left @ right + bias`, for any dtype but bool.

    The three specs say how to read the operands: as stacks of matrices with the same leading
    sizes. The depth is not zero, and a bias's columns are adjacent or all one. The result is
    contiguous. `repeats` is the number of like products in a compiled call.
    """
    depth = left.shape[-1]
    if _is_better_transposed(left, right, bias):
        a, b, *c = call.operands
        views = [each.flipped() for each in (right, left, bias) if each]
        launch = product(call._replace(operands=[b, a, *c]), *views)
        if call.in_place:
            return composed(call, lambda out, a, b, *c: launch(out, b, a, *c))
        return composed(call, lambda a, b, *c: launch(b, a, *c))
    loops = _Loops(left, right, bias, repeats)
    rows, columns = loops.rows.size, loops.columns.size
    is_plain = bias is None and not call.in_place and call.results[0].dtype is left.dtype
    if is_plain and _is_points(loops):
        return _points(call, loops)
    narrow = 0 < columns <= loops.lanes and depth <= 16 and not loops.row_bias
    if narrow and loops.matrices >= _MANY_MATRICES and rows * columns * depth <= _SMALL_PRODUCT:
        return _small(call, loops)
    # The parts decide the order of the sums, so their number is not the threads'.
    if depth < 4 * _SHORTEST_PART or not 0 < loops.elements <= _SMALL_RESULT:
        return _in_blocks(call, loops, depth)
    most = 8 if loops.nanoseconds < 2e7 else 64
    wanted = min(math.floor(loops.nanoseconds / _PART_NANOSECONDS), most)
    parts = min(wanted // loops.matrices, depth // _SHORTEST_PART)
    if parts < 4:
        return _in_blocks(call, loops, depth)
    launch = _in_parts(call._replace(in_place=False), loops, parts & -2)
    if not call.in_place:
        return launch
    copy = maps.copy(call._replace(operands=call.results))
    return composed(call, lambda out, *operands: copy(out, launch(*operands)))


def _in_parts(call: Call, loops: _Loops, parts: int) -> Launch:
    """Cut along the depth, and added up afterwards."""
    (result,), depth = call.results, loops.depth.size
    part, dtype = _evenly(depth, -(-depth // parts), 16), widened(result.dtype)
    numbers = loops.elements * (1 + dtype.is_complex)
    sums = Spec(dtype.to_real(), (-(-depth // part), numbers))
    first = _in_blocks(call._replace(results=[sums]), loops, part)
    adding = Call(call.name, [result.fresh(result.dtype.to_real(), [numbers])], [sums])
    last = reduce(adding, SUM, sums.shape, (0,), [sums.dtype])
    return composed(call, lambda *operands: seen_as(result, last(first(*operands))))
